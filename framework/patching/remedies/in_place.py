"""Make an in-place op write a new tensor."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass

from framework.ir import Source
from framework.patching import rewriting, syntax
from framework.patching.code import Candidate, Code, frames
from framework.patching.syntax import name_of

_TAKE_THE_FLAG_LAST = ("ReLU", "ReLU6", "LeakyReLU", "ELU", "SELU", "CELU", "SiLU", "Mish", "Hardtanh", "Hardswish")


@dataclass(frozen=True)
class OutOfPlace:
    place: Source | None
    op: str

    def candidates(self, code: Code) -> Iterator[Candidate]:
        for statement in code.statements_at(self.place):
            yield from _in_statement(code, statement)
        here = [call for frame in frames(self.place)[:1] for call in code.nodes_at(frame, ast.Call)]
        flagged = [(call, flag) for call in code.everywhere(ast.Call) if (flag := _flag(call))]
        stem = self.op.rpartition(".")[2].replace("_", "").lower()
        alike = [pair for pair in flagged if stem and stem in name_of(pair[0]).replace("_", "").lower()]
        for pairs in ([pair for pair in flagged if pair[0] in here], *([pair] for pair in alike[:3]), alike, flagged):
            changes = [each for _, flag in pairs for each in rewriting.replace(code, flag, "False")]
            names = " and ".join(dict.fromkeys(name_of(call) for call, _ in pairs))
            yield Candidate(f"Pass inplace=False to {names}", changes)


def _flag(call: ast.Call) -> ast.expr | None:
    is_last = call.args and (name_of(call) in _TAKE_THE_FLAG_LAST or name_of(call).startswith("Dropout"))
    flag = syntax.argument(call, None, "inplace") or (call.args[-1] if is_last else None)
    return flag if syntax.is_constant(flag, True) else None


def _in_statement(code: Code, statement: ast.stmt) -> Iterator[Candidate]:
    match statement:
        case ast.AugAssign(target=ast.Name() | ast.Attribute()):
            yield Candidate(f"Write {code.quoted(statement)} out of place", rewriting.spell_out(code, statement))
        case ast.AugAssign(target=ast.Subscript(value=held)) | ast.Assign(targets=[ast.Subscript(value=held)]):
            name = ast.unparse(held)
            copied = rewriting.insert_before(code, statement, f"{name} = {name}.clone()")
            title = f"Write into a copy of `{name}`"
            parts = (each for each in syntax.in_order(statement.value) if isinstance(each, ast.Subscript))
            own = [each for each in parts if ast.unparse(each.value) == name]
            cloned = [change for each in own for change in rewriting.call_on(code, each, ".clone()")]
            yield Candidate(title, copied)
            yield Candidate(f"Read from a copy of `{name}`", cloned)
            yield Candidate(title, copied + cloned)
    calls = [each for each in syntax.in_order(statement) if isinstance(each, ast.Call) and _writes(name_of(each))]
    renamed = [change for call in calls for change in rewriting.rename(code, call, name_of(call)[:-1])]
    if calls and isinstance(statement, ast.Expr):
        written = code.tensor_of(calls[0])
        if not isinstance(written, ast.Name | ast.Attribute):
            return
        renamed = rewriting.wrap(code, statement, f"{ast.unparse(written)} = ", "") + renamed
    if calls:
        yield Candidate(f"Use {name_of(calls[0])[:-1]}() for {name_of(calls[0])}()", renamed)


def _writes(name: str) -> bool:
    return name.endswith("_") and not name.endswith("__") and name not in ("requires_grad_", "detach_")
