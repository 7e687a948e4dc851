"""What a class is told about a program. It stands in comments at the end of the text; see docs/lessons.md."""

from __future__ import annotations

import re
from dataclasses import dataclass

PANELS = ("Findings", "Variables", "Numbers", "Step", "Train", "Memory", "Edit")
GROUPS = ("Lesson", "Error", "File", "Run")
HEADING = re.compile(rf"^# (?:({'|'.join(GROUPS)}) (\d+)|Title):(.*)$", re.MULTILINE)
_FIELD = re.compile(
    rf"# {{0,2}}(?:Question:(?P<question>.*)|Answer:(?P<answer>.*)|Panel: (?P<panel>{'|'.join(PANELS)})"
    r"|Learning rate: (?P<rate>\d*\.?\d+(?:e[-+]?\d\d?)?))"
)


@dataclass(frozen=True)
class Notes:
    """`panel` is where the program opens, and `learning_rate` Train's first value."""

    title: str = ""
    question: str = ""
    answer: str = ""
    panel: str = PANELS[0]
    learning_rate: float = 0.1

    def as_comments(self) -> str:
        told = {"Title": self.title, "Question": self.question, "Answer": self.answer}
        fields = {key: paragraphs(text) for key, text in told.items()}
        fields |= {"Panel": self.panel} if self.panel != Notes.panel else {}
        fields |= {"Learning rate": str(self.learning_rate)} if self.learning_rate != Notes.learning_rate else {}
        lines = (f"# {key}: {text}".rstrip().replace("\n", "\n#\n#   ") for key, text in fields.items())
        return "\n".join(lines) + "\n"


def paragraphs(text: str) -> str:
    """One line each, which is all that comments keep."""
    return "\n".join(" ".join(words) for line in text.replace("\0", "").splitlines() if (words := line.split()))


def with_notes(code: str, notes: Notes) -> str:
    return f"{code.rstrip()}\n\n{notes.as_comments()}"


def split_notes(text: str) -> tuple[str, Notes | None]:
    """The program alone, so that an editor gives no answer away, and the notes if it ends in some."""
    heading = next(reversed([*HEADING.finditer(text)]), None)
    lines = [line.strip() for line in text[heading.end() :].split("\n") if line.strip()] if heading else []
    if heading is None or not all(line.startswith("#") for line in lines):
        return text, None
    fields, key = {"question": "", "answer": ""}, "question"
    for line in lines:
        if (field := _FIELD.fullmatch(line)) and field.lastgroup:
            fields[field.lastgroup] = field[field.lastgroup]
            key = field.lastgroup if field.lastgroup in ("question", "answer") else key
        else:
            fields[key] += f" {line[1:]}" if line[1:] else "\n"
    title, question, answer = map(paragraphs, (heading[3], fields["question"], fields["answer"]))
    rate = float(fields.get("rate", Notes.learning_rate))
    notes = Notes(title, question, answer, fields.get("panel", Notes.panel), rate)
    return text[: heading.start()].rstrip() + "\n", notes
