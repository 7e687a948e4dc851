"""The timeline as SVG: the findings, the loss, the rate and the heat map over one axis of steps.

Text and rules take `currentColor`, and the other colours suit both themes, so it needs no style sheet.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from html import escape
from itertools import groupby

import numpy as np

from framework.diagnostics.diagnostic import Diagnostic
from framework.diagnostics.text import printable
from framework.ir.words import count, number_text
from framework.probe.records import ABSENT, FROZEN
from framework.timeline.series import MEASURES, UNMEASURED, OptimizerCurves, Series

WIDTH, LEFT, PLOT, COLUMNS = 860, 150, 640, 160
LOSS_HEIGHT, RATE_HEIGHT, ROW, GAP, LETTER = 54, 20, 12, 7, 5.6
MOST_LINES, MOST_MARKERS = 3, 8
_LINES = ("#2f7fe8", "#1f9d74", "#b062cf")
_OTHER, _ERROR, _WARNING, _GREY = "#e07b1a", "#d9342b", "#b87400", "#8a93a0"
_RAMP = ("#2c2f7a", "#2f559c", "#2b7aa6", "#279c9c", "#45b97f", "#8ccd5a", "#d3dc48", "#fbe84a")
_PATTERNS = {
    "absent": ("no gradient", f'<path d="M0 12L6 6M0 6L6 0" stroke="{_GREY}" stroke-width="1.2"/>'),
    "zero": ("zero", f'<circle cx="3" cy="5.5" r="1.9" fill="none" stroke="{_GREY}" stroke-width="1.1"/>'),
    "nan": ("NaN or ∞", f'<rect width="6" height="12" fill="{_ERROR}"/><path d="M1 3l4 5M5 3l-4 5" stroke="#fff"/>'),
    "frozen": ("frozen", f'<path d="M0 5.5H6" stroke="{_GREY}"/>'),
}

_number = partial(number_text, digits=3)

Points = Sequence[tuple[int, float]]


@dataclass(frozen=True)
class Overlay:
    """Another run, whose curves are laid over this one's."""

    name: str
    series: Series
    findings: Sequence[Diagnostic]
    parts_at: int | None


class TimelinePicture:
    """`findings` are a report's diagnostics; a marker carries its finding's place among them.

    `step` is a place on the series' axis. `elsewhere` are the findings that only other ranks have.
    """

    def __init__(
        self, series: Series, findings: Sequence[Diagnostic], measure: str, step: int | None, overlay: Overlay | None,
        elsewhere: Sequence[Diagnostic] = (),
    ) -> None:  # fmt: skip
        self._series, self._measure, self._step, self._overlay = series, measure, step, overlay
        self.last_step = max(series.last_step, overlay.series.last_step if overlay else 1)
        self._y = 2.0
        markers = [*self._markers(findings, elsewhere)]
        key = [*self._key()]
        top = self._y
        header = series.rank.tables.header
        body = [
            *self._chart(
                f"rank {header.rank}'s loss" if header.ranks > 1 else "loss", LOSS_HEIGHT, lambda line: line.loss
            )
        ]
        body += [*self._chart("learning rate", RATE_HEIGHT, lambda line: line.rate), *self._heat_map()]
        begins = [(series.axis.place_of_finding(each), each) for each in _marked(findings) if each not in elsewhere]
        rules = [_rule(self._x(place), top, self._y, _tone(each), "2 2") for place, each in begins]
        if overlay and overlay.parts_at:
            rules.append(_rule(self._x(overlay.parts_at), top, self._y, _OTHER, "5 2"))
        rules += [_rule(self._x(step), top, self._y + 3, "currentColor", "none")] if step else []
        self._parts = [*key, *body, *rules, *markers, *self._axis(), *self._legend()]
        self.height = math.ceil(self._y)

    def group(self) -> str:
        tiles = "".join(
            f'<pattern id="{self._measure}-{name}" width="6" height="{ROW}" patternUnits="userSpaceOnUse">'
            f"{shapes}</pattern>"
            for name, (_, shapes) in _PATTERNS.items()
        )
        font = 'font-family="Source Sans, Helvetica, Arial, sans-serif" font-size="11"'
        return f"<g {font}><defs>{tiles}</defs>{''.join(self._parts)}</g>"

    def svg(self) -> str:
        return (
            f'<svg xmlns="http://www.w3.org/2000/svg" class="timeline-picture" viewBox="0 0 {WIDTH} {self.height}" '
            f'data-left="{LEFT}" data-plot="{PLOT}" data-steps="{self.last_step}">{self.group()}</svg>'
        )

    def _x(self, step: float) -> float:
        return LEFT + PLOT * (min(step, self.last_step) - 0.5) / self.last_step

    def _markers(self, findings: Sequence[Diagnostic], elsewhere: Sequence[Diagnostic]) -> Iterator[str]:
        """Each on the first line on which it has room."""
        axis, tables, marks = self._series.axis, self._series.rank.tables, []
        for each in _marked(findings):
            text = f"{'✖' if each.severity == 'error' else '▲'} {each.code}"
            text += f" on rank {each.rank}" * (each in elsewhere)
            link = f' data-finding="{findings.index(each)}" role="button" tabindex="0"'
            marks.append((axis.place_of_finding(each), text, _tone(each), link))
        for failure in tables.failures[:1] if tables.header.ending == "failed" else ():
            marks.append((axis.end_of(failure.step), f"✖ {failure.type[:40]} ends the run", _ERROR, ""))
        if overlay := self._overlay:
            marks += [
                (overlay.series.axis.place_of_finding(each), f"△ {each.code} (the other run)", _OTHER, "")
                for each in _marked(overlay.findings)
            ]
            marks += [(overlay.parts_at, "◆ they part", _OTHER, "")] if overlay.parts_at else []
        taken: list[list[tuple[float, float]]] = []
        for step, text, colour, link in marks:
            sign, _, words = text.partition(" ")
            x, length = self._x(step), len(text) * LETTER * 1.1 + 12
            flipped = x + length > WIDTH
            start, end = (x - length, x + 6) if flipped else (x - 6, x + length)
            line = next((n for n, spans in enumerate(taken) if all(end < a or b < start for a, b in spans)), len(taken))
            taken += [[]] * (line == len(taken))
            taken[line] = [*taken[line], (start, end)]
            y = self._y + 13 * line + 10
            label = _text(
                words, x + (-9 if flipped else 9), y, "end" if flipped else "start", colour, 'font-weight="600"'
            )
            hit = f'<rect x="{start:.1f}" y="{y - 11}" width="{end - start:.1f}" height="13" fill-opacity="0"/>'
            yield f"<g{link}>{hit}{_sign(sign, x, y - 4, colour)}{label}</g>"
        self._y += 13 * max(len(taken), 1) + 2  # a first finding in a live run moves nothing

    def _key(self) -> Iterator[str]:
        """Whose the curves are, right above them."""
        lines, overlay = self._series.lines, self._overlay
        curves = [(line.name, colour, "none") for line, colour in zip(lines, _LINES, strict=False)]
        if overlay:
            unit = overlay.series.axis.unit
            curves.append((overlay.name[:40] + f", by {unit}" * (unit != self._series.axis.unit), _OTHER, "4 2"))
        entries = [
            (f'<path d="M0 6h16" stroke="{colour}" stroke-width="2" stroke-dasharray="{dashes}"/>', 16, name[:60])
            for name, colour, dashes in curves
        ]
        if (hidden := len(lines) - MOST_LINES) > 0:
            entries.append(("", 0, f"and {count(hidden, 'optimizer')} not drawn"))
        if any(line.rate for line in lines):
            whose = "each" if len(lines) > 1 else "the"
            entries.append(("", 0, f"rate: the highest of {whose} optimizer's parameter groups"))
        yield from self._entries(entries, LEFT)

    def _chart(self, title: str, height: int, points_of: Callable[[OptimizerCurves], Points]) -> Iterator[str]:
        curves = [(points_of(line), colour, "none") for line, colour in zip(self._series.lines, _LINES, strict=False)]
        others = self._overlay.series.lines[:MOST_LINES] if self._overlay else []
        curves += [(points_of(line), _OTHER, "4 2") for line in others]
        if not any(points for points, _, _ in curves):
            return
        top, finite = self._y, [value for points, _, _ in curves for _, value in points if math.isfinite(value)]
        low, high = min(finite, default=0), max(finite, default=0)
        is_log = low > 0 and high > 100 * low and height > RATE_HEIGHT
        scale: Callable[[float], float] = math.log if is_log else lambda value: value / 2  # halved, against overflow

        def y(value: float) -> float:
            share = (scale(value) - scale(low)) / (scale(high) - scale(low)) if scale(high) > scale(low) else 0.5
            return top + 2 + (height - 4) * (1 - share)

        yield f'<rect x="{LEFT}" y="{top}" width="{PLOT}" height="{height}" fill="{_GREY}" fill-opacity="0.1"/>'
        yield _text(title + ", log" * is_log, 0, top + height / 2 + 4, more='font-weight="600"')
        ends = [(high, top + 8), (low, top + height)] if low < high else [(low, top + height / 2 + 4)]
        yield from (_text(_number(value), LEFT - 5, at, "end", _GREY, 'font-size="10"') for value, at in ends if finite)
        for points, colour, dashes in reversed(curves):
            stroke = f'stroke="{colour}" stroke-width="1.3" stroke-linecap="round" stroke-linejoin="round"'
            yield f'<path class="curve" d="{self._path(points, y)}" fill="none" {stroke} stroke-dasharray="{dashes}"/>'
            broken = {round(self._x(step) / 8) * 8 for step, value in points if not math.isfinite(value)}
            crosses = "".join(f"M{x - 2} {top + 2}l4 4m0-4l-4 4" for x in sorted(broken))
            yield f'<path d="{crosses}" stroke="{_ERROR if colour in _LINES else colour}" stroke-width="1.3"/>' * bool(
                broken
            )
        now = [(values[self._step], colour) for points, colour, _ in curves if self._step in (values := dict(points))]
        for number, (value, colour) in enumerate(now[: height // 10]):
            yield _text(_number(value), LEFT + PLOT + 6, top + 9 + 11 * number, colour=colour)
        self._y += height + GAP / 2

    def _path(self, points: Points, y: Callable[[float], float]) -> str:
        """The first, lowest, highest and last point of each pixel, so that no spike is lost."""
        path = []
        for is_finite, stretch in groupby(points, lambda point: math.isfinite(point[1])):
            corners = []
            for x, held in groupby(stretch if is_finite else (), lambda point: round(self._x(point[0]))):
                values = [value for _, value in held]
                corners += [
                    f"{x} {y(each):.1f}" for each in dict.fromkeys((values[0], min(values), max(values), values[-1]))
                ]
            path += [f"M{'L'.join(corners)}h0"] if corners else []
        return "".join(path)

    def _heat_map(self) -> Iterator[str]:
        series, columns = self._series, min(COLUMNS, self.last_step)
        cells, width = series.cells(self._measure, columns, self.last_step), PLOT / columns
        sizes = cells[cells > 0]
        self._range = (float(sizes.min()), float(sizes.max())) if sizes.size else None
        now = series.at(self._measure, self._step or 0)
        boxes: dict[str, list[str]] = {}
        parts = []
        for number, row in enumerate(series.rows):
            y, column = number * ROW, 0
            for fill, run in groupby(map(self._fill, cells[number].tolist())):
                length = len([*run])
                boxes.setdefault(fill, []).append(
                    f"M{column * width:.1f} {y}h{length * width + 0.3:.1f}v{ROW - 1}H{column * width:.1f}z"
                )
                column += length
            parts.append(f"<g><title>{escape(printable(row.title))}</title>{_text(row.label, -5, y + 9, 'end')}</g>")
            parts.append(_text(_cell_text(now[number]), PLOT + 6, y + 9))
        self._fills = boxes.keys() - {"none"}
        parts += [f'<path class="cells" d="{"".join(boxes[fill])}" fill="{fill}"/>' for fill in sorted(self._fills)]
        if not series.rows:
            parts.append(_text("No update has been measured.", 0, 9, colour=_GREY))
        yield f'<g transform="translate({LEFT} {self._y + 1})">{"".join(parts)}</g>'
        self._y += max(len(series.rows), 1) * ROW + 1

    def _fill(self, value: float) -> str:
        if value == UNMEASURED:
            return "none"
        if not value > 0 or self._range is None:
            return f"url(#{self._measure}-{ {ABSENT: 'absent', FROZEN: 'frozen', 0: 'zero'}.get(value, 'nan') })"
        low, high = map(math.log, self._range)
        return _RAMP[min(int((math.log(value) - low) / (high - low or 1) * len(_RAMP)), len(_RAMP) - 1)]

    def _axis(self) -> Iterator[str]:
        unit = 10 ** max(math.floor(math.log10(self.last_step / 4)), 0)
        stride = next(each * unit for each in (1, 2, 5, 10) if self.last_step / (each * unit) <= 9)
        yield _text(self._series.axis.unit, LEFT - 14, self._y + 11, "end", _GREY)
        for step in sorted({1, *range(stride, self.last_step + 1, stride)}):
            yield _text(f"{step:,}", self._x(step), self._y + 11, "middle", _GREY)
        self._y += 15

    def _legend(self) -> Iterator[str]:
        entries = []
        if self._range:
            ramp = "".join(f'<rect x="{6 * n}" width="6" height="11" fill="{fill}"/>' for n, fill in enumerate(_RAMP))
            low, high = map(_number, self._range)
            entries.append((ramp, 6 * len(_RAMP), f"{MEASURES[self._measure].lower()}, {low} to {high}"))
        for name, (meaning, _) in _PATTERNS.items():
            fill = f"url(#{self._measure}-{name})"
            entries += [(f'<rect width="18" height="11" fill="{fill}"/>', 18, meaning)] * (
                name != "frozen" or fill in self._fills
            )
        yield from self._entries(entries, 0)

    def _entries(self, entries: Sequence[tuple[str, int, str]], left: float) -> Iterator[str]:
        """Each is a mark, its width and its meaning."""
        x, y = left, self._y + 1
        for mark, width, meaning in entries:
            length = width + len(meaning) * LETTER + 14
            if x + length > WIDTH:
                x, y = left, y + 14
            yield f'<g transform="translate({x:.0f} {y})">{mark}{_text(meaning, width + 4, 9.5)}</g>'
            x += length
        self._y = y + 13


def _marked(findings: Sequence[Diagnostic]) -> list[Diagnostic]:
    return [each for each in findings if each.severity != "note" and each.step][:MOST_MARKERS]


def _tone(finding: Diagnostic) -> str:
    return _ERROR if finding.severity == "error" else _WARNING


def _sign(sign: str, x: float, y: float, colour: str) -> str:
    """Drawn, since a program that renders the file may lack a font with these."""
    outline = {"✖": "M-4-4L4 4M4-4L-4 4", "◆": "M0-4L4 0L0 4L-4 0z"}.get(sign, "M0-4L4 4H-4z")
    fill = "none" if sign == "△" else colour
    return (
        f'<path transform="translate({x:.1f} {y})" d="{outline}" fill="{fill}" stroke="{colour}" stroke-width="1.8"/>'
    )


def _rule(x: float, top: float, bottom: float, colour: str, dashes: str) -> str:
    return f'<path d="M{x:.1f} {top}V{bottom}" stroke="{colour}" stroke-width="1.2" stroke-dasharray="{dashes}"/>'


def _text(text: str, x: float, y: float, anchor: str = "start", colour: str = "currentColor", more: str = "") -> str:
    place = f'x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}"'
    return f'<text {place} style="fill:{colour}" {more}>{escape(printable(text))}</text>'


def _cell_text(value: np.float64) -> str:
    return {UNMEASURED: "", ABSENT: "none", FROZEN: "frozen"}.get(float(value), _number(value))
