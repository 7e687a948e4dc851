"""`--tensors`: capture the first backward call with its tensors, as `stopgrad capture` does, and let the script go on.

This alone borrows from the rest of stopgrad, and only those parts that need nothing but torch.
"""

from __future__ import annotations

import importlib
import os
from types import ModuleType

import torch
from torch import Tensor

from .. import hiding
from .patches import Attachment

_PACKAGE = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))


def keep_one_step(attachment: Attachment, path: str) -> None:
    ours = {name: ModuleType(name) for name in (hiding.NAME, f"{hiding.NAME}.formats")}
    for name, package in ours.items():  # without their __init__.py, which import every reader
        package.__path__ = [os.path.join(_PACKAGE, *name.split(".")[1:])]
    with hiding.replaced_by(ours):
        script, writer = (
            importlib.import_module(f"{hiding.NAME}.{name}") for name in ("tracing.script", "formats.saved_writer")
        )
    recording = script.Recording()

    def save(losses: list[Tensor] | None) -> None:
        attachment.on_backward = None
        devices = [torch.cuda.current_device()] if torch.cuda.is_initialized() else []
        try:
            with hiding.replaced_by(ours), torch.random.fork_rng(devices):
                if (program := recording.end(losses)) is not None:
                    with open(f"{path}.partial", "wb") as file:
                        writer.write_program(program, file)
                    os.replace(f"{path}.partial", path)
        except Exception as error:  # the run is worth more than the step
            attachment.watcher.header.notes.append(f"--tensors could not keep the step: {error}")

    attachment.on_backward = save
