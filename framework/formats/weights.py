"""Giving a program the weights and feeds that other files hold."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from framework.formats import archives, arrays, pickles, state_dicts
from framework.formats.errors import FileError, reading
from framework.formats.files import File
from framework.formats.kinds import Kind, binary_kind, kind_by_name, kind_of
from framework.formats.parameters import FEED_OPS, Stored
from framework.formats.state_dicts import SavedWeight, StateDict
from framework.ir import FormatError, Program, Variable

# Of two values for one variable, the later kind's wins.
WEIGHT_KINDS = (Kind.PICKLE, Kind.SAFETENSORS, Kind.TENSORS, Kind.NPZ)
_INFO = ".pdiparams.info"
_FLOATS = ("float16", "bfloat16", "float32", "float64")


class Weights:
    """Reads files into `program.values`, and into `stored` what they say about parameters."""

    def __init__(self, program: Program, stored: Stored) -> None:
        self.program, self.stored = program, stored
        self.persistable = {var.name: var for var in program.list_vars() if var.persistable and var.kind == "tensor"}
        self.structured_names: dict[str, str] = {}
        self.mismatches: dict[File, str] = {}  # why a file's names cannot be matched with the program's
        self.budget = archives.Budget(0)

    def add_found(self, program_file: File, files: list[File]) -> None:
        """Of the files that came with a program, take those that belong to it."""
        files = [file for file in files if self.is_tensor_file(file) or _weight_kind(file)]
        if self.program.capture:  # a checkpoint that lies beside a step is of another moment of its training
            files = [file for file in files if _weight_kind(file) is not Kind.SAFETENSORS]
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
            is_own = file.path.parent == home and same_stem(file, program_file)
            if not self.add(file, is_own) and not _is_info(file) and file.path.suffix != ".pdopt":
                reason = self.mismatches.get(file, "it names no weight or feed of this program")
                self.program.notes.append(f"{file.name} was not used: {reason}.")

    def add_given(self, name: str, files: list[File]) -> None:
        """Weights that the user named must fit."""
        usable = [file for file in files if self.is_tensor_file(file) or _weight_kind(file)]
        counts = {file: self.add(file) for file in sorted(usable, key=_reading_order)}
        refused = [file for file, count in counts.items() if not count and file in self.mismatches]
        if not any(counts.values()):
            if refused:
                raise FileError(
                    refused[0].name,
                    f"These weights cannot be matched with the program's: {self.mismatches[refused[0]]}. "
                    "Load them in Paddle with set_state_dict(), and save the model again.",
                )
            example = f", such as {next(iter(self.persistable))!r}" if self.persistable else ""
            raise FileError(
                name,
                f"This holds none of the program's weights{example}. "
                "Give the .pdiparams, .pdparams, .npz or folder of tensors that was saved with it.",
            )
        self.program.notes += [f"{file.name} was not used: {self.mismatches[file]}." for file in refused]

    def is_tensor_file(self, file: File) -> bool:
        return self._variable_of(file) is not None

    def add(self, file: File, is_own: bool = False) -> int:
        """Read one file, which `is_own` if it was saved with the program. Returns how many variables got a value."""
        with reading(file.name, "weights file"):
            kind = kind_of(file)
            if kind in (Kind.EMPTY, Kind.LFS_POINTER, Kind.WEB_PAGE):
                raise FormatError("This weights file is empty. Copy it again." if kind is Kind.EMPTY else kind.value)
            if _is_info(file):
                return self._add_info(pickles.unpickle(file.content))
            if kind is Kind.NPZ:
                self.budget.packed += file.size
                named = arrays.read_npz(file.content, self.budget)
                feeds = {name: named[name] for name in self._feeds() if name in named}
                self._set(feeds)
                return len(feeds) + self._add_states(file, [state_dicts.keyed(named)], is_own)
            if kind is Kind.SAFETENSORS:
                return self._add_states(file, [state_dicts.keyed(arrays.read_safetensors(file.content))], is_own)
            if kind is Kind.PICKLE:
                states = pickles.read_state_dicts(file.content)
                if file.path.suffix == ".pdopt":
                    self.stored.not_parameters.update(entry.name for state in states for entry in state)
                return self._add_states(file, states, is_own)
            tensors = arrays.read_tensors(file.content)
            own = self._variable_of(file)
            self._set(dict(zip([own] if own else self._order(len(tensors)), tensors, strict=True)))
            return len(tensors)

    def _add_states(self, file: File, states: list[StateDict], is_own: bool) -> int:
        """By structured name where the program has those, and else by inner name, unless those have shifted."""
        structured = self.structured_names
        # A static program's state is keyed by variable, whatever its tensors are called.
        states = [[e._replace(name=e.key) if e.key in self.persistable else e for e in state] for state in states]
        matches = [state_dicts.by_structured_name(state, structured) for state in states]
        rest = [state for state, match in zip(states, matches, strict=True) if not match]
        unmatched = self.persistable.keys() - {name for match in matches for name in match}
        shift = state_dicts.shifted((entry.name for state in rest for entry in state), unmatched)
        inner = [] if shift else [state_dicts.by_inner_name(state, structured, self.persistable) for state in rest]
        chosen = self._choose(file, [*matches, *inner])
        self._set({name: entry.array for name, entry in chosen.items()})

        unconfirmed = {entry.key: name for name, entry in chosen.items() if entry.key != name}
        if is_own and not structured:
            is_one_model = len({entry.key for entry in chosen.values()}) == len(chosen)
            structured.update(unconfirmed if is_one_model else {})
        elif unconfirmed and not structured:
            self.program.notes.append(
                f"The program has no structured names, so {file.name} was matched by inner names, such as "
                f"{next(iter(unconfirmed.values()))!r}. That is right if both scripts built their layers in one order."
            )
        if not chosen and (reason := self._mismatch(states, shift)):
            self.mismatches[file] = reason
        return len(chosen)

    def _choose(self, file: File, matches: list[dict[str, SavedWeight]]) -> dict[str, SavedWeight]:
        """Of state dicts for the same variables, such as a model and its moving average, take the best fit."""

        def fit(match: dict[str, SavedWeight]) -> tuple[bool, int, int]:
            fits = all(_fits(self.persistable[name], entry.array) for name, entry in match.items())
            return fits, len(match), sum(name == entry.name for name, entry in match.items())

        chosen: dict[str, SavedWeight] = {}
        rival = None
        for match in sorted(matches, key=fit, reverse=True):
            if chosen.keys().isdisjoint(match):
                chosen |= match
            elif fit(match)[0]:
                rival = next(entry.key for name, entry in match.items() if name in chosen)
        if rival:
            self.program.notes.append(
                f"{file.name} holds several state dicts with {rival!r}; the first of those that fit best was read."
            )
        return chosen

    def _mismatch(self, states: list[StateDict], shift: tuple[str, str] | None) -> str | None:
        keys = (entry.key for state in states for entry in state if "weight" in entry.key)
        key, ours = next(keys, None), next(iter(self.structured_names), None)
        if key and ours:
            return f"its structured names, such as {key!r}, are not the program's, such as {ours!r}"
        if shift:
            return (
                f"its layers are numbered otherwise (it has {shift[0]} and lacks {shift[1]}), and there are no "
                "structured names on both sides to match them by"
            )
        return key and f"it is keyed by structured names, such as {key!r}, which this program does not hold"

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

    def _feeds(self) -> list[str]:
        computed = {name for op in self.program.all_ops() if op.type not in FEED_OPS for name in op.output_names}
        variables = self.program.global_block().vars
        return [name for name in variables if name not in computed and name not in self.persistable]

    def _set(self, named: Mapping[str, Any]) -> None:
        for name, array in named.items():
            var = self.persistable.get(name) or self.program.global_block().var(name)
            if array is None:
                raise FormatError(f"The weight {name!r} is an array of objects or text here. Save only numbers.")
            if array.dtype == "uint16" and (var.dtype == "bfloat16" or (var.persistable and var.dtype in _FLOATS)):
                array = array.view(arrays.numpy_dtype("bfloat16"))  # how Paddle hands bfloat16 to NumPy
            self.program.values[name] = _as_weight(var, array) if var.persistable else array
            self.program.random_values.discard(name)

    def _add_info(self, info: dict[str, dict[str, Any]]) -> int:
        """`jit.save` strips the flags from a Paddle 2 program and keeps those of its weights in this file."""
        if self.structured_names or state_dicts.shifted(info, self.persistable):  # it describes another export
            return 0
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


def _fits(var: Variable, array: Any) -> bool:
    if array is None:
        return False
    if var.shape is None or (var.is_scalar and array.size == 1):  # Paddle 2.5 turned shape [1] into []
        return True
    if array.shape == (1, *var.shape):  # post-training quantisation stores its scales so
        return True
    return len(var.shape) == array.ndim and all(
        want in (-1, got) for want, got in zip(var.shape, array.shape, strict=True)
    )


def _as_weight(var: Variable, array: Any) -> Any:
    if not _fits(var, array):
        raise FormatError(
            f"The weight {var.name!r} has shape {list(array.shape)} here and {list(var.shape or ())} in the program. "
            "Give the weights that were saved with this program."
        )
    if var.dtype in _FLOATS and array.dtype.name in _FLOATS:
        array = array.astype(arrays.numpy_dtype(var.dtype), copy=False)
    return array.reshape(var.shape) if var.is_scalar or array.shape[1:] == var.shape else array
