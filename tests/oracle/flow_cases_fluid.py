"""Conditionals, loops and second order for Paddle 1.8."""

from paddle import fluid
from paddle.fluid import layers as L


def encoded(c):
    return L.matmul(c.floats("x", 3, 4, low=0.1, batch=False), c.param(4, 4, low=0.1, name="w_in"))


def count(value):
    return L.fill_constant([1], "int64", value)


def flow_cond(c):
    hidden, a = encoded(c), c.param(4, name="a")
    positive = L.mean(hidden) > L.fill_constant([1], "float32", 0)
    return L.mean(L.cond(positive, lambda: L.elementwise_mul(hidden, a), lambda: L.elementwise_add(hidden, a)))


def flow_while_tensor_array(c):
    hidden, w, step = encoded(c), c.param(4, 4, name="w"), count(0)
    states, steps = L.array_write(hidden, step), count(3)
    go = L.less_than(step, steps)
    with L.While(go).block():
        following = L.tanh(L.matmul(L.array_read(states, step), w))
        L.array_write(following, L.increment(step, in_place=True), states)
        L.less_than(step, steps, cond=go)
    return L.mean(L.array_read(states, steps))


def second_order_relu(c):
    x = c.floats("x", 3, 4, batch=False)
    x.stop_gradient = False
    score = L.mul(L.square(L.relu(L.mul(x, c.param(4, 4)))), c.param(4, 1))
    return L.mean(L.square(fluid.gradients(score, x)[0]))


CASES = {build.__name__: build for build in (flow_cond, flow_while_tensor_array, second_order_relu)}
