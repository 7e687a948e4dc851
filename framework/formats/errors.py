"""Whatever goes wrong while a file is read ends as one line that names the file."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from framework.ir import EnforceNotMet, FormatError

_LONGEST = 600


class FileError(FormatError):
    """A FormatError that already names its file."""

    def __init__(self, name: str, problem: str) -> None:
        line = "".join(char if char.isprintable() else repr(char)[1:-1] for char in f"{name}: {problem}")
        super().__init__(line if len(line) <= _LONGEST else f"{line[: _LONGEST // 2]}...{line[-_LONGEST // 2 :]}")

    def __reduce__(self) -> tuple[type[FormatError], tuple[str]]:
        return FormatError, (self.message,)


@contextmanager
def reading(name: str, what: str = "file") -> Iterator[None]:
    """The readers index into untrusted data freely; any mismatch with the format surfaces here."""
    try:
        yield
    except FileError:
        raise
    except FormatError as error:
        raise FileError(name, error.message) from None
    except EnforceNotMet:
        raise
    except MemoryError:
        raise FileError(name, f"There is not enough memory to read this {what}.") from None
    except Exception as error:
        if isinstance(error, OSError) and error.strerror:
            raise FileError(name, f"{error.strerror}. Check the path and its permissions.") from None
        raise FileError(name, f"This {what} is cut off or damaged. Copy or save it again.") from error
