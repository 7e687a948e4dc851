"""The names of an op's arguments, from the C++ header that comes with Paddle: `_C_ops` does not say."""

from __future__ import annotations

import json
import os
import re
from functools import cache
from typing import Any

import paddle

_DECLARATION = re.compile(r"^PADDLE_API .*? (\w+)\((.*)\);$", re.MULTILINE)
_BRACKETED = re.compile(r"<[^<>]*>")
_PARAMETER = re.compile(r"(\w+)(?: = (\{.*?\}|[^,]*))?(?:,|$)")
# Bound by hand, so the header does not have them.
_OTHERS = {"linear": "input weight bias", "batch_norm_": "batch_norm", "getitem": "x index", "setitem": "x index value"}
# What Paddle 3 accepts as well.
_SYNONYMS = {"input": "x", "other": "y", "dim": "axis", "dims": "perm", "keepdims": "keepdim", "x": "input"}


def named(op: str, args: Any, kwargs: Any) -> dict[str, Any] | None:
    """The arguments of a call, with the defaults of those that are left out. None if they cannot be told."""
    declared = _declarations().get(op) or _declarations().get(op.removesuffix("_"))
    if declared is None or len(args) > len(declared):
        return None
    given = {key if key in declared else _SYNONYMS.get(key, key): held for key, held in kwargs.items()}
    return declared | dict(zip(declared, args, strict=False)) | given


@cache
def _declarations() -> dict[str, dict[str, Any]]:
    with open(os.path.join(paddle.sysconfig.get_include(), "paddle", "phi", "api", "include", "api.h")) as file:
        found = {op: _parameters(text) for op, text in _DECLARATION.findall(file.read())}
    return found | {op: found.get(names) or dict.fromkeys(names.split()) for op, names in _OTHERS.items()}


def _parameters(text: str) -> dict[str, Any]:
    while _BRACKETED.search(text):
        text = _BRACKETED.sub("", text)
    return {name: _literal(default) for name, default in _PARAMETER.findall(text) if name != "predefined_out"}


def _literal(text: str) -> Any:
    try:
        return json.loads(re.sub(r"(?<=\d)f\b", "", text).replace("{", "[").replace("}", "]"))
    except ValueError:  # no default, or one that means "none"
        return None
