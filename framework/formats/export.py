"""The Paddle file that a program was read from, with the program's current stop_gradient flags.

Reading an inference export clears flags that look like a side effect of exporting. When the user's own flags would
look like that, the file also gets a mark which says that they are deliberate, in a field that Paddle ignores.
"""

from __future__ import annotations

import json
from typing import Any

from framework.formats import frozen_weights, pir, programdesc
from framework.formats.errors import reading
from framework.formats.parameters import Stored, settle_parameters
from framework.formats.training_ops import training_ops
from framework.ir import FormatError, Operator, Origin, Program, Variable, forward_var_name, words
from framework.ir.dialect import FlagChange
from framework.ir.dtypes import carries_gradient

_FETCH_OPS = ("fetch", "pd_op.fetch")
# Paddle 3's paddle.static.load fills only the weights that a startup program has made, and a file comes without one.
_PIR_WEIGHTS = (
    "for name, array in paddle.static.load_program_state(prefix).items(): "
    "paddle.static.global_scope().var(name).get_tensor().set(array, executor.place)"
)


def to_paddle(program: Program) -> tuple[str, bytes]:
    """A file name and content that Paddle loads as `how_to_load` says. Ops added since it was read are not in it."""
    origin = _origin(program)
    write = _pir if origin.format == pir.FORMAT else _programdesc
    with reading(origin.file_name, "Paddle program"):
        stale = _stale_ops(program, origin)
        content = write(program, origin.content, stale, deliberate=False)
        reread, stored = _read(origin, content)
        written = [var.stop_gradient for var in reread.list_vars()]
        settle_parameters(reread, stored)
        if written != [var.stop_gradient for var in reread.list_vars()]:
            content = write(program, origin.content, stale, deliberate=True)
    return origin.file_name, content


def how_to_load(program: Program) -> str:
    """What to do with the file of `to_paddle`, as plain text, and after a blank line perhaps code to run."""
    origin = _origin(program)
    with reading(origin.file_name, "Paddle program"):
        stale = _stale_ops(program, origin)
    if _is_export(program):
        text = "Put it in place of the original, beside the same weights, and use paddle.static.load_inference_model."
        if origin.format == programdesc.FORMAT:
            text += " paddle.jit.load does not take frozen weights from this file."
        if any(op.blocks and op.attrs.get("is_test") for op in program.all_ops()):
            text += " Its loop was exported for inference, and Paddle cannot train through it."
    else:
        weights = _PIR_WEIGHTS if origin.format == pir.FORMAT else "paddle.static.load(program, prefix, executor)"
        text = f"In static mode, load it with: program = paddle.load(file). Load the original weights with: {weights}."
    if stale:
        text += (
            " Its grad and optimizer ops were built for the old flags and are left out, so it does not train until you "
            f"call minimize() on the loss{_where_the_loss_is(origin, stale)} and run the new startup program. "
            "The optimizer's state starts afresh."
        )
    if program.without_grad_maker:
        types = words.listing(sorted(program.without_grad_maker))
        text += f" The what-if is not in the file: Paddle keeps whatever grad maker it has for {types}."
    loop_variables = [block.var(name) for block in program.blocks for name in block.args]
    if cleared := [var for var in loop_variables if carries_gradient(var.dtype) and not var.stop_gradient]:
        code = program.dialect.wording.code([FlagChange(var, None, False) for var in cleared])
        text += f" Paddle 3 stops every loop variable as it loads a file, so run these lines then.\n\n{code}"
    return text


def _origin(program: Program) -> Origin:
    origin = program.origin
    if origin is None or origin.format not in (pir.FORMAT, programdesc.FORMAT):
        raise FormatError("This program is not from a Paddle file, so there is none to write. Save a .stopgrad file.")
    if not program.dialect.files_store_flags:
        raise FormatError(
            "Paddle 1.x files have no place for stop_gradient. Set var.stop_gradient in your code after loading, "
            "or save a .stopgrad file."
        )
    for var in program.list_vars():
        if var.stopped_by and not var.stop_gradient:
            raise FormatError(
                f"'{var.name}' comes from a {var.stopped_by.how}, which no flag in a Paddle file can undo. "
                "Remove it in your code, or save a .stopgrad file."
            )
    return origin


def _read(origin: Origin, content: bytes) -> tuple[Program, Stored]:
    if origin.format == pir.FORMAT:
        return pir.read_pir(content.decode(), origin.file_name)
    return programdesc.read_programdesc(content, origin.file_name)


def _is_export(program: Program) -> bool:
    return any(op.type in _FETCH_OPS for op in program.global_block().ops)


def _stale_ops(program: Program, origin: Origin) -> list[Operator]:
    """The file's own training ops, if a flag has changed since Paddle built them. They would not heed it."""
    if all(op.role == "forward" for op in program.all_ops()):
        return []
    original, stored = _read(origin, origin.content)
    settle_parameters(original, stored)
    pairs = zip(original.blocks, program.blocks, strict=False)
    flags = ((var, new.vars.get(name, var)) for old, new in pairs for name, var in old.vars.items())
    return training_ops(original) if any(_flag(then) != _flag(now) for then, now in flags) else []


def _where_the_loss_is(origin: Origin, stale: list[Operator]) -> str:
    block, gone = stale[0].block, {*stale}
    loss = block.program.loss
    if loss is None:
        return ""
    if origin.format == programdesc.FORMAT:
        return f", program.global_block().var({loss!r}),"
    kept = [op for op in block.ops if op not in gone]
    return "".join(
        f", the result of program.global_block().ops[{index}],"
        for index, op in enumerate(kept)
        if loss in op.output_names
    )


def _programdesc(program: Program, content: bytes, stale: list[Operator], deliberate: bool) -> bytes:
    desc = programdesc.parse(content)
    frozen_weights.unwrap(desc)
    if stale:
        _leave_out(desc, stale)
    flagless = not any(var.HasField("stop_gradient") for block in desc.blocks for var in block.vars)
    is_export, frozen = _is_export(program), []
    for block, block_desc in zip(program.blocks, desc.blocks, strict=False):
        for var_desc in block_desc.vars:
            var = block.vars.get(var_desc.name)
            if var is None:
                continue
            if var_desc.stop_gradient != var.stop_gradient or flagless:
                var_desc.stop_gradient = var.stop_gradient
            if var_desc.is_parameter or var_desc.is_frozen_parameter or var.is_parameter:
                frozen_weights.mark(var_desc, is_export)
                frozen += [var.name] if var.stop_gradient and not is_export else []
    trains = any(forward_var_name(var.name) for var in desc.blocks[0].vars)
    if stale or not trains:  # grad ops that stay were built with these weights frozen
        frozen_weights.wrap(desc, frozen)
    if deliberate:
        desc.flags_are_deliberate = True
    return desc.SerializeToString()


def _leave_out(desc: Any, stale: list[Operator]) -> None:
    """With the blocks that only they run, and the variables that only they use, such as the optimizer's state."""
    program, gone = stale[0].block.program, {*stale}
    kept = [op for op in program.global_block().ops if op not in gone]
    running = {0}
    for op in kept:
        kept += [inner for idx in op.blocks if idx not in running for inner in program.blocks[idx].ops]
        running.update(op.blocks)
    used = {name for op in kept for name in (*op.input_names, *op.output_names)}
    unused = {name for op in program.all_ops() for name in (*op.input_names, *op.output_names)} - used
    unused -= {var.name for var in program.all_parameters()}
    del desc.blocks[max(running) + 1 :]
    for block, block_desc in zip(program.blocks, desc.blocks, strict=False):
        for index in reversed(range(len(block.ops))):
            if block.ops[index] in gone or block.idx not in running:
                del block_desc.ops[index]
        for index in reversed(range(len(block_desc.vars))):
            if block_desc.vars[index].name in unused:
                del block_desc.vars[index]


def _pir(program: Program, content: bytes, stale: list[Operator], deliberate: bool) -> bytes:
    document = pir.parse(content.decode())
    reader = pir.Reader(document)
    current = {var.name: var for var in program.list_vars()}
    for node in pir.op_nodes(document):
        originals = [reader.values.get(result["%"]) for result in pir.results_of(node)]
        stops = [_flag(current.get(var.name, var)) if var else None for var in originals]
        if not reader.stored.flags or stops != [var and _flag(var) for var in originals]:
            _set_flags(node, stops)
    top, gone = document["program"]["regions"][0]["blocks"][0], {op.index for op in stale}
    top["ops"] = [node for index, node in enumerate(top["ops"]) if index not in gone]
    document["base_code"]["trainable"] = True  # without it Paddle skips the flags
    if deliberate:
        document["base_code"][pir.DELIBERATE] = True
    return json.dumps(document, separators=(",", ":"), ensure_ascii=False).encode()


def _flag(var: Variable) -> bool:
    return bool(var.stop_gradient)


def _set_flags(node: dict[str, Any], stops: list[bool | None]) -> None:
    if node["#"] == "p":
        node["OA"] = [node.get("OA", [1])[0], int(bool(stops[0])), int(not stops[0])]
        return
    attrs = node.setdefault("OA", [])
    if stops:
        flags = {"#": "0.a_array", "D": [{"#": "0.a_bool", "D": stop is not False} for stop in stops]}
        attrs[:] = [*(attr for attr in attrs if attr["N"] != "stop_gradient"), {"AT": flags, "N": "stop_gradient"}]
