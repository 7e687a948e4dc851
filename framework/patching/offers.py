"""From a finding's remedies to whole new files."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from framework.patching.code import Candidate, Code, Remedy


def offers(code: Code, remedies: Iterable[Remedy]) -> Iterator[tuple[Candidate, dict[str, bytes]]]:
    """Each distinct change that leaves valid Python, with the new content of the files that it touches."""
    seen: list[dict[str, bytes]] = [{}]
    for remedy in remedies:
        for candidate in remedy.candidates(code):
            if (contents := code.applied(candidate)) not in seen:
                seen.append(contents)
                yield candidate, contents
