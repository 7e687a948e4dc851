"""Reads the tables that Paddle 3 compiles into libpaddle and offers to Python only for ops already built.

The layouts follow op_yaml_info_util.h and op_compat_info.h in the wheel, as libstdc++ lays them out on x86-64 Linux.
"""

from __future__ import annotations

import ctypes
from collections.abc import Iterator
from ctypes import Structure, c_bool, c_char, c_size_t, c_void_p
from typing import Any

from paddle.base import libpaddle

_LIBRARY = ctypes.CDLL(libpaddle.__file__)
_NORMALIZER = "_ZN6paddle10translator16OpNameNormalizer"


class _String(Structure):
    _fields_ = [("data", c_void_p), ("size", c_size_t), ("local", c_char * 16)]

    def __str__(self) -> str:
        return ctypes.string_at(self.data, self.size).decode()


class _Vector(Structure):
    _fields_ = [("begin", c_void_p), ("end", c_void_p), ("capacity", c_void_p)]

    def items(self, kind: Any) -> list[Any]:
        return [kind.from_address(at) for at in range(self.begin or 0, self.end or 0, ctypes.sizeof(kind))]


class _Map(Structure):
    """An unordered_map with string keys: a linked list of (next, key, value)."""

    _fields_ = [("buckets", c_void_p * 2), ("first", c_void_p), ("rest", c_void_p * 4)]

    def items(self, kind: Any) -> Iterator[tuple[str, Any]]:
        node = self.first
        while node:
            key = node + ctypes.sizeof(c_void_p)
            yield str(_String.from_address(key)), kind.from_address(key + ctypes.sizeof(_String))
            node = c_void_p.from_address(node).value


class Input(Structure):
    _fields_ = [
        ("name", _String),
        ("type_name", _String),
        ("optional", c_bool),
        ("no_need_buffer", c_bool),
        ("is_mutable_attribute", c_bool),
        ("with_grad_semantic", c_bool),
    ]


class _Output(Structure):
    _fields_ = [("name", _String), ("type_name", _String), ("optional", c_bool), ("intermediate", c_bool)]


class _Attribute(Structure):
    _fields_ = [("name", _String), ("type_name", _String), ("data_type", _String)]


class _OpInfoTuple(Structure):
    # A std::tuple holds its members last to first.
    _fields_ = [
        ("name", _String),
        ("run_time_info", c_char * 344),
        ("outputs", _Vector),
        ("attributes", _Vector),
        ("inputs", _Vector),
    ]


class _OpNameNormalizer(Structure):
    _fields_ = [("op_names", _Map), ("argument_names", _Map)]


def signature(class_name: str) -> tuple[list[Input], list[str], list[str]] | None:
    """The inputs, output names and attribute names of an op class; None if it declares none."""
    symbol = f"_ZN6paddle7dialect{len(class_name)}{class_name}9GetOpInfoB5cxx11Ev"
    if not hasattr(_LIBRARY, symbol):
        return None
    info = _OpInfoTuple()
    _LIBRARY[symbol](ctypes.byref(info))  # C++ returns a large value through a hidden first argument.
    outputs = [str(output.name) for output in info.outputs.items(_Output)]
    attributes = [str(attribute.name) for attribute in info.attributes.items(_Attribute)]
    return info.inputs.items(Input), outputs, attributes


def renamed_ops() -> dict[str, str]:
    """The Paddle 3 name of each Paddle 2 op type that the name table knows."""
    tables = _OpNameNormalizer.from_address(_normalizer())
    kept = {old: old for old, _ in tables.argument_names.items(_Map)}
    return {**kept, **{old: str(new) for old, new in tables.op_names.items(_String)}}


def legacy_slot(legacy_type: str, name: str) -> str:
    """What Paddle 2 calls an input or output."""
    return _translate("GetLegacyArgName", legacy_type, name)


def legacy_attribute(legacy_type: str, name: str) -> str:
    """What Paddle 2 calls an attribute."""
    return _translate("GetLegacyAttrName", legacy_type, name)


def _normalizer() -> int:
    instance = _LIBRARY[f"{_NORMALIZER}8instanceEv"]
    instance.restype = c_void_p
    return instance()


def _translate(method: str, legacy_type: str, name: str) -> str:
    symbol = f"{_NORMALIZER}{len(method)}{method}ERKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEES9_"
    texts = [ctypes.create_string_buffer(text.encode()) for text in (legacy_type, name)]
    arguments = [ctypes.byref(_String(ctypes.addressof(text), len(text.value))) for text in texts]
    result = _String()
    _LIBRARY[symbol](ctypes.byref(result), c_void_p(_normalizer()), *arguments)
    return str(result)
