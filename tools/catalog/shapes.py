"""Which inputs an op reads only for their shape, where Paddle's no_need_buffer mark says otherwise."""

from __future__ import annotations

from typing import Any

# These read no values from the slot, but not every release marks it.
UNMARKED = {
    "anchor_generator": ["Input"],
    "density_prior_box": ["Image", "Input"],
    "expand_as": ["target_tensor"],
    "expand_as_v2": ["Y"],
    "fill_any_like": ["X"],
    "fill_zeros_like": ["X"],
    "gaussian_random_batch_size_like": ["Input"],
    "is_empty": ["X"],
    "pad_constant_like": ["X"],
    "prior_box": ["Image", "Input"],
    "shape": ["Input"],
    "size": ["Input"],
    "pd_op.anchor_generator": ["input"],
    "pd_op.create_array_like": ["input"],
    "pd_op.empty_like": ["x"],
    "pd_op.expand_as": ["y"],
    "pd_op.full_batch_size_like": ["input"],
    "pd_op.full_like": ["x"],
    "pd_op.is_empty": ["x"],
    "pd_op.ones_like": ["x"],
    "pd_op.prior_box": ["image", "input"],
    "pd_op.zeros_like": ["x"],
}

# These are marked because they copy nothing, yet their output shows the slot's values.
VIEWS = {
    "as_strided": "input",
    "depend": "X",
    "tensor_unfold": "input",
    "view_dtype": "input",
    "view_shape": "input",
    "pd_op.as_strided": "input",
    "pd_op.view_dtype": "input",
}


def shape_inputs(op_type: str, row: dict[str, Any]) -> list[str]:
    """The row's marked slots, corrected."""
    slots = {*row.get("shape_inputs", ()), *UNMARKED.get(op_type, ())}
    return sorted(slot for slot in row.get("inputs", ()) if slot in slots and slot != VIEWS.get(op_type))
