"""Comparisons, logic and bit operations. None passes a gradient."""

from __future__ import annotations

from framework.ir import GradState
from framework.ops.checks import require, same_shape
from framework.ops.examples import Draw, bools, example, floats, ints
from framework.ops.kernels.elementwise import aligned
from framework.ops.lazy import Tensor, torch
from framework.ops.registry import op

_DISCRETE = GradState.NON_DIFFERENTIABLE


def _binary(type: str, function: str, sample: Draw, dtype: str | None = "bool") -> None:
    @op(type, "X Y -> Out", gradient=_DISCRETE, dtype=dtype, examples=[example(sample, sample)])
    def kernel(x: Tensor, y: Tensor, *, axis: int = -1) -> Tensor:
        return getattr(torch, function)(*aligned(x, y, axis))


def _unary(type: str, function: str, sample: Draw, dtype: str | None = "bool") -> None:
    @op(type, "X -> Out", gradient=_DISCRETE, dtype=dtype, examples=[example(sample)])
    def kernel(x: Tensor) -> Tensor:
        return getattr(torch, function)(x)


def _whole_tensor(type: str, combine: str) -> None:
    """Paddle 1's tests, which give one answer for the whole tensor."""

    @op(type, "X -> Out", gradient=_DISCRETE, dtype="bool", examples=[example(floats(2, 3))])
    def kernel(x: Tensor) -> Tensor:
        return getattr(torch, combine)(getattr(torch, type)(x)).reshape(1)


_binary("equal", "eq", floats(2, 3))
_binary("not_equal", "ne", floats(2, 3))
_binary("less_than", "lt", floats(2, 3))
_binary("less_equal", "le", floats(2, 3))
_binary("greater_than", "gt", floats(2, 3))
_binary("greater_equal", "ge", floats(2, 3))
for _name in ("and", "or", "xor"):
    _binary(f"logical_{_name}", f"logical_{_name}", bools(2, 3))
    _binary(f"bitwise_{_name}", f"bitwise_{_name}", ints(2, 3, high=16), dtype=None)
_unary("logical_not", "logical_not", bools(2, 3))
_unary("bitwise_not", "bitwise_not", ints(2, 3, high=16), dtype=None)
for _name in ("isfinite", "isinf", "isnan"):
    _unary(f"{_name}_v2", _name, floats(2, 3))
    _whole_tensor(_name, "all" if _name == "isfinite" else "any")


@op("bitwise_left_shift", "X Y -> Out", gradient=_DISCRETE, ignores="is_arithmetic", examples=[example([5, -3], [1])])
def bitwise_left_shift(x: Tensor, y: Tensor) -> Tensor:
    return torch.bitwise_left_shift(*aligned(x, y))


@op("bitwise_right_shift", "X Y -> Out", gradient=_DISCRETE, examples=[example([5, -3], [1], is_arithmetic=False)])
def bitwise_right_shift(x: Tensor, y: Tensor, *, is_arithmetic: bool = True) -> Tensor:
    shifted = torch.bitwise_right_shift(*aligned(x, y))
    if is_arithmetic or not x.is_signed():
        return shifted
    kept_bits = torch.full_like(y, torch.iinfo(x.dtype).max) >> (y - 1)
    return torch.where(y == 0, x, shifted & kept_bits)


@op("equal_all", "X Y -> Out", gradient=_DISCRETE, dtype="bool", examples=[example(floats(2), floats(2))])
def equal_all(x: Tensor, y: Tensor) -> Tensor:
    return (x == y).all() if x.shape == y.shape else x.new_zeros((), dtype=torch.bool)


_TOLERANCES = {"Rtol": "rtol", "Atol": "atol"}
_PAIR = [example(floats(2, 3), floats(2, 3), atol=0.5)]


@op("isclose", "Input Other -> Out", gradient=_DISCRETE, dtype="bool", from_tensor=_TOLERANCES, examples=_PAIR)
def isclose(x: Tensor, y: Tensor, *, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Tensor:
    same_shape(Input=x, Other=y)
    return torch.isclose(x, y, float(rtol), float(atol), equal_nan)  # Paddle 2 stores the tolerances as text


@op("allclose", "Input Other -> Out", gradient=_DISCRETE, dtype="bool", from_tensor=_TOLERANCES, examples=_PAIR)
def allclose(x: Tensor, y: Tensor, *, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Tensor:
    return isclose(x, y, rtol=rtol, atol=atol, equal_nan=equal_nan).all()


@op("assert", "Cond Data*? ->", gradient=_DISCRETE, ignores="summarize")
def assert_true(condition: Tensor, data: list[Tensor] | None) -> None:
    require(condition.is_meta or condition.all(), "The program's own assertion failed: Cond is false.")
