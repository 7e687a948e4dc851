from __future__ import annotations

from collections.abc import Iterator

from framework.diagnostics.analysis import Analysis
from framework.diagnostics.diagnostic import Diagnostic
from framework.diagnostics.rule import Rule
from framework.ir import Operator
from framework.ops.describe import describe

RULE = Rule(
    "unknown-op",
    "note",
    "An op is in no catalog, so it is drawn and assumed to be differentiable, and it cannot be run.",
    example="""
        w = parameter(shape=[4])
        out = custom_op("fused_relu", w)
        loss = mean(out)
    """,
    paddle="It is probably a custom op. Check that its extension registers a grad op with PD_BUILD_GRAD_OP.",
    pytorch="Check that the extension registers a derivative, with torch.library.register_autograd or a Function.",
    needs_loss=False,
)


def check(analysis: Analysis) -> Iterator[Diagnostic]:
    by_type: dict[str, list[Operator]] = {}
    for op in analysis.program.all_ops():
        if not describe(op).known:
            by_type.setdefault(op.type, []).append(op)
    for type, ops in by_type.items():
        yield RULE.finding(
            f"'{type}' is in no catalog, so it is assumed to be differentiable",
            ops[0],
            detail=f"{ops[0]}" + (f", and {len(ops) - 1} more of this type" if ops[1:] else ""),
            vars=ops[0].output_names,
        )
