"""`stopgrad draw`: the graph as a file, with no browser."""

from __future__ import annotations

import argparse
import os
from pathlib import Path

from framework.cli import inputs
from framework.cli.output import write_file
from framework.ir import InvalidArgumentError
from framework.view import render


def add_arguments(parser: argparse.ArgumentParser) -> None:
    inputs.add_arguments(parser)
    parser.add_argument("-o", "--output", metavar="OUT", required=True, help="OUT.svg, OUT.dot or OUT.html")


def run(args: argparse.Namespace) -> int:
    kind = Path(args.output).suffix.lower().removeprefix(".")
    if kind not in ("svg", "dot", "html"):
        raise InvalidArgumentError(f"The output must end in .svg, .dot or .html. But received '{args.output}'.")
    diagnosis = inputs.read_inputs(args, args.output).diagnose()
    name = os.path.basename(os.path.abspath(args.file))
    write_file(args.output, render(diagnosis, format=kind, name=name).encode(errors="replace"))
    return 0
