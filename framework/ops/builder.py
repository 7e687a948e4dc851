"""Append an op as one would call a function. The text form and `framework.layers` are both built on this."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import Any

from framework.dialects import OWN
from framework.ir import Block, FreshNames, InvalidArgumentError, Slot, Variable, limits
from framework.ir.dtypes import carries_gradient, dtype_name
from framework.ops.binding import GRAD, find_binding
from framework.ops.definition import REQUIRED, OpDef
from framework.ops.registry import registry

Outputs = int | Sequence[Variable | str] | None


@cache
def spellings() -> Mapping[str, OpDef]:
    """Every op by its type, and by its friendlier names."""
    return {name: each for each in registry().values() for name in each.spelled} | dict(registry())


def find_op(name: str) -> OpDef:
    if name in spellings():
        return spellings()[name]
    forward = spellings().get(name.removesuffix(GRAD))
    if forward and (binding := find_binding(forward.type + GRAD, OWN)):
        return binding.definition
    raise InvalidArgumentError(not_an_op(name))


def not_an_op(name: str) -> str:
    return f"'{name}' is not an op.{suggestion(name, spellings())}"


def suggestion(name: str, known: Iterable[str]) -> str:
    """Only for a slip of the fingers. A name that merely looks alike, as det does detach, is another function."""
    meant = next((each for each in known if _is_slip(_letters(name), _letters(each))), None)
    return f" Did you mean '{meant}'?" if meant and not name.endswith("_") else ""


def _letters(name: str) -> str:
    """Without case, underscores and doubled letters."""
    return re.sub(r"(.)\1+", r"\1", name.lower().replace("_", ""))


def _is_slip(typed: str, meant: str) -> bool:
    """Two neighbours are swapped, or a long name lacks one of its inner letters."""
    swapped = (meant[:at] + meant[at + 1] + meant[at] + meant[at + 2 :] for at in range(len(meant) - 1))
    short = (meant[:at] + meant[at + 1 :] for at in range(1, len(meant) - 1) if len(meant) > 5 and meant[at].isalpha())
    return typed == meant or typed in swapped or typed in short


def new_name(block: Block, stem: str) -> str:
    """`stem` and a number that no variable has. Counting from the block's size keeps a long program linear."""
    return FreshNames(block.vars, ".", first=len(block.ops)).numbered(stem)


def call(
    block: Block,
    name: str,
    arguments: Sequence[Any],
    keywords: Mapping[str, Any],
    outputs: Outputs = None,
    names: Sequence[str] = (),
) -> list[Variable | str]:
    """Append the op `name` and return its outputs.

    Inputs come by position or by slot name, then attributes by position or by name. A number or a list of
    numbers as an input becomes a constant. `outputs` is how many are wanted, or the very variables to write.
    """
    definition = find_op(_meant(name, arguments, keywords))
    given, attrs = _sort_arguments(definition, [*arguments], dict(keywords))
    like = _first_float(given.values())
    constant_type = attrs.get("dtype") if definition.type == "range" else like
    inputs = {slot.name: _inputs(block, definition, slot, value, constant_type) for slot, value in given.items()}
    dtype = _output_dtype(definition, attrs, like or _first_float(inputs.values()))
    chosen = [] if outputs is None or isinstance(outputs, int) else [*outputs]
    count = outputs if isinstance(outputs, int) else len(chosen)
    count = count or attrs.get("num") or len(attrs.get("sections") or ()) or 1
    if not isinstance(count, int) or not 0 < count <= limits.OPS.value:
        raise InvalidArgumentError(f"{name} cannot give {count!r} outputs.")
    slots = _output_slots(definition, count, name)
    written: dict[str, list[Variable | str]] = {}
    results: list[Variable | str] = []
    for position, slot in enumerate(slots):
        wish = names[position] if position < len(names) else None
        differentiable = position == 0 or slot.name not in definition.no_grad
        if position < len(chosen):
            result = chosen[position]
        elif position >= count and slot.name.removesuffix("Out") in inputs:
            result = inputs[slot.name.removesuffix("Out")][0]  # such as batch norm's running mean
        else:
            shape = () if definition.type == "mean" else None  # a run gives every other shape
            result = block.create_var(wish or new_name(block, name), dtype if differentiable else None, shape)
        written.setdefault(slot.name, []).append(result)
        results.append(result)
    block.append_op(definition.type, inputs, written, attrs)
    return results[:count]


def constant(block: Block, value: Any, dtype: Any = None) -> Variable:
    """A number, or nested lists of numbers, as a variable. Like Paddle's, it is stopped."""
    import numpy as np

    array = numbers_of(value)
    dtype = dtype or ("float32" if array.dtype.kind == "f" else array.dtype)
    var = block.create_var(new_name(block, "constant"), dtype, array.shape, stop_gradient=True)
    attrs = {"shape": [*array.shape], "dtype": var.dtype}
    if np.ndim(array) == 0:
        block.append_op("fill_constant", {}, {"Out": var}, attrs | {"value": array.item()})
    else:
        block.append_op("assign_value", {}, {"Out": var}, attrs | {"values": array.reshape(-1).tolist()})
    return var


def numbers_of(value: Any) -> Any:
    import numpy as np

    try:
        array = np.asarray(value)
    except (ValueError, TypeError):
        raise InvalidArgumentError("The rows of a list of numbers must all have the same length.") from None
    if array.dtype.kind not in "fiub":
        raise InvalidArgumentError(f"Expected a variable, a number or a list of numbers. But received {value!r:.60}.")
    return array


def _meant(name: str, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> str:
    """Paddle's `sum` op adds a list and its `mean` has no axis, but sum(x) and mean(x, axis=1) are reductions."""
    if name == "sum" and arguments and isinstance(arguments[0], Variable):
        return "reduce_sum"
    return "reduce_mean" if name == "mean" and (keywords or arguments[1:]) else name


def _sort_arguments(
    definition: OpDef, arguments: list[Any], keywords: dict[str, Any]
) -> tuple[dict[Slot, Any], dict[str, Any]]:
    if definition.type == "range" and 0 < len(arguments) < 3 and "step" not in keywords:  # as in Python
        arguments = [0, *arguments, 1] if len(arguments) == 1 and "end" not in keywords else arguments
        keywords = keywords if len(arguments) == 3 else {"step": 1, **keywords}
    if len(arguments) > len(definition.inputs) + len(definition.attrs):
        raise InvalidArgumentError(f"{_signature(definition)} was given {len(arguments)} arguments.")
    given = dict(zip(definition.inputs, arguments, strict=False))
    attrs = dict(zip(definition.attrs, arguments[len(definition.inputs) :], strict=False))
    slots = {slot.name.lower(): slot for slot in definition.inputs}
    for keyword, value in keywords.items():
        if keyword in definition.attrs:
            attrs[keyword] = value
        elif keyword.lower() in slots:
            given[slots[keyword.lower()]] = value
        elif same := next((each for each in _SAME_ATTRS.get(keyword, ()) if each in definition.attrs), None):
            if keyword == "dim" and same in attrs:  # as in PyTorch's split(x, 2, dim=1)
                raise InvalidArgumentError(f"{_signature(definition)} was given {same} twice.")
            attrs[same] = value
        else:
            raise InvalidArgumentError(f"{_signature(definition)} has no argument '{keyword}'.")
    lacking = [slot.name for slot in definition.inputs if not slot.optional and given.get(slot) is None]
    lacking += [name for name, default in definition.attrs.items() if default is REQUIRED and name not in attrs]
    if lacking:
        raise InvalidArgumentError(f"{_signature(definition)} needs {' and '.join(lacking)}.")
    for name, value in attrs.items():
        if _holds_variable(value):
            raise InvalidArgumentError(f"The attribute {name} of {definition.type} takes a constant, not a variable.")
        if name in definition.list_attrs and isinstance(value, int | float):
            attrs[name] = [value]
    return {slot: value for slot, value in given.items() if value is not None}, attrs


# Today's Paddle and PyTorch spell these attributes differently from the op's proto.
_SAME_ATTRS = {
    "axis": ("dim", "axes", "Axis"),
    "dim": ("axis", "axes", "Axis"),
    "keepdim": ("keep_dim", "keepdims"),
    "keepdims": ("keep_dim", "keepdim"),
    "eps": ("epsilon",),
    "perm": ("axis",),
    "p": ("dropout_prob",),
    "num_classes": ("depth",),
    "transpose_x": ("transpose_X",),
    "transpose_y": ("transpose_Y",),
}


def _inputs(block: Block, definition: OpDef, slot: Slot, value: Any, dtype: Any) -> list[Variable]:
    items = value if slot.many and isinstance(value, list | tuple) else [value]
    own_type = slot.name in definition.no_grad and definition.type != "range"  # labels and indices stay integers
    return [
        item if isinstance(item, Variable) else constant(block, item, None if own_type else dtype) for item in items
    ]


def _output_slots(definition: OpDef, count: int, name: str) -> list[Slot]:
    """One for each variable to write: those asked for, then those that the op or its grad op cannot do without."""
    first, *rest = definition.outputs
    if not first.many and count > len(definition.outputs):
        raise InvalidArgumentError(f"{name} gives {len(definition.outputs)} output(s), not {count}.")
    asked = [first] * count if first.many else [*definition.outputs[:count]]
    kept = {slot.name for slot in definition.own_grad.inputs} if definition.own_grad else set()
    updated = {slot.name + "Out" for slot in definition.inputs}
    needed = [
        slot for slot in rest if not slot.optional or slot.name in kept | updated or definition.names_every_output
    ]
    return asked + [slot for slot in needed if slot not in asked]


def _output_dtype(definition: OpDef, attrs: dict[str, Any], like: str | None) -> str | None:
    declared = attrs.get("dtype") or attrs.get("out_dtype") or definition.dtype
    return dtype_name(declared) if declared else like


def _first_float(values: Any) -> str | None:
    for value in values:
        for item in value if isinstance(value, list | tuple) else [value]:
            if isinstance(item, Variable) and item.dtype and carries_gradient(item.dtype):
                return item.dtype
    return None


def _holds_variable(value: Any) -> bool:
    return isinstance(value, Variable) or (isinstance(value, list | tuple) and any(map(_holds_variable, value)))


def _signature(definition: OpDef) -> str:
    return f"{definition.type}({', '.join([*map(str, definition.inputs), *definition.attrs])})"
