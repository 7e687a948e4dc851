"""Any one variable: its stop_gradient toggle, and why it gets a gradient or does not."""

from __future__ import annotations

import streamlit as st

from framework.workbench import Why, Workbench, number_text, printable, tensor_text
from panels import markup, session
from panels.markup import Html, tag

MOST_OPTIONS = 1000  # a longer list would be sent to the browser after every toggle
MOST_HOPS = 40


def show(bench: Workbench) -> None:
    name = _picker(bench)
    if name is None:
        markup.show(markup.hint("Pick a variable to set its stop_gradient, and to see why it gets a gradient or not."))
    else:
        stopped = bench.program.var(name).stop_gradient
        means = bench.program.dialect.wording.flag_means
        st.toggle(
            ("stop_gradient" + f" ({means})" * bool(means)).replace("_", "\\_"),
            **session.bound(
                f"stop-gradient-{bench.identity}-{name!a}", stopped, lambda value: _set(bench, name, value)
            ),
        )
        markup.show(*_facts(bench, name), *_answer(bench.answers.why(name)), style="why")
    _toggles(bench)


def ask(bench: Workbench, name: str) -> None:
    bench.turn_to("Variables")
    bench.view.variable = name


def lit_path(bench: Workbench) -> list[str]:
    name = _chosen(bench)
    return [hop.var for hop in bench.answers.why(name).path] if name else []


def _chosen(bench: Workbench) -> str | None:
    """An edit may have removed it."""
    name = bench.view.variable
    return name if name and any(name in block.vars for block in bench.program.blocks) else None


def _picker(bench: Workbench) -> str | None:
    chosen = _chosen(bench)
    variables = sorted(bench.program.list_vars(), key=lambda var: not var.is_parameter)
    names = [*dict.fromkeys(var.name for var in variables if var.kind != "other")]
    if len(names) > MOST_OPTIONS:
        wanted = st.text_input(f"Narrow down {len(names):,} variables by name", key=f"narrow-{bench.identity}")
        names = [name for name in names if wanted.strip().lower() in name.lower()][:MOST_OPTIONS]
    st.selectbox(
        "Variable",
        names if chosen is None or chosen in names else [chosen, *names],
        format_func=markup.label,
        placeholder="Type or pick a name",
        **session.bound(f"variable-{bench.identity}", chosen, lambda name: ask(bench, name)),
    )
    return chosen


def _set(bench: Workbench, name: str, stopped: bool) -> None:
    if stopped != bench.program.var(name).stop_gradient:
        bench.toggle(name)


def _facts(bench: Workbench, name: str) -> list[Html]:
    var, numbers = bench.program.var(name), bench.report.numbers
    value, gradient = (numbers.values.get(name), numbers.gradients.get(name)) if numbers else (None, None)
    shape = value.shape if value else var.shape
    kind = ["parameter" if var.is_parameter else "", var.dtype, "" if shape is None else f"shape {[*shape]}"]
    facts = [markup.hint(", ".join(filter(None, kind)))]
    for title, stats in (("value", value), ("gradient", gradient)):
        if stats:
            facts.append(markup.hint(f"{title} {tensor_text(stats)}, norm {number_text(stats.norm)}"))
    return facts


def _answer(why: Why) -> list[Html]:
    kind = "good" if why.gradient and not why.cuts else "warning"
    parts = [markup.heading("Why?"), markup.box(kind, markup.signed(kind, why.answer))]
    if why.cuts:
        parts.append(markup.table(["cut", "where"], _shortened([[hop.reason, hop.place] for hop in why.cuts])))
    if why.path:
        header = ["path that is cut" if why.cuts else "path to the loss", "written by"]
        parts.append(markup.table(header, _shortened([[tag("code", hop.var), hop.place] for hop in why.path])))
    return parts


def _shortened(rows: list[list[str]]) -> list[list[str]]:
    half = MOST_HOPS // 2
    return rows if len(rows) <= MOST_HOPS else [*rows[:half], [f"… {len(rows) - MOST_HOPS:,} more", ""], *rows[-half:]]


def _toggles(bench: Workbench) -> None:
    if code := bench.answers.code_for_toggles():
        markup.show(markup.heading("Your toggles, as lines for your own program"))
        st.code(printable(code), wrap_lines=True)
