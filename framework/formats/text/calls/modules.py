"""Layers such as nn.Linear: their weights, drawn as the library draws them, and the function that they apply."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from framework.formats.text.calls import arithmetic, arranging, draws, flags, in_place, leaves, neural, reducing
from framework.formats.text.calls.emitting import emit, is_float, only, optional, shape, tensor, whole, wholes
from framework.formats.text.draft import draft
from framework.formats.text.errors import BeyondSubset
from framework.ir import Variable
from framework.ops.checks import require


@dataclass(eq=False, repr=False)
class Layer:
    """`forward` takes the layer and then its inputs. `weights` are by their path, such as "0.bias"."""

    forward: Callable[..., Any]
    weights: dict[str, Variable] = field(default_factory=dict)
    children: list[Layer] = field(default_factory=list)
    library: str = field(default_factory=lambda: draft().library)
    training: bool = True

    def __repr__(self) -> str:
        return "a layer"

    def __call__(self, *inputs: Any, **named: Any) -> Any:
        draft().count()
        try:
            inspect.signature(self.forward).bind(self, *inputs, **named)
        except TypeError as error:
            raise BeyondSubset(f"The text form cannot call this layer so: {error}.") from None
        return self.forward(self, *inputs, **named)

    @property
    def weight(self) -> Variable | None:
        return optional(self.weights.get("weight"))

    @property
    def bias(self) -> Variable | None:
        return optional(self.weights.get("bias"))

    def parameters(self) -> list[Variable]:
        return [*dict.fromkeys(map(tensor, self.weights.values()))]

    def train(self, mode: Any = True) -> Layer:
        draft().count()
        self.training = bool(mode)
        for child in self.children:
            child.train(mode)
        return self

    def to(self, device: Any) -> Layer:
        only(device=(device, "cpu"))
        return self

    def require_grad(self, wanted: Any = True) -> Layer:
        for each in self.parameters():
            flags.set_requires_grad(each, wanted)
        return self


def replace_weight(layer: Any, name: str, new: Any) -> None:
    """As in head.weight = embedding.weight."""
    if not isinstance(layer, Layer) or name not in layer.weights:
        raise BeyondSubset(f"Only a layer's own {name} can be assigned to.")
    require(tensor(new).is_parameter, f"A layer's {name} must be a parameter. Wrap it in nn.Parameter(...).")
    draft().replace_weight(tensor(layer.weights[name]), tensor(new))


def _weights(**given: Variable | None) -> dict[str, Variable]:
    return {name: flags.parameter(each) for name, each in given.items() if each is not None}


def sequence(children: list[Any]) -> Layer:
    require(all(isinstance(each, Layer) for each in children), "It takes layers, such as nn.Linear(4, 8).")
    draft().count(sum(len(each.weights) for each in children))

    def forward(layer: Layer, x: Any) -> Any:
        for child in layer.children:
            x = child(x)
        return x

    weights = {f"{at}.{path}": var for at, each in enumerate(children) for path, var in each.weights.items()}
    return Layer(forward, weights, [*children])


def _torch_weights(sizes: list[int], has_bias: Any) -> dict[str, Variable]:
    bound = 1 / math.sqrt(math.prod(sizes[1:]))
    weight = draws.uniform(sizes, -bound, bound)
    return _weights(weight=weight, bias=draws.uniform(sizes[:1], -bound, bound) if has_bias else None)


def linear(inputs: Any, outputs: Any, has_bias: Any) -> Layer:
    inputs, outputs = wholes(inputs, outputs)
    if draft().library == "torch":
        weights = _torch_weights([outputs, inputs], has_bias)
    else:
        weights = _weights(weight=_xavier([inputs, outputs]), bias=leaves.filled(outputs, 0.0) if has_bias else None)
    return Layer(lambda layer, x: neural.linear(x, layer.weight, layer.bias), weights)


def _xavier(sizes: list[int]) -> Variable:
    bound = math.sqrt(6 / (sizes[0] + sizes[1] if sizes[1:] else 2 * sizes[0]))
    return draws.uniform(sizes, -bound, bound)


def paddle_parameter(sizes: Any, dtype: Any, is_bias: Any) -> Variable:
    return flags.parameter(leaves.from_data(leaves.filled(sizes, 0.0) if is_bias else _xavier(wholes(sizes)), dtype))


def conv2d(
    inputs: Any, outputs: Any, window: Any, stride: Any, padding: Any, dilation: Any, groups: Any, has_bias: Any
) -> Layer:
    sides = wholes(window)
    weights = _torch_weights([whole(outputs), whole(inputs) // whole(groups), *sides * (3 - len(sides))], has_bias)
    return Layer(
        lambda layer, x: neural.conv2d(x, layer.weight, layer.bias, stride, padding, dilation, groups), weights
    )


def embedding(count: Any, width: Any, padding_idx: Any) -> Layer:
    sizes = wholes(count, width)
    table = draws.normal(sizes) if draft().library == "torch" else _xavier(sizes)
    if padding_idx is not None:
        draft().value(table)[whole(padding_idx)] = 0
    return Layer(lambda layer, ids: neural.embedding(ids, layer.weight, padding_idx), _weights(weight=table))


def _scale_and_shift(sizes: Any, has_weight: Any, has_bias: Any) -> dict[str, Variable]:
    weight = leaves.filled(sizes, 1.0) if has_weight else None
    return _weights(weight=weight, bias=leaves.filled(sizes, 0.0) if has_weight and has_bias else None)


def layer_norm(sizes: Any, eps: Any, has_weight: Any, has_bias: Any) -> Layer:
    weights = _scale_and_shift(sizes, has_weight, has_bias)
    return Layer(lambda layer, x: neural.layer_norm(x, sizes, layer.weight, layer.bias, eps), weights)


def rms_norm(sizes: Any, eps: Any, has_weight: Any) -> Layer:
    return Layer(
        lambda layer, x: neural.rms_norm(x, sizes, layer.weight, eps), _scale_and_shift(sizes, has_weight, False)
    )


def batch_norm(channels: Any, eps: Any, has_weight: Any, ranks: tuple[int, ...]) -> Layer:
    trained = False

    def forward(layer: Layer, x: Any) -> Variable:
        nonlocal trained
        require(len(shape(x)) in ranks and shape(x)[1] == channels, f"This batch norm does not take shape {shape(x)}.")
        if trained and not layer.training:
            raise BeyondSubset("The text form does not carry a batch norm's statistics from train mode to eval mode.")
        trained |= layer.training
        mean, variance = (None if layer.training else leaves.filled(channels, each) for each in (0.0, 1.0))
        return neural.batch_norm(x, mean, variance, layer.weight, layer.bias, layer.training, eps)

    return Layer(forward, _scale_and_shift(channels, has_weight, True))


def multihead_attention(width: Any, heads: Any, has_bias: Any, batch_first: Any) -> Layer:
    width, heads = wholes(width, heads)
    require(heads > 0 and width % heads == 0, f"num_heads must divide embed_dim, {width}. But received {heads}.")
    last = _torch_weights([width, width], has_bias)  # PyTorch draws this first, and then zeroes its bias
    if has_bias:
        initialise(last["bias"], leaves.filled(width, 0.0))
    bias = leaves.filled(3 * width, 0.0) if has_bias else None
    weights = _weights(in_proj_weight=_xavier([3 * width, width]), in_proj_bias=bias)

    def by_head(x: Variable) -> Variable:
        """As [batch, head, position, feature], or without the batch."""
        order = [1, 0, 2] if len(shape(x)) == 2 else [0, 2, 1, 3] if batch_first else [1, 2, 0, 3]
        return arranging.permute(arranging.unflatten(x, -1, [heads, -1]), order)

    def forward(_: Layer, query: Any, key: Any, value: Any, *, need_weights: Any = True, attn_mask: Any = None) -> Any:
        matrices = arranging.split_into(weights["in_proj_weight"], 3, 0)
        biases: list[Any] = arranging.split_into(weights["in_proj_bias"], 3, 0) if has_bias else [None] * 3
        q, k, v = (by_head(neural.linear(*each)) for each in zip((query, key, value), matrices, biases, strict=True))
        scores = emit("matmul", q, k, transpose_Y=True, alpha=(width // heads) ** -0.5)
        if attn_mask is not None:
            only(mask_dimensions=(len(shape(attn_mask)), 2))
            is_added = is_float(tensor(attn_mask))
            scores = (
                arithmetic.operate("add", scores, attn_mask)
                if is_added
                else arithmetic.masked_fill(scores, attn_mask, -math.inf)
            )
        attention = emit("softmax", scores)
        order = [1, 0, 2] if len(shape(q)) == 3 else [0, 2, 1, 3] if batch_first else [2, 0, 1, 3]
        mixed = arranging.flatten(arranging.permute(emit("matmul", attention, v), order), -2)
        out = neural.linear(mixed, last["weight"], last.get("bias"))
        return [out, reducing.mean(attention, -3) if need_weights else None]

    return Layer(forward, weights | {f"out_proj.{name}": each for name, each in last.items()})


def initialise(x: Any, value: Variable) -> Variable:
    """nn.init's functions write into their tensor without a gradient."""
    x, current = tensor(x), draft()
    if x.stopped_by and x.stopped_by.how == ".data":
        current.spend(x)
        x = current.block.var(current.producers[x].input_names[0])
    current.require_unread(x, "nn.init")
    require(x not in current.producers, "nn.init takes a leaf, such as a layer's weight.")
    value = in_place.fitted(x, value)
    current.set_value(x, current.value(value), current.is_random(value))
    current.spend(value)
    return x
