"""The default grad maker's kernel: run the forward kernel again under torch's autograd."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from framework.ops.checks import require
from framework.ops.lazy import Tensor, torch
from framework.probe import private

if TYPE_CHECKING:
    from framework.ops.definition import OpDef


def derive_grad_kernel(forward: OpDef, kept_outputs: int) -> Callable[..., Any]:
    count = len(forward.inputs)
    positions = [forward.inputs.index(slot) for slot in forward.grad_inputs]
    results = [forward.outputs.index(slot) for slot in forward.grad_outputs]

    def kernel(*arguments: Any, wanted: tuple[bool, ...], **keywords: Any) -> tuple[Any, ...]:
        inputs, upstream = list(arguments[:count]), arguments[count + kept_outputs :]
        nested = torch.is_grad_enabled()  # the grad op of this grad op is running
        if "wanted" in forward.keywords:
            reached = {result for result, gradient in zip(results, upstream, strict=True) if gradient is not None}
            keywords["wanted"] = tuple(result in reached for result in range(len(forward.outputs)))
        leaves: list[Tensor] = []
        with torch.enable_grad():
            for position, asked in zip(positions, wanted, strict=True):
                if asked:
                    inputs[position] = _track(inputs[position], leaves)
            outputs = forward.kernel(*inputs, **keywords)
            outputs = outputs if isinstance(outputs, tuple) else (outputs,)
            pairs = [
                pair
                for result, gradient in zip(results, upstream, strict=True)
                if result < len(outputs)
                for pair in _pairs(outputs[result], gradient, forward.outputs[result].name)
            ]
            found: Any = [None] * len(leaves)
            if pairs and leaves:
                targets, seeds = zip(*pairs, strict=True)
                found = torch.autograd.grad(targets, leaves, seeds, create_graph=nested, allow_unused=True)
        gradients = {id(leaf): gradient for leaf, gradient in zip(leaves, found, strict=True)}
        return tuple(
            _gather(inputs[position], gradients) if asked else None
            for position, asked in zip(positions, wanted, strict=True)
        )

    return kernel


def _track(value: Any, leaves: list[Tensor]) -> Any:
    if isinstance(value, list):
        return [_track(item, leaves) for item in value]
    if value is None or not (value.is_floating_point() or value.is_complex()):
        return value
    # A view of its own makes the derivative partial, also when one tensor fills two slots.
    leaves.append(value.view_as(value) if value.requires_grad else value.detach().requires_grad_())
    return leaves[-1]


def _pairs(output: Any, gradient: Any, slot: str) -> Iterator[tuple[Tensor, Tensor]]:
    if output is None or gradient is None:
        return
    if isinstance(output, list):
        for item, item_gradient in zip(output, gradient, strict=False):
            yield from _pairs(item, item_gradient, slot)
    elif output.requires_grad:
        require(
            gradient.shape == output.shape or gradient.numel() == output.numel() == 1,
            f"The gradient of {slot} must have its shape, {list(output.shape)}. But received {list(gradient.shape)}.",
        )
        yield output, gradient.reshape(output.shape).to(output.dtype)


def _gather(value: Any, gradients: dict[int, Tensor | None]) -> Any:
    if isinstance(value, list):
        return [_gather(item, gradients) for item in value]
    if id(value) not in gradients:
        return None
    gradient = gradients[id(value)]
    return torch.zeros_like(value) if gradient is None or private.is_zero_tensor(gradient) else gradient
