"""Save small models in each way that Paddle 2.6 and 3.3 offer, for tests/formats/test_saved_models.py.

    python saved_models.py FOLDER/paddleN [TEXT]
    python pack_files.py FOLDER ../data/formats/saved_models.tar.xz

Each case's folder gets the program, its weights, its feeds and `truth.txt`: the loss, and how many weights Paddle trains.
"""

import zlib  # Paddle 2.6 can crash unless this comes first

# isort: split
import json
import shutil
import sys
from pathlib import Path

import numpy as np
import paddle
import paddle.nn.functional as F
from paddle import nn, optimizer, static
from paddle.nn.utils import spectral_norm, weight_norm
from paddle.static.amp.amp_nn import check_finite_and_unscale

SHAPE = (2, 3, 4)
SPEC = [static.InputSpec(SHAPE, "float32", "x")]
PIR = paddle.__version__ >= "3"


class Net(nn.Layer):
    def __init__(self, *body, pick=lambda out: out, results=lambda loss, out: loss):
        super().__init__()
        self.first, self.body, self.pick, self.results = nn.Linear(4, 4), nn.LayerList(body), pick, results

    def forward(self, x):
        x = self.first(x)
        for layer in self.body:
            x = self.pick(layer(x))
        return self.results(paddle.mean(paddle.square(x - 1)), x)


class OldSpectralNorm(nn.Layer):
    def __init__(self):
        super().__init__()
        self.weight, self.norm = self.create_parameter([4, 4]), nn.SpectralNorm([4, 4])

    def forward(self, x):
        return paddle.matmul(x, self.norm(self.weight))


def image(layer):
    return nn.Sequential(nn.Unflatten(2, [2, 2]), layer)


def recurrent(cell):
    return nn.RNN(weight_norm(cell, "weight_hh"))


class Cut(nn.Layer):
    def forward(self, x):
        x = paddle.tanh(x)
        x.stop_gradient = True
        return x


def output(pair):
    return pair[0]


MODELS = {
    "plain": lambda: Net(nn.Tanh(), nn.Linear(4, 4)),
    "batch_norm": lambda: Net(nn.BatchNorm1D(3), nn.Linear(4, 2)),
    "loss_last": lambda: Net(nn.Linear(4, 2), results=lambda loss, out: (out, paddle.argmax(out, -1), loss)),
    "metric_first": lambda: Net(results=lambda loss, out: (paddle.mean((out > 0).astype("float32")), loss)),
    "loss_first": lambda: Net(nn.Linear(4, 2), results=lambda loss, out: (loss, out)),
    "lstm": lambda: Net(nn.LSTM(4, 2), pick=output),
    "lstm_state": lambda: Net(nn.LSTM(4, 2), pick=lambda pair: pair[1][0]),
    "lstm_deep": lambda: Net(nn.LSTM(4, 2, num_layers=2, direction="bidirect"), pick=output),
    "gru_twice": lambda: Net(nn.GRU(4, 4), nn.GRU(4, 4), pick=output),
    "simple_rnn": lambda: Net(nn.SimpleRNN(4, 2), pick=output),
    "weight_norm": lambda: Net(weight_norm(nn.Linear(4, 4))),
    "weight_norm_whole": lambda: Net(weight_norm(nn.Linear(4, 4), dim=None)),
    "weight_norm_conv": lambda: Net(weight_norm(nn.Conv1D(3, 2, 2)), weight_norm(nn.Conv1DTranspose(2, 2, 2), dim=1)),
    "weight_norm_attr": lambda: Net(nn.Linear(4, 4, weight_attr=static.WeightNormParamAttr(dim=0))),
    "weight_norm_loop": lambda: Net(recurrent(nn.LSTMCell(4, 2)), pick=output),
    "spectral_norm": lambda: Net(spectral_norm(nn.Linear(4, 4))),
    "spectral_norm_conv": lambda: Net(image(spectral_norm(nn.Conv2D(3, 2, 2), n_power_iterations=2))),
    "spectral_norm_layer": lambda: Net(OldSpectralNorm()),
}


def loss_of(results):
    results = results if isinstance(results, tuple | list) else [results]
    return [each for each in results if not each.shape][-1]


def dynamic(save):
    """`save` returns the loss where that is not the model's own, as after an export."""

    def route(build, prefix, x):
        paddle.disable_static()
        model, x = build(), paddle.to_tensor(x)
        saved = save(model, prefix, x)
        model.train()
        loss = loss_of(model(x))
        loss.backward()
        trained = sum(each.grad is not None for each in model.parameters() if not each.stop_gradient)
        return float(loss if saved is None else saved), trained

    return route


def export(evaluate=False, **options):
    def save(model, prefix, x):
        model.eval()
        if evaluate:
            with paddle.no_grad():
                model(x)
        paddle.jit.save(model, prefix, SPEC, **options)
        return loss_of(paddle.jit.load(prefix)(x))

    return dynamic(save)


def to_static(part):
    def save(model, prefix, x):
        function = paddle.jit.to_static(model.forward, SPEC, full_graph=True)
        program = part(*function.get_concrete_program(*SPEC))
        if PIR:
            paddle.base.core.serialize_pir_program(
                program.program if hasattr(program, "program") else program, prefix + ".json"
            )
        else:
            paddle.save(program, prefix + ".pdmodel")
        paddle.save(model.state_dict(), prefix + ".pdparams")

    return dynamic(save)


def graph(train, runs=True):
    """`train` builds the step and returns its loss. Mixed precision can be saved on a CPU, but not run."""

    def route(build, prefix, x):
        paddle.enable_static()
        main, startup = static.Program(), static.Program()
        with static.program_guard(main, startup), static.scope_guard(static.Scope()):
            model = build()
            loss = train(model, static.data("x", SHAPE))
            executor = static.Executor(paddle.CPUPlace())
            executor.run(startup)
            static.save(main, prefix)
            value = executor.run(main, {"x": x}, [loss])[0].item() if runs else None
        return value, sum(not each.stop_gradient for each in model.parameters())

    return route


def minimize(make=lambda: optimizer.SGD(0.1), then=lambda loss: loss):
    def train(model, x):
        loss = then(loss_of(model(x)))
        make().minimize(loss)
        return loss

    return graph(train)


def amp(level, dtype, **options):
    def train(model, x):
        adam = optimizer.Adam(parameters=model.parameters())
        if not PIR:
            loss = model(x)
            static.amp.decorate(adam, level=level, dtype=dtype, **options).minimize(loss)
            return loss
        model, adam = paddle.amp.decorate(model, adam, level=level, dtype=dtype)
        with paddle.amp.auto_cast(level=level, dtype=dtype):
            loss = model(x)
        scaler = paddle.amp.GradScaler(**options)
        scaler.minimize(adam, scaler.scale(loss))
        return loss

    return graph(train, runs=False)


def gradients_only(model, x):
    loss = model(x)
    static.append_backward(loss)
    return loss


def alternating(model, x):
    """The second forward pass is built after the first update."""
    optimizer.Adam(grad_clip=nn.ClipGradByGlobalNorm(1)).minimize(
        paddle.mean(model.body[1](x)), parameters=model.body.parameters()
    )
    loss = paddle.mean(F.mse_loss(model.first(x), paddle.ones_like(x)))
    optimizer.Momentum(weight_decay=L2).minimize(loss, parameters=model.first.parameters())
    return loss


def two_optimizers(model, x):
    loss = model(x)
    pairs = static.append_backward(loss)
    optimizer.SGD(0.1).apply_gradients(pairs[:2])
    optimizer.Adam().apply_gradients(pairs[2:])
    return loss


def two_losses(model, x):
    hidden = model.first(x)
    first, second = paddle.mean(paddle.square(hidden)), paddle.mean(paddle.square(model.body[1](hidden.detach()) - 1))
    optimizer.SGD(0.1).minimize(first, parameters=model.first.parameters())
    optimizer.Adam().minimize(second, parameters=model.body.parameters())
    return second


def penalty(model, x):
    x.stop_gradient = False
    loss = model(x)
    loss = loss + paddle.mean(paddle.square(static.gradients(loss, x)[0]))
    optimizer.SGD(0.1).minimize(loss)
    return loss


def metric_after(model, x):
    loss = model(x)
    static.append_backward(loss)
    paddle.mean(paddle.abs(x))
    return loss


def scaled(model, x):
    """What a GradScaler adds on a GPU."""
    loss, factor = (
        model(x),
        paddle.create_parameter([1], "float32", default_initializer=nn.initializer.Constant(2.0**15)),
    )
    factor.stop_gradient = True
    weights, gradients = zip(*static.append_backward(loss * factor), strict=True)
    gradients, _ = check_finite_and_unscale(list(gradients), factor)
    optimizer.SGD(0.1).apply_gradients(list(zip(weights, gradients, strict=True)))
    return loss


L1, L2 = paddle.regularizer.L1Decay(0.1), paddle.regularizer.L2Decay(0.1)
ROUTES = {
    "export": export(),
    "evaluated": export(evaluate=True, skip_prune_program=True),
    "to_static": to_static(lambda concrete, _: concrete.main_program),
    "to_static_infer": to_static(lambda _, partial: partial.infer_program),
    "to_static_train": to_static(lambda _, partial: partial.train_program),
    "forward": graph(lambda model, x: loss_of(model(x))),
    "train": minimize(),
}
TRAININGS = {
    "momentum_l2": minimize(lambda: optimizer.Momentum(0.1, weight_decay=L2)),
    "adam_l1_clip": minimize(lambda: optimizer.Adam(weight_decay=L1, grad_clip=nn.ClipGradByValue(1))),
    "adamw_schedule": minimize(lambda: optimizer.AdamW(optimizer.lr.StepDecay(0.1, 5), grad_clip=nn.ClipGradByNorm(1))),
    **{name.lower(): minimize(lambda name=name: getattr(optimizer, name)(0.1))
       for name in ("Lamb", "RMSProp", "Adagrad", "Adadelta", "Adamax", "NAdam", "RAdam", "ASGD", "Rprop")},
    "halved": minimize(then=lambda loss: loss * 0.5),
    "cast": minimize(then=lambda loss: loss.astype("float64")),
    "add_n": minimize(then=lambda loss: paddle.add_n([loss, paddle.sqrt(loss)])),
    "reshaped": minimize(then=lambda loss: loss.reshape([1])),
    "ones_like": minimize(then=lambda loss: F.mse_loss(loss, paddle.ones_like(loss))),
    "unused_half": minimize(then=lambda loss: paddle.sum(paddle.split(paddle.stack([loss, loss]), 2)[0])),
    "unused_row": minimize(then=lambda loss: paddle.unbind(paddle.stack([loss, loss]))[1]),
    "amp_float16": amp("O1", "float16", init_loss_scaling=128.0),
    "amp_fixed_scale": amp("O1", "float16", init_loss_scaling=128.0, use_dynamic_loss_scaling=False),
    "amp_bfloat16": amp("O1", "bfloat16"),
    "amp_pure": amp("O2", "float16"),
    **{train.__name__: graph(train)
       for train in (gradients_only, two_optimizers, two_losses, alternating, penalty, metric_after, scaled)},
}  # fmt: skip
CASES = {f"{model}-{name}": (MODELS[model], route) for model in MODELS for name, route in ROUTES.items()}
CASES |= {f"plain-{name}": (MODELS["plain"], route) for name, route in TRAININGS.items()}
CASES |= {
    f"cut-{name}": (lambda: Net(Cut(), weight_norm(nn.Linear(4, 4))), ROUTES[name])
    for name in ("to_static", "to_static_infer", "to_static_train")
}
for name in ("weight_norm_loop-to_static_train", "weight_norm_loop-train") if PIR else ():
    del CASES[name]  # Paddle 3.3 crashes as it differentiates this loop

if __name__ == "__main__":
    for name, (build, route) in CASES.items():
        if sys.argv[2:] and sys.argv[2] not in name:
            continue
        folder = Path(sys.argv[1], name)
        folder.mkdir(parents=True, exist_ok=True)
        paddle.seed(1)
        x = np.random.RandomState(zlib.crc32(b"x")).uniform(-1, 1, SHAPE).astype("float32")
        np.savez(folder / "x.npz", x=x)
        try:
            with paddle.utils.unique_name.guard():
                (folder / "truth.txt").write_text(json.dumps(route(build, str(folder / "m"), x)))
        except Exception as error:  # Paddle itself cannot do this case
            print("left out", name, type(error).__name__, " ".join(str(error).split())[-150:])
            shutil.rmtree(folder)
