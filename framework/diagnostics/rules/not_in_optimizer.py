from __future__ import annotations

from collections.abc import Iterator

from framework.diagnostics.analysis import Analysis
from framework.diagnostics.diagnostic import Diagnostic
from framework.diagnostics.rule import Rule
from framework.ir import Program, grad_var_name, words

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


def _held_or_new(program: Program) -> set[str] | None:
    """A parameter that only a toggle gave a gradient would be in the optimizer once the program is built again."""
    block = program.global_block()
    updated = {name for op in block.ops if op.role == "optimize" for name in op.input_names}
    parameters = {var.name for var in block.all_parameters()}
    if updated.isdisjoint(parameters):
        return None
    return updated | {name for name in parameters if not block.has_var(grad_var_name(name))}
