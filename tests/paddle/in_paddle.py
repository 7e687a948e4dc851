"""Runs under a Python that has Paddle. It answers one request a line, each in a scope and with names of its own."""

import zlib  # noqa: F401, I001  Paddle 2.6 can crash unless this is loaded first
import json
import os
import sys
import traceback

import models
import numpy as np
import paddle
from paddle import static

FEED = {"x": np.linspace(-1, 2, 16, dtype="float32").reshape(4, 4) ** 2 - 1}
IS_PIR = paddle.__version__ >= "3"


def build(model):
    program, startup = static.Program(), static.Program()
    with static.program_guard(program, startup):
        x = static.data("x", [4, 4])
        layers = [paddle.nn.Linear(4, 4, f"{name}.w", f"{name}.b") for name in "abc"]
        loss = getattr(models, model)(x, *layers)
    return program, startup, x, loss


def weights(program):
    names = [each.name for each in program.global_block().all_parameters()]
    return {name: static.global_scope().find_var(name).get_tensor() for name in names}


def start(program, startup):
    """With the same weights in every request."""
    executor.run(startup)
    for name, tensor in weights(program).items():
        if not name.startswith("batch_norm"):
            random = np.random.default_rng(zlib.crc32(name.encode()))
            tensor.set(random.normal(0, 0.5, tensor.shape()).astype("float32"), paddle.CPUPlace())


def minimize(program, startup, loss, optimizer=None):
    with static.program_guard(program, startup):
        (optimizer or paddle.optimizer.SGD(1.0)).minimize(loss)


def step(program):
    """How far each weight moves, which at a rate of 1 is the norm of its gradient."""
    before = {name: np.array(tensor) for name, tensor in weights(program).items()}
    executor.run(program, FEED)
    return {name: float(np.linalg.norm(np.array(tensor) - before[name])) for name, tensor in weights(program).items()}


def save(model, form, prefix):
    program, startup, x, loss = build(model)
    if form == "checkpoint":
        clip = paddle.nn.ClipGradByGlobalNorm(1.0)
        rate = paddle.optimizer.lr.StepDecay(0.1, 10)
        minimize(program, startup, loss, paddle.optimizer.Adam(rate, weight_decay=0.01, grad_clip=clip))
    start(program, startup)
    if form == "export":
        static.save_inference_model(prefix, [x], [loss], executor, program=program)
    else:
        static.save(program, prefix)
    return {"file": prefix + (".json" if IS_PIR else ".pdmodel"), "x": FEED["x"].tolist()}


def train_with(model, code):
    program, startup, _, loss = build(model)
    exec(code, {"program": program})
    minimize(program, startup, loss)
    start(program, startup)
    return step(program)


def load(file, code):
    names = {"paddle": paddle, "file": file, "prefix": os.path.splitext(file)[0], "executor": executor}
    exec(code, names)
    return names["program"]


def train_file(file, code, loss, adam=False):
    if "paddle.load(" not in code:
        program, _, (result,) = static.load_inference_model(os.path.splitext(file)[0], executor)
        exec(code, {"program": program})
    else:
        program = load(file, code)
        last = program.global_block().ops[-1]
        if loss:
            result = eval(loss, {"program": program})
            result = result.result(0) if IS_PIR else result
        else:
            result = last.result(0) if IS_PIR else program.global_block().var(last.output("Out")[0])
    startup = static.Program()
    minimize(program, startup, result, paddle.optimizer.Adam() if adam else None)
    executor.run(startup)
    if adam:
        static.save(program, os.path.join(os.path.dirname(file), "later", "m"))
    return step(program)


def resume(file, code):
    return step(load(file, code))


if __name__ == "__main__":
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # Paddle prints
    paddle.enable_static()
    for line in sys.stdin:
        name, arguments = json.loads(line)
        executor = static.Executor(paddle.CPUPlace())
        try:
            with static.scope_guard(static.Scope()), paddle.utils.unique_name.guard():
                reply = {"result": globals()[name](*arguments)}
        except Exception:
            reply = {"error": traceback.format_exc()}
        print(json.dumps(reply), file=replies, flush=True)
