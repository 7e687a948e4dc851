"""`stopgrad spec`: write the list of ops that use the default grad maker, or compare a file with it."""

from __future__ import annotations

import argparse
import shlex
from pathlib import Path

from framework.cli.output import write_file
from framework.diagnostics.text import printable
from framework.formats.spec import compare, spec_text


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", choices=["write", "diff"])
    parser.add_argument("file", metavar="FILE")


def run(args: argparse.Namespace) -> int:
    if args.action == "write":
        write_file(args.file, spec_text().encode())
        return 0
    diff = compare(Path(args.file).read_bytes())
    if diff.matches:
        print("The spec matches the registry.")
        return 0
    for title, types in (
        ("Added (they use the default grad maker, and are not in the file):", diff.added),
        *((f"Removed (in the file, {reason}):", types) for reason, types in diff.removed_by_reason().items()),
    ):
        if types:
            print(printable("\n  ".join([title, *types])))
    print("The default grad maker keeps every input and output alive. If the change is meant, regenerate the file:")
    print(printable(f"  stopgrad spec write {shlex.quote(args.file)}"))
    return 1
