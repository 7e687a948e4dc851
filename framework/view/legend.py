"""What each mark means, and which of them a view uses."""

from __future__ import annotations

from collections.abc import Iterable

from framework.ir import GradState
from framework.view import svg
from framework.view.captions import Captions, Side
from framework.view.gauges import HIGHEST, LOWEST, Gauge
from framework.view.spelling import STATE_CLASS


def _box(classes: str, more: str = "") -> str:
    halo = '<rect class="halo" x="-12" y="-9" width="24" height="18" rx="6"/>'
    return f'<g class="box {classes}">{halo}<rect class="plate" x="-8" y="-5" width="16" height="10" rx="3"/>{more}</g>'


def _edge(classes: str) -> str:
    return f'<g class="edge {classes}"><path d="M-11 0h22"/></g>'


_TAG = '<g class="tag"><rect x="0" y="-9" width="12" height="6" rx="3"/></g>'
# Each mark, drawn around the origin, and its words. What is wrong comes first, since a narrow legend scrolls.
ENTRIES: dict[str, tuple[str, str]] = {
    "error": (_box("error", svg.outer_border(-8, -5, 16, 10, 3)), "an error blames it"),
    "warning": (_box("warning", _TAG), "a warning blames it"),
    "note": (_box("note", _TAG), "a note points at it"),
    "starved": (svg.alert(0, 0), "parameter in a finding"),
    "lit": (_box("lit"), "on the chosen path"),
    "current": (svg.pointer(5, 0), "this step"),
    "NaN": (svg.gauge(Gauge("NaN", 0), 0, 0, -13), "NaN in the gradient"),
    "Inf": (svg.gauge(Gauge("Inf", 0), 0, 0, -13), "infinite gradient"),
    "0": (svg.gauge(Gauge("0", 0), 0, 0, -7), "gradient measured as 0"),
    "missing": (svg.glyph(GradState.MISSING, 0, 0), GradState.MISSING.value),
    "unmet": (f'<g class="unmet">{svg.glyph(GradState.MISSING, 0, 0)}</g>', "grad maker missing, not reached"),
    **{
        STATE_CLASS[state]: (svg.glyph(state, 0, 0), state.value)
        for state in (GradState.ZERO, GradState.NON_DIFFERENTIABLE, GradState.STOPPED, GradState.HAS_GRAD_MAKER)
    },
    "norm": (svg.bar(0.6, -12, 0, 24), f"gradient norm, 1e{LOWEST} to 1e{HIGHEST} (log)"),
    "param": (_box("param"), "parameter"),
    "absent": (_box("absent"), "no grad op"),
    "edge-flows": (_edge("flows"), "gradient flows"),
    "edge-idle": (_edge("idle"), "none flows"),
    "edge-stopped": (_edge("stopped"), "from a stopped variable"),
}


def marks_in_use(captions: Captions, sides: Iterable[Side]) -> list[str]:
    used: set[str] = set()
    for side in sides:
        for box in captions.boxes(side):
            caption = captions.caption(box, side)
            rows = [*caption.above, *caption.below]
            used.update(name for name in caption.classes if name != "missing" or "unmet" not in caption.classes)
            used.update("starved" for row in rows if "starved" in row.classes)
            used.update("stopped" for row in rows if row.stopped)
            used.update("param" for _ in caption.above)
            used.update(gauge.kind for gauge in (caption.gauge, *(row.gauge for row in rows)) if gauge)
        used.update(f"edge-{captions.edge_classes(edge)[0]}" for edge in captions.edges(side))
    return [name for name in ENTRIES if name in used]
