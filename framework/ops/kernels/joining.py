"""Ops that join tensors into one, or part one into several."""

from __future__ import annotations

from collections.abc import Sequence

from framework.ir import limits
from framework.ops.checks import axis_of, broadcastable, has_rank, listed, require, same_shape
from framework.ops.examples import example, floats
from framework.ops.lazy import Tensor, torch
from framework.ops.registry import op


def _named(tensors: list[Tensor]) -> dict[str, Tensor]:
    require(tensors, "X must hold a tensor. But it is empty.")
    return {f"X[{index}]": tensor for index, tensor in enumerate(tensors)}


@op(
    "concat",
    "X* -> Out",
    from_tensor={"AxisTensor": "axis"},
    examples=[example((floats(2, 3), floats(1, 3))), example((floats(2, 1), floats(2, 0), floats(2, 2)), axis=-1)],
)
def concat(parts: list[Tensor], *, axis: int = 0) -> Tensor:
    filled = [part for part in parts if part.numel()] or parts  # Paddle skips an empty tensor of any shape
    axis = _joined_axis(filled, axis)
    if len({(*part.shape[:axis], *part.shape[axis + 1 :], part.dim()) for part in filled}) > 1 or not filled[0].dim():
        shapes = ", ".join(str(list(part.shape)) for part in parts)
        require(False, f"The tensors of X must have axis {axis} and agree on every other. But received {shapes}.")
    return torch.cat(filled, axis)


def _joined_axis(parts: list[Tensor], axis: int) -> int:
    require(parts, "X must hold a tensor. But it is empty.")
    return axis_of(axis, parts[0].dim())


@concat.grad("X", shape_only="X")
def concat_grad(parts: list[Tensor], dout: Tensor, *, axis: int) -> list[Tensor]:
    pieces = iter(dout.split([part.shape[axis] for part in parts if part.numel()], axis) if dout.numel() else ())
    return [next(pieces).to(part.dtype) if part.numel() else dout.new_zeros(part.shape) for part in parts]


@op(
    "stack",
    "X* -> Y",
    examples=[example((floats(2, 3),) * 2, axis=-1), example((floats(),) * 3)],
)
def stack(parts: list[Tensor], *, axis: int = 0) -> Tensor:
    same_shape(**_named(parts))
    return torch.stack(parts, axis_of(axis, parts[0].dim() + 1))


@stack.grad()
def stack_grad(dout: Tensor, *, axis: int) -> list[Tensor]:
    return list(dout.unbind(axis))


@op(
    "split",
    "X -> Out*",
    from_tensor={"AxisTensor": "axis", "SectionsTensorList": "sections"},
    examples=[
        example(floats(4, 3), num=2, counts={"Out": 2}),
        example(floats(2, 6), sections=[1, -1, 2], axis=-1, counts={"Out": 3}),
    ],
)
def split(x: Tensor, *, axis: int = 0, num: int = 0, sections: Sequence[int] = ()) -> list[Tensor]:
    require(x.dim(), "X must have an axis to split. But received a tensor of shape [].")
    axis = axis_of(axis, x.dim())
    total, sizes = x.shape[axis], listed(sections)
    if num > 0:
        require(total % num == 0, f"num must divide the size {total} of axis {axis}. But received num = {num}.")
        limits.PARTS.check(num)
        sizes = [total // num] * num
    elif sizes.count(-1) == 1:
        sizes[sizes.index(-1)] = total - sum(sizes) - 1
    require(
        sizes and sum(sizes) == total and min(sizes) >= 0,
        f"sections must add up to the size {total} of axis {axis}. But received {listed(sections)}.",
    )
    return list(x.split(sizes, axis))


@split.grad("X", shape_only="X")
def split_grad(
    x: Tensor, dout: list[Tensor | None], *, axis: int, num: int, sections: Sequence[int], device: torch.device
) -> Tensor:
    return torch.cat(_or_zeros(dout, split(x, axis=axis, num=num, sections=sections), device), axis)


def _or_zeros(gradients: list[Tensor | None], parts: Sequence[Tensor], device: torch.device) -> list[Tensor]:
    """A part that nothing reads has no gradient, and the list may end before it."""
    padded = [*gradients, *[None] * (len(parts) - len(gradients))]
    return [
        torch.zeros(part.shape, dtype=part.dtype, device=device) if gradient is None else gradient.reshape(part.shape)
        for part, gradient in zip(parts, padded, strict=True)
    ]


def _unstack(type: str, output: str) -> None:
    @op(type, f"X -> {output}*", ignores="num", examples=[example(floats(2, 3), axis=-1, counts={output: 3})])
    def unstack(x: Tensor, *, axis: int = 0) -> list[Tensor]:
        require(x.dim(), "X must have an axis to take apart. But received a tensor of shape [].")
        limits.PARTS.check(x.shape[axis_of(axis, x.dim())])
        return list(x.unbind(axis))

    @unstack.grad("X", shape_only="X")
    def unstack_grad(x: Tensor, dout: list[Tensor | None], *, axis: int, device: torch.device) -> Tensor:
        return torch.stack(_or_zeros(dout, x.unbind(axis), device), axis)


_unstack("unstack", "Y")
_unstack("unbind", "Out")


@op("meshgrid", "X* -> Out*", examples=[example((floats(2), floats(3)), counts={"Out": 2})])
def meshgrid(axes: list[Tensor]) -> list[Tensor]:
    has_rank((0, 1), **_named(axes))
    return list(torch.meshgrid(*axes, indexing="ij"))


@op("broadcast_tensors", "X* -> Out*", examples=[example((floats(2, 1), floats(3)), counts={"Out": 2})])
def broadcast_tensors(tensors: list[Tensor]) -> list[Tensor]:
    broadcastable(**_named(tensors))
    return list(torch.broadcast_tensors(*tensors))
