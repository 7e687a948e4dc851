"""FSDP2 keeps a shard of each weight, and puts the whole one in its place for the forward pass. The whole one is
what a capture records; FSDP's own collectives and hooks are no part of the step."""

from __future__ import annotations

import os
import sys
from types import FrameType

from torch import Tensor, nn

from framework.probe import private

_FSDP = f"{os.sep}distributed{os.sep}fsdp{os.sep}"
_CALL = f"{os.sep}modules{os.sep}module.py"


def is_sharding() -> bool:
    """Whether FSDP's own code is running, rather than a module's forward."""
    frame: FrameType | None = sys._getframe(1) if "torch.distributed.fsdp" in sys.modules else None
    while frame is not None and not frame.f_code.co_filename.endswith(_CALL):
        if _FSDP in frame.f_code.co_filename:
            return True
        frame = frame.f_back
    return False


class Shards:
    def __init__(self) -> None:
        self._slots: dict[tuple[nn.Module, str], Tensor] = {}
        self.whole: dict[Tensor, Tensor] = {}  # by shard

    def look_at(self, root: nn.Module) -> None:
        """Before and after a module's forward."""
        if not hasattr(root, "reshard") and not self._slots:
            return
        for module in root.modules() if hasattr(root, "reshard") else [root]:
            for key, held in private.own_parameters(module).items():
                if held is not None and private.local_part(held) is not held:
                    self._slots[module, key] = held
                elif held is not None and (module, key) in self._slots:
                    self.whole[self._slots[module, key]] = held

    def put_back(self) -> list[tuple[nn.Module, str, Tensor]]:
        """Have the modules hold the whole weights. Returns what they held."""
        held = [(module, key, private.own_parameters(module)[key]) for module, key in self._slots]
        for (module, key), shard in self._slots.items():
            private.own_parameters(module)[key] = self.whole.get(shard, shard)
        return held
