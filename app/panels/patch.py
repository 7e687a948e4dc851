"""The edit to the user's source that goes with a finding. The app shows it, and never runs it."""

from __future__ import annotations

import streamlit as st

from framework.workbench import Patch, Workbench, watched
from panels import markup, session
from panels.markup import tag

_STYLES = {"+": "added", "-": "removed"}


def show(bench: Workbench, index: int, patch: Patch) -> None:
    kind, verdict = ("good", "Edit, tried") if patch.tried else ("neutral", "Edit, not tried")
    lines = [tag("span", line, "\n", style=_STYLES.get(line[:1], "")) for line in patch.brief]
    proof = patch.tried or "To try it on a copy, run: " + (patch.command or "stopgrad fix SCRIPT.py")
    title = markup.signed(kind, tag("b", verdict, ": "), patch.title)
    markup.show(markup.box(kind, title, tag("pre", *lines), *map(markup.hint, proof.splitlines())), style="patch")
    with st.container(horizontal=True, gap="xsmall"):
        st.download_button("Download the diff", patch.content, "fix.patch", key=f"diff-{index}", on_click="ignore")
        if patch.tried and watched.has_patched_run(bench):
            opening = session.guarded(lambda: session.open_bench(watched.patched_run(bench)))
            st.button("Open the patched run", key=f"patched-{index}", on_click=opening)
