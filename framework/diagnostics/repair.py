"""Repairs: changes of flags, each tried on a copy before it is offered."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from framework.backward.graph import Graph
from framework.backward.reach import ancestors
from framework.backward.values import Node, Value
from framework.diagnostics.analysis import Analysis
from framework.diagnostics.cuts import Cut, CutKind, Routes
from framework.diagnostics.diagnostic import Fix
from framework.diagnostics.flags import with_inherited
from framework.diagnostics.side_effects import new_findings
from framework.ir import Variable, words
from framework.ir.dialect import FlagChange
from framework.ops.meaning import Meaning

MOST_TRIALS = 50  # each trial is a pass over the whole graph

Cleared = Callable[[Analysis], bool]

_RELAXATIONS = {
    Meaning.CHOOSES: "softmax with a temperature, or Gumbel-softmax",
    Meaning.COMPARES: "a steep sigmoid of the difference",
    Meaning.TAKES_SIGN: "a steep tanh",
    Meaning.ROUNDS: "added uniform noise during training",
}


def try_stopping(analysis: Analysis, values: list[Value], cleared: Cleared) -> Fix | None:
    stop = [*dict.fromkeys(value.var for value in values)]
    trial = _trial(analysis, stop, [])
    return _fix(analysis, trial, values, stop, []) if trial and cleared(trial) else None


def try_clearing(analysis: Analysis, flags: list[Value], cleared: Cleared) -> tuple[Fix | None, str]:
    """Clear as few of `flags`, given in path order, as clears them all. Returns the fix, or why there is none."""
    origins: list[Value] = []
    unstop: dict[Variable, None] = {}
    for value in flags:
        if value.var not in unstop:
            origins.append(value)
            unstop |= dict.fromkeys(with_inherited(analysis.graph, [value.var], analysis.stopped))
    trial = _trial(analysis, [], [*unstop])
    if trial is None or not cleared(trial):
        return None, ""
    for node in trial.reach.missing:
        if node not in analysis.reach.missing:
            return None, (
                f"Clearing the flag would only raise missing-grad-maker at {words.short_type(node.op)}. "
                f"Replace that op with one that has a gradient, or use {words.straight_through(flags[0].var)}."
            )
    return _fix(analysis, trial, origins, [], [*unstop]), ""


def reopen(analysis: Analysis, routes: Routes, starts: list[Cut], cleared: Cleared) -> tuple[Fix | None, str]:
    """The fix that opens the paths from these cuts to the loss, and advice where a toggle is not enough."""
    if starts[0].kind is not CutKind.FLAG:
        return None, f"No toggle helps. {alternatives(starts[0])}"
    if not _may_try(analysis):
        return None, ""
    cuts = [*dict.fromkeys(each for start in starts for each in (start, *routes.cuts(start.value)))]
    if blocker := next((cut for cut in cuts if cut.kind is CutKind.NON_DIFFERENTIABLE), None):
        return None, f"Clearing the flag is not enough, because {blocker}. {alternatives(blocker)}"
    flags = sorted((cut for cut in cuts if cut.kind is CutKind.FLAG), key=lambda cut: cut.order)
    fix, advice = try_clearing(analysis, [cut.value for cut in flags], cleared)
    if not advice and (blocker := next((cut for cut in cuts if cut.kind is CutKind.ZERO), None)):
        advice = f"Even then the gradient is zero, because {blocker}. {alternatives(blocker)}"
    return fix, advice


def alternatives(cut: Cut) -> str:
    """What to write instead of an op that no flag can make differentiable."""
    node = cut.value.producer
    soft = next((text for meaning, text in _RELAXATIONS.items() if node and node.info.means(meaning)), None)
    if soft is None:
        return f"Compute this step with ops that have gradients, or use {words.straight_through(cut.value.var)}."
    return f"Use a soft relaxation ({soft}), or {words.straight_through(cut.value.var)}."


def _may_try(analysis: Analysis) -> bool:
    if analysis.trials >= MOST_TRIALS:
        analysis.skip("repairs", f"only the first {MOST_TRIALS} were tried")
    return analysis.trials < MOST_TRIALS and not analysis.is_trial


def _trial(analysis: Analysis, stop: list[Variable], unstop: list[Variable]) -> Analysis | None:
    if not _may_try(analysis):
        return None
    analysis.trials += 1
    return analysis.with_flags(stop, unstop)


def _fix(before: Analysis, after: Analysis, origins: list[Value], stop: list[Variable], unstop: list[Variable]) -> Fix:
    had, has = before.reach.intended, after.reach.intended
    parameters = before.graph.parameters
    return Fix(
        stop=[var.name for var in stop],
        unstop=[var.name for var in unstop],
        gains=[value.name for value in parameters if value in has and value not in had],
        loses=[value.name for value in parameters if value in had and value not in has],
        origins=[*dict.fromkeys(value.name for value in origins)],
        code=_code(before.graph, dict.fromkeys(stop, True) | dict.fromkeys(unstop, False)),
        raises=new_findings(before, after),
    )


def code_for_toggles(graph: Graph, flags: Mapping[str, bool]) -> str:
    """The lines that set these flags in the user's own program. `flags` must hold the inherited ones too."""
    return _code(graph, {graph.program.var(name): stop for name, stop in flags.items()})


def _code(graph: Graph, flags: Mapping[Variable, bool]) -> str:
    if any(node.op.role != "forward" for node in graph.nodes):
        built = _forward_variables(graph)
        flags = {var: stop for var, stop in flags.items() if var.is_parameter or var in built}
    writers = {var: _writer(graph, var) for var in flags}
    ordered = sorted(writers.items(), key=lambda pair: pair[1].order if pair[1] else -1)
    changes = [FlagChange(var, node.op if node else None, flags[var]) for var, node in ordered]
    return graph.program.dialect.wording.code(changes) if changes else ""


def _forward_variables(graph: Graph) -> set[Variable]:
    """The lines go before the backward pass is built, when its variables and the optimizer's do not exist yet."""
    forward = [value for node in graph.nodes if node.op.role == "forward" for value in (*node.inputs, *node.outputs)]
    return {value.var for value in ancestors(forward)}


def _writer(graph: Graph, var: Variable) -> Node | None:
    """A conditional or a loop also counts as writing what it only reads, so any other op is preferred."""
    nodes = [] if var.is_parameter else [value.producer for value in graph.versions.get(var, ()) if value.producer]
    own = [node for node in nodes if var.name in node.op.output_names]
    return max(own, key=lambda node: (node.op.role == "forward", not node.op.blocks, node.order), default=None)
