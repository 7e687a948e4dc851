"""The Paddle file that a program was read from, with the program's current stop_gradient flags.

Reading an inference export clears flags that look like a side effect of exporting. When the user's own flags would
look like that, the file also gets a mark which says that they are deliberate, in a field that Paddle ignores.
"""

from __future__ import annotations

import json
from typing import Any

from framework.formats import pir, programdesc
from framework.formats.errors import reading
from framework.formats.parameters import settle_parameters
from framework.ir import FormatError, Program, Variable


def to_paddle(program: Program) -> tuple[str, bytes]:
    """A file name and content that Paddle loads. Only flags differ from the original; ops added since are not in it."""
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
    write = _pir if origin.format == pir.FORMAT else _programdesc
    with reading(origin.file_name, "Paddle program"):
        content = write(program, origin.content, deliberate=False)
        if origin.format == pir.FORMAT:
            reread, stored = pir.read_pir(content.decode(), origin.file_name)
        else:
            reread, stored = programdesc.read_programdesc(content, origin.file_name)
        written = [var.stop_gradient for var in reread.list_vars()]
        settle_parameters(reread, stored)
        if written != [var.stop_gradient for var in reread.list_vars()]:
            content = write(program, origin.content, deliberate=True)
    return origin.file_name, content


def _programdesc(program: Program, content: bytes, deliberate: bool) -> bytes:
    desc = programdesc.parse(content)
    flagless = not any(var.HasField("stop_gradient") for block in desc.blocks for var in block.vars)
    for block, block_desc in zip(program.blocks, desc.blocks, strict=False):
        for var_desc in block_desc.vars:
            var = block.vars.get(var_desc.name)
            if var is None or (var_desc.stop_gradient == var.stop_gradient and not flagless):
                continue
            var_desc.stop_gradient = var.stop_gradient
            # Paddle makes whatever is marked is_parameter trainable as it loads it, so a frozen one loses the mark.
            if var_desc.is_parameter or var_desc.is_frozen_parameter or (flagless and var.is_parameter):
                var_desc.is_parameter, var_desc.is_frozen_parameter = not var.stop_gradient, var.stop_gradient
    if deliberate:
        desc.flags_are_deliberate = True
    return desc.SerializeToString()


def _pir(program: Program, content: bytes, deliberate: bool) -> bytes:
    document = pir.parse(content.decode())
    reader = pir.Reader(document)
    current = {var.name: var for var in program.list_vars()}
    for node in pir.op_nodes(document):
        originals = [reader.values.get(result["%"]) for result in pir.results_of(node)]
        stops = [_flag(current.get(var.name, var)) if var else None for var in originals]
        if not reader.stored.flags or stops != [var and _flag(var) for var in originals]:
            _set_flags(node, stops)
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
