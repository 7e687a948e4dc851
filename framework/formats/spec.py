"""The spec file: the ops that use the default grad maker, which keeps every input and output alive.

CI compares it with the registry, so that no op starts to waste memory without someone deciding that it may.
"""

from __future__ import annotations

import re
from dataclasses import dataclass

from framework.dialects.paddle import PADDLE3
from framework.formats.decoding import decode
from framework.ir import FormatError, GradState
from framework.ops import catalog
from framework.ops.binding import find_binding
from framework.ops.registry import registry


@dataclass(frozen=True)
class SpecDiff:
    added: list[str]  # they use the default grad maker, and are not in the file
    removed: list[str]  # the other way round

    @property
    def matches(self) -> bool:
        return not self.added and not self.removed

    def removed_by_reason(self) -> dict[str, list[str]]:
        groups: dict[str, list[str]] = {}
        for name in self.removed:
            groups.setdefault(_why_not_listed(name), []).append(name)
        return groups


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


def _why_not_listed(name: str) -> str:
    """A phrase that follows "in the file, "."""
    binding = find_binding(name, PADDLE3)
    spelled = (definition for definition in registry().values() if name in definition.spelled)
    definition = binding.definition if binding else next(spelled, None)
    if definition is None:
        known = catalog.find(name, PADDLE3) is not None
        return "but does not use the default grad maker: it has no kernel" if known else "not in the registry"
    if definition.forward:
        return "but a spec lists no grad ops"
    if definition.uses_default_grad_maker:
        return f"but a spec lists it as {definition.type}"
    reason = {GradState.MISSING: "it has none", GradState.NON_DIFFERENTIABLE: "it is non-differentiable"}
    return f"but does not use the default grad maker: {reason.get(definition.gradient, 'it has its own')}"
