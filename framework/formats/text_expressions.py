"""The expressions of the text form. A call can only append an op: no name leads to any Python object."""

from __future__ import annotations

import ast
import math
import operator
from collections import Counter
from collections.abc import Callable, Sequence
from difflib import get_close_matches
from typing import Any

from framework import layers
from framework.backward.append import gradients
from framework.ir import Block, InvalidArgumentError, Source, Variable
from framework.ops import builder

_CONSTANTS = {"inf": math.inf, "nan": math.nan, "pi": math.pi}
_LARGEST_LITERAL = 1_000_000
_OPERATORS: dict[type, tuple[str, Callable[[Any, Any], Any] | None]] = {
    ast.Add: ("add", operator.add),
    ast.Sub: ("subtract", operator.sub),
    ast.Mult: ("multiply", operator.mul),
    ast.Div: ("divide", operator.truediv),
    ast.FloorDiv: ("floor_divide", operator.floordiv),
    ast.Mod: ("remainder", operator.mod),
    ast.Pow: ("power", math.pow),
    ast.MatMult: ("matmul", None),
    ast.Gt: ("greater_than", None),
    ast.GtE: ("greater_equal", None),
    ast.Lt: ("less_than", None),
    ast.LtE: ("less_equal", None),
    ast.Eq: ("equal", None),
    ast.NotEq: ("not_equal", None),
}


class Evaluator:
    def __init__(self, block: Block) -> None:
        self.block = block
        self.names: dict[str, Any] = dict(_CONSTANTS)
        self.source: Source | None = None
        self._bindings: Counter[str] = Counter()

    def evaluate(self, node: ast.expr, targets: Sequence[str] = (), unpack: bool = False) -> Any:
        """A variable, a constant, or a list of them. What the outermost op writes is named after `targets`."""
        match node:
            case ast.Constant(int() | float() | str() | None as value):
                return value
            case ast.Name(name) if name in self.names:
                return self.names[name]
            case ast.Name(name):
                close = get_close_matches(name, self.names, n=1)
                raise InvalidArgumentError(
                    f"'{name}' is not defined." + (f" Did you mean '{close[0]}'?" if close else "")
                )
            case ast.List(items) | ast.Tuple(items):
                return _bounded([self.evaluate(item) for item in items])
            case ast.UnaryOp(ast.USub(), operand):
                return self._binary(ast.Mult, self.evaluate(operand), -1, targets)
            case ast.BinOp(left, sign, right) | ast.Compare(left, [sign], [right]) if type(sign) in _OPERATORS:
                return self._binary(type(sign), self.evaluate(left), self.evaluate(right), targets)
            case ast.Call(ast.Name(name), arguments, keywords) if all(keyword.arg for keyword in keywords):
                named = {str(keyword.arg): self.evaluate(keyword.value) for keyword in keywords}
                return self._call(name, [self.evaluate(each) for each in arguments], named, targets, unpack)
            case ast.Call(function):
                raise InvalidArgumentError(
                    f"'{ast.unparse(function):.60}' is not an op. Call ops by name, as in relu(x)."
                )
        raise InvalidArgumentError(f"`{ast.unparse(node):.60}` is not part of the text form. Use an op for it.")

    def _binary(self, sign: type, left: Any, right: Any, targets: Sequence[str]) -> Any:
        name, compute = _OPERATORS[sign]
        if not isinstance(left, Variable) and not isinstance(right, Variable):
            if compute is None or not (_is_number(left) and _is_number(right)):
                raise InvalidArgumentError(f"{name} needs a variable on one side, or numbers on both.")
            result = compute(left, right)
            return float(result) if abs(result) > 1 << 62 else result
        if sign in (ast.Add, ast.Mult) and _is_number(left):
            left, right = right, left
        # With a number, one op with an attribute makes a smaller graph than a constant and an op.
        if _is_number(right) and sign in (ast.Add, ast.Sub, ast.Mult, ast.Pow):
            attr = {ast.Mult: "scale", ast.Pow: "factor"}.get(sign, "bias")
            number = float(-right if sign is ast.Sub else right)
            return self._call("pow" if sign is ast.Pow else "scale", [left], {attr: number}, targets)
        return self._call(name, [left, right], {}, targets)

    def _call(
        self, name: str, arguments: list[Any], keywords: dict[str, Any], targets: Sequence[str], unpack: bool = False
    ) -> Any:
        if name == "variable":
            return self._variable(arguments, keywords)
        names = [self._variable_name(target) for target in targets]
        if "name" in keywords:
            names = [self._given_name(keywords.pop("name"))]
        if name in ("data", "parameter", "stop_gradient"):
            var = getattr(layers, name)(*arguments, name=names[0] if names else None, **keywords)
            var.source = self.source
            return var
        if name == "gradients":
            return self._gradients(arguments, keywords, unpack)
        if name == "custom_op":
            return self._custom_op(arguments, keywords, names)
        outputs = keywords.pop("outputs", len(targets) if unpack else None)
        results = builder.call(self.block, name, arguments, keywords, outputs, names)
        return results if unpack or len(results) > 1 else results[0]

    def _variable(self, arguments: list[Any], keywords: dict[str, Any]) -> Variable:
        if keywords or len(arguments) != 1 or not isinstance(arguments[0], str):
            raise InvalidArgumentError('Write it as variable("h#2"), with the name that the graph shows.')
        return self.block.var(arguments[0])

    def _gradients(self, arguments: list[Any], keywords: dict[str, Any], unpack: bool) -> Any:
        results = gradients(*arguments, **keywords)
        if None in results:
            raise InvalidArgumentError("No gradient reaches that input. Data needs stop_gradient=False to get one.")
        return results if unpack or len(results) > 1 else results[0]

    def _custom_op(self, arguments: list[Any], attrs: dict[str, Any], names: list[str]) -> Variable:
        if (
            not arguments
            or not isinstance(arguments[0], str)
            or not all(isinstance(x, Variable) for x in arguments[1:])
        ):
            raise InvalidArgumentError('Write it as custom_op("its_type", x, ...).')
        if any(isinstance(value, Variable | list) for value in attrs.values()):
            raise InvalidArgumentError("The attributes of a custom op are numbers or strings.")
        out = self.block.create_var(names[0] if names else builder.new_name(self.block, "custom"))
        self.block.append_op(arguments[0], {"X": arguments[1:]}, {"Out": out}, attrs)
        return out

    def _variable_name(self, target: str) -> str:
        """A name that is assigned again stands for a new variable: h, h#2, h#3."""
        while True:
            self._bindings[target] += 1
            name = target if self._bindings[target] == 1 else f"{target}#{self._bindings[target]}"
            if name not in self.block.vars:
                return name

    def _given_name(self, name: Any) -> str:
        if not isinstance(name, str) or not name or name in self.block.vars:
            raise InvalidArgumentError(f"name must be a string that no other variable has. But received {name!r:.60}.")
        return name


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float)


def _bounded(items: list[Any]) -> list[Any]:
    """Lists can hold lists by name, so a few lines could otherwise describe billions of numbers."""
    count, pending = 0, [items]
    while pending:
        each = pending.pop()
        count += len(each)
        pending += [item for item in each if isinstance(item, list)]
        if count > _LARGEST_LITERAL:
            raise InvalidArgumentError(f"A list may hold {_LARGEST_LITERAL:,} numbers. Feed larger values from a file.")
    return items
