"""The expressions of the text form. A call can only append ops: no name leads to any Python object."""

from __future__ import annotations

import ast
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from difflib import get_close_matches
from typing import Any

from framework.formats.text import bare, constants, libraries
from framework.formats.text.calls import arithmetic, in_place, indexing
from framework.formats.text.calls.modules import Layer
from framework.formats.text.draft import Draft
from framework.formats.text.errors import BeyondSubset
from framework.formats.text.libraries import Reference
from framework.ir import InvalidArgumentError, Variable
from framework.ir.variable import Stop
from framework.ops import builder

_CONSTANTS = {"inf": math.inf, "nan": math.nan, "pi": math.pi}
OPERATORS: dict[type, str] = {
    ast.Add: "add", ast.Sub: "subtract", ast.Mult: "multiply", ast.Div: "divide", ast.FloorDiv: "floor_divide",
    ast.Mod: "remainder", ast.Pow: "power", ast.MatMult: "matmul", ast.Gt: "greater_than", ast.GtE: "greater_equal",
    ast.Lt: "less_than", ast.LtE: "less_equal", ast.Eq: "equal", ast.NotEq: "not_equal", ast.BitAnd: "bitwise_and",
    ast.BitOr: "bitwise_or", ast.BitXor: "bitwise_xor",
}  # fmt: skip


class Evaluator:
    def __init__(self, draft: Draft) -> None:
        self.draft = draft
        self.names: dict[str, Any] = dict(_CONSTANTS)

    def evaluate(self, node: ast.expr, targets: Sequence[str] = (), unpack: bool = False) -> Any:
        """A variable, a constant, a layer, a library's name, or a list. The result is named after `targets`."""
        match node:
            case ast.UnaryOp() | ast.BinOp() | ast.Compare() if unpack:
                return self.evaluate(node)  # the names are for its rows
            case ast.Constant(int() | float() | str() | None as value):
                return value
            case ast.Name(name):
                return self._latest(self._look_up(name))
            case ast.List(items) | ast.Tuple(items) if unpack and len(items) == len(targets):
                return [self.evaluate(item, [target]) for item, target in zip(items, targets, strict=True)]
            case ast.List(items) | ast.Tuple(items):
                values = constants.bounded(self._items(items))
                return self.named(values, targets) if values and isinstance(values[0], Layer) else values
            case ast.UnaryOp(ast.USub(), operand):
                return self.operate("multiply", self.evaluate(operand), -1, targets)
            case ast.UnaryOp(ast.UAdd(), operand):
                return self.evaluate(operand, targets)
            case ast.BinOp(left, sign, right) | ast.Compare(left, [sign], [right]) if type(sign) in OPERATORS:
                return self.operate(OPERATORS[type(sign)], self.evaluate(left), self.evaluate(right), targets)
            case ast.IfExp(test, yes, no) if isinstance(choice := self.evaluate(test), bool):
                return self.evaluate(yes if choice else no, targets, unpack)
            case ast.Call(_, _, keywords) if all(keyword.arg for keyword in keywords):
                return self._call(node, targets, unpack)
            case ast.UnaryOp(ast.Invert(), operand):
                return self.named(arithmetic.plain("bitwise_not", self.evaluate(operand)), targets)
            case ast.Attribute(owner, name) if not name.startswith("_"):
                return self.named(libraries.attribute(self.evaluate(owner), name), targets, unpack)
            case ast.Subscript(owner, index):
                return self.named(self.item(self.evaluate(owner), self.index(index)), targets, unpack)
            case ast.ListComp(item, [loop]) | ast.GeneratorExp(item, [loop]) if not loop.ifs:
                return self.named(self._comprehension(item, loop), targets, unpack)
        raise BeyondSubset(f"`{ast.unparse(node):.60}` is not part of the text form.")

    def operate(self, name: str, left: Any, right: Any, targets: Sequence[str] = ()) -> Any:
        if not isinstance(left, Variable) and not isinstance(right, Variable):
            return constants.computed(name, left, right)
        if library := self.draft.library_among([left, right]):
            result = libraries.within(library, arithmetic.operate, name, left, right)
            return self.named(result, targets)
        return bare.operate(name, left, right, targets)

    def named(self, result: Any, targets: Sequence[str], unpack: bool = False) -> Any:
        """Give what this statement made the names that it is assigned to."""
        if unpack and isinstance(result, Variable):
            result = self.elements_of(result)
        if unpack and isinstance(result, list):
            for each, target in zip(result, targets, strict=False):
                self.named(each, [target])
        elif targets and isinstance(result, Layer):
            for path, var in result.weights.items():
                self.named(var, [f"{targets[0]}.{path}"])
        elif targets and isinstance(result, list):
            for field, each in zip(getattr(result, "fields", range(len(result))), result, strict=True):
                self.named(each, [f"{targets[0]}.{field}"])
        elif targets and isinstance(result, Variable) and result in self.draft.fresh:
            self.draft.rename(result, self.draft.next_name(targets[0]))
        return result

    def index(self, node: ast.expr) -> tuple[Any, ...]:
        return tuple(map(self._index_part, node.elts if isinstance(node, ast.Tuple) else [node]))

    def item(self, owner: Any, index: tuple[Any, ...]) -> Any:
        if isinstance(owner, Variable):
            return libraries.within(libraries.library_of(owner), indexing.get_item, owner, index)
        if not isinstance(owner, list | Layer) or len(index) != 1 or not isinstance(index[0], int | slice):
            raise InvalidArgumentError("Only a tensor or a list can be indexed, and a list by one number or slice.")
        return self._latest((owner.children if isinstance(owner, Layer) else owner)[index[0]])

    def elements(self, node: ast.expr) -> Sequence[Any]:
        """What a loop goes over. Here `range` is Python's, and not our op."""
        match node:
            case ast.Call(ast.Name("repeat" | "range"), arguments, []):
                bounds = self._items(arguments)
                if not 0 < len(bounds) < 4 or any(type(each) not in (int, constants.WholePower) for each in bounds):
                    raise InvalidArgumentError(
                        "Write a loop as `for i in repeat(12):`, with a whole number. It is unrolled."
                    )
                return range(*bounds)
        return self.elements_of(self.evaluate(node))

    def elements_of(self, value: Any) -> list[Any]:
        if isinstance(value, Variable):
            return libraries.within(libraries.library_of(value), indexing.rows, value)
        if not isinstance(value, list | Layer):
            raise InvalidArgumentError("Only a range, a list or a tensor can be looped over or unpacked.")
        return [*(value.children if isinstance(value, Layer) else value)]

    def bind(self, target: ast.expr, value: Any) -> None:
        match target:
            case ast.Name(name):
                self.names[name] = value
            case ast.Tuple(parts) | ast.List(parts):
                if not isinstance(value, list) or len(value) != len(parts):
                    raise InvalidArgumentError(f"The right side does not give {len(parts)} values.")
                for part, each in zip(parts, value, strict=True):
                    self.bind(part, each)
            case _:
                raise BeyondSubset(f"Assigning to `{ast.unparse(target):.60}` is not part of the text form.")

    @contextmanager
    def no_grad(self) -> Iterator[None]:
        outer = self.draft.no_grad
        self.draft.no_grad = outer or Stop("no_grad", f"no_grad {self.draft.steps}")
        yield
        self.draft.no_grad = outer

    def _look_up(self, name: str) -> Any:
        if name in self.names:
            return self.names[name]
        if found := libraries.without_import(name):
            return found
        close = get_close_matches(name, self.names, n=1)
        raise InvalidArgumentError(f"'{name}' is not defined." + (f" Did you mean '{close[0]}'?" if close else ""))

    def _latest(self, value: Any) -> Any:
        if isinstance(value, list):  # append may have lengthened a list that it holds many times
            return constants.bounded(value)
        return self.draft.latest(value) if isinstance(value, Variable) else value

    def _items(self, nodes: list[ast.expr]) -> list[Any]:
        values: list[Any] = []
        for node in nodes:
            values += self._listed(node.value) if isinstance(node, ast.Starred) else [self.evaluate(node)]
            constants.require_short(len(values))
        return values

    def _listed(self, node: ast.expr) -> list[Any]:
        elements = self.elements(node)
        constants.require_short(len(elements))
        return [*elements]

    def _index_part(self, node: ast.expr) -> Any:
        match node:
            case ast.Slice(start, stop, step):
                return slice(*(each and self.evaluate(each) for each in (start, stop, step)))
            case ast.Constant(value) if value is ...:
                return ...
        return self._listed(node) if _is_range(node) else self.evaluate(node)

    def _comprehension(self, item: ast.expr, loop: ast.comprehension) -> list[Any]:
        elements, outer, values = self._listed(loop.iter), self.names, []
        self.draft.count(len(elements))
        self.names = dict(outer)
        for element in elements:
            self.bind(loop.target, element)
            values.append(self.evaluate(item))
        self.names = outer
        return constants.bounded(values)

    def _call(self, node: ast.Call, targets: Sequence[str], unpack: bool) -> Any:
        callee: Any = None
        match node.func:
            case ast.Name(name) if isinstance(self.names.get(name), Reference | Layer):
                callee = self.names[name]
            case ast.Name(name) if bare.is_bare(name):
                # Keywords come first. Saved files rely on it, for the order decides names such as matmul.0.
                keywords = {str(each.arg): self.evaluate(each.value) for each in node.keywords}
                return bare.call(name, self._items(node.args), keywords, targets, unpack)
            case ast.Name(name):
                callee = libraries.for_bare_name(name)
                if callee is None:
                    raise BeyondSubset(builder.not_an_op(name))
            case ast.Attribute(ast.Attribute(owner, "data"), method) if in_place.is_method(method):
                with self.no_grad():
                    return self._apply(libraries.method(self.evaluate(owner), method), node, targets, unpack)
            case ast.Attribute(owner, method):
                callee = libraries.method(self.evaluate(owner), method)
                if in_place.is_method(method) and isinstance(owner, ast.Name):
                    targets = targets or [owner.id]
            case ast.Call() | ast.Subscript():
                callee = self.evaluate(node.func)
        if not isinstance(callee, Reference | Layer | libraries.Method):
            raise BeyondSubset(f"'{ast.unparse(node.func):.60}' is not an op. Call ops by name, as in relu(x).")
        return self._apply(callee, node, targets, unpack)

    def _apply(self, callee: Any, node: ast.Call, targets: Sequence[str], unpack: bool) -> Any:
        arguments = [
            value for each in node.args for value in ([self._listed(each)] if _is_range(each) else self._items([each]))
        ]
        keywords = {str(each.arg): constants.powers_as(int, self.evaluate(each.value)) for each in node.keywords}
        given = keywords.pop("name", None)
        result = libraries.call(callee, constants.powers_as(int, arguments), keywords)
        return self.named(result, targets if given is None else [self.draft.given_name(given)], unpack)


def _is_range(node: ast.expr) -> bool:
    return isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and node.func.id == "range"
