"""The Python that changes flags in a user's Paddle program.

Paddle passes a flag on while it builds each op, and never again. So every inherited flag gets a line of its own.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from framework.dialects.comments import comment, one_by_one, where
from framework.ir import Block, Operator, Program, Variable
from framework.ir.dialect import FlagChange

_WHEN = """# With your main program as `program`, once the model is built and before minimize()
# or append_backward(). Grad ops that exist already do not heed a flag."""
_COUNTED = "# Ops are counted as in this file. Exporting may have left out some of yours."
_FINDER = """def ops_of(block, kind):
    return [op for op in block.ops if op.name() == kind]
"""
_NAMED_BY = {"builtin.parameter": "parameter_name", "pd_op.data": "name", "pd_op.feed": "name"}
_FETCHES = ("pd_op.fetch", "builtin.shadow_output")


def named(var: Variable) -> str:
    block = f"block({var.block.idx})" if var.block.idx else "global_block()"
    return f"program.{block}.var({var.name!r})"


def code_by_name(changes: Sequence[FlagChange]) -> str:
    def lines(change: FlagChange) -> str:
        var, stop = change.var, change.stop
        if var.is_parameter:  # append_backward asks for both
            return f"{named(var)}.stop_gradient = {stop}\n{named(var)}.trainable = {not stop}"
        return f"{where(var, change.op)}\n{named(var)}.stop_gradient = {stop}"

    code = one_by_one(changes, lines)
    return code if _only_comments(code) else f"{_WHEN}\n{code}"


def code_by_op(changes: Sequence[FlagChange]) -> str:
    """Paddle 3's values have no names, so each is found through its op."""
    program = changes[0].var.block.program
    code = one_by_one(changes, _Places(program).lines)
    if _only_comments(code):
        return code
    return "\n".join([_WHEN, *([_COUNTED] if program.fetches else []), _FINDER, code])


def _only_comments(code: str) -> bool:
    return all(line.startswith("#") for line in code.splitlines())


class _Places:
    """Ops are counted among those of their type: minimize() puts the optimizer's state before all the others."""

    def __init__(self, program: Program) -> None:
        self.numbers: dict[Operator, int] = {}
        self.makers: dict[str, Operator] = {}
        self.owners: dict[int, Operator] = {}
        self.loops: dict[str, list[Variable]] = {}  # the loop variables that start from each value
        counts = Counter[tuple[int, str]]()
        for op in program.all_ops():
            self.numbers[op] = counts[op.block.idx, op.type]
            counts[op.block.idx, op.type] += 1
            self.makers.update(dict.fromkeys(op.output_names, op))
            for idx in op.blocks:
                self.owners[idx], body = op, program.blocks[idx]
                for start, arg in zip(op.inputs.get("inputs", ()), body.args, strict=False):
                    self.loops.setdefault(start, []).append(body.var(arg))

    def lines(self, change: FlagChange) -> str:
        var, stop = change.var, change.stop
        op = self.makers.get(var.name)
        if op and op.type in _FETCHES and op.input_names:  # only the file has it
            var = op.block.var(op.input_names[0])
        # A file does not store the flags of loop variables, so they are never among the inherited ones.
        variables = [var]
        for each in variables:
            variables += [] if stop else [arg for arg in self.loops.get(each.name, ()) if arg not in variables]
        return "\n".join(self._set(each, stop) for each in variables)

    def _set(self, var: Variable, stop: bool) -> str:
        op = self.makers.get(var.name)
        if op is None:
            if var.name not in var.block.args:
                return where(var, None)
            return f"{self._block(var.block)}.args()[{var.block.args.index(var.name)}].stop_gradient = {stop}"
        if op.type in _NAMED_BY:  # several ops may load the same weight
            key = _NAMED_BY[op.type]
            return (
                f"for op in ops_of({self._block(op.block)}, {op.type!r}):\n"
                f"    if op.attrs()[{key!r}] == {op.attrs.get(key)!r}:\n"
                f"        op.result(0).stop_gradient = {stop}"
            ) + (f"\n        op.result(0).trainable = {not stop}" if var.is_parameter else "")
        results = [name for names in op.outputs.values() for name in names or [""]]  # an absent one keeps its place
        return f"{self._op(op)}.result({results.index(var.name)}).stop_gradient = {stop}  {comment(var.name)}"

    def _op(self, op: Operator) -> str:
        return f"ops_of({self._block(op.block)}, {op.type!r})[{self.numbers[op]}]"

    def _block(self, block: Block) -> str:
        owner = self.owners.get(block.idx)
        if owner is None:
            return "program.global_block()"
        return f"[*{self._op(owner)}.blocks()][{owner.blocks.index(block.idx)}]"
