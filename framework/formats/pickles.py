"""Paddle's pickled weights (`.pdparams`, `.pdopt`), decoded without the `pickle` module.

Even behind an allow-list, `pickle` hands the file's data to NumPy's `__setstate__` and lets it size the memo. Here
the opcodes only ever build containers, numbers, strings and arrays of numbers; nothing is imported or called.
"""

from __future__ import annotations

import pickletools
import re
from dataclasses import dataclass
from typing import Any

from framework.formats.arrays import from_bytes
from framework.formats.state_dicts import SavedWeight, StateDict
from framework.ir import FormatError

_NAMES = "StructuredToParameterName@@"
_SLICES = "UnpackBigParamInfor@@"
_ALLOWED = {
    "numpy.core.multiarray._reconstruct": "array", "numpy.core.numeric._frombuffer": "buffer",
    "numpy.core.multiarray.scalar": "scalar", "numpy.ndarray": "ndarray", "numpy.dtype": "dtype",
    "collections.OrderedDict": "dict", "_codecs.encode": "bytes", "builtins.bytes": "bytes",
    "builtins.tuple": "tuple", "builtins.set": "set", "builtins.frozenset": "set", "builtins.eval": "tensor",
}  # fmt: skip
_LITERAL = re.compile(r"(SHORT_)?(BIN)?(INT|LONG|FLOAT|STRING|UNICODE|BYTES|BYTEARRAY)\d?")
_NUMBERS = re.compile(r">?[biufc]\d\d?")
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}


@dataclass
class _Global:
    builds: str


@dataclass
class _Dtype:
    code: str


@dataclass
class _Array:
    shape: Any = ()
    dtype: _Dtype | None = None
    fortran: bool = False
    data: Any = b""


def read_state_dicts(content: bytes) -> list[StateDict]:
    """The arrays of a checkpoint, grouped by the container that holds them, the outermost first."""
    import numpy as np

    decoded: dict[tuple[int, str], Any] = {}  # many keys may point at the same bytes

    def decode(array: _Array) -> Any:
        code = array.dtype.code if array.dtype else ""
        if not _NUMBERS.fullmatch(code):
            return None
        key = id(array.data), code
        if key not in decoded:
            data = array.data.encode("latin-1") if isinstance(array.data, str) else array.data
            decoded[key] = from_bytes(data, np.dtype(code), array.shape, array.fortran)
        return decoded[key].reshape(array.shape)

    states = []
    for container in _containers(unpickle(content)):
        state = container if isinstance(container, dict) else {item[0]: item for item in container if _is_tensor(item)}
        found = {key: decode(value) for key, value in state.items() if isinstance(value, _Array)}
        for key, big in state.get(_SLICES, {}).items():
            found[key] = np.concatenate([found.pop(part) for part in big["slices"]]).reshape(big["OriginShape"])
        names = {key: name for key, name in state.get(_NAMES, {}).items() if isinstance(name, str)}
        entries = [SavedWeight(str(key), names.get(key, str(key)), array) for key, array in found.items()]
        entries += [
            SavedWeight(str(key), value[0], decode(value[1])) for key, value in state.items() if _is_tensor(value)
        ]
        states += [entries] if entries else []
    return states


def _is_tensor(value: Any) -> bool:
    """Anywhere but in a plain state dict, Paddle writes a tensor as its name and its array."""
    return isinstance(value, tuple) and len(value) == 2 and isinstance(value[0], str) and isinstance(value[1], _Array)


def _containers(root: Any) -> list[Any]:
    """A checkpoint may nest its state dicts, as in {"model": ..., "epoch": 3} or [model, optimizer]."""
    found: list[Any] = [[root]]
    seen: set[int] = set()
    for container in found:
        for value in container.values() if isinstance(container, dict) else container:
            if isinstance(value, dict | list | tuple) and id(value) not in seen:
                seen.add(id(value))
                found.append(value)
    return found


def unpickle(content: bytes) -> Any:
    stack: list[Any] = []
    marks: list[int] = []
    memo: dict[int, Any] = {}

    def pop(count: int | None = None) -> list[Any]:
        """The last `count` items, or those after the last mark."""
        start = marks.pop() if count is None else len(stack) - count
        items, stack[start:] = stack[start:], []
        return items

    argument: Any
    for opcode, argument, _ in pickletools.genops(content):
        name = opcode.name
        if _LITERAL.fullmatch(name) or name in _CONSTANTS:
            stack.append(_CONSTANTS.get(name, argument))
        elif name in ("PUT", "BINPUT", "LONG_BINPUT", "MEMOIZE"):
            memo[len(memo) if argument is None else argument] = stack[-1]
        elif name in ("GET", "BINGET", "LONG_BINGET"):
            stack.append(memo[argument])
        elif name == "MARK":
            marks.append(len(stack))
        elif name.startswith("TUPLE"):
            stack.append(tuple(pop(int(name[5:]) if name[5:] else None)))
        elif name in ("EMPTY_LIST", "LIST", "EMPTY_SET", "FROZENSET"):
            stack.append([] if name.startswith("EMPTY") else pop())
        elif name in ("EMPTY_DICT", "DICT"):
            stack.append(_pairs(pop()) if name == "DICT" else {})
        elif name in ("APPEND", "APPENDS", "ADDITEMS"):
            items = pop(1 if name == "APPEND" else None)
            stack[-1].extend(items)
        elif name in ("SETITEM", "SETITEMS"):
            items = pop(2 if name == "SETITEM" else None)
            stack[-1].update(_pairs(items))
        elif name in ("GLOBAL", "INST", "STACK_GLOBAL"):
            stack.append(_global(*(pop(2) if argument is None else argument.split(" ", 1))))
        elif name == "REDUCE":
            stack.append(_construct(*pop(2)))
        elif name == "BUILD":
            state = stack.pop()
            _set_state(stack[-1], state)
        elif name not in ("PROTO", "FRAME", "STOP", "READONLY_BUFFER"):
            raise FormatError(f"This pickle holds more than weights (opcode {name}). Save a plain state_dict().")
    return stack.pop()


def _pairs(items: list[Any]) -> dict[Any, Any]:
    pairs = zip(items[::2], items[1::2], strict=True)
    return {key: value for key, value in pairs if isinstance(key, str) or (isinstance(key, int) and abs(key) < 1 << 32)}


def _global(module: str, name: str) -> _Global:
    spelled = ".".join((module, name))
    builds = _ALLOWED.get(spelled.replace("numpy._core.", "numpy.core.").replace("__builtin__.", "builtins."))
    if builds is None:
        raise _refusal(spelled)
    return _Global(builds)


def _refusal(name: str) -> FormatError:
    return FormatError(
        f"This pickle names {name!r}, and only arrays are allowed in weights; nothing was run. "
        "Save a plain state_dict(), or an .npz."
    )


def _construct(function: _Global, args: tuple[Any, ...]) -> Any:
    match function.builds, args:
        case "array", _:
            return _Array()
        case "buffer", (data, dtype, shape, order):
            return _Array(shape, dtype, order == "F", data)
        case "scalar", (dtype, data):
            return _Array((), dtype, False, data)
        case "dtype", (str(code), *_):
            return _Dtype(code)
        case "dict", ():
            return {}
        case "dict", (list(pairs),):  # as Python 2 wrote it
            return _pairs([item for key, value in pairs for item in (key, value)])
        case "bytes", ():
            return ""
        case "bytes", (str(text), "latin1"):
            return text
        case "tuple" | "set", (tuple() | list() as items,):
            return items
        case "tensor", ("data", {"data": _Array() as array}):  # how Paddle wraps a tensor of a static program
            return array
        case "tensor", _:
            raise _refusal("builtins.eval")
    raise ValueError("unexpected arguments")


def _set_state(target: Any, state: Any) -> None:
    if isinstance(target, _Array):
        _, target.shape, target.dtype, target.fortran, target.data = state
    elif isinstance(target, _Dtype) and state[1] == ">":
        target.code = ">" + target.code.lstrip(">")
