"""A run's file may name any line. Whatever stands there, a remedy offers valid Python or nothing."""

import ast
import random

import pytest

from framework.dialects import TORCH
from framework.ir import Source
from framework.patching.code import Code
from framework.patching.offers import offers
from framework.patching.patch import Patch
from framework.patching.remedies import cuts, guards, in_place, loop, losses, mode, parameters, rate, sharing
from tests.fixing.cases import CASES, HEAD

ODD = """\
import torch; import torch.nn.functional as F
class A:
    opt = torch.optim.SGD(*args, **options); lr: float = 5.0
    @torch.no_grad()
    async def f(self, /, x=lambda: 1, *, lr=2): x = x.detach(); self.opt.step(); return x
    def g(self):
        if (n := x.item()): opt.zero_grad(); loss.backward()
        elif n: opt.step()
        else: model.eval()
        with torch.no_grad(): y = x.data; z = y
        with (
            torch.no_grad()
        ):
            a, *b = x.sqrt(), f"{x.item():.2f} é {float(y)}"
        try: x[0] += 1
        except E: x.mul_(2).add_(1)
        finally: opt.step
        match x:
            case 1: loss = F.nll_loss(*pair)
        while True: [o.step() for o in opts]; loss.backward(); break
        return \\
            torch.log(1 - x) / (y
                # a comment, with a ) and a .dot
                .detach()) ** -0.5
"""


def remedies(place):
    def one(*choices):
        return random.choice(choices)

    return [
        cuts.Reconnect(one("detach()", "no_grad", "checkpoint", "create_graph"), (place(), place())),
        cuts.Unfreeze(place(), True),
        guards.Guard(place(), one("sqrt", "pow", "log", "div", "std")),
        in_place.OutOfPlace(place(), "relu_"),
        loop.AddClear(place()),
        loop.KeepGradient(place(), place(), place()),
        loop.AddStep(place(), place()),
        loop.AddBackward(one(place(), None), place()),
        loop.StepSchedule(place(), place()),
        loop.StepInLoop(place(), place()),
        loop.BackwardOnSum(place(), place()),
        losses.Unsquash(place(), one("softmax", "sigmoid"), one(True, False), place(), one(True, False)),
        losses.Normalise(place(), "log_softmax", 1),
        losses.OverClasses(place()),
        losses.MatchShapes(place(), one("sub", "mse_loss"), one(0, 3), one(0, 1), False),
        mode.RestoreMode(place(), place()),
        parameters.AddParameters(place(), (parameters.LeftOut(place()),), True, one(True, False)),
        parameters.Register((place(),)),
        rate.ChangeRate((place(), place()), one((), (5.0,), (0.0,), (float("nan"),), (1e308,)), one(True, False)),
        sharing.Unshare((place(),), (place(),), first := place(), one(first, place()), one(True, False)),
        sharing.StepLater(place(), place(), place()),
    ]


def offered(text, rounds):
    contents, count = {"/a.py": text.encode()}, 0
    code, lines = Code(contents.get, contents, TORCH.wording.terms), text.count("\n") + 1
    for _ in range(rounds):
        near = random.randint(1, lines)

        def place(near=near):
            callers = tuple(Source("/a.py", random.randint(0, lines)) for _ in range(random.randint(0, 2)))
            return Source("/a.py", near + random.choice([0, 0, 1, -1, 2, -2, 4]), callers=callers)

        for candidate, changed in offers(code, remedies(place)):
            assert ast.parse(changed["/a.py"]) and Patch.between(candidate.title, contents, changed, "/").brief
            count += 1
    return count


@pytest.mark.parametrize("kind", ["odd", "cases"])
def test_any_remedy_at_any_line(kind):
    random.seed(0)
    texts = [ODD] * 20 if kind == "odd" else [HEAD + broken for broken, _ in CASES.values()]
    assert sum(offered(text, 8) for text in texts) > 100
