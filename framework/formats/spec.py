"""The spec file: the ops that use the default grad maker, which keeps every input and output alive.

CI compares it with the registry, so that no op starts to waste memory without someone deciding that it may.
"""

from __future__ import annotations

import re
from dataclasses import dataclass

from framework.formats.decoding import decode
from framework.ir import FormatError
from framework.ops.registry import registry


@dataclass(frozen=True)
class SpecDiff:
    added: list[str]  # in the registry, not in the file
    removed: list[str]  # in the file, not in the registry

    @property
    def matches(self) -> bool:
        return not self.added and not self.removed


def default_grad_ops() -> list[str]:
    return sorted(type for type, definition in registry().items() if definition.uses_default_grad_maker)


def spec_text() -> str:
    return "".join(f"{type}\n" for type in default_grad_ops())


def compare(content: bytes) -> SpecDiff:
    """Order, blank lines, surrounding spaces, line endings and a BOM change nothing."""
    text = decode(content)
    if text is None:
        raise FormatError("This is not a spec file, which is text with one op a line. `stopgrad spec write` makes one.")
    listed, current = {line.strip(" \t\xa0\x1a\ufeff") for line in text.splitlines()} - {""}, set(default_grad_ops())
    if stray := sorted(line for line in listed if re.search(r"[^!-~]|[(=]", line)):
        raise FormatError(f"This is not a spec file, which has one op a line: it holds {stray[0][:60]!r}.")
    return SpecDiff(sorted(current - listed), sorted(listed - current))
