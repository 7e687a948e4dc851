"""`stopgrad fix`: find a patch to a script's source, and try it. Exit 0 if no finding is left with it."""

from __future__ import annotations

import argparse
import errno
import os
import shlex
import signal
import sys
import textwrap
from dataclasses import replace
from pathlib import Path

from framework.cli import scripts
from framework.cli.inputs import add_ignore_argument, counting_number
from framework.cli.output import say_saved, write_file, write_files
from framework.diagnostics import patches
from framework.diagnostics.text import diagnostic_text, printable
from framework.fixing import trials, verdict
from framework.fixing.search import MOST_RUNS, Mend, Search
from framework.fixing.trials import Trial, Trials
from framework.formats import run_file
from framework.ir import InvalidArgumentError, words
from framework.measure.watched import Repair
from framework.patching.patch import Patch, relative
from framework.watching.process import Script
from framework.watching.store import RunStore

_OUTPUT_LINES = 15
_MAY_BE_MEANT = ("gradient-blocked", "not-in-optimizer")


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
    print(printable("\n\n".join([*_kept(search, first, patch), *_left(search), _summary(search, first)])), flush=True)
    if args.save:
        _save(args.save, first, search, patch)
    if search.kept:
        _deliver(args, patch, runs.originals, last.changed)
    return int(bool(last.report.findings) or last.has_failed)


def _check_outputs(args: argparse.Namespace) -> None:
    """Now, since the runs may take long."""
    if args.save:
        RunStore(args.save)
    if not args.output:
        return
    path = Path(args.output)
    if not path.resolve().parent.is_dir():
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), args.output)
    is_taken = path.is_dir() or (
        path.is_file() and not path.read_bytes().startswith((b"--- ", b"diff ")) and path.stat().st_size
    )
    if is_taken or (args.save and path.resolve() == Path(args.save).resolve()):
        raise InvalidArgumentError(f"-o {args.output} would overwrite something that is no patch. Give another name.")


def _tell(line: str) -> None:
    print("\r\x1b[K" * sys.stderr.isatty() + printable(line), file=sys.stderr, flush=True)


def _show_step(step: int) -> None:
    if sys.stderr.isatty():
        print(f"\r   step {step:,}\x1b[K" if step else "\r   starting\x1b[K", end="", file=sys.stderr, flush=True)


def _kept(search: Search, first: Trial, patch: Patch) -> list[str]:
    return [*map(_mended, search.kept), patch.shown, _before_and_after(search, first)] if search.kept else []


def _mended(mend: Mend) -> str:
    code = mend.finding.code
    lines = [f"fixed[{code}]: {mend.finding.message}", mend.candidate.title]
    lines += [f"works too, and learns less in these steps: {each}" for each in mend.others]
    if code in _MAY_BE_MEANT:
        lines.append(f"If they are meant to stay fixed, leave this edit out: freeze them, or pass --ignore {code}.")
    return "\n   ".join(lines)


def _before_and_after(search: Search, first: Trial) -> str:
    lines = [f"before: {verdict.measured(first)}", f"after:  {verdict.measured(search.now)}"]
    if codes := dict.fromkeys(each.finding.code for each in search.kept if each.candidate.changes_loss):
        lines.append(
            f"The edit for {' and '.join(codes)} changes what the loss measures, so the two are not comparable."
        )
    return "\n".join(lines)


def _left(search: Search) -> list[str]:
    now, parts = search.now, []
    for finding in now.report.findings:
        refused = search.refused.get(now.cause(finding), {})
        lines = [f"   tried: {title}, but {reason}" for title, reason in refused.items()]
        nothing = f"the limit of {MOST_RUNS} runs was reached" if search.is_spent else "no mechanical edit fits here"
        parts.append("\n".join([diagnostic_text(finding), *(lines or [f"   tried nothing: {nothing}"])]))
    if now.has_failed and not now.report.findings:
        parts.append("Its output ends:\n" + textwrap.indent("\n".join(now.output.splitlines()[-_OUTPUT_LINES:]), "   "))
    return parts + [
        diagnostic_text(each) for each in now.report.diagnostics if each.severity == "note" and not search.kept
    ]


def _summary(search: Search, first: Trial) -> str:
    report, runs = search.now.report, words.count(search.trials.count, "run")
    footer = [f"note: {each}" for each in report.notes if not search.kept]
    footer += [f"not checked: {each.check} ({each.reason})" for each in report.skipped]
    footer += ["note: line numbers are those of the patched files."] * bool(search.kept and report.findings)
    left = words.count(len(report.findings), "finding") + " left" if report.findings else "no finding left"
    if search.kept:
        said = f"A patch of {words.count(len(search.kept), 'edit')}, after {runs}; {left}"
    else:
        said = (
            f"No patch, after {runs}; {left}"
            if first.report.findings
            else "No patch, since there is no error or warning"
        )
    unchecked = ", ".join(dict.fromkeys(each.check for each in report.skipped))
    said += "; the script fails" * search.now.has_failed + f"; not checked: {unchecked}" * bool(unchecked)
    return "\n".join([*footer, f"{said}."])


def _save(path: str, first: Trial, search: Search, patch: Patch) -> None:
    members, last = run_file.rank_members(first.rank), search.now
    if search.kept:
        old, new = (
            {file: held[file].decode("latin-1") for file in last.changed}
            for held in (search.trials.originals, last.changed)
        )
        measured = _before_and_after(search, first)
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
