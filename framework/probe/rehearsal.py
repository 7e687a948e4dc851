"""What makes a trial of `stopgrad fix` repeatable, and keeps its writes inside its copy of the user's files.

The copy holds links in place of what was too large to copy. Before a write would go through one, it is replaced.
"""

from __future__ import annotations

import functools
import importlib.util
import os
import random
import shutil
import sys
import threading
from collections.abc import Callable
from importlib.machinery import SourceFileLoader
from types import CodeType
from typing import Any

import numpy as np

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_APPEND | os.O_CREAT | os.O_TRUNC
# By audit event: which arguments are names that it adds to a folder, or takes from one.
_ENTRIES = {
    "os.mkdir": (0,), "os.remove": (0,), "os.rmdir": (0,), "os.rename": (0, 1), "os.link": (1,), "os.symlink": (1,),
}  # fmt: skip
_CHANGES = ("os.truncate", "os.chmod", "os.utime", "os.chdir", "shutil.rmtree", "sqlite3.connect")
_realpath = os.path.realpath


def begin(root: str, edited: list[str]) -> Callable[[str], None]:
    """Returns what to call once a framework is imported."""
    shield = Shield(root)
    sys.addaudithook(shield.audit)
    os.path.realpath = shield.realpath  # type: ignore[assignment]
    own = os.getcwd().removeprefix(root) + os.sep
    sys.path[:] = [
        root + each
        if (each + os.sep).startswith(own) and "-packages" not in each and "lib/python" not in each
        else each
        for each in sys.path
    ]
    _load_edits(root, edited)
    random.seed(0)
    np.random.seed(0)
    vars(np.random.bit_generator)["randbits"] = random.Random(0).getrandbits  # for default_rng() without a seed

    def on_import(name: str) -> None:
        module: Any = sys.modules[name]
        (module.manual_seed if name == "torch" else module.seed)(0)
        if name == "torch":
            module.save = module.serialization.save = shield.around(module.save, "f")
        if importlib.util.find_spec("safetensors"):
            native: Any = importlib.import_module("safetensors")
            native.serialize_file = shield.around(native.serialize_file, "filename")

    return on_import


class Shield:
    def __init__(self, root: str) -> None:
        self._root, self._busy, self._lock = root, threading.local(), threading.Lock()

    def audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open":
            if arguments[2] & _WRITING:
                self.own(arguments[0], keep=not arguments[2] & os.O_TRUNC)
        elif event in _ENTRIES:
            for position in _ENTRIES[event]:
                self.own(arguments[position], folders_only=True)
        elif event in _CHANGES:
            self.own(arguments[0])

    def realpath(self, path: Any, **options: Any) -> Any:
        """A resolved path must not lead out of the copy either."""
        real, whole = _realpath(path, **options), os.path.abspath(path)
        return (
            whole
            if os.fsdecode(whole).startswith(self._root) and not os.fsdecode(real).startswith(self._root)
            else real
        )

    def around(self, save: Callable[..., Any], keyword: str) -> Callable[..., Any]:
        """For a function that writes its second argument natively, where Python's audit does not see it."""

        @functools.wraps(save)
        def shielded(*args: Any, **kwargs: Any) -> Any:
            self.own(args[1] if args[1:] else kwargs.get(keyword), keep=False)
            return save(*args, **kwargs)

        return shielded

    def own(self, path: Any, keep: bool = True, folders_only: bool = False) -> None:
        """Replace each link on the way that leads out of the copy. Without `keep`, the file's content is not needed."""
        if not isinstance(path, str | bytes | os.PathLike) or getattr(self._busy, "is_on", False):
            return
        name = os.fsdecode(path).rstrip(os.sep)  # not normalised: ".." after a link leaves the copy too
        whole = name if os.path.isabs(name) else os.path.join(os.getcwd(), name)
        if not whole.startswith(self._root + os.sep):
            return
        self._busy.is_on = True
        try:
            with self._lock:
                parts, at = whole[len(self._root) + 1 :].split(os.sep), self._root
                for part in parts[:-1] if folders_only else parts:
                    at = os.path.normpath(os.path.join(at, part))
                    is_link = at.startswith(self._root) and os.path.islink(at)
                    if is_link and not (target := _realpath(at)).startswith(self._root):
                        _take_over(at, target, keep)
        finally:
            self._busy.is_on = False


def _take_over(link: str, target: str, keep: bool) -> None:
    if os.path.isdir(target):
        names = os.listdir(target)
        os.unlink(link)
        os.mkdir(link)
        for name in names:
            os.symlink(os.path.join(target, name), os.path.join(link, name))
    elif os.path.isfile(target) or not os.path.exists(target):  # a device stays one
        os.unlink(link)
        if keep and os.path.exists(target):
            shutil.copy2(target, link)


def _load_edits(root: str, edited: list[str]) -> None:
    """A module may be found by its absolute path, as through PYTHONPATH or an editable install."""
    copies, load = {_realpath(each): root + each for each in edited}, SourceFileLoader.get_code

    def get_code(self: SourceFileLoader, fullname: str) -> CodeType | None:
        if (copy := copies.get(_realpath(self.path))) is None:
            return load(self, fullname)
        return self.source_to_code(self.get_data(copy), copy)

    if copies:
        SourceFileLoader.get_code = get_code  # type: ignore[method-assign, assignment]
