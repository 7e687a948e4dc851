"""`stopgrad capture`: run a PyTorch script up to a backward call, save that step, and check it."""

from __future__ import annotations

import argparse
import contextlib
import errno
import os
import shlex
import sys

from framework import formats
from framework.cli.inputs import ProgressLine, add_gate_arguments, counting_number, print_report
from framework.diagnostics import diagnose
from framework.diagnostics.rule import matching_codes
from framework.diagnostics.text import printable
from framework.ir import InvalidArgumentError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-o", "--output", metavar="FILE", required=True, help="where to save the step, such as step.stopgrad")
    add("--step", metavar="N", type=counting_number, default=1, help="stop at the Nth backward call; default: 1")
    add_gate_arguments(parser)
    add("script", metavar="SCRIPT.py", help="it is run, as python would run it")
    add("arguments", metavar="ARGS", nargs=argparse.REMAINDER, help="everything after the script is passed to it")


def run(args: argparse.Namespace) -> int:
    # Checked first, since the script may run for minutes, and may change the working directory.
    output = os.path.abspath(args.output)
    if not os.path.isdir(os.path.dirname(output)):
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), args.output)
    if os.path.exists(output) and os.path.samefile(output, args.script):
        raise InvalidArgumentError(f"-o {args.output} would overwrite the script.")
    for pattern in args.ignore:
        matching_codes(pattern.partition(":")[0])
    from framework.tracing.script import capture_script

    with contextlib.redirect_stdout(sys.stdout if args.format == "text" else sys.stderr):
        program = capture_script(args.script, args.arguments, args.step)
    formats.save(program, output)
    print(
        printable(f"Saved the step as {args.output}. To open it: stopgrad app {shlex.quote(args.output)}"),
        file=sys.stderr,
    )
    with ProgressLine() as progress:
        report = diagnose(program, progress=progress).ignoring(args.ignore)
    print_report(report, args.format, args.script)
    return int(report.fails(args.strict))
