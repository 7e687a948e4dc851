"""`stopgrad watch`: run a PyTorch or Paddle script to its end, and say why it does not learn."""

from __future__ import annotations

import argparse
import sys
from dataclasses import replace

from framework.cli import scripts
from framework.cli.inputs import add_gate_arguments, counting_number, print_report
from framework.cli.output import say_saved
from framework.diagnostics.text import printable
from framework.ir import InvalidArgumentError
from framework.watching.collector import Collector
from framework.watching.in_process import announce, rank_in_job
from framework.watching.process import watch_script, whole_job
from framework.watching.store import RunStore


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-o", "--output", metavar="RUN", help="where to save the run, such as run.stopgrad")
    add("--steps", metavar="N", type=counting_number, help="end the script after N optimizer steps")
    add("--fail-fast", action="store_true", help="end it at the first error, before the update")
    add("--tensors", action="store_true", help="keep the first step's tensors, to toggle and re-run it in the app")
    add("--trace", metavar="STEP", type=counting_number, help="also record every op of this step")
    add_gate_arguments(parser)
    scripts.add_arguments(parser)


def run(args: argparse.Namespace) -> int:
    python, script = scripts.read_script(args)
    if args.tensors and not args.output:
        raise InvalidArgumentError("--tensors keeps them in the run's file: add -o run.stopgrad.")
    rank, ranks = rank_in_job()
    store = RunStore(args.output, ranks > 1) if args.output else None
    collector = Collector(store, announce if rank == 0 or store is None else lambda found: None, args.ignore)
    collector.is_ready = False
    script = replace(script, rank=rank, ranks=ranks, steps=args.steps, trace=args.trace, fail_fast=args.fail_fast)
    watch_script(python, script, collector, args.tensors and rank == 0, None if args.format == "text" else 2)
    is_saved = store is not None and not store.problem
    if is_saved and rank:  # the first rank reports for all
        return int(collector.rank.tables.header.ending not in ("finished", "stopped"))
    report = collector.report(whole_job(store, ranks) if store and is_saved and ranks > 1 else None)
    if is_saved:
        say_saved("the run", args.output)
    elif store:
        print(printable(store.problem), file=sys.stderr, flush=True)
    print_report(report, args.format, script.target)
    return 2 if store and store.problem else int(report.fails(args.strict))
