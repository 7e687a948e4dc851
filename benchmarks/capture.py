"""Capturing a step of two Hugging Face models against running it eagerly, and how exact the replay is."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

import framework
from benchmarks.figure import Figure, Unavailable, in_turn

MODELS = ("distilbert/distilgpt2", "microsoft/resnet-50")
Step = Callable[[], torch.Tensor]


def pretrained(name: str) -> tuple[torch.nn.Module, Step]:
    """The model in training mode, and a step on one seeded batch."""
    try:
        import transformers
    except ImportError:
        raise Unavailable("it needs transformers: run it with ./dev bench") from None
    torch.manual_seed(0)
    loader: Any = transformers.AutoModelForImageClassification
    batch = {"pixel_values": torch.randn(4, 3, 224, 224), "labels": torch.randint(1000, (4,))}
    if "resnet" not in name:
        loader = transformers.AutoModelForCausalLM
        batch = dict.fromkeys(("input_ids", "labels"), torch.randint(49152, (2, 64)))
    try:
        model = loader.from_pretrained(name, dtype=torch.float32).train()
    except OSError:
        raise Unavailable(f"it needs to download {name} from Hugging Face") from None
    return model, lambda: model(**batch).loss


def measure() -> list[Figure]:
    return [figure for name in MODELS for figure in _figures(name.partition("/")[2], *pretrained(name))]


def _figures(name: str, model: torch.nn.Module, step: Step) -> list[Figure]:
    def eager() -> None:
        model.zero_grad()
        step().backward()

    ours, peer = in_turn(lambda: framework.capture(model, step), eager)
    program = framework.capture(model, step)
    eager()  # with the same dropout masks, since the capture put the random state back
    findings = len(framework.diagnose(program).findings)
    pairs = framework.append_backward(program.var(str(program.loss)))
    gradients = framework.Executor().run(program, fetch_list=[gradient for _, gradient in pairs])
    replayed = {parameter.name: torch.from_numpy(g) for (parameter, _), g in zip(pairs, gradients, strict=True)}
    error = max(float((replayed[key] - weight.grad).abs().max()) for key, weight in model.named_parameters())  # type: ignore[operator]
    return [
        Figure(f"capture {name}", ours, peer, "eager forward and backward", at_most=3),
        Figure(f"replay {name}: largest difference from an eager gradient", error, unit="", at_most=1e-4),
        Figure(f"diagnose {name}: findings", findings, unit="", at_most=0),
    ]
