"""The findings with their repairs, the parameters, and what could not be checked."""

from __future__ import annotations

import zlib

import streamlit as st

from framework import Diagnostic, Report
from framework.workbench import Fix, Workbench, find_rule, printable, summary, watched, what_if_notes, words
from panels import markup, parameters, patch, session, values, variables
from panels.markup import Html, paragraph, tag

PAGE = 8


def show(bench: Workbench) -> None:
    report = bench.report
    if report.findings:
        markup.show(paragraph(tag("b", summary(report))), style="summary")
    else:
        tone = "neutral" if report.skipped else "good"
        markup.show(markup.box(tone, markup.signed(tone, summary(report))), style="summary")
    what_ifs = what_if_notes(bench.program)
    if what_ifs:
        markup.show(*map(markup.hint, what_ifs), style="what-if")
    pages = -(-len(report.diagnostics) // PAGE)
    first = (st.pagination(pages, key=f"findings-{bench.identity}-{pages}") - 1) * PAGE if pages > 1 else 0
    for index, diagnostic in enumerate(report.diagnostics[first : first + PAGE], first):
        with st.container(border=True, gap="xsmall"):
            _card(bench, index, diagnostic)
    if report.findings:  # what a finding costs comes first; without one, what might still hide one
        parameters.show(bench)
    _not_checked(bench, report)
    if assumed := [note for note in report.notes if note not in what_ifs]:
        markup.show(
            markup.heading("The run" if report.ending else "Assumed"), *map(markup.hint, assumed), style="notes"
        )
    if not report.findings:
        parameters.show(bench)


def _card(bench: Workbench, index: int, diagnostic: Diagnostic) -> None:
    severity, fix = diagnostic.severity, diagnostic.fix
    parts = [
        paragraph(tag("span", f"{markup.SIGNS[severity]} {severity}: {diagnostic.code}", style=f"sign {severity}"))
    ]
    parts.append(paragraph(diagnostic.message))
    if diagnostic.place:
        line = f"\n{diagnostic.source.code}" if diagnostic.source and diagnostic.source.code else ""
        parts.append(tag("pre", diagnostic.place, line))
    if diagnostic.patch:  # before the details, which may fill the panel
        markup.show(*parts, style="finding")
        patch.show(bench, index, diagnostic.patch)
        parts = []
    related = [f"{each.file}:{each.line}: {each.label}" for each in diagnostic.related]
    parts += [paragraph(text) for text in (diagnostic.detail, *related, diagnostic.help) if text]
    markup.show(
        *parts, *([_consequence(bench, fix)] if fix else []), style="details" if diagnostic.patch else "finding"
    )
    with st.container(horizontal=True, gap="xsmall"):
        if fix:  # keyed by its finding, so that a late click cannot reach the one that takes its place
            about = ascii((diagnostic.code, diagnostic.op, diagnostic.vars, diagnostic.parameters, fix.origins))
            st.button(
                "Apply anyway" if fix.harmful else "Apply the repair",
                key=f"repair-{zlib.crc32(about.encode())}",
                type="secondary" if fix.harmful else "primary",
                on_click=session.guarded(bench.change),
                args=(fix.stop, fix.unstop, fix.origins),
            )
        if diagnostic.step:
            go = session.guarded(watched.go_to_finding)
            st.button(f"Show step {diagnostic.step:,}", key=f"fly-{index}", on_click=go, args=(bench, index))
        elif diagnostic.op:
            st.button("Show in graph", key=f"fly-{index}", on_click=_fly, args=(bench, index))
        if diagnostic.parameters and bench.program.global_block().has_var(diagnostic.parameters[0]):
            st.button("Why?", key=f"why-{index}", on_click=variables.ask, args=(bench, diagnostic.parameters[0]))
        if fix:
            with st.popover("Code", key=f"code-{index}"):
                st.caption("The same change in your own program:")
                st.code(printable(fix.code), wrap_lines=True, width=460)
    markup.show(_explanation(diagnostic.code))


def _consequence(bench: Workbench, fix: Fix) -> Html:
    wording = bench.program.dialect.wording
    change = (wording.to_stop if fix.stop else wording.to_unstop).format(words.listing(fix.origins))
    otherwise = ("neutral", "Repair") if fix.raises is None else ("good", "Harmless repair")
    kind, verdict = ("warning", "Harmful repair") if fix.harmful else otherwise
    return markup.box(kind, markup.signed(kind, tag("b", verdict, ": "), f"{change}. Then {fix.effect}."))


def _explanation(code: str) -> Html:
    rule = find_rule(code)
    return markup.folded(
        f"Explain {code}",
        paragraph(rule.summary),
        tag("pre", rule.example_code),
        paragraph(tag("b", "In Paddle: "), rule.paddle),
        paragraph(tag("b", "In PyTorch: "), rule.pytorch),
    )


def _not_checked(bench: Workbench, report: Report) -> None:
    by_reason: dict[str, list[str]] = {}
    for each in report.skipped:
        by_reason.setdefault(each.reason, []).append(each.check)
    if by_reason:
        lines = [markup.hint(f"{', '.join(checks)} ({reason})") for reason, checks in by_reason.items()]
        markup.show(markup.heading("Not checked"), *lines, style="skipped")
        values.offer(bench)


def _fly(bench: Workbench, index: int) -> None:
    bench.view.finding = index
    bench.view.flights += 1
