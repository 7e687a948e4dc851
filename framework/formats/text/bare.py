"""Calls by a bare name, such as relu(x): our own ops and declarations, with Paddle's meaning."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from framework import layers
from framework.backward.append import gradients
from framework.formats.text.constants import is_number, powers_as
from framework.formats.text.draft import draft
from framework.formats.text.false_friends import note_difference
from framework.ir import InvalidArgumentError, Variable
from framework.ops import builder

_DECLARATIONS = {"data": layers.data, "parameter": layers.parameter, "stop_gradient": layers.stop_gradient}

_BUILT_IN: dict[str, Callable[..., Any]] = {"max": max, "min": min, "sum": sum, "abs": abs, "round": round}


def is_bare(name: str) -> bool:
    is_op = name in builder.spellings() or name.removesuffix("_grad") in builder.spellings()
    return is_op or name in (*_DECLARATIONS, "variable", "gradients", "custom_op")


def operate(name: str, left: Any, right: Any, targets: Sequence[str]) -> Any:
    left, right = powers_as(float, [left, right])
    if name in ("add", "multiply") and is_number(left):
        left, right = right, left
    # With a number, one op with an attribute makes a smaller graph than a constant and an op.
    if is_number(right) and name in ("add", "subtract", "multiply", "power"):
        attr = {"multiply": "scale", "power": "factor"}.get(name, "bias")
        number = float(-right if name == "subtract" else right)
        return _append("pow" if name == "power" else "scale", [left], {attr: number}, targets, False)
    return _append(name, [left, right], {}, targets, False)


def call(name: str, arguments: list[Any], keywords: dict[str, Any], targets: Sequence[str], unpack: bool) -> Any:
    if name == "variable":
        if keywords or len(arguments) != 1 or not isinstance(arguments[0], str):
            raise InvalidArgumentError('Write it as variable("h#2"), with the name that the graph shows.')
        return draft().block.var(arguments[0])
    if draft().names_a_library and not keywords and (number := _as_python(name, arguments)) is not None:
        return number
    if draft().names_a_library and name in ("max", "min") and any(isinstance(each, Variable) for each in arguments[1:]):
        raise InvalidArgumentError(f"Python's {name} chooses while it runs. Write {name}imum(a, b), or x.clamp(...).")
    result = _append(name, arguments, keywords, targets, unpack)
    note_difference(name, result)
    return result


def _as_python(name: str, arguments: list[Any]) -> Any:
    """Beside a library's calls, max(n, 1) is Python's, and not our op with an axis."""
    numbers = arguments[0] if len(arguments) == 1 and isinstance(arguments[0], list) else arguments
    if name not in _BUILT_IN or not numbers or not all(map(is_number, numbers)):
        return None
    return _BUILT_IN[name](*arguments)


def _append(name: str, arguments: list[Any], keywords: dict[str, Any], targets: Sequence[str], unpack: bool) -> Any:
    names = [draft().next_name(target) for target in targets]
    if "name" in keywords:
        names = [draft().given_name(keywords.pop("name"))]
    slots = [slot.name.lower() for slot in builder.spellings()[name].inputs] if name in builder.spellings() else []
    arguments = [powers_as(float if place < len(slots) else int, each) for place, each in enumerate(arguments)]
    keywords = {key: powers_as(float if key.lower() in (*slots, "value") else int, v) for key, v in keywords.items()}
    results: list[Any]
    if name in _DECLARATIONS:
        results, unpack = [_declare(name, arguments, keywords, names)], False
    elif name == "gradients":
        results = gradients(*arguments, **keywords)
        if None in results:
            raise InvalidArgumentError("No gradient reaches that input. Data needs stop_gradient=False to get one.")
    elif name == "custom_op":
        results, unpack = [_custom_op(arguments, keywords, names)], False
    else:
        outputs = keywords.pop("outputs", len(targets) if unpack else None)
        results = builder.call(draft().block, name, arguments, keywords, outputs, names)
    draft().record()
    for var in results[: len(names)]:
        if isinstance(var, Variable):
            draft().keep_name(var)
    return results if unpack or len(results) > 1 else results[0]


def _declare(kind: str, arguments: list[Any], keywords: dict[str, Any], names: list[str]) -> Variable:
    given = keywords.get("value")
    if isinstance(given, Variable):
        keywords["value"] = draft().value(given)
        draft().spend(given)
    var: Variable = _DECLARATIONS[kind](*arguments, name=names[0] if names else None, **keywords)  # type: ignore[operator]
    var.source = draft().source
    draft().made(var)
    return var


def _custom_op(arguments: list[Any], attrs: dict[str, Any], names: list[str]) -> Variable:
    if not arguments or not isinstance(arguments[0], str) or not all(isinstance(x, Variable) for x in arguments[1:]):
        raise InvalidArgumentError('Write it as custom_op("its_type", x, ...).')
    if any(isinstance(value, Variable | list) for value in attrs.values()):
        raise InvalidArgumentError("The attributes of a custom op are numbers or strings.")
    block = draft().block
    out = block.create_var(names[0] if names else builder.new_name(block, "custom"))
    block.append_op(arguments[0], {"X": arguments[1:]}, {"Out": out}, attrs)
    return out
