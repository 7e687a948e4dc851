"""Which forward op each of a file's own grad ops differentiates. Paddle does not store that."""

from __future__ import annotations

from collections import defaultdict

from framework.ir import Operator, Program, forward_var_name

_ORDERS = (("_triple_grad", "_double_grad"), ("_double_grad", "_grad"), ("_grad", ""), ("_grad2", ""))
_PASS_ON = ("builtin.combine", "pd_op.add_n")  # how Paddle 3 sums partial gradients
_OWN_GRAD_OP = ("scale", "cast", "assign", "pd_op.scale", "pd_op.cast", "pd_op.assign")
_MOST_CANDIDATES = 8

Clue = tuple[str | None, str]  # a slot of the forward op, or None for any output, and a variable in it


def link_grad_ops(program: Program) -> None:
    if all(op.role == "forward" for op in program.all_ops()):
        return
    users: defaultdict[tuple[str, Clue], list[Operator]] = defaultdict(list)
    for op in program.all_ops():
        for clue in _uses(op):
            users[op.type.rstrip("_"), clue].append(op)
    gradient_of: dict[str, str] = {}
    taken: set[Operator] = set()
    for op in program.all_ops():
        if op.role != "backward":
            continue
        if forward_type := _forward_type(op.type):
            clues = _clues(op, gradient_of)
            lists = [users[key] for clue in clues if (key := (forward_type, clue)) in users]
            op.forward = _best(op, min(lists, key=len, default=[]), clues, taken)
        if op.forward:
            taken.add(op.forward)
            for slot, names in op.outputs.items():
                inputs = op.forward.input_names if op.type in _OWN_GRAD_OP else op.forward.inputs.get(_base(slot), [])
                gradient_of.update(zip(names, inputs, strict=False))
        elif op.type == "pd_op.full_like":  # the seed
            gradient_of.update(zip(op.output_names, op.input_names, strict=False))
        elif source := next((gradient_of[name] for name in op.input_names if name in gradient_of), None):
            if op.type in _PASS_ON:
                gradient_of.update(dict.fromkeys(op.output_names, source))
            elif op.type == "builtin.split" and (combined := users.get(("builtin.combine", (None, source)))):
                gradient_of.update(zip(op.output_names, combined[0].input_names, strict=False))


def _forward_type(grad_type: str) -> str | None:
    if grad_type in _OWN_GRAD_OP:
        return grad_type
    grad_type = grad_type.rstrip("_")
    return next((grad_type.removesuffix(old) + new for old, new in _ORDERS if grad_type.endswith(old)), None)


def _base(slot: str) -> str:
    return forward_var_name(slot) or slot.removesuffix("_grad")


def _uses(op: Operator) -> set[Clue]:
    uses: set[Clue] = {(None, name) for name in op.output_names}
    uses.update((slot, name) for slots in (op.inputs, op.outputs) for slot, names in slots.items() for name in names)
    return uses


def _clues(op: Operator, gradient_of: dict[str, str]) -> list[Clue]:
    """The outputs whose gradients a grad op reads, and the variables that it shares with its forward op."""
    clues: list[Clue] = []
    for name in op.input_names:
        clues += [(None, source) for source in (gradient_of.get(name), forward_var_name(name)) if source]
    if op.type not in _OWN_GRAD_OP:
        clues += [(slot, name) for slot, names in op.inputs.items() for name in names]
    return clues


def _best(op: Operator, candidates: list[Operator], clues: list[Clue], taken: set[Operator]) -> Operator | None:
    """The backward pass runs in reverse, so of equal matches it is the last one that has no grad op yet."""
    while len(candidates) > _MOST_CANDIDATES and candidates[-1] in taken:
        candidates.pop()
    nearest = candidates[: -_MOST_CANDIDATES - 1 : -1]
    nearest = [other for other in nearest if other.type != op.type or other.role == "forward"]
    if len(nearest) == 1:
        return nearest[0]
    return max(nearest, key=lambda other: (len(_uses(other).intersection(clues)), other not in taken), default=None)
