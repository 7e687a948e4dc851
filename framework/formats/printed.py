"""The protobuf text that `program.to_string()` prints, as it arrives in logs and bug reports."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from framework.formats import schema
from framework.ir import FormatError

START = re.compile(r"\bblocks\s{0,9}\{[^{}]{0,200}?\bidx: ?0\b")

_LINE = re.compile(r'(\w+):? ?\{|\}|(\w+): ?("(?:[^"\\]|\\.)*+"|[-+\w.]+)')
_TOKEN = re.compile(rf"(?<!\w)(?:{_LINE.pattern})|\}}")
_MANGLED = re.compile(r'(?:dims|ints|longs|floats|bools|[ifbl]|data_type|block_idx): |(?:s|arguments|parameter): "')
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_TOP_LEVEL = ("blocks", "version", "op_version_map", "op_compatible_map")
# Paddle 3 renamed these; the numbers in binary files stayed.
_OLD_NAMES = {
    "dense_tensor": "lod_tensor", "legacy_lod_level": "lod_level", "DENSE_TENSOR": "LOD_TENSOR",
    "DENSE_TENSOR_ARRAY": "LOD_TENSOR_ARRAY",
}  # fmt: skip


def to_binary(text: str) -> tuple[bytes, list[str]]:
    """The ProgramDesc that a text holds, and notes on what was left out of it."""
    text = _COLOUR.sub("", text).replace("\xa0", " ")
    starts = [match.start() for match in START.finditer(text)]
    ends = [*starts[1:], len(text)]
    # One printed twice is still one program.
    printed = {
        _clean(text[start:end], indent=start - text.rfind("\n", max(start - 200, 0), start) - 1)
        for start, end in zip(starts, ends, strict=True)
    }
    programs = [_parse(one) for one in sorted(printed)]
    main = [desc for desc in programs if len(programs) == 1 or not _only_initialises(desc)]
    if len(main) != 1:
        raise FormatError(f"This text holds {len(programs)} printed programs. Keep only the one to open.")
    notes = ["The startup program that the text also holds was left out."] if len(programs) > 1 else []
    return main[0].SerializeToString(), notes


def _fields(text: str, indent: int) -> Iterator[re.Match[str]]:
    """Field lines only: log lines may lie between them, and each may carry a logger's or a quote's prefix."""
    lines = text.split("\n")
    if "idx" in lines[0]:  # pasted where line breaks are lost
        yield from _TOKEN.finditer(text)
        return
    second = next(line for line in lines if "idx" in line)
    prefixed = not second.lstrip().startswith("idx")
    for number, line in enumerate(lines):
        line = line[indent if prefixed and number else 0 :].strip()
        # With details, Paddle puts no line break after a block's closing brace.
        for part in ("}", line[1:]) if line.startswith("}") else (line,):
            if match := _LINE.fullmatch(part):
                yield match
            elif _MANGLED.match(part):  # skipping it like a log line would change the program
                raise FormatError(f"This printed program is damaged at {part[:60]!r}. Paste it again, unchanged.")


def _clean(text: str, indent: int) -> str:
    """Plain protobuf text. Of the Python details that `with_details` adds, the two flags are kept."""
    lines: list[str] = []
    path: list[str] = []
    flag_in_python = flag_in_proto = False
    for match in _fields(text, indent):
        opened, name, value = match.groups()
        if opened and (path or opened in _TOP_LEVEL):
            path.append(opened)
            lines.append(f"{_OLD_NAMES.get(opened, opened)} {{")
        elif opened or not path:
            continue
        elif not name:
            path.pop()
            lines.append("}")
        elif name == "trainable":
            lines += ["is_parameter: true", "stop_gradient: true" if value == "False" else ""]
        else:
            if name == "stop_gradient":
                flag_in_python, flag_in_proto = flag_in_python or value.istitle(), flag_in_proto or value.islower()
            lines.append(f"{_OLD_NAMES.get(name, name)}: {_OLD_NAMES.get(value, value)}")
    if path:
        raise FormatError("This printed program is cut off: its braces do not close. Paste all of it.")
    if flag_in_python and not flag_in_proto and "op_version_map {" not in lines:
        lines.append("version { version: 1008000 }")  # otherwise its flags would pass for Paddle 2's
    return "\n".join(lines)


def _parse(text: str) -> Any:
    from google.protobuf import text_format

    try:
        desc = text_format.Merge(text, schema.messages().PrintedProgram(), allow_unknown_field=True)
    except text_format.ParseError as error:
        problem = re.sub(r"^\d+:\d+ : ", "", str(error)).rstrip(".")
        raise FormatError(f"This printed program is damaged ({problem}). Paste it again, unchanged.") from None
    if [block.idx for block in desc.blocks] != list(range(len(desc.blocks))):
        raise FormatError("This printed program lacks some of its blocks. Paste all of it.")
    return desc


def _only_initialises(desc: Any) -> bool:
    return not any(slot.arguments for block in desc.blocks for op in block.ops for slot in op.inputs)
