"""Where the gradient goes under one report's flags, card by card.

It is read off the reachability pass. Planning the grad ops would say the same, at many times the cost of a toggle.
"""

from __future__ import annotations

from collections import defaultdict
from functools import cached_property

from framework.backward.values import MERGE, Node, Value
from framework.diagnostics import Diagnostic
from framework.diagnostics.judge import Diagnosis
from framework.ir import GradState
from framework.view.cards import Card, Group, Item
from framework.view.endings import Endings
from framework.view.outline import Outline
from framework.view.spelling import STATE_CLASS

_SEVERITIES = ("error", "warning", "note")


class Flows:
    def __init__(self, diagnosis: Diagnosis, outline: Outline) -> None:
        self.report, self.analysis, self.outline = diagnosis.report, diagnosis.analysis, outline
        self.reach, self.stopped = self.analysis.reach, self.analysis.stopped
        self.active, self._missing = self.reach.active, {*self.reach.missing}
        self.starved = {name for each in self.report.findings for name in each.parameters}
        self._parameters: dict[Group, list[Value]] = {}

    def differentiates(self, node: Node) -> bool:
        """Whether the backward pass has a grad op for this node."""
        if node.info.gradient is GradState.MISSING:
            return False
        return not self.active.isdisjoint(node.grad_outputs) and not self.active.isdisjoint(node.grad_inputs)

    def has_grad_op(self, item: Item) -> bool:
        return any(self.differentiates(node) for card in self.outline.inside(item) for node in card.nodes)

    def carries(self, read: Value, reader: Card) -> bool:
        """Whether `reader` sends a gradient back to a value that it reads."""
        return read in self.active and any(
            read in node.grad_inputs and self.differentiates(node) for node in reader.nodes
        )

    def partials(self, value: Value) -> int:
        """How many partial gradients a value gets. More than one are summed."""
        if value not in self.active:
            return 0
        readers = [node for node in dict.fromkeys(value.consumers) if self.differentiates(node)]
        merges = {node.op for node in readers if node.info is MERGE}  # a loop or branch has one grad op
        ops = sum(node.grad_inputs.count(value) for node in readers if node.info is not MERGE)
        return ops + len(merges) + (value in self.reach.targets)

    def blamed(self, diagnostic: Diagnostic) -> Card | None:
        cards = self.outline.cards
        if (ref := diagnostic.op) and (card := cards.card_of(self.analysis.program.blocks[ref.block].ops[ref.index])):
            return card
        names = (*diagnostic.vars, *diagnostic.parameters)
        return next((cards.of_name[name][0] for name in names if name in cards.of_name), None)

    def findings(self, item: Item) -> list[Diagnostic]:
        """Those that blame a card in `item`, the worst first."""
        if isinstance(item, Card):
            found = self._findings.get(item, [])
        else:
            found = [d for card, each in self._findings.items() if item.start <= card.start < item.end for d in each]
        return sorted(found, key=lambda each: _SEVERITIES.index(each.severity))

    def mark(self, card: Card) -> GradState | None:
        """An op that the loss does not depend on is never asked for its grad maker, so it is not marked for one."""
        if card.state is not GradState.MISSING:
            return card.state
        aside = self.reach.targets and all(self.reach.ancestors.isdisjoint(node.outputs) for node in card.nodes)
        return None if aside else card.state

    def raises(self, item: Item) -> bool:
        """Whether the backward pass runs into a missing grad maker in it."""
        return any(node in self._missing for card in self.outline.inside(item) for node in card.nodes)

    def endings(self, group: Group) -> list[GradState]:
        """The ways in which a wanted gradient ends inside it, the worst first."""
        states = {state for place, state in self._endings if group.start <= place < group.end}
        return [state for state in reversed(STATE_CLASS) if state in states]

    def parameters(self, group: Group) -> list[Value]:
        """Without running statistics, which no op would ever send a gradient."""
        if group not in self._parameters:
            cards = self.outline.inside(group)
            rows = [value for card in cards for value in (card.parameters if card.op else card.shown)]
            self._parameters[group] = [value for value in dict.fromkeys(rows) if value.var.is_parameter]
        return self._parameters[group]

    @cached_property
    def _findings(self) -> dict[Card, list[Diagnostic]]:
        found = defaultdict(list)
        for diagnostic in self.report.diagnostics:
            # A finding about the loop names weights, and the op that reads the first of them is not at fault.
            if (card := self.blamed(diagnostic)) and (diagnostic.op or diagnostic.step is None or card.op is None):
                found[card].append(diagnostic)
        return found

    @cached_property
    def _endings(self) -> list[tuple[int, GradState]]:
        homes = self.outline.cards.of_value
        found = [(homes[value].start, state) for value, state in Endings(self.analysis) if value in homes]
        # A finding may blame an op for a gradient that other paths make up for, as in a dead loss term.
        flat = GradState.NON_DIFFERENTIABLE, GradState.ZERO
        return found + [(card.start, card.state) for card in self._findings if card.state in flat]
