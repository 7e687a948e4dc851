"""Small watched runs."""

import tempfile
from collections import OrderedDict
from pathlib import Path

import torch
from torch import nn

import framework
from framework.workbench import Workbench, watched


def watched_bench(train, *arguments):
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as folder:
        with framework.watch(path := Path(folder, "run.stopgrad")):
            train(*arguments)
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
