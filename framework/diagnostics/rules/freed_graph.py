from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from framework.backward.reach import walk
from framework.backward.values import Value
from framework.diagnostics.analysis import Analysis
from framework.diagnostics.diagnostic import Diagnostic, Related
from framework.diagnostics.repair import try_stopping
from framework.diagnostics.rule import Rule
from framework.ir import Source, words
from framework.ir.capture import EarlierBackward
from framework.patching.remedies.sharing import Unshare

if TYPE_CHECKING:
    from framework.diagnostics.run_analysis import RunAnalysis

RULE = Rule(
    "freed-graph",
    "error",
    "The backward pass meets a part of the graph that an earlier backward call has freed.",
    example="""
        fake = generator(z)
        critic(fake).mean().backward()  # frees the generator's graph too
        (-critic(fake)).mean().backward()
    """,
    example_is_torch=True,
    paddle="The error speaks of TensorWrappers and of calling backward twice. Detach the shared tensor, compute it "
    "again, or pass retain_graph=True to the first call. A static program has no graph to free.",
    pytorch="The error reads 'Trying to backward through the graph a second time'. Detach the shared tensor in the "
    "loss that should not train what made it, as for a GAN's critic or a recurrent state; or compute it again; or "
    "add the losses and call backward once.",
)

_CARRIED = "It is carried over from an earlier step: detach() it before this step uses it."
_COMPUTED_ONCE = (
    "It is computed once and used in several steps: compute it again in each step if what made it should learn, "
    "and else detach() it."
)
_TWO_LOSSES = (
    "Use its detach() in the loss that should not train what made it. If both should, add the two losses and call "
    "backward once, or pass retain_graph=True to the first call."
)


def check(analysis: Analysis) -> Iterator[Diagnostic]:
    if analysis.program.capture is None or not _freed_on_the_way(analysis):
        return
    # Where this call's own part of the graph ends, and the earlier call's begins.
    own = walk(analysis.reach.targets, lambda value: () if _earlier(value) else _inputs(value), analysis.stopped)
    by_call: dict[Source | None, list[Value]] = {}
    for value in sorted(own, key=lambda value: -value.order):
        earlier = _earlier(value)
        if earlier and any(map(_is_freed, walk([value], _inputs, analysis.stopped))):
            by_call.setdefault(earlier.source, []).append(value)
    for call, shared in by_call.items():
        lines = {value.producer.op.source for value in own if value.producer and not _earlier(value)}
        yield _finding(analysis, shared, call, analysis.program.capture.backward, lines)


def check_run(run: RunAnalysis) -> Iterator[Diagnostic]:
    if (failure := run.failure(RULE)) is None:
        return
    if (iteration := run.iterations.get(failure.graph or -1)) and (found := iteration.findings(check)):
        learns = any(run.numbers.get(name) in run.holders for name in _weights_behind(iteration.analysis()))
        rivals = len(run.tables.updaters) > 1
        known = (
            replace(each, learns=learns, has_rivals=rivals) for each in found[0].remedies if isinstance(each, Unshare)
        )
        yield run.lift(replace(found[0], remedies=tuple(known)), iteration)
        return
    yield run.finding(
        RULE,
        "An earlier backward call has freed a graph that this one needs, so backward() raises",
        failure.site,
        failure.step,
        [(failure.previous, "the backward call before")],
        help=f"detach() what an earlier call left. To see which tensor, run: {run.command_to_trace(failure.step)}",
    )


def _earlier(value: Value) -> EarlierBackward | None:
    captured = value.producer.op.captured if value.producer else None
    return captured.earlier_backward if captured else None


def _is_freed(value: Value) -> bool:
    return (earlier := _earlier(value)) is not None and earlier.freed


def _inputs(value: Value) -> list[Value]:
    return value.producer.grad_inputs if value.producer and value in value.producer.grad_outputs else []


def _freed_on_the_way(analysis: Analysis) -> set[Value]:
    return {value for value in analysis.reach.intended if _is_freed(value)}


def _weights_behind(analysis: Analysis) -> set[str]:
    return {
        value.name for value in walk(_freed_on_the_way(analysis), _inputs, analysis.stopped) if value.var.is_parameter
    }


def _lines(values: Iterable[Value]) -> tuple[Source, ...]:
    ops = (value.producer.op for value in sorted(values, key=lambda value: -value.order) if value.producer)
    return tuple(dict.fromkeys(op.source for op in ops if op.source))


def _finding(
    analysis: Analysis, shared: list[Value], earlier: Source | None, this: Source | None, lines: set[Source | None]
) -> Diagnostic:
    """`lines` are those that this call's own ops come from. If the shared tensor's is one, it is a running state."""
    names, op = [value.name for value in shared], shared[0].producer.op if shared[0].producer else None
    fix = try_stopping(analysis, shared, lambda trial: _freed_on_the_way(trial) < _freed_on_the_way(analysis))
    harmless = fix is not None and not fix.loses
    calls = [(earlier, "this call freed the graph"), (this, "this one needs it again")]
    if earlier is None:
        advice = "If it is a state from an earlier step, detach() it. Otherwise compute it again in each step."
    elif earlier == this:
        calls = [(this, "this call freed the graph, and needs it again the next time")]
        harmless = harmless and op is not None and op.source in lines
        advice = _CARRIED if harmless else _COMPUTED_ONCE
    else:
        advice = _TWO_LOSSES
    return RULE.finding(
        "An earlier backward call has freed a graph that this one needs, so backward() raises",
        op,
        detail=f"both calls go back through {words.listing(names)}",
        help=advice,
        vars=names,
        fix=fix if harmless else None,
        related=[Related(source.file, source.line, label) for source, label in calls if source],
        remedies=(
            Unshare(
                _lines(shared),
                _lines(walk(shared, _inputs, analysis.stopped) & analysis.reach.intended),
                earlier,
                this,
                False,
                not harmless,
            ),
        ),
    )
