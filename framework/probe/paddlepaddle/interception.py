"""Stand between Python and Paddle's ops, for as long as that is wanted.

Paddle has no hook for this. Its Python functions end in `_C_ops`, or in a method of Tensor that is written in C++,
so those are replaced by stand-ins, and with them every name that a module has given to one.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Iterator
from types import BuiltinFunctionType, ModuleType
from typing import Any

import paddle
from paddle import Tensor, _C_ops, _legacy_C_ops
from paddle.base.dygraph import base

from ..sites import Sites

Handler = Callable[[str, Any, Any, Any], Any]  # a name, the original, and its arguments
Place = tuple[Any, str, Any, Any]  # an owner, an attribute, the original and its stand-in

_ARITHMETIC = {"add": "add", "sub": "subtract", "mul": "multiply", "truediv": "divide", "div": "divide", "pow": "pow"}
_ARITHMETIC |= {"floordiv": "floor_divide", "mod": "remainder", "matmul": "matmul"}
_COMPARISONS = {"gt": "greater_than", "ge": "greater_equal", "lt": "less_than", "le": "less_equal", "eq": "equal"}
_COMPARISONS |= {"ne": "not_equal"}
# An operator's name begins with a sign, since its arguments are not those of the op with the same name.
OPERATOR, REFLECTED, LEGACY, SILENT = "+", "~", "-", "silent"
_METHODS = {
    **{f"__{key}__": OPERATOR + name for key, name in (_ARITHMETIC | _COMPARISONS).items()},
    **{f"__r{key}__": REFLECTED + name for key, name in _ARITHMETIC.items()},
    **{key: key for key in ("detach", "detach_", "numpy", "__array__", "item", "__float__", "tolist", "__deepcopy__")},
    **{key: key for key in ("clone", "contiguous", "copy_", "set_value", "clear_gradient", "_zero_grads")},
    **dict.fromkeys(("__bool__", "__int__", "__index__", "__str__", "__repr__", "__format__", "gradient"), SILENT),
    **{"__getitem__": "getitem", "__setitem__": "setitem", "_copy_to": "copy_to"},
}
_PROPERTIES = ("stop_gradient", "grad", "data")


class Interception:
    def __init__(self, handle: Handler, sites: Sites) -> None:
        self._handle, self._sites = handle, sites
        self._places: dict[str, list[Place]] = {}  # by the name that the handler is given
        self._ops: dict[int, tuple[str, Any, Any]] = {}  # by the id of a builtin, and of its stand-in
        self._scanned: set[str] = set()
        self._users: list[ModuleType] = []
        self._shown: frozenset[str] | None = frozenset()
        for module, mark in ((_legacy_C_ops, LEGACY), (_C_ops, "")):
            for name, held in vars(module).items():
                if isinstance(held, BuiltinFunctionType):
                    stand_in = self._stand_in(mark + name, held)
                    self._ops[id(held)] = self._ops[id(stand_in)] = mark + name, held, stand_in
        for key, name in _METHODS.items():
            if key in vars(Tensor):
                self._add(name, Tensor, key)
        for key in _PROPERTIES:
            self._add_property(key)
        self._add("to_tensor", paddle.tensor.creation, "_to_tensor_non_static")
        self._add("set_grad_enabled", base, "_set_grad_enabled")

    def show(self, names: frozenset[str] | None) -> None:
        """Intercept the calls with these names and no others. None means all."""
        if names == self._shown:
            return
        if names is None or self._shown is None:
            self._scan()
        for wanted, which in ((False, self._shown), (True, names)):
            for owner, key, original, stand_in in self._places_of(which):
                if vars(owner).get(key) is (original if wanted else stand_in):  # else the script has its own there
                    setattr(owner, key, stand_in if wanted else original)
        self._shown = names

    def _places_of(self, names: frozenset[str] | None) -> Iterator[Place]:
        for name in self._places if names is None else names:
            yield from self._places.get(name, ())
        for module in self._users if names != frozenset() else ():  # these gain names as the script goes on
            yield from (place for name, place in self._ops_in(module) if names is None or name in names)

    def _scan(self) -> None:
        for title in sys.modules.keys() - self._scanned:
            self._scanned.add(title)
            if type(module := sys.modules.get(title)) is not ModuleType or "libpaddle" in title:
                continue
            if self._sites.owner(vars(module).get("__file__") or "<frozen>") == "" or title == "__main__":
                self._users.append(module)
            else:
                for name, place in self._ops_in(module):
                    self._places.setdefault(name, []).append(place)
        if (main := sys.modules["__main__"]) not in self._users:
            self._users.append(main)

    def _ops_in(self, module: ModuleType) -> Iterator[tuple[str, Place]]:
        for key, held in [*vars(module).items()]:
            if op := self._ops.get(id(held)):
                yield op[0], (module, key, *op[1:])

    def _stand_in(self, name: str, original: Any) -> Any:
        handle = self._handle

        @functools.wraps(original)
        def stand_in(*args: Any, **kwargs: Any) -> Any:
            return handle(name, original, args, kwargs)

        return stand_in

    def _add(self, name: str, owner: Any, key: str) -> None:
        original = vars(owner)[key]
        self._places.setdefault(name, []).append((owner, key, original, self._stand_in(name, original)))

    def _add_property(self, key: str) -> None:
        original = vars(Tensor)[key]
        getter = original.__get__ if key == "stop_gradient" else self._stand_in(f"get {key}", original.__get__)
        stand_in = property(getter, self._stand_in(f"set {key}", original.__set__))
        self._places[key] = [(Tensor, key, original, stand_in)]
