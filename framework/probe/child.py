"""The watched process: it runs the script as Python would, and reports to the parent."""

from __future__ import annotations

import base64
import importlib.util
import json
import os
import runpy
import sys
import threading
import types
from typing import Any

from . import rehearsal
from .contest import FRAMEWORKS, Contest
from .loop.orders import Enough, Orders
from .records import Header, as_json
from .sites import STAND_IN, is_ours


class Wire:
    """To the parent and back. If the parent is gone, the script goes on unwatched."""

    def __init__(self, out: int, back: int, copy: str) -> None:
        """`copy` is the folder that stands for the root in a trial. The parent is told the user's own paths."""
        self._copy = json.dumps(copy)[1:-1]
        self._out, self._back, self._lock, self._pid = out, back, threading.Lock(), os.getpid()
        for descriptor in (out, back):
            os.set_inheritable(descriptor, False)

    def send(self, table: str, key: Any, record: Any) -> None:
        text = json.dumps([table, key, record], default=_plain, separators=(",", ":"))
        data = memoryview((text.replace(self._copy, "") if self._copy else text).encode() + b"\n")
        with self._lock:
            try:
                while data and os.getpid() == self._pid:
                    data = data[os.write(self._out, data) :]
            except OSError:
                self._pid = -1

    def should_stop(self) -> bool:
        self.send("question", None, None)
        return os.read(self._back, 1) == b"y"

    def refuse(self, reason: str) -> None:
        self.send(
            "refusal", None, f"{sys.executable} cannot be watched: {reason}. Name the script's own with --python."
        )
        os._exit(2)


def run(settings: dict[str, Any]) -> None:
    target, is_module, trial = settings["target"], settings["is_module"], settings["trial"]
    line = Wire(settings["pipes"][0], settings["pipes"][1], trial["root"] if trial else "")
    sys.argv = [target, *settings["arguments"]]
    sys.path.insert(0, os.getcwd() if is_module else os.path.dirname(os.path.realpath(target)))
    header = Header(settings["command"], settings["rank"], settings["ranks"], folder=os.getcwd())
    if not any(map(importlib.util.find_spec, FRAMEWORKS)):
        line.refuse("it has neither torch nor paddle")
    own, ask = target.partition(".")[0] if is_module else "", line.should_stop if settings["fail_fast"] else None
    orders = Orders(own, settings["steps"], settings["trace"], ask, line.refuse)
    if settings["tensors"]:
        orders.keep = settings["tensors"], settings["capture"] or 1, bool(settings["capture"])
    if trial:
        orders.most_seconds, orders.on_import = trial["seconds"], rehearsal.begin(trial["root"], trial["edited"])
    contest = Contest(line.send, header, orders)
    contest.start()
    line.send("header", None, header)
    try:
        if is_module:
            runpy.run_module(target, run_name="__main__", alter_sys=True)
        else:
            _run_script(target)
    except BaseException as error:
        contest.stop(error)
        if isinstance(error, Enough):
            return
        if isinstance(error, SystemExit):
            raise
        sys.excepthook(type(error), error, _without_ours(error))
        sys.exit(130 if isinstance(error, KeyboardInterrupt) else 1)
    contest.stop(None)


def _run_script(path: str) -> None:
    """In a `__main__` that stays, as for Python itself: pickle and multiprocessing look classes up there."""
    module = sys.modules["__main__"] = types.ModuleType("__main__")
    module.__file__, module.__builtins__ = os.path.abspath(path), sys.modules["builtins"]  # type: ignore[attr-defined]
    with open(path, "rb") as file:
        code = compile(file.read(), module.__file__, "exec", dont_inherit=True)
    exec(code, vars(module))


def _without_ours(error: BaseException) -> types.TracebackType | None:
    kept: list[types.TracebackType] = []
    entry = error.__traceback__
    while entry is not None:
        if (
            entry.tb_frame.f_code.co_name == STAND_IN
            and kept
            and kept[-1].tb_frame.f_code.co_name == "handle_torch_function"
        ):
            del kept[-2:]  # torch's function went to our mode, which called it again
        kept += [] if is_ours(entry.tb_frame.f_code) else [entry]
        entry = entry.tb_next
    for each in reversed(kept):
        entry = types.TracebackType(entry, each.tb_frame, each.tb_lasti, each.tb_lineno)
    error.__traceback__ = entry
    return entry


def _plain(held: Any) -> Any:
    return base64.b64encode(held.tobytes()).decode() if hasattr(held, "tobytes") else as_json(held)
