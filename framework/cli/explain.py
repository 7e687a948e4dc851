"""`stopgrad explain`: what a diagnostic code means, with an example and the usual cures."""

from __future__ import annotations

import argparse
import textwrap

from framework.diagnostics.rule import find_rule, rules


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("code", metavar="CODE", nargs="?", help="without one, every code is listed")


def run(args: argparse.Namespace) -> int:
    if args.code is None:
        for rule, _ in rules().values():
            print(f"{rule.severity:8}{rule.code:22}{rule.summary}")
        return 0
    rule = find_rule(args.code)
    needs = " It is only checked when every input has a value." if rule.needs_numbers else ""
    needs += " Only `stopgrad watch` can see it." * rule.runs_only
    print(f"{rule.severity}[{rule.code}]", textwrap.fill(rule.summary + needs, 100), sep="\n", end="\n\n")
    print(f"Example, in {'PyTorch' if rule.example_is_torch else 'the text form'}:", end="\n\n")
    print(textwrap.indent(rule.example_code, "    "), end="\n\n")
    print(
        textwrap.fill(f"In Paddle: {rule.paddle}", 100), textwrap.fill(f"In PyTorch: {rule.pytorch}", 100), sep="\n\n"
    )
    return 0
