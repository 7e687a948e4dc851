"""Run a call in a child process with capped memory, so that it can be killed and cannot take its parent down.

Parent and child are the same program, and trust each other's pickles. No file of the user's is unpickled here.
"""

from __future__ import annotations

import os
import pickle
import queue
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, TypeVar

from framework.ir import EnforceNotMet, ResourceExhaustedError, limits
from framework.runtime.runner import Progress

T = TypeVar("T")

_slots = threading.BoundedSemaphore(2)  # children at a time; further callers wait their turn
_POLL = 0.2
_OVERHEAD = 2 << 30  # for Python, torch, and the copies that kernels make as they work
_OUT_OF_MEMORY = "The run ran out of memory and was ended. Use a smaller batch, or check the structure alone."


def run_isolated(function: Callable[..., T], *args: Any, progress: Progress | None = None) -> T:
    """`function(*args, progress=...)` in a child. If `progress` raises, the child is killed."""
    state = (0, 1)

    def tick() -> None:
        if progress:
            progress(*state)

    while not _slots.acquire(timeout=_POLL):
        tick()
    try:
        with _start() as child:
            messages: queue.Queue[tuple[str, Any]] = queue.Queue()
            threading.Thread(target=_converse, args=(child, (function, args), messages), daemon=True).start()
            try:
                while True:
                    with suppress(queue.Empty):
                        kind, content = messages.get(timeout=_POLL)
                        if kind == "result":
                            return content
                        if kind == "error":
                            raise content
                        state = content
                    tick()
            finally:
                child.kill()
    finally:
        _slots.release()


def _start() -> subprocess.Popen[bytes]:
    # -P keeps the working folder, where a user's own torch.py may lie, off the child's path.
    path = os.pathsep.join([str(Path(__file__).resolve().parents[2]), *filter(None, [os.environ.get("PYTHONPATH")])])
    command = [sys.executable, "-P", "-c", "from framework.runtime.worker import serve; serve()"]
    return subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0, env=os.environ | {"PYTHONPATH": path}
    )


def _converse(child: subprocess.Popen[bytes], job: Any, messages: queue.Queue[tuple[str, Any]]) -> None:
    assert child.stdin and child.stdout
    try:
        with open(child.stdin.fileno(), "wb", closefd=False) as jobs:
            pickle.dump(job, jobs, pickle.HIGHEST_PROTOCOL)
        with open(child.stdout.fileno(), "rb", closefd=False) as answers:
            while True:
                message = pickle.load(answers)
                messages.put(message)
                if message[0] != "progress":
                    return
    except (EOFError, OSError, ValueError, pickle.UnpicklingError, MemoryError):  # the system ended it
        messages.put(("error", ResourceExhaustedError(_OUT_OF_MEMORY)))
    except Exception as error:
        messages.put(("error", error))


def serve() -> None:
    """The child's side."""
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever a library prints must not mix with the answers
    _cap_memory()
    due = 0.0

    def progress(done: int, total: int) -> None:
        nonlocal due
        if time.monotonic() >= due:
            due = time.monotonic() + _POLL
            _send(answers, "progress", (done, total))

    try:
        function, args = pickle.load(sys.stdin.buffer)
        threading.Thread(target=_end_with_parent, daemon=True).start()
        _send(answers, "result", function(*args, progress=progress))
    except MemoryError:
        _send(answers, "error", ResourceExhaustedError(_OUT_OF_MEMORY))
    except EnforceNotMet as error:
        kind = next(each for each in type(error).__mro__ if each.__module__ == EnforceNotMet.__module__)
        _send(answers, "error", kind(str(error)))
    except Exception as error:
        exhausted = "can't allocate memory" in str(error)
        _send(answers, "error", ResourceExhaustedError(_OUT_OF_MEMORY) if exhausted else RuntimeError(repr(error)))
    os._exit(0)


def _send(stream: IO[bytes], kind: str, content: Any) -> None:
    stream.write(pickle.dumps((kind, content), pickle.HIGHEST_PROTOCOL))
    stream.flush()


def _end_with_parent() -> None:
    os.read(0, 1)  # returns when the parent's end of the pipe closes
    os._exit(1)


def _cap_memory() -> None:
    with suppress(ImportError, ValueError, OSError):  # Windows has no such limit
        import resource

        most = limits.RUN_BYTES.value + _OVERHEAD
        resource.setrlimit(resource.RLIMIT_DATA, (most, most))
    with suppress(OSError):  # if the machine runs short first, Linux is to end this process and not the server
        Path("/proc/self/oom_score_adj").write_text("1000")
