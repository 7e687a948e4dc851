"""Run a script under the probe in a child process, and collect what it reports, however it ends."""

from __future__ import annotations

import contextlib
import json
import os
import select
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from framework import probe
from framework.formats import saved
from framework.formats.kept_step import read_kept
from framework.ir import InvalidArgumentError
from framework.measure.watched import WatchedRun, reader
from framework.probe.records import Failure, Header, LastWords, SeenGraph
from framework.watching.collector import Collector
from framework.watching.store import RunStore

_PIPE_BYTES = 1 << 20
_CRASHES = (signal.SIGSEGV, signal.SIGABRT, signal.SIGFPE, signal.SIGILL)
_WAIT_FOR_RANKS = 20.0  # seconds; torchrun kills what is left 30 s after a rank has failed


@dataclass
class InCopy:
    """For a trial of `stopgrad fix`. Below `root`, the user's files have the paths that they have below "/"."""

    root: str
    edited: list[str]
    seconds: float | None  # of training, after which the script is ended
    patience: float | None  # the seconds after which it is killed


@dataclass
class Script:
    """What `probe/child.py` is to run, and how."""

    target: str
    is_module: bool
    arguments: list[str]
    command: list[str]  # the words after `stopgrad watch` that name it
    rank: int = 0
    ranks: int = 1
    steps: int | None = None
    trace: int | None = None
    fail_fast: bool = False
    capture: int | None = None  # the backward call whose tensors are kept, and at which the script is ended
    trial: InCopy | None = None


def find_python(named: str | None) -> str:
    if (python := shutil.which(named or sys.executable)) is None:
        raise InvalidArgumentError(f"--python: there is no program {named}. Name one such as .venv/bin/python.")
    return os.path.abspath(python)


def watch_script(python: str, script: Script, collector: Collector, tensors: bool, output: int | None) -> None:
    """`output` is where the script's standard output goes, if not to ours. A trial's errors go there too."""
    collector.take("header", None, Header(script.command, script.rank, script.ranks))
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        (messages, theirs), (their_answers, answers) = os.pipe(), os.pipe()
        stack.callback(os.close, messages)
        stack.callback(os.close, answers)
        _widen(theirs)
        step = Path(folder, "step")
        settings = asdict(script) | {"pipes": [theirs, their_answers], "tensors": str(step) if tensors else ""}
        command = [python, str(Path(probe.__file__).with_name("launch.py")), json.dumps(settings)]
        try:
            options = _apart(script.trial, output) if script.trial else {}
            child = subprocess.Popen(command, stdout=output, pass_fds=(theirs, their_answers), **options)
        finally:
            os.close(theirs)
            os.close(their_answers)
        stack.enter_context(_killing_trial(child, script.trial.patience) if script.trial else _passing_signals(child))
        has_begun, last_words = False, LastWords()
        for table, key, record in _messages(messages, child, collector):
            if table == "refusal":
                child.wait()
                raise InvalidArgumentError(record)
            if table == "question":
                with contextlib.suppress(BrokenPipeError):
                    os.write(answers, b"y" if collector.has_failed() else b"n")
            elif table == "last_words":
                last_words = reader(LastWords)(record)
            else:
                has_begun = collector.is_ready = True
                collector.take(table, key, record, is_json=True)
        code = child.wait()
        if not has_begun:
            raise InvalidArgumentError(f"{python} exited with {code} before it began the script. Is it a Python?")
        header = collector.rank.tables.header
        if -code in _CRASHES and last_words.failure:
            _note_crash(collector, last_words.failure, last_words.graph, _signal_name(-code))
        if not header.ending or (code and header.ending in ("finished", "stopped")):
            header.ending = "killed" if code < 0 else "failed" if code else "finished"
            header.exit = (
                f"it was killed by {_signal_name(-code)}" if code < 0 else f"it exited with {code}" * bool(code)
            )
        elif (
            header.ending == "stopped"
            and script.fail_fast
            and collector.has_failed()
            and not collector.so_far().fails()
        ):
            header.ending, header.exit = "failed", "--fail-fast ended it at a NaN"
        if (kept := step.with_suffix(".npz")).exists():
            collector.step = saved.to_bytes(read_kept(collector.rank.tables, kept))
        elif step.exists():
            collector.step = step.read_bytes()
        collector.save()


def _apart(trial: InCopy, output: int | None) -> dict[str, Any]:
    folder = trial.root + os.getcwd()
    variables = {"PYTHONHASHSEED": "0", **os.environ, "PWD": folder, "WANDB_MODE": "disabled", "MPLBACKEND": "Agg"}
    return {"cwd": folder, "env": variables, "stdin": subprocess.DEVNULL, "stderr": output, "start_new_session": True}


@contextlib.contextmanager
def _killing_trial(child: subprocess.Popen[bytes], patience: float | None) -> Iterator[None]:
    """With the workers that it has started, when its time is up or we are interrupted."""

    def kill() -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(child.pid, signal.SIGKILL)

    timer = threading.Timer(patience or threading.TIMEOUT_MAX, kill)
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        kill()
        child.wait()


def _note_crash(collector: Collector, failure: Failure, graph: SeenGraph | None, signal_name: str) -> None:
    failure.message = f"the process is killed by {signal_name}"
    if graph:
        failure.graph = max(collector.rank.tables.graphs, default=0) + 1
        collector.take("graphs", failure.graph, graph)
    collector.take("failures", None, failure)


def whole_job(store: RunStore, ranks: int) -> WatchedRun:
    """Every rank's part, once each has ended or the wait is over."""
    deadline = time.monotonic() + _WAIT_FOR_RANKS
    previous = signal.signal(signal.SIGTERM, signal.SIG_IGN)  # torchrun's answer to another rank's exit code
    try:
        while True:
            run = store.read()
            if sum(bool(each.tables.header.ending) for each in run.ranks) >= ranks or time.monotonic() > deadline:
                return run
            time.sleep(0.2)
    finally:
        signal.signal(signal.SIGTERM, previous)


def _messages(pipe: int, child: subprocess.Popen[bytes], collector: Collector) -> Iterator[list]:
    """A worker that the script has forked may keep the pipe open, so the child's end is what counts."""
    rest = b""
    while True:
        has_ended = child.poll() is not None
        if select.select([pipe], [], [], 0 if has_ended else 0.2)[0]:
            chunk = os.read(pipe, _PIPE_BYTES)
            if not chunk:
                return
            *lines, rest = (rest + chunk).split(b"\n")
            yield from map(json.loads, lines)
            if not lines or not lines[-1].startswith(b'["header"'):  # which ends each batch of messages
                continue
        elif has_ended:
            return
        collector.keep_up()


def _widen(pipe: int) -> None:
    """So that the script need not wait while we judge."""
    import fcntl

    with contextlib.suppress(OSError, AttributeError):
        fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)


@contextlib.contextmanager
def _passing_signals(child: subprocess.Popen[bytes]) -> Iterator[None]:
    """We outlive the script, to write its report. A terminal sends Ctrl-C to both of us."""

    def pass_on(number: int, frame: object) -> None:
        if number != signal.SIGINT or not _is_in_foreground():
            child.send_signal(number)

    previous = {number: signal.signal(number, pass_on) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def _is_in_foreground() -> bool:
    with contextlib.suppress(OSError), open("/dev/tty") as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False


def _signal_name(number: int) -> str:
    return signal.Signals(number).name if number in {*signal.Signals} else f"signal {number}"
