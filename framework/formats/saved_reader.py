"""A program from the manifest and the members of a `.stopgrad` file. Every field's type is checked."""

from __future__ import annotations

import math
from typing import Any, TypeVar, get_args

from framework.dialects import TORCH
from framework.formats.arrays import from_bytes, numpy_dtype
from framework.formats.files import File
from framework.formats.integrity import check_blocks, check_calls
from framework.ir import (
    Block,
    Dialect,
    FormatError,
    GradState,
    InvalidArgumentError,
    Operator,
    Origin,
    Program,
    Slots,
    Source,
    Stop,
    Variable,
    limits,
)
from framework.ir.capture import Capture, CapturedOp, EarlierBackward, Overwrite, Signature, Skipped
from framework.ir.operator import ModuleCall, Role
from framework.ir.proto import parse_proto
from framework.ir.variable import VariableKind

T = TypeVar("T")
Json = dict[str, Any]


class ManifestReader:
    def __init__(self, members: dict[str, File]) -> None:
        self.members = members
        self.stacks: list[Source] = []
        self.tensors: list[Any] = []

    def program(self, node: Json) -> Program:
        limits.OPS.check(sum(len(block["ops"]) for block in node["blocks"]))
        frames = [Source(_a(str, f), _a(int, n), _a(str, code), _a(str, name)) for f, n, code, name in node["frames"]]
        for stack in node["stacks"]:
            *callers, last = (frames[number] for number in stack)
            self.stacks.append(Source(last.file, last.line, last.code, last.function, tuple(callers)))
        for number, tensor in enumerate(node["tensors"]):
            dtype, shape = numpy_dtype(tensor["dtype"]), _all(int, tensor["shape"])
            self.tensors.append(from_bytes(self.member(f"tensors/{number}"), dtype, shape))

        program = Program(_dialect(node["dialect"]))
        # A file without this key is from the first release, which captured PyTorch alone.
        capture = node.get("capture", {} if program.dialect is TORCH else None)
        program.capture = None if capture is None else self.capture(capture)
        program.blocks = [self.block(program, idx, block) for idx, block in enumerate(node["blocks"])]
        check_blocks(program)
        for block, block_node in zip(program.blocks, node["blocks"], strict=True):
            for op, op_node in zip(block.ops, block_node["ops"], strict=True):
                if "forward" in op_node:
                    idx, index = op_node["forward"]
                    op.forward = program.blocks[idx].ops[index]
        _check_links(program)
        program.calls = [ModuleCall(_a(str, scope), _maybe(int, caller)) for scope, caller in node.get("calls", [])]
        check_calls(program)
        program.values = {name: _tensors(self.value(value)) for name, value in node["values"].items()}
        program.random_values = set(_all(str, node["random_values"]))
        program.loss = _maybe(str, node["loss"])
        program.fetches = _all(str, node["fetches"])
        program.optimized = None if node["optimized"] is None else set(_all(str, node["optimized"]))
        program.without_grad_maker = set(_all(str, node["without_grad_maker"]))
        program.notes = _all(str, node["notes"])
        program.unchecked = [Skipped(*_all(str, each)) for each in node.get("unchecked", [])]
        program.sources = {name: _a(str, text) for name, text in node["sources"].items()}
        if origin := node["origin"]:
            program.origin = Origin(_a(str, origin["format"]), _a(str, origin["file_name"]), self.member("origin"))
        return program

    def member(self, name: str) -> bytes:
        return self.members[name].read(self.members[name].size)

    def capture(self, node: Json) -> Capture:
        scale = _a(float, node.get("loss_scale", 1.0))
        if not 0 < scale < math.inf:
            raise ValueError("not a scale")
        return Capture(self.source(node), scale, tuple(Skipped(*_all(str, each)) for each in node.get("skipped", [])))

    def block(self, program: Program, idx: int, node: Json) -> Block:
        block = Block(program, idx, _a(int, node["parent"]) if idx else -1)
        block.args = _all(str, node["args"])
        block.vars = {var["name"]: self.variable(block, var) for var in node["vars"]}
        if len(block.vars) < len(node["vars"]):
            raise ValueError("a name is declared twice")
        block.ops = [self.operator(block, index, op) for index, op in enumerate(node["ops"])]
        return block

    def variable(self, block: Block, node: Json) -> Variable:
        stop, flag = node.get("stopped_by"), _a(bool, node.get("stop_gradient", False))
        return Variable(
            block,
            name=_a(str, node["name"]),
            dtype=_maybe(str, node.get("dtype")),
            shape=tuple(_all(int, node["shape"])) if "shape" in node else None,
            stop_gradient=flag,
            persistable=_a(bool, node.get("persistable", False)),
            is_parameter=_a(bool, node.get("is_parameter", False)),
            kind=_one_of(VariableKind, node.get("kind", "tensor")),
            stopped_by=None if stop is None else Stop(_a(str, stop["how"]), _maybe(str, stop["group"])),
            source=self.source(node),
            flag_in_file=(not flag) if _a(bool, node.get("toggled", False)) else None,
        )

    def operator(self, block: Block, index: int, node: Json) -> Operator:
        attrs = {name: self.value(value) for name, value in node["attrs"].items()}
        if block.program.dialect.eager:
            _a(dict, attrs.get("args", {}))
        is_captured = block.program.dialect.eager and ("proto" in attrs or "loses" in attrs)
        return Operator(
            block,
            type=_a(str, node["type"]),
            inputs=_slots(node["inputs"]),
            outputs=_slots(node["outputs"]),
            attrs=attrs,
            role=_one_of(Role, node.get("role", "forward")),
            source=self.source(node),
            scope=_a(str, node.get("scope", "")),
            blocks=tuple(_all(int, node.get("blocks", []))),
            captured=self.captured(node, attrs) if is_captured else None,
            _index=index,
            call=_maybe(int, node.get("call")),
        )

    def captured(self, node: Json, attrs: dict[str, Any]) -> CapturedOp:
        """Takes the capture's facts out of `attrs`."""

        def text(name: str) -> str:
            return _a(str, attrs.pop(name, ""))

        signature = None
        if "proto" in attrs:
            slots, gradient = parse_proto(text("proto")), GradState[text("gradient")]
            no_grad = frozenset(text("no_grad").split())
            signature = Signature(
                text("op"), *slots, gradient, no_grad, text("overload"), text("kind"), text("inexact")
            )
        overwrites = tuple(
            Overwrite(_a(str, each["saved"]), tuple(_all(str, each["needed_for"])), _a(str, each["by"]))
            for each in attrs.pop("loses", [])
        )
        earlier = node.get("earlier_backward")
        return CapturedOp(
            signature,
            overwrites,
            None if earlier is None else EarlierBackward(self.source(earlier), _a(bool, earlier.get("freed", False))),
        )

    def source(self, node: Json) -> Source | None:
        return self.stacks[node["source"]] if "source" in node else None

    def value(self, node: Any) -> Any:
        match node:
            case list():
                return [self.value(item) for item in node]
            case {"tensor": int(number)}:
                return self.tensors[number]
            case {"float": str(text)}:
                return float(text)
            case {"complex": [real, imaginary]}:
                return complex(self.value(real), self.value(imaginary))
            case {"dict": list(pairs)}:
                return {self.value(key): self.value(item) for key, item in pairs}
            case dict():
                raise ValueError("an unknown kind of value")
        return node


def _tensors(value: Any) -> Any:
    """A program may have been given a number, or lists of them, in place of an array."""
    if isinstance(value, list):
        return [*map(_tensors, value)]
    if value is None or isinstance(value, str | dict):
        raise TypeError("expected a tensor")
    return value


def _check_links(program: Program) -> None:
    """Following `forward` from any op must end."""
    ending: set[Operator | None] = {None}
    for start in program.all_ops():
        chain: set[Operator] = set()
        op: Operator | None = start
        while op and op not in ending:
            if op in chain:
                raise ValueError("a grad op differentiates itself")
            chain.add(op)
            op = op.forward
        ending.update(chain)


def _dialect(name: Any) -> Dialect:
    try:
        return Dialect.named(name)
    except InvalidArgumentError:
        raise FormatError(f"Its dialect, {name!r:.60}, is unknown: it is damaged, or needs a newer stopgrad.") from None


def _a(kind: type[T], value: Any) -> T:
    if type(value) is not kind:
        raise TypeError(f"expected {kind.__name__}")
    return value


def _maybe(kind: type[T], value: Any) -> T | None:
    return None if value is None else _a(kind, value)


def _all(kind: type[T], values: Any) -> list[T]:
    return [_a(kind, value) for value in _a(list, values)]


def _one_of(choices: Any, value: Any) -> Any:
    if value not in get_args(choices):
        raise ValueError("not one of the choices")
    return value


def _slots(node: Json) -> Slots:
    return {slot: _all(str, names) for slot, names in node.items()}
