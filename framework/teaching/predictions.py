"""Read what a student predicts, and judge it. The text is parsed as arithmetic and never run."""

from __future__ import annotations

import ast
import math
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from framework.ir import InvalidArgumentError, words
from framework.measure.measurements import Stats

LONGEST = 300  # characters, which also bounds the depth of the arithmetic and the size of its lists
SHOWN = 3  # elements, of a tensor that is too large to show whole
TOLERANCE = 0.02

_SPELLINGS = str.maketrans(
    dict.fromkeys("×·⋅∗", "*")
    | dict.fromkeys("−–—", "-")
    | {"÷": "/", "^": "**", "²": "**2", "³": "**3", "∞": "inf", "π": "pi"}
)
_CONSTANTS = {"nan": math.nan, "inf": math.inf, "infinity": math.inf, "pi": math.pi, "e": math.e}
_FUNCTIONS: dict[str, Callable[[Any], Any]] = {
    **{name: getattr(np, name) for name in ("sqrt", "exp", "log", "sin", "cos", "tanh", "abs", "sign")},
    "ln": np.log,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
}
_OPERATORS = {ast.Add: np.add, ast.Sub: np.subtract, ast.Mult: np.multiply, ast.Div: np.divide, ast.Pow: np.power}
_NUMBER = re.compile(r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:e[-+]?[0-9]+)?")
_TOKEN = re.compile(rf"(\s*)({_NUMBER.pattern}|[a-z]+|\*\*|\S)")
_AND_SO_ON = re.compile(r"[,\s]+(?:…|\.\.\.)\s*(?=\]?\s*$)")
_NOT_ARITHMETIC = "Write a number, arithmetic such as 2 × 3 or −1/4, or a list such as [1, 2]."


def is_right(guess: str, result: Stats) -> bool:
    """Right to about two digits. One number stands for a tensor of equal elements.

    A guess that cannot be judged raises InvalidArgumentError, which tells of the result only its shape.
    """
    size = math.prod(result.shape)
    numbers = _evaluate(guess, several=size > 1)
    _require_fit(numbers, result)
    wanted = [*result.sample[: numbers.size]]
    if numbers.size == 1:
        wanted = [*result.sample, result.low, result.high]
    # Where terms cancel, float32 leaves a trace beside the other elements, and 0 is the right prediction for it.
    noise = 1e-6 * max((abs(each) for each in wanted if math.isfinite(each)), default=0)
    return bool(np.isclose(numbers.ravel(), wanted, rtol=TOLERANCE, atol=noise, equal_nan=True).all())


def _require_fit(numbers: Any, result: Stats) -> None:
    size, known = math.prod(result.shape), len(result.sample)
    if numbers.size == 1:
        return
    if size == 1:
        raise InvalidArgumentError(f"This gradient is one number, and you gave {numbers.size}.")
    if size > known and (numbers.ndim > 1 or not SHOWN <= numbers.size <= known):
        raise InvalidArgumentError(
            f"This gradient has {size:,} elements. List its first {SHOWN} to {known}, or give one number for all."
        )
    if size == known and numbers.shape not in ((size,), result.shape):
        given = f"shape {[*numbers.shape]}" if numbers.ndim > 1 else words.count(numbers.size, "number")
        raise InvalidArgumentError(
            f"This gradient has shape {[*result.shape]}, and you gave {given}. Give {size} numbers, or one for all."
        )


def _evaluate(guess: str, several: bool) -> Any:
    if len(guess) > LONGEST:
        raise InvalidArgumentError(f"A prediction has at most {LONGEST} characters.")
    source = _as_python(_AND_SO_ON.sub("", guess.lower().translate(_SPELLINGS)), several)
    try:
        with np.errstate(all="ignore"):  # 1/0 and 0/0 are fair predictions of a gradient
            return np.asarray(_value(ast.parse(source, mode="eval").body))
    except (SyntaxError, IndexError):  # the second is for more nested lists than numpy has dimensions
        raise InvalidArgumentError(_NOT_ARITHMETIC) from None
    except ValueError:
        raise InvalidArgumentError("The lists do not fit together: their lengths differ.") from None


def _as_python(text: str, several: bool) -> str:
    """With commas where only spaces part the elements. If several are wanted, "1 -2" is two and "1 - 2" is one."""
    tokens: list[tuple[str, str]] = _TOKEN.findall(text)
    source, after_operand = [], False
    for (space, token), (space_after, _) in zip(tokens, [*tokens[1:], ("", "")], strict=False):
        is_number = bool(_NUMBER.fullmatch(token))
        is_name = token in _CONSTANTS or token in _FUNCTIONS
        if not (is_number or is_name or token in ("**", *"+-*/()[],")):
            raise InvalidArgumentError(f"'{token}' is not a number. {_NOT_ARITHMETIC}")
        is_sign = token in "+-" and several and not space_after
        if after_operand and (is_number or is_name or is_sign or token in "(["):
            if not space and not is_sign:
                raise InvalidArgumentError(f"An operator is missing before '{token}'. {_NOT_ARITHMETIC}")
            source += [","] if space else []
        source.append(repr(float(token)) if is_number else token)
        after_operand = is_number or token in _CONSTANTS or token in ")]"
    return " ".join(source)


def _value(node: ast.expr) -> Any:
    match node:
        case ast.Constant(value=float(number)):
            return np.float64(number)
        case ast.Name(id=name) if name in _CONSTANTS:
            return np.float64(_CONSTANTS[name])
        case ast.List(elts=items) | ast.Tuple(elts=items) if items:
            return np.stack([_value(item) for item in items])
        case ast.UnaryOp(op=sign, operand=operand):
            return -_value(operand) if isinstance(sign, ast.USub) else _value(operand)
        case ast.BinOp(left=left, op=operator, right=right) if type(operator) in _OPERATORS:
            return _OPERATORS[type(operator)](_value(left), _value(right))
        case ast.Call(func=ast.Name(id=name), args=[argument], keywords=[]) if name in _FUNCTIONS:
            return _FUNCTIONS[name](_value(argument))
    raise InvalidArgumentError(_NOT_ARITHMETIC)
