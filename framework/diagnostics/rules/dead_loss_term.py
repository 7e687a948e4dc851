from __future__ import annotations

from collections.abc import Hashable, Iterator
from typing import TYPE_CHECKING

from framework.backward.reach import NONZERO, ancestors, walk
from framework.backward.values import Value
from framework.diagnostics.analysis import Analysis
from framework.diagnostics.cuts import Cut, CutKind, Routes
from framework.diagnostics.diagnostic import Diagnostic, Related
from framework.diagnostics.merging import line_of
from framework.diagnostics.repair import MOST_TRIALS, reopen
from framework.diagnostics.rule import Rule, cure, reconnection
from framework.diagnostics.terms import has_several_terms, summands, varying_values
from framework.ir import GradState, words
from framework.ops.meaning import Meaning
from framework.patching.remedies.loop import BackwardOnSum, StepInLoop

if TYPE_CHECKING:
    from framework.diagnostics.run_analysis import RunAnalysis

RULE = Rule(
    "dead-loss-term",
    "warning",
    "A term of the loss depends on trainable parameters, but its gradient reaches none of them.",
    example="""
        x = data(shape=[3, 4])
        w = parameter(shape=[4, 2])
        prediction = x @ w
        penalty = stop_gradient(mean(abs(prediction)))
        loss = mean(square(prediction)) + 0.1 * penalty
    """,
    paddle="Keep the term a tensor with stop_gradient=False until it is added; take .numpy() only for logging.",
    pytorch="Add the tensor itself, not term.item(), term.detach() or torch.tensor(term).",
)

_PASSES = (*NONZERO, GradState.MISSING)


def check(analysis: Analysis) -> Iterator[Diagnostic]:
    if analysis.loss is None or analysis.loss.is_stand_in or not has_several_terms(analysis.loss.value):
        return
    varying = varying_values(analysis)
    alive = analysis.reach.downstream(analysis.learners, _PASSES)
    live_terms = walk([analysis.loss.value], lambda value: summands(value, varying) if value in alive else ())
    dead = [
        value for value in live_terms if value not in alive and value in varying and value is not analysis.loss.value
    ]
    seen: set[Hashable] = {group.cut.cause for group in analysis.cut_off}
    by_line: dict[Hashable, list[Value]] = {}
    for term in sorted(dead, key=lambda value: value.order):
        by_line.setdefault(line_of(term.producer.op if term.producer else None) or term, []).append(term)
    for terms in [*by_line.values()][:MOST_TRIALS]:
        meant = (
            each for each in terms if each.producer and not _is_deliberate(analysis, each, live_terms, alive, varying)
        )
        if not (terms := [*meant]):
            continue
        term = terms[0]
        routes = Routes([term], analysis.stopped)
        parameters = [value for value in analysis.learners if value in routes]
        start = min(parameters, key=routes.cost, default=None)
        cut = routes.first_cut(start) if start else None
        if start and cut and cut.cause not in seen and not _is_target(routes.path(start), alive, analysis.nonzero):
            seen.add(cut.cause)
            yield _finding(analysis, terms, routes, start, cut, varying)


def check_run(run: RunAnalysis) -> Iterator[Diagnostic]:
    explained = {each.source for each in run.found}
    yield from (each for each in run.in_graphs(_in_iteration) if each.source not in explained)
    nodes = (value.producer for each in run.distinct for value in each.analysis().reach.intended)
    trained = {str(node.op.source) for node in nodes if node}
    if run.is_long(run.header.backward_calls):
        yield from (each for each in run.in_graphs(_left_behind) if str(each.source) not in trained)
        yield from _only_the_last(run)


def _only_the_last(run: RunAnalysis) -> Iterator[Diagnostic]:
    """A loop computes a loss for each batch, and backward comes after the loop."""
    for iteration in run.distinct[:1] if len({each.seen.site for each in run.distinct}) == 1 else ():
        graph, analysis = iteration.seen, iteration.analysis()
        last = next((op for op in graph.ops if graph.loss in op.outputs), None)
        alike = [
            node
            for op, node in zip(graph.ops, iteration.graph.nodes, strict=True)
            if last and (op.name, op.site) == (last.name, last.site)
        ]
        dropped = [node for node in alike[:-1] if analysis.ancestors.isdisjoint(node.outputs)]
        is_alone = (
            run.header.backward_calls <= run.header.steps + 1 and alike and alike[-1].outputs[0] in analysis.ancestors
        )
        if last and len(dropped) >= 2 and is_alone:
            yield run.finding(
                RULE,
                f"This loss is computed {len(alike)} times for each backward call, and only the last one trains",
                last.site,
                graph.step,
                [(graph.site, "the backward call")],
                help=f"Move {run.say.clear}(), backward() and step() into the loop over the batches.",
                remedies=(StepInLoop(run.source(last.site), run.source(graph.site)),),
            )


def _in_iteration(analysis: Analysis) -> Iterator[Diagnostic]:
    """Only the weights that this call trains: a term for another optimizer's weights may be cut on purpose."""
    analysis.meant_to_learn = set()
    return check(analysis)


def _left_behind(analysis: Analysis) -> Iterator[Diagnostic]:
    """The loss was added to another term, but backward was called without that one."""
    used, needed = analysis.ancestors, analysis.reach.needed

    def scalar_terms(value: Value) -> list[Value]:
        return [] if value in used else [each for each in summands(value, needed) if each.var.is_scalar]

    for node in (each for each in analysis.graph.nodes if each.info.means(Meaning.ADDS)):
        parts = walk([each for each in node.outputs if each not in used and each.var.is_scalar], scalar_terms)
        left = [each.producer for each in parts if each in needed and each not in used and not scalar_terms(each)]
        term = min(filter(None, left), key=lambda each: each.order, default=None)
        if term and analysis.program.capture and not analysis.reach.intended.isdisjoint(parts):
            call = analysis.program.capture.backward
            places = (node.op.source, "it is added to the loss here"), (call, "this call is given the loss without it")
            yield RULE.finding(
                f"The term from {words.short_type(term.op)} is added to the loss, but trains nothing",
                term.op,
                detail="backward() is called on another term alone, and not on the sum",
                help="Call backward() on the sum.",
                related=[Related(place.file, place.line, label) for place, label in places if place],
                remedies=(BackwardOnSum(node.op.source, call),),
            )


def _is_deliberate(analysis: Analysis, term: Value, terms: set[Value], alive: set[Value], varying: set[Value]) -> bool:
    parts = walk([term], lambda value: () if value in alive and value in terms else summands(value, varying))
    if any(value in alive and value in terms for value in parts):
        return True  # x + stop(f(x) - x): a straight-through estimator
    # A constant that the rest of the loss also uses, such as the maximum in a hand-written logsumexp.
    return any(
        result in alive and result in analysis.nonzero and result not in terms
        for value in parts
        if value not in alive and value.producer is not None and value.var in analysis.stopped
        for node in value.consumers
        for result in node.grad_outputs
    )


def _is_target(path: list[Value], alive: set[Value], nonzero: set[Value]) -> bool:
    """A fixed tensor that also weights what learns: p * log(p) - p * log(q) is a divergence from the target p."""
    return any(
        node.info.means(Meaning.MULTIPLIES) and result in alive and result in nonzero
        for value in path
        if value not in alive and not value.var.is_scalar
        for node in value.consumers
        for result in node.grad_outputs
    )


def _finding(
    analysis: Analysis, terms: list[Value], routes: Routes, start: Value, cut: Cut, varying: set[Value]
) -> Diagnostic:
    """`routes`, `start` and `cut` are those of the first term. The others come from the same line."""
    term, every_route, line = terms[0], Routes(terms, analysis.stopped) if terms[1:] else routes, line_of(cut.op)
    stopped = (value for value in ancestors(terms) if terms[1:] and value.var in analysis.stopped and value.producer)
    cuts = [cut, *(each for value in stopped if line and line_of((each := Cut(CutKind.FLAG, value)).op) == line)]
    fix, advice = reopen(
        analysis, every_route, cuts, lambda trial: trial.reach.downstream(trial.learners, _PASSES).issuperset(terms)
    )
    names = [value.name for value in analysis.learners if value in every_route]
    more = f"; the same line makes {words.count(len(terms) - 1, 'more such term')}" * bool(terms[1:])
    # The user knows the term by the name that it had before it was weighted.
    shown = cut.value if cut.value in walk([term], lambda value: summands(value, varying)) else term
    return RULE.finding(
        f"The term '{shown.name}' changes the loss, but trains nothing",
        cut.op,
        detail=f"{cut}, so {words.subject(names, 'learns', 'learn')} nothing from this term{more}",
        help=advice or cure(cut.value.var),
        vars=[*dict.fromkeys([cut.value.name, term.name])],
        fix=fix,
        remedies=reconnection(cut),
        path=[value.name for value in (*routes.path(start), *analysis.routes.path(term)[1:])],
    )
