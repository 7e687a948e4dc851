"""The backward pass one grad op at a time: upstream gradient times local derivative, with a run's numbers put in.

It runs nothing. The ops are the analysis's plan, and the numbers are the first elements that a run kept.
"""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from framework.diagnostics.analysis import Analysis
from framework.ir import EMPTY, InvalidArgumentError, Operator, Slots, grad_var_name
from framework.ir.words import number_text
from framework.measure.measurements import Stats
from framework.ops.binding import Binding
from framework.ops.describe import describe
from framework.ops.grad_maker import GradLayout, grad_layout
from framework.ops.info import OpInfo, inputs_of
from framework.ops.meaning import Meaning
from framework.runtime.instructions import as_attribute
from framework.teaching.formulas import PLACEHOLDER, Case, Shape, formula_for
from framework.teaching.predictions import SHOWN, is_right

_MEASURE = re.compile(r"(size|shape)\(\{(\w+)\}\)")
_MASK = re.compile(r"\[(\{\w+\})\]")


@dataclass(frozen=True)
class Derivation:
    """One gradient that a grad op writes. `worked` is `formula` with numbers for names; without a run it is empty."""

    gradient: str
    formula: str
    worked: str = ""
    result: Stats | None = None
    note: str = ""

    def objection(self, guess: str) -> str:
        """Why a prediction must be asked for again. It is empty for one that can be judged, and for none at all."""
        try:
            if self.result and guess.strip():
                is_right(guess, self.result)
        except InvalidArgumentError as error:
            return error.message
        return ""

    def accepts(self, guess: str) -> bool:
        return bool(self.result and guess.strip() and not self.objection(guess) and is_right(guess, self.result))


@dataclass(frozen=True)
class BackwardStep:
    """`forward` is the op being differentiated: none for the loss's own gradient, or for a sum of partial ones."""

    op: Operator
    forward: Operator | None
    purpose: str
    derivations: list[Derivation]


def backward_step(analysis: Analysis, index: int) -> BackwardStep:
    op = analysis.plan.ops[index]
    known = analysis.numbers.values if analysis.numbers else {}
    if _is_complex(analysis, op):
        known = {}  # a run keeps only the moduli of complex numbers
    if op.forward is not None:
        purpose = "Multiply the upstream gradient by the op's local derivative."
        return BackwardStep(op, op.forward, purpose, _chain_rule(analysis, op, op.forward, known))
    (name,) = op.output_names
    if op.type == "sum":
        parts = op.input_names
        worked = " + ".join(_operand(known[part]) for part in parts) if all(part in known for part in parts) else ""
        purpose = "The variable was read more than once, so its partial gradients add up."
        return BackwardStep(op, None, purpose, [Derivation(name, " + ".join(parts), worked, known.get(name))])
    loss = analysis.loss
    assert loss is not None  # without one there is no backward pass
    formula = f"∂{loss.name}/∂{loss.name}"
    if loss.is_stand_in:
        formula = "the weights of the sum that stands in for the loss"
    purpose = "The backward pass starts at the loss, with its own gradient."
    return BackwardStep(op, None, purpose, [Derivation(name, formula, "", known.get(name))])


def tensor_text(stats: Stats) -> str:
    """Such as "2", "[[1, 0], [0, 1]]" or, where only the first elements were kept, "[1, 2, 3, …]"."""
    numbers = [number_text(each) for each in stats.sample]
    if not numbers:  # a watched run keeps no elements
        return f"within [{number_text(stats.low)}, {number_text(stats.high)}]"
    if math.prod(stats.shape) == 1:
        return numbers[0]
    if math.prod(stats.shape) > len(numbers):
        return f"[{', '.join(numbers[:SHOWN])}, …]"
    for size in reversed(stats.shape):
        numbers = [f"[{', '.join(numbers[start : start + size])}]" for start in range(0, len(numbers), size)]
    return numbers[0]


def _is_complex(analysis: Analysis, op: Operator) -> bool:
    names = {*op.input_names, *op.output_names}
    variables = (*analysis.program.global_block().vars.values(), *analysis.plan.variables)
    return any(var.name in names and "complex" in (var.dtype or "") for var in variables)


def _chain_rule(analysis: Analysis, op: Operator, forward: Operator, known: Mapping[str, Stats]) -> list[Derivation]:
    info = describe(forward)
    if forward.blocks or op.type != f"{forward.type}_grad":
        return [_through_block(op, name, known) for name in op.output_names]
    layout, inputs = grad_layout(forward, info), inputs_of(forward, info)
    binding = None if forward.captured or _is_complex(analysis, op) else info.binding
    operands = _operands(op, forward, info, layout, binding) if binding else {}
    # A run keeps the last version of a name. Only a grad op's own inputs are sure to be the version that it read.
    rewritten = {value.name for node in analysis.graph.nodes for value in node.outputs if value.overwriter}
    rewritten -= {*op.input_names}
    stats = {key: known[name] for key, name in operands.items() if name in known and name not in rewritten}
    shapes = {key: stats[key].shape if key in stats else _declared(forward, key, operands) for key in operands}
    upstream = [known[name] for slot in layout.upstream for name in op.inputs.get(slot, []) if name in known]
    derivations = []
    for grad_slot, slot in layout.gradients.items():
        for position, (source, name) in enumerate(zip(inputs[slot], op.outputs.get(grad_slot, []), strict=False)):
            if name == EMPTY:
                continue
            derivation = None
            if binding:
                attrs = _attrs(forward, binding, inputs, {} if rewritten & {*forward.input_names} else known)
                case = Case(binding.definition, binding.ours(slot) or slot, position, attrs, shapes, stats)
                derivation = _by_formula(name, case, operands, known.get(name))
            if forward.input_names.count(source) > 1:
                source += f" (as input {slot}{f'[{position}]' * (len(inputs[slot]) > 1)})"
            derivation = derivation or _by_name(name, source, op, forward, layout, known)
            derivations.append(_annotated(derivation, info, upstream))
    return derivations


def _operands(op: Operator, forward: Operator, info: OpInfo, layout: GradLayout, binding: Binding) -> dict[str, str]:
    """The variables that a formula's placeholders stand for."""
    definition, ours = binding.definition, binding.ours
    slots = {**forward.outputs, **inputs_of(forward, info)}
    slots |= {slot: op.inputs[slot] for slot in (*layout.inputs, *layout.outputs)}
    named = {ours(slot) or slot: names for slot, names in slots.items()}
    named |= {f"d{ours(output)}": op.inputs.get(slot, []) for slot, output in layout.upstream.items()}
    lists = {
        key for slot in (*definition.inputs, *definition.outputs) if slot.many for key in (slot.name, f"d{slot.name}")
    }
    return {
        f"{key}{position}" if len(names) > 1 or key in lists else definition.from_tensor.get(key, key): name
        for key, names in named.items()
        for position, name in enumerate(names)
        if name != EMPTY and ((var := forward.block.find_var(name)) is None or var.kind != "list")
    }


def _declared(forward: Operator, key: str, operands: Mapping[str, str]) -> Shape | None:
    """A gradient is not declared yet, and has its variable's shape."""
    var = forward.block.find_var(operands.get(key.removeprefix("d"), operands[key]))
    return var.shape if var else None


def _attrs(forward: Operator, binding: Binding, inputs: Slots, known: Mapping[str, Stats]) -> dict[str, Any]:
    """As the kernel gets them. One that is in a tensor is left out unless the run kept its value."""
    definition = binding.definition
    attrs = {**definition.attrs, **binding.attrs}
    attrs |= {binding.ours(name) or name: value for name, value in forward.attrs.items()}
    for slot, names in inputs.items():
        ours = binding.ours(slot) or slot
        if names and (attr := definition.from_tensor.get(ours, ours)) in definition.attrs:
            attrs.pop(attr, None)
            if all(name in known and math.prod(known[name].shape) == len(known[name].sample) for name in names):
                numbers = [int(each) if each.is_integer() else each for name in names for each in known[name].sample]
                attrs[attr] = as_attribute(numbers, attr in definition.list_attrs)
    return attrs


def _by_formula(gradient: str, case: Case, operands: Mapping[str, str], result: Stats | None) -> Derivation | None:
    formula = formula_for(case)
    names: dict[str, str] = {}
    numbers: dict[str, str] = {}
    for key in PLACEHOLDER.findall(formula):
        if key in operands:
            names[key] = operands[key]
            if key in case.stats:
                numbers[key] = _operand(case.stats[key])
        elif isinstance(attr := case.attrs.get(key), int | float):
            text = str(attr) if isinstance(attr, int) else number_text(attr)
            names[key] = numbers[key] = text if key == "axis" else _bracketed(text)
        else:
            return None
    if not formula:
        return None
    if result is None or len(numbers) < len(names):
        return Derivation(gradient, formula.format_map(names), "", result)

    def measured(match: re.Match[str]) -> str:
        shape = case.stats[match[2]].shape
        return str(math.prod(shape) if match[1] == "size" else [*shape])

    worked = _MASK.sub(r"\1", _MEASURE.sub(measured, formula))  # a mask's numbers are ones and zeros already
    return Derivation(gradient, formula.format_map(names), worked.format_map(numbers), result)


def _by_name(
    gradient: str, source: str, op: Operator, forward: Operator, layout: GradLayout, known: Mapping[str, Stats]
) -> Derivation:
    """The chain rule with the local derivative only named. One upstream number is enough to recover its value."""
    pairs = [
        (upstream, output)
        for slot, output_slot in layout.upstream.items()
        for upstream, output in zip(op.inputs.get(slot, []), forward.outputs[output_slot], strict=False)
        if upstream != EMPTY
    ]

    def is_one_number(upstream: str) -> bool:
        return upstream in known and math.prod(known[upstream].shape) == 1

    def term(upstream: str, shown: str, output: str) -> str:
        if is_one_number(upstream):
            return f"{shown} × ∂{output}/∂{source}"
        return f"Σᵢ {shown}ᵢ × ∂{output}ᵢ/∂{source}"

    formula, result = " + ".join(term(each, each, output) for each, output in pairs), known.get(gradient)
    if result is None or any(upstream not in known for upstream, _ in pairs):
        return Derivation(gradient, formula, "", result)
    worked = " + ".join(term(each, _operand(known[each]), output) for each, output in pairs)
    first = known[pairs[0][0]]
    if len(pairs) == 1 and is_one_number(pairs[0][0]) and first.finite and first.norm:
        slope = replace(result, sample=tuple(each / first.sample[0] for each in result.sample))
        worked = f"{_operand(first)} × {_operand(slope)}"
    return Derivation(gradient, formula, worked, result)


def _through_block(op: Operator, gradient: str, known: Mapping[str, Stats]) -> Derivation:
    upstream = [name for name in op.inputs.get("Upstream", op.input_names) if grad_var_name("") in name]
    return Derivation(gradient, f"{', '.join(upstream)}, sent back through {op.type}", "", known.get(gradient))


def _annotated(derivation: Derivation, info: OpInfo, upstream: Sequence[Stats]) -> Derivation:
    result = derivation.result
    if result is None or not upstream:
        return derivation
    arrives_finite = all(each.finite for each in upstream)
    if arrives_finite and math.isnan(result.norm):
        note = "The upstream gradient is finite, so the NaN comes from this op. Even 0 × NaN or 0 × ∞ is NaN."
        return replace(derivation, note=note)
    if arrives_finite and not result.finite:
        note = "The upstream gradient is finite, so the local derivative is infinite, or the product overflows."
        return replace(derivation, note=note)
    if result.finite and not arrives_finite:
        note = "This grad op picks elements and does not multiply them, so the NaN or ∞ does not reach this input."
        return replace(derivation, note=note)
    size, spread = math.prod(result.shape), math.prod(upstream[0].shape)
    if size < spread and info.means(Meaning.BROADCASTS):
        return replace(derivation, note="The forward op broadcast this input, so the product is summed to its shape.")
    return derivation


def _operand(stats: Stats) -> str:
    return _bracketed(tensor_text(stats))


def _bracketed(text: str) -> str:
    return f"({text})" if text.startswith("-") else text
