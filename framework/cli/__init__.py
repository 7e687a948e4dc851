"""The `stopgrad` command. One module a subcommand, imported only when it is the one that runs.

Exit 0: no error. Exit 1: an error, or under --strict a warning. Exit 2: the input cannot be used.
"""

from __future__ import annotations

import argparse
import importlib
import io
import os
import sys
from collections.abc import Sequence

from framework.diagnostics.text import printable
from framework.ir import EnforceNotMet

COMMANDS = {
    "app": "open the debugger in a browser",
    "watch": "run a PyTorch or Paddle script, and say why it does not learn",
    "fix": "find a patch to a script's source, and try it on a copy",
    "check": "say which parameters will not learn, and why",
    "run": "run one forward and backward step, and save the gradients",
    "draw": "draw the graph as SVG, DOT or an HTML report",
    "capture": "record one step of a PyTorch or Paddle script, and check it",
    "explain": "explain a diagnostic code",
    "spec": "write or compare the list of ops that use the default grad maker",
}


def main(argv: Sequence[str] | None = None) -> int:
    words = [*(sys.argv[1:] if argv is None else argv)]
    parser = argparse.ArgumentParser(prog="stopgrad", description="A debugger for gradients.")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary)
        if words[:1] == [name]:
            module = importlib.import_module(f"{__name__}.{name}")
            module.add_arguments(command)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # a Chinese name must not crash an ASCII terminal
    try:
        return module.run(parser.parse_args(words))
    except EnforceNotMet as error:
        return refuse(error.message + (f" ({error.op.place})" if error.op else ""))
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except OSError as error:
        return refuse(f"{error.filename}: {error.strerror}." if error.filename else str(error))
    except KeyboardInterrupt:
        return 130


def refuse(reason: str) -> int:
    print(printable("stopgrad: " + " ".join(reason.splitlines())), file=sys.stderr)
    return 2
