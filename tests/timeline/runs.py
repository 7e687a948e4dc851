"""Small watched runs."""

import gc
import tempfile
from collections import OrderedDict
from pathlib import Path

import torch
from torch import nn

import framework
from framework.workbench import Workbench, watched


def watched_bench(train, *arguments):
    torch.manual_seed(0)
    gc.collect()  # a second model in memory puts its variable before each weight's name
    with tempfile.TemporaryDirectory() as folder:
        with framework.watch(path := Path(folder, "run.stopgrad")):
            _alive = train(*arguments)  # the last call is measured at the end, on weights that still exist
        return Workbench(framework.load(path), "run.stopgrad")


def timeline_of(train, *arguments):
    return watched.timeline(watched_bench(train, *arguments))


def modules(*names):
    return nn.Sequential(OrderedDict((name, nn.Linear(2, 2)) for name in names))


def four_fates(steps=12):
    """One module is frozen, one is cut off, one gets zeros, and the last learns until it gets a NaN at step 9."""
    model, x = modules("frozen", "cut", "flat", "head"), torch.randn(4, 2)
    model.frozen.requires_grad_(False)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for step in range(1, steps + 1):
        optimizer.zero_grad()
        hidden = model.flat(model.cut(model.frozen(x)).detach()).round()
        model.head(hidden).square().mean().backward()
        if step == 9:
            model.head.bias.grad[0] = torch.nan
        optimizer.step()


def gan():
    model = modules("maker", "critic")
    makers, critics = (torch.optim.SGD(each.parameters(), 0.01) for each in model)
    for _ in range(6):
        fake = model.maker(torch.randn(4, 2))
        critics.zero_grad()
        model.critic(fake.detach()).square().mean().backward()
        critics.step()
        makers.zero_grad()
        model.critic(fake).tanh().mean().backward()
        makers.step()


def accumulating(doubled_from=None):
    """From a step on, the first module's gradient is doubled."""
    model, x = modules("first", "second"), torch.randn(4, 2)
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    for step in range(1, 9):
        for _ in range(2):
            model(x).square().mean().backward()
        nn.utils.clip_grad_norm_(model.parameters(), 100)
        if step >= (doubled_from or 99):
            model.first.weight.grad *= 2
        optimizer.step()
        optimizer.zero_grad()


def many_forwards():
    model = modules("stem", "tower", "cell", "out")
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    for _ in range(6):
        x = model.stem(torch.randn(4, 2))
        x = model.tower(x) * model.tower(x + 1)
        optimizer.zero_grad()
        for _ in range(5):
            x = model.out(model.cell(x))
        nn.MSELoss()(x, torch.ones(4, 2)).backward()
        optimizer.step()


def clearing(clears, steps=True):
    model = modules("first", "second")
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    for _ in range(8):
        if clears:
            optimizer.zero_grad()
        model(torch.randn(4, 2)).square().mean().backward()
        if steps:
            optimizer.step()


def three_optimizers():
    model = nn.Sequential(OrderedDict(wrapped=modules("body", "head")))
    weights = torch.optim.SGD([model.wrapped.body.weight], 0.1)
    biases = torch.optim.SGD([model.wrapped.body.bias], 0.01)
    optimizers = weights, biases, torch.optim.Adam(model.wrapped.head.parameters())
    for _ in range(4):
        model.zero_grad()
        model(torch.randn(4, 2)).square().mean().backward()
        for each in optimizers:
            each.step()


def unstepped(calls, steps_at_the_end, nan_at=None):
    """The gradient's norm is the number of the call."""
    model = nn.Linear(1, 1, bias=False)
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    for call in range(1, calls + 1):
        optimizer.zero_grad()
        model(torch.tensor([torch.nan if call == nan_at else float(call)])).sum().backward()
    if steps_at_the_end:
        optimizer.step()
    return model
