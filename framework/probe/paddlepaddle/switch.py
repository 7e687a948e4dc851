"""Put the stand-ins for Paddle's ops in place, and keep them from to_static."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import paddle
from paddle import nn

from ..loop.habits import Habits
from ..loop.switch import Switch
from ..loop.watcher import Watcher
from .backend import PaddleBackend
from .interception import Interception
from .nans import Sentries
from .recorder import PaddleTracer

_NOTHING: frozenset[str] = frozenset()


class PaddleSwitch(Switch):
    _tracer: PaddleTracer
    _backend: PaddleBackend

    def __init__(self, watcher: Watcher, habits: Habits, sentries: Sentries) -> None:
        super().__init__(watcher, habits)
        self._sentries, self._interception = sentries, Interception(self._handle, watcher.sites)
        self.sees_ops = self._is_lifted = False

    def is_compiling(self) -> bool:
        return not paddle.in_dynamic_mode()

    def settle(self) -> None:
        super().settle()
        self._show()

    @contextmanager
    def lifted(self) -> Iterator[None]:
        """A translator must meet Paddle's own functions, since it would translate ours."""
        was_lifted, self._is_lifted = self._is_lifted, True
        try:
            self._show()
            yield
        finally:
            self._is_lifted = was_lifted
            self._show()

    def _see_ops(self, wanted: bool) -> None:
        self.sees_ops = wanted

    def _show(self) -> None:
        """They stay for a whole look, since there are thousands."""
        if self._is_lifted or not self.is_on:
            self._interception.show(_NOTHING)
        else:
            self._interception.show(None if self._watcher.attention.auditing else self._sentries.names)

    def _handle(self, name: str, original: Any, args: Any, kwargs: Any) -> Any:
        if self._backend.is_measuring or threading.get_ident() != self.thread or self.is_compiling():
            return original(*args, **kwargs)
        if self._tracer.busy:
            self._tracer.note_inner(args)
            return original(*args, **kwargs)
        is_seen = self.sees_ops and not self._is_lifted
        result = self._tracer.call(name, original, args, kwargs) if is_seen else original(*args, **kwargs)
        if name in self._sentries.names and not (self._watcher.attention.tracing or self.in_backward or self.in_update):
            self._watcher.safely(self._sentries.saw, name, args, result)
        return result

    def _region_name(self, module: nn.Layer) -> str:
        if isinstance(module, paddle.jit.TranslatedLayer):
            return self.note_compiled("check the file that it was loaded from")
        return ""
