"""The op registry. Declaring an op here is all that it takes to run, differentiate, test and document it."""

from __future__ import annotations

import importlib
import pkgutil
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

from framework.ir import GradState
from framework.ir.proto import parse_proto
from framework.ops.definition import CONTEXT, REQUIRED, Kernel, OpDef, keywords_of
from framework.ops.examples import Example

_OPS: dict[str, OpDef] = {}


def op(
    type: str,
    proto: str,
    *,
    gradient: GradState = GradState.HAS_GRAD_MAKER,
    no_grad: str = "",
    shape_only: str = "",
    from_tensor: Mapping[str, str] | None = None,
    ignores: str = "",
    updates: Mapping[str, str] | None = None,
    constant: Callable[[Mapping[str, Any]], Any] | None = None,
    dtype: str | None = None,
    spelled: str = "",
    rule: Mapping[str, str] | None = None,
    examples: Sequence[Example] = (),
) -> Callable[[Kernel], OpDef]:
    """Register the decorated kernel as the op `type`.

    The kernel takes one positional argument for each input slot and one keyword for each attribute, and
    returns a tensor, or a tuple in the order of the output slots. It never writes into its inputs. It may
    also take `device`, `generator` (seeded) and `wanted` (for each output slot, whether the op names it).

    proto: the slots, as "X Y Bias? -> Out XShape?". `?` is optional (None); `*` is a list.
    no_grad: input and output slots through which no gradient passes.
    shape_only: input slots of which only shape and dtype are read.
    from_tensor: optional input slots that override an attribute, such as {"ShapeTensor": "shape"}; the first
        one that is set wins. An attribute annotated as a Sequence gets a list, any other a number.
    ignores: attributes that files carry and that do not change the result.
    updates: input slots that, when absent, are the earlier value of an output slot.
    constant: the op's value as Python numbers, from its attributes, so that no run has to read it off the device.
    dtype: the dtype of the first output, where it is neither the first input's nor the `dtype` attribute.
    spelled: friendlier names in the text form.
    rule: each input's gradient as a formula for lessons, such as {"X": "{dOut} × (1 − {Out}²)"}. One that
        depends on shapes or on a switch belongs in `framework.teaching.formulas`.
    """

    def register(kernel: Kernel) -> OpDef:
        if type in _OPS:
            raise ValueError(f"op {type} is registered twice")
        inputs, outputs = parse_proto(proto)
        keywords, defaults = keywords_of(kernel), kernel.__kwdefaults__ or {}
        attrs = {name: defaults.get(name, REQUIRED) for name in kernel.__code__.co_varnames if name in keywords}
        _OPS[type] = OpDef(
            type=type,
            inputs=inputs,
            outputs=outputs,
            kernel=kernel,
            attrs={name: default for name, default in attrs.items() if name not in CONTEXT},
            keywords=keywords,
            list_attrs=frozenset(name for name in attrs if "Sequence" in str(kernel.__annotations__.get(name))),
            gradient=gradient,
            no_grad=frozenset(no_grad.split()),
            shape_only=frozenset(shape_only.split()),
            from_tensor=from_tensor or {},
            ignores=frozenset(ignores.split()),
            updates=updates or {},
            constant=constant,
            dtype=dtype,
            spelled=tuple(spelled.split()),
            rule=rule or {},
            examples=examples,
        )
        return _OPS[type]

    return register


@cache
def registry() -> Mapping[str, OpDef]:
    """Every forward op, by type. Each module of `framework.ops.kernels` is one family."""
    package = importlib.import_module("framework.ops.kernels")
    for module in pkgutil.iter_modules(package.__path__):
        importlib.import_module(f"{package.__name__}.{module.name}")
    return _OPS
