"""Our ops and Paddle's, and a comparison of the default grad maker's users with a spec file."""

from __future__ import annotations

import streamlit as st

from framework import FormatError
from framework.workbench import find_ops, spec
from panels import markup

ROWS = 100


def button() -> None:
    """The session remembers that the dialog is open, since a run that ends would otherwise close it."""
    if st.button("Op registry") or st.session_state.get("registry"):
        st.session_state.registry = True
        _dialog()


@st.dialog("Op registry", width="large", on_dismiss=lambda: st.session_state.update(registry=False))
def _dialog() -> None:
    search, comparison = st.columns(2, gap="medium")
    with search:
        st.caption(
            f"{len(find_ops('')):,} ops of stopgrad and of Paddle. {len(spec.default_grad_ops())} of stopgrad's use "
            "the default grad maker. It keeps every input and output alive, so a spec file lists those ops and CI "
            "compares it with the registry."
        )
        wanted = st.text_input("Search", placeholder="An op, a family, or such as: default, missing")
        st.download_button("Download the current spec", spec.spec_text(), "default_grad_ops.spec", on_click="ignore")
    with comparison:
        if upload := st.file_uploader("Compare a spec file"):
            markup.show(difference(upload.getvalue()), style="spec")
    found, place = find_ops(wanted), st.container(height=380, border=False)
    pages = -(-len(found) // ROWS)
    first = (st.pagination(pages, key=f"registry-{wanted}") - 1) * ROWS if pages > 1 else 0
    rows = [[cell or "—" for cell in row.values()] for row in found[first : first + ROWS]]
    with place:
        markup.show(markup.table([*found[0]], rows) if found else markup.hint("No op matches."), style="registry")


def difference(content: bytes) -> markup.Html:
    try:
        diff = spec.compare(content)
    except FormatError as error:
        return markup.box("error", markup.signed("error", error.message))
    if diff.matches:
        return markup.box("good", markup.signed("good", "The file matches the registry."))
    parts = [markup.signed("warning", "The file differs from the registry.")]
    for title, meaning, names in (
        ("Added", "uses the default grad maker, not in the file", diff.added),
        *(("Removed", f"in the file, {reason}", names) for reason, names in diff.removed_by_reason().items()),
    ):
        if names:
            listed = ", ".join(names[:500]) + (f" and {len(names) - 500:,} more" if len(names) > 500 else "")
            parts.append(markup.paragraph(markup.tag("b", title), f" ({meaning}): ", markup.tag("code", listed)))
    regenerate = markup.paragraph("To regenerate it: ", markup.tag("code", "stopgrad spec write FILE"))
    return markup.box("warning", *parts, regenerate)
