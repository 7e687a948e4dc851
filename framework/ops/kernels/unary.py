"""Functions of one number, applied to each element."""

from __future__ import annotations

from framework.ir import GradState
from framework.ops.examples import Draw, example, floats, positive
from framework.ops.lazy import Tensor, torch
from framework.ops.registry import op

_ANY, _POSITIVE, _WITHIN_ONE = floats(2, 3), positive(2, 3), floats(2, 3, low=-0.8, high=0.8)


@op("exp", "X -> Out", rule={"X": "{dOut} × {Out}"}, examples=[example(_ANY), example([1 + 2j])])
def exp(x: Tensor) -> Tensor:
    return x.exp()


@exp.grad("Out")
def exp_grad(out: Tensor, dout: Tensor) -> Tensor:
    return dout * out.conj()


@op("sqrt", "X -> Out", rule={"X": "{dOut} / (2 × {Out})"}, examples=[example(_POSITIVE)])
def sqrt(x: Tensor) -> Tensor:
    return x.sqrt()


@sqrt.grad("Out")
def sqrt_grad(out: Tensor, dout: Tensor) -> Tensor:
    return (dout / out.conj()).mul_(0.5)


@op("rsqrt", "X -> Out", rule={"X": "{dOut} × (−{Out}³ / 2)"}, examples=[example(_POSITIVE)])
def rsqrt(x: Tensor) -> Tensor:
    return x.rsqrt()


@rsqrt.grad("Out")
def rsqrt_grad(out: Tensor, dout: Tensor) -> Tensor:
    return (dout * out**3).mul_(-0.5)


@op("abs", "X -> Out", rule={"X": "{dOut} × sign({X})"}, examples=[example(_ANY), example([1 + 2j])])
def absolute(x: Tensor) -> Tensor:
    return x.abs()


@absolute.grad("X")
def absolute_grad(x: Tensor, dout: Tensor) -> Tensor:
    dout = dout.masked_fill(x == 0, 0)  # Paddle's is zero at zero, even under a square root
    return dout * (x.sgn() if x.is_complex() else x.sign())


def _unary(type: str, sample: Draw, rule: str = "", proto: str = "X -> Out") -> None:
    """torch's function of the same name, on the default grad maker."""

    @op(type, proto, rule={"X": rule} if rule else None, examples=[example(sample)])
    def kernel(x: Tensor) -> Tensor:
        return (getattr(torch, type, None) or getattr(torch.special, type))(x)


_unary("square", _ANY, "{dOut} × 2 × {X}")
_unary("reciprocal", _POSITIVE, "{dOut} × (−{Out}²)")
_unary("expm1", _ANY, "{dOut} × ({Out} + 1)")
_unary("log", _POSITIVE, "{dOut} / {X}")
_unary("log1p", _POSITIVE, "{dOut} / (1 + {X})")
_unary("log2", _POSITIVE, "{dOut} / ({X} × log(2))")
_unary("log10", _POSITIVE, "{dOut} / ({X} × log(10))")
_unary("sin", _ANY, "{dOut} × cos({X})")
_unary("cos", _ANY, "{dOut} × (−sin({X}))")
_unary("tan", _ANY, "{dOut} × (1 + {Out}²)")
_unary("asin", _WITHIN_ONE, "{dOut} / sqrt(1 − {X}²)")
_unary("acos", _WITHIN_ONE, "−{dOut} / sqrt(1 − {X}²)")
_unary("atan", _ANY, "{dOut} / (1 + {X}²)")
_unary("sinh", _ANY, "{dOut} × cosh({X})")
_unary("cosh", _ANY, "{dOut} × sinh({X})")
_unary("asinh", _ANY)
_unary("acosh", floats(2, 3, low=1.5, high=3))
_unary("atanh", _WITHIN_ONE)
_unary("erf", _ANY)
_unary("erfinv", _WITHIN_ONE)
_unary("lgamma", _POSITIVE)
_unary("digamma", _POSITIVE)
for _bessel in ("i0", "i0e", "i1", "i1e"):
    _unary(_bessel, _ANY, proto="x -> out")


@op("polygamma", "x -> out", examples=[example(_POSITIVE, n=1)])
def polygamma(x: Tensor, *, n: int) -> Tensor:
    return torch.polygamma(n, x)


@op("logit", "X -> Out", examples=[example(floats(3, 3, low=0, high=1), eps=0.2)])
def logit(x: Tensor, *, eps: float = 1e-6) -> Tensor:
    return torch.logit(x, eps or None)


def zero_grad(dout: Tensor) -> Tensor:
    return torch.zeros_like(dout)


def _step(type: str) -> None:
    @op(type, "X -> Out", gradient=GradState.ZERO, rule={"X": "{dOut} × 0"}, examples=[example(floats(2, 3, high=4))])
    def kernel(x: Tensor) -> Tensor:
        return getattr(torch, type)(x)

    kernel.grad()(zero_grad)


for _type in ("floor", "ceil", "trunc", "sign"):
    _step(_type)


@op(
    "round",
    "X -> Out",
    gradient=GradState.ZERO,
    rule={"X": "{dOut} × 0"},
    examples=[example(floats(2, 3, high=4)), example(_ANY, decimals=1, half_to_even=True)],
)
def round(x: Tensor, *, decimals: int = 0, half_to_even: bool = False) -> Tensor:
    """A half goes away from zero, or with `half_to_even` as in Paddle 3."""
    if decimals:
        return (round(x * 10.0**decimals, half_to_even=half_to_even) / 10.0**decimals).to(x.dtype)
    if half_to_even or not x.is_floating_point():
        return x.round()
    return torch.where(x.frac().abs() == 0.5, x.trunc() + x.sign(), x.round())


round.grad()(zero_grad)
