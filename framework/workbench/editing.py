"""Open a program in the text form, and follow its text as it is edited."""

from __future__ import annotations

from framework.formats.text import read_text
from framework.ir import EnforceNotMet, Program
from framework.workbench.bench import Workbench


def open_text(text: str, name: str) -> Workbench:
    return Workbench(read_text(text, name), name)


def edit(bench: Workbench, text: str | None) -> None:
    if not isinstance(text, str):
        return
    bench.draft, bench.mistake = None, None
    if text == bench.code:
        return
    try:
        program = read_text(text, next(iter(bench.program.sources)))
        _carry_over(bench, program)
        bench.replace(program)
    except EnforceNotMet as error:
        bench.draft, bench.mistake = text, error
    else:
        bench.edited = bench.lesson is None or text != bench.lesson.code


def _carry_over(bench: Workbench, edited: Program) -> None:
    """What the text does not say outlives an edit: uploaded and made-up values, and the flags of a saved form."""
    old = bench.program
    edited.without_grad_maker = {*old.without_grad_maker}
    try:
        as_written = read_text(bench.code or "", next(iter(old.sources)))
    except EnforceNotMet:  # a saved form may hold any text
        return
    blocks = [each.global_block() for each in (old, as_written, edited)]
    for name in blocks[0].vars.keys() & blocks[1].vars.keys() & blocks[2].vars.keys():
        was, written, var = (block.vars[name] for block in blocks)
        if (was in bench.as_opened) != written.stop_gradient:
            var.stop_gradient = was in bench.as_opened
        is_random = name in old.random_values
        # The text's own value gives way only to a real one, and only if it was drawn at random.
        is_given = all(
            name not in each.values or (name in each.random_values and not is_random) for each in (as_written, edited)
        )
        if name in old.values and is_given and (var.shape, var.dtype) == (was.shape, was.dtype):
            edited.values[name] = old.values[name]
            edited.random_values = edited.random_values | {name} if is_random else edited.random_values - {name}
