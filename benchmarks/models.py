"""The same training steps twice: as programs for our executor, and as ordinary eager PyTorch."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import nn

import framework
from benchmarks.figure import corpus_case
from framework import layers
from framework.runtime.random_values import fill_random

Step = Callable[[], object]
# Layers, batch, length, width, heads.
TRANSFORMERS = {"transformer": (6, 8, 128, 512, 8), "tiny transformer": (24, 3, 6, 16, 2)}
MODELS = ["resnet50", *TRANSFORMERS]


def our_step(model: str, device: str) -> Step:
    program = framework.load(corpus_case("paddle2/big_resnet50")) if model == "resnet50" else _our_transformer(model)
    fill_random(program)  # with a batch of 2, where the file leaves that open
    loss = program.var(program.global_block().ops[-1].output_names[0])
    fetches = [loss, *(gradient for _, gradient in framework.append_backward(loss))]
    executor = framework.Executor(device)
    return lambda: executor.run(program, fetch_list=fetches)


def eager_step(model: str, device: str) -> Step:
    if model == "resnet50":
        net, x, label = _resnet50(), torch.randn(2, 3, 224, 224), torch.zeros(2, dtype=torch.int64, device=device)
    else:
        depth, batch, length, width, heads = TRANSFORMERS[model]
        blocks = [
            nn.TransformerEncoderLayer(width, heads, 4 * width, 0.0, "gelu", batch_first=True) for _ in range(depth)
        ]
        net, x, label = nn.Sequential(*blocks), torch.randn(batch, length, width), None
    net, x = net.to(device), x.to(device)

    def step() -> object:
        out = net(x)
        loss = out.square().mean() if label is None else nn.functional.cross_entropy(out, label)
        # As numpy arrays, which is what the executor returns.
        return [each.cpu().numpy() for each in (loss.detach(), *torch.autograd.grad(loss, [*net.parameters()]))]

    return step


def _our_transformer(model: str) -> framework.Program:
    """The ops that Paddle's nn.TransformerEncoderLayer appends."""
    depth, batch, length, width, heads = TRANSFORMERS[model]

    def linear(x: Any, inputs: int, outputs: int) -> Any:
        return layers.add(layers.matmul_v2(x, layers.parameter([inputs, outputs])), layers.parameter([outputs]))

    def split_heads(x: Any) -> Any:
        return layers.transpose(layers.reshape(linear(x, width, width), [0, 0, heads, -1]), [0, 2, 1, 3])

    def norm(x: Any) -> Any:
        return layers.layer_norm(x, layers.parameter([width]), layers.parameter([width]), begin_norm_axis=2)

    with framework.program_guard(framework.Program()) as program:
        x = layers.data([batch, length, width])
        for _ in range(depth):
            query = layers.scale(split_heads(x), (width / heads) ** -0.5)
            mixed = layers.matmul_v2(
                layers.softmax(layers.matmul_v2(query, split_heads(x), trans_y=True)), split_heads(x)
            )
            x = norm(
                layers.add(x, linear(layers.reshape(layers.transpose(mixed, [0, 2, 1, 3]), [0, 0, -1]), width, width))
            )
            x = norm(layers.add(x, linear(layers.gelu(linear(x, width, 4 * width)), 4 * width, width)))
        layers.mean(layers.multiply(x, x))
    return program


class _Bottleneck(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        self.body = nn.Sequential(
            *_normed(inputs, width, 1), nn.ReLU(True), *_normed(width, width, 3, stride), nn.ReLU(True),
            *_normed(width, 4 * width, 1),
        )  # fmt: skip
        self.skip = nn.Identity() if inputs == 4 * width else nn.Sequential(*_normed(inputs, 4 * width, 1, stride))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.body(x).add_(self.skip(x)).relu_()


def _normed(inputs: int, outputs: int, size: int, stride: int = 1) -> list[nn.Module]:
    return [nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False), nn.BatchNorm2d(outputs)]


def _resnet50() -> nn.Sequential:
    parts, channels = [*_normed(3, 64, 7, 2), nn.ReLU(True), nn.MaxPool2d(3, 2, 1)], 64
    for width, count in ((64, 3), (128, 4), (256, 6), (512, 3)):
        for index in range(count):
            parts.append(_Bottleneck(channels, width, 2 if index == 0 and width > 64 else 1))
            channels = 4 * width
    return nn.Sequential(*parts, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, 1000))
