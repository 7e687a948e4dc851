"""Keep an op's input where the op and its derivative are finite."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass

from framework.ir import Source
from framework.patching import rewriting, syntax
from framework.patching.code import Candidate, Code
from framework.patching.syntax import name_of

_ABOVE_ZERO = ("+ 1e-12", ".{}(min=1e-12)", "+ 1e-6")  # the last is for float16
_COUNTS = ("len", "size", "numel")
_GUARDS = {  # by the names that an op goes by, in the graph and in the source
    ("sqrt", "rsqrt", "pow", "elementwise_pow"): _ABOVE_ZERO,
    ("log", "log2", "log10"): _ABOVE_ZERO,
    ("div", "divide", "truediv", "rdiv", "reciprocal"): ("+ 1e-12", "+ 1e-6"),
    ("acos", "asin", "arccos", "arcsin", "atanh"): (".{}(-1 + 1e-6, 1 - 1e-6)",),
    ("exp",): (".{}(max=80)",),
}


@dataclass(frozen=True)
class Guard:
    place: Source | None
    op: str

    def candidates(self, code: Code) -> Iterator[Candidate]:
        for call in code.calls_at(self.place, "std") if self.op == "std" else ():
            changes = rewriting.rename(code, call, "var") + rewriting.wrap(code, call, "(", " + 1e-12).sqrt()")
            yield Candidate("Write the deviation out, with an epsilon", changes)
        for names, guards in ((names, guards) for names, guards in _GUARDS.items() if self.op in names):
            inputs = [each for node in code.nodes_at(self.place, ast.expr) if (each := _input(code, node, names))]
            for guard in (each.format(code.say.clamp) for each in guards):
                change = rewriting.call_on if guard[0] == "." else rewriting.add_to
                for chosen in (inputs, *([each] for each in inputs[:4])):
                    what = code.quoted(chosen[0]) if len(chosen) == 1 else f"the inputs of {names[0]}"
                    replacements = [each for node in chosen for each in change(code, node, guard)]
                    yield Candidate(f"Guard {what} with `{guard}`", replacements)


def _input(code: Code, node: ast.expr, names: tuple[str, ...]) -> ast.expr | None:
    found = exponent = None
    if isinstance(node, ast.BinOp):
        found = {ast.Pow: node.left, ast.Div: node.right}.get(type(node.op))
        found = found if ("pow" if isinstance(node.op, ast.Pow) else "div") in names else None
        exponent = node.right if isinstance(node.op, ast.Pow) else None
    elif isinstance(node, ast.Call) and name_of(node) in names and name_of(syntax.receiver(node)) not in ("math", "np"):
        found, second = code.tensor_of(node), syntax.argument(node, 1 - code.is_method(node), "other", "y")
        found = second if name_of(node) in ("div", "divide") else found
        exponent = second if name_of(node) == "pow" else None
    is_harmless = (syntax.number(exponent) or 0.5).is_integer() or (
        isinstance(found, ast.Call) and name_of(found) in _COUNTS
    )
    return found if found and syntax.reads(found) and not is_harmless else None
