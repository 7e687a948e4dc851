"""Training loops in Paddle's dynamic mode. Each yields its losses, and `# here` marks the line to blame."""

import numpy as np
import paddle
import paddle.nn.functional as F
from paddle import nn
from paddle.autograd import PyLayer
from paddle.distributed.fleet.utils import recompute
from paddle.optimizer import SGD, Adam, AdamW, Momentum, lr


class Net(nn.Layer):
    def __init__(self, between=lambda net, h: h):
        super().__init__()
        self.body, self.middle, self.head = nn.Linear(8, 16), nn.Linear(16, 16), nn.Linear(16, 3)
        self.between = between

    def forward(self, x):
        return self.head(paddle.tanh(self.middle(self.between(self, paddle.tanh(self.body(x))))))


def data():
    x = paddle.randn([64, 8])
    return x, x[:, :3].argmax(1)


def train(model, optimizer=None, loss_of=F.cross_entropy, steps=40):
    x, y = data()
    optimizer = optimizer or Adam(0.02, parameters=model.parameters())
    for _ in range(steps):
        loss = loss_of(model(x), y)
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        yield loss


def from_step(first, change):
    """Changes its tensor from that call on."""
    calls = iter(range(1, 1000))
    return lambda tensor: change(tensor) if next(calls) >= first else tensor


class Round(PyLayer):
    @staticmethod
    def forward(ctx, x):
        return paddle.round(x * 8) / 8

    @staticmethod
    def backward(ctx, gradient):
        return gradient


class Closed(PyLayer):
    @staticmethod
    def forward(ctx, x, layer):
        return layer(x)

    @staticmethod
    def backward(ctx, gradient):
        return gradient


# Healthy


def plain():
    return train(Net())


def slice_assignment():
    def between(net, h):
        out = paddle.zeros_like(h)
        out[:, :8], out[:, 8:] = h[:, 8:], h[:, :8]
        return out

    return train(Net(between))


def straight_through():
    return train(Net(lambda net, h: Round.apply(h) + (h.sign() - h).detach()))


def flag_set_after_use():
    def between(net, h):
        out = h * 2
        h.stop_gradient = True
        return out

    return train(Net(between))


def recomputed():
    model = Net(lambda net, h: recompute(net.inner, h))
    model.inner = nn.Linear(16, 16)
    return train(model)


def converted():
    return train(paddle.jit.to_static(nn.Sequential(nn.Linear(8, 16), nn.GELU(), nn.Linear(16, 3)), full_graph=True))


def converted_method():
    class Converted(Net):
        @paddle.jit.to_static
        def forward(self, x):
            return self.head(F.gelu(self.middle(paddle.log(self.body(x).abs() + 1))))

    return train(Converted())


def mixed_precision():
    model, (x, y), scaler = Net(), data(), paddle.amp.GradScaler()
    optimizer = Momentum(0.1, parameters=model.parameters())
    for _ in range(40):
        with paddle.amp.auto_cast():
            loss = F.cross_entropy(model(x), y)
        scaled = scaler.scale(loss)
        scaled.backward()
        scaler.minimize(optimizer, scaled)
        optimizer.clear_grad()
        yield loss


def groups_with_a_schedule():
    model, schedule = Net(), lr.LinearWarmup(lr.CosineAnnealingDecay(0.02, 40), 5, 0.0, 0.02)
    groups = [{"params": model.body.parameters(), "learning_rate": 0.1}, {"params": model.parameters()[2:]}]
    for loss in train(model, AdamW(schedule, parameters=groups, grad_clip=nn.ClipGradByGlobalNorm(1.0))):
        schedule.step()
        yield loss


def clipped_large_gradients():
    model = Net()
    optimizer = SGD(0.3, parameters=model.parameters(), grad_clip=nn.ClipGradByGlobalNorm(1.0))
    return train(model, optimizer, lambda out, y: F.cross_entropy(out, y) * 1e7)


def by_hand():
    model, (x, y) = Net(), data()
    for _ in range(40):
        loss = F.cross_entropy(model(x), y)
        loss.backward()
        with paddle.no_grad():
            for weight in model.parameters():
                weight.subtract_(0.3 * weight.grad)
                weight.clear_gradient()
        yield loss


def by_grad():
    model, (x, y) = Net(), data()
    for _ in range(40):
        loss = F.cross_entropy(model(x), y)
        for weight, gradient in zip(model.parameters(), paddle.grad(loss, model.parameters()), strict=True):
            weight.set_value(weight - 0.3 * gradient)
        yield loss


def with_a_closure():
    model, (x, y) = Net(), data()
    optimizer = paddle.optimizer.LBFGS(0.5, max_iter=3, parameters=model.parameters())

    def closure():
        optimizer.clear_grad()
        loss = F.cross_entropy(model(x), y)
        loss.backward()
        return loss

    for _ in range(6):
        yield optimizer.step(closure)


def with_a_teacher_and_evaluation():
    model, teacher, (x, _) = nn.Sequential(nn.Linear(8, 3), nn.BatchNorm1D(3), nn.Dropout(0.1)), Net(), data()
    teacher.eval()

    def loss_of(out, y):
        with paddle.no_grad():
            target = teacher(x)
        return F.mse_loss(out, target) + F.cross_entropy(out, y)

    for number, loss in enumerate(train(model, loss_of=loss_of)):
        if number % 10 == 0:
            model.eval()
            with paddle.no_grad():
                model(x).numpy().argmax(1)
            model.train()
        yield loss


def sparse_embedding_and_lstm():
    class Tagger(nn.Layer):
        def __init__(self):
            super().__init__()
            self.table, self.lstm, self.head = nn.Embedding(20, 8, sparse=True), nn.LSTM(8, 8, 2), nn.Linear(8, 3)

        def forward(self, x):
            return self.head(self.lstm(self.table((x * 3 + 10).clip(0, 19).astype("int64")))[0].mean(1))

    return train(Tagger())


def normalised_weights():
    layers = nn.utils.weight_norm(nn.Linear(8, 16)), nn.utils.spectral_norm(nn.Linear(16, 3))
    return train(nn.Sequential(layers[0], nn.ReLU(), layers[1]))


def transformer():
    model = Net(lambda net, h: net.encoder(h.reshape([-1, 2, 8])).flatten(1))
    model.encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16), 2)
    return train(model, Adam(0.005, parameters=model.parameters()))


def an_empty_batch_now_and_then():
    calls = iter(range(100))
    return train(Net(), loss_of=lambda out, y: F.cross_entropy(out, y) if next(calls) % 7 else paddle.zeros([]))


# Broken


def flagged():
    def between(net, h):
        h.stop_gradient = True  # here
        return h

    return train(Net(between))


def detached():
    return train(Net(lambda net, h: h.detach()))  # here


def under_no_grad():
    def between(net, h):
        with paddle.no_grad():
            return h * 2  # here

    return train(Net(between))


def through_numpy():
    return train(Net(lambda net, h: paddle.to_tensor(np.tanh(h.numpy()))))  # here


def wrapped_again():
    return train(Net(lambda net, h: paddle.to_tensor(h)))  # here


def written_through_a_view():
    def between(net, h):
        out = paddle.zeros([1, 64, 16])
        out[0][:] = h  # here
        return out[0]

    return train(Net(between))


def recomputed_from_data():
    model = Net()
    model.forward = lambda x: model.head(model.middle(recompute(model.body, x)))  # here
    return train(model)


def closed_over():
    model = Net(lambda net, h: Closed.apply(h, net.inner))  # here
    model.inner = nn.Linear(16, 16)
    return train(model)


def rounded():
    return train(Net(lambda net, h: paddle.round(h * 4)))  # here


def chosen():
    return train(Net(lambda net, h: F.one_hot(h.argmax(1), 16)))  # here


def term_as_a_number():
    def loss_of(out, y):
        penalty = out.square().mean().item()  # here
        return F.cross_entropy(out, y) + 0.1 * penalty

    return train(Net(), loss_of=loss_of)


def softmax_twice():
    return train(Net(), loss_of=lambda out, y: F.cross_entropy(F.softmax(out), y))  # here


def broadcast():
    def loss_of(out, y):
        column = out.mean(1, keepdim=True)
        return F.mse_loss(column, y.astype("float32"))  # here

    return train(Net(), loss_of=loss_of)


def all_frozen():
    model = Net()
    for weight in model.parameters():
        weight.stop_gradient = True  # here
    return train(model)


def cut_later():
    change = from_step(20, lambda out: out.detach())  # here
    return train(Net(), loss_of=lambda out, y: F.cross_entropy(change(out), y))


def overwritten():
    def between(net, h):
        return h.add_(paddle.ones_like(h))  # here

    return train(Net(between))


def carried_over():
    model, (x, y), state = Net(), data(), paddle.zeros([64, 3])
    optimizer = Adam(0.02, parameters=model.parameters())
    for _ in range(5):
        state = paddle.tanh(state + model(x))  # here
        F.cross_entropy(state, y).backward()
        optimizer.step()
        optimizer.clear_grad()
        yield state.sum()


def never_cleared():
    model, (x, y) = Net(), data()
    optimizer = SGD(0.01, parameters=model.parameters())
    for _ in range(40):
        loss = F.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()  # here
        yield loss


def cleared_too_early():
    model, (x, y) = Net(), data()
    optimizer = SGD(0.1, parameters=model.parameters())
    for _ in range(40):
        loss = F.cross_entropy(model(x), y)
        loss.backward()
        optimizer.clear_grad()  # here
        optimizer.step()
        yield loss


def in_a_plain_list():
    model = Net(lambda net, h: net.others[0](h))
    model.others = [nn.Linear(16, 16)]
    return train(model, Adam(0.02, parameters=model.parameters()))  # here


def left_in_eval_mode():
    model = nn.Sequential(nn.Linear(8, 16), nn.Dropout(0.2), nn.Linear(16, 3))
    for number, loss in enumerate(train(model)):
        if number == 10:
            model.eval()  # here
            with paddle.no_grad():
                model(data()[0])
        yield loss


def schedule_never_stepped():
    model = Net()
    schedule = lr.LinearWarmup(0.02, 10, 0.0, 0.02)  # here
    return train(model, Adam(schedule, parameters=model.parameters()))


def late_root_of_zero():
    scales = iter([1.0] * 19 + [0.0] * 21)

    def loss_of(out, y):
        size = paddle.sqrt((out * next(scales)).square().sum())  # here
        return F.cross_entropy(out, y) + 0.01 * size

    return train(Net(), loss_of=loss_of)


def late_nan_in_the_data():
    model, (x, y) = nn.Linear(8, 3), data()
    optimizer = Adam(0.02, parameters=model.parameters())
    for step in range(40):
        batch = x * (float("nan") if step == 20 else 1.0)
        loss = F.cross_entropy(model(batch), y)  # here
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        yield loss


def nan_hidden_by_a_relu(at=20):
    model, (x, y) = nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 3)), data()
    optimizer = Adam(0.02, parameters=model.parameters())
    for step in range(40):
        batch = x * (float("nan") if step == at else 1.0)
        loss = F.cross_entropy(model(batch), y)  # here
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        yield loss


def nan_hidden_in_a_traced_step():
    return nan_hidden_by_a_relu(0)


def made_in_forward():
    return train(Net(lambda net, h: nn.Linear(16, 16)(h)))  # here


def one_logit_with_soft_labels():
    def loss_of(out, y):
        return F.cross_entropy(out[:, :1], (y > 0).astype("float32").unsqueeze(1), soft_label=True)  # here

    return train(Net(), loss_of=loss_of)


def warm_up_never_stepped():
    model = Net()
    schedule = lr.LinearWarmup(0.02, 10, 1e-7, 0.02)  # here
    return train(model, Adam(schedule, parameters=model.parameters()))


def no_second_derivative():
    model, (x, _) = Net(lambda net, h: paddle.erfinv(h * 0.5)), data()  # here
    x.stop_gradient = False
    for _ in range(3):
        loss = paddle.grad(model(x), x, create_graph=True)[0].square().mean()
        loss.backward()
        yield loss
