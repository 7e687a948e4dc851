"""Add, move or remove the calls of the training loop."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass

from framework.ir import Source
from framework.patching import rewriting, syntax
from framework.patching.code import Candidate, Code, frames
from framework.patching.syntax import name_of

_STEPS = ("step", "minimize")
_CLEARS = ("zero_grad", "clear_grad", "clear_gradients")
_BACKWARDS = ("backward", "manual_backward")
_BEFORE_THE_STEP = re.compile(r"clip_grad|unscale_")


@dataclass(frozen=True)
class AddClear:
    step: Source | None

    def candidates(self, code: Code) -> Iterator[Candidate]:
        for call in code.calls_at(self.step, *_STEPS):
            step, optimizer = code.statement(call), _optimizer(call)
            line, scope = f"{optimizer}.{code.say.clear}()", code.scope(call)
            yield from _uncalled(code, scope, _CLEARS)
            outer = [each for loop in [*code.around(step, syntax.LOOPS)][:1] for each in code.before(loop)]
            outer += [each for loop in [*code.around(step, syntax.LOOPS)][:1] for each in code.after(loop)]
            misplaced = [each for each in outer if ast.unparse(each).startswith(line[:-1])]
            verb, gone = "Move" if misplaced else "Call", rewriting.remove(code, *misplaced)
            if first := _first_backward(code, step):
                yield Candidate(f"{verb} `{line}` before backward", gone + rewriting.insert_before(code, first, line))
            yield Candidate(f"{verb} `{line}` after the step", gone + rewriting.insert_after(code, step, line))
        if statements := code.statements_at(self.step):
            yield from _clear_by_hand(code, statements[0])


def _clear_by_hand(code: Code, update: ast.stmt) -> Iterator[Candidate]:
    readers = [each for each in code.block(update) if not hasattr(each, "body") and _gradients(each)]
    names = dict.fromkeys(name for each in readers for name in _gradients(each))
    if readers:
        lines = [code.say.clear_tensor.format(name) for name in names]
        yield Candidate("Clear the gradient after the update", rewriting.insert_after(code, readers[-1], *lines))


def _gradients(statement: ast.stmt) -> list[str]:
    nodes = (each for each in syntax.in_order(statement) if isinstance(each, ast.Attribute))
    return [ast.unparse(each.value) for each in nodes if each.attr == "grad"]


@dataclass(frozen=True)
class KeepGradient:
    """The call at `clear` comes between `backward` and `step`."""

    clear: Source | None
    backward: Source | None
    step: Source | None

    def candidates(self, code: Code) -> Iterator[Candidate]:
        for call, stepping in zip(code.calls_at(self.clear, *_CLEARS), code.calls_at(self.step, *_STEPS), strict=False):
            clear, step, said = code.statement(call), code.statement(stepping), code.quoted(call)
            if code.scope(clear) is not code.scope(step):
                yield Candidate(f"Remove {said}", rewriting.remove(code, clear))
                continue
            yield from _step_after_backward(code, self.backward, step)
            gone, first = rewriting.remove(code, clear), _first_backward(code, step)
            others = (each for each in syntax.calls(code.scope(clear), *_CLEARS) if each is not call)
            if any(ast.dump(each.func) == ast.dump(call.func) for each in others):
                yield Candidate(f"Remove {said}", gone)
            if first and clear in code.after(first) and clear in code.before(step):
                yield Candidate(f"Move {said} before backward", gone + rewriting.insert_before(code, first, clear))
            if clear not in code.after(step):
                yield Candidate(f"Move {said} after the step", gone + rewriting.insert_after(code, step, clear))
            line = f"{_optimizer(stepping)}.{code.say.clear}()"
            yield Candidate(f"Call `{line}` for {said}", rewriting.replace(code, call, line))
            yield Candidate(f"Remove {said}", gone)


def _step_after_backward(code: Code, place: Source | None, step: ast.stmt) -> Iterator[Candidate]:
    """For a step that comes before its backward call, or after the loop over the batches."""
    for call in code.calls_at(place, "backward")[-1:]:
        if code.scope(call) is not code.scope(step):
            continue
        backward = code.statement(call)
        loop = next(code.around(backward, syntax.LOOPS), None)
        if step in code.before(backward) or (loop and step in code.after(code.beside(loop, step))):
            moved = rewriting.remove(code, step) + rewriting.insert_after(code, _before_step(code, backward), step)
            yield Candidate(f"Move {code.quoted(step)} to just after backward", moved)


@dataclass(frozen=True)
class AddStep:
    backward: Source | None
    optimizer: Source | None

    def candidates(self, code: Code) -> Iterator[Candidate]:
        built = [name for each in code.along(self.optimizer)[:2] for name in syntax.writes(each)]
        for call in (each for frame in frames(self.backward) for each in code.calls_at(frame, *_BACKWARDS)):
            scope, backward = code.scope(call), code.statement(call)
            yield from _uncalled(code, scope, _STEPS)
            steps = syntax.calls(scope, *_STEPS)
            stepped, cleared = [*map(_optimizer, steps)], [*map(_optimizer, syntax.calls(scope, *_CLEARS))]
            names = sorted(dict.fromkeys([*cleared, *built]), key=lambda name: name not in built or name not in cleared)
            following = next((_stepped(each) for each in steps if each.lineno > call.lineno), None)
            for name in [each for each in names if each not in stepped][:3]:
                ways = [*_new_step(code, backward, name)]
                if following:
                    swap = Candidate(
                        f"Step `{name}`, not {code.quoted(following)}", rewriting.replace(code, following, name)
                    )
                    ways.insert(0 if stepped.count(ast.unparse(following)) > 1 else len(ways), swap)
                yield from ways


def _new_step(code: Code, backward: ast.stmt, optimizer: str) -> Iterator[Candidate]:
    scope, lines = code.scope(backward), [f"{optimizer}.step()"]
    if scaler := next(map(syntax.receiver, syntax.calls(backward, "scale")), None):
        lines = [f"{ast.unparse(scaler)}.step({optimizer})"]
        lines += [] if syntax.calls(scope, "update") else [f"{ast.unparse(scaler)}.update()"]
    title = f"Call `{lines[0]}` after backward"
    for clear in (code.statement(each) for each in syntax.calls(scope, *_CLEARS) if _optimizer(each) == optimizer):
        if code.parent(clear) in code.after(backward) and isinstance(code.parent(clear), ast.If):  # it accumulates
            yield Candidate(title, rewriting.insert_before(code, clear, *lines))
    yield Candidate(title, rewriting.insert_after(code, _before_step(code, backward), *lines))


@dataclass(frozen=True)
class AddBackward:
    """`step` is absent if that is missing too."""

    step: Source | None
    optimizer: Source | None

    def candidates(self, code: Code) -> Iterator[Candidate]:
        for call in code.calls_at(self.step, *_STEPS):
            step, scope = code.statement(call), code.scope(call)
            yield from _uncalled(code, scope, ("backward",))
            late = [each for each in code.after(step) if syntax.calls(each, "backward")]
            for backward in late[:1]:
                moved = rewriting.remove(code, step) + rewriting.insert_after(code, backward, step)
                yield Candidate(f"Move {code.quoted(step)} after backward", moved)
            earlier = [each for each in syntax.statements(scope) if syntax.position(each) < syntax.position(step)]
            scaler = syntax.receiver(call) if _stepped(call) is not syntax.receiver(call) else None
            for maker, loss in _losses(earlier)[:2]:
                line = f"{ast.unparse(scaler)}.scale({loss}).backward()" if scaler else f"{loss}.backward()"
                anchor = code.beside(step, maker)
                preparing = [each for each in code.before(anchor) if _BEFORE_THE_STEP.search(ast.unparse(each))]
                yield Candidate(f"Call `{line}`", rewriting.insert_before(code, [*preparing, anchor][0], line))
        if self.step is None:
            yield from self._both(code)

    def _both(self, code: Code) -> Iterator[Candidate]:
        built = [name for each in code.along(self.optimizer)[:1] for name in syntax.writes(each)]
        for call in (each for each in code.everywhere(ast.Call) if name_of(each) in _CLEARS):
            clear, name = code.statement(call), _optimizer(call)
            for maker, loss in _losses(code.block(clear))[:1] if name in built or len(built) != 1 else ():
                anchor = max(maker, clear, key=syntax.position)
                lines = f"{loss}.backward()", f"{name}.step()"
                yield Candidate(f"Call `{lines[0]}` and `{lines[1]}`", rewriting.insert_after(code, anchor, *lines))


@dataclass(frozen=True)
class StepSchedule:
    step: Source | None
    schedule: Source | None

    def candidates(self, code: Code) -> Iterator[Candidate]:
        if pair := code.meeting(self.step, self.schedule):
            anchors = [pair[0], *code.statements_at(self.step)]
        else:
            anchors = code.statements_at(self.step)
        for name in (name for each in code.statements_at(self.schedule) for name in syntax.writes(each)):
            for anchor in (each for each in anchors if next(code.around(each, syntax.LOOPS), None)):
                yield Candidate(f"Call `{name}.step()`", rewriting.insert_after(code, anchor, f"{name}.step()"))


@dataclass(frozen=True)
class StepInLoop:
    """The loss is computed in a loop, and the backward call comes after it."""

    loss: Source | None
    backward: Source | None

    def candidates(self, code: Code) -> Iterator[Candidate]:
        pair = code.meeting(self.loss, self.backward)
        if pair and (loop := next(code.around(pair[0], syntax.LOOPS), None)) and pair[1] in code.after(loop):
            moving = [
                each
                for each in code.after(loop)
                if isinstance(each, ast.Expr) and not re.search("sched", ast.unparse(each))
                if syntax.calls(each, "backward", *_STEPS, *_CLEARS) or _BEFORE_THE_STEP.search(ast.unparse(each))
            ]
            early = [each for each in code.before(loop) if name_of(getattr(each, "value", None)) in _CLEARS]
            moved = rewriting.remove(code, *early, *moving)
            moved += rewriting.insert_after(code, code.beside(pair[0], loop.body[0]), *early, *moving)
            yield Candidate("Move backward and the step into the loop over the batches", moved, changes_loss=True)


@dataclass(frozen=True)
class BackwardOnSum:
    total: Source | None
    backward: Source | None

    def candidates(self, code: Code) -> Iterator[Candidate]:
        for call in code.calls_at(self.backward, "backward"):
            given = syntax.argument(call, 0) or syntax.receiver(call)
            for name in (name for each in code.statements_at(self.total) for name in syntax.writes(each)):
                total = code.statements_at(self.total)[0]
                between = (each for each in code.after(total) if each.lineno < call.lineno)
                for again in (
                    each for each in between if isinstance(each, ast.Assign) and syntax.writes(each) == [name]
                ):
                    yield Candidate(f"Remove {code.quoted(again)}", rewriting.remove(code, again), changes_loss=True)
                if isinstance(given, ast.Name):
                    yield Candidate(f"Call backward on `{name}`", rewriting.replace(code, given, name), True)


def _stepped(call: ast.Call) -> ast.expr | None:
    """A scaler is given the optimizer."""
    held = syntax.receiver(call)
    return syntax.argument(call, 0, "optimizer") if "scaler" in name_of(held).lower() else held


def _optimizer(call: ast.Call) -> str:
    return ast.unparse(_stepped(call) or call)


def _first_backward(code: Code, step: ast.stmt) -> ast.stmt | None:
    """In the step's own block, since the step before."""
    found = None
    for each in reversed(code.before(step)):
        if found and syntax.calls(each, *_STEPS):
            break
        found = each if syntax.calls(each, *_BACKWARDS) else found
    return found


def _before_step(code: Code, backward: ast.stmt) -> ast.stmt:
    """The last statement that still works on the gradients."""
    for each in code.after(backward):
        if syntax.calls(each, *_STEPS, *_CLEARS):
            break
        is_more = syntax.calls(each, *_BACKWARDS) or _BEFORE_THE_STEP.search(ast.unparse(each))
        backward = each if is_more else backward
    return backward


def _uncalled(code: Code, scope: ast.AST, names: tuple[str, ...]) -> Iterator[Candidate]:
    for each in syntax.statements(scope):
        if isinstance(each, ast.Expr) and isinstance(each.value, ast.Attribute) and each.value.attr in names:
            yield Candidate(f"Call {code.quoted(each)}: it lacks its brackets", rewriting.wrap(code, each, "", "()"))


def _losses(statements: list[ast.stmt]) -> list[tuple[ast.stmt, str]]:
    """The names that may hold the loss, with the likeliest first."""
    tensors = [each for each in reversed(statements) if isinstance(each, syntax.ASSIGNMENTS)]
    tensors = [each for each in tensors if not syntax.calls(each, "item", "float", "numpy")]
    named = [(each, name) for each in tensors for name in syntax.writes(each)]
    return sorted(named, key=lambda pair: not re.search("loss|cost|err|objective", pair[1], re.I))
