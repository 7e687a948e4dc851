"""Remove what takes a tensor out of the graph."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeGuard

from framework.ir import Source
from framework.patching import rewriting, syntax, uses
from framework.patching.code import Candidate, Code, Replacement, frames
from framework.patching.syntax import name_of

_TO_PYTHON = ("item", "numpy", "tolist", "float")
_TO_TENSOR = ("tensor", "to_tensor", "as_tensor", "from_numpy", "Tensor", "FloatTensor", "Variable")
_LIKE_NUMPY = ("abs", "cos", "exp", "log", "mean", "sin", "sqrt", "square", "sum", "tanh")
_MINOR = ("cpu", "requires_grad_")
_SWITCHES = ("no_grad", "inference_mode", "set_grad_enabled")
_STOPPING = {"stop_gradient": True, "requires_grad": False, "trainable": False}


@dataclass(frozen=True)
class Reconnect:
    """`how` is the user's word for the cut, and `places` are the op that it hits and the statement itself."""

    how: str
    places: tuple[Source | None, ...]

    def candidates(self, code: Code) -> Iterator[Candidate]:
        statements = [*dict.fromkeys(each for place in self.places for each in code.statements_at(place))]
        if any(word in self.how for word in _SWITCHES):
            yield from _switched_off(code, self.places)
        elif "checkpoint" in self.how or "recompute" in self.how:
            yield from _reentrant(code, self.places)
        elif "create_graph" in self.how:
            for call in (each for place in self.places for each in code.calls_at(place, "grad")):
                yield Candidate("Pass create_graph=True", rewriting.set_keyword(code, call, "create_graph", "True"))
        else:
            for statement in statements:
                yield from _flag(code, statement)
                yield from _conversions(code, statement)


@dataclass(frozen=True)
class Unfreeze:
    place: Source | None
    is_adapter: bool

    def candidates(self, code: Code) -> Iterator[Candidate]:
        for call in code.calls_at(self.place, "from_pretrained", "load_adapter")[-1:] if self.is_adapter else ():
            yield Candidate("Pass is_trainable=True", rewriting.set_keyword(code, call, "is_trainable", "True"))
        for statement in code.statements_at(self.place):
            yield from _flag(code, statement)


def _flag(code: Code, statement: ast.stmt) -> Iterator[Candidate]:
    match statement:
        case ast.Assign(targets=[ast.Attribute(attr=flag)], value=value) if flag in _STOPPING:
            if not syntax.is_constant(value, not _STOPPING[flag]):
                yield Candidate(f"Remove {code.quoted(statement)}", rewriting.remove(code, statement))
    for call in (each for each in syntax.in_order(statement) if isinstance(each, ast.Call)):
        freezes = name_of(call) == "requires_grad_" and syntax.is_constant(syntax.argument(call, 0), False)
        if (freezes or name_of(call) == "detach_") and (held := syntax.receiver(call)):
            is_all = isinstance(code.parent(call), ast.Expr)
            change = rewriting.remove(code, statement) if is_all else rewriting.unwrap(code, call, held)
            yield Candidate(f"Remove the .{name_of(call)}()", change)


def _conversions(code: Code, statement: ast.stmt) -> Iterator[Candidate]:
    """Each chain such as `x.detach().numpy()` alone, and then all of the statement's."""
    chains = _chains(code, statement)
    crosses = any(name_of(each) in _TO_PYTHON + _TO_TENSOR for chain in chains for each in chain)
    partners = [each for other in _linked(code, statement) if crosses for each in _chains(code, other)]
    ways = [[chain] for chain in chains] + [chains] * (len(chains) > 1)
    for way in [chains + partners] * bool(partners) + ways:
        nodes = [node for chain in way for node in chain]
        on_the_way = _numpy_calls(code, nodes)
        if not all(name_of(each) in _LIKE_NUMPY and len(each.args) == 1 and not each.keywords for each in on_the_way):
            continue  # Paddle would take NumPy's result for a constant, and the gradient would be wrong
        idle = [each for each in dict.fromkeys(map(code.statement, nodes)) if _becomes_idle(code, each, nodes)]
        changes = [each for node in nodes if code.statement(node) not in idle for each in _undone(code, node)]
        for call in on_the_way:
            changes += rewriting.replace(code, call.func, code.spelled(name_of(call), call))
        if not crosses:
            changes += uses.detach_for_numpy(code, statement)
        stacks = [each for each in nodes if _is_stack(code, each)]
        gone = dict.fromkeys(_word(code, each) for each in nodes if each not in stacks and name_of(each) not in _MINOR)
        said = [f"Remove the {' and '.join(gone)}"] * bool(gone)
        said += [f"use stack() for {_word(code, each)}" for each in stacks[:1]]
        said += [f"compute with {code.say.library}"] * bool(on_the_way)
        title = f"Remove {code.quoted(statement)}" if idle and not changes else ", and ".join(said)
        yield Candidate(title[:1].upper() + title[1:], changes + rewriting.remove(code, *idle))


def _becomes_idle(code: Code, statement: ast.stmt, undone: list[ast.expr]) -> bool:
    """Without the conversions it would read `x = x`."""
    value = statement.value if isinstance(statement, ast.Assign) else None
    while value in undone and value and not _is_stack(code, value):
        value = _operand(code, value)
    return value is not None and isinstance(value, ast.Name) and syntax.writes(statement) == [value.id]


def _numpy_calls(code: Code, undone: list[ast.expr]) -> list[ast.Call]:
    """Those that the numbers go through before they become a tensor again."""
    starts = [code.statement(each) for each in undone if name_of(each) in _TO_PYTHON]
    if not starts:
        return []
    plain = [each for each in syntax.statements(code.scope(starts[0])) if not hasattr(each, "body")]
    route = syntax.following(starts, plain)
    route = route[: next((n + 1 for n, each in enumerate(route) if syntax.calls(each, *_TO_TENSOR)), len(route))]
    made, imports = {name for each in route for name in syntax.writes(each)}, code.file_of(starts[0]).imports
    calls = (node for each in route for node in syntax.in_order(each) if isinstance(node, ast.Call))
    return [
        each
        for each in calls
        if imports.get(ast.unparse(each.func).partition(".")[0], "").startswith(
            ("numpy", "scipy", "math", "sklearn", "cv2")
        )
        if made & syntax.reads(each) or any(syntax.holds(each, node) for node in undone)
    ]


def _chains(code: Code, statement: ast.stmt) -> list[list[ast.expr]]:
    """The conversions in a statement, with those that lie inside one another together."""
    found = [each for each in syntax.in_order(statement) if isinstance(each, ast.expr) and _operand(code, each)]
    outermost = [each for each in found if not any(other is not each and syntax.holds(other, each) for other in found)]
    chains = [[each for each in found if syntax.holds(outer, each)] for outer in outermost]
    return [chain for chain in chains if any(name_of(each) != "requires_grad_" for each in chain)]


def _operand(code: Code, node: ast.expr) -> ast.expr | None:
    """What the node converts, if it is a conversion."""
    name = name_of(node)
    if isinstance(node, ast.Attribute):
        return (
            node.value if name == "data" and isinstance(node.ctx, ast.Load) and name_of(node.value) != "self" else None
        )
    if not isinstance(node, ast.Call):
        return None
    if code.is_method(node):
        is_on_the_way = name == "cpu" and name_of(code.parent(node)) in _TO_PYTHON[:3]
        is_restart = name == "requires_grad_" and not syntax.is_constant(syntax.argument(node, 0), False)
        cuts = name in ("detach", *_TO_PYTHON[:3])
        return syntax.receiver(node) if cuts or is_on_the_way or is_restart else None
    given = syntax.argument(node, 0) if name in ("float", "detach", *_TO_TENSOR) else None
    return given if given and syntax.reads(given) else None


def _undone(code: Code, node: ast.expr) -> list[Replacement]:
    inner = _operand(code, node)
    assert inner is not None
    if _is_stack(code, node):
        return rewriting.replace_call(code, node, inner, code.spelled("stack", node))
    return rewriting.unwrap(code, node, inner)


def _is_stack(code: Code, node: ast.expr) -> bool:
    """It makes a tensor of a list."""
    if name_of(node) not in _TO_TENSOR or (inner := _operand(code, node)) is None:
        return False
    values = [each.value for each in syntax.statements(code.scope(node)) if _binds(each, inner)]
    return any(isinstance(each, ast.List | ast.ListComp) or name_of(each) == "append" for each in (inner, *values))


def _binds(statement: ast.stmt, name: ast.expr) -> TypeGuard[ast.Assign | ast.Expr]:
    return isinstance(statement, ast.Assign | ast.Expr) and ast.unparse(name) in syntax.writes(statement)


def _linked(code: Code, statement: ast.stmt) -> Iterator[ast.stmt]:
    """The other half of a round trip: it turns this statement's numbers back into a tensor, or made those numbers."""

    def converts(holder: ast.stmt, names: tuple[str, ...]) -> list[ast.Call]:
        calls = (each for each in syntax.in_order(holder) if isinstance(each, ast.Call))
        return [each for each in calls if name_of(each) in names and _operand(code, each)]

    plain = [each for each in syntax.statements(code.scope(statement)) if not hasattr(each, "body")]
    for other in (each for each in plain if each is not statement):
        first, second = sorted((statement, other), key=syntax.position)
        taken = {name for call in converts(second, _TO_TENSOR) for name in syntax.reads(call)}
        if taken and converts(first, _TO_PYTHON):
            route = syntax.following([first], [each for each in plain if each.lineno < second.lineno])
            yield from [other] * any(name in taken for each in route for name in syntax.writes(each))


def _word(code: Code, node: ast.expr) -> str:
    if isinstance(node, ast.Call):
        return f".{name_of(node)}()" if code.is_method(node) else f"{ast.unparse(node.func)}()"
    return f".{name_of(node)}"


def _switched_off(code: Code, places: tuple[Source | None, ...]) -> Iterator[Candidate]:
    for statement in dict.fromkeys(each for place in places for each in code.along(place)):
        for holder in [statement] if isinstance(statement, ast.With) else code.around(statement, ast.With):
            for item in (each for each in holder.items if name_of(each.context_expr) in _SWITCHES):
                switch = code.quoted(item.context_expr)
                if holder.items[1:]:
                    items = [each.context_expr for each in holder.items]
                    yield Candidate(f"Remove {switch}", rewriting.drop_item(code, item.context_expr, items))
                    continue
                leaving = syntax.following([statement], holder.body)
                if 0 < len(leaving) < len(holder.body):
                    title = f"Move {code.quoted(leaving[0])} out of {switch}"
                    yield Candidate(title, rewriting.take_out(code, holder, leaving))
                yield Candidate(f"Remove {switch}", rewriting.take_out(code, holder, holder.body))
        for decorator in getattr(code.scope(statement), "decorator_list", ()):
            if name_of(decorator) in _SWITCHES:
                yield Candidate(f"Remove @{ast.unparse(decorator)}", rewriting.drop_line(code, decorator))
    for statement in code.everywhere(ast.Expr):
        if ast.unparse(statement).endswith("set_grad_enabled(False)"):
            yield Candidate(f"Remove {code.quoted(statement)}", rewriting.remove(code, statement))


def _reentrant(code: Code, places: tuple[Source | None, ...]) -> Iterator[Candidate]:
    title, names = "Pass use_reentrant=False", ("checkpoint", "checkpoint_sequential", "recompute")
    for frame in (frame for place in places for frame in frames(place)):
        for call in code.nodes_at(frame, ast.Call):
            imported = code.file_of(call).imports.get(name_of(call), name_of(call)).rpartition(".")[2]
            if imported in names:
                yield Candidate(title, rewriting.set_keyword(code, call, "use_reentrant", "False"))
    given = [each.value for each in code.everywhere(ast.keyword) if each.arg == "use_reentrant"]
    for table in code.everywhere(ast.Dict):
        pairs = zip(table.keys, table.values, strict=True)
        given += [value for key, value in pairs if isinstance(key, ast.Constant) and key.value == "use_reentrant"]
    yield from (Candidate(title, rewriting.replace(code, value, "False")) for value in given)
    for call in code.everywhere(ast.Call):
        if name_of(call) == "gradient_checkpointing_enable" and not call.args and not call.keywords:
            options = "gradient_checkpointing_kwargs", '{"use_reentrant": False}'
            yield Candidate(title, rewriting.set_keyword(code, call, *options))
