"""PyTorch. It has no catalog: each op carries what autograd did with it."""

from __future__ import annotations

from framework.dialects.comments import one_by_one, where
from framework.ir.dialect import Dialect, FlagChange, Raising, Wording

_KEEP = "Keep it a tensor until it is in the loss, and compute with torch's own ops."
_GATHER = "Put this rank's own tensor back into the result, gathered[rank] = tensor, or use "
_CURES = {
    "detach()": "Remove the .detach(). If these are to stay fixed, call requires_grad_(False) on them instead.",
    "detach_()": "Remove the .detach_().",
    ".data": "Use the tensor itself, without .data.",
    "no_grad": "Move this line out of torch.no_grad(), or run it again outside for the loss that trains these.",
    "inference_mode": "Move this line out of torch.inference_mode().",
    "checkpoint": "Pass use_reentrant=False. With transformers: "
    'gradient_checkpointing_enable(gradient_checkpointing_kwargs={"use_reentrant": False}).',
    "a custom Function": "Pass the weights to the Function's apply() as arguments, and return their gradients.",
    "autograd.grad() without create_graph=True": "Pass create_graph=True to torch.autograd.grad.",
    "torch.tensor()": "Use torch.stack or .to() instead: torch.tensor() copies the numbers and drops their history.",
    "all_gather()": f"{_GATHER}torch.distributed.nn.functional.all_gather, which has a gradient.",
    **dict.fromkeys(
        ("all_gather_into_tensor()", "all_gather_single()"), "Use torch.distributed.nn.functional.all_gather."
    ),
    **dict.fromkeys((".item()", "float()", ".numpy()", ".tolist()"), _KEEP),
}


def _lines(change: FlagChange) -> str:
    var, op, stop = change.var, change.op, change.stop
    if var.is_parameter:
        return f"model.get_parameter({var.name!r}).requires_grad_({not stop})"
    if op is None:
        return f"{where(var, op)}\ntensor.requires_grad_({not stop})  # that tensor, before the step uses it"
    line = "result = result.detach()  # the result of that line" if stop else "# Remove the detach() there."
    return f"{where(var, op)}\n{line}"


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
        code=lambda changes: one_by_one(changes, _lines),
        cures=_CURES,
    ),
)
