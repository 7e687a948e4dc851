"""Find the user's models and optimizers, and name their weights. Nothing here keeps one alive."""

from __future__ import annotations

import gc
import itertools
import re
import weakref
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.optim import Optimizer

from .. import private
from ..records import Updater, Weight
from ..sites import Send, Sites
from .tensors import dtype_name

_WRAPPING = re.compile(r"(?<![^.])(_orig_mod|_checkpoint_wrapped_module|_fsdp_wrapped_module)(\.|$)")
_MOST_WEIGHTS, _MOST_SEARCHES = 20_000, 40


class ByIdentity:
    """A weak mapping for objects whose == is no use."""

    def __init__(self) -> None:
        self._items: dict[int, tuple[weakref.ref[Any], Any]] = {}

    def get(self, key: Any) -> Any:
        item = self._items.get(id(key))
        return item[1] if item else None

    def __setitem__(self, key: Any, value: Any) -> None:
        items, number = self._items, id(key)
        items[number] = weakref.ref(key, lambda _: items.pop(number, None)), value

    def pop(self, key: Any) -> Any:
        item = self._items.pop(id(key), None)
        return item[1] if item else None

    def items(self) -> list[tuple[Any, Any]]:
        return [(key, value) for ref, value in [*self._items.values()] if (key := ref()) is not None]


@dataclass(eq=False)
class Model:
    """An outermost module."""

    root: weakref.ref[nn.Module]
    prefix: str
    number: int
    replicated: bool = False
    hidden_in: str = ""
    counted: bool = False


class Census:
    def __init__(self, send: Send, sites: Sites) -> None:
        self._send, self._sites = send, sites
        self.weights: list[Weight] = []
        self.updaters: list[Updater] = []
        self.numbers = ByIdentity()  # of weights, by tensor
        self.optimizers = ByIdentity()  # their numbers
        self.built, self.frozen_at, self.loaded = ByIdentity(), ByIdentity(), ByIdentity()
        self.made = ByIdentity()  # for a module: where it was last given a weight, and whether in a forward pass
        self.overflowed = False
        self._places = ByIdentity()  # for a module: its model, and its path there
        self._layers: dict[int, weakref.ref[nn.Module]] = {}
        self._slots: dict[tuple[int, str], int] = {}  # sharded weights, by module and attribute
        self._others: list[weakref.ref[Optimizer]] = []  # found in memory, and not yet known to matter
        self._schedules = ByIdentity()  # for an optimizer: its scheduler's type, site and steps
        self._by_purpose: dict[Any, int] = {}
        self._models, self._model_numbers, self._searches = ByIdentity(), itertools.count(1), 0

    @property
    def has_models(self) -> bool:
        return bool(self._layers)

    @property
    def is_sharded(self) -> bool:
        return bool(self._slots)

    def meet(self, module: nn.Module, caller: str | None = None) -> tuple[Model | None, str]:
        """A module is being called, from the forward of the module at path `caller` if there is one."""
        if self._places.get(module) is None:
            if next(module.parameters(), None) is None:
                return None, f"{caller}.{type(module).__name__}" if caller else type(module).__name__
            self._search([module])
        model, path = self._places.get(module)
        if not model.counted:
            is_hidden = caller is not None and model.root() is module
            model.hidden_in = (caller or "the model") if is_hidden else ""
            self._count(model)
        return model, path

    def number(
        self, tensor: Tensor, modules: Iterable[nn.Module] = (), search: bool = True, name: str = ""
    ) -> int | None:
        """The number of a weight. One that is new is looked for among the models in memory."""
        if self.numbers.get(tensor) is not None:
            return self.numbers.get(tensor)
        for module in modules if self._slots else ():  # FSDP has put a whole copy in the place of its shard
            for part in module.modules():
                for key, held in private.own_parameters(part).items():
                    if held is tensor and (id(part), key) in self._slots:
                        return self._slots[id(part), key]
        rounds = () if not search else (False,) if modules else (False, True)  # a module that is called has been met
        for searched in rounds:
            if searched:
                self._search([])
            for module, (model, _) in self._places.items():
                if any(held is tensor for held in private.own_parameters(module).values()):
                    self._count(model)
                    return self.numbers.get(tensor)
        if search and (self._slots or not tensor.requires_grad):
            return None  # a library's passing copy of a weight
        return self._add(tensor, name or self._names().get(id(tensor), f"parameter_{len(self.weights)}"), None, None)

    def updater(self, optimizer: Optimizer) -> int:
        """The number of an optimizer, whose record is brought up to date. One that is built anew keeps it."""
        held = [each for group in optimizer.param_groups for each in group["params"]]
        new = [each for each in held if self.numbers.get(each) is None]
        if any(isinstance(each, nn.Parameter) for each in new):
            self.number(new[0])
            for module, (model, _) in self._places.items():
                if not model.counted and not {*map(id, module.parameters(False))}.isdisjoint(map(id, new)):
                    self._count(model)
        weights = [number for each in held if (number := self.number(each, search=False)) is not None]
        if self.optimizers.get(optimizer) is None:
            purpose = type(optimizer).__name__, self.built.get(optimizer), *weights
            self.optimizers[optimizer] = self._by_purpose.setdefault(purpose, len(self.updaters))
            if self._by_purpose[purpose] == len(self.updaters):
                self.updaters.append(Updater(type(optimizer).__name__, self.built.get(optimizer)))
        number = self.optimizers.get(optimizer)
        record, groups = self.updaters[number], optimizer.param_groups
        peaks = [group[key] for group in groups for key in ("initial_lr", "max_lr") if type(group.get(key)) is float]
        epsilon = groups[0].get("eps") if groups else None
        record.weights, record.peak = weights, max(peaks, default=None)
        record.epsilon = epsilon if isinstance(epsilon, float) else None
        if schedule := self._schedules.get(optimizer):
            record.scheduler, record.scheduler_site, record.scheduler_steps = schedule
        self._send("updaters", number, record)
        return number

    def refresh(self) -> None:
        """Bring every record up to date, after a traced backward call."""
        for optimizer, _ in (*self.built.items(), *self.optimizers.items()):
            if "param_groups" in vars(optimizer):
                self.updater(optimizer)
        for other in filter(None, (ref() for ref in self._others)):
            if any(self.numbers.get(each) is not None for group in other.param_groups for each in group["params"]):
                self.updater(other)
        for tensor, number in self.numbers.items():
            old, layer = self.weights[number], self._layers[number]() if number in self._layers else None
            new = replace(old, dtype=dtype_name(tensor), frozen_at=self.frozen_at.get(tensor))
            new.trainable = tensor.requires_grad
            if layer is not None:
                model, path = self._places.get(layer)
                new.name = f"{path}.{old.name.rpartition('.')[2]}".lstrip(".")
                new.model, new.hidden_in = model.number, model.hidden_in
                new.settled |= not layer.training or bool(self.loaded.get(layer))
                new.statistics_move = layer.training and getattr(layer, "running_mean", None) is not None
            if new != old:
                self.weights[number] = new
                self._send("weights", number, new)

    def close(self) -> None:
        """An optimizer may be gone by now, and its schedule has moved since it was last sent."""
        self.refresh()
        for number, record in enumerate(self.updaters):
            self._send("updaters", number, record)

    def note_replaced(self, numbers: Iterable[int]) -> None:
        for number in numbers:
            self.weights[number].replaced = True
            self._send("weights", number, self.weights[number])

    def schedule(self, scheduler: Any, site: int | None) -> None:
        self._schedules[_innermost(scheduler.optimizer)] = [type(scheduler).__name__, site, 0]

    def advance(self, scheduler: Any) -> None:
        if schedule := self._schedules.get(_innermost(scheduler.optimizer)):
            schedule[2] += 1
            if (number := self.optimizers.get(_innermost(scheduler.optimizer))) is not None:
                self.updaters[number].scheduler_steps = schedule[2]

    def replicate(self, wrapper: nn.Module) -> None:
        if place := self._places.get(wrapper.module):
            place[0].replicated = True
            for number in (self.numbers.get(each) for each in wrapper.parameters()):
                if number is not None and not self.weights[number].replicated:
                    self.weights[number].replicated = True
                    self._send("weights", number, self.weights[number])

    def _search(self, modules: list[nn.Module]) -> None:
        """Walk the heap: a model's outermost module, such as a LightningModule, may never be called."""
        self._searches += 1
        if self._searches <= _MOST_SEARCHES:
            kinds = _derived(nn.Module) | _derived(Optimizer)
            found = [each for each in gc.get_objects() if type(each) in kinds]
            modules = modules + [each for each in found if isinstance(each, nn.Module) and "training" in vars(each)]
            optimizers = (each for each in found if isinstance(each, Optimizer) and "param_groups" in vars(each))
            self._others = [*map(weakref.ref, optimizers)]
        modules = [*{id(each): each for each in modules}.values()]
        children = {id(child) for module in modules for child in module.children()}
        sizes = {id(each): len([*each.parameters()]) for each in modules if id(each) not in children}
        # A slice of a model holds the same layers again, and comes after it.
        roots = []
        claimed: set[int] = set()
        for root in sorted((each for each in modules if sizes.get(id(each))), key=lambda each: -sizes[id(each)]):
            if not claimed.issuperset(map(id, root.parameters())):
                claimed.update(map(id, root.parameters()))
                roots.append(root)
        names, placed = self._names(), set()
        for root in (*roots, *(each for each in modules if sizes.get(id(each)))):
            inner = _unwrapped(root)
            if (model := self._models.get(inner)) is None:
                self._models[inner] = model = Model(weakref.ref(inner), "", next(self._model_numbers))
            if len(roots) > 1 and (not model.prefix or id(root) in names):
                model.prefix = names.get(id(root)) or names.get(id(inner)) or type(inner).__name__
            model.counted = False
            for name, module in (*inner.named_modules(), ("", root)):
                if id(module) not in placed and (self._searches <= _MOST_SEARCHES or not self._places.get(module)):
                    placed.add(id(module))
                    self._places[module] = model, f"{model.prefix}.{_WRAPPING.sub('', name)}".strip(".")
        for module in modules:
            if self._places.get(module) is None and next(module.parameters(), None) is not None:
                self._places[module] = Model(weakref.ref(module), "", 0), type(module).__name__
            if isinstance(module, DistributedDataParallel):
                self.replicate(module)

    def _count(self, model: Model) -> None:
        model.counted, root = True, model.root()
        for module in root.modules() if root is not None else ():
            path = (self._places.get(module) or (model, model.prefix))[1]
            for key, tensor in private.own_parameters(module).items():
                if tensor is not None and self.numbers.get(tensor) is None and not nn.parameter.is_lazy(tensor):
                    number = self._add(tensor, f"{path}.{key}".lstrip("."), model, module)
                    if number is not None and self.weights[number].sharded:
                        self._slots[id(module), key] = number

    def _add(self, tensor: Tensor, name: str, model: Model | None, layer: nn.Module | None) -> int | None:
        if len(self.weights) >= _MOST_WEIGHTS:
            self.overflowed = True
            return None
        local = private.local_part(tensor)
        record = Weight(name, [*tensor.shape], dtype_name(tensor), local.numel(), model.number if model else None)
        record.sharded, record.frozen_at = local is not tensor, self.frozen_at.get(tensor)
        if model is not None and layer is not None:
            record.replicated, record.hidden_in = model.replicated, model.hidden_in
            record.made_at, record.made_in_forward = self.made.get(layer) or (None, False)
            record.settled = bool(self.loaded.get(layer))
            self._layers[len(self.weights)] = weakref.ref(layer)
        self.numbers[tensor] = number = len(self.weights)
        self.weights.append(record)
        self._send("weights", number, record)
        return number

    def _names(self) -> dict[int, str]:
        """What the user's code calls its modules and tensors, also those held by an object or in a list."""
        names: dict[int, str] = {}
        level = [*self._sites.variables()]
        for _ in range(3):
            for name, held in level:
                if issubclass(type(held), nn.Module | Tensor) and name != "self":
                    names.setdefault(id(held), name)
            level = [pair for name, held in level[:2000] for pair in self._parts(name, held)]
        return names

    def _parts(self, name: str, held: Any) -> Iterator[tuple[str, Any]]:
        kind = type(held)
        if kind in (list, tuple) and len(held) <= 200:
            yield from ((f"{name}[{index}]", item) for index, item in enumerate(held))
        elif kind is dict and len(held) <= 200:
            yield from ((f"{name}[{key}]", item) for key, item in [*held.items()] if type(key) is str)
        elif kind.__dictoffset__ and not issubclass(kind, type | Tensor | Optimizer | type(gc)):
            fields = object.__getattribute__(held, "__dict__")
            yield from ((key, item) for key, item in [*fields.items()] if str(key)[:1].isalpha())


def _innermost(optimizer: Any) -> Any:
    """Accelerate wraps an optimizer in another."""
    return vars(optimizer).get("optimizer", optimizer)


def _derived(base: type) -> set[type]:
    kinds = [base]
    for kind in kinds:
        kinds += type.__subclasses__(kind)
    return {*kinds}


def _unwrapped(module: nn.Module) -> nn.Module:
    while isinstance(module, DistributedDataParallel | nn.DataParallel) or private.is_compiled(module):
        module = next(module.children())
    return module
