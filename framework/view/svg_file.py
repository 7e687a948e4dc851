"""The view as an SVG file that stands by itself, with its legend."""

from __future__ import annotations

import re
from collections.abc import Sequence

from framework.view import assets, svg
from framework.view.captions import SMALL_CHAR, Side
from framework.view.viewer import Viewer

_TITLES = {"forward": "Forward pass", "grad": "Backward pass"}
MARGIN, TOP, LINE = 30, 44, 22


def svg_file(viewer: Viewer, sides: Sequence[Side]) -> str:
    captions, layout = viewer.placed()
    parts, x, bottom = [], float(MARGIN), 0.0
    for side in sides:
        area = svg.extent(layout, side)
        parts.append(svg.text(_TITLES[side], x + 20, 28, "title"))
        shift = f"translate({x - area.x:.1f} {TOP - area.y:.1f})"
        parts.append(f'<g transform="{shift}">{svg.side_svg(captions, layout, side)}</g>')
        x, bottom = x + area.width + 3 * MARGIN, max(bottom, TOP + area.height)
    width, x, y = max(x, 400), MARGIN, bottom + LINE
    for mark, meaning in svg.legend_entries():
        length = len(meaning) * SMALL_CHAR + 40
        if x + length > width:
            x, y = MARGIN, y + LINE
        parts.append(f'<g transform="translate({x:.1f} {y:.1f})">{mark}{svg.text(meaning, 14, 4, "small")}</g>')
        x += length
    size = f'width="{width:.0f}" height="{y + LINE:.0f}"'
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" class="picture" {size} viewBox="0 0 {width:.0f} {y + LINE:.0f}">\n'
        f'<style>{_light_styles()}</style>\n<rect class="paper" {size}/>\n' + "\n".join(parts) + "\n</svg>\n"
    )


def _light_styles() -> str:
    """Drawing programs know no CSS variables, so the light theme's values are written in."""
    light = dict(re.findall(r"(--[\w-]+): ([^;]+);", assets.read("colours.css").partition("}")[0]))
    return re.sub(r"var\((--[\w-]+)\)", lambda match: light[match[1]], assets.read("picture.css"))
