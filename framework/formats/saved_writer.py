"""A program as the manifest and the members of a `.stopgrad` file."""

from __future__ import annotations

import json
import math
import zipfile
from collections.abc import Iterator, Mapping
from typing import IO, Any

from framework.ir import Block, FormatError, Operator, Program, Source, Variable
from framework.ir.capture import Capture, CapturedOp
from framework.ir.dtypes import ITEM_SIZE

MANIFEST = "stopgrad.json"
VERSION = 1


def write_program(program: Program, stream: IO[bytes]) -> None:
    writer = ManifestWriter()
    manifest = {"format": "stopgrad", "version": VERSION, **writer.program(program)}
    with zipfile.ZipFile(stream, "w") as archive:
        # A bare ZipInfo has a fixed date, so that one program always gives the same bytes.
        text = json.dumps(manifest, separators=(",", ":"), allow_nan=False)
        archive.writestr(zipfile.ZipInfo(MANIFEST), text, zipfile.ZIP_DEFLATED, compresslevel=1)
        for name, data in writer.members():
            archive.writestr(zipfile.ZipInfo(name), data)


class ManifestWriter:
    def __init__(self) -> None:
        self.frames: dict[tuple[str, int, str, str], int] = {}
        self.stacks: dict[tuple[int, ...], int] = {}
        self.stack_of: dict[int, int] = {}  # by id, since hashing a Source walks its whole stack
        self.tensors: dict[int, tuple[int, Any]] = {}  # by id, so that tied weights are stored once
        self.origin: bytes | None = None

    def program(self, program: Program) -> dict[str, Any]:
        origin = program.origin
        self.origin = origin.content if origin else None
        manifest = {
            "dialect": program.dialect.name,
            "blocks": [self.block(block) for block in program.blocks],
            "values": {name: self.value(value) for name, value in program.values.items()},
            "random_values": sorted(program.random_values),
            "loss": program.loss,
            "fetches": program.fetches,
            "optimized": None if program.optimized is None else sorted(program.optimized),
            "without_grad_maker": sorted(program.without_grad_maker),
            "notes": program.notes,
            "unchecked": [[each.check, each.reason] for each in program.unchecked],
            "sources": program.sources,
            "origin": origin and {"format": origin.format, "file_name": origin.file_name},
            "capture": program.capture and self.capture(program.capture),
        } | _set_fields(calls=[[call.scope, call.caller] for call in program.calls] or None)
        tensors = [{"dtype": _dtype(tensor), "shape": list(tensor.shape)} for _, tensor in self.tensors.values()]
        return {**manifest, "tensors": tensors, "frames": list(self.frames), "stacks": list(self.stacks)}

    def members(self) -> Iterator[tuple[str, bytes]]:
        """One at a time, so that a large model is never copied whole."""
        for number, tensor in self.tensors.values():
            yield f"tensors/{number}", _raw(tensor)
        if self.origin is not None:
            yield "origin", self.origin

    def block(self, block: Block) -> dict[str, Any]:
        return {
            "parent": block.parent_idx,
            "args": block.args,
            "vars": [self.variable(var) for var in block.vars.values()],
            "ops": [self.operator(op) for op in block.ops],
        }

    def variable(self, var: Variable) -> dict[str, Any]:
        return _set_fields(
            name=var.name,
            dtype=var.dtype,
            shape=None if var.shape is None else [int(size) for size in var.shape],
            stop_gradient=bool(var.stop_gradient),
            toggled=var.is_toggled,
            persistable=bool(var.persistable),
            is_parameter=bool(var.is_parameter),
            kind=var.kind != "tensor" and var.kind,
            stopped_by=var.stopped_by and {"how": var.stopped_by.how, "group": var.stopped_by.group},
            source=self.source(var.source),
        )

    def capture(self, capture: Capture) -> dict[str, Any]:
        skipped = [[each.check, each.reason] for each in capture.skipped]
        return _set_fields(source=self.source(capture.backward), loss_scale=capture.loss_scale, skipped=skipped)

    def operator(self, op: Operator) -> dict[str, Any]:
        attrs = op.attrs | (_captured_attrs(op.captured) if op.captured else {})
        earlier = op.captured and op.captured.earlier_backward
        return _set_fields(
            type=op.type,
            inputs=op.inputs,
            outputs=op.outputs,
            attrs={name: self.value(value) for name, value in attrs.items()},
            role=op.role != "forward" and op.role,
            source=self.source(op.source),
            scope=op.scope or None,
            call=op.call,
            blocks=op.blocks or None,
            forward=_position(op.forward),
            earlier_backward=earlier and _set_fields(source=self.source(earlier.source), freed=earlier.freed),
        )

    def source(self, source: Source | None) -> int | None:
        if source is None:
            return None
        if id(source) not in self.stack_of:
            frames = [(frame.file, frame.line, frame.code, frame.function) for frame in (*source.callers, source)]
            stack = tuple(self.frames.setdefault(frame, len(self.frames)) for frame in frames)
            self.stack_of[id(source)] = self.stacks.setdefault(stack, len(self.stacks))
        return self.stack_of[id(source)]

    def value(self, value: Any) -> Any:
        """Plain JSON where it can hold the value, and else an object whose one key says what it is."""
        if isinstance(value, float):
            return value if math.isfinite(value) else {"float": str(value)}
        if value is None or isinstance(value, int | str):
            return value
        if isinstance(value, complex):
            return {"complex": [self.value(value.real), self.value(value.imag)]}
        if isinstance(value, list | tuple):
            return [self.value(item) for item in value]
        if isinstance(value, Mapping):
            return {"dict": [[self.value(key), self.value(item)] for key, item in value.items()]}
        if hasattr(value, "dtype") and hasattr(value, "shape"):
            return {"tensor": self.tensors.setdefault(id(value), (len(self.tensors), value))[0]}
        raise FormatError(f"The program holds a {type(value).__name__}, which cannot be saved. Use plain data.")


def _captured_attrs(captured: CapturedOp) -> dict[str, Any]:
    """Version 1 of the saved form keeps these facts among the op's attributes."""
    signature = captured.signature
    loses = [{"saved": o.saved, "needed_for": o.needed_for, "by": o.by} for o in captured.overwrites]
    if signature is None:
        return {"loses": loses}
    attrs = {
        "op": signature.type,
        "overload": signature.overload,
        "proto": " ".join(map(str, (*signature.inputs, "->", *signature.outputs))),
        "gradient": signature.gradient.name,
        "no_grad": " ".join(sorted(signature.no_grad)),
        "kind": signature.kind,
        "inexact": signature.inexact,
        "loses": loses,
    }
    return {name: value for name, value in attrs.items() if value}


def _set_fields(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None and value is not False}


def _position(op: Operator | None) -> list[int] | None:
    """None also for an op that has been removed from its block."""
    if op is None or op.index >= len(op.block.ops) or op.block.ops[op.index] is not op:
        return None
    return [op.block.idx, op.index]


def _dtype(tensor: Any) -> str:
    name = getattr(tensor.dtype, "name", None) or str(tensor.dtype).removeprefix("torch.")
    if name not in ITEM_SIZE:
        raise FormatError(f"Tensors of type {name!r} are not supported. Convert them to float32.")
    return name


def _raw(tensor: Any) -> bytes:
    """Little-endian elements in row-major order."""
    if not hasattr(tensor, "detach"):
        return (tensor.byteswap() if tensor.dtype.byteorder == ">" else tensor).tobytes()
    import torch  # already loaded, since it made the tensor

    dense = tensor.detach().to_dense().cpu().resolve_conj().resolve_neg()
    flat = torch.empty(dense.numel(), dtype=dense.dtype).copy_(dense.reshape(-1))
    return flat.view(torch.uint8).numpy().tobytes() if dense.numel() else b""
