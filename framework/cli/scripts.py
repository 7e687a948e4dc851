"""The arguments with which `watch` and `fix` name what to run."""

from __future__ import annotations

import argparse
import os

from framework.ir import InvalidArgumentError
from framework.watching.process import Script, find_python


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--python", metavar="PATH", help="the script's own Python; it needs only numpy, and torch or Paddle")
    add("-m", dest="module", metavar="MODULE", nargs=argparse.REMAINDER, help="run a module, as python -m does")
    add("script", metavar="SCRIPT.py [ARGS]", nargs=argparse.REMAINDER, help="what follows the script is passed to it")


def read_script(args: argparse.Namespace) -> tuple[str, Script]:
    """The Python, and what it is to run."""
    given = [*args.module, *args.script] if args.module else args.script[args.script[:1] == ["--"] :]
    if not given:
        name = f"stopgrad {args.command}"
        raise InvalidArgumentError(f"Name what to run: {name} train.py, or {name} -m MODULE.")
    if os.name == "nt":
        raise InvalidArgumentError("On Windows, put `with stopgrad.watch():` around the training instead.")
    if not args.module:
        open(given[0], "rb").close()
    python = find_python(args.python)
    command = [*(["--python", args.python] if args.python else []), *["-m"] * bool(args.module), *given]
    return python, Script(given[0], bool(args.module), given[1:], command)
