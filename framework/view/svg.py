"""A laid-out scene as SVG. Colours and line styles come from assets/picture.css, by class."""

from __future__ import annotations

import math
from html import escape

from framework.ir import GradState
from framework.view import spelling
from framework.view.captions import HEAD, ROW, SMALL_CHAR, Caption, Captions, Row, Side
from framework.view.cards import Group, Item
from framework.view.gauges import Gauge
from framework.view.layout import Layout, Point, Rect

TRACK = 72  # the length of a gauge
_SWITCH = (
    '<rect class="reach" x="-17" y="-10" width="34" height="20"/>'
    '<rect class="track" x="-12" y="-6.5" width="24" height="13" rx="6.5"/>'
)
SWITCH_OFF = f'{_SWITCH}<circle class="knob" cx="-5.5" r="4.5"/>'
SWITCH_ON = f'{_SWITCH}<rect class="knob" x="1.5" y="-4" width="8" height="8" rx="1.5"/>'
# Each state has an outline of its own, so that none depends on colour or on a font.
GLYPHS = {
    GradState.HAS_GRAD_MAKER: '<circle r="7"/><path d="M-3.2 0.2l2.2 2.3 4.2-4.8"/>',
    GradState.ZERO: '<path class="plate" d="M0-8.5L8.5 0 0 8.5-8.5 0z"/><ellipse rx="2.1" ry="3.3"/>',
    GradState.NON_DIFFERENTIABLE: '<rect x="-7" y="-7" width="14" height="14" rx="2"/><path d="M-4 3h4v-6h4"/>',
    GradState.MISSING: '<path class="plate" d="M-3.3-8h6.6L8-3.3v6.6L3.3 8h-6.6L-8 3.3v-6.6z"/>'
    '<path d="M-3-3l6 6M3-3l-6 6"/>',
    GradState.STOPPED: '<rect x="-9.5" y="-5.5" width="19" height="11" rx="5.5"/>'
    '<rect class="stop" x="0.5" y="-3" width="6" height="6" rx="1"/>',
}


def glyph(state: GradState, x: float, y: float) -> str:
    place = f'transform="translate({x:g} {y:g})"'
    return f'<g class="glyph is-{spelling.STATE_CLASS[state]}" {place}><title>{state.value}</title>{GLYPHS[state]}</g>'


def switch(stopped: bool, x: float, y: float) -> str:
    title = f"<title>stop_gradient is {stopped}</title>"
    shapes = SWITCH_ON if stopped else SWITCH_OFF
    return f'<g class="switch{" on" * stopped}" transform="translate({x:.1f} {y:g})">{title}{shapes}</g>'


def alert(x: float, y: float) -> str:
    shapes = '<path class="plate" d="M0-7L7.5 6h-15z"/><path d="M0-2.5v3.5M0 3.6v0.2"/>'
    return f'<g class="alert" transform="translate({x:g} {y:g})"><title>parameter in a finding</title>{shapes}</g>'


def pointer(x: float, y: float) -> str:
    return f'<path class="pointer" d="M{x:g} {y:g}l-11-7v14z"/>'


def outer_border(x: float, y: float, width: float, height: float, radius: float) -> str:
    return _rect("outer", x - 3.5, y - 3.5, width + 7, height + 7, radius + 3)


def bar(share: float, x: float, y: float, length: float) -> str:
    """Even the smallest norm leaves a stub, and a longer bar is darker too."""
    filled = _rect("level", x, y - 1.7, 3 + (length - 3) * share, 3.4, 1.7)
    return f'{_rect("scale", x, y - 1.7, length, 3.4, 1.7)}<g fill-opacity="{min(1, 0.35 + share):.2f}">{filled}</g>'


def gauge(shown: Gauge | None, bottom: float, middle: float, right: float) -> str:
    """A bar along the bottom of a row or a group. What a log scale cannot show is spelled out on its right edge."""
    if shown is None:
        return ""
    if shown.kind == "norm":
        return f'<g class="gauge"><title>{shown}</title>{bar(shown.share, 10, bottom, TRACK)}</g>'
    kind, width = ("is-nothing", 14) if shown.kind == "0" else ("is-broken", 26)
    plate, word = _rect("", right, middle - 7, width, 14, 3), text(shown.kind, right + width / 2, middle + 3.7, "")
    return f'<g class="gauge {kind}"><title>{shown}</title>{plate}{word}</g>'


def side_svg(captions: Captions, layout: Layout, side: Side) -> str:
    """One side's shapes, to go inside an <svg>."""
    scene, grad = captions.scene, side == "grad"
    parts = [_frame(frame, layout.rects[frame]) for frame in scene.frames if grad or not frame.stored]
    for edge in captions.edges(side):
        classes, points = captions.edge_classes(edge), layout.curves[edge]
        upward = grad and not edge.head.stored
        arrow = "" if upward and "flows" not in classes else _arrow(points[::-1] if upward else points)
        ends = f'data-tail="{edge.tail.id}" data-head="{edge.head.id}"'
        line = f'<path d="{_path(points)}"/>'
        glow = f'<path class="glow" d="{_path(points)}"/>' if "lit" in classes else ""
        parts.append(f'<g class="edge {" ".join(classes)}" {ends}>{glow}{line}{arrow}</g>')
    parts += [_heading(frame, layout.rects[frame]) for frame in scene.frames if grad or not frame.stored]
    # A label goes to the left where every edge leaves to the right.
    leftward = {edge.tail for edge, points in layout.curves.items() if points[3][0] < points[0][0] + 20}
    for box in captions.boxes(side):
        flipped = bool(scene.leaving[box]) and box not in leftward
        parts.append(_box(box, captions.caption(box, side), layout.rects[box], flipped))
    return f'<g class="side {side}-side">{"".join(parts)}</g>'


def extent(layout: Layout, side: Side) -> Rect:
    """What one side covers, with room for the labels and tags that stick out of its boxes."""
    rects = [rect for item, rect in layout.rects.items() if side == "grad" or not item.stored] or [Rect(0, 0, 0, 0)]
    curves = [points for edge, points in layout.curves.items() if side == "grad" or not edge.head.stored]
    xs = [x for rect in rects for x in (rect.x, rect.x + rect.width)] + [x for points in curves for x, _ in points]
    top, bottom = min(rect.y for rect in rects) - 12, max(rect.y + rect.height for rect in rects) + 26
    return Rect(min(xs) - 20, top, max(xs) - min(xs) + 40, bottom - top)


def text(content: str, x: float, y: float, classes: str) -> str:
    return f'<text class="{classes}" x="{x:.1f}" y="{y:.1f}">{escape(content, quote=False)}</text>'


def _rect(classes: str, x: float, y: float, width: float, height: float, radius: float = 0) -> str:
    return f'<rect class="{classes}" x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height:.1f}" rx="{radius}"/>'


def _frame(group: Group, rect: Rect) -> str:
    plate = _rect("plate", rect.x, rect.y, rect.width, rect.height, 10)
    return f'<g class="frame{" block" * bool(group.owner)}" data-frame="{group.id}">{plate}</g>'


def _heading(group: Group, rect: Rect) -> str:
    title = spelling.clipped(group.title)
    return (
        f'<g class="heading" data-close="{group.id}" transform="translate({rect.x:.1f} {rect.y:.1f})">'
        f"<title>Close {escape(spelling.legible(group.title))}</title>{_rect('reach', 0, 0, rect.width, 26)}"
        f"{_sign(16, 15, opened=True)}{text(title, 29, 19.5, 'name')}</g>"
    )


def _sign(x: float, y: float, opened: bool) -> str:
    bars = "M-3.5 0h7" if opened else "M-3.5 0h7M0-3.5v7"
    return (
        f'<g class="sign" transform="translate({x:.1f} {y})">{_rect("plate", -8, -8, 16, 16, 4)}<path d="{bars}"/></g>'
    )


def _box(box: Item, caption: Caption, rect: Rect, flipped: bool) -> str:
    width, height = rect.width, rect.height
    if isinstance(box, Group):
        parts = [_rect("stack", 6, 5, width, height - 10, 7), _rect("plate", 0, 0, width, height, 8)]
        parts += [
            text(caption.title, 30 if caption.states else 10, 20, "title"),
            text(caption.note, 10, 36, "small"),
            _sign(width - 16, 15, False),
        ]
        parts += [glyph(state, 16, 15) for state in caption.states[:1]]
        parts += [glyph(state, width - 16 - 20 * place, 34) for place, state in enumerate(caption.states[1:])]
        parts += [gauge(caption.gauge, height - 3.5, 32, width - 4), alert(-1, 32) * ("starved" in caption.classes)]
    elif box.op is None:
        parts = [_rect("plate", 0, 0, width, height, height / 2), text(caption.title, 11, 17.5, "small")]
        parts.append(_row(caption.below[0], 3, width - 2, indent=17 + len(caption.title) * SMALL_CHAR))
    else:
        top = ROW * len(caption.above)
        parts = [_rect("plate", 0, 0, width, height, 7), _rect("band", 2, top + 2, width - 4, HEAD - 3, 5)]
        parts.append(text(caption.title, 28 if caption.states else 10, top + 18, "title"))
        parts += [glyph(state, 15, top + 13.5) for state in caption.states]
        parts += [_row(row, 1 + ROW * number, width, "weight") for number, row in enumerate(caption.above)]
        parts += [_row(row, top + HEAD - 1 + ROW * number, width) for number, row in enumerate(caption.below)]
    parts.insert(0, _rect("halo", -4, -4, width + 8, height + 8, 17 if "leaf" in caption.classes else 11))
    if "error" in caption.classes:
        parts.insert(1, outer_border(0, 0, width, height, height / 2 if "leaf" in caption.classes else 7))
    if "current" in caption.classes:
        parts.append(pointer(-8, height / 2))
    if caption.label and flipped and not caption.pill:
        parts.append(text(caption.label, width / 2 - 9, height + 17, "label flipped"))
    elif caption.label:
        parts.append(text(caption.label, width / 2 + 9, height + 17, "label"))
    if caption.pill:
        parts.append(_badge("pill", caption.pill, width / 2 - 9, height + 5))
    if caption.tag:
        parts.append(_badge("tag", caption.tag, max(width + 14, width / 2 + 22 + len(caption.tag) * 6.1), -12))
    place = f'transform="translate({rect.x:.1f} {rect.y:.1f})"'
    return f'<g class="box {" ".join(caption.classes)}" data-id="{box.id}" {place}>{"".join(parts)}</g>'


def _row(row: Row, y: float, width: float, kind: str = "", indent: float = 10) -> str:
    # The name goes back to Python with a toggle, so it is in hex: XML would change its white space.
    key = row.name.encode("utf-16-be", "surrogatepass").hex()
    classes = " ".join(filter(None, ["row", kind, *row.classes]))
    return (
        f'<g class="{classes}" data-var="{key}"><title>{escape(spelling.legible(row.name))}</title>'
        f"{_rect('reach', 0, y, width, ROW)}{text(spelling.clipped(row.text), indent, y + 14, 'name')}"
        f"{switch(row.stopped, width - 19, y + 10.5)}{gauge(row.gauge, y + ROW - 1.5, y + 10.5, width - 3)}"
        f"{alert(-1, y + 10.5) if 'starved' in row.classes else ''}</g>"
    )


def _badge(kind: str, content: str, right: float, y: float) -> str:
    width = len(content) * 6.1 + 14
    plate, words_on_it = _rect("", right - width, y, width, 16, 8), text(content, right - width / 2, y + 11.8, "")
    return f'<g class="{kind}">{plate}{words_on_it}</g>'


def _path(points: list[Point]) -> str:
    first, *rest = (f"{x:.1f} {y:.1f}" for x, y in points)
    return f"M{first}C{' '.join(rest)}"


def _arrow(points: list[Point]) -> str:
    x, y = points[-1]
    before = next((point for point in reversed(points) if math.dist(point, (x, y)) > 4), (x, y - 1))
    angle = math.degrees(math.atan2(y - before[1], x - before[0]))
    return f'<polygon points="1,0 -8,-4 -8,4" transform="translate({x:.1f} {y:.1f}) rotate({angle:.0f})"/>'
