"""`torch` and `F`, imported at first use, so that declaring ops costs no torch import."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import torch
    import torch.nn.functional as F
    from torch import Tensor
else:

    class _Module:
        def __init__(self, name: str) -> None:
            self._name = name

        def __getattr__(self, attribute: str) -> Any:
            if attribute.startswith("__"):  # introspection must not trigger the import
                raise AttributeError(attribute)
            value = getattr(importlib.import_module(self._name), attribute)
            setattr(self, attribute, value)
            return value

    torch, F, Tensor = _Module("torch"), _Module("torch.nn.functional"), Any

__all__ = ["F", "Tensor", "torch"]
