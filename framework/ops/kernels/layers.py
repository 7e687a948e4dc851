"""Softmax, embedding, dropout, and the activations that work across channels."""

from __future__ import annotations

import math
from typing import Any

from framework.ops.checks import axis_of, divides, has_rank, ids_within, require, same_size, supported
from framework.ops.examples import example, floats, ints
from framework.ops.kernels.control import add_gradients
from framework.ops.lazy import Tensor, torch
from framework.ops.registry import op
from framework.ops.windows import channels_first, in_layout
from framework.probe import private


@op(
    "softmax",
    "X -> Out",
    ignores="data_format",
    rule={"X": "{Out} × ({dOut} − Σ({dOut} × {Out}, axis={axis}))"},
    examples=[example(floats(2, 3)), example(floats(2, 3, 2), axis=1)],
)
def softmax(x: Tensor, *, axis: int = -1, logit_range: float = 0.0) -> Tensor:
    """With `logit_range`, no logit counts as further than that below the largest. Paddle's own is 64."""
    out = x.softmax(axis_of(axis, x.dim()))
    return out.clamp(min=out.amax(axis, keepdim=True) * math.exp(-logit_range)) if logit_range else out


@softmax.grad("Out")
def softmax_grad(out: Tensor, dout: Tensor, *, axis: int) -> Tensor:
    return private.softmax_grad(dout, out, axis, out.dtype)


@op(
    "log_softmax",
    "X -> Out",
    rule={"X": "{dOut} − exp({Out}) × Σ({dOut}, axis={axis})"},
    examples=[example(floats(2, 3), axis=0)],
)
def log_softmax(x: Tensor, *, axis: int = -1, logit_range: float = 0.0) -> Tensor:
    out = x.log_softmax(axis_of(axis, x.dim()))
    return out.clamp(min=out.amax(axis, keepdim=True) - logit_range) if logit_range else out


@log_softmax.grad("Out")
def log_softmax_grad(out: Tensor, dout: Tensor, *, axis: int) -> Tensor:
    return private.log_softmax_grad(dout, out, axis, out.dtype)


@op("gumbel_softmax", "X -> Out Soft?", examples=[example(floats(2, 3), temperature=0.5)])
def gumbel_softmax(
    x: Tensor,
    *,
    temperature: float = 1.0,
    hard: bool = False,
    axis: int = -1,
    exact_gradient: bool = True,
    generator: torch.Generator | None = None,
) -> tuple[Tensor, Tensor]:
    """With `hard`, Out is one-hot and has Soft's gradient.

    Without `exact_gradient` the gradient is Paddle's, which leaves out the temperature and is zero when `hard`.
    """
    require(temperature > 0, f"temperature must be positive. But received {temperature}.")
    noise = -(-torch.rand(x.shape, generator=generator, device=x.device).clamp(min=1e-10).log()).log().to(x.dtype)
    soft = softmax((x + noise) / temperature, axis=axis)
    return torch.zeros_like(soft).scatter_(axis, soft.argmax(axis, keepdim=True), 1) if hard else soft, soft


@gumbel_softmax.grad("Out Soft")
def gumbel_softmax_grad(
    out: Tensor, soft: Any, dout: Any, dsoft: Any, *, temperature: float, hard: bool, axis: int, exact_gradient: bool
) -> Tensor:
    if not exact_gradient:
        return softmax_grad(out, dout, axis=axis)
    require(soft is not None or not hard, "With hard, the gradient needs the output Soft.")
    return softmax_grad(soft if hard else out, add_gradients(dout, dsoft), axis=axis) / temperature


@op(
    "lookup_table_v2",
    "Ids W -> Out",
    no_grad="Ids",
    ignores="grad_inplace trainer_id slot",
    spelled="embedding",
    rule={"W": "{dOut}, added to the rows {Ids}"},
    examples=[example(ints(2, 3, high=4), floats(4, 2)), example([0, 1, 1, 2], floats(3, 2), padding_idx=1)],
)
def lookup_table_v2(ids: Tensor, w: Tensor, *, padding_idx: int = -1) -> Tensor:
    has_rank(2, W=w)
    ids_within(len(w), "the rows of W", Ids=ids)
    out = torch.embedding(w, ids.long())
    return out if padding_idx == -1 else out.masked_fill((ids == padding_idx)[..., None], 0)


@op(
    "lookup_table",
    "Ids W -> Out",
    no_grad="Ids",
    ignores="grad_inplace trainer_id slot",
    examples=[example(ints(5, 1, high=4), floats(4, 2))],
)
def lookup_table(ids: Tensor, w: Tensor, *, padding_idx: int = -1) -> Tensor:
    require(ids.shape[-1:] == (1,), f"The last dimension of Ids must be 1. But received shape {list(ids.shape)}.")
    return lookup_table_v2(ids.squeeze(-1), w, padding_idx=padding_idx)


@lookup_table.grad("Ids W", shape_only="W")
@lookup_table_v2.grad("Ids W", shape_only="W")
def lookup_table_grad(ids: Tensor, w: Tensor, dout: Tensor, *, padding_idx: int) -> Tensor:
    rows = dout.reshape(ids.numel(), w.shape[1])
    return torch.ops.aten.embedding_dense_backward(rows, ids.flatten().long(), w.shape[0], padding_idx, False)


def _dropout_scale(probability: float, implementation: str, is_test: bool) -> float:
    supported("dropout_implementation", implementation, ("downgrade_in_infer", "upscale_in_train"))
    require(0 <= probability <= 1, f"dropout_prob must be in [0, 1]. But received {probability}.")
    if implementation == "downgrade_in_infer":
        return 1 - probability if is_test else 1.0
    return 1.0 if is_test or probability == 1 else 1 / (1 - probability)


@op(
    "dropout",
    "X -> Out Mask",
    no_grad="Mask",
    from_tensor={"Seed": "seed"},
    ignores="fix_seed",
    rule={"X": "{dOut} × {Mask}"},
    examples=[
        example(floats(3, 4), dropout_prob=0.25, dropout_implementation="upscale_in_train"),
        example(floats(3, 4), dropout_prob=0.25, is_test=True),
    ],
)
def dropout(
    x: Tensor,
    *,
    dropout_prob: float = 0.5,
    dropout_implementation: str = "downgrade_in_infer",
    is_test: bool = False,
    seed: int = 0,
    generator: torch.Generator | None = None,
) -> tuple[Tensor, Tensor]:
    """The mask comes from the run's generator: no `seed` could make torch draw the one that Paddle draws."""
    scale = _dropout_scale(dropout_prob, dropout_implementation, is_test)
    if is_test or dropout_prob == 0:
        return x if scale == 1 else x * scale, x.new_ones((), dtype=torch.uint8).expand(x.shape)
    mask = (torch.rand(x.shape, generator=generator, device=x.device) >= dropout_prob).view(torch.uint8)
    return (x * mask).mul_(scale), mask


@dropout.grad("Mask")
def dropout_grad(mask: Any, dout: Tensor, *, dropout_prob: float, dropout_implementation: str, is_test: bool) -> Tensor:
    scale = _dropout_scale(dropout_prob, dropout_implementation, is_test)
    if is_test or dropout_prob == 0:
        return dout if scale == 1 else dout * scale
    return (dout * mask).mul_(scale)


@op(
    "prelu",
    "X Alpha -> Out",
    examples=[
        example(floats(2, 3), floats(1)),
        example(floats(2, 2, 2, 3), floats(3), mode="channel", data_format="NHWC"),
        example(floats(2, 3, 2), floats(1, 3, 2), mode="element"),
    ],
)
def prelu(x: Tensor, alpha: Tensor, *, mode: str = "all", data_format: str = "NCHW") -> Tensor:
    supported("mode", mode, ("all", "channel", "element"))
    layout = data_format if mode == "channel" else "NCHW"
    x = channels_first(x, layout)
    shape = {"all": (), "channel": (*x.shape[1:2], *[1] * (x.dim() - 2)), "element": x.shape[1:]}[mode]
    same_size(
        f"The size of Alpha and the slopes that mode {mode!r} takes",
        Alpha=alpha.numel(),
        slopes=torch.Size(shape).numel(),
    )
    return in_layout(torch.where(x > 0, x, x * alpha.reshape(shape)), layout)


@op(
    "maxout",
    "X -> Out",
    examples=[example(floats(1, 4, 2, 2), groups=2), example(floats(1, 2, 2, 4), groups=2, axis=-1)],
)
def maxout(x: Tensor, *, groups: int, axis: int = 1) -> Tensor:
    axis = axis_of(axis, x.dim())
    divides("groups", groups, "the channels of X", x.shape[axis])
    return x.unflatten(axis, (-1, groups)).max(axis + 1).values
