"""Keep a backward call away from a graph that another has freed, or whose weights a step has changed."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass

from framework.ir import Source
from framework.patching import rewriting, syntax
from framework.patching.code import Candidate, Code, Replacement

_HARMLESS = ("detach", "shape", "size", "device", "dtype", "item", "data")
_DETACHED = ("{0}.detach()", "tuple(each.detach() for each in {0})")


@dataclass(frozen=True)
class Unshare:
    """`made` are the lines of the tensors that both calls go back through, and `behind` those of the freed ops."""

    made: tuple[Source, ...]
    behind: tuple[Source, ...]
    first: Source | None
    second: Source | None
    learns: bool = False  # an optimizer holds weights behind them
    has_rivals: bool = False  # there are several optimizers, so the two losses may well be opposed

    def candidates(self, code: Code) -> Iterator[Candidate]:
        pair = code.meeting(self.first, self.second)
        if self.first is None or (pair and pair[0] is pair[1] and self.first == self.second):
            calls = code.calls_at(self.second, "backward")
            kept = [(each, call) for call in calls for each in call.keywords if each.arg == "retain_graph"]
            freeing = [c for each, call in kept for c in rewriting.drop_item(code, each, [*call.args, *call.keywords])]
            for each in (*self._computed_once(code), *self._carried(code)):
                title = each.title + ", and drop retain_graph" * bool(kept)
                yield Candidate(title, each.replacements + freeing) if each.replacements else each
            return
        yield from self._superfluous(code)
        retained = [
            Candidate("Keep the graph for the second call", rewriting.set_keyword(code, call, "retain_graph", "True"))
            for call in code.calls_at(self.first, "backward", "grad")
        ]
        detached = [*self._detached(code, self.first), *self._detached(code, self.second), *self._again(code)]
        yield from (detached + retained if self.has_rivals else retained + detached)
        yield from self._carried(code)

    def _superfluous(self, code: Code) -> Iterator[Candidate]:
        """The same loss goes to backward twice, or a library makes the second call itself."""
        first, second = (code.calls_at(each, "backward") for each in (self.first, self.second))
        if first and (not second or ast.dump(first[0].func) == ast.dump(second[-1].func)):
            makers = {each for place in self.made for each in code.along(place)}
            between = syntax.feeding(code.statement(second[-1]), code.scope(second[-1]))[-2:-1] if second else []
            is_rebound = any(each not in makers and each.lineno > first[0].lineno for each in between)
            for call in () if is_rebound else (*second[-1:], first[0]):
                if isinstance(statement := code.parent(call), ast.Expr):
                    yield Candidate(f"Remove the extra {code.quoted(call)}", rewriting.remove(code, statement))

    def _detached(self, code: Code, call: Source | None) -> Iterator[Candidate]:
        """In the statements that lead to this backward call alone."""
        pairs = [pair for place in self.made if (pair := code.meeting(place, call))]
        uses: dict[ast.expr, None] = {}
        for maker, end in pairs:
            other = code.meeting(self.made[0], self.second if call is self.first else self.first)
            shared = syntax.feeding(other[1], code.scope(other[1])) if other else []
            for statement in (each for each in syntax.feeding(end, code.scope(end)) if each not in shared):
                for node in syntax.in_order(statement) if statement.lineno > maker.lineno else ():
                    is_read = isinstance(node, ast.Name | ast.Attribute) and isinstance(node.ctx, ast.Load)
                    if is_read and isinstance(node, ast.expr) and ast.unparse(node) in syntax.writes(maker):
                        uses |= {} if syntax.name_of(code.parent(node)) in _HARMLESS else {node: None}
        if uses:
            names = " and ".join(dict.fromkeys(map(code.quoted, uses)))
            title = f"Detach {names} in the {'first' if call is self.first else 'second'} loss"
            yield Candidate(title, [each for node in uses for each in rewriting.call_on(code, node, ".detach()")])

    def _again(self, code: Code) -> Iterator[Candidate]:
        if pair := code.meeting(self.first, self.second):
            yield from _run_again(code, self.behind, pair[0], pair[0], pair[1])

    def _computed_once(self, code: Code) -> Iterator[Candidate]:
        pairs = [pair for place in self.made if (pair := code.meeting(place, self.second))]
        loops = (next(code.around(each, syntax.LOOPS), None) for each in code.along(self.second))
        loop = next(filter(None, loops), None)
        makers = [
            *dict.fromkeys(
                maker for maker, end in pairs if maker is not end and not (loop and syntax.holds(loop, maker))
            )
        ]
        if not makers:
            return
        values = [each.value for each in makers if isinstance(each, ast.Assign)]
        names = " and ".join(f"`{name}`" for each in makers for name in syntax.writes(each))
        ways = [
            Candidate(f"Detach {names}", [c for each in values for c in rewriting.call_on(code, each, ".detach()")])
        ]
        if loop and code.scope(loop) is code.scope(makers[0]):
            lines = {each for place in self.behind for each in code.along(place)} | {*makers}
            earlier = code.before(code.beside(loop, makers[0]))
            moving = syntax.following(lines, (each for each in earlier if isinstance(each, syntax.ASSIGNMENTS)))
            moved = rewriting.remove(code, *moving) + rewriting.insert_before(code, loop.body[0], *moving)
            ways.append(Candidate(f"Compute {names} in every step", moved))
        yield from ways[:: -1 if self.learns else 1]

    def _carried(self, code: Code) -> Iterator[Candidate]:
        for depth_first in zip(*(code.along(place) for place in self.made), strict=False):
            makers = [*dict.fromkeys(depth_first)]
            ends = [each for each in code.along(self.second) if code.scope(each) is code.scope(makers[0])]
            end = max(ends, key=lambda each: bool(syntax.calls(each, "backward")), default=None)
            loop = next(code.around(end, syntax.LOOPS), None) if end else None
            body = syntax.statements(loop or code.scope(makers[0]))
            states = {
                name: reader
                for each in syntax.following(makers, [s for s in body if not hasattr(s, "body")])
                for name in syntax.writes(each)
                if (loop or "." in name) and isinstance(each, syntax.ASSIGNMENTS)
                if (reader := next(s for s in body if name in syntax.reads(s) or name in syntax.writes(s)))
                if name in syntax.reads(reader) and (each in makers or not isinstance(each, ast.AugAssign))
            }
            direct = [name for name in states if any(name in syntax.writes(each) for each in makers)]
            for names, form in ((names, form) for form in _DETACHED for names in (direct, [*states]) if names):
                title = f"Detach {' and '.join(f'`{name}`' for name in names)} between steps"
                if end and loop:
                    lines = [f"{name} = {form.format(name)}" for name in names]
                    yield Candidate(title, rewriting.insert_after(code, code.beside(end, makers[0]), *lines))
                else:
                    lines = [f"{name} = None if {name} is None else {form.format(name)}" for name in names]
                    reader = code.beside(states[names[0]], code.scope(makers[0]).body[0])
                    yield Candidate(title, rewriting.insert_before(code, reader, *lines))


@dataclass(frozen=True)
class StepLater:
    """The optimizer's `step` changes weights that `saver` kept for the `backward` call."""

    step: Source | None
    saver: Source | None
    backward: Source | None

    def candidates(self, code: Code) -> Iterator[Candidate]:
        if (pair := code.meeting(self.step, self.backward)) is None:
            return
        step, end = code.beside(*pair), code.beside(*pair[::-1])
        served = [each for each in code.before(step) if syntax.calls(each, "backward")]
        if self.saver and served:
            yield from _run_again(code, (self.saver,), served[-1], step, pair[1])
        if step.lineno < end.lineno:
            moved = rewriting.remove(code, step) + rewriting.insert_after(code, end, step)
            yield Candidate(f"Move {code.quoted(step)} after {code.quoted(end)}", moved)


def _run_again(
    code: Code, places: tuple[Source, ...], first: ast.stmt, anchor: ast.stmt, second: ast.stmt
) -> Iterator[Candidate]:
    """Compute the second loss from these lines on, after `anchor`. What the first loss needs too is copied."""
    scope, anchor = code.scope(second), code.beside(anchor, second)
    starts = {each for place in places for each in code.along(place)}
    earlier = [each for each in code.before(anchor) if isinstance(each, syntax.ASSIGNMENTS)]
    again = [each for each in syntax.following(starts, earlier) if each in syntax.feeding(second, scope)]
    if not again:
        return
    later = [each for each in code.after(anchor) if each.lineno <= second.lineno]
    made = {name for each in again for name in syntax.writes(each)}
    user = next((each for each in later if any(made & syntax.reads(s) for s in (each, *syntax.statements(each)))), None)
    others = [each for each in (*code.before(anchor), anchor) if each not in again]
    needed = {each for other in (first, *others) for each in syntax.feeding(other, scope)}
    moved: list[Replacement] = rewriting.remove(code, *(each for each in again if each not in needed))
    if user:
        title = f"Compute `{syntax.writes(again[0])[0]}` {'again ' * (again[0] in needed)}after {code.quoted(anchor)}"
        yield Candidate(title, moved + rewriting.insert_before(code, user, *again))
