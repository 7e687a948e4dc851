"""Programs to draw."""

from pathlib import Path

import framework
from framework.backward.graph import Graph
from framework.diagnostics.engine import diagnose_graph
from framework.diagnostics.flags import set_flags
from framework.formats.text import read_text
from framework.resources import samples_folder

DATA = Path(__file__).parents[1] / "data"
FILES = [
    *sorted(samples_folder().glob("*.sg")),
    *sorted(samples_folder().glob("*/program.*")),
    *sorted(DATA.glob("programs/*/*/program.*")),
    *(DATA / "formats" / name for name in ("paddle2_adam", "paddle3_adam", "paddle2_loop_training.pdmodel")),
]
ODD_NAMES = [
    '<img src="x.png">&amp;',
    "**bold** ![i](x.png)",
    "编码器 'w'  `1`",
    'a\\"b\\N\\',
    "</script><!--",
    "<b>",
]


def structure(program):
    return diagnose_graph(Graph(program), why_no_run="only structure is drawn")


def sample(name):
    return structure(framework.load(samples_folder() / name))


def toggled(diagnosis, name):
    """The next diagnosis of the same graph, as the app makes it."""
    change = "unstop" if diagnosis.analysis.program.var(name).stop_gradient else "stop"
    set_flags(diagnosis.analysis.program, **{change: [name]})
    return diagnose_graph(diagnosis.analysis.graph, why_no_run="only structure is drawn")


class Chain:
    """Builds a program op by op, each reading the last."""

    def __init__(self, feed="x"):
        self.program = framework.Program()
        self.block = self.program.global_block()
        self.last = self.block.create_var(feed, "float32", (2, 2), stop_gradient=True)

    def add(self, type, name=None, weight=None, other=None, scope=""):
        other = self.block.create_parameter(weight, "float32", (2, 2)) if weight else other
        inputs = {"X": self.last} | ({"Y": other} if other else {})
        self.last = self.block.create_var(name, "float32", () if type == "mean" else (2, 2))
        self.block.append_op(type, inputs, {"Out": self.last}).scope = scope
        return self.last

    def finish(self):
        self.program.loss = self.add("mean", "loss").name
        return self.program


def written(text):
    """A text program, run if it has the values."""
    return diagnose_graph(Graph(read_text(text, "written.sg")))


def layers(count, weight="linear_{layer}{part}.w_0", scope=""):
    """Residual layers of five ops; layer N's tanh writes tanh_N."""
    chain = Chain()
    for layer in range(count):
        skip, inside = chain.last, scope.format(layer=layer)
        chain.add("matmul", weight=weight.format(layer=layer, part=0), scope=inside)
        chain.add("tanh", f"tanh_{layer}", scope=inside)
        chain.add("matmul", weight=weight.format(layer=layer, part=1), scope=inside)
        chain.add("elementwise_add", other=skip, scope=inside)
        chain.add("relu", f"out_{layer}", scope=inside)
    return chain.finish()


def attention(blocks=6, branches=3):
    """Blocks with the scopes of a transformer, each with several branches side by side."""
    chain = Chain()
    for number in range(blocks):
        start, ends, block = chain.last, [], f"transformer/h/{number}"
        for branch in range(branches):
            chain.last, name = start, f"transformer.h.{number}.attn.project_{branch}"
            chain.add("matmul", weight=f"{name}.weight", scope=f"{block}/attn")
            ends.append(chain.add("tanh", f"branch_{number}_{branch}", scope=f"{block}/attn"))
        for end in ends[:-1]:
            chain.add("elementwise_mul", other=end, scope=f"{block}/attn")
        for type in ("relu", "sigmoid", "tanh"):
            chain.add(type, scope=f"{block}/mlp")
    return chain.finish()


def oddly_named():
    """Every kind of name is odd, and a finding quotes them."""
    chain = Chain(ODD_NAMES[0])
    chain.add("matmul", ODD_NAMES[1], weight=ODD_NAMES[2], scope=ODD_NAMES[4])
    chain.add("tanh", ODD_NAMES[3], scope=ODD_NAMES[4])
    chain.add("tanh", ODD_NAMES[4], scope=ODD_NAMES[4]).stop_gradient = True
    chain.add("matmul", ODD_NAMES[5], weight="head")
    return chain.finish()
