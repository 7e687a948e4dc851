"""The sample programs. What a class is told about each is in comments; docs/lessons.md describes them."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from framework.formats import load
from framework.formats.text import read_text
from framework.ir import FormatError, Program
from framework.resources import samples_folder

GROUPS = ("Lesson", "Error", "File")
_TITLE = re.compile(rf"^# ({'|'.join(GROUPS)}) (\d+): (.+)$", re.MULTILINE)
_FIELD = re.compile(r"(Question|Answer|Panel|Learning rate): (.*)")


@dataclass(frozen=True)
class Lesson:
    """`code` is the program without its notes, so an editor gives no answer away. A Paddle file has none."""

    name: str
    path: Path
    group: str
    number: int
    title: str
    question: str
    answer: str
    code: str | None
    panel: str = "Findings"
    learning_rate: float = 0.1

    @property
    def label(self) -> str:
        return f"{self.group} {self.number}: {self.title}"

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
    title = _TITLE.search(text)
    if title is None:
        raise FormatError(f"{path.name}: This sample has no title. End it with a line such as '# Lesson 1: Title'.")
    fields, key = {"Question": "", "Answer": ""}, "Question"
    for line in text[title.end() :].splitlines():
        line = line.removeprefix("#").strip()
        if field := _FIELD.fullmatch(line):
            key = field[1]
            fields[key] = field[2]
        else:
            fields[key] = f"{fields[key]} {line}".strip()
    return Lesson(
        name=path.stem,
        path=path,
        group=title[1],
        number=int(title[2]),
        title=title[3],
        question=fields["Question"],
        answer=fields["Answer"],
        code=None if path.is_dir() else text[: title.start()].rstrip() + "\n",
        panel=fields.get("Panel", Lesson.panel),
        learning_rate=float(fields.get("Learning rate", Lesson.learning_rate)),
    )
