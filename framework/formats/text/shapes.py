"""The shapes of a program's tensors while it is being written, from the kernels themselves."""

from __future__ import annotations

import math
from typing import Any

from framework.ir import EnforceNotMet, InvalidArgumentError, Program, ResourceExhaustedError, Variable
from framework.ops.checks import torch_dtype
from framework.ops.lazy import Tensor, torch
from framework.runtime.guard import SMALL_BYTES, Rehearsal
from framework.runtime.instructions import prepare, require_kernels
from framework.runtime.random_values import concrete_shape
from framework.runtime.runner import Runner, hollow

_LARGEST_STAND_IN = 1 << 14


class DryRun:
    """Runs the ops that are there so far, when asked: small ones for real, and large ones on meta tensors.

    An open size is a guess times `stretch`, so two dry runs show which sizes follow from an open one.
    """

    def __init__(self, program: Program, stretch: int) -> None:
        self.program, self.block, self.stretch = program, program.global_block(), stretch
        self.values: dict[str, Any] = {}  # a tensor, or the error that kept it from being computed
        self.guessed = False
        self._done = self._held = 0

    def sample(self, var: Variable) -> Tensor:
        """A tensor with the variable's shape, strides and dtype."""
        runner = Rehearsal(Runner(self.program, torch.device("cpu")))
        for op in self.block.ops[self._done :]:
            inputs = [self._value(each) for name in op.input_names if (each := self.block.find_var(name))]
            failure = next((each for each in inputs if isinstance(each, EnforceNotMet)), None)
            try:
                if failure is None:
                    require_kernels([op])
                    runner.run(prepare([op]), self.values)
            except ResourceExhaustedError:
                raise
            except EnforceNotMet as error:
                failure, error.op = error, op
            if failure:
                self.values.update(dict.fromkeys(op.output_names, failure))
            for name in op.output_names:
                self._keep(name)
        self._done = len(self.block.ops)
        found = self._value(var)
        if isinstance(found, EnforceNotMet):
            raise found
        return found

    def _keep(self, name: str) -> None:
        """Nothing is freed, since any variable may be asked about, so past a small total only shapes are kept."""
        value = self.values.get(name)
        if torch.is_tensor(value) and not value.is_meta:
            self._held += value.nbytes
            self.values[name] = hollow(value) if self._held > SMALL_BYTES else value

    def _value(self, var: Variable) -> Any:
        from framework.runtime.tensors import to_tensor

        if var.name not in self.values and (var.shape is None or var.kind != "tensor"):
            return InvalidArgumentError(f"The shape of '{var.name}' is not known before the program runs.")
        if var.name not in self.values:
            is_open = -1 in (var.shape or ())
            self.guessed |= is_open
            if var.name in self.program.values and not is_open:
                self.values[var.name] = to_tensor(self.program.values[var.name], var, torch.device("cpu"))
            else:
                pairs = zip(var.shape or (), concrete_shape(var), strict=True)
                shape = [guess * self.stretch if size < 0 else size for size, guess in pairs]
                device = "meta" if math.prod(shape) > _LARGEST_STAND_IN else "cpu"
                self.values[var.name] = torch.zeros(shape, dtype=torch_dtype(var.dtype or "float32"), device=device)
        return self.values[var.name]
