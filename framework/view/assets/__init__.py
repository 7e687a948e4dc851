"""The canvas's script and styles, the same in the app and in an exported page."""

from __future__ import annotations

import json
import re
from functools import cache
from importlib.resources import files

from framework.ir import grad_var_name
from framework.view import legend
from framework.view.spelling import STATE_CLASS
from framework.view.svg import GLYPHS


def read(*names: str) -> str:
    return "\n".join(files(__name__).joinpath(name).read_text(encoding="utf-8") for name in names)


@cache
def script(host: str) -> str:
    """The canvas, then `host`, the file that connects it to the app or to the page."""
    marks = {"legend": legend.ENTRIES, "glyphs": {STATE_CLASS[state]: shapes for state, shapes in GLYPHS.items()}}
    parts = read("elements.js", "camera.js", "inspector.js", "dock.js", "search.js", "chrome.js", "canvas.js", host)
    return f"const MARKS = {json.dumps(marks)}, GRADIENT_SUFFIX = {json.dumps(grad_var_name(''))};\n{parts}"


@cache
def light_theme() -> dict[str, str]:
    """Its colours and fonts, by the names of their CSS variables."""
    return dict(re.findall(r"(--[\w-]+): ([^;]+);", read("colours.css").partition("}")[0]))


@cache
def styles() -> str:
    return read("colours.css", "picture.css", "canvas.css")
