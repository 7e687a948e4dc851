"""`stopgrad check`: the findings, as text, JSON or SARIF."""

from __future__ import annotations

import argparse
import json
import sys
from dataclasses import asdict
from pathlib import PurePath
from typing import Any

from framework import formats
from framework.cli import inputs
from framework.cli.output import say_saved, write_file
from framework.diagnostics.paths import explain_variable
from framework.diagnostics.sarif import to_sarif
from framework.diagnostics.terms import loss_terms
from framework.diagnostics.text import printable
from framework.formats import pir
from framework.ir import InvalidArgumentError, Program, words
from framework.measure.experiments import check_gradient


def add_arguments(parser: argparse.ArgumentParser) -> None:
    inputs.add_arguments(parser)
    inputs.add_gate_arguments(parser)
    add = parser.add_argument
    add("--why", metavar="VAR", action="append", default=[], help="show its path to the loss, or what cuts it")
    add("--terms", action="store_true", help="list the loss's terms and the parameters that each reaches")
    add("--finite-difference", metavar="PARAM", action="append", default=[], help="check its gradient numerically")
    add("--save", metavar="OUT", help="write the program with these flags: a .stopgrad file, or Paddle's own format")


def run(args: argparse.Namespace) -> int:
    given = inputs.read_inputs(args, args.save)
    diagnosis = given.diagnose()
    report, analysis = diagnosis.report.ignoring(args.ignore), diagnosis.analysis
    answers = [explain_variable(analysis, name) for name in args.why]
    terms = loss_terms(analysis) if args.terms else []
    checks = [check_gradient(analysis.reach, name, given.feed, args.device) for name in args.finite_difference]
    if args.save:
        _save(given, args.save)
    if args.format == "sarif":
        print(json.dumps(to_sarif(report, args.file), indent=1))
    elif args.format == "json":
        extras: dict[str, Any] = {
            "why": [answer.to_dict() for answer in answers],
            "terms": [asdict(term) for term in terms],
            "finite_differences": [asdict(check) | {"agrees": check.agrees} for check in checks],
        }
        # JSON has no NaN or Infinity, so those become strings.
        extras = json.loads(json.dumps({key: value for key, value in extras.items() if value}), parse_constant=str)
        print(json.dumps(report.to_dict() | extras, indent=1))
    else:
        lines = [
            f"term '{term.name}'{'' if term.value is None else f' = {term.value:.6g}'} reaches "
            + (words.listing(term.parameters, most=8) or "no parameter")
            for term in terms
        ]
        print(printable("\n\n".join(filter(None, [str(report), *map(str, [*answers, *checks]), "\n".join(lines)]))))
    return int(report.fails(args.strict))


def _save(given: inputs.Inputs, path: str) -> None:
    program = given.program
    if not path.endswith(".stopgrad"):
        write_file(path, _paddle_file(program, path))
        print(printable(f"{path}: {formats.how_to_load(program)}"), file=sys.stderr)
        return
    program.values.update({name: value for name, value in given.feed.items() if program.global_block().has_var(name)})
    program.loss = given.args.loss or program.loss
    formats.save(program, path)
    if program.sources or any(op.source for op in program.all_ops()):
        say_saved("the program", path)


def _paddle_file(program: Program, path: str) -> bytes:
    """Paddle goes by the extension, so one format under another's name would not load there."""
    content = formats.to_paddle(program)[1]
    wanted = ".json" if program.origin and program.origin.format == pir.FORMAT else ".pdmodel"
    if PurePath(path).suffix not in ("", wanted):
        raise InvalidArgumentError(f"--save writes this program as {wanted} or .stopgrad. But received '{path}'.")
    return content
