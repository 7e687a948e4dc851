from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from framework.diagnostics.analysis import Analysis
from framework.diagnostics.diagnostic import Diagnostic
from framework.diagnostics.rule import Rule
from framework.ir import Program, grad_var_name, words
from framework.patching.remedies.parameters import AddParameters, LeftOut, Register

if TYPE_CHECKING:
    from framework.diagnostics.run_analysis import RunAnalysis

RULE = Rule(
    "not-in-optimizer",
    "warning",
    "A parameter gets a gradient, but no optimizer updates it.",
    example="""
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        model.head = nn.Linear(6, 3)  # the optimizer still holds the old head
    """,
    example_is_torch=True,
    paddle="Pass every trainable parameter to the optimizer, after the last layer has been created.",
    pytorch="Build the optimizer after the last module is added or replaced, or call add_param_group.",
)


def check(analysis: Analysis) -> Iterator[Diagnostic]:
    program = analysis.program
    is_text = program.capture is None and program.optimized is not None
    held = program.optimized if program.capture or is_text else _held_or_new(program)
    if held is None:
        if program.capture:
            analysis.skip(RULE.code, "no optimizer was captured")
        return
    left_out = [value for value in analysis.learners if value in analysis.reach.intended and value.name not in held]
    for value in left_out if is_text else ():
        yield RULE.finding(
            f"This line's result is no leaf, so it gets no .grad; the nameless leaf '{value.name}' gets it",
            help="No toggle helps. Require the gradient last, as in (torch.randn(3) * 0.01).requires_grad_().",
            source=value.var.source,
            parameters=[value.name],
        )
    if left_out and not is_text:
        names = [value.name for value in left_out]
        yield RULE.finding(
            words.subject(names, "gets", "get") + " a gradient that no optimizer applies",
            help="No toggle helps. Give the optimizer these parameters, or freeze them if they are to stay fixed.",
            source=left_out[0].var.source,
            parameters=names,
        )


def check_run(run: RunAnalysis) -> Iterator[Diagnostic]:
    if not run.holders or not run.is_long(run.header.steps):
        return
    weights, loose = run.tables.weights, run.had_gradient - run.holders.keys() - run.changed - run.fleeting
    anew = [each for each in sorted(loose) if weights[each].made_in_forward]
    if any(weights[each].replaced for each in anew):
        message = "This line makes new weights in every forward pass, so no optimizer has them"
        advice = "Build the layer or the parameter once, in __init__."
        yield run.finding(RULE, message, weights[anew[0]].made_at, 1, weights=anew, help=advice)
        loose -= {each for each in loose if weights[each].made_in_forward or weights[each].replaced}
    left = {each for each in loose if run.tally[each].gradients > 2}
    since = min((run.tally[each].first_gradient for each in left), default=0)
    stepping = {key for key, series in run.series.items() if series[-1].update.step >= since}
    stale = {
        each for each in run.meant_to_learn if run.tally[each].last_gradient < since and run.holders[each] in stepping
    }
    # A backbone or another model that was loaded, or is in eval mode, may be there only to pass a gradient on.
    trained = {weights[each].model for each in run.holders}
    meant = {
        each
        for each in left
        if weights[each].settled and not stale and (weights[each].model not in trained or each < max(run.holders))
    }
    if left - meant:
        yield _left_out(run, left - meant, stale)
    if meant:
        yield replace(_left_out(run, meant, stale), severity="note")


def _left_out(run: RunAnalysis, group: set[int], stale: set[int]) -> Diagnostic:
    first, updaters = run.tables.weights[min(group)], [*run.tables.updaters.values()]
    twin = next(
        (b for a, b in itertools.combinations(updaters, 2) if a.weights == b.weights and a.site != b.site), None
    )
    holder = twin or max(reversed(updaters), key=lambda each: len(stale.intersection(each.weights)))
    detail = f"nothing changed {'them' if len(group) > 1 else 'it'} in {words.count(run.header.steps, 'step')}"
    advice = "Give the optimizer these parameters, or freeze them if they are to stay fixed."
    is_later = first.made_at is not None and holder.site is not None and first.made_at > holder.site  # sites count up
    weights = (run.tables.weights[each] for each in sorted(group))
    made = tuple(dict.fromkeys(LeftOut(run.source(each.made_at), each.name * (each.model is None)) for each in weights))
    if first.hidden_in:
        detail = f"'{first.hidden_in}' calls them, but its parameters() does not list them".replace(
            "'the model'", "the model"
        )
        advice = f"Keep the layers in {run.say.containers}."
    elif twin:
        detail = "this optimizer holds the same parameters as an earlier one"
    elif first.sharded and stale:
        advice = "Build the optimizer after fully_shard, which replaces the parameters."
    elif is_later:
        advice = "Build the optimizer after the line that makes them."
    elif stale:
        detail = f"the optimizer holds {words.count(len(stale), 'other parameter')}, to which no gradient comes"
        advice = "Build the optimizer after the model is copied or its layers are replaced."
    return run.finding(
        RULE,
        run.subject(group, "gets", "get") + " a gradient that no optimizer applies",
        holder.site,
        min(run.tally[each].first_gradient for each in group),
        [(first.made_at, "they are made here")],
        group,
        detail=detail,
        help=advice,
        remedies=(
            Register(tuple(each.made for each in made))
            if first.hidden_in
            else AddParameters(run.source(holder.site), made, is_later, bool(twin or stale)),
        ),
    )


def _held_or_new(program: Program) -> set[str] | None:
    """A parameter that only a toggle gave a gradient would be in the optimizer once the program is built again."""
    block = program.global_block()
    updated = {name for op in block.ops if op.role == "optimize" for name in op.input_names}
    parameters = {var.name for var in block.all_parameters()}
    if updated.isdisjoint(parameters):
        return None
    return updated | {name for name in parameters if not block.has_var(grad_var_name(name))}
