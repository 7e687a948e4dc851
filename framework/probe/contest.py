"""Attach to each framework as the script imports it. The first that trains is the one that is watched."""

from __future__ import annotations

import copy
import importlib.util
import sys
import zlib  # noqa: F401 - Paddle 2.6 brings its own, and Python's crashes if it is loaded after that
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import TYPE_CHECKING, Any

from .loop.endings import end_unattached
from .loop.orders import Orders
from .records import Header
from .sites import Send

if TYPE_CHECKING:
    from .loop.attachment import Attachment

FRAMEWORKS = ("torch", "paddle")


class Contest:
    """It is also a finder on `sys.meta_path`."""

    def __init__(self, send: Send, header: Header, orders: Orders) -> None:
        self._send, self._header, self._orders = send, header, orders
        self._awaited = {*FRAMEWORKS}
        self._waiting: dict[Attachment, list[tuple[str, Any, Any]]] = {}  # with what each has had to say so far
        self._winner: Attachment | None = None

    def start(self) -> None:
        for name in FRAMEWORKS:
            if name in sys.modules:
                self._attach(name)
        sys.meta_path.insert(0, self)

    def stop(self, error: BaseException | None) -> None:
        """`error` is what ended the run, if anything did."""
        if self in sys.meta_path:
            sys.meta_path.remove(self)
        if self._waiting:
            self._choose(max(self._waiting, key=lambda each: each.watcher.header.forward_passes))
        if self._winner:
            self._winner.stop(error)
        else:
            end_unattached(self._send, self._header, self._orders, error)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in self._awaited:
            return None
        self._awaited.remove(name)
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._awaited.add(name)
        if spec is None or spec.loader is None:
            return spec
        loader, run = spec.loader, spec.loader.exec_module

        def run_and_attach(module: ModuleType) -> None:
            del loader.exec_module
            run(module)
            if module.__name__ in self._awaited:
                self._attach(name)

        loader.exec_module = run_and_attach  # type: ignore[method-assign]
        return spec

    def _attach(self, name: str) -> None:
        held: list[tuple[str, Any, Any]] = []

        def send(*message: Any) -> None:
            self._send(*message) if self._winner is attachment else held.append(message)

        self._awaited.discard(name)
        if self._orders.on_import:
            self._orders.on_import(name)
        try:
            attachment = _kind(name)(send, copy.deepcopy(self._header), self._orders)
        except (ImportError, RuntimeError) as error:
            if self._orders.refuse:
                self._orders.refuse(str(error))
            raise
        attachment.on_training = lambda: self._choose(attachment)
        self._waiting[attachment] = held
        if self._orders.keep:
            attachment.keep_step(*self._orders.keep)
        attachment.start()

    def _choose(self, winner: Attachment) -> None:
        if self._winner is None:
            held, self._winner = self._waiting.pop(winner), winner
            self._awaited.clear()
            while self._waiting:
                self._waiting.popitem()[0].detach()
            for message in (*held, ("header", None, winner.watcher.header)):
                self._send(*message)


def _kind(name: str) -> Callable[[Send, Header, Orders], Attachment]:
    if name == "torch":
        from .pytorch.patches import TorchAttachment

        return TorchAttachment
    from .paddlepaddle.patches import PaddleAttachment

    return PaddleAttachment
