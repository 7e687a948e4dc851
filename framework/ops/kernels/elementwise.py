"""Arithmetic on two tensors that broadcast, either as numpy's do or from Paddle's older `axis`."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache

from framework.ir import GradState
from framework.ops.checks import broadcastable, has_values, require, supported
from framework.ops.definition import OpDef
from framework.ops.examples import Example, example, floats, ints, positive
from framework.ops.lazy import Tensor, torch
from framework.ops.registry import op

Wanted = tuple[bool, ...]
Gradients = tuple[Tensor | None, Tensor | None]

_EXAMPLES = [
    example(positive(2, 3), positive(2, 3)),
    example(positive(2, 1, 3), positive(2, 1)),
    example(positive(2, 3, 2), positive(3), axis=1),
    example(positive(2), positive(2, 3), axis=0),
    example(positive(2, 3), positive()),
]
_COMPLEX = example([1 + 2j, 0.5 - 1j], [2 - 1j])


def aligned(x: Tensor, y: Tensor, axis: int = -1) -> tuple[Tensor, Tensor]:
    """Views that broadcast as numpy's do. `axis` is where the tensor of lower rank begins in the other."""
    shape, other = x.shape, y.shape
    if shape == other or (axis == -1 and len(other) == 1 and shape and shape[-1] == other[0]):  # or a bias
        return x, y
    if axis != -1:
        x, y = (x, _placed(y, x.dim(), axis)) if x.dim() >= y.dim() else (_placed(x, y.dim(), axis), y)
    broadcastable(X=x, Y=y)
    return x, y


def _placed(small: Tensor, rank: int, axis: int) -> Tensor:
    if small.dim() in (0, rank):
        return small
    start, sizes = axis if axis >= 0 else rank - small.dim() + axis + 1, list(small.shape)
    while sizes and sizes[-1] == 1:
        sizes.pop()
    require(
        0 <= start <= rank - len(sizes),
        f"A tensor of shape {list(small.shape)} must fit into {rank} dimensions from axis. But received axis = {axis}.",
    )
    return small.reshape(sizes + [1] * (rank - start - len(sizes)))


@cache
def _leading(rank: int) -> tuple[int, ...]:
    return tuple(range(rank - 1))


def summed_to(gradient: Tensor, view: Tensor, original: Tensor) -> Tensor:
    """The gradient of `original`, which took part in a broadcast as `view`."""
    if gradient.shape != (shape := original.shape):
        if gradient.numel() == view.numel():
            gradient = gradient.reshape(shape)
        elif len(shape) == 1 and view is original and gradient.shape[-1] == shape[0]:  # a bias
            gradient = gradient.sum(_leading(gradient.dim()))
        else:
            gradient = gradient.sum_to_size(view.shape).reshape(shape)
    if gradient.dtype is original.dtype:
        return gradient
    return (gradient if original.is_complex() else gradient.real).to(original.dtype)


@op(
    "elementwise_add",
    "X Y -> Out",
    spelled="add",
    rule={"X": "{dOut} × 1", "Y": "{dOut} × 1"},
    examples=_EXAMPLES,
)
def add(x: Tensor, y: Tensor, *, axis: int = -1) -> Tensor:
    return torch.add(*aligned(x, y, axis))


@add.grad("X Y", shape_only="X Y")
def add_grad(x: Tensor, y: Tensor, dout: Tensor, *, axis: int, wanted: Wanted) -> Gradients:
    a, b = aligned(x, y, axis)
    return summed_to(dout, a, x) if wanted[0] else None, summed_to(dout, b, y) if wanted[1] else None


@op(
    "elementwise_sub",
    "X Y -> Out",
    spelled="subtract",
    rule={"X": "{dOut} × 1", "Y": "{dOut} × (−1)"},
    examples=_EXAMPLES,
)
def subtract(x: Tensor, y: Tensor, *, axis: int = -1) -> Tensor:
    return torch.sub(*aligned(x, y, axis))


@subtract.grad("X Y", shape_only="X Y")
def subtract_grad(x: Tensor, y: Tensor, dout: Tensor, *, axis: int, wanted: Wanted) -> Gradients:
    dx, dy = add_grad(x, y, dout, axis=axis, wanted=wanted)
    return dx, None if dy is None else -dy


@op(
    "elementwise_mul",
    "X Y -> Out",
    spelled="multiply",
    rule={"X": "{dOut} × {Y}", "Y": "{dOut} × {X}"},
    examples=[*_EXAMPLES, _COMPLEX],
)
def multiply(x: Tensor, y: Tensor, *, axis: int = -1) -> Tensor:
    return torch.mul(*aligned(x, y, axis))


@multiply.grad("X Y")
def multiply_grad(x: Tensor, y: Tensor, dout: Tensor, *, axis: int, wanted: Wanted) -> Gradients:
    a, b = aligned(x, y, axis)
    return summed_to(dout * b.conj(), a, x) if wanted[0] else None, summed_to(dout * a.conj(), b, y) if wanted[
        1
    ] else None


def _divisible(x: Tensor, y: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    if _is_whole(x) and _is_whole(y) and has_values(y):
        require(y.all(), "Y must not hold a zero in a division of integers.")
    return aligned(x, y, axis)


def _is_whole(x: Tensor) -> bool:
    return not (x.is_floating_point() or x.is_complex())


@op(
    "elementwise_div",
    "X Y -> Out",
    spelled="divide",
    rule={"X": "{dOut} / {Y}", "Y": "{dOut} × (−{Out} / {Y})"},
    examples=[*_EXAMPLES, _COMPLEX, example(ints(3, low=-9, high=9), ints(3, low=1, high=4))],
)
def divide(x: Tensor, y: Tensor, *, axis: int = -1) -> Tensor:
    """The quotient of two integers is an integer. Paddle's `/` casts them first."""
    if _is_whole(x) and _is_whole(y):
        return torch.div(*_divisible(x, y, axis), rounding_mode="trunc")
    return torch.div(*aligned(x, y, axis))


@divide.grad("X Y Out", shape_only="X")
def divide_grad(x: Tensor, y: Tensor, out: Tensor, dout: Tensor, *, axis: int, wanted: Wanted) -> Gradients:
    a, b = aligned(x, y, axis)
    share = dout / b.conj()
    return summed_to(share, a, x) if wanted[0] else None, -summed_to(share * out.conj(), b, y) if wanted[1] else None


def _extremum(type: str, name: str, beats: str, sign: str) -> OpDef:
    rule = {"X": f"{{dOut}} × [{{X}} {sign} {{Y}}]", "Y": f"{{dOut}} × (1 − [{{X}} {sign} {{Y}}])"}

    @op(type, "X Y -> Out", spelled=name, rule=rule, examples=_EXAMPLES)
    def extremum(x: Tensor, y: Tensor, *, axis: int = -1, ties: str = "Y") -> Tensor:
        """Where the two are equal, `ties` says which gets the gradient."""
        supported("ties", ties, ("Y", "split"))
        return getattr(torch, name)(*aligned(x, y, axis))

    @extremum.grad("X Y")
    def extremum_grad(x: Tensor, y: Tensor, dout: Tensor, *, axis: int, ties: str, wanted: Wanted) -> Gradients:
        a, b = aligned(x, y, axis)
        wins = getattr(torch, beats)
        for_x, for_y, tied = wins(a, b), wins(b, a), a == b
        if ties == "split":
            shared = dout / 2 * tied
            dx, dy = dout * for_x + shared, dout * for_y + shared
        else:
            dx, dy = dout * for_x, dout * (for_y | tied)
        return summed_to(dx, a, x) if wanted[0] else None, summed_to(dy, b, y) if wanted[1] else None

    return extremum


maximum = _extremum("elementwise_max", "maximum", "gt", ">")
minimum = _extremum("elementwise_min", "minimum", "lt", "<")


@op(
    "elementwise_pow",
    "X Y -> Out",
    spelled="power",
    rule={"X": "{dOut} × {Y} × {X}^({Y} − 1)", "Y": "{dOut} × {X}^{Y} × log({X})"},
    examples=[*_EXAMPLES, example(positive(3), positive(3), safe_at_zero=True)],
)
def power(x: Tensor, y: Tensor, *, axis: int = -1, safe_at_zero: bool = False) -> Tensor:
    """With `safe_at_zero`, a gradient that would be zero times infinity is zero, as in Paddle 3."""
    return torch.pow(*aligned(x, y, axis))


@power.grad("X Y")
def power_grad(x: Tensor, y: Tensor, dout: Tensor, *, axis: int, safe_at_zero: bool, wanted: Wanted) -> Gradients:
    a, b = aligned(x, y, axis)
    dx = dy = None
    if wanted[0]:
        dx = dout * b * a ** (b - 1)
        dx = summed_to(dx.masked_fill(b == 0, 0) if safe_at_zero else dx, a, x)
    if wanted[1]:
        dy = dout * a.log() * a**b
        dy = summed_to(dy.masked_fill((a == 0) & (b >= 0), 0) if safe_at_zero else dy, b, y)
    return dx, dy


@op("elementwise_mod", "X Y -> Out", spelled="remainder", examples=_EXAMPLES)
def remainder(x: Tensor, y: Tensor, *, axis: int = -1, rounding: str = "floor") -> Tensor:
    """`rounding` is that of a quotient of integers. With "trunc" their remainder has the sign of X, not of Y."""
    supported("rounding", rounding, ("floor", "trunc"))
    return (torch.fmod if rounding == "trunc" and _is_whole(x) else torch.remainder)(*_divisible(x, y, axis))


@op(
    "elementwise_floordiv",
    "X Y -> Out",
    gradient=GradState.NON_DIFFERENTIABLE,
    spelled="floor_divide",
    examples=[example(ints(2, 3, low=-9, high=9), ints(3, low=1, high=4))],
)
def floor_divide(x: Tensor, y: Tensor, *, axis: int = -1, rounding: str = "floor") -> Tensor:
    supported("rounding", rounding, ("floor", "trunc"))
    return torch.div(*_divisible(x, y, axis), rounding_mode=rounding)


def _binary(type: str, function: Callable[[Tensor, Tensor], Tensor], spelled: str = "", slots: str = "X Y") -> None:
    examples: list[Example] = [example(floats(2, 3), floats(2, 3)), example(floats(2, 3), floats(3))]

    @op(type, f"{slots} -> Out", spelled=spelled, examples=examples)
    def kernel(x: Tensor, y: Tensor, *, axis: int = -1) -> Tensor:
        return function(*aligned(x, y, axis))


# In a tie Paddle gives X the whole gradient. Whether torch.fmax does depends on its release.
_binary("elementwise_fmax", lambda x, y: torch.where((x >= y) | y.isnan(), x, y), "fmax")
_binary("elementwise_fmin", lambda x, y: torch.where((x <= y) | y.isnan(), x, y), "fmin")
# torch.heaviside has no derivative; Y is the value at zero, and gets the gradient there.
_binary("elementwise_heaviside", lambda x, y: torch.where(x == 0, y, (x > 0).to(y.dtype)), "heaviside")
_binary("atan2", lambda x, y: torch.atan2(x, y), slots="X1 X2")
_binary("copysign", lambda x, y: torch.copysign(x, y))


@op("lerp", "X Y Weight -> Out", no_grad="Weight", examples=[example(floats(2, 3), floats(3), floats(1))])
def lerp(x: Tensor, y: Tensor, weight: Tensor) -> Tensor:
    broadcastable(X=x, Y=y, Weight=weight)
    return x + weight * (y - x)
