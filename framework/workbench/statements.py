"""Which variable of an edited text is which of the old one. Names will not do: a new line renumbers h#2 and relu.3."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from difflib import SequenceMatcher

from framework.ir import Program
from framework.workbench.state import Version, WaitingToggle

MOST_WAITING = 50
_NUMBERING = re.compile(r"[#.]\d+$")

Spot = tuple[int, str, int]  # a line's index, a name without its number, and which of that line's such variables


class Renaming:
    """`caret` is where in the new text the typing ended. It alone tells which of several equal lines came or went."""

    def __init__(self, old: Program, old_text: str, new: Program, new_text: str, caret: int | None) -> None:
        self._old, self._new = old, new
        self._old_lines, self._new_lines = (
            [line.strip() for line in text.split("\n")] for text in (old_text, new_text)
        )
        self._old_spots = _spots(old)
        self._new_names = {spot: name for name, spot in _spots(new).items()}
        below = len(self._new_lines) if caret is None else new_text[caret:].count("\n") + _starts_line(new_text, caret)
        self._kept = dict(_kept_lines(self._old_lines, self._new_lines, below))
        self._fresh = sorted({*range(len(self._new_lines))} - {*self._kept.values()})

    def carry(self, version: Version) -> Version:
        """The toggles and the loss move to the new names. A toggle whose statement is gone waits for it."""
        flags, waiting = {}, []
        for toggle in version.waiting:
            if name := self._in_fresh_line(toggle.statement, toggle.stem, toggle.place):
                flags[name] = toggle.stopped
            else:
                waiting.append(toggle)
        written, was_written = self._new.flag_statements or {}, self._old.flag_statements or {}
        for old_name, stopped in version.flags.items():
            name = self.name(old_name)
            if name is None and old_name in self._old_spots:
                line, stem, place = self._old_spots[old_name]
                waiting.append(WaitingToggle(self._old_lines[line], stem, place, stopped))
            elif name and written.get(name) in (None, was_written.get(old_name)):  # a newly written flag wins
                flags[name] = stopped
        flags = {name: stopped for name, stopped in flags.items() if self._new.var(name).stop_gradient != stopped}
        loss = version.loss and self.name(version.loss)
        return replace(version, flags=flags, waiting=tuple(waiting[-MOST_WAITING:]), loss=loss)

    def name(self, old_name: str) -> str | None:
        if old_name not in self._old_spots:
            return None
        line, stem, place = self._old_spots[old_name]
        if line in self._kept and (name := self._new_names.get((self._kept[line], stem, place))):
            return name
        return self._in_fresh_line(self._old_lines[line], stem, place) or self._in_changed_line(line, stem, place)

    def _in_fresh_line(self, statement: str, stem: str, place: int) -> str | None:
        """The same statement, moved or put back."""
        lines = (line for line in self._fresh if self._new_lines[line] == statement)
        return next(filter(None, (self._new_names.get((line, stem, place)) for line in lines)), None)

    def _in_changed_line(self, line: int, stem: str, place: int) -> str | None:
        """A new line between the same neighbours that assigns the same name, or the same expression to another."""
        above = max((new for old, new in self._kept.items() if old < line), default=-1)
        below = min((new for old, new in self._kept.items() if old > line), default=len(self._new_lines))
        gap, statement = [each for each in self._fresh if above < each < below], self._old_lines[line]
        names = {each: name for each in gap if (name := self._new_names.get((each, stem, place)))}
        if names:
            first_of_gap = max((old for old in self._kept if old < line), default=-1) + 1
            return names[min(names, key=lambda each: abs((each - above - 1) - (line - first_of_gap)))]
        target, _, expression = (part.strip() for part in statement.partition("="))
        for each in gap if target == stem else ():
            new_target, _, new_expression = (part.strip() for part in self._new_lines[each].partition("="))
            if new_expression == expression:
                return self._new_names.get((each, new_target, place))
        return None


def _spots(program: Program) -> dict[str, Spot]:
    block, seen, spots = program.global_block(), Counter[tuple[int, str]](), {}
    writers = {name: op for op in reversed(block.ops) for name in op.output_names}
    for name, var in block.vars.items():
        if source := var.source or (writers[name].source if name in writers else None):
            key = source.line - 1, _NUMBERING.sub("", name)
            spots[name] = *key, seen[key]
            seen[key] += 1
    return spots


def _starts_line(text: str, position: int) -> bool:
    return position == 0 or text[position - 1 : position] == "\n"


def _kept_lines(old: Sequence[str], new: Sequence[str], below_caret: int) -> Iterator[tuple[int, int]]:
    """Each unchanged line's old and new index."""
    shorter, tail, head = min(len(old), len(new)), 0, 0
    while tail < min(shorter, below_caret) and old[-1 - tail] == new[-1 - tail]:
        tail += 1
        yield len(old) - tail, len(new) - tail
    while head < shorter - tail and old[head] == new[head]:
        yield head, head
        head += 1
    between = SequenceMatcher(None, old[head : len(old) - tail], new[head : len(new) - tail])
    for start, new_start, size in between.get_matching_blocks():
        yield from ((head + start + each, head + new_start + each) for each in range(size))
