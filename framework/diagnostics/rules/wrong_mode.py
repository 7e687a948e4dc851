from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from framework.diagnostics.diagnostic import Diagnostic
from framework.diagnostics.rule import Rule
from framework.ir import words
from framework.patching.remedies.mode import RestoreMode

if TYPE_CHECKING:
    from framework.diagnostics.run_analysis import RunAnalysis

RULE = Rule(
    "wrong-mode",
    "warning",
    "Training goes on in eval mode after an evaluation, without dropout and with fixed batch-norm statistics.",
    example="""
        for x, y in batches:
            optimizer.zero_grad()
            F.mse_loss(model(x), y).backward()
            optimizer.step()
            model.eval()
            with torch.no_grad():
                model(x)
    """,
    example_is_torch=True,
    runs_only=True,
    paddle="Call model.train() after each evaluation.",
    pytorch="Call model.train() after each evaluation. from_pretrained returns a model in eval mode too.",
)


def check_run(run: RunAnalysis) -> Iterator[Diagnostic]:
    for spell in (each for each in run.tables.spells.values() if each.steps >= 3 and (each.evaluated or run.is_over)):
        found = run.finding(
            RULE,
            "Training goes on in eval mode" + " after an evaluation" * spell.evaluated,
            spell.site,
            spell.step,
            detail=f"{words.count(spell.steps, 'step')} of {run.header.steps:,} trained "
            f"with {' and '.join(spell.layers[:3])} in eval mode",
            help="Call model.train() after the evaluation."
            if spell.evaluated
            else "Unless that is meant, call model.train().",
            remedies=(RestoreMode(run.source(spell.site), run.source(run.header.backward_site)),),
        )
        yield found if spell.evaluated else replace(found, severity="note")
