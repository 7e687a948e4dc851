"""The height of the browser's window, so that the graph fills it."""

from __future__ import annotations

import streamlit as st

_KEY = "window"
_ASSUMED = 768
# A report costs a run of the page, so a window that is near enough to what the server believes sends none.
_SCRIPT = """
export default function ({ data, setStateValue }) {
  let timer;
  const report = () => Math.abs(innerHeight - data) > 12 && setStateValue("height", innerHeight);
  const resized = () => { clearTimeout(timer); timer = setTimeout(report, 250); };
  addEventListener("resize", resized);
  report();
  return () => { clearTimeout(timer); removeEventListener("resize", resized); };
}
"""


def watch() -> None:
    probe = st.components.v2.component("stopgrad_window", js=_SCRIPT)
    probe(key=_KEY, data=_height(), on_height_change=lambda: None)


def height_below(pixels: int) -> int:
    return min(max(_height() - pixels, 420), 3000)


def _height() -> int:
    height = (st.session_state.get(_KEY) or {}).get("height")
    return height if isinstance(height, int) else _ASSUMED
