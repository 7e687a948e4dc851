"""One person's view of one program: which groups are open and what is lit. It outlives a toggle."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Iterable, Sequence
from dataclasses import astuple
from pathlib import PurePath

from framework.diagnostics import Diagnostic, Report
from framework.diagnostics.judge import Diagnosis
from framework.ir import NotFoundError, Operator, Program
from framework.timeline.timeline import Timeline
from framework.view.captions import Captions, Side, size_of
from framework.view.cards import Card, Group, Item, enclosing
from framework.view.details import Data, Details
from framework.view.flows import Flows
from framework.view.index import search_index
from framework.view.layout import Layout, lay_out
from framework.view.legend import marks_in_use
from framework.view.outline import Outline
from framework.view.scene import Scene
from framework.view.svg import extent, side_svg

SIDES: tuple[Side, Side] = ("forward", "grad")
MOST_BOXES = 240
KEPT_LAYOUTS = 8


def _own_name(program: Program) -> str:
    """Of the file that it was read from, or else the one whose lines made it."""
    if program.origin:
        return program.origin.file_name
    source = program.capture.backward if program.capture else None
    return PurePath(source.file if source else next(iter(program.sources), "program")).name


class Viewer:
    def __init__(self, diagnosis: Diagnosis, name: str = "") -> None:
        self.name = name or _own_name(diagnosis.analysis.program)
        self.finding: Diagnostic | None = None  # the chosen one
        self.path: Sequence[str] = ()
        self.current: Operator | None = None
        self.hidden_gradients = False
        self.timeline_on_screen: Timeline | None = None
        self._start(diagnosis)

    @property
    def report(self) -> Report:
        return self.diagnosis.report

    @property
    def program(self) -> Program:
        return self.diagnosis.analysis.program

    @property
    def timeline(self) -> Timeline | None:
        """Of a watched run, for exports: as a page around the canvas shows it, or else plain."""
        run, thresholds = self.program.run, self.diagnosis.analysis.thresholds
        return self.timeline_on_screen or (run and Timeline(run, self.program.run_moment, thresholds))

    def _start(self, diagnosis: Diagnosis) -> None:
        analysis = diagnosis.analysis
        trained = any(node.op.role != "forward" for node in analysis.graph.nodes)
        loss = analysis.loss.value if analysis.loss else None
        self.outline = Outline(analysis.graph, loss, analysis.ancestors if trained else set())
        self.diagnosis, self.flows = diagnosis, Flows(diagnosis, self.outline)
        self._layouts: dict[frozenset[Group], tuple[Scene, Layout]] = {}
        self.opened: list[Group] = []  # the one opened longest ago comes first
        self.overview()

    def show(self, diagnosis: Diagnosis) -> bool:
        """Take the diagnosis after a toggle. Returns whether it is of the same graph, so that the view could stay."""
        analysis, cards = diagnosis.analysis, self.outline.cards
        if analysis.graph is not cards.graph or (analysis.loss.value if analysis.loss else None) is not cards.loss:
            self._start(diagnosis)
            return False
        if diagnosis is not self.diagnosis:
            self.diagnosis, self.flows = diagnosis, Flows(diagnosis, self.outline)
        return True

    def overview(self) -> None:
        groups = [*self.outline.groups.values()][1:] if self.outline.cards.small else self.outline.overview
        self.opened = []
        self.open_while_room(group for group in groups if not group.stored)

    def open_while_room(self, groups: Iterable[Group]) -> None:
        """Open each of `groups`, outer ones first, until the canvas is full."""
        boxes = self._boxes()
        for group in groups:
            if group not in self.opened and (group.parent is self.outline.root or group.parent in self.opened):
                boxes += len(group.children) - 1
                if boxes > MOST_BOXES:
                    return
                self.opened.append(group)

    def by_level(self) -> Iterable[Group]:
        pending = deque([self.outline.root])
        while pending:
            inner = [child for child in pending.popleft().children if isinstance(child, Group)]
            pending += inner
            yield from inner

    def reveal(self, item: Item) -> None:
        """Open a group, or the groups around a card. To stay quick, close those that were opened longest ago."""
        needed = [*enclosing(item), *([item] if isinstance(item, Group) else [])][1:]
        self.opened = [group for group in self.opened if group not in needed] + needed[::-1]
        while self._boxes() > MOST_BOXES and self.opened[0] not in needed:
            self.close(self.opened[0])

    def close(self, group: Group) -> None:
        self.opened = [each for each in self.opened if each is not group and group not in enclosing(each)]

    def reveal_finding(self, diagnostic: Diagnostic) -> Card | None:
        card = self.flows.blamed(diagnostic)
        if card:
            self.reveal(card)
        return card

    def placed(self) -> tuple[Captions, Layout]:
        key = frozenset(self.opened)
        if key not in self._layouts:
            scene = Scene(self.outline, key)
            sizes = {item: size_of(item, item in key) for item in (*scene.boxes, *scene.frames)}
            if len(self._layouts) >= KEPT_LAYOUTS:
                del self._layouts[next(iter(self._layouts))]
            self._layouts[key] = scene, lay_out(scene, sizes)
        scene, layout = self._layouts[key]
        marked = self.outline.cards.card_of(self.current) if self.current else None
        return Captions(scene, self.flows, self.path, marked, self.hidden_gradients), layout

    def picture(self) -> Data:
        """What the canvas needs to draw the view and to answer a click without asking again."""
        captions, layout = self.placed()
        details, scene = Details(self.flows, self.hidden_gradients), captions.scene
        return {
            "svg": {side: side_svg(captions, layout, side) for side in SIDES},
            "extent": {side: astuple(extent(layout, side)) for side in SIDES},
            "rects": {item.id: [round(each) for each in astuple(rect)] for item, rect in layout.rects.items()},
            "parents": {item.id: item.parent.id for item in layout.rects if item.parent},
            "marks": {side: marks_in_use(captions, [side]) for side in SIDES},
            "twins": self._twins(scene),
            "details": {box.id: details.of(box) for box in scene.boxes},
            "grouped": len(self.outline.groups) > 1,
        }

    def variable(self, name: str) -> Data | None:
        """Any variable of the program, drawn or not."""
        try:
            var = self.program.var(name)
        except NotFoundError:
            return None
        _, value = self.outline.cards.of_name.get(name, (None, None))
        return Details(self.flows, self.hidden_gradients).variable(var, value)

    def index(self) -> Data:
        return search_index(self.flows)

    def _boxes(self) -> int:
        return len(self.outline.root.children) + sum(len(group.children) - 1 for group in self.opened)

    def _twins(self, scene: Scene) -> dict[str, list[str]]:
        """A training program's own grad ops and their forward ops, each way."""
        cards, twins = self.outline.cards, defaultdict[str, set[str]](set)
        for card in (card for group in cards.stored for card in self.outline.inside(group)):
            if card.op and card.op.forward in cards.of_op:
                one, other = scene.box_of(card).id, scene.box_of(cards.of_op[card.op.forward]).id
                twins[one].add(other)
                twins[other].add(one)
        return {id: sorted(others) for id, others in twins.items()}
