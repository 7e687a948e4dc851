"""Slips that no graph shows: training on in eval mode, reading a gradient that is not there, and evaluating a
model other than the one that was trained."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..records import EmptyRead, EvalSpell, Untrained
from .backend import Module, Tensor
from .identity import ByIdentity
from .watcher import Watcher

_TRIES = 3  # calls of one eval() after which we stop listening for an evaluation


class Habits:
    def __init__(self, watcher: Watcher) -> None:
        self._watcher, self._backend = watcher, watcher.backend
        self._spells: dict[int | None, EvalSpell] = {}
        self._tries: dict[int | None, int] = {}
        self._in_eval = ByIdentity()  # modules, with the site of their eval() call
        self._trained_in_eval: dict[int | None, set[int]] = {}  # the weights, in the last backward call
        self._awaited: list[int | None] = []
        self._reads: dict[int, EmptyRead] = {}
        self._fresh = ByIdentity()  # modules that were given a weight since the last backward call, with the site
        self.untrained: Untrained | None = None
        self._calls_left = 0

    @property
    def is_listening(self) -> bool:
        """For a forward pass that shows an eval() call to be for an evaluation, or that runs new weights."""
        return bool(self._awaited or self._calls_left)

    def weight_made(self, module: Module) -> None:
        watcher, site = self._watcher, self._watcher.sites.here()
        watcher.census.made[module] = site, bool(watcher.tracer.modules)
        if watcher.header.steps and not watcher.sites.via(site).endswith(("from_pretrained", "create_model")):
            self._fresh[module], self._calls_left = site, _TRIES

    def loaded(self, root: Module) -> None:
        for _, module in self._backend.named_modules(root):
            self._fresh.pop(module)
            self._watcher.census.loaded[module] = True

    def called(self, root: Module, has_grad: bool, is_outermost: bool) -> None:
        if not root.training and not has_grad:
            for site in self._awaited:
                self._spells[site].evaluated = True
            self._awaited.clear()
        if not (self._calls_left and is_outermost):
            return
        self._calls_left -= 1
        found = {
            f"{path}.{name}".lstrip("."): self._fresh.get(module)
            for path, module in self._backend.named_modules(root)
            if self._fresh.get(module) is not None
            for name, weight in self._backend.own_parameters(module).items()
            if weight is not None and self._backend.is_live(weight)
        }
        if found:
            self.untrained, self._calls_left = Untrained([*found], [*found.values()][-1], self._watcher.sites.here()), 0

    def mode_set(self, module: Module, training: bool) -> None:
        if training:
            self._in_eval.pop(module)
            self._awaited.clear()
            return
        site = self._watcher.sites.here()
        if next(iter(module.children()), None) is None:  # one layer is set to eval on purpose
            return
        spell = self._spells.setdefault(site, EvalSpell(site, [], 0))
        # An evaluation without no_grad shows itself by coming round again, in a run that began in train mode.
        spell.evaluated |= spell.steps > 0 and spell.step > 1 and self._in_eval.get(module) is not None
        self._in_eval[module] = site, None
        self._tries[site] = self._tries.get(site, 0) + 1
        if not spell.evaluated and self._tries[site] <= _TRIES:
            self._awaited.append(site)

    def backward(self) -> None:
        self._awaited.clear()
        self._trained_in_eval = {}
        if self._calls_left or self.untrained:
            self._fresh, self.untrained, self._calls_left = ByIdentity(), None, 0
        for module, (site, facts) in self._in_eval.items():
            if module.training:
                self._in_eval.pop(module)
                continue
            if facts is None:
                parts = (each for _, each in self._backend.named_modules(module) if not each.training)
                layers = {type(each).__name__ for each in parts if self._backend.has_modes(each)}
                numbers = map(self._watcher.census.numbers.get, filter(self._backend.is_live, module.parameters()))
                facts = sorted(layers), {*numbers}
                self._in_eval[module] = site, facts
            if facts[0]:
                self._spells[site].layers = facts[0]
                self._trained_in_eval.setdefault(site, set()).update(facts[1])

    def stepped(self, weights: list[int], marks: Sequence[float]) -> None:
        """A weight's mark is 0 if it had a gradient."""
        for site, trained in self._trained_in_eval.items():
            if any(weight in trained and mark == 0 for weight, mark in zip(weights, marks, strict=False)):
                spell = self._spells[site]
                spell.step, spell.steps = spell.step or self._watcher.header.steps, spell.steps + 1
                self._watcher.send("spells", -1 if site is None else site, spell)

    def heard(self, kind: str, subject: Any, gradient: Tensor | None = None) -> None:
        """From the tracer."""
        watcher = self._watcher
        if kind == "forward":
            watcher.note_forward()
            return
        if kind == "write":
            watcher.note_call(kind, [] if subject is None else [subject])
            return
        if kind == "clear" or gradient is not None:
            watcher.note_call(kind)
        caller = watcher.sites.caller() if kind == "read" and watcher.header.backward_calls else None
        if caller is None or watcher.sites.owner(caller.f_code.co_filename) or not self._backend.is_live(subject):
            return
        is_leaf = self._backend.is_leaf(subject)
        if (site := watcher.sites.here()) is not None and (
            not is_leaf or watcher.census.numbers.get(subject) is not None
        ):
            read = self._reads.setdefault(site, EmptyRead(site, watcher.step, is_leaf))
            read.times, read.ever_there = read.times + 1, read.ever_there or gradient is not None
            if read.times < 4 or gradient is not None and read.times < 4000:
                watcher.send("reads", site, read)
