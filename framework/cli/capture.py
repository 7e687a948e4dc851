"""`stopgrad capture`: run a PyTorch or Paddle script up to a backward call, save that step, and check it."""

from __future__ import annotations

import argparse
import contextlib
import errno
import importlib.util
import os
import sys
from dataclasses import replace
from pathlib import Path

from framework import formats
from framework.cli.inputs import ProgressLine, add_gate_arguments, counting_number, print_report
from framework.cli.output import refuse_to_overwrite, say_saved
from framework.diagnostics import Report, diagnose, patches
from framework.formats import saved
from framework.ir import InvalidArgumentError, Program, words
from framework.ir.capture import Skipped
from framework.measure.watched import WatchedRun
from framework.watching.collector import Collector
from framework.watching.process import Script, find_python, watch_script
from framework.watching.store import check_output


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-o", "--output", metavar="FILE", required=True, help="where to save the step, such as step.stopgrad")
    add("--python", metavar="PATH", help="the script's own Python; it needs only numpy, and torch or Paddle")
    add("--step", metavar="N", type=counting_number, default=1, help="stop at the Nth backward call; default: 1")
    add_gate_arguments(parser)
    add("script", metavar="SCRIPT.py", help="it is run, as python would run it")
    add("arguments", metavar="ARGS", nargs=argparse.REMAINDER, help="everything after the script is passed to it")


def run(args: argparse.Namespace) -> int:
    # Checked first, since the script may run for minutes, and may change the working directory.
    output, folder = os.path.abspath(args.output), os.getcwd()
    if not os.path.isdir(os.path.dirname(output)):
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), args.output)
    refuse_to_overwrite(args.output, [args.script, *(each.rpartition("=")[2] for each in args.arguments)])
    check_output(args.output)  # the script may read any file
    raised = None
    if args.python or importlib.util.find_spec("paddle"):
        program, raised = _in_its_own_process(args)
    else:
        from framework.tracing.script import capture_script

        with contextlib.redirect_stdout(sys.stdout if args.format == "text" else sys.stderr):
            program = capture_script(args.script, args.arguments, args.step)
    formats.save(program, output)
    say_saved("the step", args.output)
    with ProgressLine() as progress:
        report = raised or diagnose(program, progress=progress).ignoring(args.ignore)
    stored = {file: Path(file).read_bytes() for file in program.sources if os.path.isfile(file)}
    report = patches.suggested(report, stored, program.dialect.wording.terms, folder, _command(args))
    print_report(report, args.format, args.script)
    return int(report.fails(args.strict))


def _command(args: argparse.Namespace) -> list[str]:
    return [*(["--python", args.python] if args.python else []), args.script, *args.arguments]


def _in_its_own_process(args: argparse.Namespace) -> tuple[Program, Report | None]:
    """If the backward call itself fails, which only Paddle's is let run to find out, the run's report says why."""
    open(args.script, "rb").close()
    script = Script(args.script, False, args.arguments, _command(args), capture=args.step)
    collector = Collector(None, lambda found: None, args.ignore)
    watch_script(find_python(args.python), script, collector, True, None if args.format == "text" else 2)
    header, failures = collector.rank.tables.header, collector.rank.tables.failures
    if collector.step is None:
        made = f"after {words.count(header.backward_calls, 'backward call')}, not {args.step}"
        ending = [f"{args.script} ended {made if header.backward_calls else 'before any backward call'}", header.exit]
        reasons = [*(each.headline for each in failures[:1]), *header.unchecked.values(), *header.notes]
        raise InvalidArgumentError(": ".join(filter(None, [*ending, *reasons])))
    program = saved.read_saved(collector.step)
    failure = next((each for each in failures if each.phase == "backward"), None)
    if failure is None or program.capture is None:
        return program, None
    failed = Skipped("the backward call", f"Paddle's own fails: {failure.headline}")
    program.capture = replace(program.capture, skipped=(*program.capture.skipped, failed))
    return program, collector.report(WatchedRun([collector.rank]))
