"""`stopgrad fix`: find a patch to a script's source, and try it. Exit 0 if no finding is left with it."""

from __future__ import annotations

import argparse
import errno
import os
import shlex
import signal
import sys
from dataclasses import replace
from pathlib import Path

from framework.cli import scripts
from framework.cli.inputs import add_ignore_argument, counting_number
from framework.cli.output import say_saved, write_file, write_files
from framework.diagnostics import patches
from framework.diagnostics.text import printable
from framework.fixing import account, trials, verdict
from framework.fixing.search import Search
from framework.fixing.trials import Trial, Trials
from framework.formats import run_file
from framework.formats.files import File
from framework.ir import InvalidArgumentError, words
from framework.measure.watched import Repair
from framework.patching.patch import Patch, relative
from framework.watching.process import Script
from framework.watching.store import check_output


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add, limit = parser.add_argument, f"{trials.MOST_STEPS:,} steps or {trials.MOST_SECONDS:.0f} s of training"
    add("-o", "--output", metavar="PATCH", help="where to write the diff, for git apply")
    add("--apply", action="store_true", help="change the files")
    add("--steps", metavar="N", type=counting_number, help=f"end each run after N optimizer steps; default: {limit}")
    add("--save", metavar="RUN", help="keep the runs before and after, to compare them in the app")
    add_ignore_argument(parser)
    scripts.add_arguments(parser)


def run(args: argparse.Namespace) -> int:
    python, script = scripts.read_script(args)
    _check_outputs(args)
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)  # to end the trial and remove its copy
    try:
        return _fix(args, python, script)
    finally:
        signal.signal(signal.SIGTERM, previous)


def _fix(args: argparse.Namespace, python: str, script: Script) -> int:
    extent = f"{args.steps:,} steps" if args.steps else f"{trials.MOST_STEPS:,} steps or {trials.MOST_SECONDS:.0f} s"
    _tell(
        f"stopgrad will run {script.target} several times, for up to {extent} of training each, in a copy of this "
        "folder.\n"
        "What it writes to an absolute path in its code or settings, or sends over the network, happens in every run."
    )
    _tell("run 1: as it is")
    runs = Trials(python, replace(script, steps=args.steps), args.ignore, _show_step)
    first = runs.run({})
    _tell(f"   {verdict.measured(first)}")
    search = Search(runs, _tell, first)
    search.run()
    last, title = search.now, "; ".join(each.candidate.title for each in search.kept)
    patch = Patch.between(title, runs.originals, last.changed, os.getcwd())
    _tell("")
    print(printable(account.text(search, first, patch)), flush=True)
    if args.save:
        _save(args.save, first, search, patch)
    if search.kept:
        _deliver(args, patch, runs.originals, last.changed)
    return int(bool(last.report.findings) or last.has_failed)


def _check_outputs(args: argparse.Namespace) -> None:
    """Now, since the runs may take long."""
    if args.save:
        check_output(args.save)
    if not args.output:
        return
    path = Path(args.output)
    if not path.resolve().parent.is_dir():
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), args.output)
    is_taken = path.is_dir() or (
        path.is_file() and File.on_disk(path, args.output).head[:4] not in (b"", b"--- ", b"diff")
    )
    if is_taken or (args.save and path.resolve() == Path(args.save).resolve()):
        raise InvalidArgumentError(f"-o {args.output} would overwrite something that is no patch. Give another name.")


def _tell(line: str) -> None:
    print("\r\x1b[K" * sys.stderr.isatty() + printable(line), file=sys.stderr, flush=True)


def _show_step(step: int) -> None:
    if sys.stderr.isatty():
        print(f"\r   step {step:,}\x1b[K" if step else "\r   starting\x1b[K", end="", file=sys.stderr, flush=True)


def _save(path: str, first: Trial, search: Search, patch: Patch) -> None:
    members, last = run_file.rank_members(first.rank), search.now
    if search.kept:
        old, new = (
            {file: held[file].decode("latin-1") for file in last.changed}
            for held in (search.trials.originals, last.changed)
        )
        measured = account.before_and_after(search, first)
        repair = Repair(patch.title, measured, old, new, [*map(patches.key, first.beyond(last))])
        members |= run_file.repair_members(repair, last.rank)
    write_file(path, run_file.pack(members))
    say_saved("the runs" if search.kept else "the run", path)


def _deliver(args: argparse.Namespace, patch: Patch, originals: dict[str, bytes], changed: dict[str, bytes]) -> None:
    names = [relative(path, os.getcwd()) for path in changed]
    if args.output:
        write_file(args.output, patch.content)
        tool = "git apply --unsafe-paths" if any(name.startswith("..") for name in names) else "git apply"
        _tell(f"Wrote {args.output}." + f" To apply it: {tool} {shlex.quote(args.output)}" * (not args.apply))
    if args.apply:
        if stale := [
            name for name, path in zip(names, changed, strict=True) if Path(path).read_bytes() != originals[path]
        ]:
            raise InvalidArgumentError(
                f"{words.subject(stale, 'has', 'have')} changed since fix began. No file was patched."
            )
        write_files(changed)
        _tell(f"Patched {', '.join(names)}.")
    elif not args.output:
        _tell("No file was changed. --apply changes them, and -o fix.patch writes the diff.")
