"""Give the optimizer the parameters that it lacks."""

from __future__ import annotations

import ast
import itertools
from collections.abc import Iterator
from dataclasses import dataclass

from framework.ir import Source
from framework.patching import rewriting, syntax
from framework.patching.code import Candidate, Code, frames
from framework.patching.syntax import name_of

_MAKE_A_TENSOR = ("Parameter", "create_parameter")


@dataclass(frozen=True)
class LeftOut:
    made: Source | None
    variable: str = ""  # the user's name for a tensor that no module holds


@dataclass(frozen=True)
class AddParameters:
    """`holds_others` says that what the optimizer has now are the wrong ones."""

    optimizer: Source | None
    weights: tuple[LeftOut, ...]
    is_later: bool
    holds_others: bool

    def candidates(self, code: Code) -> Iterator[Candidate]:
        if self.is_later:
            yield from self._built_later(code)
        for call, given in sorted(_optimizers(code, self.optimizer), key=lambda pair: isinstance(pair[1], ast.Name)):
            if isinstance(given, ast.ListComp | ast.GeneratorExp) and given.generators[0].ifs:
                everyone = code.text(given.generators[0].iter)
                yield Candidate(f"Give the optimizer all of `{everyone}`", rewriting.replace(code, given, everyone))
            if name_of(given) == "filter" and isinstance(given, ast.Call) and given.args[1:]:
                title = f"Give the optimizer all of {code.quoted(given.args[1])}"
                yield Candidate(title, rewriting.unwrap(code, given, given.args[1]))
            choices = [_owners(code, each, call) for each in self.weights]
            for choice in itertools.zip_longest(*choices) if all(choices) else ():
                items = [*dict.fromkeys(each or own[-1] for each, own in zip(choice, choices, strict=True))]
                items = [each for each in items if not any(_covers(other, each) for other in items)]
                yield from self._given(code, given, items)

    def _given(self, code: Code, given: ast.expr, items: list[str]) -> Iterator[Candidate]:
        title = "Give the optimizer " + " and ".join(f"`{each.lstrip('*')}`" for each in items)
        listed = ", ".join(items)
        alone = items[0][1:] if len(items) == 1 and items[0][0] == "*" else f"[{listed}]"
        old = f"*{ast.unparse(given)}"
        if self.holds_others or any(_covers(each, old) for each in items):
            yield Candidate(title, rewriting.replace(code, given, alone))
        if old in items or any(_covers(each, old) for each in items):
            return
        if isinstance(given, ast.List) and given.elts:
            added = f'{{"params": {alone}}}' if isinstance(given.elts[-1], ast.Dict) else listed
            yield Candidate(title, rewriting.wrap(code, given.elts[-1], "", f", {added}"))
        else:
            yield Candidate(title, rewriting.wrap(code, given, "[*", f", {listed}]"))

    def _built_later(self, code: Code) -> Iterator[Candidate]:
        pairs = [pair for each in self.weights if (pair := code.meeting(self.optimizer, each.made))]
        if not pairs:
            return
        built = code.beside(*pairs[0])
        last = max((code.beside(made, built) for _, made in pairs), key=syntax.position)
        if last not in code.after(built) or syntax.calls(last, "backward"):
            return
        moving = syntax.following([built], code.block(built)[: code.block(built).index(last)])
        rest = itertools.takewhile(lambda each: syntax.calls(each, "to", "cuda", "load_state_dict"), code.after(last))
        anchor = [last, *(each for each in rest if not hasattr(each, "body"))][-1]
        if not any(isinstance(each, ast.For | ast.While | ast.Expr) for each in moving):
            moved = rewriting.remove(code, *moving) + rewriting.insert_after(code, anchor, *moving)
            yield Candidate(f"Build the optimizer after {code.quoted(last)}", moved)
        yield Candidate(
            f"Build the optimizer again after {code.quoted(last)}", rewriting.insert_after(code, anchor, built)
        )


@dataclass(frozen=True)
class Register:
    """The layers made here are kept in a plain list or dict."""

    made: tuple[Source | None, ...]

    def candidates(self, code: Code) -> Iterator[Candidate]:
        values: dict[ast.expr, str] = {}
        for statement in (each for place in self.made for each in code.along(place)):
            names = {name for name in syntax.writes(statement) if name.startswith("self.")}
            users = (each for each in syntax.statements(code.scope(statement)) if isinstance(each, ast.Assign))
            for each in users:
                is_kept = each.lineno > statement.lineno and ast.unparse(each.value) in syntax.writes(statement)
                is_plain = isinstance(each.value, ast.List | ast.ListComp | ast.Tuple | ast.Dict | ast.DictComp)
                if (is_plain and names.intersection(syntax.writes(each))) or is_kept:
                    holds_tensors = syntax.calls(statement, *_MAKE_A_TENSOR)
                    kind = "Dict" if isinstance(each.value, ast.Dict | ast.DictComp) else "List"
                    values[each.value] = f"nn.{'Parameter' if holds_tensors else code.say.layer}{kind}"
        if values:
            wrapped = (rewriting.wrap(code, each, f"{code.spelled(kind, each)}(", ")") for each, kind in values.items())
            kinds = " and ".join(dict.fromkeys(values.values()))
            yield Candidate(f"Keep the layers in an {kinds}", [*itertools.chain(*wrapped)])


def _optimizers(code: Code, place: Source | None) -> Iterator[tuple[ast.Call, ast.expr]]:
    """The call that builds it with its parameters, also where a function of the user's passes them on."""
    for frame in frames(place)[:2]:
        for call in reversed(code.nodes_at(frame, ast.Call)):
            given = syntax.argument(call, None, "params", "parameters", "parameter_list")
            given = given or next((each for each in call.args if syntax.calls(each, "parameters")), None)
            given = given or (syntax.argument(call, 0) if code.say.rate_position else None)
            is_optimizer = frame is place and name_of(call)[:1].isupper()
            if given and (is_optimizer or syntax.calls(given, "parameters")) and name_of(call) not in ("list", "chain"):
                yield call, given
                break


def _owners(code: Code, weights: LeftOut, optimizer: ast.Call) -> list[str]:
    """Items for a list that holds them, in the words of the optimizer's scope: the narrowest first."""
    scope, found, path = code.scope(optimizer), [], ""
    visible = {each.id for each in ast.walk(scope) if isinstance(each, ast.Name)}
    visible |= {name for each in syntax.statements(code.file_of(optimizer).tree) for name in syntax.writes(each)}
    visible |= {each.arg for each in ast.walk(scope) if isinstance(each, ast.arg)}
    if weights.variable:
        return [weights.variable] * (weights.variable in visible)
    for depth, statement in enumerate(code.along(weights.made)):
        is_tensor = depth == 0 and bool(syntax.calls(statement, *_MAKE_A_TENSOR))
        for name in syntax.writes(statement) if isinstance(statement, ast.Assign | ast.AnnAssign) else ():
            root = name.partition(".")[0]
            is_in_sight = root in visible and (root != "self" or not isinstance(scope, ast.Module))
            is_made_later = code.scope(statement) is scope and statement.lineno > optimizer.lineno
            if is_in_sight and not is_made_later:
                found += [name + path] if path else []
                found += [name if is_tensor else f"*{name}.parameters()"]
            if root == "self" and not path:
                path = name.removeprefix("self") + ("" if is_tensor else ".parameters()")
    return [f"*{each}" if each.endswith(")") and each[0] != "*" else each for each in found]


def _covers(one: str, other: str) -> bool:
    """As `*model.parameters()` covers `*model.head.parameters()`."""
    return one != other and one[0] == "*" and other.lstrip("*").startswith(one[1:].removesuffix("parameters()"))
