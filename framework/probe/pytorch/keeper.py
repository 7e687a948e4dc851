"""`--tensors`: capture one backward call with its tensors, as `stopgrad capture` does.

This alone borrows from the rest of stopgrad, and only those parts that need nothing but torch.
"""

from __future__ import annotations

import importlib
import os
from collections.abc import Callable
from types import ModuleType

import torch
from torch import Tensor

from .. import hiding
from ..loop.attachment import Attachment
from ..loop.orders import Enough

_PACKAGE = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))


def keep_one_step(attachment: Attachment, path: str, call: int, then_stop: bool) -> Callable[[list[Tensor]], None]:
    """Returns what is to be told of each backward call's losses."""
    ours = {name: ModuleType(name) for name in (hiding.NAME, f"{hiding.NAME}.formats")}
    for name, package in ours.items():  # without their __init__.py, which import every reader
        package.__path__ = [os.path.join(_PACKAGE, *name.split(".")[1:])]
    with hiding.replaced_by(ours):
        script, writer = (
            importlib.import_module(f"{hiding.NAME}.{name}") for name in ("tracing.script", "formats.saved_writer")
        )
    recording = script.Recording(call)
    attachment.undo.callback(recording.end, None)

    def save(losses: list[Tensor]) -> None:
        if attachment.watcher.header.backward_calls + 1 != call:
            return
        devices = [torch.cuda.current_device()] if torch.cuda.is_initialized() else []
        try:
            with hiding.replaced_by(ours), torch.random.fork_rng(devices):
                if (program := recording.end(losses)) is not None:
                    with open(f"{path}.partial", "wb") as file:
                        writer.write_program(program, file)
                    os.replace(f"{path}.partial", path)
        except Exception as error:  # the run is worth more than the step
            attachment.watcher.header.notes.append(f"The step's tensors could not be kept: {error}")
        if then_stop:
            raise Enough

    return save
