"""A PyLayer. Its gradient is what its own backward block gives, whatever the forward block's derivative is."""

from __future__ import annotations

from typing import Any

from framework.ir import NotFoundError, UnimplementedError
from framework.ops.checks import require
from framework.ops.kernels.control import zeros_for
from framework.ops.lazy import Tensor, torch
from framework.ops.pylayer import PyLayer
from framework.ops.registry import op

Items = list[Any]


def _run(runner: Any, block: int, scope: dict[str, Any]) -> dict[str, Any]:
    try:
        runner.run_block(block, scope)
    except NotFoundError as error:
        reason = error.message.partition("\n")[2] or error.message
        raise UnimplementedError(f"A PyLayer uses a tensor that is not among its inputs. {reason}") from None
    return scope


def _forward(runner: Any, layer: PyLayer, inputs: Items) -> dict[str, Any]:
    return _run(runner, layer.forward, dict(zip(layer.inputs, inputs, strict=True)))


@op("pylayer", "Input*? -> Out* Scope?", no_grad="Scope", ignores="backward_function_id skip_eager_deletion_vars")
def pylayer(inputs: Items | None, *, layer: PyLayer, runner: Any) -> Items:
    scope = _forward(runner, layer, inputs or [])
    return [scope.get(name) for name in layer.results]


@pylayer.grad("Input")
def pylayer_grad(inputs: Items, dout: Items, *, layer: PyLayer, runner: Any) -> Items:
    """The forward block runs again, for the tensors that it saved."""
    if layer.backward is None:
        return _guessed(runner, layer, inputs, dout)
    scope = _forward(runner, layer, inputs)
    for name, result, gradient in zip(layer.upstream, layer.results, dout, strict=True):
        scope[name] = zeros_for(scope.get(result), runner.device) if gradient is None else gradient
    _run(runner, layer.backward, scope)
    gradients = [scope.get(name) for name in layer.gradients]
    for name, x, dx in zip(layer.inputs, inputs, gradients, strict=True):
        require(
            dx is None or dx.numel() == x.numel(),
            f"The PyLayer's backward must give '{name}' a gradient of its shape, {list(x.shape)}.",
        )
    return [torch.zeros_like(x) if dx is None else dx.reshape(x.shape) for x, dx in zip(inputs, gradients, strict=True)]


def _guessed(runner: Any, layer: PyLayer, inputs: Items, dout: Items) -> Items:
    """The forward block's derivative. Where it is zero, as for sign or round, the gradient passes straight through."""
    with torch.enable_grad():
        leaves = [x.detach().requires_grad_(x.is_floating_point()) for x in inputs]
        scope = _forward(runner, layer, leaves)
        pairs = [(scope[name], dy) for name, dy in zip(layer.results, dout, strict=True) if dy is not None]
        terms = [(y * dy).sum() for y, dy in pairs if y.requires_grad]
        if terms:
            torch.autograd.backward(terms)

    def gradient(x: Tensor) -> Tensor:
        dx = torch.zeros_like(x) if x.grad is None else x.grad
        through = next((dy for _, dy in pairs if dy.shape == x.shape), None)
        return dx if through is None else torch.where(dx.any(), dx, through.to(dx.dtype))

    return [*map(gradient, leaves)]
