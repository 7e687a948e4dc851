"""Models that Paddle 2.6 and 3.3 both build. Each takes the feed and three layers, and returns its loss."""

import paddle
import paddle.nn.functional as F
from paddle.static.nn import cond, while_loop


def stopped(value):
    value.stop_gradient = True
    return value


def size(value):
    return paddle.square(value).mean()


def healthy(x, a, b, c):
    return size(c(paddle.sin(b(paddle.tanh(a(x))))))


def skip_connection(x, a, b, c):
    h = a(x)
    return size(c(paddle.sin(b(paddle.tanh(h))) + h))


def normalised(x, a, b, c):
    return size(c(paddle.sin(b(paddle.nn.BatchNorm1D(4)(paddle.tanh(a(x)))))))


def inherited(x, a, b, c):
    return size(c(b(F.softplus(paddle.tanh(stopped(a(paddle.tanh(x))))))))


def inherited_through_lists(x, a, b, c):
    left, right = paddle.split(stopped(a(x)), 2, axis=1)
    h = paddle.concat([paddle.tanh(right), left * 2.0], axis=1)
    return size(c(b(h.reshape([2, 8]).transpose([1, 0]).reshape([4, 4]))))


def stopped_loss(x, a, b, c):
    return size(paddle.tanh(stopped(c(b(a(x))))))


def dead_term(x, a, b, c):
    h = b(a(x))
    return size(c(h)) + 0.5 * paddle.abs(stopped(paddle.sin(h))).mean()


def frozen(x, a, b, c):
    for weight in (*a.parameters(), *b.parameters(), *c.parameters()):
        weight.trainable = False
        weight.stop_gradient = True
    return healthy(x, a, b, c)


def frozen_and_cut(x, a, b, c):
    b.weight.trainable = False
    b.weight.stop_gradient = True
    return inherited(x, a, b, c)


def odd_names(x, a, b, c):
    weight = paddle.create_parameter([4, 4], "float32", name="w'\"\\)\nraise SystemExit #")
    return size(c(b(paddle.tanh(stopped(a(x) @ weight)))))


def into_a_branch(x, a, b, c):
    h = paddle.tanh(stopped(a(x)))
    return size(c(cond(size(x) > 0, lambda: b(paddle.sin(h)), lambda: b(h * 2.0))))


def inside_a_branch(x, a, b, c):
    return size(c(cond(size(x) < 0, lambda: b(x), lambda: b(paddle.tanh(stopped(a(x)))))))


def into_a_loop(x, a, b, c):
    return loop(x, lambda x: stopped(a(x)), b, c)


def loop(x, a, b, c):
    start = [paddle.zeros([1], "int64"), a(x) * 2.0]
    _, h = while_loop(lambda i, h: i < 2, lambda i, h: [i + 1, b(paddle.sin(h))], start)
    return size(c(h))


def unused_output(x, a, b, c):
    used, _ = paddle.split(paddle.concat([stopped(a(x)), b(x)]) @ c.weight, [6, 2])
    return size(used + c.bias)


def no_grad_maker(x, a, b, c):
    h = a(x)
    if paddle.__version__ >= "3":
        out = paddle._C_ops.fc(h, paddle.ones([4, 4]), None, 1, "", False)
    else:
        out = h.block.create_var(name="dequantized", dtype="float32", shape=h.shape)
        inputs = {"Input": (h * h * 4.0 + 1.0).astype("uint8")}
        h.block.append_op(type="dequantize", inputs=inputs, outputs={"Output": out}, attrs={"use_mkldnn": True})
    return size(c(b(h) * out))


def penalty(x, a, b, c):
    x.stop_gradient = False
    out = paddle.tanh(x @ a.weight) @ b.weight
    (slope,) = paddle.static.gradients(out.sum(), x)
    return size(out) + size(slope)
