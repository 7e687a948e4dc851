"""Give a loss the input that it wants, in the shape that it wants."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass

from framework.ir import Source
from framework.patching import rewriting, syntax, uses
from framework.patching.code import Candidate, Code
from framework.patching.syntax import name_of

_SIGNS = {"add": ast.Add, "sub": ast.Sub, "mul": ast.Mult, "div": ast.Div, "truediv": ast.Div}


@dataclass(frozen=True)
class Unsquash:
    """Drop the softmax or sigmoid named `op`, or with `take_log` make it the one that gives logarithms.

    If something else needs the probabilities, they stay, and only the `loss` gets something else.
    """

    place: Source | None
    op: str
    take_log: bool
    loss: Source | None
    is_shared: bool  # as far as the graph shows

    def candidates(self, code: Code) -> Iterator[Candidate]:
        kind = "sigmoid" if "sigmoid" in self.op else "softmax"
        layers = [each for each in code.everywhere(ast.Call) if name_of(each) == kind.title()]
        named = {name: each for each in layers if (name := code.label(each))}
        here = [
            each
            for each in code.nodes_at(self.place, ast.Call)
            if name_of(each).lower() == kind or name_of(each) in named
        ]
        here = [each for each in reversed(here) if each not in layers or isinstance(each.func, ast.Call)]
        if self._is_needed_elsewhere(code, here) or (kind == "sigmoid" and _has_threshold(code)):
            yield from self._for_the_loss_alone(code, kind, here)
            return
        if self.take_log:
            yield from self._logged(code, kind, here, [named.get(name_of(each)) for each in here], layers)
            return
        title = f"Remove the {kind} before the loss"
        for call in here:
            given = syntax.argument(call, 0) if name_of(call) in named else code.tensor_of(call)
            statement = code.statement(call)
            if given and code.parent(call) is statement and syntax.writes(statement) == [ast.unparse(given)]:
                yield Candidate(title, rewriting.remove(code, statement), changes_loss=True)
            elif given:
                yield Candidate(title, rewriting.unwrap(code, call, given), changes_loss=True)
        for layer in reversed(layers):
            parent = code.parent(layer)
            items = parent.args if isinstance(parent, ast.Call) else parent.elts if isinstance(parent, ast.List) else []
            if items[1:] and layer is items[-1]:
                yield Candidate(title, rewriting.drop_item(code, layer, items), changes_loss=True)
            elif not here:
                identity = f"{code.spelled('nn.Identity', layer)}()"
                yield Candidate(title, rewriting.replace(code, layer, identity), changes_loss=True)

    def _is_needed_elsewhere(self, code: Code, here: list[ast.Call]) -> bool:
        losses = _loss_calls(code, self.loss)[:1]
        beside = [each for each in here if losses and code.scope(each) is code.scope(losses[0])]
        if beside:
            named = (code.parent(each) for each in beside)
            reads = [read for each in named if isinstance(each, ast.Assign) for read in uses.readers(code, each)]
            others = (each for each in reads if not syntax.holds(losses[0], each))
            return self.is_shared or any(
                uses.reads_the_numbers(code, each) or uses.LOSS.search(name_of(code.parent(each))) for each in others
            )
        scores = (syntax.argument(each, 0, "input", "logit") for each in losses)
        return self.is_shared or any(each and uses.needs_probabilities(code, each) for each in scores)

    def _for_the_loss_alone(self, code: Code, kind: str, here: list[ast.Call]) -> Iterator[Candidate]:
        for call in _loss_calls(code, self.loss):
            if (given := syntax.argument(call, 0, "input", "logit")) is None:
                continue
            for squash in (each for each in here if code.scope(each) is code.scope(call) and not self.take_log):
                logits, made = code.tensor_of(squash), syntax.writes(code.parent(squash))
                found = [each for each in syntax.in_order(given) if isinstance(each, ast.Name) and [each.id] == made]
                if isinstance(logits, ast.Name) and found and [logits.id] != made:
                    title = f"Give the loss `{logits.id}`, not `{made[0]}`"
                    yield Candidate(title, rewriting.replace(code, found[0], logits.id), changes_loss=True)
            undo = ".logit(1e-6)" if kind == "sigmoid" and not self.take_log else f".{code.say.clamp}(min=1e-12).log()"
            title = f"Undo the {kind} for the loss alone, since other code needs the probabilities"
            yield Candidate(title, rewriting.call_on(code, given, undo), changes_loss=True)

    def _logged(
        self, code: Code, kind: str, here: list[ast.Call], built: list[ast.Call | None], layers: list[ast.Call]
    ) -> Iterator[Candidate]:
        title = f"Use log_{kind} for {kind}"
        for call, layer in zip(here, built, strict=True):
            if layer or isinstance(call.func, ast.Call):
                layer = layer or next(each for each in layers if each is call.func)
                yield Candidate(title, rewriting.rename(code, layer, f"Log{kind.title()}"), changes_loss=True)
            elif kind == "softmax":
                yield Candidate(title, rewriting.rename(code, call, "log_softmax"), changes_loss=True)
            yield Candidate(f"Take the log of the {kind}", rewriting.call_on(code, call, ".log()"), changes_loss=True)
        for layer in () if here else reversed(layers):
            yield Candidate(title, rewriting.rename(code, layer, f"Log{kind.title()}"), changes_loss=True)


def _has_threshold(code: Code) -> bool:
    """Somewhere a probability is compared or rounded, perhaps in code that no trial reaches."""
    bounds = (each for test in code.everywhere(ast.Compare) for each in test.comparators)
    rounded = (each for each in code.everywhere(ast.Call) if name_of(each) == "round" and syntax.receiver(each))
    return any(syntax.number(each) == 0.5 or "thresh" in name_of(each).lower() for each in bounds) or any(rounded)


@dataclass(frozen=True)
class Normalise:
    """Apply `function` to the first argument of the loss."""

    place: Source | None
    function: str
    axis: int | None

    def candidates(self, code: Code) -> Iterator[Candidate]:
        for call in _loss_calls(code, self.place):
            if given := syntax.argument(call, 0, "input"):
                function = code.spelled(f"nn.functional.{self.function}", call)
                end = ")" if self.axis is None else f", {code.say.axis}={self.axis})"
                wrapped = rewriting.wrap(code, given, f"{function}(", end)
                yield Candidate(f"Apply {self.function} before the loss", wrapped, changes_loss=True)


@dataclass(frozen=True)
class OverClasses:
    place: Source | None

    def candidates(self, code: Code) -> Iterator[Candidate]:
        layers = [each for each in code.everywhere(ast.Call) if name_of(each) == "LogSoftmax"]
        for call in (*code.calls_at(self.place, "log_softmax"), *layers):
            for axis in (
                each for each in (*call.args, *(k.value for k in call.keywords)) if ast.unparse(each) in ["0", "-2"]
            ):
                yield Candidate("Normalise over the classes", rewriting.replace(code, axis, "1"), changes_loss=True)


@dataclass(frozen=True)
class MatchShapes:
    """`column` is the operand, 0 or 1, that has the extra axis. The op is the `nth` of its name in the line."""

    place: Source | None
    op: str
    nth: int
    column: int
    wants_column: bool  # what the result goes on to meet has that axis too

    def candidates(self, code: Code) -> Iterator[Candidate]:
        op = self.op.rpartition(".")[2].strip("_")
        sign = next((sign for name, sign in _SIGNS.items() if op.removeprefix("elementwise_").startswith(name)), None)
        pairs: list[tuple[ast.expr, ast.expr]] = []
        for node in code.nodes_at(self.place, ast.AST):
            if isinstance(node, ast.BinOp) and type(node.op) is sign:
                pairs.append((node.left, node.right))
            elif isinstance(node, ast.Call) and name_of(node) == op and sign:
                operands = [*filter(None, [syntax.receiver(node)] * code.is_method(node)), *node.args]
                pairs += [(operands[0], operands[1])] if operands[1:] else []
        for call in _loss_calls(code, self.place):  # Paddle's losses show as their subtraction
            one, other = syntax.argument(call, 0, "input"), syntax.argument(call, 1, "target", "label")
            pairs += [(one, other)] if one and other and (not pairs or uses.LOSS.search(name_of(call))) else []
        pairs = pairs[self.nth :] + pairs[: self.nth]
        for pair in (each for each in pairs if all(map(syntax.reads, each))):
            ways = [(pair[self.column], ".squeeze(1)"), (pair[1 - self.column], ".unsqueeze(1)")]
            for node, method in ways[:: -1 if self.wants_column else 1]:
                title = f"Match the shapes with {method} on {code.quoted(node)}"
                yield Candidate(title, rewriting.call_on(code, node, method), changes_loss=True)


def _loss_calls(code: Code, place: Source | None) -> list[ast.Call]:
    """Those that are named like a loss, or else any of two arguments."""
    calls = [each for each in code.nodes_at(place, ast.Call) if len(each.args) + len(each.keywords) >= 2]
    return [each for each in calls if uses.LOSS.search(name_of(each))] or calls[::-1]
