"""Go back to train mode after an evaluation."""

from __future__ import annotations

import ast
import copy
from collections.abc import Iterator
from dataclasses import dataclass

from framework.ir import Source
from framework.patching import rewriting, syntax
from framework.patching.code import Candidate, Code, Replacement, frames
from framework.patching.syntax import name_of


@dataclass(frozen=True)
class RestoreMode:
    switch: Source | None
    backward: Source | None

    def candidates(self, code: Code) -> Iterator[Candidate]:
        places, training = frames(self.switch), code.along(self.backward)
        for depth, place in enumerate(places):
            for call in (each for each in code.nodes_at(place, ast.Call) if _undone(each)):
                first = code.statement(call)
                others = [each.value for each in code.block(first) if isinstance(each, ast.Expr)]
                lines = [*filter(None, map(_undone, [each for each in others if name_of(each) == "eval"] or [call]))]
                scope = code.scope(call)
                if any(code.scope(each) is scope for each in training):
                    yield from _in_place(code, first, lines, training)
                    continue
                for caller in places[depth + 1 : depth + 2]:
                    for outer in code.calls_at(caller, getattr(scope, "name", "")):
                        if mapped := _as_the_caller_says(lines, scope, outer):
                            yield _candidate(mapped, rewriting.insert_after(code, code.statement(outer), *mapped))
                if code.parent(first) is not scope:
                    yield from _in_place(code, first, lines, training)
                texts, last = [*map(ast.unparse, lines)], scope.body[-1]
                insert = rewriting.insert_before if isinstance(last, ast.Return) else rewriting.insert_after
                if not isinstance(last, ast.Return) or {*map(_root, lines)}.isdisjoint(syntax.reads(last)):
                    yield _candidate(texts, insert(code, last, *texts))


def _candidate(lines: list[str], replacements: list[Replacement]) -> Candidate:
    title = f"Call {' and '.join(f'`{each}`' for each in lines)} after the evaluation"
    return Candidate(title, replacements, changes_loss=True)  # dropout raises it


def _undone(call: ast.AST) -> ast.expr | None:
    """`model.train()` for `model.eval()`, and `set_mode(True)` for `set_mode(False)`."""
    if not isinstance(call, ast.Call):
        return None
    if name_of(call) == "eval" and (model := syntax.receiver(call)):
        return ast.parse(f"{ast.unparse(model)}.train()", mode="eval").body
    undone = copy.deepcopy(call)
    match [*undone.args, *(each.value for each in undone.keywords)]:
        case [ast.Constant(value=False) as flag] if name_of(call) not in ("set_grad_enabled", "requires_grad_"):
            flag.value = True
            return undone
    return None


def _in_place(code: Code, switch: ast.stmt, lines: list[ast.expr], training: list[ast.stmt]) -> Iterator[Candidate]:
    """The evaluation is written out in the function that trains."""
    texts, rest = [*map(ast.unparse, lines)], code.after(switch)
    trains = [each for each in rest if any(syntax.holds(each, call) for call in training)]
    if not trains:
        used = [each for each in rest if not {*map(_root, lines)}.isdisjoint(_names(each))]
        last = max([switch, *used, *(each for each in rest if isinstance(each, ast.With))], key=syntax.position)
        yield _candidate(texts, rewriting.insert_after(code, last, *texts))
    elif hasattr(trains[0], "body"):
        yield _candidate(texts, rewriting.insert_before(code, trains[0], *texts))
    for each in rest if trains else ():
        if isinstance(each, ast.With) and each.lineno < trains[0].lineno:
            yield _candidate(texts, rewriting.insert_after(code, each, *texts))


def _as_the_caller_says(lines: list[ast.expr], function: ast.FunctionDef, call: ast.Call) -> list[str]:
    """With the function's parameters replaced by the call's arguments."""
    parameters = [each.arg for each in (*function.args.posonlyargs, *function.args.args)]
    given = [*filter(None, [syntax.receiver(call)] * (parameters[:1] == ["self"])), *call.args]
    arguments = dict(zip(parameters, given, strict=False)) | {
        each.arg: each.value for each in call.keywords if each.arg
    }
    local = {*parameters, *(name for each in syntax.statements(function) for name in syntax.writes(each))}
    local |= {name for each in syntax.statements(function) if isinstance(each, ast.For) for name in _names(each.target)}
    if any(_root(line) in local and _root(line) not in arguments for line in lines):
        return []
    roots = [(ast.unparse(line), _root(line)) for line in lines]
    return [ast.unparse(arguments[root]) + text[len(root) :] if root in arguments else text for text, root in roots]


def _root(line: ast.AST) -> str:
    return next((each.id for each in syntax.in_order(line) if isinstance(each, ast.Name)), "")


def _names(node: ast.AST) -> set[str]:
    return {each.id for each in ast.walk(node) if isinstance(each, ast.Name)}
