"""Conditionals, loops, PyLayers and second-order cases for Paddle 2.6 and 3.3. Record them with record.py."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import paddle
import paddle.nn.functional as F
from paddle import nn
from paddle.static.nn import cond, static_pylayer, while_loop

Build = Callable[[Any], Any]
CASES: dict[str, Build] = {}


def case(build: Build) -> Build:
    CASES[build.__name__] = build
    return build


def encoded(c: Any) -> Any:
    return paddle.matmul(c.floats("x", 3, 4, low=0.1, batch=False), c.param(4, 4, low=0.1, name="w_in"))


def repeat(times: int, body: Callable[..., list[Any]], *state: Any) -> list[Any]:
    step, steps = paddle.full([1], 0, "int64"), paddle.full([1], times, "int64")
    return while_loop(lambda i, *_: i < steps, lambda i, *rest: [i + 1, *body(i, *rest)], [step, *state])[1:]


@case
def flow_cond_false(c: Any) -> Any:
    hidden, a = encoded(c), c.param(4, name="a")
    return paddle.mean(cond(paddle.mean(hidden) < 0, lambda: hidden * a, lambda: paddle.tanh(hidden + a)))


@case
def flow_cond_two_outputs(c: Any) -> Any:
    hidden, a = encoded(c), c.param(4, name="a")
    one, two = cond(paddle.mean(hidden) > 0, lambda: (hidden * a, paddle.sin(hidden)), lambda: (hidden + a, hidden * 2))
    return paddle.mean(one * two + hidden)


@case
def flow_cond_passes_its_input(c: Any) -> Any:
    hidden, a = encoded(c), c.param(4, name="a")
    return paddle.mean(cond(paddle.mean(hidden) > 0, lambda: hidden, lambda: hidden * a) * a)


@case
def flow_cond_constant_branch(c: Any) -> Any:
    hidden, a = encoded(c), c.param(4, name="a")
    return paddle.mean(cond(paddle.mean(hidden) > 0, lambda: hidden * a, lambda: paddle.ones([3, 4])))


@case
def flow_cond_nested(c: Any) -> Any:
    hidden, a = encoded(c), c.param(4, name="a")

    def inner() -> Any:
        return cond(paddle.mean(hidden) > 99, lambda: hidden + a, lambda: paddle.tanh(hidden) * a)

    return paddle.mean(cond(paddle.mean(hidden) > 0, inner, lambda: hidden - a))


@case
def flow_switch_case(c: Any) -> Any:
    hidden, a = encoded(c), c.param(4, name="a")
    branches = [lambda: hidden + a, lambda: hidden * a, lambda: hidden - a]
    return paddle.mean(paddle.static.nn.switch_case(paddle.full([1], 1, "int32"), branches))


@case
def flow_while_two_states(c: Any) -> Any:
    hidden, w = encoded(c), c.param(4, 4, name="w")
    state = repeat(3, lambda i, h, s: [paddle.tanh(paddle.matmul(h, w)), s + h * h], hidden, hidden * 0.5)
    return paddle.mean(state[0]) + paddle.mean(state[1])


@case
def flow_while_weight_used_outside(c: Any) -> Any:
    hidden, w = encoded(c), c.param(4, 4, name="w")
    (hidden,) = repeat(2, lambda i, h: [paddle.sin(paddle.matmul(h, w))], paddle.matmul(hidden, w))
    return paddle.mean(paddle.matmul(hidden, w))


@case
def flow_while_over_time(c: Any) -> Any:
    inputs, w = encoded(c), c.param(4, 4, name="w")
    start = c.param(1, 4, name="start") * 1.0
    (last,) = repeat(3, lambda i, h: [paddle.tanh(paddle.matmul(h, w) + paddle.gather(inputs, i))], start)
    return paddle.mean(last)


@case
def flow_while_with_cond(c: Any) -> Any:
    hidden, w = encoded(c), c.param(4, 4, name="w")
    one = paddle.full([1], 1, "int64")
    (hidden,) = repeat(3, lambda i, h: [cond(i == one, lambda: paddle.matmul(h, w), lambda: paddle.tanh(h))], hidden)
    return paddle.mean(hidden)


@case
def flow_while_nested(c: Any) -> Any:
    hidden, w = encoded(c), c.param(4, 4, name="w")
    (hidden,) = repeat(2, lambda i, h: repeat(2, lambda j, g: [paddle.tanh(paddle.matmul(g, w))], h * 1.5), hidden)
    return paddle.mean(hidden)


@case
def flow_while_tensor_array(c: Any) -> Any:
    hidden, w = encoded(c), c.param(4, 4, name="w")
    states = paddle.tensor.array_write(hidden, paddle.full([1], 0, "int64"))

    def body(i: Any, array: Any) -> list[Any]:
        paddle.tensor.array_write(paddle.tanh(paddle.matmul(paddle.tensor.array_read(array, i), w)), i + 1, array)
        return [array]

    (states,) = repeat(3, body, states)
    return paddle.mean(paddle.tensor.array_read(states, paddle.full([1], 3, "int64")))


def penalty(critic: Callable[[Any, Any], Any], *shape: int) -> Build:
    def build(c: Any) -> Any:
        x = c.floats("x", *shape, batch=False)
        x.stop_gradient = False
        score = paddle.sum(critic(c, x))
        (slope,) = paddle.static.gradients([score], [x])
        return paddle.mean(slope * slope) + score

    return build


def through(between: Callable[[Any], Any]) -> Build:
    return penalty(lambda c, x: paddle.matmul(between(paddle.matmul(x, c.param(4, 4))), c.param(4, 1)), 3, 4)


BETWEEN: dict[str, Callable[[Any], Any]] = {
    "sigmoid": F.sigmoid,
    "relu": F.relu,
    "leaky_relu": F.leaky_relu,
    "elu": F.elu,
    "softplus": F.softplus,
    "softmax": F.softmax,
    "exp": paddle.exp,
    "sin": paddle.sin,
    "abs": paddle.abs,
    "square": paddle.square,
    "cube": lambda h: h**3,
    "sqrt": lambda h: paddle.sqrt(h * h + 1),
    "log": lambda h: paddle.log(h * h + 1),
    "divide": lambda h: h / (h * h + 2),
    "residual": lambda h: paddle.tanh(h) + h - paddle.sin(h),
    "reshape": lambda h: paddle.tanh(h.reshape([2, 6]).transpose([1, 0])).reshape([3, 4]),
    "concat": lambda h: paddle.concat(paddle.split(paddle.tanh(h), 2, 1)[::-1], 1),
    "slice": lambda h: paddle.tanh(h)[1:],
    "mean": lambda h: paddle.mean(paddle.tanh(h), 0, keepdim=True),
    "layer_norm": lambda h: F.layer_norm(h, [4]),
    "maximum": lambda h: paddle.maximum(h * h, h),
}
CASES.update({"second_order_" + name: through(between) for name, between in BETWEEN.items()})
CASES["second_order_mlp"] = penalty(lambda c, x: nn.Sequential(nn.Linear(4, 5), nn.Tanh(), nn.Linear(5, 1))(x), 3, 4)
CASES["second_order_conv"] = penalty(
    lambda c, x: nn.Sequential(nn.Conv2D(2, 3, 3), nn.Tanh(), nn.AvgPool2D(2), nn.Conv2D(3, 1, 1))(x), 2, 2, 6, 6
)
CASES["second_order_batch_norm"] = penalty(
    lambda c, x: nn.Sequential(nn.Conv2D(2, 3, 3), nn.BatchNorm2D(3), nn.Tanh())(x), 2, 2, 5, 5
)


def pylayer_own_gradient(c: Any) -> Any:
    """The backward function is not the derivative of the forward one."""
    return c.weighted_sum(static_pylayer(paddle.sin, [encoded(c)], lambda dy: 3 * dy))


def pylayer_two_results(c: Any) -> Any:
    inputs = [encoded(c), c.param(3, 4)]
    product, total = static_pylayer(lambda a, b: (a * b, a + b), inputs, lambda dp, dt: (dp + 2 * dt, dp * dt))
    return c.weighted_sum(product) + c.weighted_sum(total)


if paddle.__version__ < "3":  # Paddle 3 does not save the backward function
    CASES.update({build.__name__: build for build in (pylayer_own_gradient, pylayer_two_results)})
