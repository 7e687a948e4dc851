"""The `math` module and the built-in functions, on a text's numbers and lists."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from framework.formats.text.calls import flags
from framework.formats.text.calls.emitting import size
from framework.formats.text.calls.modules import Layer
from framework.formats.text.constants import bounded, is_number
from framework.formats.text.draft import draft
from framework.formats.text.libraries.library import Library, under
from framework.ir import Variable
from framework.ops.checks import require

ON_NUMBERS: dict[str, Callable[..., Any]] = {
    "sqrt": math.sqrt, "exp": math.exp, "log": math.log, "log2": math.log2, "log10": math.log10, "log1p": math.log1p,
    "sin": math.sin, "cos": math.cos, "tan": math.tan, "tanh": math.tanh, "pow": math.pow, "floor": math.floor,
    "ceil": math.ceil,
}  # fmt: skip


def _on_numbers(function: Callable[..., Any]) -> Callable[..., Any]:
    def checked(*numbers: Any) -> Any:
        require(all(map(is_number, numbers)), "math takes numbers. For a tensor, use the library's own function.")
        return function(*numbers)

    return checked


def _items(value: Any) -> list[Any]:
    require(isinstance(value, list | Layer), f"Expected a list. But received {value!r:.60}.")
    return [*(value.children if isinstance(value, Layer) else value)]


def _float(x: Any) -> Any:
    found = flags.item(x, "float()") if isinstance(x, Variable) else x
    return found if isinstance(found, Variable) else float(found)


def _int(x: Any) -> int:
    if isinstance(x, Variable):
        draft().spend(x)
        x = draft().value(x).item()
    return int(x)


def _pairs(*lists: Any) -> list[Any]:
    return bounded([[*each] for each in zip(*lists, strict=False)])


PYTHON = Library(
    "python",
    functions={
        **under("math", {name: _on_numbers(each) for name, each in ON_NUMBERS.items()}),
        "float": _float,
        "int": _int,
        "bool": lambda x: bool(draft().value(x) if isinstance(x, Variable) else x),
        "len": lambda x: size(x, 0) if isinstance(x, Variable) else len(_items(x)),
        "list": _items,
        "tuple": _items,
        "reversed": lambda items: _items(items)[::-1],
        "zip": lambda *lists: _pairs(*map(_items, lists)),
        "enumerate": lambda items: _pairs(range(len(_items(items))), _items(items)),
    },
    constants=under("math", {"pi": math.pi, "e": math.e, "inf": math.inf, "nan": math.nan}),
)
