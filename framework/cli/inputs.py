"""The options that commands share: which program, with which values and flags, and what counts as failing."""

from __future__ import annotations

import argparse
import json
import sys
import time
import zipfile
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from framework import formats
from framework.backward.graph import Graph
from framework.cli.output import refuse_to_overwrite
from framework.diagnostics import Report, Thresholds
from framework.diagnostics.engine import diagnose_graph
from framework.diagnostics.flags import set_flags
from framework.diagnostics.judge import Diagnosis
from framework.diagnostics.rule import matching_codes
from framework.diagnostics.sarif import to_sarif
from framework.diagnostics.text import printable
from framework.formats.loader import found_by_itself
from framework.ir import InvalidArgumentError, Program, grad_var_name, words
from framework.ops.describe import describe
from framework.ops.info import names_op
from framework.runtime.executor import stray_feeds
from framework.runtime.random_values import fill_random


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add, defaults = parser.add_argument, Thresholds()
    add("file", metavar="FILE", help="a program, folder or archive, in any format that stopgrad reads")
    add("--loss", metavar="VAR", help="default: the marked loss, the first fetch, or the last scalar output")
    add("--params", metavar="FILE", help="weights that are not beside the program")
    add("--feed", metavar="X.npz", help="inputs by name; with them, numbers are checked too")
    add("--random", action="store_true", help="use seeded random values for the weights and feeds that have none")
    add("--stop", metavar="VAR", action="append", default=[], help="set stop_gradient")
    add("--unstop", metavar="VAR", action="append", default=[], help="clear it, and the flags inherited from it")
    add("--without-grad-maker", metavar="OP", action="append", default=[], help="ask what if this op had none")
    add("--device", default="cpu", help="cpu (default), cuda or cuda:N")
    add("--vanishing", metavar="NORM", type=_positive, default=defaults.vanishing, help="default: %(default)g")
    add("--exploding", metavar="NORM", type=_positive, default=defaults.exploding, help="default: %(default)g")


def add_gate_arguments(parser: argparse.ArgumentParser) -> None:
    """How `check`, `watch` and `capture` print their findings, and which of them fail."""
    add = parser.add_argument
    add("--strict", action="store_true", help="exit 1 on a warning too")
    add("--format", choices=["text", "json", "sarif"], default="text")
    add_ignore_argument(parser)


def add_ignore_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--ignore",
        metavar="CODE[:NAME]",
        type=_pattern,
        action="append",
        default=[],
        help="accept a known finding; both parts take globs",
    )


@dataclass(frozen=True)
class Inputs:
    program: Program
    graph: Graph
    feed: dict[str, Any]
    args: argparse.Namespace

    def diagnose(self) -> Diagnosis:
        args = self.args
        thresholds = Thresholds(args.vanishing, args.exploding)
        with ProgressLine() as progress:
            return diagnose_graph(
                self.graph, args.loss, self.feed, thresholds=thresholds, device=args.device, progress=progress
            )


def read_inputs(args: argparse.Namespace, output: str | None) -> Inputs:
    """`output` is the file that the command is to write."""
    refuse_to_overwrite(output, (args.file, args.feed, args.params))
    if args.vanishing >= args.exploding:
        raise InvalidArgumentError(f"--vanishing ({args.vanishing:g}) must be below --exploding ({args.exploding:g}).")
    program = formats.load(args.file, args.params)
    if output and any(each and found_by_itself(each, program, output) for each in (args.file, args.params)):
        refuse_to_overwrite(output, [] if _holds_gradients(output) else [output])
    feed = formats.load_arrays(args.feed) if args.feed else {}
    if feed and not any(map(program.global_block().has_var, feed)):
        said = f"{args.feed} holds {words.listing([*feed])}; the program has no such variable."
        raise InvalidArgumentError(" ".join([said, *stray_feeds(program, feed, only_misspelt=True)]))
    for type in args.without_grad_maker:
        if not any(names_op(type, op, describe(op)) for op in program.all_ops()):
            raise InvalidArgumentError(f"--without-grad-maker: the program has no op '{type}'.")
    program.without_grad_maker.update(args.without_grad_maker)
    if both := [name for name in args.stop if name in args.unstop]:
        raise InvalidArgumentError(f"{words.subject(both, 'is', 'are')} given to both --stop and --unstop.")
    graph = Graph(program)
    set_flags(program, args.stop, args.unstop, graph)
    if args.random:
        fill_random(program, feed)
    return Inputs(program, graph, feed, args)


def _holds_gradients(path: str) -> bool:
    """As `run` has written them, earlier."""
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        is_gradient = [name.endswith(f"{grad_var_name('')}.npy") for name in archive.namelist()]
        return any(is_gradient) and is_gradient.count(False) <= 1  # the loss
    return False


class ProgressLine:
    """Shows how far a run is, on a terminal, once it has taken a second."""

    def __enter__(self) -> ProgressLine:
        self._next, self._shown = time.monotonic() + 1, False
        return self

    def __call__(self, done: int, total: int) -> None:
        if time.monotonic() >= self._next and sys.stderr.isatty():
            self._next, self._shown = time.monotonic() + 0.2, True
            print(f"\rrunning: {done:,} of {total:,}\x1b[K", end="", file=sys.stderr, flush=True)

    def __exit__(self, *_: object) -> None:
        if self._shown:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)


def print_report(report: Report, format: str, file: str) -> None:
    if format == "text":
        print(printable(report.to_text()))
    else:
        print(json.dumps(report.to_dict() if format == "json" else to_sarif(report, file), indent=1))


def counting_number(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError("must be 1 or more")
    return int(text)


def _pattern(text: str) -> str:
    """Checked at once, since a script may run for minutes."""
    matching_codes(text.partition(":")[0])
    return text


def _positive(text: str) -> float:
    with suppress(ValueError):
        if float(text) > 0:
            return float(text)
    raise argparse.ArgumentTypeError(f"must be a number above zero, such as 1e-6, not '{text}'")
