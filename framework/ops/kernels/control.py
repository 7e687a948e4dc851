"""What control flow needs besides its blocks: branch selection, lists of tensors and tensor arrays.

The gradient of a list is a list, in which None, or a missing tail, stands for zero.
"""

from __future__ import annotations

from typing import Any

from framework.ir import GradState
from framework.ops.checks import require
from framework.ops.examples import example, floats
from framework.ops.lazy import Tensor, torch
from framework.ops.registry import op

Items = list[Any]


@op("flow_backward", "Input*? Upstream*? -> Out*")
def flow_backward(inputs: Items | None, upstream: Items | None, *, flow: dict[str, Any], runner: Any) -> Items:
    """The grad op of every conditional and loop: it replays the op, then runs its grad blocks in reverse."""
    return runner.run_flow_backward(flow, inputs or [], upstream or [])


@op("select_input", "X* Mask -> Out", no_grad="Mask", examples=[example((floats(2), floats(2)), [1])])
def select_input(branches: Items, mask: Tensor) -> Any:
    chosen = int(mask)
    require(0 <= chosen < len(branches), f"Mask must be in [0, {len(branches)}). But received {chosen}.")
    require(branches[chosen] is not None, f"Mask selects branch {chosen}, which did not run.")
    return branches[chosen]


@select_input.grad("X Mask", shape_only="X")
def select_input_grad(branches: Items, mask: Tensor, dout: Any) -> Items:
    return [dout if index == int(mask) else zeros_for(branch, mask.device) for index, branch in enumerate(branches)]


@op("combine", "X*? -> Out")
def combine(items: Items | None) -> Items:
    return list(items or [])


@combine.grad("X", shape_only="X")
def combine_grad(items: Items, dout: Items, *, device: torch.device) -> Items:
    padded = [*dout, *[None] * (len(items) - len(dout))]
    return [zeros_for(item, device) if g is None else g for item, g in zip(items, padded, strict=True)]


@op("unpack", "X -> Out*")
def unpack(items: Items) -> Items:
    return list(items)


@unpack.grad("X", shape_only="X")
def unpack_grad(items: Items, dout: Items, *, device: torch.device) -> Items:
    return combine_grad(items, dout, device=device)


@op("pick", "X -> Out")
def pick(items: Items, *, index: int) -> Any:
    require(0 <= index < len(items), f"The index must be in [0, {len(items)}). But received {index}.")
    return items[index]


@pick.grad("X", shape_only="X")
def pick_grad(items: Items, dout: Any, *, index: int, device: torch.device) -> Items:
    return combine_grad(items, [*[None] * index, dout], device=device)


@op("create_array", "-> Out", gradient=GradState.NON_DIFFERENTIABLE, ignores="dtype")
def create_array() -> Items:
    return []


@op("write_to_array", "X I Array? -> Out", no_grad="I", updates={"Array": "Out"})
def write_to_array(x: Tensor, i: Tensor, array: Items | None) -> Items:
    index, items = int(i), list(array or [])
    require(0 <= index <= len(items), f"I must be in [0, {len(items)}], the array's length. But received {index}.")
    items[index : index + 1] = [x]
    return items


@write_to_array.grad("X I", shape_only="X")
def write_to_array_grad(x: Tensor, i: Tensor, dout: Items) -> tuple[Tensor, Items]:
    index = int(i)
    written = dout[index] if index < len(dout) else None
    rest = [None if position == index else gradient for position, gradient in enumerate(dout)]
    return zeros_for(x, i.device) if written is None else written, rest


@op("read_from_array", "X I -> Out", no_grad="I")
def read_from_array(array: Items, i: Tensor) -> Tensor:
    return pick(array, index=int(i))


@read_from_array.grad("I")
def read_from_array_grad(i: Tensor, dout: Tensor) -> Items:
    return [*[None] * int(i), dout]


@op("lod_array_length", "X -> Out", gradient=GradState.NON_DIFFERENTIABLE, shape_only="X", dtype="int64")
def lod_array_length(array: Items, *, device: torch.device) -> Tensor:
    return torch.full((1,), len(array), device=device)


@op("tensor_array_to_tensor", "X -> Out OutIndex?", no_grad="OutIndex")
def tensor_array_to_tensor(array: Items, *, axis: int = 0, use_stack: bool = False) -> tuple[Tensor, Tensor]:
    require(array, "X must hold a tensor. But the array is empty.")
    items = [item.unsqueeze(axis) for item in array] if use_stack else array
    sizes = torch.tensor([item.shape[axis] for item in items], dtype=torch.int32, device=array[0].device)
    return torch.cat(items, axis), sizes


def zeros_for(value: Any, device: torch.device) -> Any:
    """The zero gradient of a tensor, a list, or a value that was never computed."""
    if isinstance(value, list):
        return [zeros_for(item, device) for item in value]
    return None if value is None else torch.zeros(value.shape, dtype=value.dtype, device=device)


def add_gradients(left: Any, right: Any) -> Any:
    if left is None or right is None:
        return right if left is None else left
    if isinstance(left, list):
        common = min(len(left), len(right))
        return [*map(add_gradients, left, right), *left[common:], *right[common:]]
    return left + right
