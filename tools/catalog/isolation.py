"""Runs probes in a child process, because a grad maker given odd attributes can crash Paddle."""

from __future__ import annotations

import multiprocessing
import os
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

Task = TypeVar("Task")
Result = TypeVar("Result")


def isolated(probe: Callable[[Task], Iterator[Result]], tasks: Sequence[Task]) -> Iterator[Result]:
    """All that `probe` yields for each task. A crash loses only the rest of that one task."""
    done = 0
    while done < len(tasks):
        receiver, sender = multiprocessing.Pipe(duplex=False)
        child = os.fork()
        if child == 0:
            try:
                for task in tasks[done:]:
                    for result in probe(task):
                        sender.send(result)
                    sender.send(None)
            except Exception as error:
                sender.send(RuntimeError(f"probing {task} failed: {error!r}"))
            finally:
                os._exit(0)
        sender.close()
        while True:
            try:
                message = receiver.recv()
            except EOFError:
                break
            if isinstance(message, RuntimeError):
                raise message
            if message is None:
                done += 1
            else:
                yield message
        os.waitpid(child, 0)
        done += 1  # Skip the task that crashed, if any.
