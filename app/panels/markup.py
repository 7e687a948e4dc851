"""HTML for the panels. Streamlit renders markdown in nearly every label, so text from a program goes only here."""

from __future__ import annotations

import html
from collections.abc import Iterable, Sequence
from pathlib import Path

import streamlit as st

from framework.workbench import printable

# A sign beside each colour, for those who cannot tell the colours apart.
SIGNS = {"error": "✖", "bad": "✖", "warning": "▲", "note": "ℹ", "good": "✔", "neutral": "•"}


class Html(str):
    """Markup that is safe as it stands. Any other string is text."""


def escape(content: object) -> Html:
    return content if isinstance(content, Html) else Html(html.escape(printable(str(content))))


def tag(name: str, *content: object, style: str = "") -> Html:
    """`style` names classes of style.css, without their prefix."""
    classes = " ".join(f"sg-{each}" for each in style.split())
    opening = f'{name} class="{classes}"' if classes else name
    return Html(f"<{opening}>{''.join(map(escape, content))}</{name}>")


def paragraph(*content: object, style: str = "") -> Html:
    return tag("p", *content, style=style)


def hint(*content: object) -> Html:
    return paragraph(*content, style="hint")


def heading(text: str) -> Html:
    return tag("h3", text)


def signed(kind: str, *content: object) -> Html:
    return paragraph(tag("span", SIGNS[kind], " ", style=f"sign {kind}"), *content)


def box(kind: str, *content: object) -> Html:
    return tag("div", *content, style=f"box {kind}")


def folded(summary: str, *content: object) -> Html:
    """Opens in the browser, without a round trip."""
    return tag("details", tag("summary", summary), *content)


def table(header: Sequence[str], rows: Iterable[Sequence[object]], style: str = "") -> Html:
    body = (tag("tr", *(tag("td", cell) for cell in row)) for row in rows)
    return tag(
        "table", tag("thead", tag("tr", *(tag("th", cell) for cell in header))), tag("tbody", *body), style=style
    )


def show(*content: object, style: str = "") -> None:
    st.html(tag("div", *content, style=f"text {style}"))


def label(name: object) -> str:
    """For the options of a select box, which are plain text but must be valid Unicode."""
    return printable(str(name))


def script(name: str) -> str:
    """A component's script from this folder, after the function with which it builds its elements."""
    return "\n".join(Path(__file__).with_name(each).read_text(encoding="utf-8") for each in ("make.js", name))
