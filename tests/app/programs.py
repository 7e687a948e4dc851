"""Programs for the app's tests, as the bytes that a visitor would upload."""

from pathlib import Path

import framework
from framework.formats import to_bytes
from framework.teaching.lessons import lessons

DATA = Path(__file__).parents[1] / "data" / "formats"
ODD_NAMES = ['<img src="x.png">&amp;', "**bold** ![i](x.png) :red[$x$]", "编码器 'w'  `1`_a_"]


def detached_step():
    import torch

    torch.manual_seed(0)
    model = torch.nn.ModuleDict({"encoder": torch.nn.Linear(3, 3), "head": torch.nn.Linear(3, 1)})
    x = torch.randn(4, 3)
    return to_bytes(framework.capture(model, lambda: model.head(model.encoder(x).tanh().detach()).square().mean()))


def odd_names():
    """Lesson 6, with its encoder, its stopped variable and its loss renamed."""
    program = lessons()["blocked"].program()
    renamed = dict(zip(("encoder", "hidden", "loss"), ODD_NAMES, strict=True))
    block = program.global_block()
    for old, new in renamed.items():
        block.vars[new] = block.vars.pop(old)
        block.vars[new].name = new
    for op in block.ops:
        for names in (*op.inputs.values(), *op.outputs.values()):
            names[:] = [renamed.get(name, name) for name in names]
    program.values = {renamed.get(name, name): value for name, value in program.values.items()}
    program.loss, program.sources = renamed["loss"], {}
    return to_bytes(program)
