"""What the text form knows of one library."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from framework.formats.text.calls import arranging
from framework.formats.text.calls.emitting import rank, shape
from framework.formats.text.draft import draft

Table = dict[str, Callable[..., Any]]


@dataclass(frozen=True)
class Library:
    """Each function has the signature of the real one, less the arguments that the text form cannot honour."""

    name: str
    functions: Table  # by their full path
    constants: Mapping[str, Any] = field(default_factory=dict)
    methods: Table = field(default_factory=dict)  # of a tensor
    properties: Table = field(default_factory=dict)
    synonyms: Mapping[str, str] = field(default_factory=dict)  # keywords that it takes for others


def under(module: str, table: Mapping[str, Any]) -> dict[str, Any]:
    return {f"{module}.{name}": each for name, each in table.items()}


def for_each(names: str, make: Callable[[str], Callable[..., Any]]) -> Table:
    """`names` are words such as "exp" or "arctan=atan": the library's name, and ours where it differs."""
    return {word.partition("=")[0]: make(word.rpartition("=")[2]) for word in names.split()}


REAL_FUNCTIONS = "exp expm1 log log1p log2 log10 sqrt sin cos tan sinh cosh tanh"
DTYPES = {each: each for each in ("float16", "float32", "float64", "int8", "int16", "int32", "int64", "uint8", "bool")}


# PyTorch's and Paddle's tensors agree in these.
TENSOR_PROPERTIES: dict[str, Callable[..., Any]] = {
    "T": arranging.permute,
    "mT": lambda x: arranging.swap(x, -2, -1),
    "shape": shape,
    "ndim": rank,
    "dtype": lambda x: draft().dtype(x),
}
