"""What the registry knows about one op: its proto, its kernel and its grad maker."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

from framework.ir import GradState, Slot, grad_var_name
from framework.ops.derived import derive_grad_kernel
from framework.ops.examples import Example

Kernel = Callable[..., Any]
K = TypeVar("K", bound=Kernel)

# Keyword parameters that the executor fills in. Every other keyword of a kernel is an attribute.
CONTEXT = frozenset({"device", "generator", "wanted", "runner", "layer"})
REQUIRED: Any = object()


@dataclass(eq=False)
class OpDef:
    """See `framework.ops.registry.op` for the meaning of the fields."""

    type: str
    inputs: tuple[Slot, ...]
    outputs: tuple[Slot, ...]
    kernel: Kernel
    attrs: Mapping[str, Any]
    keywords: frozenset[str]  # the attributes and context that the kernel takes
    list_attrs: frozenset[str] = frozenset()
    gradient: GradState = GradState.HAS_GRAD_MAKER
    no_grad: frozenset[str] = frozenset()
    shape_only: frozenset[str] = frozenset()
    from_tensor: Mapping[str, str] = field(default_factory=dict)
    ignores: frozenset[str] = frozenset()
    updates: Mapping[str, str] = field(default_factory=dict)
    constant: Callable[[Mapping[str, Any]], Any] | None = None
    dtype: str | None = None
    spelled: tuple[str, ...] = ()
    rule: Mapping[str, str] = field(default_factory=dict)
    examples: Sequence[Example] = ()
    own_grad: OpDef | None = None
    forward: OpDef | None = None  # set on a grad op
    upstream: Mapping[str, str] = field(default_factory=dict)  # on a grad op: input slot -> forward output slot
    names_every_output: bool = False

    def __call__(self, *inputs: Any, **attrs: Any) -> Any:
        """Run the kernel, so that one kernel can build on another."""
        return self.kernel(*inputs, **attrs)

    @cached_property
    def grad_inputs(self) -> tuple[Slot, ...]:
        return tuple(slot for slot in self.inputs if slot.name not in self.no_grad | self.shape_only)

    @cached_property
    def grad_outputs(self) -> tuple[Slot, ...]:
        return tuple(slot for slot in self.outputs if slot.name not in self.no_grad)

    @property
    def uses_default_grad_maker(self) -> bool:
        return self.gradient in (GradState.HAS_GRAD_MAKER, GradState.ZERO) and self.own_grad is None

    @property
    def grad_def(self) -> OpDef:
        return self.own_grad or self.default_grad

    @cached_property
    def default_grad(self) -> OpDef:
        """Keeps every input and output, and differentiates the forward kernel with torch."""
        # A grad op's outputs are named like its own grad op's inputs, so from the second order on they are not kept.
        outputs = () if self.forward else tuple(Slot(slot.name, True, slot.many) for slot in self.outputs)
        kernel = derive_grad_kernel(self, len(outputs))
        unread = {slot.name for slot in outputs}
        return self._grad_op((*self.inputs, *outputs), kernel, self.keywords | {"wanted"}, self.shape_only, unread)

    def grad(self, keeps: str = "", shape_only: str = "", names_every_output: bool = False) -> Callable[[K], K]:
        """Give the op its own grad maker.

        The kernel takes the slots in `keeps`, then the gradient of each differentiable output (None where
        one of several has none), and returns the gradient of each differentiable input. `wanted` tells it
        which of those are asked for. A slot in `shape_only` may arrive as a meta tensor, its memory freed.
        With `names_every_output`, leaving an output slot out of the grad op is an error; an empty one is not.
        """

        def declare(kernel: K) -> K:
            slots = {slot.name: slot for slot in (*self.inputs, *self.outputs)}
            kept = tuple(slots[name] for name in keeps.split())
            self.own_grad = self._grad_op(kept, kernel, keywords_of(kernel), frozenset(shape_only.split()), set())
            self.own_grad.names_every_output = names_every_output
            return kernel

        return declare

    def _grad_op(
        self,
        kept: tuple[Slot, ...],
        kernel: Kernel,
        keywords: frozenset[str],
        shape_only: frozenset[str],
        unread: set[str],
    ) -> OpDef:
        taken = {slot.name for slot in kept}
        upstream: dict[str, Slot] = {}
        for slot in self.grad_outputs:
            name = grad_var_name(slot.name)
            while name in taken or name in upstream:  # from the third order on
                name = grad_var_name(name)
            upstream[name] = slot
        several = len(upstream) > 1
        return OpDef(
            type=self.type + "_grad",
            inputs=(*kept, *(Slot(name, several, slot.many) for name, slot in upstream.items())),
            outputs=tuple(Slot(grad_var_name(slot.name), True, slot.many) for slot in self.grad_inputs),
            kernel=kernel,
            attrs=self.attrs,
            keywords=keywords,
            list_attrs=self.list_attrs,
            no_grad=frozenset(unread | (self.no_grad & {slot.name for slot in self.inputs})),
            shape_only=shape_only,
            from_tensor=self.from_tensor,
            ignores=self.ignores,
            forward=self,
            upstream={name: slot.name for name, slot in upstream.items()},
        )


def keywords_of(kernel: Kernel) -> frozenset[str]:
    code = kernel.__code__
    return frozenset(code.co_varnames[code.co_argcount : code.co_argcount + code.co_kwonlyargcount])
