"""Run one allow-listed aten op without changing its inputs."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

from framework.ir import UnimplementedError
from framework.ops.lazy import Tensor, torch
from framework.ops.pytorch import portable
from framework.ops.pytorch.allowed import is_allowed, plain_name
from framework.ops.pytorch.arguments import decode
from framework.ops.pytorch.guards import check_arguments
from framework.probe import private


def run_aten(name: str, overload: str, tensors: dict[str, Any], args: dict[str, Any], device: torch.device) -> Any:
    """The op's results as a tuple. Those of an op that works in place are changed copies of its arguments."""
    function, parameters, written = _find(name, overload)
    given = {key: _argument(value, tensors) for key, value in args.items() if key in parameters}
    given |= {key: value for key, value in tensors.items() if key in parameters}
    for key, value in given.items():
        if isinstance(value, torch.Tensor) and "Tensor" not in parameters[key]:
            given[key] = value.item()  # the step passed the result of an .item() here
        elif isinstance(value, torch.Tensor) and value.is_meta and device.type != "meta":
            given[key] = torch.zeros((), dtype=value.dtype, device=device).expand(value.shape)
    if "device" in parameters:
        given["device"] = device
    # These only ask for the same gradient in a sparse layout, and a replay has only dense tensors.
    given |= {key: False for key in ("sparse", "sparse_grad") if key in given}
    check_arguments(plain_name(name), given)
    if name in ("view", "_unsafe_view"):
        return (_view(given),)
    if name in portable.CUDA_ONLY:
        return portable.run_anywhere(name, given, len(private.schema(function).returns))
    if name in portable.CPU_ONLY and device.type == "cuda":
        return portable.run_on_cpu(function, given, device)
    for key in written:
        given[key] = [item.clone() for item in given[key]] if isinstance(given[key], list) else given[key].clone()
    results = function(**given)
    if "empty" in name:  # never hand out what the memory held before
        results.zero_()
    if written:
        return tuple(given[key] for key in written)
    if "result_dtype" in args:  # a Python number does not widen a result as the tensor in its place may
        results = results.to(decode(args["result_dtype"]))
    return results if isinstance(results, tuple) else (results,)


@lru_cache(maxsize=1024)
def _find(name: str, overload: str) -> tuple[Any, dict[str, str], list[str]]:
    packet = getattr(torch.ops.aten, name, None) if is_allowed(name) else None
    if packet is None or overload not in packet.overloads():
        raise UnimplementedError(f"aten.{name}.{overload} is not among the ops that can be replayed.")
    function = getattr(packet, overload)
    arguments = private.schema(function).arguments
    parameters = {argument.name: str(argument.type) for argument in arguments}
    # TorchScript's builtins on lists, strings and numbers share these names, and have no kernel in the dispatcher.
    if not private.has_kernel(function.name()):
        raise UnimplementedError(f"aten.{name}.{overload} is not an op on tensors.")
    return function, parameters, [a.name for a in arguments if a.alias_info and a.alias_info.is_write]


def _argument(value: Any, tensors: dict[str, Any]) -> Any:
    """An argument may name the slot that holds it."""
    return tensors[value["slot"]] if isinstance(value, dict) and "slot" in value else decode(value)


def _view(given: dict[str, Any]) -> Tensor:
    """A replayed tensor need not have the strides that let the captured one be viewed."""
    x = given["self"]
    return x.reshape(given["size"]) if "size" in given else x.contiguous().view(given["dtype"])
