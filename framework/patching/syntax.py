"""Questions about Python's syntax tree that need no source text."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator

SCOPES = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef | ast.Module
LOOPS = ast.For | ast.While
ASSIGNMENTS = ast.Assign | ast.AnnAssign | ast.AugAssign


def name_of(node: ast.AST | None) -> str:
    """The last word of `a.b`, `a.b()` or `a["b"]`."""
    match node:
        case ast.Call(func=function):
            return name_of(function)
        case ast.Attribute(attr=name) | ast.Name(id=name) | ast.Subscript(slice=ast.Constant(value=str(name))):
            return name
    return ""


def receiver(node: ast.AST) -> ast.expr | None:
    """The `a` of `a.b` or `a.b()`."""
    node = node.func if isinstance(node, ast.Call) else node
    return node.value if isinstance(node, ast.Attribute) else None


def argument(call: ast.Call, position: int | None, *keywords: str) -> ast.expr | None:
    if position is not None and position < len(call.args) and not isinstance(call.args[position], ast.Starred):
        return call.args[position]
    return next((each.value for each in call.keywords if each.arg in keywords), None)


def is_constant(node: ast.AST | None, value: object) -> bool:
    return isinstance(node, ast.Constant) and node.value is value


def number(node: ast.AST | None) -> float | None:
    value = node.value if isinstance(node, ast.Constant) else None
    return float(value) if isinstance(value, int | float) and not isinstance(value, bool) else None


def is_atom(node: ast.AST) -> bool:
    """Whether a dot may follow it without brackets."""
    return isinstance(node, ast.Name | ast.Attribute | ast.Subscript | ast.Call | ast.List | ast.ListComp)


def in_order(node: ast.AST) -> Iterator[ast.AST]:
    """A statement's own nodes, without its blocks, each after its operands."""
    pending: list[tuple[ast.AST, bool]] = [(node, False)]
    while pending:
        each, is_ready = pending.pop()
        if is_ready:
            yield each
        else:
            parts = [part for part in ast.iter_child_nodes(each) if not isinstance(part, ast.stmt)]
            pending += [(each, True), *((part, False) for part in reversed(parts))]


def statements(root: ast.AST) -> list[ast.stmt]:
    """Those within it and in its own scope, from the top."""
    found, pending = [], [*ast.iter_child_nodes(root)]
    while pending:
        node = pending.pop()
        found += [node] if isinstance(node, ast.stmt) else []
        pending += [] if isinstance(node, SCOPES | ast.expr) else ast.iter_child_nodes(node)
    return sorted(found, key=position)


def position(node: ast.stmt | ast.expr) -> tuple[int, int]:
    return node.lineno, node.col_offset


def calls(root: ast.AST, *names: str) -> list[ast.Call]:
    """Anywhere in it, from the top."""
    return sorted(
        (each for each in ast.walk(root) if isinstance(each, ast.Call) and name_of(each) in names), key=position
    )


def holds(root: ast.AST, node: ast.AST) -> bool:
    return any(each is node for each in ast.walk(root))


def reads(statement: ast.AST) -> set[str]:
    """Names, and paths such as `self.state`."""
    named = (each for each in in_order(statement) if isinstance(each, ast.Name | ast.Attribute))
    found = {ast.unparse(each) for each in named if isinstance(each.ctx, ast.Load)}
    return found | {ast.unparse(statement.target)} if isinstance(statement, ast.AugAssign) else found


def writes(statement: ast.AST) -> list[str]:
    """What it binds, or appends to."""
    if isinstance(statement, ast.Expr):
        held = receiver(statement.value) if name_of(statement.value) in ("append", "extend") else None
        return [ast.unparse(held)] if held else []
    if not isinstance(statement, ASSIGNMENTS):
        return []
    targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
    parts = (part for each in targets for part in (each.elts if isinstance(each, ast.Tuple | ast.List) else [each]))
    return [
        name for part in parts if (name := ast.unparse(part.value if isinstance(part, ast.Subscript) else part)) != "_"
    ]


def following(starts: Iterable[ast.stmt], among: Iterable[ast.stmt]) -> list[ast.stmt]:
    """The starts, and the later statements that use what they make."""
    first, found, made = {*starts}, [], set[str]()
    for each in among:
        parts = [each, *statements(each)]
        if not first.isdisjoint(parts) or any(made & reads(part) for part in parts):
            found.append(each)
            made.update(name for part in parts for name in writes(part))
    return found


def feeding(end: ast.stmt, scope: ast.AST) -> list[ast.stmt]:
    """The statement, and the earlier ones that make what it uses."""
    found, needed = [end], reads(end)
    for each in reversed(statements(scope)):
        if position(each) < position(end) and not needed.isdisjoint(writes(each)):
            found.append(each)
            needed = (needed - {*writes(each)} if isinstance(each, ast.Assign) else needed) | reads(each)
    return found[::-1]
