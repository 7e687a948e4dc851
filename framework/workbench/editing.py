"""Open a program in the text form, follow its text as it is edited, and write it out again."""

from __future__ import annotations

import ast
import json
from collections import Counter
from dataclasses import replace

from framework.dialects.comments import comment
from framework.formats.text import read_text
from framework.ir import EnforceNotMet, InvalidArgumentError, words
from framework.teaching.notes import with_notes
from framework.workbench.bench import Workbench
from framework.workbench.original import same_array
from framework.workbench.state import Mistake, Version
from framework.workbench.statements import Renaming

STARTER = 'x = data(shape=[4, 8], init="normal")\nw = parameter(shape=[8, 2])\nloss = mean(square(x @ w))\n'
EDITED = "Edited the text."
LARGE_CUT = 40  # characters. Taking out more at once is a step of its own, so that Undo brings just that back
LONGEST_NOTE = 5000


def open_text(text: str, name: str = "program.sg") -> Workbench:
    """A program that the visitor writes, or was sent. Unlike an upload, it may go into a link."""
    return Workbench(read_text(text, name), name, is_upload=False)


def edit(bench: Workbench, text: str, caret: int | None = None, typist: str = "editor") -> None:
    """Typing goes into one step of the history, until the visitor does something else."""
    now = bench.version
    if now.text is None or text == bench.typed:
        return
    goes_on = bench.typist == typist and len(text) > len(bench.typed) - LARGE_CUT
    try:
        if text == now.text:
            bench.step_to(replace(now, draft=None), EDITED, goes_on)
        else:
            program = bench.original.read(text)
            version = Renaming(bench.program, now.text, program, text, caret).carry(now)
            # A value that the text changes replaces one from a file.
            old, new = bench.own_values.arrays, program.values
            given = {n: v for n, v in now.given.items() if n not in new or same_array(old.get(n), new[n])}
            program.without_grad_maker = {*now.without_grad_maker}
            bench.step_to(replace(version, text=text, draft=None, given=given), EDITED, goes_on, program)
    except EnforceNotMet as error:
        bench.step_to(replace(now, draft=Mistake(text, getattr(error, "line", None), error.message)), EDITED, goes_on)
    bench.typist = typist


def discard_edits(bench: Workbench) -> None:
    bench.typist = ""
    edit(bench, bench.original.version.text or "")
    bench.name_last_step("Discarded the edits.")


def write_toggles(bench: Workbench) -> None:
    """Make the toggles part of the text."""
    bench.typist = ""
    edit(bench, text_with_toggles(bench))
    bench.name_last_step("Wrote the toggles into the text.")


def set_note(bench: Workbench, which: str, text: str, typist: str = "editor") -> None:
    """`which` is title, question or answer."""
    if len(text) > LONGEST_NOTE:
        raise InvalidArgumentError(f"The {which} may have {LONGEST_NOTE:,} characters, and this has {len(text):,}.")
    notes, typist = bench.version.notes, f"{which} {typist}"
    goes_on = bench.typist == typist and len(text) > len(getattr(notes, which)) - LARGE_CUT
    version = replace(bench.version, notes=replace(notes, **{which: text}))  # type: ignore[arg-type]
    bench.step_to(version, f"Changed the {which}.", goes_on)
    bench.typist = typist


def toggle_lines(bench: Workbench) -> list[str]:
    """The statements that, at the end of the text, do what the toggles do."""
    if not bench.version.flags:
        return []
    tree = ast.parse(next(iter(bench.program.sources.values())))
    assigned = Counter(n.id for n in ast.walk(tree) if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store))
    variables, written = bench.program.global_block().vars, bench.program.flag_statements or {}

    def spelled(name: str, stopped: bool) -> str:
        is_its_name = assigned[name] == 1 and f"{name}#2" not in variables
        may_make_a_leaf = not (stopped or name in written)  # as it does in Paddle
        return name if is_its_name and not may_make_a_leaf else f"variable({json.dumps(name, ensure_ascii=False)})"

    return [f"{spelled(name, stopped)}.stop_gradient = {stopped}" for name, stopped in bench.flags().items()]


def text_with_toggles(bench: Workbench) -> str:
    lines = toggle_lines(bench)
    return "\n".join([bench.typed.rstrip(), *lines, ""]) if lines else bench.typed


def download(bench: Workbench) -> str:
    """The text form has no way to say a what-if, so a comment does."""
    text, types = text_with_toggles(bench), sorted(bench.version.without_grad_maker)
    if types:
        remark = comment(f"Not in this text: the what-if that {words.listing(types)} had no grad maker.")
        text = f"{text.rstrip()}\n{remark}\n"
    return told(text, bench.version)


def told(text: str, version: Version) -> str:
    """`text`, and the notes if there are any."""
    notes = version.notes
    return with_notes(text, notes) if notes.title or notes.question or notes.answer else text
