"""Paddle's dynamic mode, 2.6 and 3.x. Both call the ops that Paddle 3 has in its programs."""

from __future__ import annotations

from dataclasses import replace

from framework.dialects.comments import one_by_one, where
from framework.dialects.paddle import PADDLE3, WORDING
from framework.ir.dialect import Dialect, FlagChange, Raising

_KEEP = "Keep it a tensor until it is in the loss, and compute with Paddle's own ops."
_CURES = {
    "detach()": "Remove the .detach(). If these are to stay fixed, set stop_gradient = True on them instead.",
    "detach_()": "Remove the .detach_().",
    ".data": "Use the tensor itself, without .data.",
    "stop_gradient = True": "Remove that line. To keep a layer fixed, set the flag on its parameters instead.",
    "no_grad": "Move this line out of paddle.no_grad(), or run it again outside for the loss that trains these.",
    "paddle.to_tensor()": "Use paddle.stack or astype() instead: to_tensor() stops the gradient of what it is given.",
    "recompute()": "Give recompute() an input with stop_gradient=False, or pass use_reentrant=False.",
    "a PyLayer": "Pass the weights to the PyLayer's apply() as arguments, and return their gradients.",
    "a write through a view": "Index once, as in z[i, j] = x: Paddle forgets the history of z[i][j] = x.",
    "paddle.grad() without create_graph=True": "Pass create_graph=True to paddle.grad.",
    "paddle.grad() through to_static": "A to_static function has no second derivative. Leave the part that "
    "paddle.grad goes through in dynamic mode.",
    **dict.fromkeys(("set_value()", "copy_()"), "Use the tensor itself, or paddle.assign(x), which keeps its history."),
    **dict.fromkeys((".item()", "float()", ".numpy()", ".tolist()"), _KEEP),
}


def _lines(change: FlagChange) -> str:
    var, op, stop = change.var, change.op, change.stop
    if var.is_parameter:
        return f"dict(model.named_parameters())[{var.name!r}].stop_gradient = {stop}"
    if op is None:
        return f"{where(var, op)}\ntensor.stop_gradient = {stop}  # that tensor, before the step uses it"
    line = "result = result.detach()  # the result of that line" if stop else "# Remove the detach() there."
    return f"{where(var, op)}\n{line}"


PADDLE = Dialect(
    "paddle",
    Raising.NEVER,
    replace(
        WORDING,
        stopped_expression="({}).detach()",
        code=lambda changes: one_by_one(changes, _lines),
        cures=_CURES,
    ),
    catalogs=PADDLE3.catalogs,
    eager=True,
)
