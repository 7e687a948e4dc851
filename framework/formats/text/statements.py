"""The statements of the text form."""

from __future__ import annotations

import ast
from typing import Any

from framework.formats.text import libraries
from framework.formats.text.calls import flags, in_place, indexing, modules
from framework.formats.text.draft import Draft
from framework.formats.text.errors import BeyondSubset, TextError
from framework.formats.text.expressions import OPERATORS, Evaluator
from framework.ir import EnforceNotMet, InvalidArgumentError, Source, Variable, limits


class StatementReader(Evaluator):
    def __init__(self, draft: Draft, file_name: str, lines: list[str]) -> None:
        super().__init__(draft)
        self.file_name, self.lines = file_name, lines
        self.nameless_leaves: set[Variable] = set()
        self.flag_statements: dict[Variable, str] = {}

    def read_all(self, statements: list[ast.stmt]) -> None:
        for statement in statements:
            line = statement.lineno
            try:
                self.draft.begin(Source(self.file_name, line, self.lines[line - 1].strip()[:500]))
                self._read(statement)
            except TextError:
                raise
            except EnforceNotMet as error:  # an earlier op may fail only now that its shape is asked for
                raise TextError(
                    error.op.source.line if error.op and error.op.source else line, error.message
                ) from error
            except RecursionError:
                raise TextError(line, "The expression is nested too deeply. Split it over several lines.") from None
            except (TypeError, ValueError, ArithmeticError, LookupError, AttributeError, RuntimeError) as error:
                raise TextError(line, f"{str(error).rstrip('.'):.300}.") from None

    def loss_name(self) -> str | None:
        loss = self.draft.loss or self.names.get("loss")
        return loss.name if isinstance(loss, Variable) else None

    def _read(self, statement: ast.stmt) -> None:
        match statement:
            case ast.Pass() | ast.Assert() | ast.Expr(ast.Call(ast.Name("print"))):
                pass
            case ast.Expr(value) if _shows_gradients(value):
                pass
            case ast.Expr(value):
                self.evaluate(value)
            case ast.Import(aliases):
                for alias in aliases:
                    found, root = libraries.imported(alias.name), alias.name.partition(".")[0]
                    self.names[alias.asname or root] = found if alias.asname else libraries.imported(root)
            case ast.ImportFrom(str(module), aliases, 0):
                for alias in aliases if module != "__future__" else ():
                    self.names[alias.asname or alias.name] = libraries.imported(f"{module}.{alias.name}")
            case ast.Assign([target], value) | ast.AnnAssign(target, _, ast.expr() as value):
                self._assign(target, value)
            case ast.Assign([ast.Name(name) as first, *others], value):
                self._assign(first, value)
                for other in others:
                    self.bind(other, self.names[name])
            case ast.AugAssign(target, sign, value) if type(sign) in OPERATORS:
                self._update(target, OPERATORS[type(sign)], value)
            case ast.For(target, over, body, []):
                elements = self.elements(over)
                limits.OPS.check(self.draft.steps + len(elements) * len(body))
                for element in elements:
                    self.bind(target, element)
                    self.read_all(body)
            case ast.With([ast.withitem(ast.Call(function, [], []), None)], body) if libraries.is_no_grad(
                self.evaluate(function)
            ):
                with self.no_grad():
                    self.read_all(body)
            case _:
                raise BeyondSubset(
                    f"`{self.draft.source.code:.40}` is not part of the text form, which is never run as Python: "
                    "it holds assignments, calls and loops that can be unrolled."
                )

    def _assign(self, target: ast.expr, value: ast.expr) -> None:
        match target:
            case ast.Name(name):
                self.names[name] = self.evaluate(value, [name])
                self.nameless_leaves.update(flags.leaf_lost_in(self.names[name]))
            case ast.Tuple(parts) | ast.List(parts) if all(isinstance(part, ast.Name) for part in parts):
                result = self.evaluate(value, [ast.unparse(part) for part in parts], unpack=True)
                self.bind(target, self.named(result, [ast.unparse(part) for part in parts], unpack=True))
            case ast.Attribute(owner, "stop_gradient" | "trainable" | "requires_grad" as flag):
                var, setting = self.evaluate(owner), self.evaluate(value)
                if not isinstance(var, Variable) or not isinstance(setting, bool):
                    raise InvalidArgumentError(f"Write it as variable.{flag} = True, or False.")
                # variable("h") stands for a toggle in the app, which moves the flag and nothing else.
                if flag == "requires_grad" or (flags.starts_a_graph(var, flag, setting) and not _is_toggle(owner)):
                    flags.set_requires_grad(var, setting == (flag != "stop_gradient"))
                else:
                    setattr(var, flag, setting)
                self.flag_statements[var] = f"{flag} = {setting}"
            case ast.Attribute(owner, "data"):
                with self.no_grad():
                    var = self.evaluate(owner)
                    in_place.write(
                        var, libraries.within(libraries.library_of(var), in_place.fitted, var, self.evaluate(value))
                    )
            case ast.Attribute(owner, "weight" | "bias" as name):
                given = self.evaluate(value)
                modules.replace_weight(self.evaluate(owner), name, given)
            case ast.Subscript(owner, index):
                given = self.evaluate(value)
                self._set_item(owner, self.index(index), given)
            case _:
                self.bind(target, self.evaluate(value))

    def _update(self, target: ast.expr, operator: str, value: ast.expr) -> None:
        match target:
            case ast.Name(name):
                old, other = self.evaluate(target), self.evaluate(value)
                if isinstance(old, Variable) and self.draft.libraries.get(old) in ("torch", "numpy"):
                    self.names[name] = self.named(in_place.write(old, self.operate(operator, old, other)), [name])
                elif isinstance(old, list) and isinstance(other, list) and operator == "add":
                    old[:] = self.operate(operator, old, other)
                else:
                    self.names[name] = self.operate(operator, old, other, [name])
            case ast.Subscript(owner, index):
                at = self.index(index)
                self._set_item(
                    owner, at, self.operate(operator, self.item(self.evaluate(owner), at), self.evaluate(value))
                )
            case ast.Attribute(owner, "data"):
                with self.no_grad():
                    var = self.evaluate(owner)
                    in_place.write(var, self.operate(operator, var, self.evaluate(value)))
            case _:
                var = self.evaluate(target)
                in_place.write(var, self.operate(operator, var, self.evaluate(value)))

    def _set_item(self, owner: ast.expr, index: tuple[Any, ...], value: Any) -> None:
        var = self.evaluate(owner)
        if not isinstance(var, Variable):
            raise BeyondSubset("Only a tensor's items can be assigned to.")
        new = in_place.write(var, libraries.within(libraries.library_of(var), indexing.set_item, var, index, value))
        if isinstance(owner, ast.Name):
            self.names[owner.id] = self.named(new, [owner.id])


def _is_toggle(node: ast.expr) -> bool:
    return isinstance(node, ast.Call) and ast.unparse(node.func) == "variable"


def _shows_gradients(node: ast.expr) -> bool:
    """A notebook cell's last line, such as `w.grad`."""
    parts = node.elts if isinstance(node, ast.Tuple) else [node]
    return any(isinstance(part, ast.Attribute) and part.attr == "grad" for part in parts)
