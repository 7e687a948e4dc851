"""The view as an SVG file that stands by itself, with its findings and its legend."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Sequence

from framework.timeline.picture import WIDTH as TIMELINE_WIDTH
from framework.view import assets, legend, svg
from framework.view.captions import NAME_CHAR, SIDE_TITLES, SMALL_CHAR, Side
from framework.view.headline import headline
from framework.view.viewer import Viewer

MARGIN, LINE, NARROWEST, LONGEST_LINE = 30, 22, 640, 130
_SPACED = {"name", "what-if", "error", "warning", "note"}
# Some programs try only the first font of a list, and fall back on one too wide for the cards.
_FONTS = {"--sans": "Arial, Helvetica, sans-serif", "--mono": "monospace"}


def svg_file(viewer: Viewer, sides: Sequence[Side]) -> str:
    captions, layout = viewer.placed()
    areas = {side: svg.extent(layout, side) for side in sides}
    drawn = sum(area.width + 3 * MARGIN for area in areas.values())
    width = max(drawn + 2 * MARGIN, TIMELINE_WIDTH + 2 * MARGIN if viewer.timeline else NARROWEST)
    parts, y, last = [], 10.0, ""
    for kind, line in headline(viewer, min(LONGEST_LINE, int((width - 2 * MARGIN) / (NAME_CHAR + 0.3)))):
        y += 18 + 7 * (kind in _SPACED and kind != last)
        parts.append(svg.text(line, MARGIN, y, f"headline is-{kind}"))
        last = kind
    if timeline := viewer.timeline:
        picture, ink = timeline.picture(), assets.light_theme()["--ink"]
        scale = min((width - 2 * MARGIN) / TIMELINE_WIDTH, 2)
        parts.append(
            f'<g color="{ink}" transform="translate({MARGIN} {y + 14}) scale({scale:.2f})">{picture.group()}</g>'
        )
        y += scale * picture.height + 14
        for sentence in (*timeline.calls_as_text(), *timeline.comparison(), timeline.about_graph()):
            for line in textwrap.wrap(sentence, LONGEST_LINE):
                y += 16
                parts.append(svg.text(line, MARGIN, y, "small"))
    parts.append(f'<path class="rule" d="M{MARGIN} {y + 14}H{width - MARGIN:.0f}"/>')
    x, top = (width - drawn) / 2 + MARGIN, y + 54
    for side, area in areas.items():
        parts.append(svg.text(SIDE_TITLES[side], x + 20, top - 14, "title"))
        shift = f"translate({x - area.x:.1f} {top - area.y:.1f})"
        parts.append(f'<g transform="{shift}">{svg.side_svg(captions, layout, side)}</g>')
        x += area.width + 3 * MARGIN
    x, y = MARGIN + 12, top + max(area.height for area in areas.values()) + LINE
    for mark, meaning in map(legend.ENTRIES.__getitem__, legend.marks_in_use(captions, sides)):
        length = len(meaning) * SMALL_CHAR + 44
        if x + length > width:
            x, y = MARGIN + 12, y + LINE
        parts.append(f'<g transform="translate({x:.1f} {y:.1f})">{mark}{svg.text(meaning, 18, 4, "small")}</g>')
        x += length
    size = f'width="{width:.0f}" height="{y + LINE:.0f}"'
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" class="picture" {size} viewBox="0 0 {width:.0f} {y + LINE:.0f}">\n'
        f'<style>{_light_styles()}</style>\n<rect class="paper" {size}/>\n' + "\n".join(parts) + "\n</svg>\n"
    )


def _light_styles() -> str:
    """Drawing programs know no CSS variables, so the light theme's values are written in."""
    light = assets.light_theme() | _FONTS
    return re.sub(r"var\((--[\w-]+)\)", lambda match: light[match[1]], assets.read("picture.css"))
