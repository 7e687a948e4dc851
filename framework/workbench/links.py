"""A link holds a sample's name or a program's text, and what was done to it. Nothing of an upload goes into one."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from urllib.parse import urlencode

from framework.ir import FormatError, NotFoundError
from framework.teaching.lessons import lessons
from framework.teaching.notes import PANELS, split_notes, with_notes
from framework.workbench.bench import Workbench
from framework.workbench.editing import open_text, told
from framework.workbench.packing import pack, unpack
from framework.workbench.settings import read_rate, read_steps, read_thresholds
from framework.workbench.state import View
from framework.workbench.watched import go_to_step

Fields = Mapping[str, Sequence[str]]

LONGEST = 8000  # characters; proxies refuse much more


def link_fields(bench: Workbench) -> dict[str, list[str]]:
    """Empty for an upload, and for a program that no link can hold."""
    version, opened, view, flags = bench.version, bench.original.version, bench.view, bench.flags()
    if bench.is_upload:
        return {}
    text = version.text if version.text != opened.text else None
    if bench.lesson is None:
        text = told(version.text or "", version)
    elif version.notes != opened.notes:
        text = with_notes(version.text or "", version.notes)
    settings = {
        "panel": (view.panel, version.notes.panel),
        "rate": (view.rate, version.notes.learning_rate),
        "steps": (view.steps, View.steps),
        "step": (version.moment and version.moment.step, opened.moment and opened.moment.step),
        "vanishing": (version.thresholds.vanishing, opened.thresholds.vanishing),
        "exploding": (version.thresholds.exploding, opened.thresholds.exploding),
    }
    fields = {
        "lesson": [bench.lesson.name] if bench.lesson else [],
        "text": [] if text is None else [pack(text)],
        "stop": [name for name, stopped in flags.items() if stopped],
        "unstop": [name for name, stopped in flags.items() if not stopped],
        "loss": [version.loss] if version.loss else [],
        "without_grad_maker": sorted(version.without_grad_maker),
        **{key: [str(value)] for key, (value, usual) in settings.items() if value != usual},
    }
    fields = {key: values for key, values in fields.items() if values}
    return fields if len(query(fields)) <= LONGEST else {}


def query(fields: Fields) -> str:
    return urlencode(fields, doseq=True, errors="replace")


def link_mark(fields: Fields) -> str:
    """The same for two links that say the same."""
    said = query({key: sorted(fields[key]) for key in sorted(fields)})
    return hashlib.sha256(said.encode()).hexdigest()[:16] if fields else ""


def open_link(fields: Fields) -> Workbench:
    """The program alone. `apply_link` does the rest, so that a bad toggle still leaves something to look at."""
    name, packed = _last(fields, "lesson"), _last(fields, "text")
    if name is not None and name not in lessons():
        raise NotFoundError(f"The link names a lesson '{name[:80]}', and there is none. Pick one from the list.")
    try:
        text = None if packed is None else unpack(packed)
    except ValueError:
        raise FormatError("The program in this link is cut off or damaged. Ask for the whole link.") from None
    if name is None:
        return open_text(text or "")
    bench = Workbench.of_lesson(lessons()[name])
    if text is not None and bench.version.text is not None:
        code, notes = split_notes(text)
        bench.step_to(replace(bench.version, text=code, notes=notes or bench.version.notes), "Took the link's edits.")
    return bench


def apply_link(bench: Workbench, fields: Fields) -> None:
    if bench.version.moment and (step := _last(fields, "step") or "").isdecimal():
        go_to_step(bench, int(step[:12]))
    types = frozenset(fields.get("without_grad_maker", ()))
    if absent := [type for type in sorted(types) if not bench.has_op(type)]:
        raise NotFoundError(f"The link names an op '{absent[0][:80]}', and this program has none.")
    asked = dict.fromkeys(fields.get("stop", ()), True) | dict.fromkeys(fields.get("unstop", ()), False)
    version = replace(
        bench.version,
        flags={name: flag for name, flag in asked.items() if bench.program.var(name).stop_gradient != flag},
        without_grad_maker=types,
        loss=_last(fields, "loss") or None,
        thresholds=read_thresholds(bench.thresholds, _last(fields, "vanishing"), _last(fields, "exploding")),
    )
    bench.step_to(version, "Took the link's toggles.")
    bench.action, bench.before, view = "", None, bench.view
    view.panel = next((each for each in PANELS if each == _last(fields, "panel")), version.notes.panel)
    view.rate = read_rate(_last(fields, "rate") or version.notes.learning_rate)
    view.steps = read_steps(_last(fields, "steps") or view.steps)


def _last(fields: Fields, key: str) -> str | None:
    return next(reversed(fields.get(key, ())), None)
