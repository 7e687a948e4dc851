from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from framework.diagnostics.analysis import Analysis
from framework.diagnostics.diagnostic import Diagnostic
from framework.diagnostics.rule import Rule
from framework.ir import Program, grad_var_name, words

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
    held = program.optimized if program.capture else _held_or_new(program)
    if held is None:
        if program.capture:
            analysis.skip(RULE.code, "no optimizer was captured")
        return
    left_out = [value for value in analysis.learners if value in analysis.reach.intended and value.name not in held]
    if left_out:
        names = [value.name for value in left_out]
        yield RULE.finding(
            words.subject(names, "gets", "get") + " a gradient that no optimizer applies",
            help="No toggle helps. Give the optimizer these parameters, or freeze them if they are to stay fixed.",
            source=left_out[0].var.source,
            parameters=names,
        )


def check_run(run: RunAnalysis) -> Iterator[Diagnostic]:
    weights, enough = run.tables.weights, run.is_long(run.header.steps)
    left = {each for each in run.had_gradient - run.holders.keys() - run.changed if run.tally[each].nonzero > 1}
    for is_meant in (False, True) if run.holders and enough else ():
        # A model that was loaded, or is in eval mode, may be there only to pass a gradient on.
        trained = {weights[each].model for each in run.holders}
        group = {
            each
            for each in left
            if is_meant == (weights[each].settled and (weights[each].model not in trained or _is_upstream(run, each)))
        }
        if not group:
            continue
        since = min(run.tally[each].first_gradient for each in group)
        stale = {each for each in run.meant_to_learn if run.tally[each].last_gradient < since}
        holder = max(run.tables.updaters.values(), key=lambda each: len(stale.intersection(each.weights)))
        hidden = next((weights[each].hidden_in for each in group if weights[each].hidden_in), "")
        detail, advice = "", "Give the optimizer these parameters, or freeze them if they are to stay fixed."
        if hidden:
            detail = (
                f"{hidden if hidden == 'the model' else repr(hidden)} calls them, but parameters() does not list them"
            )
            advice = "Keep the layers in an nn.ModuleList or nn.ModuleDict, and build them in __init__."
        elif stale and not is_meant:
            detail = f"the optimizer holds {words.count(len(stale), 'other parameter')}, which get no gradient"
            advice = "Build the optimizer after the model is copied or its layers are replaced."
        found = run.finding(
            RULE,
            run.subject(group, "gets", "get") + " a gradient that no optimizer applies",
            holder.site,
            since,
            weights=group,
            detail=detail or f"none of them changed in {words.count(run.header.steps, 'step')}",
            help=advice,
        )
        yield replace(found, severity="note") if is_meant else found


def _is_upstream(run: RunAnalysis, weight: int) -> bool:
    """It comes before a weight that is trained, as a pretrained backbone does."""
    return weight < max(run.holders)


def _held_or_new(program: Program) -> set[str] | None:
    """A parameter that only a toggle gave a gradient would be in the optimizer once the program is built again."""
    block = program.global_block()
    updated = {name for op in block.ops if op.role == "optimize" for name in op.input_names}
    parameters = {var.name for var in block.all_parameters()}
    if updated.isdisjoint(parameters):
        return None
    return updated | {name for name in parameters if not block.has_var(grad_var_name(name))}
