"""How much one input may ask of this machine. `STOPGRAD_MAX_<KEY>` overrides a limit."""

from __future__ import annotations

import os
from dataclasses import dataclass

from framework.ir.errors import (
    EndlessLoopError,
    EnforceNotMet,
    FormatError,
    InvalidArgumentError,
    ResourceExhaustedError,
)

GIB = 1 << 30


@dataclass(frozen=True)
class Limit:
    key: str
    what: str
    default: int
    error: type[EnforceNotMet] = FormatError

    @property
    def variable(self) -> str:
        return f"STOPGRAD_MAX_{self.key}"

    @property
    def value(self) -> int:
        setting = os.environ.get(self.variable)
        if setting is None:
            return self.default
        if not setting.isdecimal():
            raise InvalidArgumentError(f"{self.variable} must be a whole number, not {setting!r}.")
        return int(setting)

    def check(self, amount: int) -> None:
        if amount > self.value:
            raise self.error(
                f"The limit on {self.what} is {self.value:,} and this needs {amount:,}; "
                f"set {self.variable} to raise it."
            )


FILE_BYTES = Limit("FILE_BYTES", "file size in bytes", 8 * GIB)
UNPACKED_BYTES = Limit("UNPACKED_BYTES", "unpacked size in bytes", 8 * GIB)
UNPACK_RATIO = Limit("UNPACK_RATIO", "how many times larger an archive may unpack", 200)
FILES = Limit("FILES", "files in a folder or archive", 50_000)
OPS = Limit("OPS", "ops in a program", 1_000_000)
BLOCK_DEPTH = Limit("BLOCK_DEPTH", "block nesting", 64)
LOOP_ITERATIONS = Limit("LOOP_ITERATIONS", "loop iterations in a run", 100_000, EndlessLoopError)
PARTS = Limit("PARTS", "parts that one op splits a tensor into", 100_000, ResourceExhaustedError)
RUN_BYTES = Limit("RUN_BYTES", "memory for a run in bytes", 16 * GIB, ResourceExhaustedError)
OPEN_PROGRAMS = Limit("OPEN_PROGRAMS", "programs that one visitor has open", 40)
KEPT_BYTES = Limit("KEPT_BYTES", "memory for all visitors' programs in bytes", 4 * GIB)
KEPT_SECONDS = Limit("KEPT_SECONDS", "seconds that an absent visitor's programs are kept", 3 * 24 * 3600)
