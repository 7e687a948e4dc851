"""Every registered op, and a comparison of the default grad maker's users with a spec file."""

from __future__ import annotations

import streamlit as st

from framework import FormatError
from framework.workbench import op_rows, spec
from panels import markup

_COLUMNS = ("op", "gradient", "inputs", "outputs", "attributes", "also spelled", "family")


def button() -> None:
    """The session remembers that the dialog is open, since a run that ends would otherwise close it."""
    if st.button("Op registry") or st.session_state.get("registry"):
        st.session_state.registry = True
        _dialog()


@st.dialog("Op registry", width="large", on_dismiss=lambda: st.session_state.update(registry=False))
def _dialog() -> None:
    rows = op_rows()
    search, comparison = st.columns(2, gap="medium")
    with search:
        st.caption(
            f"{len(rows)} ops, of which {len(spec.default_grad_ops())} use the default grad maker. It keeps every "
            "input and output alive, so a spec file lists those ops and CI compares it with the registry."
        )
        wanted = st.text_input("Search", placeholder="An op, a family, or such as: default, missing").lower()
        st.download_button("Download the current spec", spec.spec_text(), "default_grad_ops.spec", on_click="ignore")
    with comparison:
        if upload := st.file_uploader("Compare a spec file"):
            markup.show(difference(upload.getvalue()), style="spec")
    found = [
        [row[column] for column in _COLUMNS]
        for row in rows
        if any(wanted.strip() in cell.lower() for cell in row.values())
    ]
    with st.container(height=380, border=False):
        markup.show(markup.table(_COLUMNS, found) if found else markup.hint("No op matches."), style="registry")


def difference(content: bytes) -> markup.Html:
    try:
        diff = spec.compare(content)
    except FormatError as error:
        return markup.box("error", markup.signed("error", error.message))
    if diff.matches:
        return markup.box("good", markup.signed("good", "The file matches the registry."))
    parts = [markup.signed("warning", "The file differs from the registry.")]
    for title, meaning, names in (
        ("Added", "in the registry, not in the file", diff.added),
        ("Removed", "in the file, not in the registry", diff.removed),
    ):
        if names:
            listed = ", ".join(names[:500]) + (f" and {len(names) - 500:,} more" if len(names) > 500 else "")
            parts.append(markup.paragraph(markup.tag("b", title), f" ({meaning}): ", markup.tag("code", listed)))
    regenerate = markup.paragraph("To regenerate it: ", markup.tag("code", "stopgrad spec write FILE"))
    return markup.box("warning", *parts, regenerate)
