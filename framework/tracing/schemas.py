"""What an aten op's schema and name say about it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from typing import Any

import torch

from framework.ops.pytorch.allowed import plain_name
from framework.ops.pytorch.kinds import aten_kind
from framework.probe import private

# Autograd connects these and passes zeros, which no run can tell from a gradient that merely happens to be zero.
_FLAT = frozenset({"round", "floor", "ceil", "trunc", "sign", "sgn", "eq", "ne", "lt", "le", "gt", "ge"})


@dataclass(frozen=True, eq=False)
class Schema:
    function: Any
    type: str
    name: str  # without the namespace, and without the marks of its in-place and foreach forms
    overload: str
    arguments: tuple[str, ...]
    takes_tensor: frozenset[str]
    written: tuple[str, ...]
    results: tuple[str, ...]
    new_results: int
    is_aten: bool
    is_view: bool
    is_random: bool
    is_composite: bool
    only_reshapes: bool  # in place, as unsqueeze_ does

    def results_of(self, given: dict[str, Any], returned: Any) -> dict[str, Any]:
        """By output slot: the arguments that the op wrote, then the new tensors that it returned."""
        new = () if not self.new_results else returned if self.new_results > 1 else [returned]
        return dict(zip(self.results, [*(given[name] for name in self.written), *new], strict=True))


@cache
def schema_of(function: Any) -> Schema:
    schema, tags = private.schema(function), function.tags
    namespace, _, name = schema.name.partition("::")
    arguments = tuple(argument.name for argument in schema.arguments)
    written = tuple(a.name for a in schema.arguments if a.alias_info and a.alias_info.is_write)
    new_results = sum(not (result.alias_info and result.alias_info.is_write) for result in schema.returns)
    count = len(written) + new_results
    results = ["out"] if count == 1 else [f"out{number}" for number in range(count)]
    return Schema(
        function=function,
        type=f"{namespace}.{name}",
        name=plain_name(name),
        overload=private.overload_name(function),
        arguments=arguments,
        takes_tensor=frozenset(a.name for a in schema.arguments if "Tensor" in str(a.type)),
        written=written,
        results=tuple(f"result_{each}" if each in arguments else each for each in results),
        new_results=new_results,
        is_aten=namespace == "aten",
        is_view=function.is_view,
        is_random=torch.Tag.nondeterministic_seeded in tags and "attention" not in name and "rnn" not in name,
        is_composite=private.has_kernel(function.name())
        and private.has_kernel_for(function.name(), private.composite_key.target),
        only_reshapes=torch.Tag.inplace_view in tags,
    )


def decomposed(schema: Schema, args: Any, kwargs: Any) -> Any:
    """Run a composite op as its parts. Inference mode hands such ops over whole."""
    return private.kernel_by_key(schema.function)(private.composite_key.target, *args, **kwargs)


def kind_of(schema: Schema, given: dict[str, Any], operands: int, result: Any) -> str:
    """The registered op that this call is like. `operands` counts the arguments that are tensors."""
    name = schema.name
    if not schema.is_aten:  # an extension's `add` may compute anything
        return schema.type
    if given.get("rounding_mode"):
        return "floor"
    if name == "_to_copy" and result.is_floating_point() and given["self"].is_floating_point():
        return "assign"
    if name == "cat" and result.numel() == len(given["tensors"]):
        return "stack"
    size = result.numel() if isinstance(result, torch.Tensor) else None
    return aten_kind(name, operands, size, is_scaled=isinstance(given.get("self"), torch.Tensor))


def is_flat(schema: Schema, given: dict[str, Any]) -> bool:
    if schema.name == "sgn" and isinstance(given["self"], torch.Tensor) and given["self"].is_complex():
        return False
    return schema.name in _FLAT or bool(given.get("rounding_mode"))
