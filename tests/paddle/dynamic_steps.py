"""Single steps in Paddle's dynamic mode. Most return a model and its step, with a cut or without."""

import contextlib

import paddle
import paddle.nn.functional as F
from dynamic_loops import Net, Round, data
from paddle import nn
from paddle.autograd import PyLayer
from paddle.distributed.fleet.utils import recompute


def around(between):
    model, (x, y) = Net(between), data()
    return model, lambda: F.cross_entropy(model(x), y)


def maybe_detached(tensor, is_cut):
    return tensor.detach() if is_cut else tensor


def flag(is_cut):
    def between(net, h):
        h.stop_gradient = is_cut
        return h

    return around(between)


def no_grad(is_cut):
    def between(net, h):
        with paddle.no_grad() if is_cut else contextlib.nullcontext():
            return F.gelu(h * 2) + h

    return around(between)


def numpy_round_trip(is_cut):
    return around(lambda net, h: paddle.to_tensor(h.numpy()) if is_cut else h)


def operators(is_cut):
    def between(net, h):
        h = maybe_detached(h, is_cut)
        h = (1 - h) * 2 + 3 / (h + 2) - h / 4 + 2**h + h**2 + (h + 2) ** h - (-h)
        return paddle.where(h > 5, h, h * h.mean()) @ paddle.eye(16) * 0.1

    return around(between)


def indexing(is_cut):
    def between(net, h):
        h, out = maybe_detached(h, is_cut), paddle.ones([64, 16])
        out[:, ::2] = h[:, 8:]
        out[3] = 0.5
        out[paddle.to_tensor([1, 2])] = h[[5, 5]]
        return out + h[h > 0].mean() + h[..., None][:, -1] + h[paddle.arange(64), h.argmax(1)].unsqueeze(1)

    return around(between)


def rearranging(is_cut):
    def between(net, h):
        a, b = paddle.split(maybe_detached(h, is_cut), 2, axis=1)
        _, c, _ = paddle.split(a, [2, 4, 2], axis=-1)
        rows = paddle.stack([a, b], 1).transpose([0, 2, 1]).reshape([64, -1]).clip(-0.5, 0.5)
        extra = paddle.concat([c, paddle.topk(b, 4)[0]], axis=1).tile([1, 2]).cumsum(1)
        return rows + extra + paddle.sum(b, axis=1, keepdim=True) - b.max(axis=-1, keepdim=True) + a.std()

    return around(between)


def convolutions(is_cut):
    stem = nn.Sequential(nn.Conv2D(3, 4, 3, padding=1), nn.BatchNorm2D(4), nn.ReLU(), nn.MaxPool2D(2))
    rest = nn.Sequential(
        *(nn.Conv2D(4, 4, 3, groups=4, padding="SAME"), nn.GroupNorm(2, 4), nn.Hardswish(), nn.Dropout2D(0.3)),
        *(nn.Conv2DTranspose(4, 4, 2, 2), nn.Upsample(scale_factor=2, mode="bilinear"), nn.LeakyReLU()),
        *(nn.AdaptiveAvgPool2D(1), nn.Flatten(), nn.Dropout(0.5), nn.Linear(4, 1)),
    )
    x, y = paddle.randn([6, 3, 8, 8]), paddle.rand([6, 1])
    return nn.LayerList([stem, rest]), lambda: F.binary_cross_entropy_with_logits(
        rest(maybe_detached(stem(x), is_cut)), y
    )


def attention(is_cut):
    table, encoder = nn.Embedding(20, 8, padding_idx=0), nn.TransformerEncoderLayer(8, 2, 16, activation="gelu")
    ids, mask = paddle.randint(0, 20, [4, 5]), paddle.tril(paddle.ones([5, 5])).astype("bool")

    def step():
        logits = paddle.matmul(
            encoder(maybe_detached(table(ids), is_cut), mask), paddle.ones([20, 8]).tril(), transpose_y=True
        )
        return F.cross_entropy(logits, ids, ignore_index=3) + F.smooth_l1_loss(logits, paddle.zeros_like(logits))

    return nn.LayerList([table, encoder]), step


def recurrent(is_cut):
    first, lstm, cell = nn.Linear(3, 4), nn.LSTM(4, 4, direction="bidirect"), nn.GRUCell(8, 2)
    x = paddle.randn([2, 5, 3])

    def step():
        out, (_, last) = lstm(maybe_detached(first(x), is_cut))
        return F.normalize(cell(out[:, -1])[0]).abs().sum() + last.square().mean()

    return nn.LayerList([first, lstm, cell]), step


def gradient_penalty(is_cut):
    model, (x, y) = Net(), data()
    x.stop_gradient = False

    def step():
        out = model(x)
        return (
            F.cross_entropy(out, y) + paddle.grad(out, x, create_graph=not is_cut, retain_graph=True)[0].square().mean()
        )

    return model, step


def converted(is_cut):
    model, step = around(lambda net, h: maybe_detached(h, is_cut))
    paddle.jit.to_static(model, full_graph=True)
    return model, step


def straight_through(is_cut):
    return around(lambda net, h: Round.apply(maybe_detached(h, is_cut)))


def reversed_gradient(is_cut):
    class Reverse(PyLayer):
        @staticmethod
        def forward(ctx, x, gate, strength):
            ctx.strength = strength
            ctx.save_for_backward(gate)
            return x * gate

        @staticmethod
        def backward(ctx, gradient):
            (gate,) = ctx.saved_tensor()
            return -ctx.strength * (gradient * gate).clip(-0.001, 0.001) * paddle.linspace(0, 1, 16), gradient

    return around(
        lambda net, h: Reverse.apply(net.middle(maybe_detached(h, is_cut)), F.sigmoid(net.middle.bias + h * 0), 0.5)
    )


def recomputed(is_cut):
    return around(lambda net, h: recompute(F.gelu, net.middle(maybe_detached(h, is_cut))))


# For assert_trains


def whole_step():
    model, (x, y) = Net(), data()
    optimizer = paddle.optimizer.Adam(parameters=model.parameters())

    def step():
        F.cross_entropy(model(x), y).backward()
        optimizer.step()
        optimizer.clear_grad()

    return model, step, optimizer


def with_a_teacher():
    model, teacher, (x, _) = Net(), Net(), data()
    return model, lambda: F.mse_loss(model(x), teacher(x).detach())


def head_left_out():
    model, step = around(lambda net, h: h)
    return model, step, paddle.optimizer.SGD(parameters=model.parameters()[:4])


def spare_layer():
    model, step = around(lambda net, h: h)
    model.spare = nn.Linear(2, 2)
    return model, step


def written_in_place():
    return around(lambda net, h: h.add_(paddle.ones_like(h)))


def backward_twice():
    model, (x, y) = Net(), data()

    def step():
        out = model(x)
        F.cross_entropy(out, y).backward()
        out.square().mean().backward()

    return model, step


def on_indices():
    model, (x, y) = Net(), data()
    return model, lambda: F.mse_loss(model(x).topk(1)[1].astype("float32")[:, 0], y.astype("float32")).backward()


def no_loss():
    return Net(), lambda: 1.0
