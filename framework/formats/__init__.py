"""Files in, programs out."""

from pathlib import Path

from framework.formats.parameters import settle_parameters
from framework.formats.pir import read_pir
from framework.formats.programdesc import read_programdesc
from framework.ir import Program


def load(path: str | Path, params: str | Path | None = None) -> Program:
    content = Path(path).read_bytes()
    name = Path(path).name
    program, stored = read_pir(content.decode(), name) if content.startswith(b"{") else read_programdesc(content, name)
    settle_parameters(program, stored)
    return program
