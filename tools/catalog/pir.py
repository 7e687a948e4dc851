"""The ops of Paddle 3: their traits from the wheel's headers, their slots from its library."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import paddle

from tools.catalog import native

INCLUDE = Path(paddle.__file__).parent / "include" / "paddle"
HEADERS = (
    "pir/include/core/builtin_op.h",
    "pir/include/dialect/control_flow/ir/cf_op.h",
    "fluid/pir/dialect/operator/ir/*_op.h",
)
OP_CLASS = re.compile(
    r'class\s[^;{]*?(\w+)\s*:\s*public\s+(?:pir::)?Op<([^{]*)\{.*?name\(\)\s*\{\s*return\s+"([^"]+)"', re.DOTALL
)

# No VjpInterface in the header, yet a gradient passes: ir_backward.py treats these by name, or they only
# hand a value on.
PASS_GRADIENTS = {
    "builtin.combine",
    "builtin.shadow_output",
    "builtin.slice",
    "builtin.split",
    "cf.tuple_push",
    "pd_op.fetch",
    "pd_op.pylayer",
}
# ir_backward.py lets these end a path by name.
END_PATHS = {"cf.tuple_pop", "cf.stack_create", "cf.yield", "pd_op.full_like", "pd_op.share_var"}
# A tensor array's gradient is updated in place, outside the grad semantics that these ops declare.
GRAD_INPUTS = {"pd_op.array_read": ["array"], "pd_op.array_write_": ["array", "x"], "pd_op.fetch": ["x"]}


def describe_ops() -> dict[str, dict[str, Any]]:
    """A catalog row for each op that a saved program can hold."""
    legacy_types = _legacy_types()
    rows = {op_type: _row(op_type, class_name, traits, legacy_types) for op_type, class_name, traits in _declarations()}
    for op_type, row in rows.items():
        slots = _grad_outputs(op_type, rows)
        if row["gradient"] == "maker" and slots:
            row["grad_outputs"] = slots
    return rows


def _declarations() -> Iterator[tuple[str, str, set[str]]]:
    for pattern in HEADERS:
        for header in sorted(INCLUDE.glob(pattern)):
            for class_name, bases, op_type in OP_CLASS.findall(header.read_text(encoding="utf-8")):
                if not op_type.startswith("onednn_op."):  # Made by passes at run time.
                    yield op_type, class_name, set(re.findall(r"\w+", bases))


def _row(op_type: str, class_name: str, traits: set[str], legacy_types: dict[str, str]) -> dict[str, Any]:
    dialect, name = op_type.split(".")
    signature = native.signature(class_name) if dialect == "pd_op" else None
    inputs, outputs, attributes = signature or ([], [], [])
    row: dict[str, Any] = {
        "inputs": [str(slot.name) for slot in inputs],
        "outputs": outputs,
        "shape_inputs": sorted(str(slot.name) for slot in inputs if slot.no_need_buffer),
    }

    # This follows append_backward_ops, down to its "has no grad op".
    has_no_edge = signature is not None and not (inputs and outputs)
    if "VjpInterface" in traits or op_type in PASS_GRADIENTS:
        row["gradient"] = "maker"
        if signature:
            declared = sorted(str(slot.name) for slot in inputs if slot.with_grad_semantic)
            row["grad_inputs"] = GRAD_INPUTS.get(op_type, declared)
    elif "ForwardOnlyTrait" in traits or dialect == "builtin" or op_type in END_PATHS or has_no_edge:
        row["gradient"] = "empty"
    else:
        row["gradient"] = "missing"

    # An in-place op, such as relu_, is one op with its plain form in Paddle 2.
    spellings = (name, name.rstrip("_"), f"{name}_") if dialect == "pd_op" else ()
    legacy_type = next((legacy_types[each] for each in spellings if each in legacy_types), None)
    if legacy_type:
        row["legacy_type"] = legacy_type
        row["legacy_names"] = {
            **{attribute: native.legacy_attribute(legacy_type, attribute) for attribute in attributes},
            **{slot: native.legacy_slot(legacy_type, slot) for slot in row["inputs"] + outputs},
        }
    return row


def _legacy_types() -> dict[str, str]:
    """The Paddle 2 type of each Paddle 3 op name."""
    unchanged = {name: name for name in paddle.base.core.get_all_op_names()}
    renames = {**unchanged, **native.renamed_ops()}

    # Of several generations the newest wins: transpose2 over transpose, lookup_table_v2 over lookup_table.
    def generation(old: str) -> tuple[bool, bool, str]:
        return "_v1" not in old, old != renames[old], old

    return {renames[old]: old for old in sorted(renames, key=generation)}


def _grad_outputs(op_type: str, rows: dict[str, dict[str, Any]]) -> list[str]:
    """The outputs whose gradient the op's grad op takes as an input; none if the names do not tell."""
    outputs = rows[op_type]["outputs"]
    if len(outputs) == 1:
        return outputs
    grad_inputs = rows.get(op_type.rstrip("_") + "_grad", {}).get("inputs", [])
    wanted = [name[: -len("_grad")] for name in grad_inputs if name.endswith("_grad")]
    return sorted(wanted) if set(wanted) <= set(outputs) else []
