"""Giving a program the weights and feeds that other files hold."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from framework.formats import archives, arrays, pickles
from framework.formats.errors import FileError, reading
from framework.formats.files import File
from framework.formats.kinds import Kind, binary_kind, kind_by_name, kind_of
from framework.formats.parameters import FEED_OPS, Stored
from framework.ir import FormatError, Program, Variable

WEIGHT_KINDS = (Kind.PICKLE, Kind.TENSORS, Kind.NPZ)  # of two values for one variable, the later kind's wins
_INFO = ".pdiparams.info"


class Weights:
    """Reads files into `program.values`, and into `stored` what they say about parameters."""

    def __init__(self, program: Program, stored: Stored) -> None:
        self.program, self.stored = program, stored
        self.persistable = {var.name: var for var in program.list_vars() if var.persistable and var.kind == "tensor"}
        self.structured_names: dict[str, str] = {}
        self.budget = archives.Budget(0)

    def add_found(self, program_file: File, files: list[File]) -> None:
        """Of the files that came with a program, take those that belong to it."""
        files = [file for file in files if self.is_tensor_file(file) or _weight_kind(file)]
        home = program_file.path.parent
        beside = [file for file in files if file.path.parent == home]
        tensors = [file for file in beside if self.is_tensor_file(file)] or list(filter(self.is_tensor_file, files))
        others = [file for file in files if not self.is_tensor_file(file)]
        npz = [file for file in others if _weight_kind(file) is Kind.NPZ]
        others = [file for file in others if _weight_kind(file) is not Kind.NPZ]
        chosen = [file for file in others if file.path.parent == home and same_stem(file, program_file)]
        if not chosen and not tensors:
            chosen = [file for file in others if file.path.parent == home] or others
            chosen = [file for file in chosen if kind_by_name(file) in WEIGHT_KINDS or _is_info(file)] or chosen
        rivals = [file for file in chosen if not _is_info(file) and file.path.suffix != ".pdopt"]
        if len({_weight_kind(file) for file in rivals}) < len(rivals) and any(map(_is_named, rivals)):
            names = ", ".join(file.name for file in rivals[:3])
            self.program.notes.append(f"Several files could be the weights ({names}), so none was read; choose one.")
            chosen = []
        for file in sorted([*chosen, *tensors, *npz], key=_reading_order):
            if not self.add(file) and not _is_info(file) and file.path.suffix != ".pdopt":
                self.program.notes.append(f"{file.name} was not used: it names no weight or feed of this program.")

    def add_given(self, name: str, files: list[File]) -> None:
        """Weights that the user named must fit."""
        usable = [file for file in files if self.is_tensor_file(file) or _weight_kind(file)]
        if not sum(self.add(file) for file in sorted(usable, key=_reading_order)):
            example = f", such as {next(iter(self.persistable))!r}" if self.persistable else ""
            raise FileError(
                name,
                f"This holds none of the program's weights{example}. "
                "Give the .pdiparams, .pdparams, .npz or folder of tensors that was saved with it.",
            )

    def is_tensor_file(self, file: File) -> bool:
        return self._variable_of(file) is not None

    def add(self, file: File) -> int:
        """Read one file. Returns how many variables it gave a value."""
        with reading(file.name, "weights file"):
            kind = kind_of(file)
            if kind in (Kind.EMPTY, Kind.LFS_POINTER, Kind.WEB_PAGE):
                raise FormatError("This weights file is empty. Copy it again." if kind is Kind.EMPTY else kind.value)
            if _is_info(file):
                return self._add_info(pickles.unpickle(file.content))
            if kind is Kind.NPZ:
                self.budget.packed += file.size
                return self._add_named(arrays.read_npz(file.content, self.budget), self._feeds())
            if kind is Kind.PICKLE:
                named = pickles.read_weights(file.content)
                if file.path.suffix == ".pdopt":
                    self.stored.not_parameters.update(named)
                return self._add_named({self.structured_names.get(key, key): named[key] for key in named}, {})
            tensors = arrays.read_tensors(file.content)
            own = self._variable_of(file)
            return self._add_named(dict(zip([own] if own else self._order(len(tensors)), tensors, strict=True)), {})

    def _variable_of(self, file: File) -> str | None:
        """A file of one tensor is named after its variable, whose name may hold slashes."""
        parts = file.path.parts
        return next(
            (name for start in range(len(parts)) if (name := "/".join(parts[start:])) in self.persistable), None
        )

    def _order(self, count: int) -> list[str]:
        """A combined file has no names: it holds the variables that were saved, sorted by name."""
        used = {name for op in self.program.all_ops() if op.role == "forward" for name in op.input_names}
        parameters = {name for name, var in self.persistable.items() if var.is_parameter}
        for names in (self.persistable.keys(), used & self.persistable.keys(), parameters):
            if len(names) == count:
                return sorted(names)
        raise FormatError(
            f"This file holds {count} tensors and the program has {len(self.persistable)} weights: "
            "it is cut off or belongs to another program. Give the weights that were saved with this one."
        )

    def _feeds(self) -> dict[str, Variable]:
        computed = {name for op in self.program.all_ops() if op.type not in FEED_OPS for name in op.output_names}
        return {name: var for name, var in self.program.global_block().vars.items() if name not in computed}

    def _add_named(self, named: Mapping[str, Any], feeds: Mapping[str, Variable]) -> int:
        known = [(var, named[name]) for name in named if (var := self.persistable.get(name) or feeds.get(name))]
        for var, array in known:
            if var.dtype == "bfloat16" and array.dtype == "uint16":  # how Paddle hands bfloat16 to NumPy
                array = array.view(arrays.numpy_dtype("bfloat16"))
            self.program.values[var.name] = _fit(var, array) if var.persistable else array
            self.program.random_values.discard(var.name)
        return len(known)

    def _add_info(self, info: dict[str, dict[str, Any]]) -> int:
        """`jit.save` strips the flags from a Paddle 2 program and keeps those of its weights in this file."""
        for name, facts in info.items():
            if name in self.persistable:
                self.structured_names[facts.get("structured_name", name)] = name
                if "trainable" not in facts:
                    self.stored.not_parameters.add(name)
                elif facts.get("stop_gradient") or not facts["trainable"]:
                    self.stored.frozen.add(name)
        return 0


def same_stem(file: File, program_file: File) -> bool:
    if program_file.path.name == "__model__":
        return file.path.name in ("__params__", "params", "__variables__")
    return file.path.name.removesuffix(".info").rsplit(".", 1)[0] == program_file.path.stem


def _weight_kind(file: File) -> Kind | None:
    """A file that is named like weights counts as weights, so that damage to it is reported and not passed over."""
    kind = binary_kind(file)
    if kind in (Kind.PROGRAMDESC, Kind.SAVED, Kind.ARCHIVE) and file.head[:1] != b"\n":
        return None
    return next((one for one in (kind, kind_by_name(file)) if one in WEIGHT_KINDS), None)


def _is_named(file: File) -> bool:
    return kind_by_name(file) in WEIGHT_KINDS or _weight_kind(file) is Kind.TENSORS


def _is_info(file: File) -> bool:
    return file.name.endswith(_INFO)


def _reading_order(file: File) -> tuple[bool, int]:
    return not _is_info(file), WEIGHT_KINDS.index(_weight_kind(file) or Kind.TENSORS)


def _fit(var: Variable, array: Any) -> Any:
    if var.shape is None:
        return array
    if var.is_scalar and array.size == 1:  # Paddle 2.5 turned shape [1] into []
        return array.reshape(var.shape)
    if len(var.shape) == array.ndim and all(
        want in (-1, got) for want, got in zip(var.shape, array.shape, strict=True)
    ):
        return array
    raise FormatError(
        f"The weight {var.name!r} has shape {list(array.shape)} here and {list(var.shape)} in the program. "
        "Give the weights that were saved with this program."
    )
