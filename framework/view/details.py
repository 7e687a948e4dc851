"""What the inspector says about a box or a variable, as plain data."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from framework.backward.values import MERGE, Node, Value
from framework.ir import GradState, Operator, Program, Source, Variable, grad_var_name, words
from framework.ir.words import flag_phrase, number_text, short_type
from framework.ops.binding import GRAD
from framework.ops.grad_maker import grad_layout
from framework.view import spelling
from framework.view.captions import leaf_kind
from framework.view.cards import Card, Group, Item
from framework.view.flows import Flows
from framework.view.gauges import Gauges

if TYPE_CHECKING:
    from framework.measure.measurements import Stats

Data = dict[str, Any]
MOST_VARIABLES = 40  # the others are found by search
CONTEXT = 5  # source lines on each side of the blamed one
_BOOKKEEPING = {"op_callstack", "op_role", "op_role_var", "op_namescope", "op_device", "with_quant_attr", "flow"}


class Details:
    def __init__(self, flows: Flows, hidden_gradients: bool) -> None:
        self.flows, self.hidden_gradients = flows, hidden_gradients
        self._gauges = None if hidden_gradients else Gauges(flows)
        self.program, self.numbers = flows.analysis.program, flows.report.numbers

    def of(self, item: Item) -> Data:
        found = [
            {"severity": each.severity, "code": each.code, "message": each.message}
            for each in self.flows.findings(item)[:5]
        ]
        return {"findings": found} | (self._group(item) if isinstance(item, Group) else self._card(item))

    def variable(self, var: Variable, value: Value | None, slot: str = "") -> Data:
        flows, numbers = self.flows, self.numbers
        stats = numbers.values.get(var.name) if numbers else None
        gradient = flows.analysis.gradient_of.get(value) if value else None
        is_gradient = value is not None and value.producer is not None and value.producer.op.role != "forward"
        if var in flows.stopped:
            state = flag_phrase(var).removeprefix(f"{var.name} ")
        elif value and (partials := flows.partials(value)):
            state = "gets a gradient" + (f", the sum of {partials} partial gradients" if partials > 1 else "")
        else:
            state = "gets no gradient"
        return {
            "name": var.name,
            "slot": slot,
            "kind": "parameter" if var.is_parameter else "variable",
            "shape": spelling.shape_text(stats.shape if stats else var.shape),
            "dtype": var.dtype or "",
            "stopped": var in flows.stopped,
            "state": state,
            "value": stats and ("?" if self.hidden_gradients and is_gradient else _stats_text(stats)),
            "gradient": gradient and ("?" if self.hidden_gradients else _stats_text(gradient)),
        }

    def _group(self, group: Group) -> Data:
        kinds = Counter(short_type(card.op) for card in self.flows.outline.inside(group) if card.op)
        gauge = self._gauges.of_group(group) if self._gauges else None
        return {
            "title": group.title,
            "place": words.count(group.ops, "op") + (f" · {gauge}" if gauge else ""),
            "states": [[spelling.STATE_CLASS[state], f"inside: {state.value}"] for state in self.flows.endings(group)],
            "tables": {"Ops": [[kind, f"{number:,}"] for kind, number in kinds.most_common(12)]},
        }

    def _card(self, card: Card) -> Data:
        op = card.op
        if op is None:
            value = card.outputs[0]
            return {
                "title": value.name,
                "place": leaf_kind(value),
                "outputs": [self.variable(value.var, value)],
                "source": source_excerpt(self.program, value.var.source),
            }
        tables = {
            "Attributes": _attributes(op),
            "Constants": [[each.output_names[0], _constant(each)] for each in card.constants[:MOST_VARIABLES]],
        }
        if not card.stored and self.flows.has_grad_op(card):
            tables = {f"Grad op: {short_type(op)}{GRAD}": [*self._grad_slots(card.nodes[0])]} | tables
        known = all(node.info.known for node in card.nodes)
        return {
            "title": op.type,
            "place": " · ".join(filter(None, [spelling.op_place(op), op.scope])),
            "states": [
                [
                    spelling.STATE_CLASS[card.state],
                    card.state.value if known else "unknown, assumed differentiable",
                    card.state is GradState.MISSING and not self.flows.raises(card),
                ]
            ],
            "inputs": self._slots(op, op.inputs, card.inputs),
            "outputs": self._slots(op, op.outputs, card.outputs),
            "tables": tables,
            "source": source_excerpt(self.program, op.source),
        }

    def _slots(self, op: Operator, slots: dict[str, list[str]], values: Sequence[Value]) -> list[Data]:
        by_name, homes = {value.name: value for value in values}, self.flows.outline.cards
        found = [(slot, var) for slot, names in slots.items() for name in names if (var := op.block.find_var(name))]
        return [
            self.variable(var, by_name.get(var.name) or homes.of_name.get(var.name, (None, None))[1], slot)
            for slot, var in found[:MOST_VARIABLES]
        ]

    def _grad_slots(self, node: Node) -> Iterator[list[str]]:
        if node.info is MERGE:
            yield ["runs", "the grad ops of its sub-blocks"]
            return
        layout, active = grad_layout(node.op, node.info), self.flows.active
        kept = [*(node.reads[slot] for slot in layout.inputs), *(node.writes[slot] for slot in layout.outputs)]
        rows = {
            "takes": [grad_var_name(value.name) for value in node.grad_outputs if value in active],
            "keeps": [value.name for values in kept for value in values if value],
            "gives": [grad_var_name(value.name) for value in node.grad_inputs if value in active],
        }
        yield from ([verb, ", ".join(names[:MOST_VARIABLES])] for verb, names in rows.items() if names)


def source_excerpt(program: Program, source: Source | None) -> Data | None:
    """Only text that the program carries is shown: a file's name is no permission to read that file."""
    if source is None:
        return None
    lines = program.sources.get(source.file, "").split("\n")
    if source.file in program.sources and 0 < source.line <= len(lines):
        first = max(1, source.line - CONTEXT)
        shown = "\n".join(lines[first - 1 : source.line + CONTEXT]).rstrip().split("\n")
    else:
        first, shown = source.line, [source.code] if source.code else []
    return {
        "place": str(source),
        "line": source.line,
        "first": first,
        "lines": [line.rstrip()[:400] for line in shown],
        "callers": [[str(caller), caller.code[:400]] for caller in source.callers[:-4:-1]],
    }


def _attributes(op: Operator) -> list[list[str]]:
    rows = [[name, _spelled(value)] for name, value in sorted(op.attrs.items()) if name not in _BOOKKEEPING]
    if signature := op.captured and op.captured.signature:
        rows += [row for row in (["overload", signature.overload], ["not replayed", signature.inexact]) if row[1]]
    return rows


def _constant(op: Operator) -> str:
    return _spelled(op.attrs.get("str_value") or op.attrs.get("value", op.attrs.get("values", op.type)))


def _spelled(value: Any) -> str:
    if isinstance(value, list | tuple) and len(value) > 16:
        return f"{_spelled(value[:16])[:-1]}, … {len(value):,} in all]"
    return spelling.clipped(number_text(value, 6) if isinstance(value, float) else str(value), 200)


def _stats_text(stats: Stats) -> str:
    if spelling.is_few(stats):
        return spelling.brief(stats)
    low, high, norm = map(number_text, (stats.low, stats.high, stats.norm))
    more = ", …" if math.prod(stats.shape) > len(stats.sample[:4]) else ""
    first = f"[{', '.join(map(number_text, stats.sample[:4]))}{more}]\n" if stats.sample else ""
    return f"{first}norm {norm}" + f", from {low} to {high}" * stats.has_range
