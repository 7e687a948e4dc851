"""What can be wrong with a text program."""

from __future__ import annotations

from framework.ir import FormatError, InvalidArgumentError


class TextError(FormatError):
    """A mistake in a text program, on line `line`."""

    def __init__(self, line: int, problem: str) -> None:
        super().__init__(f"line {line}: {' '.join(problem.split())}")
        self.line = line

    def __reduce__(self) -> tuple[type[FormatError], tuple[str]]:
        return FormatError, (self.message,)


class BeyondSubset(InvalidArgumentError):
    """It may be good Python, but the text form does not hold it."""
