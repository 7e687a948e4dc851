"""The Python end of a live canvas: it answers the canvas's requests and tells it where to look."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Sequence
from pathlib import PurePath
from typing import Any
from uuid import uuid4

from framework.diagnostics.judge import Diagnosis
from framework.ir import Operator
from framework.view.cards import Group, Item
from framework.view.details import Data
from framework.view.export import FORMATS, MODES, export
from framework.view.viewer import Viewer


class Conversation:
    def __init__(self, diagnosis: Diagnosis, name: str = "") -> None:
        self.viewer = Viewer(diagnosis, name)
        self._id, self._outlines, self._reports = uuid4().hex, 0, 0
        self._goal: Data = {"number": 0}
        self._reply: Data = {}
        self._variable = ""  # the last one visited, which may be on no card
        self._focus: tuple[int | None, int] = None, 0
        self._path: Sequence[str] = ()
        self._picture: tuple[object, Data] | None = None
        self._open_on_first_finding()

    def follow(
        self,
        diagnosis: Diagnosis,
        focus: int | None = None,
        focus_nonce: int = 0,
        path: Sequence[str] = (),
        current: Operator | None = None,
        hidden_gradients: bool = False,
    ) -> None:
        """Take what the page around the canvas wants shown. Only a change moves the view."""
        viewer, toggled = self.viewer, diagnosis is not self.viewer.diagnosis
        self._reports += toggled
        if not viewer.show(diagnosis):
            self._outlines += 1
            self._open_on_first_finding()
        cards, report = viewer.outline.cards, viewer.report
        finding = report.diagnostics[focus] if focus is not None and 0 <= focus < len(report.diagnostics) else None
        asked = focus_nonce != self._focus[1] or (focus != self._focus[0] and not toggled)
        if finding and asked and (card := viewer.reveal_finding(finding)):
            self._look(id=card.id, select=True)
        elif current and current is not viewer.current and (card := cards.card_of(current)):
            viewer.reveal(card)
            self._look(id=card.id, mode=None if viewer.current or viewer.hidden_gradients else "both")
        elif hidden_gradients and not viewer.hidden_gradients:  # a lesson's first step, the seed, has no forward op
            self._look(mode="both")
        elif path and [*path] != self._path and not toggled and path[0] in cards.of_name:
            viewer.reveal(cards.of_name[path[0]][0])
            self._look(id=cards.of_name[path[0]][0].id)
        self._focus, self._path = (self._focus[0] if focus is None else focus, focus_nonce), [*path]
        viewer.finding, viewer.path = finding, path or (finding.path if finding else ())
        viewer.current, viewer.hidden_gradients = current, hidden_gradients

    def answer(self, request: Any, on_toggle: Callable[[str], None]) -> None:
        """A request may come twice, or be about a picture that is gone. Neither does anything."""
        if not isinstance(request, dict) or request.get("ticket") == self._reply.get("ticket"):
            return
        viewer, action, name = self.viewer, request.get("action"), request.get("variable")
        item = viewer.outline.find(str(request.get("id")))
        known = isinstance(name, str) and viewer.variable(name) is not None
        self._reply = {"ticket": request.get("ticket")}
        if action == "toggle" and known:
            on_toggle(str(name))
        elif action == "open" and isinstance(item, Group):
            viewer.reveal(item)
            self._look(id=item.id, opened=True, select=True)
        elif action == "close" and isinstance(item, Group):
            viewer.close(item)
            self._look(id=item.id)
        elif action == "overview":
            viewer.overview()
            self._look()
        elif action == "visit":
            self._variable = str(name) if known else ""
            if item := item or viewer.outline.cards.of_name.get(self._variable, (None,))[0]:
                viewer.reveal(item)
            self._look(id=item and item.id, variable=name if known else None, select=True)
        elif action == "index":
            self._reply["index"] = viewer.index()
        elif action == "export" and str(request.get("format")) in FORMATS and str(request.get("mode")) in MODES:
            self._reply["file"] = self._file(request, item, str(name) if known else None)

    def message(self) -> Data:
        viewer = self.viewer
        shown = viewer.flows, {*viewer.opened}, [*viewer.path], viewer.current, viewer.hidden_gradients
        if self._picture is None or self._picture[0] != shown:
            self._picture = shown, viewer.picture()
        picture = self._picture[1] | {"variable": viewer.variable(self._variable) if self._variable else None}
        return {
            "view": self._id,
            "outline": self._outlines,
            "report": self._reports,
            "picture": picture,
            "goal": self._goal,
            "reply": self._reply,
        }

    def _file(self, request: Data, selected: Item | None, variable: str | None) -> Data:
        """The request says what only the canvas knows: the mode, the selection and where the camera is."""
        viewer, format, camera = copy.copy(self.viewer), request["format"], request.get("camera")
        blaming = viewer.flows.findings(selected) if selected else []
        if blaming and viewer.finding not in blaming:
            viewer.finding = blaming[0]
        goal: Data = {"id": selected and selected.id, "variable": variable, "select": True}
        placed = isinstance(camera, list) and len(camera) == 3
        if placed and all(isinstance(each, int | float) and math.isfinite(each) for each in request["camera"]):
            goal["camera"] = camera
        text = export(viewer, format, request["mode"], goal)
        return {"name": f"{PurePath(viewer.name).stem}.{format}", "type": FORMATS[format], "text": text}

    def _open_on_first_finding(self) -> None:
        findings = self.viewer.report.findings
        card = self.viewer.reveal_finding(findings[0]) if findings else None
        self._look(id=card and card.id)

    def _look(self, **goal: Any) -> None:
        self._goal = {**goal, "number": self._goal["number"] + 1}
