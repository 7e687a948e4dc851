"""`stopgrad run`: one forward and backward step, with each parameter's gradient."""

from __future__ import annotations

import argparse
import io
import zipfile

import numpy as np

from framework.cli import inputs
from framework.cli.output import write_file
from framework.diagnostics import Report, words
from framework.diagnostics.engine import diagnose_graph
from framework.diagnostics.numbers import LiveNumbers
from framework.diagnostics.step import forward_ops, without_value
from framework.diagnostics.text import printable
from framework.ir import NotFoundError, UnimplementedError, grad_var_name
from framework.runtime.instructions import require_kernels
from framework.runtime.tensors import to_numpy


def add_arguments(parser: argparse.ArgumentParser) -> None:
    inputs.add_arguments(parser)
    parser.add_argument("--strict", action="store_true", help="exit 1 on a warning too")
    parser.add_argument("-o", "--output", metavar="GRADS.npz", help="save the loss and each parameter's gradient")


def run(args: argparse.Namespace) -> int:
    given = inputs.read_inputs(args)
    structure = diagnose_graph(given.graph, args.loss, why_no_run="the program was not run")
    if structure.analysis.reach.missing or structure.analysis.failures:
        print(structure)
        return 1
    ops = forward_ops(structure.analysis, given.feed)
    require_kernels(ops)
    if lacking := without_value(structure.analysis, ops, given.feed):
        raise NotFoundError(f"There is no value for {words.listing(lacking)}. Give --feed or --params, or --random.")
    report = given.diagnose()
    numbers = report.analysis.live
    if numbers is None and not report.analysis.failures:
        raise UnimplementedError(next(each.reason for each in report.skipped if each.check == "nan-gradient"))
    if numbers is not None:
        if args.output:
            write_file(args.output, _npz(report, numbers))
        print(printable(_table(report, numbers)), end="\n\n")
    print(report)
    return int(report.fails(args.strict))


def _table(report: Report, numbers: LiveNumbers) -> str:
    width = max(map(len, [*report.parameters, "parameter"]))
    lines = [] if numbers.loss is None else [f"loss ({report.loss}) = {numbers.loss:.6g}"]
    lines.append(f"{'parameter':{width}}  gradient norm")
    for name, state in report.parameters.items():
        lines.append(f"{name:{width}}  {f'none ({state.state})' if state.norm is None else f'{state.norm:.6g}'}")
    return "\n".join(lines)


def _npz(report: Report, numbers: LiveNumbers) -> bytes:
    step = numbers.step
    names = {grad_var_name(value.name): step.gradients[value] for value in step.parameters}
    if report.loss and step.loss:
        stand_in = report.analysis.loss and numbers.values[report.loss].shape not in ((), (1,))
        names[step.loss if stand_in else report.loss] = step.loss
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:  # np.savez would take a variable named "file" for its own argument
        for name, variable in names.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, to_numpy(numbers.tensors[variable]), allow_pickle=False)
    return buffer.getvalue()
