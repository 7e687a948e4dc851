"""Put the tracer on torch's stack of modes, and keep it from the compiler."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from .. import private
from ..loop.switch import Switch

# Under a mode these leave their fast path in eval mode, and its results differ in the last bits.
_FAST_IN_EVAL = (nn.MultiheadAttention, nn.TransformerEncoderLayer, nn.TransformerEncoder)
_COMPILER_IS_OFF = "1" in (os.environ.get("TORCH_COMPILE_DISABLE"), os.environ.get("TORCHDYNAMO_DISABLE"))
_UNCOMPILED = "run with TORCH_COMPILE_DISABLE=1"


class TorchSwitch(Switch):
    def is_compiling(self) -> bool:
        return torch.compiler.is_compiling()

    def as_one_op(self, compiled: Callable[..., Any], owner: Any) -> Callable[..., Any]:
        """The compiler would trace our mode, and compile again once the mode is gone."""

        @functools.wraps(compiled)
        def call(*args: Any, **kwargs: Any) -> Any:
            if torch.compiler.is_compiling() or not self.is_on or _COMPILER_IS_OFF:
                return compiled(*args, **kwargs)
            modules = [each for each in (owner, *args) if isinstance(each, nn.Module)]
            return self.region(self.note_compiled(_UNCOMPILED), compiled, modules, args, kwargs)

        return call

    def _see_ops(self, wanted: bool) -> None:
        modes = private.modes()
        if wanted != any(each is self._tracer for each in modes):
            for _ in modes:
                private.pop_mode()
            others = [each for each in modes if each is not self._tracer]
            # Below the user's modes, which pop the top one when they end, but above set_default_device's.
            below = sum(hasattr(each, "old_device") for each in others[:1])
            for each in (*others[:below], *[self._tracer] * wanted, *others[below:]):
                private.push_mode(each)

    def _region_name(self, module: nn.Module) -> str:
        if isinstance(module, _FAST_IN_EVAL) and not module.training:
            return type(module).__name__
        if isinstance(module, torch.jit.ScriptModule):
            return self.note_compiled("run with PYTORCH_JIT=0")
        return self.note_compiled(_UNCOMPILED) if private.is_compiled(module) and not _COMPILER_IS_OFF else ""
