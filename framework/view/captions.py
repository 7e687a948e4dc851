"""What each box and edge says. The grad side is the forward picture read upward, so the two share one layout."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import Literal

from framework.backward.values import Value
from framework.ir import GradState, grad_var_name, words
from framework.ir.words import short_type
from framework.ops.binding import GRAD
from framework.view import spelling
from framework.view.cards import MOST_ROWS, Card, Group, Item
from framework.view.flows import Flows
from framework.view.gauges import Gauge, Gauges
from framework.view.layout import Size
from framework.view.scene import Edge, Scene

Side = Literal["forward", "grad"]
SIDE_TITLES = {"forward": "Forward pass", "grad": "Backward pass"}
HEAD, ROW, LEAF, CLOSED, HEADING = 26, 21, 27, 46, 14  # heights
TITLE_CHAR, NAME_CHAR, SMALL_CHAR = 7.4, 7.0, 5.9  # widths


@dataclass(frozen=True, slots=True)
class Row:
    name: str
    text: str
    stopped: bool
    classes: list[str]
    gauge: Gauge | None


@dataclass(slots=True)
class Caption:
    title: str
    classes: list[str]
    states: list[GradState] = field(default_factory=list)  # an op's own, or those that end a gradient in a group
    gauge: Gauge | None = None  # a group's
    note: str = ""  # a group's second line
    above: list[Row] = field(default_factory=list)  # parameters
    below: list[Row] = field(default_factory=list)  # outputs
    tag: str = ""  # a finding's code
    label: str = ""  # beside the edge that leaves it: a shape or a number
    pill: str = ""  # the op that sums or seeds its gradient


def size_of(item: Item, opened: bool) -> Size:
    """Room for whatever either side says under any flags."""
    if isinstance(item, Group):
        title = spelling.columns(spelling.clipped(item.title)) * TITLE_CHAR
        return (title + 30, HEADING) if opened else (max(title + 66, 244), CLOSED)
    rows = [*item.parameters[:MOST_ROWS], *item.shown]
    names = (
        max((spelling.columns(spelling.clipped(grad_var_name(value.name))) for value in rows), default=0) * NAME_CHAR
    )
    if item.op is None:
        return names + len(leaf_kind(item.outputs[0])) * SMALL_CHAR + 60, LEAF
    title = spelling.columns(spelling.clipped(short_type(item.op)) + GRAD) * TITLE_CHAR
    return max(names + 50, title + 42, 124), HEAD + ROW * len(rows)


def leaf_kind(value: Value) -> str:
    return "param" if value.var.is_parameter else "state" if value.var.persistable else "feed"


class Captions:
    """`path` names the variables to light, and `marked` is the op whose grad op a lesson is on."""

    def __init__(
        self, scene: Scene, flows: Flows, path: Collection[str], marked: Card | None, hidden_gradients: bool
    ) -> None:
        self.scene, self.flows, self.hidden_gradients = scene, flows, hidden_gradients
        self._path, self._marked = set(path), marked and scene.box_of(marked)
        cards = scene.outline.cards
        self._loss = scene.box_of(cards.of_value[cards.loss]) if cards.loss else None
        homes = cards.of_name if path else {}
        self._lit = {scene.box_of(homes[name][0]) for name in path if name in homes}
        self._gauges = None if hidden_gradients else Gauges(flows)
        self._captions: dict[tuple[Item, Side], Caption] = {}
        self._edge_classes: dict[Edge, list[str]] = {}

    def boxes(self, side: Side) -> list[Item]:
        return [box for box in self.scene.boxes if side == "grad" or not box.stored]

    def edges(self, side: Side) -> list[Edge]:
        return [edge for edge in self.scene.edges if side == "grad" or not edge.head.stored]

    def caption(self, box: Item, side: Side) -> Caption:
        if (box, side) not in self._captions:
            self._captions[box, side] = self._caption(box, side)
        return self._captions[box, side]

    def edge_classes(self, edge: Edge) -> list[str]:
        if edge not in self._edge_classes:
            self._edge_classes[edge] = self._edge(edge)
        return self._edge_classes[edge]

    def label(self, values: Iterable[Value], side: Side) -> str:
        labels = [*dict.fromkeys(filter(None, (self._label(value, side) for value in [*values][:8])))]
        return spelling.clipped(", ".join(labels[:2]) + ", …" * (len(labels) > 2), 44)

    def _caption(self, box: Item, side: Side) -> Caption:
        side = "forward" if box.stored else side
        caption = self._group(box, side) if isinstance(box, Group) else self._card(box, side)
        if findings := self.flows.findings(box):
            caption.classes.append(findings[0].severity)
            caption.tag = findings[0].code + (f" +{len(findings) - 1}" if findings[1:] else "")
        caption.classes += ["lit"] * (box in self._lit) + ["current"] * (box is self._marked) + ["stored"] * box.stored
        leaving = [*self.scene.leaving[box]] or (box.shown if isinstance(box, Card) else [])
        caption.label = self.label(leaving, side)
        if box is self._loss and side == "forward" and not self.scene.leaving[box]:
            caption.label = f"loss {caption.label}" if caption.label.startswith("=") else "loss"
        return caption

    def _edge(self, edge: Edge) -> list[str]:
        flows = self.flows
        if edge.head.stored:
            return ["stored"]
        if any(flows.carries(read, reader) for _, read, reader in edge.reads):
            classes = ["flows"]
        else:
            classes = ["stopped" if all(value.var in flows.stopped for value, _, _ in edge.reads) else "idle"]
        lit = edge.head in self._lit and any(value.name in self._path for value, _, _ in edge.reads)
        return classes + ["lit"] * lit + ["back"] * edge.loops_back

    def _card(self, card: Card, side: Side) -> Caption:
        flows, rows = self.flows, [self._row(value, side) for value in card.shown]
        if card.op is None:
            kind = leaf_kind(card.outputs[0])
            caption = Caption(kind, ["leaf", kind, *rows[0].classes], below=rows)
        else:
            caption = Caption(spelling.clipped(short_type(card.op)), ["op"], below=rows)
            caption.above = [self._row(value, side) for value in card.parameters[:MOST_ROWS]]
            if not card.stored and (state := flows.mark(card)):
                self._mark_state(caption, card, state)
            if side == "grad" and flows.has_grad_op(card):
                caption.title += GRAD
                caption.classes.append("grad")
            elif side == "grad":
                caption.classes.append("absent")
        if side == "grad":
            partials = max((flows.partials(value) for value in card.shown), default=0)
            seeded = any(value in flows.reach.targets and value in flows.active for value in card.shown)
            caption.pill = f"sum of {partials}" if partials > 1 else "seed" if seeded else ""
        return caption

    def _mark_state(self, caption: Caption, item: Item, state: GradState) -> None:
        caption.states.append(state)
        caption.classes.append(spelling.STATE_CLASS[state])
        if state is GradState.MISSING and not self.flows.raises(item):
            caption.classes.append("unmet")

    def _group(self, group: Group, side: Side) -> Caption:
        caption = Caption(spelling.clipped(group.title), ["group"], note=words.count(group.ops, "op"))
        if group.stored:
            return caption
        for state in self.flows.endings(group):
            self._mark_state(caption, group, state)
        caption.gauge = self._gauges.of_group(group) if self._gauges else None
        if parameters := self.flows.parameters(group):
            caption.note += f" · {self._reached(parameters)}"
            starved = self.flows.starved
            caption.classes += ["starved"] * bool(starved and any(value.name in starved for value in parameters))
        if side == "grad":
            caption.classes.append("grad" if self.flows.has_grad_op(group) else "absent")
        return caption

    def _reached(self, parameters: list[Value]) -> str:
        reached = len(self.flows.active.intersection(parameters))
        frozen = sum(value.var in self.flows.stopped for value in parameters)
        if frozen == len(parameters):
            return f"{words.count(frozen, 'param')} frozen"
        if frozen:
            return f"{reached:,} of {len(parameters) - frozen:,} reached, {frozen:,} frozen"
        return f"{reached:,} of {words.count(len(parameters), 'param')} reached"

    def _row(self, value: Value, side: Side) -> Row:
        flows, text = self.flows, value.name
        classes = ["starved"] * (value.name in flows.starved) + ["lit"] * (value.name in self._path)
        if side == "grad" and value in flows.active:
            text = grad_var_name(text)
        elif side == "grad":
            classes.append("absent")
        gauge = self._gauges.of_value(value) if self._gauges else None
        return Row(value.name, text, value.var in flows.stopped, classes, gauge)

    def _label(self, value: Value, side: Side) -> str:
        numbers = self.flows.report.numbers
        if side == "grad":
            if value not in self.flows.active:
                return ""
            if gradient := self.flows.analysis.gradient_of.get(value):
                return "= ?" if self.hidden_gradients else "= " * spelling.is_few(gradient) + spelling.brief(gradient)
        stats = numbers.values.get(value.name) if numbers else None
        # A run keeps only the last version of each name, and what a grad op writes is no forward value.
        plain = not value.overwriter and (value.producer is None or value.producer.op.role == "forward")
        if stats and side == "forward" and spelling.is_few(stats) and plain:
            return f"= {spelling.brief(stats)}"
        return spelling.shape_text(stats.shape if stats else value.var.shape)
