"""PyTorch. It has no catalog: each op carries what autograd did with it."""

from __future__ import annotations

from framework.dialects.comments import where
from framework.ir import Operator, Variable
from framework.ir.dialect import Dialect, Raising, Wording


def _code(var: Variable, op: Operator | None, stop: bool) -> str:
    if var.is_parameter:
        return f"model.get_parameter({var.name!r}).requires_grad_({not stop})"
    change = "result = result.detach()  # the result of that line" if stop else "# Remove the detach() there."
    return f"{where(var, op)}\n{change}"


TORCH = Dialect(
    "torch",
    Raising.WHEN_NEEDED,
    Wording(
        frozen="has requires_grad=False",
        stopped="is detached",
        stopped_expression="({}).detach()",
        stopping="Detaching its result",
        to_stop="detach {}",
        to_unstop="keep {} in autograd's graph",
        flag_means="detached, or requires_grad=False",
        missing_grad_maker=lambda op: f"The derivative of {op.type} is not implemented, so backward() raises.",
        code=_code,
    ),
)
