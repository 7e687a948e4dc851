"""Run prepared instructions, one kernel at a time."""

from __future__ import annotations

import zlib
from collections.abc import Callable
from typing import Any

from framework.ir import EMPTY, EnforceNotMet, InvalidArgumentError, NotFoundError, Operator, Program, Slot
from framework.ir.errors import ResourceExhaustedError
from framework.ops.call import Call
from framework.ops.flow import Flow
from framework.ops.lazy import torch
from framework.ops.pylayer import pylayer_of
from framework.runtime import control
from framework.runtime.instructions import Instruction, as_attribute, prepare

Values = dict[str, Any]
# Called after each op, before anything is freed, with the values that it read. It may raise to end the run.
Observer = Callable[[Instruction, Values, Values], None]
Progress = Callable[[int, int], None]  # (done, in all); raise from it to cancel the run

_KERNEL_ERRORS = (RuntimeError, ArithmeticError, LookupError, TypeError, ValueError, AttributeError, AssertionError)


class Runner:
    """The state of one run. With `precise`, every float32 is a float64, for finite differences."""

    def __init__(
        self,
        program: Program,
        device: torch.device,
        seed: int = 0,
        observer: Observer | None = None,
        precise: bool = False,
    ) -> None:
        self.program, self.device, self.seed, self.observer, self.precise = program, device, seed, observer, precise
        self.iterations = 0
        self.position: tuple[int, ...] = ()  # the iteration of each enclosing loop
        self._blocks: dict[int, list[Instruction]] = {}

    def run(self, instructions: list[Instruction], values: Values) -> None:
        for instruction in instructions:
            read = {name: values[name] for name in instruction.reads if name in values} if self.observer else values
            self.execute(instruction, values)
            if self.observer:
                self.observer(instruction, read, values)
            del read
            for name in instruction.frees:
                values.pop(name, None)
            for name in instruction.hollows:
                if name in values:
                    values[name] = hollow(values[name])

    def run_block(self, index: int, values: Values) -> None:
        if index not in self._blocks:
            self._blocks[index] = prepare(self.program.blocks[index].ops)
        self.run(self._blocks[index], values)

    def run_flow_backward(self, description: dict[str, Any], inputs: list[Any], upstream: list[Any]) -> list[Any]:
        return control.run_backward(self, description, inputs, upstream)

    def execute(self, instruction: Instruction, values: Values) -> None:
        op = instruction.op
        try:
            if isinstance(instruction.work, Flow):
                control.run_forward(self, instruction.work, values)
            else:
                self._store(op, instruction.work, self.call(op, instruction.work, values), values)
        except EnforceNotMet as error:
            error.op = error.op or op
            raise
        except (MemoryError, *_KERNEL_ERRORS) as error:
            raise _explained(error, instruction, values) from error
        for source, target in instruction.copies:
            if source in values:
                values[target] = values[source]

    def call(self, op: Operator, call: Call, values: Values) -> Any:
        definition, keywords = call.definition, call.attrs
        if call.tensor_attrs or len(keywords) != len(definition.keywords) or self.precise:
            keywords = self.keywords(op, call, values)
        arguments = [_argument(op, *pair, values) for pair in zip(definition.inputs, call.inputs, strict=True)]
        return self.invoke(op, call, arguments, keywords)

    def invoke(self, op: Operator, call: Call, arguments: list[Any], keywords: dict[str, Any]) -> Any:
        return call.definition.kernel(*arguments, **keywords)

    def keywords(self, op: Operator, call: Call, values: Values) -> dict[str, Any]:
        takes, keywords = call.definition.keywords, dict(call.attrs)
        for attr, names in call.tensor_attrs.items():
            if attr in takes:
                tensors = _argument(op, Slot(attr, many=True), names, values)
                numbers = [number for tensor in tensors for number in tensor.reshape(-1).tolist()]
                keywords[attr] = as_attribute(numbers, attr in call.definition.list_attrs)
        if "device" in takes:
            keywords["device"] = self.device
        if "wanted" in takes:
            keywords["wanted"] = tuple(bool(names) for names in call.outputs)
        if "runner" in takes:
            keywords["runner"] = self
        if "layer" in takes:
            keywords["layer"] = pylayer_of(op)
        if "generator" in takes:
            # Seeded by the op and not by the order of ops, so that a replayed loop draws the same numbers.
            seed = zlib.crc32(repr((self.seed, op.output_names, self.position)).encode())
            device = "cpu" if self.device.type == "meta" else self.device
            keywords["generator"] = torch.Generator(device).manual_seed(seed)
        for attr in ("dtype", "out_dtype") if self.precise else ():
            if keywords.get(attr) in ("float32", 5):
                keywords[attr] = "float64"
        return keywords

    def _store(self, op: Operator, call: Call, results: Any, values: Values) -> None:
        results = results if isinstance(results, tuple) else (results,)
        for slot, names, result in zip(call.definition.outputs, call.outputs, results, strict=False):
            if not names or result is None:
                continue
            if not slot.many or (len(names) == 1 and _is_list_variable(op, names[0], result)):
                result = [result]
            elif len(result) != len(names):
                raise InvalidArgumentError(
                    f"The output {slot.name} of operator '{op.type}' needs {len(result)} variables. "
                    f"But received {len(names)}."
                )
            for name, item in zip(names, result, strict=True):
                if name != EMPTY and item is not None:
                    values[name] = item if isinstance(item, list) else self._as_declared(op, name, item)

    def _as_declared(self, op: Operator, name: str, tensor: Any) -> Any:
        if self.precise and tensor.dtype == torch.float32:
            tensor = tensor.double()
        if tensor.dim() == 0 and op.block.var(name).shape == (1,):  # before 2.5, Paddle had no 0-d tensors
            tensor = tensor.reshape(1)
        if tensor.requires_grad and op.block.var(name).stop_gradient:  # in a block that a grad op replays
            tensor = tensor.detach()
        return tensor


def hollow(value: Any) -> Any:
    """A stand-in with the shape and dtype of `value`, and no memory."""
    if isinstance(value, list):
        return [hollow(item) for item in value]
    return None if value is None else torch.empty(value.shape, dtype=value.dtype, device="meta")


def _is_list_variable(op: Operator, name: str, result: list[Any]) -> bool:
    """Paddle 3 holds a whole list slot in one variable."""
    if name == EMPTY:
        return False
    return op.block.var(name).kind == "list" and not (len(result) == 1 and isinstance(result[0], list))


def _argument(op: Operator, slot: Slot, names: list[str], values: Values) -> Any:
    if not names:
        return None
    if not slot.many and names[0] in values:
        return values[names[0]]
    items = [values[name] if name in values else _absent(op, slot, name) for name in names]
    if not slot.many or (len(items) == 1 and isinstance(items[0], list) and "flow" not in op.attrs):
        return items[0]
    return items


def _absent(op: Operator, slot: Slot, name: str) -> Any:
    if name != EMPTY and op.block.var(name).kind == "list":
        return []  # a tensor array starts empty
    if (
        name == EMPTY
        or op.type.startswith(("select_input", "pd_op.select_input"))
        or (op.role == "backward" and (slot.optional or op.type == "sum"))
    ):
        return None  # a branch that did not run, or an output that the kernel does not compute
    raise NotFoundError(
        f"variable({slot.name}) cannot be found in scope for operator '{op.type}'.\n"
        f"'{name}' has no value: it was not fed, and no op before this one computes it."
    )


def _explained(error: Exception, instruction: Instruction, values: Values) -> EnforceNotMet:
    """Torch's own complaint, with what the op was given."""
    reason = (str(error).strip().splitlines() or [type(error).__name__])[0]
    if isinstance(error, MemoryError | torch.OutOfMemoryError) or "can't allocate memory" in reason:
        return ResourceExhaustedError(f"Operator '{instruction.op.type}' ran out of memory.", instruction.op)
    received = ", ".join(
        f"{slot} = {str(value.dtype).removeprefix('torch.')}{list(value.shape)}"
        for slot, names in instruction.op.inputs.items()
        for value in map(values.get, names)
        if isinstance(value, torch.Tensor)
    )
    return InvalidArgumentError(
        f"Operator '{instruction.op.type}' failed: {reason.rstrip('.')}."
        + (f" It received {received}." if received else ""),
        instruction.op,
    )
