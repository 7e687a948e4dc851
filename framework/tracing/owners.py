"""Who holds each tensor and module of a step, and what they call it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from torch import Tensor, nn
from torch.optim import Optimizer

from framework.ir import FreshNames
from framework.tracing.updates import held_by

_DEPTH = 3  # of plain lists and dicts to look into


class Owners:
    """Tensors hash by identity, so they can be keys."""

    def __init__(self) -> None:
        self.parameters: dict[Tensor, str] = {}
        self.trainable: set[Tensor] = set()  # as they were when they were added
        self.replaced: set[Tensor] = set()
        self.buffers: dict[Tensor, str] = {}
        self.attributes: dict[Tensor, str] = {}  # held by a module that does not register them
        self.scopes: dict[nn.Module, str] = {}
        self.optimized: dict[Tensor, None] | None = None
        self._names: set[str] = set()

    def add_module(self, root: nn.Module, prefix: str = "") -> None:
        for name, parameter in root.named_parameters(prefix):
            self.add_parameter(parameter, name)
        self.add_other_parts(root, prefix)

    def add_other_parts(self, root: nn.Module, prefix: str = "") -> None:
        for name, buffer in root.named_buffers(prefix):
            self.buffers.setdefault(buffer, name)
        for path, module in root.named_modules(prefix=prefix):
            self.scopes.setdefault(module, path.replace(".", "/"))
            for key, held in vars(module).items():
                if key not in _MODULE_FIELDS:
                    self._add_unregistered(f"{path}.{key}".lstrip("."), held)

    def add_parameter(self, tensor: Tensor, name: str) -> None:
        if tensor not in self.parameters:
            self.parameters[tensor] = FreshNames(self._names).take(name)
            self._names.add(self.parameters[tensor])
            if tensor.requires_grad:
                self.trainable.add(tensor)

    def replace_parameter(self, tensor: Tensor, name: str) -> None:
        """The step has put a new parameter under this name. Whatever held it before is a mere input now."""
        for old in [old for old, taken in self.parameters.items() if taken == name]:
            del self.parameters[old]
            self.replaced.add(old)
        self._names.discard(name)
        self.add_parameter(tensor, name)

    def add_optimizers(self, optimizers: Iterable[Optimizer]) -> None:
        for optimizer in optimizers:
            self.optimized = (self.optimized or {}) | dict.fromkeys(held_by(optimizer))

    def _add_unregistered(self, path: str, held: Any) -> None:
        for name, item in named_contents(path, held):
            if isinstance(item, Tensor):
                self.attributes.setdefault(item, name)
                # nn.Parameter(...).to(device) is no parameter, and hides the one that gets the gradient.
                for node, _ in item.grad_fn.next_functions if item.grad_fn else ():
                    if hasattr(node, "variable") and len(item.grad_fn.next_functions) == 1:  # type: ignore[union-attr]
                        self.attributes.setdefault(node.variable, name)  # type: ignore[union-attr]
            elif item not in self.scopes:  # a layer in a plain list
                self.scopes |= {
                    module: f"{name}.{key}".strip(".").replace(".", "/") for key, module in item.named_modules()
                }
                self.attributes |= {parameter: key for key, parameter in item.named_parameters(name)}


_MODULE_FIELDS = frozenset(vars(nn.Module()))


def named_contents(name: str, held: Any, depth: int = _DEPTH) -> Iterator[tuple[str, Tensor | nn.Module]]:
    """The tensors and modules in a nest of lists and dicts, each with its path."""
    if isinstance(held, Tensor | nn.Module):
        yield name, held
    elif depth and isinstance(held, Mapping | list | tuple) and len(held) <= 1000:
        for key, item in held.items() if isinstance(held, Mapping) else enumerate(held):
            yield from named_contents(f"{name}.{key}".lstrip("."), item, depth - 1)
