"""The kernels of captured ops. No code from the step or from a file ever runs here."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from framework.ir import UnimplementedError
from framework.ir.capture import Signature
from framework.ops.definition import Kernel
from framework.ops.lazy import Tensor, torch
from framework.ops.pytorch import strides
from framework.ops.pytorch.allowed import is_allowed
from framework.ops.pytorch.arguments import decode
from framework.ops.pytorch.aten import run_aten
from framework.probe import private

Tensors = dict[str, Any]
Arguments = dict[str, Any]


def can_replay(op_type: str) -> bool:
    return op_type in _OWN or (op_type.startswith("aten.") and is_allowed(op_type.removeprefix("aten.")))


def make_kernel(signature: Signature) -> Kernel:
    def kernel(*values: Any, args: Arguments, device: torch.device) -> tuple[Any, ...]:
        if signature.inexact and torch.is_grad_enabled():  # only a grad op runs a kernel under autograd
            raise UnimplementedError(f"The gradient of '{signature.type}' cannot be replayed: {signature.inexact}.")
        tensors = {slot.name: value for slot, value in zip(signature.inputs, values, strict=True)}
        return _run(signature.type, signature.overload, tensors, args, device)

    return kernel


def _run(op_type: str, overload: str, tensors: Tensors, args: Arguments, device: torch.device) -> tuple[Any, ...]:
    if not can_replay(op_type):
        raise UnimplementedError(f"'{op_type}' is not among the ops that can be replayed.")
    try:
        if "refuses" in args:
            raise UnimplementedError(f"'{op_type}' cannot be replayed: {args['refuses']}.")
        if op_type in _OWN:
            return (_OWN[op_type](tensors, args, device),)
        return run_aten(op_type.removeprefix("aten."), overload, tensors, args, device)
    except (RuntimeError, IndexError) as error:
        if isinstance(error, torch.OutOfMemoryError) or "can't allocate memory" in str(error):
            raise
        # It ran when it was captured. Other values may pick other rows, and the shapes after that are fixed.
        reason = str(error).strip().partition("\n")[0].rstrip(".")
        raise UnimplementedError(f"'{op_type}' cannot be replayed with these values: {reason}.") from error


def _identity(tensors: Tensors, args: Arguments, device: torch.device) -> Tensor:
    return tensors["self"]


def _recorded(tensors: Tensors, args: Arguments, device: torch.device) -> Tensor:
    """The value that the step saw. As a function of the other inputs it is flat."""
    return tensors["recorded"]


def _gamma_sample(tensors: Tensors, args: Arguments, device: torch.device) -> Tensor:
    shape, sample = tensors["self"], tensors["recorded"]
    return sample + (shape - shape.detach()) * private.gamma_sample_grad(shape.detach(), sample)


def _rebuild(tensors: Tensors, args: Arguments, device: torch.device) -> Tensor:
    """A tensor made from pieces that left torch. The elements at `positions` are theirs; the rest were literals."""
    recorded = tensors["recorded"]
    pieces = torch.cat([piece.reshape(-1).to(recorded.dtype) for piece in tensors["self"]])
    if args.get("positions") is None:
        return pieces.reshape(recorded.shape)
    positions = torch.tensor(decode(args["positions"]), device=device)
    return recorded.reshape(-1).index_put((positions,), pieces).reshape(recorded.shape)


def _window(tensors: Tensors, args: Arguments, device: torch.device) -> Tensor:
    return strides.window(tensors["self"], args["layout"], args["part"])


def _overwrite(tensors: Tensors, args: Arguments, device: torch.device) -> Tensor:
    """`self` after a write. One that autograd did not see leaves the gradient with the old contents."""
    old, value = tensors["self"], tensors["value"]
    new = strides.overlaid(old, args["layout"], value, args["part"]) if "part" in args else value
    if not args.get("keeps_history") or value.requires_grad or not old.requires_grad:
        return new
    result = old.to(new.dtype).clone()
    result.detach().copy_(new.detach())
    return result


def _function(tensors: Tensors, args: Arguments, device: torch.device) -> list[Tensor]:
    """The results that earlier ops computed, with the backward pass that the capture recorded."""
    inputs, results, saved = (tensors.get(slot) or [] for slot in ("self", "result", "saved"))

    def backward(upstream: Sequence[Tensor]) -> list[Tensor | None]:
        known = {f"{slot}{n}": v for slot, vs in (("grad", upstream), ("saved", saved)) for n, v in enumerate(vs)}
        for step in args["backward"]:
            given = {slot: _look_up(names, known) for slot, names in step["inputs"].items()}
            found = _run(step["op"], step["overload"], given, step["args"], device)
            for names, result in zip(step["outputs"], found, strict=False):
                known.update(zip(names, result if isinstance(result, list) else [result], strict=False))
        gradients = [known.get(name) for name in args["gradients"]]
        for x, gradient in zip(inputs, gradients, strict=True):
            if gradient is None and x.requires_grad:
                raise UnimplementedError("The custom backward was recorded without a gradient for one input.")
        return gradients

    return list(_with_backward().apply(backward, [result.detach() for result in results], *inputs))


def _look_up(names: Any, known: Tensors) -> Any:
    return [name and known[name] for name in names] if isinstance(names, list) else known[names]


@cache
def _with_backward() -> Any:
    class Recorded(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, backward: Any, results: list[Tensor], *inputs: Tensor) -> tuple[Tensor, ...]:
            ctx.recorded = backward
            return tuple(results)

        @staticmethod
        def backward(ctx: Any, *upstream: Tensor) -> tuple[Any, ...]:
            return None, None, *ctx.recorded(upstream)

    return Recorded


_IDENTITIES = (
    "detach",
    "data",
    "item",
    "numpy",
    "tolist",
    "checkpoint",
    "inline",
    "requires_grad",
    "update",
    "once_differentiable",
)
_OWN: dict[str, Callable[[Tensors, Arguments, Any], Any]] = {
    **{f"torch.{name}": _identity for name in _IDENTITIES},
    **{f"torch.{name}": _recorded for name in ("outside", "sample", "earlier")},
    "torch.gamma_sample": _gamma_sample,
    "torch.tensor": _rebuild,
    "torch.window": _window,
    "torch.overwrite": _overwrite,
    "torch.function": _function,
    "torch.hook": _function,
}
