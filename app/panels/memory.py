"""The bytes that each grad op keeps alive, beside those that the default grad maker would."""

from __future__ import annotations

from framework.workbench import Kept, Workbench, words
from panels import markup, values
from panels.markup import tag

ROWS = 40


def show(bench: Workbench) -> None:
    if bench.version.moment and not bench.version.moment.has_tensors:
        return markup.show(markup.paragraph("A run does not record what autograd keeps. A step with tensors shows it."))
    memory = bench.answers.kept_tensors()
    if not bench.report.backward_builds or not memory.ops:
        return markup.show(markup.paragraph("There is no backward pass, so no grad op keeps anything alive."))
    ops = memory.ops if len(memory.ops) <= ROWS else sorted(memory.ops, key=lambda op: -(op.kept.bytes or 0))[:ROWS]
    rows = [
        [
            tag("code", each.op.type),
            "hand-written" if each.own_grad_maker else "default",
            *map(_cell, (each.kept, each.by_default)),
        ]
        for each in ops
    ]
    total = f"The backward pass keeps {_size(memory.kept)} of forward tensors alive. "
    total += f"With the default grad maker on every op it would keep {_size(memory.by_default)}."
    counted = "Totals count a tensor once. Parameters live anyway and are left out."
    counted += f" These are the {ROWS} largest of {len(memory.ops):,} ops." if len(ops) < len(memory.ops) else ""
    markup.show(
        markup.box("neutral", markup.paragraph(total)),
        markup.table(["op", "grad maker", "keeps", "the default keeps"], rows),
        markup.hint(counted),
        style="memory",
    )
    if memory.by_default.bytes is None:
        values.explain_absence(bench)


def _cell(kept: Kept) -> markup.Html:
    if not kept.names:
        return markup.paragraph("nothing")
    return tag(
        "div", markup.paragraph("?" if kept.bytes is None else _size(kept)), markup.hint(words.listing(kept.names))
    )


def _size(kept: Kept) -> str:
    if kept.bytes is None:
        return "an unknown amount"
    power = min(max(kept.bytes.bit_length() - 1, 0) // 10, 3)
    return f"{kept.bytes / 1024**power:.4g} {('B', 'KiB', 'MiB', 'GiB')[power]}"
