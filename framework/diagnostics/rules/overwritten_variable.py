from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from framework.backward.values import Node
from framework.diagnostics.analysis import Analysis
from framework.diagnostics.diagnostic import Diagnostic
from framework.diagnostics.rule import Rule
from framework.ir import words
from framework.ir.capture import Capture
from framework.ops.meaning import Meaning
from framework.patching.code import Remedy
from framework.patching.remedies.in_place import OutOfPlace
from framework.patching.remedies.sharing import StepLater, Unshare

if TYPE_CHECKING:
    from framework.diagnostics.run_analysis import RunAnalysis

RULE = Rule(
    "overwritten-variable",
    "error",
    "An in-place op overwrites a tensor that autograd saved for the backward pass.",
    example="""
        out = torch.relu(conv(x))  # relu saves its result
        out += x
    """,
    example_is_torch=True,
    paddle="The error reads 'modified by an inplace operation'. Use add for add_, or clone() the tensor before "
    "assigning to a slice of it. A static program keeps every version that a grad op needs.",
    pytorch="The error reads 'modified by an inplace operation'. Write out = out + x for out += x, drop inplace=True, "
    "or clone() the tensor before writing to it. Call optimizer.step() only after every backward() that needs the "
    "old weights.",
)

_AFTER_UPDATE = "Call optimizer.step() after this backward(), or run the forward pass again after it."
_FROM_AN_EARLIER_STEP = (
    "This call goes back into an earlier step's graph, which retain_graph=True has kept. detach() the state that is "
    "carried over, or compute it again in each step."
)
_AFTER_WRITE = "Use the form that makes a new tensor (out = out + x, inplace=False), or clone() before writing."


def check(analysis: Analysis) -> Iterator[Diagnostic]:
    values, reach = analysis.graph.top.current, analysis.reach
    # One line of code is one cause, however often it runs and however many tensors it writes.
    causes: dict[str, tuple[Node, Node, list[str]]] = {}
    for node in analysis.graph.nodes:
        if not node.op.captured or node.op.role != "forward" or reach.intended.isdisjoint(node.grad_outputs):
            continue
        if (earlier := node.op.captured.earlier_backward) and earlier.freed:
            continue  # it has nothing left to lose, and that is freed-graph
        for overwrite in node.op.captured.overwrites:
            waiting = any(values.get(name) in reach.needed for name in overwrite.needed_for)
            if waiting and overwrite.by in values and (writer := values[overwrite.by].producer):
                cause = causes.setdefault(str(writer.op.source or writer.op.index), (writer, node, []))
                cause[2].extend([overwrite.saved] if overwrite.saved in values else [])
    for writer, saver, names in sorted(causes.values(), key=lambda cause: cause[0].order):
        yield _finding(writer, saver, [*dict.fromkeys(names)], analysis.program.capture or Capture())


def check_run(run: RunAnalysis) -> Iterator[Diagnostic]:
    if (failure := run.failure(RULE)) is None:
        return
    writer, saver = "The optimizer's step" if failure.writer == "step" else failure.writer, failure.op or "An op"
    written, saved, call = map(run.source, (failure.writer_site, failure.op_site, failure.site))
    remedy: Remedy = OutOfPlace(written, failure.writer)
    advice = _AFTER_WRITE
    if failure.writer == "step" and failure.previous == failure.site and saved:
        advice, remedy = _FROM_AN_EARLIER_STEP, Unshare((saved,), (saved,), call, call, learns=True)
    elif failure.writer == "step":
        advice, remedy = _AFTER_UPDATE, StepLater(written, saved, call)
    yield run.finding(
        RULE,
        f"{writer or 'An in-place op'} overwrites a tensor that the backward pass needs, so backward() raises",
        next(each for each in (failure.writer_site, failure.op_site, failure.site, -1) if each is not None),
        failure.step,
        [(failure.op_site, f"{saver} saves it here"), (failure.site, "backward() raises here")],
        detail=f"{saver} saved it for its gradient",
        help=advice
        if writer or failure.graph
        else f"{advice} To see which op, run: {run.command_to_trace(failure.step)}",
        remedies=(remedy,),
    )


def _finding(writer: Node, saver: Node, names: list[str], capture: Capture) -> Diagnostic:
    is_update = writer.info.means(Meaning.UPDATES_WEIGHT)
    name = "The optimizer's step" if is_update else words.short_type(writer.op)
    where = f" at {saver.op.source}" if saver.op.source else ""
    advice = _AFTER_UPDATE if is_update else _AFTER_WRITE
    return RULE.finding(
        f"{name} overwrites a tensor that the backward pass needs, so backward() raises",
        writer.op,
        detail=f"{words.short_type(saver.op)}{where} saved {words.listing(names[:1]) or 'it'} for its gradient",
        help=f"No toggle helps. {advice}",
        vars=[*names, *writer.op.output_names],
        remedies=(
            StepLater(writer.op.source, saver.op.source, capture.backward)
            if is_update
            else OutOfPlace(writer.op.source, name),
        ),
    )
