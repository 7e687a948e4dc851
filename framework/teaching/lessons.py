"""The sample programs. What a class is told about each is in comments; docs/lessons.md describes them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from framework.formats import load
from framework.formats.text import read_text
from framework.ir import FormatError, Program
from framework.resources import samples_folder
from framework.teaching.notes import GROUPS, HEADING, Notes, split_notes


@dataclass(frozen=True, kw_only=True)
class Lesson(Notes):
    """`code` is the program without its notes, so an editor gives no answer away. A Paddle file has none."""

    name: str
    path: Path
    group: str
    number: int
    code: str | None

    @property
    def label(self) -> str:
        return f"{self.group} {self.number}: {self.title}"

    @property
    def notes(self) -> Notes:
        return Notes(self.title, self.question, self.answer, self.panel, self.learning_rate)

    def program(self) -> Program:
        """A new copy each time, so that whoever toggles it is alone with it."""
        return load(self.path) if self.code is None else read_text(self.code, self.path.name)


@cache
def lessons() -> Mapping[str, Lesson]:
    """Every sample by name, in teaching order."""
    folder = samples_folder()
    found = map(read_lesson, [*folder.glob("*.sg"), *(notes.parent for notes in folder.glob("*/about.txt"))])
    return {each.name: each for each in sorted(found, key=lambda each: (GROUPS.index(each.group), each.number))}


def read_lesson(path: Path) -> Lesson:
    """A text program that ends in its notes, or a folder with a Paddle file and the notes in about.txt."""
    text = (path / "about.txt" if path.is_dir() else path).read_text(encoding="utf-8")
    heading, (code, notes) = HEADING.search(text), split_notes(text)
    if heading is None or heading[1] is None or notes is None:
        raise FormatError(f"{path.name}: This sample has no title. End it with a line such as '# Lesson 1: Title'.")
    group, number = heading[1], int(heading[2])
    return Lesson(
        name=path.stem, path=path, group=group, number=number, code=None if path.is_dir() else code, **vars(notes)
    )
