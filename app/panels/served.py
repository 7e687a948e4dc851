"""FILE of `streamlit run main.py -- FILE`. Every visitor gets a copy of their own."""

from __future__ import annotations

import hashlib
import sys
from pathlib import Path

from framework.formats import load
from framework.workbench import Workbench
from panels import session


def path() -> Path | None:
    """Under a test runner, the arguments are not ours."""
    ours = Path(sys.argv[0]).resolve() == Path(__file__).resolve().parents[1] / "main.py"
    return Path(sys.argv[1]) if ours and len(sys.argv) > 1 else None


def identity() -> str | None:
    """A file that has been written again is another program."""
    if (file := path()) is None:
        return None
    written = file.stat().st_mtime_ns if file.exists() else 0
    return hashlib.sha256(repr((file.resolve(), written)).encode()).hexdigest()[:12]


def open_file() -> None:
    file, wanted = path(), identity()
    if file and wanted and not session.show_kept(wanted):
        bench = Workbench(load(file), file.name)
        bench.identity, bench.is_served = wanted, True
        session.open_bench(bench)
