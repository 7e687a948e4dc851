"""Arithmetic, activations and reductions, for Paddle 2.6 and 3.3. `p` makes the inputs: see math_probe.py."""

from __future__ import annotations

from typing import Any

import paddle as P
import paddle.nn.functional as F
from math_probe import cases, raw

INF, NAN = float("inf"), float("nan")
KINKS = [-7, -6, -3, -2.5, -1, -0.5, 0, 0.5, 1, 1.5, 2.5, 3, 6, 7]
TIES = [[1, 3, 3], [2, 2, 2], [0, 0, 3]]
LEFT, RIGHT = [7, -7, 7, -7, 6, 0], [2, 2, -2, -2, 3, 5]
MATRIX = [[2, 0.5], [0.5, 1.5]]


def each(module: Any, names: str, expression: Any, suffix: str = "") -> dict[str, Any]:
    return {name + suffix: lambda p, n=name: expression(p, getattr(module, n)) for name in names.split()}


def slopes(function: Any, *inputs: Any) -> list[Any]:
    """Paddle's own grad ops, for the case's backward pass to go through."""
    out = function(*inputs)
    return P.static.gradients(P.sum(out * out), list(inputs))


ACTIVATIONS = """relu relu6 sigmoid tanh gelu silu swish hardswish hardsigmoid hardtanh hardshrink softshrink tanhshrink
leaky_relu elu celu selu softplus softsign mish log_sigmoid thresholded_relu"""
REDUCTIONS = "sum mean max min amax amin prod logsumexp std var nansum nanmean"

TABLE: dict[str, Any] = {
    **each(
        P,
        "abs sign floor ceil round trunc frac square neg exp expm1 sin cos atan sinh cosh asinh erf stanh deg2rad",
        lambda p, f: f(p.of(KINKS)),
    ),
    **each(P, "i0 i0e i1 i1e", lambda p, f: f(p(4))),
    **each(P, "log log2 log10 log1p sqrt rsqrt reciprocal lgamma digamma", lambda p, f: f(p.positive(2, 3))),
    **each(P, "tan asin acos atanh erfinv", lambda p, f: f(p(2, 3, low=-0.9, high=0.9))),
    **each(F, ACTIVATIONS, lambda p, f: f(p.of(KINKS))),
    "relu_under_sqrt": lambda p: P.sqrt(F.relu(p.of([-4, 0, 0.25, 2]))),
    **each(F, "sigmoid tanh gelu silu softplus mish log_sigmoid elu", lambda p, f: f(p.of([-80, -30, 21, 60])), "_far"),
    **each(
        P,
        "add subtract multiply divide maximum minimum pow fmax fmin remainder heaviside logaddexp hypot",
        lambda p, f: [
            f(p.positive(2, 1, 3), p.positive(2, 1)),
            f(p.positive(), p.positive(3)),
            f(p.positive(), p.positive()),
        ],
    ),
    **each(P, "maximum minimum fmax fmin heaviside", lambda p, f: f(p.of([1, 2, 0, 3]), p.of([1, 1, 0, 4])), "_ties"),
    **each(P, "maximum minimum fmax fmin", lambda p, f: f(p.of([NAN, 2, 1]), p.of([1, NAN, 0])), "_nan_v3"),
    **each(
        P,
        "add subtract multiply divide maximum minimum remainder floor_divide bitwise_and bitwise_or bitwise_xor",
        lambda p, f: f(p.fed(LEFT), p.fed(RIGHT)),
        "_integers",
    ),
    **each(
        P,
        "equal not_equal less_than less_equal greater_than greater_equal",
        lambda p, f: [f(p.of(TIES), p.of([1, 2, 3])), f(p.fed(LEFT), p.fed(LEFT))],
    ),
    **each(P, "logical_and logical_or logical_xor", lambda p, f: f(p(2, 3) > 0, p(3) > 0)),
    **each(P, "isnan isinf isfinite", lambda p, f: f(p.fed([1, NAN, INF, -INF], "float32"))),
    **each(P, "isclose allclose", lambda p, f: [f(p(4), p(4), 0.5, 1.0), f(p(4), p(4), atol=9.0)]),
    **each(
        P,
        REDUCTIONS,
        lambda p, f: [
            f(p(2, 3)),
            f(p(2, 3, 2), axis=[-1, 0]),
            f(p(2, 3), axis=1, keepdim=True),
            f(p(2, 2), keepdim=True),
        ],
    ),
    **each(P, "sum mean max min amax prod logsumexp cumsum argmax", lambda p, f: f(p()), "_0d"),
    **each(P, "sum mean max min prod cumsum argmax", lambda p, f: f(p(2, 3), axis=p.fed([1])), "_axis_tensor"),
    **each(P, "max min amax amin prod", lambda p, f: [f(p.of(TIES), axis=1), f(p.of(TIES))], "_tied"),
    **each(P, "sum max prod cumsum", lambda p, f: f(p.i32(TIES), axis=0), "_of_integers"),
    **each(P, "all any", lambda p, f: [f(p(2, 3) > -1), f(p(4, 2) > 0, axis=-1, keepdim=True)]),
    **each(
        P,
        "argmax argmin",
        lambda p, f: [f(p(2, 3)), f(p.of(TIES), axis=1), f(p(2, 3), 0, True, "int32"), f(p(2, 3), keepdim=True)],
    ),
    **each(
        P, "cumsum logcumsumexp cummax cummin", lambda p, f: [f(p(2, 3)), f(p(3, 2), axis=0), f(p.of(TIES), axis=-1)]
    ),
    **{
        f"{name}_axis_v2": lambda p, n=name: [
            raw(n, {"X": p.positive(2, 3, 2), "Y": p.positive(3)}, axis=1),
            raw(n, {"X": p.positive(2), "Y": p.positive(2, 3)}, axis=0),
        ]
        for name in [f"elementwise_{n}" for n in ("add", "sub", "mul", "div")]
    },
    **{
        f"norm_{name}": lambda p, o=order: [
            P.norm(p(2, 3), o, axis=1),
            P.norm(p(3, 2), o, axis=0, keepdim=True),
            P.norm(p(4), o),
            P.dist(p(2, 3), p(3), o),
        ]
        for name, order in {"1": 1, "2": 2, "3": 3, "half": 0.5, "inf": INF, "minus_inf": -INF}.items()
    },
    "norm_0": lambda p: P.norm(p.fed(TIES, "float32"), 0, axis=1),
    "norm_frobenius": lambda p: [
        P.norm(p(2, 3)),
        P.norm(p(2, 3, 2), "fro", [1, 2], True),
        P.norm(p(2, 3), 2, keepdim=True),
    ],
    "norm_at_zero": lambda p: [P.norm(p.of([[0, 0], [0, 1]]), order, axis=1) for order in (1, 2, 3)],
    "norm_frobenius_at_zero": lambda p: P.norm(p.of([[0, 0], [0, 0]]), "fro", [0, 1]),
    "norm_inf_tied": lambda p: P.norm(p.of(TIES), INF, axis=1),
    "dist_at_zero": lambda p: P.dist(p.of([1, 2]), p.of([1, 2])),
    "normalize": lambda p: [F.normalize(p(2, 3), 1.0, 0), F.normalize(p.of([[0, 0], [1, 2]]), epsilon=0.1)],
    "renorm": lambda p: P.renorm(p(3, 2), 2.0, 0, 1.5),
    "l1_norm_v2": lambda p: raw("l1_norm", {"X": p(2, 3)}),
    "clip_by_norm_v2": lambda p: raw("clip_by_norm", {"X": p.fed([3, 4], "float32")}, max_norm=2.0),
    "atan2": lambda p: P.atan2(p(2, 3), p(2, 3)),
    "acosh": lambda p: P.acosh(p(4, low=1.5, high=3)),
    "polygamma": lambda p: P.polygamma(p.positive(4), 2),
    "logit": lambda p: [P.logit(p.of([0.1, 0.25, 0.5, 0.9]), 0.25), P.logit(p(4, low=0.1, high=0.9))],
    "round_decimals_v3": lambda p: P.round(p(6), 1),
    "activation_attributes": lambda p: [
        F.gelu(p(4), True),
        F.hardsigmoid(p(4), 0.5, 0.3),
        F.hardtanh(p(4), -0.5, 1.5),
        F.hardshrink(p(4), 1.0),
        F.softshrink(p(4), 1.0),
        F.leaky_relu(p(4), 1.5),
        F.elu(p(4), 0.3),
        F.elu(p(4), -0.3),
        F.celu(p(4), 2.0),
        F.selu(p(4), 1.5, 2.0),
        F.softplus(p(4), 2.0, 1.5),
        F.thresholded_relu(p(4), 0.2),
        P.stanh(p(4), 0.5, 2.0),
    ],
    "thresholded_relu_value_v3": lambda p: F.thresholded_relu(p(6), 0.5, -1.0),
    "soft_relu_v2": lambda p: raw("soft_relu", {"X": p(6)}, threshold=3.0),
    "glu": lambda p: F.glu(p(2, 4)),
    "swiglu_v3": lambda p: [P.incubate.nn.functional.swiglu(p(2, 4)), P.incubate.nn.functional.swiglu(p(3), p(3))],
    "scale": lambda p: [P.scale(p(3), 2.0, 1.0), P.scale(p(3), 2.0, 1.0, False), P.scale(p(3), p.fed([3], "float32"))],
    "scale_integers": lambda p: [P.scale(p.fed(LEFT), 2.5, 1.5), P.scale(p.fed(LEFT), 0.5, 3.0, False)],
    "operators": lambda p: [
        1 - p(3),
        2 / p.positive(3),
        -p(3),
        2 ** p(3),
        p(3) % 0.7,
        p(3) / 3,
        p.fed(LEFT) / 2,
        p.fed(LEFT) // 2,
        p.fed(LEFT) * 0.5,
        p.fed(LEFT) / p.fed(RIGHT),
    ],
    "mixed_dtypes": lambda p: [p(3) + p(3).astype("float64"), p(3) * p.fed([1, 2, 3]).astype("float32")],
    "remainder_signs": lambda p: P.remainder(p.of(LEFT), p.of(RIGHT)),
    "floor_divide_floats": lambda p: P.floor_divide(p.fed(LEFT, "float32"), p.fed(RIGHT, "float32")),
    "pow_scalar": lambda p: [p(3) ** 2, p(3) ** 3, p.positive(3) ** -0.5, p(3) ** 0, p(3) ** 1, p.fed(LEFT) ** 2],
    "pow_scalar_at_zero": lambda p: [p.of([0, 1]) ** 0, p.of([0, -1]) ** 0.5, p.of([0, 1]) ** 1],
    "pow_at_zero": lambda p: P.pow(p.of([0, 0, 0, -2, 2]), p.of([2, 0, 1, 2, 0])),
    "pow_integers": lambda p: P.pow(p.fed([2, -3, 5]), p.fed([3, 3, 0])),
    "divide_by_zero": lambda p: P.divide(p.of([0, 1]), p.of([0, 2])),
    "clip": lambda p: [
        P.clip(p.of(KINKS), -1, 3),
        P.clip(p.of(KINKS), min=0),
        P.clip(p.of(KINKS), max=0.5),
        P.clip(p(6), p.fed([-1], "float32"), p.fed([0.5], "float32")),
        P.clip(p.fed(LEFT), -3, 6),
    ],
    "clip_under_sqrt": lambda p: P.sqrt(P.clip(p.of([-1, 2]), min=0)),
    "abs_under_sqrt": lambda p: P.sqrt(P.abs(p.of([0, 2]))),
    "maximum_under_sqrt": lambda p: P.sqrt(P.maximum(p.of([-1, 2]), p.of([0, 0]))),
    "where_over_sqrt": lambda p: (lambda x: P.where(x > 0, P.sqrt(x), x))(p.of([-1, 0, 2])),
    "cast": lambda p: [
        p(4).astype("float64"),
        p.fed(KINKS, "float32").astype("int32"),
        p.fed(LEFT).astype("bool"),
        p(4).astype("float16").astype("float32"),
    ],
    "not": lambda p: [P.logical_not(p(4) > 0), P.bitwise_not(p.fed(LEFT)), P.bitwise_not(p(4) > 0)],
    "shifts_v3": lambda p: [
        P.bitwise_left_shift(p.fed(LEFT), p.fed([2])),
        P.bitwise_right_shift(p.fed(LEFT), p.fed([1])),
        P.bitwise_right_shift(p.fed(LEFT, "int8"), p.fed([1], "int8"), False),
    ],
    "copysign_v3": lambda p: P.copysign(p(2, 3), p(3)),
    "gammaln_v3": lambda p: P.gammaln(p.positive(3)),
    "divide_rounded_v3": lambda p: P.divide(p.fed(LEFT), p.fed(RIGHT), rounding_mode="trunc"),
    "lerp": lambda p: [P.lerp(p(2, 3), p(3), 0.25), P.lerp(p(3), p(3), p.fed([0, 0.5, 2], "float32"))],
    "nan_to_num": lambda p: P.nan_to_num(p.of([1, NAN, INF]), 2.0, 3.0),
    "add_n": lambda p: P.add_n([p(2), p(2), p(2)]),
    "sum_dtype": lambda p: [P.sum(p(2, 3), 0, "float64"), P.sum(p(2, 3) > 0), P.count_nonzero(p.fed(TIES), 1)],
    "sum_axis_list": lambda p: P.sum(p(2, 3, 2), [p.fed([0]), p.fed([2])]),
    "std_biased": lambda p: [P.std(p(2, 3), 1, False), P.var(p(2, 3), 0, False)],
    "reduce_as_v3": lambda p: P.reduce_as(p(2, 3, 2), p.fed([[0], [0], [0]], "float32")),
    "cumsum_exclusive_v2": lambda p: [
        raw(type, {"X": p(2, 3)}, axis=1, exclusive=exclusive, reverse=reverse)
        for type, exclusive, reverse in [
            ("cumsum", True, False),
            ("cumsum", True, True),
            ("cumsum", False, True),
            ("logcumsumexp", False, True),
        ]
    ],
    "cumprod": lambda p: [P.cumprod(p(2, 3), -1), P.cumprod(p.of(TIES), 0)],
    "einsum": lambda p: [
        P.einsum("bij,bjk->bik", p(2, 2, 3), p(2, 3, 2)),
        P.einsum("ij->j", p(2, 3)),
    ],
    "einsum_trace_v3": lambda p: [
        P.einsum("ii", p(3, 3)),
        P.einsum("...i,ji", p(2, 3), p(2, 3)),
        P.einsum("i,j,j->i", p(2), p(3), p(3)),
    ],
    "kron": lambda p: [P.kron(p(2, 2), p(2, 3)), P.kron(p(2), p(2, 3))],
    "cross": lambda p: [P.cross(p(2, 3), p(2, 3)), P.cross(p(3, 3), p(3, 3), axis=1)],
    "outer": lambda p: [P.outer(p(2), p(3)), P.inner(p(2, 3), p(3)), P.tensordot(p(2, 3), p(3, 2), 1)],
    "equal_all_v2": lambda p: [P.cast(P.equal_all(p.fed(LEFT), p.fed(other)), "int32") for other in (LEFT, RIGHT)],
    "rrelu": lambda p: F.rrelu(p(6), 0.1, 0.5, training=False),
    **each(P.linalg, "inv det", lambda p, f: f(p.of([MATRIX, MATRIX]))),
    "slogdet": lambda p: P.linalg.slogdet(p.of(MATRIX))[1],
    "cholesky": lambda p: P.linalg.cholesky((lambda x: x @ x.T + P.eye(2))(p(2, 2))),
    "matrix_power": lambda p: [P.linalg.matrix_power(p(2, 2), n) for n in (3, -2)],
    "svd": lambda p: [P.linalg.svd(p(3, 2))[1], (lambda u, s, vh: u @ vh)(*P.linalg.svd(p(2, 3)))],
    "qr": lambda p: (lambda q, r: [q * q, r * r])(*P.linalg.qr(p.fed(TIES, "float32"))),
    "cdist": lambda p: [P.cdist(p(2, 3), p(4, 3), order) for order in (1.0, 2.0)],
    "norms_v3": lambda p: [
        P.linalg.vector_norm(p(2, 3, 2), 3, [0, 2]),
        P.linalg.matrix_norm(p(2, 3), 1),
        P.linalg.matrix_norm(p(2, 3), "nuc"),
    ],
    "multi_dot": lambda p: P.linalg.multi_dot([p(2, 3), p(3, 2), p(2)]),
    "solve": lambda p: [
        P.linalg.solve(p.of(MATRIX), p(2, 3)),
        P.linalg.triangular_solve(p.of(MATRIX), p(2, 3)),
        P.linalg.triangular_solve(p.fed(MATRIX, "float32"), p(2, 1), False, True, True),
    ],
    "complex": lambda p: P.as_real(P.conj(P.as_complex(p(3, 2)) * P.complex(p(3), p(3)))),
    **each(P, "real imag angle abs", lambda p, f: f(P.complex(p(3), p(3))), "_of_complex"),
    **each(P.fft, "rfft2 ihfft fft", lambda p, f: [P.as_real(f(p(2, 4), norm=n)) for n in ("backward", "ortho")]),
    **each(P.fft, "fft2 ifft", lambda p, f: P.as_real(f(P.as_complex(p(2, 3, 2)), norm="forward"))),
    **each(P.fft, "irfft2 hfft", lambda p, f: f(P.as_complex(p(2, 3, 2)))),
    **each(P, "tanh sqrt rsqrt square log exp sin abs reciprocal", lambda p, f: slopes(f, p.positive(3)), "_twice"),
    **each(F, "relu sigmoid leaky_relu elu softplus", lambda p, f: slopes(f, p(4)), "_twice"),
    **each(P, "add subtract multiply divide", lambda p, f: slopes(f, p.positive(2, 3), p.positive(3)), "_twice"),
    **{
        f"{name}_twice": lambda p, f=f: slopes(f, p(2, 3))
        for name, f in {
            "pow": lambda x: x**3,
            "scale": lambda x: x * 2 + 1,
            "mean": lambda x: P.mean(x, 1),
            "sum": lambda x: P.sum(x, 0),
            "reshape": lambda x: x.reshape([3, 2]),
            "transpose": lambda x: x.transpose([1, 0]),
            "slice": lambda x: x[:, 1:],
            "concat": lambda x: P.concat([x, x * x], 1),
            "split": lambda x: P.split(x, 3, 1)[1],
            "clip": lambda x: P.clip(x, -0.5, 1),
            "expand": lambda x: P.expand(x, [2, 2, 3]),
            "tile": lambda x: P.tile(x, [2]),
            "squeeze": lambda x: x.unsqueeze(0).squeeze(0),
            "flatten": P.flatten,
            "stack": lambda x: P.stack([x, x * x]),
            "where": lambda x: P.where(x > 0, x, x * x),
            "max": lambda x: P.max(x, 1),
        }.items()
    },
    "diff": lambda p: P.diff(p(2, 4)),
}

CASES = cases(TABLE)
