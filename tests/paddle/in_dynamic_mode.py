"""Serves the tests of dynamic mode from Paddle's Python, which borrows stopgrad and torch from the tests' own."""

import json
import os
import sys
import traceback
import warnings
import zlib  # noqa: F401 - before Paddle 2.6

import numpy as np
import paddle

sys.path += [os.path.dirname(os.path.dirname(os.path.dirname(__file__))), *sys.argv[1].split(os.pathsep)]

import dynamic_loops  # noqa: E402
import dynamic_steps  # noqa: E402

import framework  # noqa: E402


def seeded(function, *arguments):
    paddle.seed(0)
    np.random.seed(0)
    return function(*arguments)


def trained(name):
    losses = []
    try:
        for loss in seeded(getattr(dynamic_loops, name)):
            losses.append(float(loss))  # noqa: PERF401 - those before an error count
    except Exception as error:
        return losses, error
    return losses, None


def watch(name, path=None):
    patched = paddle.Tensor.__add__, paddle._C_ops.relu, paddle.nn.Layer.__call__, paddle.optimizer.Adam.step
    try:
        with framework.watch(path) as run:
            watched, error = trained(name)
            if error:
                raise error
    except Exception as raised:
        assert raised is error, traceback.format_exc()
    assert patched == (paddle.Tensor.__add__, paddle._C_ops.relu, paddle.nn.Layer.__call__, paddle.optimizer.Adam.step)
    plain, plain_error = trained(name)
    assert np.array_equal(watched, plain, equal_nan=True), (watched, plain, repr(error))
    assert type(error) is type(plain_error), (error, plain_error)
    return {"raised": repr(error) if error else "", "text": run.report.to_text(), **json.loads(run.report.to_json())}


def capture(name, path):
    """Saves the step, and returns Paddle's loss and gradients: with its cut, and without."""
    model, step = seeded(getattr(dynamic_steps, name), True)
    before = {key: each.numpy() for key, each in model.state_dict().items()}
    framework.save(framework.capture(model, step), path)
    assert all(np.array_equal(before[key], each.numpy()) for key, each in model.state_dict().items())
    assert all(each.grad is None for each in model.parameters())
    found = []
    for is_cut in (True, False):
        if not is_cut:
            model, step = seeded(getattr(dynamic_steps, name), False)
        loss = step()
        loss.backward()
        gradients = {key: each.grad.tolist() for key, each in model.named_parameters() if each.grad is not None}
        found.append({"loss": float(loss), "gradients": gradients})
    return found


def assert_trains(name):
    try:
        return {"passed": framework.testing.assert_trains(*seeded(getattr(dynamic_steps, name))).to_text()}
    except (AssertionError, framework.InvalidArgumentError) as error:
        return {"failed": str(error)}


def measure_from_afar():
    """What a device would reduce, and what is read in place, for the same tensors."""
    from unittest import mock

    from framework.probe.paddlepaddle import tensors

    held = [paddle.randn([5, 7]), paddle.randn([6, 4]).T, paddle.to_tensor([1.0, float("nan"), 3.0])]

    def measured():
        found = tensors.norms(held), tensors.samples(held, [(5, 2), (4, 5), (3, 1)]), tensors.peaks(held[0], [0])
        return np.concatenate([*map(tensors.summary, held), *found]).tolist()

    with mock.patch.object(tensors, "is_on_host", lambda tensor: False):
        far = measured()
    return far, measured()


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    replies, sys.stdout = os.fdopen(os.dup(1), "w"), sys.stderr
    os.dup2(2, 1)
    for line in sys.stdin:
        name, arguments = json.loads(line)
        try:
            reply = {"result": globals()[name](*arguments)}
        except Exception:
            reply = {"error": traceback.format_exc()}
        print(json.dumps(reply), file=replies, flush=True)
