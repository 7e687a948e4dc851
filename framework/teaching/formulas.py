"""The formula for one input's gradient, as it is for these shapes and attributes. Where none is true, there is none.

An op's `rule` covers its plain form. What depends on more than that is here; docs/lessons.md has the notation.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from framework.measure.measurements import Stats
from framework.ops.definition import OpDef
from framework.ops.meaning import Meaning

Shape = tuple[int, ...]
PLACEHOLDER = re.compile(r"\{(\w+)\}")
# A mask, a sign or a zero: the kernel picks where the formula multiplies, and the two differ on NaN and ∞.
_PICKS = re.compile(r"\[\{|\[0 <|sign\(|one_hot\(|× 0$")


class Unknown(Exception):
    """The formula depends on a shape or an attribute that only a run would give."""


@dataclass(frozen=True)
class Case:
    """One input of one op. Operands go by the kernel's slots: "X", "dOut", and "X0", "X1" in a list."""

    definition: OpDef
    slot: str
    position: int
    attrs: Mapping[str, Any]  # without those that are in a tensor of unknown value
    shapes: Mapping[str, Shape | None]  # of every operand that the op has; an open size is -1
    stats: Mapping[str, Stats]

    @property
    def rule(self) -> str:
        return self.definition.rule.get(self.slot, "")

    def shape(self, operand: str) -> Shape:
        if (shape := self.shapes.get(operand)) is None:
            raise Unknown
        return shape

    def attr(self, name: str) -> Any:
        if name not in self.attrs:
            raise Unknown
        return self.attrs[name]

    def may_hold(self, operand: str, number: float) -> bool:
        stats = self.stats.get(operand)
        if stats and math.prod(stats.shape) == len(stats.sample):
            return number in stats.sample
        return stats is not None and stats.low <= number <= stats.high

    def viewed(self, formula: str, operand: str, shape: Sequence[int]) -> str:
        """With a reshape of `operand`, unless broadcasting lines it up as `shape` anyway."""
        if _padded(self.shape(operand), len(shape)) == tuple(shape):
            return formula
        return formula.replace(f"{{{operand}}}", f"reshape({{{operand}}}, {[*shape]})")


def formula_for(case: Case) -> str:
    """With placeholders for operands and attributes. It is empty if there is none."""
    try:
        formula = _FORMS.get(case.definition.type, lambda case: case.rule)(case)
    except Unknown:
        return ""
    used = PLACEHOLDER.findall(formula)
    if any(f"d{slot.name}" in case.shapes and f"d{slot.name}" not in used for slot in case.definition.grad_outputs):
        return ""  # a gradient arrives at a second output
    picks = _PICKS.search(formula) and case.definition.type != "relu"  # which really multiplies, as Paddle's does
    if picks and not all(case.stats[key].finite for key in used if key in case.stats):
        return ""
    return formula


def _padded(shape: Shape, rank: int) -> Shape:
    return (1,) * (rank - len(shape)) + shape


def _summed(formula: str, axes: Sequence[int]) -> str:
    return f"Σ({formula}, axis={axes[0] if len(axes) == 1 else [*axes]})" if axes else formula


def _broadcast_axes(shape: Shape, others: Sequence[Shape]) -> list[int]:
    """The axes along which a tensor of `shape` was repeated to meet the others."""
    rank = max(map(len, [shape, *others]))
    columns = zip(*(_padded(each, rank) for each in (shape, *others)), strict=True)
    return [axis for axis, (size, *rest) in enumerate(columns) if size == 1 and any(each != 1 for each in rest)]


def _elementwise(case: Case, rule: str | None = None) -> str:
    formula = case.rule if rule is None else rule
    shapes = {slot.name: case.shape(slot.name) for slot in case.definition.inputs}
    rank, axis = max(map(len, shapes.values())), case.attrs.get("axis", -1)
    for name, shape in shapes.items():
        if axis != -1 and 0 < len(shape) < rank:  # Paddle's older broadcasting, which starts at `axis`
            start = axis if axis >= 0 else rank - len(shape) + axis + 1
            shapes[name] = ((1,) * start + shape + (1,) * rank)[:rank]
            formula = case.viewed(formula, name, shapes[name])
    return formula and _summed(formula, _broadcast_axes(shapes[case.slot], [*shapes.values()]))


def _extremum(case: Case) -> str:
    if case.attr("ties") != "split":
        return _elementwise(case)
    beats = ">" if (case.definition.type == "elementwise_max") == (case.slot == "X") else "<"
    return _elementwise(case, f"{{dOut}} × ([{{X}} {beats} {{Y}}] + [{{X}} = {{Y}}] / 2)")


def _power(case: Case) -> str:
    return "" if case.attr("safe_at_zero") and case.may_hold("X", 0) else _elementwise(case)


def _where(case: Case) -> str:
    stats = case.stats.get("Condition")
    is_mask = stats is None or {stats.low, stats.high, *stats.sample} <= {0, 1}
    return _elementwise(case, case.rule if is_mask else case.rule.replace("{Condition}", "{Condition} ≠ 0"))


def _reduced_axes(case: Case) -> list[int]:
    rank = len(case.shape("X"))
    if all(size == 1 for size in case.shape("dOut")):
        return [*range(rank)]
    axes = case.attr("dim" if "dim" in case.definition.attrs else "axis")
    return sorted({axis % rank for axis in ([axes] if isinstance(axes, int) else axes or range(rank))})


def _reduction(case: Case, rule: str | None = None) -> str:
    """The result and its gradient get the reduced axes back, so that they line up with X."""
    formula, axes = case.rule if rule is None else rule, _reduced_axes(case)
    kept = [1 if axis in axes else size for axis, size in enumerate(case.shape("X"))]
    if "size({Out})" not in formula:
        formula = case.viewed(formula, "Out", kept)
    return case.viewed(formula, "dOut", kept)


def _extreme(case: Case) -> str:
    if case.attr("ties") != "split":
        return _reduction(case)
    return _reduction(case, f"{case.rule} / {_summed('[{X} = {Out}]', _reduced_axes(case))}")


def _norm(case: Case) -> str:
    order = case.attr("porder")
    if math.isinf(order):
        return _reduction(case, "{dOut} × sign({X}) × [abs({X}) = {Out}]")
    return _reduction(case) if order >= 1 or (order and not case.may_hold("X", 0)) else ""


def _product(case: Case, x: str = "X", y: str = "Y", flips: Sequence[str] = ("", "")) -> str:
    left, right, for_left = case.shape(x), case.shape(y), case.slot == x
    flip_x = len(left) > 1 and bool(flips[0] and case.attr(flips[0]))
    flip_y = len(right) > 1 and bool(flips[1] and case.attr(flips[1]))

    def factor(name: str, flipped: bool) -> str:
        return f"{{{name}}}" + "ᵀ" * flipped

    if len(left) == len(right) == 1:
        return f"{{dOut}} × {factor(y if for_left else x, False)}"
    if 1 in (len(left), len(right)) and len(left) + len(right) > 3:
        return ""  # a vector against a batch of matrices
    if len(left) == 1:
        outer = [factor(x, False), "{dOut}"][:: -1 if flip_y else 1]
        return f"{factor(y, flip_y)} · {{dOut}}" if for_left else f"outer({', '.join(outer)})"
    if len(right) == 1:
        outer = ["{dOut}", factor(y, False)][:: -1 if flip_x else 1]
        return f"outer({', '.join(outer)})" if for_left else f"{factor(x, not flip_x)} · {{dOut}}"
    if for_left:
        formula = f"{factor(y, flip_y)} · {{dOut}}ᵀ" if flip_x else f"{{dOut}} · {factor(y, not flip_y)}"
    else:
        formula = f"{{dOut}}ᵀ · {factor(x, flip_x)}" if flip_y else f"{factor(x, not flip_x)} · {{dOut}}"
    return _summed(formula, _broadcast_axes(case.shape(case.slot)[:-2], [left[:-2], right[:-2]]))


def _scaled_product(case: Case) -> str:
    formula = _product(case, flips=("transpose_X", "transpose_Y"))
    return f"{{alpha}} × ({formula})" if formula and case.attr("alpha") != 1 else formula


def _linear(case: Case) -> str:
    if case.slot != "Bias":
        return _product(case, "Input", "Weight", ("", "transpose_weight"))
    return _summed("{dOut}", _broadcast_axes((math.prod(case.shape("Bias")),), [case.shape("dOut")]))


def _transpose(case: Case) -> str:
    order = [*case.attr("axis")] or [*reversed(range(len(case.shape("X"))))]
    order = [axis % len(order) for axis in order]
    undone = sorted(range(len(order)), key=order.__getitem__)
    return "{dOut}ᵀ" if undone == [1, 0] else f"transpose({{dOut}}, {undone})"


def _concat(case: Case) -> str:
    shapes = [case.shape(f"X{position}") for position in range(case.position + 1)]
    if 0 in shapes[-1]:
        return ""
    axis = case.attr("axis") % len(shapes[-1])
    sizes = [shape[axis] for shape in shapes if 0 not in shape]
    return f"{{dOut}}[{':, ' * axis}{sum(sizes[:-1])}:{sum(sizes)}]" if min(sizes) > 0 else ""


def _stack(case: Case) -> str:
    return f"{{dY}}[{':, ' * (case.attr('axis') % len(case.shape('dY')))}{case.position}]"


def _split(case: Case) -> str:
    pieces = [key for key in case.shapes if re.fullmatch(r"Out\d+", key)]
    parts = [f"{{d{key}}}" if f"d{key}" in case.shapes else f"zeros(shape({{{key}}}))" for key in pieces]
    return f"concat({', '.join(parts)}, axis={case.attr('axis')})" if len(parts) > 1 else ""


def _dropout(case: Case) -> str:
    upscales = case.attr("dropout_implementation") == "upscale_in_train"
    if case.attr("is_test"):
        return "{dOut} × 1" if upscales else "{dOut} × (1 − {dropout_prob})"
    return case.rule + " / (1 − {dropout_prob})" * (upscales and case.attr("dropout_prob") != 1)


def _ignores_labels(case: Case) -> bool:
    ignored = case.attr("ignore_index")
    return case.may_hold("Label", ignored) if "Label" in case.stats else ignored != -100


def _class_loss(case: Case, soft: str, upstream: str) -> str:
    scores = case.shape(case.slot)
    if not case.attrs.get("use_softmax", True) or case.attrs.get("axis", -1) not in (-1, len(scores) - 1):
        return ""
    column = [*scores[:-1], 1]
    formula = soft if case.attr("soft_label") else case.rule
    if not case.attr("soft_label") and _ignores_labels(case):
        formula += case.viewed(" × [{Label} ≠ {ignore_index}]", "Label", column)
    return case.viewed(formula, upstream, column)


def _binary_loss(case: Case) -> str:
    if "pos_weight" in case.shapes or case.attr("normalize"):
        return ""
    return case.rule + " × [{Label} ≠ {ignore_index}]" * _ignores_labels(case)


def _distance(case: Case) -> str:
    shape = case.shape(case.slot)
    formula = _summed(case.rule, _broadcast_axes(shape[:1], [case.shape("X")[:1]]))
    return formula if len(shape) == 2 else f"reshape({formula}, shape({{{case.slot}}}))"


_FORMS: dict[str, Callable[[Case], str]] = {
    **dict.fromkeys(Meaning.BROADCASTS.value.split(), _elementwise),
    **dict.fromkeys(("elementwise_max", "elementwise_min"), _extremum),
    "elementwise_pow": _power,
    "where": _where,
    **dict.fromkeys(("reduce_sum", "reduce_mean", "reduce_prod", "logsumexp"), _reduction),
    **dict.fromkeys(("reduce_max", "reduce_min", "reduce_amax", "reduce_amin"), _extreme),
    "p_norm": _norm,
    "frobenius_norm": lambda case: "" if case.may_hold("Out", 0) else _reduction(case),
    "dot": lambda case: case.viewed(case.rule, "dOut", [*case.shape("X")[:-1], 1]),
    "matmul_v2": lambda case: _product(case, flips=("trans_x", "trans_y")),
    "matmul": _scaled_product,
    "bmm": _product,
    "mv": lambda case: _product(case, y="Vec"),
    "mul": lambda case: _product(case) if len(case.shape("X")) == len(case.shape("Y")) == 2 else "",
    "linear_v2": _linear,
    "transpose2": _transpose,
    "concat": _concat,
    "stack": _stack,
    "split": _split,
    "dropout": _dropout,
    "lookup_table_v2": lambda case: case.rule + " except row {padding_idx}" * (case.attr("padding_idx") != -1),
    "clip": lambda case: case.rule.replace("<", "≤") if case.attr("closed") else case.rule,
    "leaky_relu": lambda case: case.rule if case.attr("closed") else case.rule.replace("≥", ">").replace("<", "≤"),
    "softplus": lambda case: case.rule if case.attr("threshold") >= 15 else "",  # above it, the slope is exactly 1
    "pow": lambda case: "{dOut} × 0" if case.attrs.get("factor") == 0 else case.rule,
    "softmax_with_cross_entropy": lambda case: _class_loss(case, "{dLoss} × ({Softmax} − {Label})", "dLoss"),
    "cross_entropy": lambda case: "" if case.may_hold("X", 0) else _class_loss(case, "−{dY} × {Label} / {X}", "dY"),
    "sigmoid_cross_entropy_with_logits": _binary_loss,
    "squared_l2_distance": _distance,
}
