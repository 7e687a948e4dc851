"""A program as it came, from which each version of it is built."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from framework.diagnostics.run_judge import at_first_finding
from framework.formats.errors import reading
from framework.formats.run_graph import run_program
from framework.formats.text import read_text
from framework.ir import EnforceNotMet, Program
from framework.teaching.notes import Notes, split_notes
from framework.workbench.state import GivenValue, Version


class OwnValues(NamedTuple):
    """The values that a file or a text gives, and which of them are drawn at random."""

    arrays: dict[str, Any]
    random: set[str]

    @classmethod
    def of(cls, program: Program) -> OwnValues:
        return cls(program.values, program.random_values)


class Original:
    """`version` is what a saved form says was done to it already. The first version is shown on `program` itself."""

    def __init__(self, program: Program, notes: Notes | None = None) -> None:
        self.run = program.run
        program = at_first_finding(program)
        self.program, self.values = program, OwnValues.of(program)
        text, given = None, {}
        if program.dialect.hand_written and len(program.sources) == 1:
            text, in_text = split_notes(next(iter(program.sources.values())))
            notes = in_text or notes
            if program.flag_statements is None:  # a saved form, which may hold any text
                with suppress(EnforceNotMet):
                    given = self._beyond(self.read(text))
        self.version = Version(
            text,
            notes=notes or Notes(learning_rate=0.01),
            flags=program.toggles(),
            without_grad_maker=frozenset(program.without_grad_maker),
            given=given,
            moment=program.run_moment,
        )

    def read(self, text: str) -> Program:
        return read_text(text, next(iter(self.program.sources)))

    def build(self, version: Version) -> Program:
        """With no toggles and no given values."""
        if version.text is not None and version.text != self.version.text:
            program = self.read(version.text)
        elif version.moment:
            with reading("the run", "run"):
                program = run_program(self.run, version.moment)
        else:
            program = self.program.clone()
            program.values, program.random_values = self.values
        program.without_grad_maker = {*version.without_grad_maker}
        return program

    def _beyond(self, written: Program) -> dict[str, GivenValue]:
        """The flags that the text does not say become toggles, and its values given ones, so both outlive an edit."""
        program, given = self.program, {}
        program.flag_statements = written.flag_statements
        for name, var in program.global_block().vars.items():
            if name not in written.global_block().vars:
                continue
            var.flag_in_file = written.var(name).stop_gradient
            if name in program.values and not same_array(program.values[name], written.values.get(name)):
                given[name] = GivenValue(program.values[name], (var.shape, var.dtype), name in program.random_values)
        rest = {name: array for name, array in program.values.items() if name not in given}
        self.values = OwnValues(written.values | rest, program.random_values - {*given} | written.random_values)
        return given


def set_toggles(program: Program, flags: Mapping[str, bool]) -> None:
    """Exactly these: every other flag goes back to the file's."""
    for var in program.list_vars():
        if var.name in flags:
            var.toggle_to(flags[var.name])
        elif var.flag_in_file is not None:
            var.toggle_to(var.flag_in_file)


def set_values(program: Program, own: OwnValues, given: Mapping[str, GivenValue]) -> None:
    """A made-up value gives way to one of the program's own."""
    variables = program.global_block().vars
    holding = {
        name: value
        for name, value in given.items()
        if name in variables
        and value.declared == (variables[name].shape, variables[name].dtype)
        and not (value.is_random and name in own.arrays)
    }
    # New objects, since a cancelled job may still be reading the old ones.
    program.values = own.arrays | {name: value.array for name, value in holding.items()}
    program.random_values = own.random - {*holding} | {name for name in holding if holding[name].is_random}


def same_array(one: Any, other: Any) -> bool:
    return one is other or (one is not None and other is not None and np.array_equal(one, other))
