"""Run the benchmarks named on the command line, or all, and print one table."""

from __future__ import annotations

import argparse
import importlib
import os
import platform

from benchmarks.figure import Figure, Unavailable

NAMES = ["structure", "running", "capture", "growth", "watching", "drawing", "classroom"]


def row(figure: Figure) -> str:
    peer = "" if figure.peer is None else f"{figure.peer_name}: {figure.peer:.3g} {figure.unit}"
    ratio = "" if figure.peer is None else f"{figure.ratio:.3g}"
    low, high = min(figure.ratios), max(figure.ratios)
    spread = f"{low:.3g} to {high:.3g}" * (low != high)
    return f"| {figure.name} | {figure.ours:.4g} {figure.unit} | {peer} | {ratio} | {spread} | {figure.verdict} |"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(NAMES))
    names = parser.parse_args().names or NAMES
    if unknown := set(names) - set(NAMES):
        parser.error(f"there is no benchmark {', '.join(unknown)}")
    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}\n")
    print(
        "| measurement | stopgrad | peer | ratio | over three repeats | target |\n|---|---|---|---|---|---|", flush=True
    )
    for name in names:
        try:
            for figure in importlib.import_module(f"benchmarks.{name}").measure():
                print(row(figure), flush=True)
        except Unavailable as reason:
            print(f"| {name}: not run, {reason} | | | | | |", flush=True)


if __name__ == "__main__":
    main()
