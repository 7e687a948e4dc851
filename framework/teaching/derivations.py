"""The backward pass one grad op at a time: upstream gradient times local derivative, with a run's numbers put in.

It runs nothing. The ops are the analysis's plan, and the numbers are the first elements that a run kept.
"""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from framework.diagnostics.analysis import Analysis
from framework.ir import EMPTY, Operator, grad_var_name
from framework.measure.measurements import Stats
from framework.ops.describe import describe
from framework.ops.grad_maker import GradLayout, grad_layout
from framework.ops.info import OpInfo, inputs_of
from framework.ops.meaning import Meaning

_PLACEHOLDER = re.compile(r"\{(\w+)\}")
_SIZE = re.compile(r"size\(\{(\w+)\}\)")
_MASK = re.compile(r"\[(\{\w+\})\]")
_NUMBER = r"[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|nan|inf)"
_FRACTION = re.compile(rf"({_NUMBER})(?:\s*/\s*({_NUMBER}))?")
_ZERO_TIMES_NAN = "The upstream gradient is finite, so the local derivative is not. Even 0 × NaN or 0 × ∞ is NaN."


@dataclass(frozen=True)
class Derivation:
    """One gradient that a grad op writes. `worked` is `formula` with numbers for names; without a run it is empty."""

    gradient: str
    formula: str
    worked: str = ""
    result: Stats | None = None
    note: str = ""

    def accepts(self, guess: str) -> bool:
        """Whether a prediction is right to about two digits. One number stands for a tensor of equal elements."""
        fractions = _FRACTION.findall(guess.lower().replace("−", "-").replace("∞", "inf"))
        if self.result is None or not 0 < len(fractions) <= math.prod(self.result.shape):
            return False
        if any(below and not float(below) for _, below in fractions):
            return False
        numbers = [float(above) / float(below or 1) for above, below in fractions]
        wanted = self.result.sample
        numbers = numbers * len(wanted) if len(numbers) == 1 else numbers[: len(wanted)]
        return len(numbers) == len(wanted) and all(
            math.isclose(a, b, rel_tol=0.02, abs_tol=1e-12) or (math.isnan(a) and math.isnan(b))
            for a, b in zip(numbers, wanted, strict=True)
        )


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
    if math.prod(stats.shape) == 1:
        return numbers[0]
    if math.prod(stats.shape) > len(numbers):
        return f"[{', '.join(numbers[:3])}, …]"
    for size in reversed(stats.shape):
        numbers = [f"[{', '.join(numbers[start : start + size])}]" for start in range(0, len(numbers), size)]
    return numbers[0]


def number_text(number: float) -> str:
    return f"{number + 0.0:.4g}".replace("nan", "NaN").replace("inf", "∞")  # adding 0.0 drops the sign of a zero


def _chain_rule(analysis: Analysis, op: Operator, forward: Operator, known: Mapping[str, Stats]) -> list[Derivation]:
    info = describe(forward)
    if forward.blocks or op.type != f"{forward.type}_grad":
        return [_through_block(op, name, known) for name in op.output_names]
    layout = grad_layout(forward, info)
    operands = _operands(op, forward, info, layout)
    # A run keeps the last version of a name. Only a grad op's own inputs are sure to be the version that it read.
    rewritten = {value.name for node in analysis.graph.nodes for value in node.outputs if value.overwriter}
    rewritten -= {*op.input_names}
    stats = {name: known[name] for names in operands.values() for name in {*names} - rewritten if name in known}
    upstream = [name for slot in layout.upstream for name in op.inputs.get(slot, []) if name != EMPTY]
    derivations = []
    for grad_slot, slot in layout.gradients.items():
        for source, name in zip(inputs_of(forward, info)[slot], op.outputs.get(grad_slot, []), strict=False):
            if name == EMPTY:
                continue
            derivation = _by_rule(name, forward, info, slot, operands, stats, known.get(name))
            derivation = derivation or _by_name(name, source, op, forward, layout, known)
            derivations.append(_annotated(derivation, info, [known[each] for each in upstream if each in known]))
    return derivations


def _operands(op: Operator, forward: Operator, info: OpInfo, layout: GradLayout) -> dict[str, list[str]]:
    """The variables that a rule's placeholders stand for."""
    if info.binding is None:
        return {}
    ours = info.binding.ours
    slots = {**forward.outputs, **inputs_of(forward, info)}
    slots |= {slot: op.inputs[slot] for slot in (*layout.inputs, *layout.outputs)}
    operands = {ours(slot) or slot: names for slot, names in slots.items()}
    return operands | {f"d{ours(output)}": op.inputs.get(slot, []) for slot, output in layout.upstream.items()}


def _by_rule(
    gradient: str,
    forward: Operator,
    info: OpInfo,
    slot: str,
    operands: Mapping[str, list[str]],
    stats: Mapping[str, Stats],
    result: Stats | None,
) -> Derivation | None:
    binding = info.binding
    rule = binding.definition.rule.get(binding.ours(slot) or "") if binding else None
    if binding is None or rule is None:
        return None
    attrs = {**binding.definition.attrs, **binding.attrs}
    attrs |= {binding.ours(name) or name: value for name, value in forward.attrs.items()}
    if not _is_plain(rule, attrs):
        return None
    operands = {
        **operands,
        **{attr: operands[s] for s, attr in binding.definition.from_tensor.items() if operands.get(s)},
    }
    names: dict[str, str] = {}
    numbers: dict[str, str] = {}
    for key in _PLACEHOLDER.findall(rule):
        if len(operands.get(key, ())) == 1:
            (names[key],) = operands[key]
            if names[key] in stats:
                numbers[key] = _operand(stats[names[key]])
        elif isinstance(attrs.get(key), int | float):
            names[key] = numbers[key] = _bracketed(number_text(attrs[key]))
        else:
            return None
    if result is None or len(numbers) < len(names):
        return Derivation(gradient, rule.format_map(names), "", result)
    worked = _SIZE.sub(lambda match: str(math.prod(stats[names[match[1]]].shape)), rule)
    worked = _MASK.sub(r"\1", worked)  # a mask's numbers are ones and zeros already
    return Derivation(gradient, rule.format_map(names), worked.format_map(numbers), result)


def _is_plain(rule: str, attrs: Mapping[str, object]) -> bool:
    """A rule is written for the op's plain form. With these attributes set it would teach a wrong formula."""
    if "ᵀ" in rule and (attrs.get("alpha", 1) != 1 or any(v for name, v in attrs.items() if name.startswith("trans"))):
        return False
    return not ("one_hot" in rule and attrs.get("soft_label"))


def _by_name(
    gradient: str, source: str, op: Operator, forward: Operator, layout: GradLayout, known: Mapping[str, Stats]
) -> Derivation:
    """The chain rule with the local derivative only named. One upstream number is enough to recover its value."""
    pairs = [
        (upstream, f"∂{output}/∂{source}")
        for slot, output_slot in layout.upstream.items()
        for upstream, output in zip(op.inputs.get(slot, []), forward.outputs[output_slot], strict=False)
        if upstream != EMPTY
    ]
    formula, result = " + ".join(f"{upstream} × {local}" for upstream, local in pairs), known.get(gradient)
    if result is None or any(upstream not in known for upstream, _ in pairs):
        return Derivation(gradient, formula, "", result)
    first = known[pairs[0][0]].sample[0]
    if len(pairs) == 1 and math.prod(known[pairs[0][0]].shape) == 1 and first and math.isfinite(first):
        slope = replace(result, sample=tuple(each / first for each in result.sample))
        pairs = [(pairs[0][0], _operand(slope))]
    worked = " + ".join(f"{_operand(known[upstream])} × {local}" for upstream, local in pairs)
    return Derivation(gradient, formula, worked, result)


def _through_block(op: Operator, gradient: str, known: Mapping[str, Stats]) -> Derivation:
    upstream = [name for name in op.inputs.get("Upstream", op.input_names) if grad_var_name("") in name]
    return Derivation(gradient, f"{', '.join(upstream)}, sent back through {op.type}", "", known.get(gradient))


def _annotated(derivation: Derivation, info: OpInfo, upstream: Sequence[Stats]) -> Derivation:
    result = derivation.result
    if result is None or not upstream:
        return derivation
    if not result.finite and all(each.finite for each in upstream):
        return replace(derivation, note=_ZERO_TIMES_NAN)
    size, spread = math.prod(result.shape), math.prod(upstream[0].shape)
    if size < spread and info.means(Meaning.BROADCASTS):
        return replace(derivation, note="The forward op broadcast this input, so the product is summed to its shape.")
    return derivation


def _operand(stats: Stats) -> str:
    return _bracketed(tensor_text(stats))


def _bracketed(text: str) -> str:
    return f"({text})" if text.startswith("-") else text
