"""The math and tensor ops of Paddle 1.8. `p` makes the inputs: see math_probe.py."""

from __future__ import annotations

from typing import Any

import numpy as np
from math_probe import cases, raw
from paddle import fluid
from paddle.fluid import layers as L

INF, NAN = float("inf"), float("nan")
KINKS = [-7, -6, -3, -2.5, -1, -0.5, 0, 0.5, 1, 1.5, 2.5, 3, 6, 7]
TIES = [[1, 3, 3], [2, 2, 2], [0, 0, 3]]
LEFT, RIGHT = [7, -7, 7, -7, 6, 0], [2, 2, -2, -2, 3, 5]
PLACES = [[0, 2], [1, 1]]


def each(names: str, expression: Any, prefix: str = "", suffix: str = "") -> dict[str, Any]:
    return {prefix + name + suffix: lambda p, n=name: expression(p, getattr(L, prefix + n)) for name in names.split()}


def within(x: Any, low: float, high: float) -> Any:
    return L.logical_and(x >= low, x <= high)


TABLE: dict[str, Any] = {
    **each(
        "abs sign floor ceil square exp sin cos atan erf stanh relu relu6 sigmoid tanh gelu swish hard_swish "
        "hard_sigmoid brelu hard_shrink softshrink tanh_shrink leaky_relu elu selu softplus softsign soft_relu "
        "logsigmoid thresholded_relu mish",
        lambda p, f: f(p.of(KINKS)),
    ),
    **each("log sqrt rsqrt reciprocal asin acos", lambda p, f: f(p(2, 3, low=0.1, high=0.9))),
    **each(
        "add sub mul div max min pow",
        lambda p, f: [
            f(p.positive(2, 3, 2), p.positive(3), axis=1),
            f(p.positive(2, 3, 2), p.positive(2, 1), axis=0),
            f(p.positive(2, 1), p.positive(1, 3)),
            f(p.positive(2, 3), p.positive(1)),
        ],
        "elementwise_",
    ),
    **each("max min", lambda p, f: f(p.of([1, 2, 0, 3]), p.of([1, 1, 0, 4])), "elementwise_", "_ties"),
    **each("div mod floordiv", lambda p, f: f(p.fed(LEFT), p.fed(RIGHT)), "elementwise_", "_integers"),
    **each(
        "equal not_equal less_than less_equal greater_than greater_equal", lambda p, f: f(p.of(TIES), p.of([1, 2, 3]))
    ),
    **each("and or xor", lambda p, f: f(p(2, 3) > 0, p(2, 3) > 0), "logical_"),
    **each(
        "isfinite has_inf has_nan", lambda p, f: [L.cast(f(p.fed([1, v], "float32")), "int32") for v in (2, INF, NAN)]
    ),
    **each(
        "sum mean max min prod",
        lambda p, f: [f(p(2, 3)), f(p(2, 3, 2), [-1, 0]), f(p(2, 3), 1, True), f(p(3), 0), f(p.of(TIES), 1)],
        "reduce_",
    ),
    **each("all any", lambda p, f: [f(p(2, 3) > -1), f(p(4, 2) > 0, -1, True)], "reduce_"),
    **each("argmax argmin", lambda p, f: [f(p(2, 3)), f(p.of(TIES), -1)]),
    "activation_attributes": lambda p: [
        L.relu6(p(4), 1.0),
        L.swish(p(4), 2.0),
        L.hard_swish(p(8), 2.0, 3.0, 1.0),
        L.hard_sigmoid(p(4), 0.5, 0.3),
        L.brelu(p(4), -0.5, 1.5),
        L.softshrink(p(4), 1.0),
        L.leaky_relu(p(4), 0.3),
        L.elu(p(4), 0.3),
        L.soft_relu(p(4), 3.0),
        L.gelu(p(4), True),
    ],
    "small_first": lambda p: [L.elementwise_sub(p(3), p(2, 3)), L.elementwise_div(p(2), p.positive(2, 3), axis=0)],
    "mod_floats": lambda p: L.elementwise_mod(p.fed(LEFT, "float32"), p.fed(RIGHT, "float32")),
    "round": lambda p: L.round(p(6)),
    "minus": lambda p: raw("minus", {"X": p(3), "Y": p(3)}),
    "scale": lambda p: [
        L.scale(p(3), 2.0, 1.0, False),
        L.scale(p(3), p.fed([3], "float32")),
        L.scale(p.fed(LEFT), 2.5, 1.5),
    ],
    "operators": lambda p: [1 - p(3), 2 / p.positive(3), -p(3), p.positive(3) ** 2, p(3) / 3],
    "pow": lambda p: [L.pow(p(3), 3.0), L.pow(p.positive(3), p.fed([1.5], "float32"))],
    "clip": lambda p: [L.clip(p.of(KINKS), -1.0, 3.0), L.clip_by_norm(p.fed([3, 4], "float32"), 2.0)],
    "cumsum": lambda p: [L.cumsum(p(2, 3)), L.cumsum(p(3, 2), 0, True), L.cumsum(p(2, 3), 1, True, True)],
    "norms": lambda p: [
        raw("p_norm", {"X": p(2, 3)}, porder=3.0, axis=0),
        raw("l1_norm", {"X": p(3)}),
        raw("frobenius_norm", {"X": p(2, 3)}, reduce_all=True),
        raw("dist", {"X": p(3), "Y": p(3)}),
    ],
    "sums": lambda p: [L.sums([p(2), p(2)]), L.mean(p(2, 3))],
    "fill": lambda p: [
        L.fill_constant([2, p.i32([3])], "int64", 2),
        L.fill_constant(p.i32([2]), "float32", 0.1),
        L.zeros_like(p(2)),
        L.ones_like(p(2)),
        L.fill_constant_batch_size_like(p(2, 3), [4, -1], "float32", 2, 1, 1),
        raw("fill_zeros_like", {"X": p.fed([1, 2], "float32")}),
        raw("fill", {}, shape=[2], value=[1.0, 2.0]),
    ],
    "assign": lambda p: [
        L.assign(np.array([[1.5, 2]], "float32")),
        L.assign(np.array([1, 2], "int32")),
        L.assign(p(2)),
    ],
    "range": lambda p: [L.range(0, 5, 2, "int32"), L.range(1, -1, -0.5, "float32"), L.linspace(0, 1, 5, "float32")],
    "eye": lambda p: [L.eye(2, 3), L.diag(p.fed([1, 2], "float32"))],
    "one_hot": lambda p: [
        L.one_hot(p.fed([[1], [0]]), 3),
        L.one_hot(p.fed([[1], [5]]), 3, True),
        fluid.one_hot(p.fed([[1], [0]]), 2),
        L.one_hot(p.fed([[1], [0]]), p.i32([4])),
    ],
    "sequence_mask": lambda p: [L.sequence_mask(p.fed([1, 3]), 4, "float32"), L.sequence_mask(p.fed([1, 3]))],
    "random": lambda p: [
        within(L.uniform_random([2, 3], min=3.0, max=4.0), 3, 4),
        within(L.gaussian_random([3], 9.0, 0.1), 8, 10),
        within(L.uniform_random_batch_size_like(p(2, 3), [-1, 4]), -1, 1),
        within(L.gaussian_random_batch_size_like(p(2, 3), [-1, 4]), -9, 9),
    ],
    "shape": lambda p: [L.shape(p(2, 3)), L.size(p(2, 3)), L.increment(L.fill_constant([1], "int64", 2), 3)],
    "reshape": lambda p: [
        L.reshape(p(2, 3, 2), [0, -1]),
        L.reshape(p(2, 3), [p.i32([3]), -1]),
        L.reshape(p(2, 3), p.i32([3, 2])),
        L.flatten(p(2, 3), 0),
        L.transpose(p(2, 3, 1), [2, 0, 1]),
    ],
    "squeeze": lambda p: [
        L.squeeze(p(1, 2, 1), []),
        L.squeeze(p(1, 2, 1), [-1]),
        L.unsqueeze(p(2, 3), [2, 0]),
        L.unsqueeze(p(2, 3), p.i32([1])),
    ],
    "first_versions": lambda p: [
        raw("reshape", {"X": p(2, 3)}, shape=[3, 2]),
        raw("transpose", {"X": p(2, 3)}, axis=[1, 0]),
        raw("flatten", {"X": p(2, 3, 2)}, axis=2),
        raw("squeeze", {"X": p(1, 3)}, axes=[0]),
        raw("unsqueeze", {"X": p(3)}, axes=[1]),
    ],
    "join": lambda p: [
        L.concat([p(2, 1), p(2, 2)], -1),
        L.concat([p(1, 2), p(1, 2)], p.i32([1])),
        L.stack([p(2), p(2)], -1),
    ],
    "split": lambda p: [
        L.split(p(2, 4), 2),
        L.split(p(5, 1), [2, -1], 0),
        L.unstack(p(2, 3), 1),
        L.split(p(2, 6), 3)[1],
    ],
    "expand": lambda p: [
        L.expand(p(2, 1), [p.i32([2]), 3]),
        L.expand(p(2, 1), p.i32([1, 2])),
        L.expand_as(p(2, 1), p.fed(np.zeros((4, 3)), "float32")),
    ],
    "reverse": lambda p: [L.reverse(p(2, 3), [0, 1]), raw("roll", {"X": p(2, 3)}, shifts=[1], dims=[1])],
    "flip": lambda p: raw("flip", {"X": p(2, 3)}, dims=[1]),
    "trace": lambda p: [raw("trace", {"Input": p(2, 3, 3)}, offset=1), raw("tril_triu", {"X": p(3, 3)}, lower=True)],
    "slice": lambda p: [
        p(4, 3)[1:-1, -1],
        p(3)[-1],
        p(3, 2)[-1],
        L.slice(p(3, 4), [0, 1], p.i32([1, -3]), [9, p.i32([-1])]),
    ],
    "strided_slice": lambda p: [L.strided_slice(p(5, 4), [0, 1], [0, 3], [5, 0], [2, -1]), p(5, 2)[::-1]],
    "strided_slice_to_minus_one": lambda p: L.strided_slice(p(5), [0], [3], [-1], [-1]),
    "crop": lambda p: [
        L.crop_tensor(p(3, 4), [2, -1], [1, 1]),
        L.crop(p(3, 4), [2, 2], [0, 2]),
        L.crop(p(3, 4), p.fed(PLACES, "float32"), p.i32([1, 1])),
    ],
    "gather": lambda p: [
        L.gather(p(3, 2), p.fed([2, 0, 2]), False),
        L.gather_nd(p(2, 3, 2), p.fed(PLACES)),
        L.multiplex([p(2, 2), p(2, 2)], p.i32([[1], [0]])),
    ],
    "gather_repeated": lambda p: L.gather(p(3, 2), p.fed([2, 0, 2])),
    "scatter": lambda p: [
        L.scatter(p(4, 2), p.fed([2, 0]), p(2, 2)),
        L.scatter(p(3, 2), p.fed([2, 2]), p(2, 2), overwrite=False),
    ],
    "scatter_nd": lambda p: L.scatter_nd_add(p(3, 2), p.fed([[1], [1]]), p(2, 2)),
    "where": lambda p: [L.where(p.fed(TIES, "bool")), raw("where", {"Condition": p(3) > 0, "X": p(3), "Y": p(3)})],
    "topk": lambda p: [
        L.topk(p.fed([[1, 4, 3]], "float32"), 2),
        L.argsort(p.fed([1, 4, 3], "float32"), 0, True),
        raw("top_k", {"X": p(2, 4), "K": p.i32([3])}, "Out Indices"),
        raw("argsort", {"X": p(3, 2)}, "Out Indices", axis=0),
    ],
    "unique": lambda p: [L.unique(p.fed([3, 1, 3, 2])), L.unique_with_counts(p.fed([3, 1, 3, 2]))],
}

CASES = cases(TABLE)
