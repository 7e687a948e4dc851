from __future__ import annotations

import math
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from framework.backward.reach import walk
from framework.backward.values import Node, Value
from framework.diagnostics.analysis import Analysis
from framework.diagnostics.diagnostic import Diagnostic
from framework.diagnostics.operands import before_rearranging, first_input
from framework.diagnostics.rule import Rule
from framework.ir import words
from framework.ops.meaning import Meaning
from framework.patching.remedies.losses import MatchShapes

if TYPE_CHECKING:
    from framework.diagnostics.run_analysis import RunAnalysis

RULE = Rule(
    "loss-broadcast",
    "warning",
    "A column of shape (N, 1) meets a row of shape (N,) by accident, so the loss pairs each sample with all.",
    example="""
        x = data(shape=[3, 4], init="normal")
        target = data(value=[1.0, 2.0, 3.0])
        w = parameter(shape=[4, 1])
        loss = mean(square(x @ w - target))
    """,
    paddle="Give both the same shape: prediction.squeeze(-1), or target.unsqueeze(-1).",
    pytorch="Give both the same shape: prediction.squeeze(-1), or target[:, None]. To compare every pair on purpose, "
    "add the axis in the same line.",
)

_NEW_AXIS = re.compile(r"None\s*[\],]|newaxis|unsqueeze|-1,\s*1\s*[\])]")
Shape = tuple[int, ...]


def check(analysis: Analysis) -> Iterator[Diagnostic]:
    spread: set[Value] = set()  # what has the wrong shape already
    for node in analysis.graph.meaning(Meaning.COMPARES_PAIRS, Meaning.BROADCASTS):
        if len(node.data) != 2 or node.op.role != "forward":
            continue
        is_loss = node.info.means(Meaning.COMPARES_PAIRS)
        operands = [*map(_unexpanded, node.data)]
        shapes = [analysis.shape_of(each) or () for each in operands]
        square = _square(*shapes) or _square(*shapes[::-1]) or (is_loss and _already_square(*shapes))
        if not square or analysis.ancestors.isdisjoint(node.outputs) or not spread.isdisjoint(operands):
            continue
        if not is_loss and (
            _is_spelled_out(node, operands, shapes) or not _only_averaged(analysis, node, square, spread)
        ):
            continue
        yield RULE.finding(
            f"{words.short_type(node.op)} broadcasts shapes {shapes[0]} and {shapes[1]} to {square}",
            node.op,
            detail="every sample is paired with every other, and the loss averages over all the pairs",
            help="Give both the same shape, with .squeeze(1) on the one or [:, None] on the other.",
            vars=[each.name for each in operands],
            remedies=(_matching(analysis, node, shapes, square),) if square not in shapes else (),
        )


def check_run(run: RunAnalysis) -> Iterator[Diagnostic]:
    return run.in_graphs(check)


def _matching(analysis: Analysis, node: Node, shapes: list[Shape], square: Shape) -> MatchShapes:
    column, line = int(len(shapes[1]) > len(shapes[0])), (node.op.type, node.op.source)
    nth = sum((each.op.type, each.op.source) == line for each in analysis.graph.nodes if each.order < node.order)
    tables = walk(
        node.outputs,
        lambda value: (out for each in value.consumers for out in each.outputs if analysis.shape_of(out) == square),
    )
    met = (_unexpanded(value) for table in tables for each in table.consumers for value in each.data)
    wants_column = any(analysis.shape_of(each) == shapes[column] for each in met)
    return MatchShapes(node.op.source, words.short_type(node.op), nth, column, wants_column)


def _unexpanded(value: Value) -> Value:
    """A captured loss shows the broadcast as an op of its own, on the same line."""
    node = value.producer
    if node is None or not node.op.source or not node.info.means(Meaning.EXPANDS):
        return value
    return (first_input(node) or value) if all(each.op.source == node.op.source for each in value.consumers) else value


def _square(column: Shape, row: Shape) -> Shape:
    fits = len(row) >= 1 and row[0] not in (0, 1) and column == (row[0], 1, *row[1:])
    return (row[0], *row) if fits else ()


def _already_square(prediction: Shape, target: Shape) -> Shape:
    """The target went wrong where it was mere data."""
    return (
        target if len(target) == 2 and target[0] == target[1] > 1 and prediction in (target[:1], (target[0], 1)) else ()
    )


def _is_spelled_out(node: Node, operands: list[Value], shapes: list[Shape]) -> bool:
    """Both are one tensor, or the column gets its axis in this very line."""
    column = operands[len(shapes[1]) > len(shapes[0])]
    if len({*map(before_rearranging, operands)}) == 1:
        return True
    if column.producer is None:
        return bool(node.op.source and _NEW_AXIS.search(node.op.source.code))
    return column.producer.info.means(Meaning.REARRANGES) and column.producer.op.source == node.op.source


def _only_averaged(analysis: Analysis, start: Node, square: Shape, spread: set[Value]) -> bool:
    """A table of pairs that is meant goes on to a mask, another table, or a reduction along one axis."""
    tables, pending = {start.outputs[0]}, [start.outputs[0]]
    readers = {start}
    while pending:
        for node in pending.pop().consumers:
            if node in readers or analysis.ancestors.isdisjoint(node.outputs):
                continue
            readers.add(node)
            shape = analysis.shape_of(node.outputs[0])
            if shape is not None and shape != square and math.prod(shape) != 1 or node.info.means(Meaning.MIXES_ROWS):
                return False
            if shape == square:
                tables.add(node.outputs[0])
                pending.append(node.outputs[0])
    others = (each for node in readers for each in map(_unexpanded, node.data) if each not in tables)
    if any(analysis.shape_of(each) == square for each in others):
        return False
    spread |= tables
    return True
