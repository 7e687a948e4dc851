"""Our text form: a hand-written program in Python syntax, which is parsed and never run."""

from __future__ import annotations

import ast
import re
import textwrap
import warnings
from typing import Any

from framework.formats.text_expressions import Evaluator
from framework.ir import EnforceNotMet, FormatError, InvalidArgumentError, Program, Source, Variable, limits
from framework.ir.program import program_guard

_CALL = re.compile(r"^[ \t]*[^\W\d]\w*[ \t]*=[ \t]*(data|parameter|range|arange|full)[ \t]*\(", re.MULTILINE)
_FENCE = re.compile(r"^[ \t]*```\w*[ \t]*$", re.MULTILINE)  # around a program pasted from a chat or an issue
_SCRIPT = re.compile(r"^[ \t]*(import \w|from [\w.]+ import |def \w+\(|class \w+[(:])", re.MULTILINE)


class TextError(FormatError):
    """A mistake in a text program, on line `line`."""

    def __init__(self, line: int, problem: str) -> None:
        super().__init__(f"line {line}: {' '.join(problem.split())}")
        self.line = line

    def __reduce__(self) -> tuple[type[FormatError], tuple[str]]:
        return FormatError, (self.message,)


def looks_like_text_program(text: str) -> bool:
    return bool(_CALL.search(text.replace("\xa0", " ").replace("\r", "\n"))) and not _SCRIPT.search(text)


def read_text(text: str, file_name: str) -> Program:
    text = re.sub(r"\r\n?", "\n", text.removeprefix("\ufeff")).replace("\xa0", " ").rstrip("\x1a")
    text = textwrap.dedent(_FENCE.sub("", text))
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            statements = ast.parse(text).body
    except SyntaxError as error:
        raise TextError(error.lineno or 1, f"{error.msg.rstrip('?.')}. The text form has Python's syntax.") from None
    except (ValueError, RecursionError, MemoryError):
        raise TextError(1, "The text is nested too deeply, or holds characters that are not text.") from None
    program = Program()
    program.sources[file_name] = text
    with program_guard(program):
        reader = _StatementReader(program, file_name, text.split("\n"))
        for statement in statements:
            reader.read(statement)
    if not program.global_block().ops:
        raise TextError(len(text.rstrip().split("\n")), "The program has no op. Add one, such as loss = mean(x).")
    loss = reader.names.get("loss")
    program.loss = loss.name if isinstance(loss, Variable) else None
    return program


class _StatementReader(Evaluator):
    def __init__(self, program: Program, file_name: str, lines: list[str]) -> None:
        super().__init__(program.global_block())
        self.file_name, self.lines = file_name, lines
        self.statements = 0

    def read(self, statement: ast.stmt) -> None:
        line, first_op = statement.lineno, len(self.block.ops)
        self.source = Source(self.file_name, line, self.lines[line - 1].strip()[:500])
        self.statements += 1
        try:
            limits.OPS.check(max(self.statements, first_op))
            if isinstance(statement, ast.For):
                return self._repeat(statement)
            self._simple(statement)
        except TextError:
            raise
        except EnforceNotMet as error:
            raise TextError(line, error.message) from None
        except RecursionError:
            raise TextError(line, "The expression is nested too deeply. Split it over several lines.") from None
        except (TypeError, ValueError, ArithmeticError, LookupError) as error:
            raise TextError(line, f"{error}.") from None
        for op in self.block.ops[first_op:]:
            op.source = op.forward.source if op.forward else self.source

    def _simple(self, statement: ast.stmt) -> None:
        match statement:
            case ast.Expr(value):
                self.evaluate(value)
            case ast.Assign([ast.Attribute(owner, "stop_gradient" | "trainable" as flag)], value):
                var, setting = self.evaluate(owner), self.evaluate(value)
                if not isinstance(var, Variable) or not isinstance(setting, bool):
                    raise InvalidArgumentError(f"Write it as variable.{flag} = True, or False.")
                setattr(var, flag, setting)
            case ast.Assign([ast.Name(name)], value):
                self.names[name] = self.evaluate(value, [name])
            case ast.AugAssign(ast.Name(name) as target, operator, value):
                self.names[name] = self.evaluate(ast.BinOp(target, operator, value), [name])
            case ast.Assign([ast.Tuple(targets) | ast.List(targets)], value) if all(
                isinstance(target, ast.Name) for target in targets
            ):
                names = [ast.unparse(target) for target in targets]
                results = self.evaluate(value, names, unpack=True)
                if not isinstance(results, list) or len(results) != len(names):
                    raise InvalidArgumentError(f"The right side does not give {len(names)} values.")
                self.names.update(zip(names, results, strict=True))
            case _:
                raise InvalidArgumentError(
                    "A text program is never run as Python: it holds assignments, op calls and `for i in repeat(n)`."
                )

    def _repeat(self, loop: ast.For) -> None:
        count: Any = None
        match loop:
            case ast.For(ast.Name(name), ast.Call(ast.Name("repeat" | "range"), [times], []), _, []):
                count = self.evaluate(times)
        if type(count) is not int:
            raise InvalidArgumentError("Write a loop as `for i in repeat(12):`, with a whole number. It is unrolled.")
        limits.OPS.check(self.statements + count * len(loop.body))
        for index in range(count):
            self.names[name] = index
            for statement in loop.body:
                self.read(statement)
