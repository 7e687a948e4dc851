"""A small training step with its right answer, and eager PyTorch's own gradients to compare with."""

import inspect
import warnings
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import nn

import framework


@dataclass
class Case:
    model: object
    step: object
    optimizer: object = None
    code: str | None = None  # None: healthy
    parameters: list = field(default_factory=list)  # modules or parameters that the finding names
    line: int | None = None
    replays: bool = True  # False where the replay must refuse


def collect(namespace):
    """The cases of a module: its public functions. A line that ends in `# blame` is the one at fault."""
    return {
        name: build
        for name, build in namespace.items()
        if inspect.isfunction(build) and build.__module__ == namespace["__name__"] and not name.startswith("_")
    }


def built(build):
    source, first = inspect.getsourcelines(build)
    torch.manual_seed(0)
    np.random.seed(0)
    case = build()
    case.line = next((number for number, text in enumerate(source, first) if text.rstrip().endswith("# blame")), None)
    return case


def layers(**modules):
    return nn.ModuleDict(modules)


def mlp(*sizes):
    parts = [part for a, b in zip(sizes, sizes[1:], strict=False) for part in (nn.Linear(a, b), nn.Tanh())]
    return nn.Sequential(*parts[:-1])


def eager_gradients(model, step):
    """The loss, and each parameter's gradient; None in their place if backward raises."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        loss = step()
        try:
            loss.backward()
        except RuntimeError:
            return loss, None
    return loss, {name: p.grad for name, p in model.named_parameters() if p.grad is not None}


def replayed_gradients(program):
    program = program.clone()
    pairs = framework.append_backward(program.var(program.loss))
    loss, *gradients = framework.Executor().run(program, fetch_list=[program.loss, *(g for _, g in pairs)])
    return loss, {parameter.name: gradient for (parameter, _), gradient in zip(pairs, gradients, strict=True)}


def assert_same_gradients(program, loss, wanted, tolerance=1e-5):
    got_loss, got = replayed_gradients(program)
    np.testing.assert_allclose(got_loss, loss.detach().float(), rtol=tolerance, atol=tolerance)
    assert set(wanted) <= set(got)
    for name in wanted:
        expected = wanted[name].detach().to_dense().float()
        np.testing.assert_allclose(got[name], expected, rtol=tolerance, atol=tolerance, err_msg=name)
    return got
