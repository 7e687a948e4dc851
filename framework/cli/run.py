"""`stopgrad run`: one forward and backward step, with each parameter's gradient."""

from __future__ import annotations

import argparse
import io
import zipfile

import numpy as np

from framework.cli import inputs
from framework.cli.output import write_file
from framework.diagnostics import Report
from framework.diagnostics.engine import diagnose_graph
from framework.diagnostics.text import printable
from framework.ir import InvalidArgumentError, NotFoundError, UnimplementedError, grad_var_name, words
from framework.measure.measurements import Measurements
from framework.measure.readiness import forward_ops, without_value
from framework.measure.replay import Replay
from framework.runtime.executor import stray_feeds
from framework.runtime.instructions import require_kernels
from framework.runtime.tensors import to_numpy


def add_arguments(parser: argparse.ArgumentParser) -> None:
    inputs.add_arguments(parser)
    parser.add_argument("--strict", action="store_true", help="exit 1 on a warning too")
    parser.add_argument("-o", "--output", metavar="GRADS.npz", help="save the loss and each parameter's gradient")


def run(args: argparse.Namespace) -> int:
    given = inputs.read_inputs(args, args.output)
    if given.program.run and not given.program.run_moment.has_tensors:
        raise NotFoundError(
            f"{args.file} is a run without tensors, so there is no step to run. Watch it with --tensors."
        )
    given.program.run = None  # of a watched run, it is the one step that runs
    structure = diagnose_graph(given.graph, args.loss, why_no_run="the program was not run")
    if structure.analysis.reach.missing or structure.analysis.failures:
        print(structure.report)
        return 1
    ops = forward_ops(structure.analysis.reach, given.feed)
    require_kernels(ops)
    if lacking := without_value(structure.analysis.reach, ops, given.feed):
        advice = " ".join(stray_feeds(given.program, given.feed)) or "Give --feed or --params, or --random."
        raise NotFoundError(f"There is no value for {words.listing(lacking)}. {advice}")
    diagnosis = given.diagnose()
    report, replay = diagnosis.report, diagnosis.analysis.rerun
    if isinstance(replay, Replay):
        if args.output:
            write_file(args.output, _npz(report, replay))
        print(printable(_table(report, replay.measurements)), end="\n\n")
    elif not any(isinstance(each, InvalidArgumentError | NotFoundError) for each in diagnosis.analysis.failures):
        raise UnimplementedError(next(each.reason for each in report.skipped if each.check == "nan-gradient"))
    print(report)
    return int(report.fails(args.strict))


def _table(report: Report, numbers: Measurements) -> str:
    width = max(map(len, [*report.parameters, "parameter"]))
    lines = [] if numbers.loss is None else [f"loss ({report.loss}) = {numbers.loss:.6g}"]
    lines.append(f"{'parameter':{width}}  gradient norm")
    for name, state in report.parameters.items():
        lines.append(f"{name:{width}}  {f'none ({state.state})' if state.norm is None else f'{state.norm:.6g}'}")
    return "\n".join(lines)


def _npz(report: Report, replay: Replay) -> bytes:
    step = replay.step
    names = {grad_var_name(value.name): step.gradients[value] for value in step.parameters}
    if report.loss and step.loss:
        stand_in = replay.measurements.values[report.loss].shape not in ((), (1,))
        names[step.loss if stand_in else report.loss] = step.loss
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:  # np.savez would take a variable named "file" for its own argument
        for name, variable in names.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, to_numpy(replay.tensors[variable]), allow_pickle=False)
    return buffer.getvalue()
