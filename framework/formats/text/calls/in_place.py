"""`x += y`, `x[i] = y` and methods such as `x.add_(y)`. No op overwrites, so each makes a new variable."""

from __future__ import annotations

from typing import Any

from framework.formats.text.calls import arranging
from framework.formats.text.calls.emitting import cast, is_float, shape, tensor
from framework.formats.text.draft import draft
from framework.ir import Variable
from framework.ir.capture import Skipped
from framework.ops.checks import require

_KEEP_THEIR_OUTPUT = ("relu", "sigmoid", "tanh", "exp", "sqrt", "rsqrt", "softmax", "log_softmax", "reciprocal")
_KEEP_NO_INPUT = ("elementwise_add", "elementwise_sub", "scale", "assign", "mean", "reduce_mean", "reduce_sum", "slice")


def is_method(name: str) -> bool:
    return name.endswith("_") and not name.startswith("_") and name != "requires_grad_"


def fitted(x: Any, value: Any) -> Variable:
    """`value` with the shape and dtype of `x`."""
    value = cast(value, draft().dtype(tensor(x)))
    return value if shape(value) == shape(x) else arranging.expand(value, shape(x))


def write(old: Any, new: Variable) -> Variable:
    old, current = tensor(old), draft()
    if new is old:
        return old
    if old.is_parameter:
        require(
            current.no_grad or old.stop_gradient,
            f"PyTorch refuses to write into '{old.name}', a leaf that requires grad, outside torch.no_grad().",
        )
        current.require_unread(old, "Writing into a parameter")
        require(shape(new) == shape(old), f"'{old.name}' has shape {shape(old)}, but is given {shape(new)}.")
        current.set_value(old, current.value(new), current.is_random(new))
        current.spend(new)
        return old
    require(
        not current.no_grad or not current.needs_gradient(old), f"Under no_grad, write into '{old.name}' out of place."
    )
    if current.libraries.get(old) == "torch" and _may_be_kept(old) and current.needs_gradient(new):
        current.note(
            "in place",
            f"PyTorch overwrites '{old.name}' here, and its backward() fails if it needs the old value. "
            "stopgrad makes a new variable, and does not check that.",
        )
        if not any(each.check == "overwritten-variable" for each in current.program.unchecked):
            current.program.unchecked.append(
                Skipped("overwritten-variable", f"line {current.source.line} writes in place")
            )
    require(is_float(old) or not is_float(new), f"'{old.name}' holds {old.dtype}, so floats cannot be written into it.")
    new = cast(new, current.dtype(old))
    current.overwrite(old, new)
    return new


def _may_be_kept(var: Variable) -> bool:
    producer = draft().producers.get(var)
    if producer and producer.type in _KEEP_THEIR_OUTPUT:
        return True
    return draft().was_read(var) and any(
        var.name in op.input_names and op.type not in _KEEP_NO_INPUT for op in draft().block.ops
    )
