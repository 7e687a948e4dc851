"""FILE of `streamlit run main.py -- FILE`. Every visitor gets a copy, and a run is followed as it grows."""

from __future__ import annotations

import hashlib
import sys
from pathlib import Path

import streamlit as st

from framework.formats import load
from framework.workbench import Workbench, watched
from panels import session

POLL_SECONDS = 2


def path() -> Path | None:
    """Under a test runner, the arguments are not ours."""
    ours = Path(sys.argv[0]).resolve() == Path(__file__).resolve().parents[1] / "main.py"
    return Path(sys.argv[1]) if ours and len(sys.argv) > 1 else None


def identity() -> str | None:
    """A program that has been written again is another one. A run that has is the same, and longer."""
    if (file := path()) is None:
        return None
    as_run = _digest(file.resolve())
    return as_run if as_run in session.desk().entries else _digest(file.resolve(), _written())


def open_file() -> None:
    file, written = path(), _written()
    if file and not session.show_kept(identity()):
        bench = Workbench(load(file), file.name)
        bench.identity = _digest(file.resolve(), *([] if bench.original.run else [written]))
        bench.served_at = written
        session.open_bench(bench)


def is_followed(bench: Workbench) -> bool:
    return bench.served_at is not None and bench.original.run is not None


def catch_up(bench: Workbench) -> None:
    if is_followed(bench) and (file := path()) and (written := _written()) not in (0, bench.served_at):
        bench.served_at = written
        session.attempt(lambda: watched.follow(bench, load(file)))


def follow(bench: Workbench) -> None:
    if is_followed(bench):
        st.fragment(_poll, run_every=POLL_SECONDS)(bench.served_at)


def _poll(shown: int | None) -> None:
    if _written() not in (0, shown):
        st.rerun()


def _written() -> int:
    return file.stat().st_mtime_ns if (file := path()) and file.exists() else 0


def _digest(*facts: object) -> str:
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:12]
