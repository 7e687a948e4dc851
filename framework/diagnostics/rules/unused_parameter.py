from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from framework.backward.reach import ancestors
from framework.backward.values import Node, Value
from framework.diagnostics.analysis import Analysis
from framework.diagnostics.diagnostic import Diagnostic
from framework.diagnostics.rule import Rule
from framework.ir import words

if TYPE_CHECKING:
    from framework.diagnostics.run_analysis import RunAnalysis

RULE = Rule(
    "unused-parameter",
    "warning",
    "The loss does not depend on a trainable parameter at all.",
    example="""
        x = data(shape=[3, 4])
        head = parameter(shape=[4, 2])
        aux_head = parameter(shape=[4, 2])
        aux = x @ aux_head
        loss = mean(x @ head)
    """,
    paddle="Add the layer's output to the loss, or remove or freeze the layer.",
    pytorch="Use the module's output in the loss, or remove or freeze the module. DistributedDataParallel "
    "stops on such parameters unless find_unused_parameters=True.",
)


def check(analysis: Analysis) -> Iterator[Diagnostic]:
    if analysis.loss_is_constant:
        return
    unused = [value for value in analysis.learners if value not in analysis.ancestors]
    if unused and analysis.loss and analysis.loss.is_stand_in:  # an export's other outputs are not waste
        elsewhere = ancestors(map(analysis.graph.value, analysis.program.fetches)).intersection(unused)
        if elsewhere:
            names = [value.name for value in unused if value in elsewhere]
            analysis.skip(RULE.code, f"{words.subject(names, 'feeds', 'feed')} only other outputs of this export")
            unused = [value for value in unused if value not in elsewhere]
    for group in _by_dead_end(unused):
        names = [value.name for value in group]
        reader = max((node for value in group for node in _readers(value)), key=lambda node: node.order, default=None)
        ends = [value.name for value in reader.grad_outputs or reader.outputs] if reader else []
        yield RULE.finding(
            words.subject(names, "is", "are") + " not used by the loss",
            reader.op if reader else None,
            detail=f"{words.short_type(reader.op)} is the last reader, and the loss does not use the values through it"
            if reader
            else f"no op reads {'it' if len(names) == 1 else 'them'}",
            help="No toggle helps. Add a loss term that uses the result, or remove or freeze the layer.",
            source=reader.op.source if reader else group[0].var.source,
            vars=ends,
            parameters=names,
        )


def check_run(run: RunAnalysis) -> Iterator[Diagnostic]:
    weights = run.starved - run.explained
    if not run.is_over or run.tables.failures or run.has("not-in-optimizer", "dead-loss-term"):
        return
    for iteration in run.distinct if weights else ():
        for found in iteration.findings(check, frozenset(run.names[each] for each in weights)):
            hit = weights.intersection(run.numbers[name] for name in found.parameters) - run.feeding
            if hit and found.op:
                weights, site = weights - hit, iteration.seen.ops[found.op.index].site
                message = run.subject(hit, "is", "are") + " run, but not used by the loss"
                found = replace(found, message=message, parameters=[run.names[each] for each in sorted(hit)])
                # A library's model often has a head to spare, as BERT has its pooler.
                is_library = site is None or run.tables.sites[site].library is not None
                yield replace(run.lift(found, iteration), severity="note" if is_library else "warning")
    if weights:
        is_hidden = any(op.name == "compiled" for each in run.distinct for op in each.seen.ops)
        holder = run.tables.updaters.get(run.holders.get(min(weights), -1))
        found = run.finding(
            RULE,
            run.subject(weights, "never gets", "never get") + " a gradient",
            holder.site if holder else None,
            1,
            weights=weights,
            detail="the cause may be inside compiled code"
            if is_hidden
            else "no traced op on the way to the loss reads them",
            help="Run it once uncompiled."
            if is_hidden
            else "Use the layer in the forward pass, or remove or freeze it.",
        )
        yield replace(found, severity="note") if run.had_gradient else found


def _readers(value: Value) -> list[Node]:
    return [node for node in value.consumers if node.op.role == "forward"]


def _by_dead_end(unused: list[Value]) -> list[list[Value]]:
    """Parameters whose results meet are one unused branch, and so are all those that nothing reads."""
    owner: dict[Node, int] = {}
    leader = list(range(len(unused) + 1))

    def find(group: int) -> int:
        while leader[group] != group:
            leader[group] = leader[leader[group]]
            group = leader[group]
        return group

    for number, parameter in enumerate(unused):
        pending = [parameter]
        if not _readers(parameter):
            leader[number] = len(unused)
        while pending:
            value = pending.pop()
            for node in (node for node in _readers(value) if value in node.data):
                if node in owner:
                    leader[find(number)] = find(owner[node])
                else:
                    owner[node] = number
                    pending += node.outputs
    groups: dict[int, list[Value]] = {}
    for number, parameter in enumerate(unused):
        groups.setdefault(find(number), []).append(parameter)
    return [*groups.values()]
