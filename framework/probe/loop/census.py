"""Find the user's models and optimizers, and name their weights. Nothing here keeps one alive."""

from __future__ import annotations

import gc
import itertools
import math
import re
import weakref
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from ..records import Updater, Weight
from ..sites import Send, Sites
from .backend import Backend, Module, Optimizer, Tensor
from .identity import ByIdentity

_WRAPPING = re.compile(r"(?<![^.])(_orig_mod|_checkpoint_wrapped_module|_fsdp_wrapped_module)(\.|$)")
_MOST_WEIGHTS, _MOST_SEARCHES = 20_000, 40


@dataclass(eq=False)
class Model:
    """An outermost module."""

    root: weakref.ref[Module]
    prefix: str
    number: int
    replicated: bool = False
    hidden_in: str = ""
    counted: bool = False


class Census:
    def __init__(self, send: Send, sites: Sites, backend: Backend) -> None:
        self._send, self._sites, self._backend = send, sites, backend
        self.weights: list[Weight] = []
        self.updaters: list[Updater] = []
        self.numbers = ByIdentity()  # of weights, by tensor
        self.optimizers = ByIdentity()  # their numbers
        self.built, self.frozen_at, self.loaded = ByIdentity(), ByIdentity(), ByIdentity()
        self.made = ByIdentity()  # for a module: where it was last given a weight, and whether in a forward pass
        self.statistics = ByIdentity()  # the names of the parameters that are no weights
        self.overflowed = False
        self._places = ByIdentity()  # for a module: its model, and its path there
        self._layers: dict[int, weakref.ref[Module]] = {}
        self._slots: dict[tuple[int, str], int] = {}  # sharded weights, by module and attribute
        self._others: list[weakref.ref[Optimizer]] = []  # found in memory, and not yet known to matter
        self._by_purpose: dict[Any, int] = {}
        self._models, self._model_numbers, self._searches = ByIdentity(), itertools.count(1), 0

    @property
    def has_models(self) -> bool:
        return bool(self._layers)

    @property
    def is_sharded(self) -> bool:
        return bool(self._slots)

    def adopt(self, modules: list[Module]) -> None:
        """These are the models, whatever else there is in memory."""
        self._searches = _MOST_SEARCHES
        self._search(modules)

    def meet(self, module: Module, caller: str | None = None) -> tuple[Model | None, str]:
        """A module is being called, from the forward of the module at path `caller` if there is one."""
        if self._places.get(module) is None:
            if not self._backend.has_parameters(module):
                return None, f"{caller}.{type(module).__name__}" if caller else type(module).__name__
            self._search([module])
        model, path = self._places.get(module)
        if not model.counted:
            is_hidden = caller is not None and model.root() is module
            model.hidden_in = (caller or "the model") if is_hidden else ""
            self._count(model)
        return model, path

    def number(self, tensor: Tensor, modules: Iterable[Module] = (), search: bool = True, name: str = "") -> int | None:
        """The number of a weight. One that is new is looked for among the models in memory."""
        if self.numbers.get(tensor) is not None or self.statistics.get(tensor):
            return self.numbers.get(tensor)
        backend = self._backend
        for module in modules if self._slots else ():  # FSDP has put a whole copy in the place of its shard
            for _, part in backend.named_modules(module):
                for key, held in backend.own_parameters(part).items():
                    if held is tensor and (id(part), key) in self._slots:
                        return self._slots[id(part), key]
        rounds = () if not search else (False,) if modules else (False, True)  # a module that is called has been met
        for searched in rounds:
            if searched:
                self._search([])
            for module, (model, _) in self._places.items():
                if any(held is tensor for held in self._own(module)):
                    self._count(model)
                    return self.numbers.get(tensor)
        if search and (self._slots or not backend.is_live(tensor)):
            return None  # a library's passing copy of a weight
        return self._add(tensor, name or self._names().get(id(tensor), f"parameter_{len(self.weights)}"), None, None)

    def updater(self, optimizer: Optimizer) -> int:
        """The number of an optimizer, whose record is brought up to date. One that is built anew keeps it."""
        held = self._backend.held_by(optimizer) or []
        new = [each for each in held if self.numbers.get(each) is None and not self.statistics.get(each)]
        if any(isinstance(each, self._backend.parameter_type) for each in new):
            self.number(new[0])
            for module, (model, _) in self._places.items():
                if not model.counted and not {*map(id, self._own(module))}.isdisjoint(map(id, new)):
                    self._count(model)
        weights = [number for each in held if (number := self.number(each, search=False)) is not None]
        if self.optimizers.get(optimizer) is None:
            purpose = type(optimizer).__name__, self.built.get(optimizer), *weights
            self.optimizers[optimizer] = self._by_purpose.setdefault(purpose, len(self.updaters))
            if self._by_purpose[purpose] == len(self.updaters):
                self.updaters.append(Updater(type(optimizer).__name__, self.built.get(optimizer)))
        number = self.optimizers.get(optimizer)
        record = self.updaters[number]
        record.weights = weights
        self._backend.describe(optimizer, record)
        self._send("updaters", number, record)
        return number

    def refresh(self) -> None:
        """Bring every record up to date, after a traced backward call."""
        backend = self._backend
        for optimizer, _ in (*self.built.items(), *self.optimizers.items()):
            if backend.held_by(optimizer) is not None:
                self.updater(optimizer)
        for other in filter(None, (ref() for ref in self._others)):
            if any(self.numbers.get(each) is not None for each in backend.held_by(other) or ()):
                self.updater(other)
        for tensor, number in self.numbers.items():
            old, layer = self.weights[number], self._layers[number]() if number in self._layers else None
            new = replace(old, dtype=backend.dtype_name(tensor), frozen_at=self.frozen_at.get(tensor))
            new.trainable = backend.is_live(tensor)
            if layer is not None:
                model, path = self._places.get(layer)
                new.name = f"{path}.{old.name.rpartition('.')[2]}".lstrip(".")
                new.model, new.hidden_in = model.number, model.hidden_in
                new.settled |= not layer.training or bool(self.loaded.get(layer))
                new.statistics_move = layer.training and backend.moves_statistics(layer)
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

    def rescheduled(self, optimizer: Optimizer, steps: int) -> None:
        if (number := self.optimizers.get(optimizer)) is not None:
            self.updaters[number].scheduler_steps = steps

    def replicate(self, wrapper: Module) -> None:
        if place := self._places.get(next(iter(wrapper.children()))):
            place[0].replicated = True
            for number in (self.numbers.get(each) for each in wrapper.parameters()):
                if number is not None and not self.weights[number].replicated:
                    self.weights[number].replicated = True
                    self._send("weights", number, self.weights[number])

    def _search(self, modules: list[Module]) -> None:
        """Walk the heap: a model's outermost module, such as a LightningModule, may never be called."""
        backend = self._backend
        self._searches += 1
        if self._searches <= _MOST_SEARCHES:
            kinds = derived(backend.module_type) | derived(backend.optimizer_type)
            found = [each for each in gc.get_objects() if type(each) in kinds]
            modules = modules + [each for each in found if backend.is_module(each)]
            optimizers = (each for each in found if isinstance(each, backend.optimizer_type))
            self._others = [weakref.ref(each) for each in optimizers if backend.held_by(each) is not None]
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
            inner = backend.unwrapped(root)
            if (model := self._models.get(inner)) is None:
                self._models[inner] = model = Model(weakref.ref(inner), "", next(self._model_numbers))
            if len(roots) > 1 and (not model.prefix or id(root) in names):
                model.prefix = names.get(id(root)) or names.get(id(inner)) or type(inner).__name__
            model.counted = False
            for name, module in (*backend.named_modules(inner), ("", root)):
                if id(module) not in placed and (self._searches <= _MOST_SEARCHES or not self._places.get(module)):
                    placed.add(id(module))
                    self._places[module] = model, f"{model.prefix}.{_WRAPPING.sub('', name)}".strip(".")
        for module in modules:
            if self._places.get(module) is None and backend.has_parameters(module):
                self._places[module] = Model(weakref.ref(module), "", 0), type(module).__name__
            if isinstance(module, backend.replica_type):
                self.replicate(module)

    def _own(self, module: Module) -> tuple[Tensor, ...]:
        return *self._backend.own_parameters(module).values(), *self._backend.own_statistics(module).values()

    def _count(self, model: Model) -> None:
        model.counted, root, backend = True, model.root(), self._backend
        for _, module in backend.named_modules(root) if root is not None else ():
            path = (self._places.get(module) or (model, model.prefix))[1]
            for key, tensor in backend.own_statistics(module).items():
                self.statistics[tensor] = f"{path}.{key}".lstrip(".")
            for key, tensor in backend.own_parameters(module).items():
                if tensor is not None and self.numbers.get(tensor) is None and not backend.is_lazy(tensor):
                    number = self._add(tensor, f"{path}.{key}".lstrip("."), model, module)
                    if number is not None and self.weights[number].sharded:
                        self._slots[id(module), key] = number

    def _add(self, tensor: Tensor, name: str, model: Model | None, layer: Module | None) -> int | None:
        if len(self.weights) >= _MOST_WEIGHTS:
            self.overflowed = True
            return None
        backend = self._backend
        local, dtype = backend.shard(tensor), backend.dtype_name(tensor)
        record = Weight(name, [*tensor.shape], dtype, math.prod(local.shape), model.number if model else None)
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
                if issubclass(type(held), (self._backend.module_type, self._backend.tensor_type)) and name != "self":
                    names.setdefault(id(held), name)
            level = [pair for name, held in level[:2000] for pair in self._parts(name, held)]
        return names

    def _parts(self, name: str, held: Any) -> Iterator[tuple[str, Any]]:
        kind, closed = type(held), (type, type(gc), self._backend.tensor_type, self._backend.optimizer_type)
        if kind in (list, tuple) and len(held) <= 200:
            yield from ((f"{name}[{index}]", item) for index, item in enumerate(held))
        elif kind is dict and len(held) <= 200:
            yield from ((f"{name}[{key}]", item) for key, item in [*held.items()] if type(key) is str)
        elif kind.__dictoffset__ and not issubclass(kind, closed):
            fields = object.__getattribute__(held, "__dict__")
            yield from ((key, item) for key, item in [*fields.items()] if str(key)[:1].isalpha())


def derived(base: type) -> set[type]:
    kinds = [base]
    for kind in kinds:
        kinds += type.__subclasses__(kind)
    return {*kinds}
