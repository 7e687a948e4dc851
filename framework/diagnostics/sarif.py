"""A report as SARIF 2.1.0, for code-scanning services."""

from __future__ import annotations

import os
import posixpath
from pathlib import PurePath, PurePosixPath, PureWindowsPath
from typing import Any
from urllib.parse import quote

from framework.diagnostics.diagnostic import Diagnostic
from framework.diagnostics.report import Report
from framework.diagnostics.rule import rules
from framework.diagnostics.text import fix_options
from framework.patching.patch import Patch


def to_sarif(report: Report, file: str) -> dict[str, Any]:
    """`file` is the program's. A finding is placed there if it has no source line in the working directory.

    GitHub wants a line and a relative path in every result, and opens an alert for a suppressed one too.
    """
    driver = {
        "name": "stopgrad",
        "rules": [
            {
                "id": rule.code,
                "shortDescription": {"text": rule.summary},
                "help": {"text": f"In Paddle: {rule.paddle}\nIn PyTorch: {rule.pytorch}"},
                "defaultConfiguration": {"level": rule.severity},
            }
            for rule, _ in rules().values()
        ],
    }
    places = _Repository(report, file)
    results = [_result(each, places) for each in report.diagnostics]
    skipped = [
        {"level": "note", "message": {"text": f"Not checked: {each.check} ({each.reason})"}} for each in report.skipped
    ]
    skipped += [
        {"level": "note", "message": {"text": _plain(f"Ignored: {each.code}: {each.message}")}}
        for each in report.ignored
    ]
    invocation = {"executionSuccessful": True, "toolExecutionNotifications": skipped}
    return {
        "$schema": "https://json.schemastore.org/sarif-2.1.0.json",
        "version": "2.1.0",
        "runs": [{"tool": {"driver": driver}, "invocations": [invocation], "results": results}],
    }


class _Repository:
    """Paths as a code-scanning service knows them: from the working directory."""

    def __init__(self, report: Report, file: str) -> None:
        program = report.program
        if os.path.isdir(file) and program and program.origin:
            file = os.path.join(file, program.origin.file_name)
        self._file = PurePath(os.path.relpath(file)).as_posix()
        self._folders = [os.getcwd(), *([program.run.ranks[0].tables.header.folder] if program and program.run else [])]

    def path(self, file: str) -> str | None:
        if file == PurePath(self._file).name:  # a text program knows only its own name
            return self._file
        path = PurePosixPath(file.replace("\\", "/"))
        folders = (PurePosixPath(each.replace("\\", "/")) for each in self._folders if each)
        ways = [str(path.relative_to(each)) for each in folders if path.is_relative_to(each)]
        if not path.is_absolute() and not PureWindowsPath(file).drive:
            ways += [str(path), posixpath.normpath(PurePosixPath(self._file).parent / path)]
        return next(filter(os.path.isfile, ways), None)

    def physical(self, file: str, line: int) -> dict[str, Any]:
        path = self.path(file) if file else None
        return {
            "artifactLocation": {"uri": _uri(path or self._file)},
            "region": {"startLine": max(line, 1) if path else 1},
        }


def _result(diagnostic: Diagnostic, places: _Repository) -> dict[str, Any]:
    source, fix = diagnostic.source, diagnostic.fix
    physical = places.physical(source.file, source.line) if source else places.physical("", 1)
    location: dict[str, Any] = {"physicalLocation": physical}
    elsewhere = f"At {source}" if source and places.path(source.file) is None else ""
    if diagnostic.op:
        location["logicalLocations"] = [{"name": diagnostic.op.type, "fullyQualifiedName": str(diagnostic.op)}]
    repair = f"Fix: {fix_options(fix)} ({fix.effect})" if fix else ""
    text = "\n".join(filter(None, [diagnostic.message, elsewhere, diagnostic.detail, repair, diagnostic.help]))
    related = [
        {"id": number, "physicalLocation": places.physical(each.file, each.line), "message": {"text": each.label}}
        for number, each in enumerate(diagnostic.related)
        if places.path(each.file)
    ]
    return {
        "ruleId": diagnostic.code,
        "ruleIndex": [*rules()].index(diagnostic.code),
        "level": diagnostic.severity,
        "message": {"text": _plain(text)},
        "locations": [location],
        "properties": {"parameters": diagnostic.parameters, "vars": diagnostic.vars}
        | ({"harmfulFix": fix.harmful} if fix else {}),
    } | {
        key: held for key, held in (("relatedLocations", related), ("fixes", _fixes(diagnostic.patch, places))) if held
    }


def _fixes(patch: Patch | None, places: _Repository) -> list[dict[str, Any]]:
    if patch is None or not all(places.path(each.file) for each in patch.edits):
        return []
    changes: dict[str, list[dict[str, Any]]] = {}
    for each in patch.edits:
        region = {"startLine": each.start, "startColumn": 1, "endLine": each.end, "endColumn": 1}
        changes.setdefault(places.path(each.file) or "", []).append(
            {"deletedRegion": region, "insertedContent": {"text": each.text}}
        )
    files = [{"artifactLocation": {"uri": _uri(file)}, "replacements": held} for file, held in changes.items()]
    return [
        {
            "description": {"text": _plain(f"{patch.title} ({patch.status})\n{patch.tried}".strip())},
            "artifactChanges": files,
        }
    ]


def _plain(text: str) -> str:
    """SARIF reads [text](target) in a message as a link."""
    return text.replace("](", "]\\(")


def _uri(path: str) -> str:
    return quote(path, errors="replace")
