"""A report as SARIF 2.1.0, for code-scanning services."""

from __future__ import annotations

from pathlib import PurePosixPath
from typing import Any
from urllib.parse import quote

from framework.diagnostics.diagnostic import Diagnostic
from framework.diagnostics.report import Report
from framework.diagnostics.rule import rules
from framework.diagnostics.text import fix_options
from framework.patching.patch import Patch


def to_sarif(report: Report, file: str) -> dict[str, Any]:
    """`file` is the program's, where a finding is placed when it has no source line."""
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
    results = [_result(each, file) for each in report.diagnostics]
    results += [_result(each, file) | {"suppressions": [{"kind": "external"}]} for each in report.ignored]
    skipped = [
        {"level": "note", "message": {"text": f"Not checked: {each.check} ({each.reason})"}} for each in report.skipped
    ]
    invocation = {"executionSuccessful": True, "toolExecutionNotifications": skipped}
    return {
        "$schema": "https://json.schemastore.org/sarif-2.1.0.json",
        "version": "2.1.0",
        "runs": [{"tool": {"driver": driver}, "invocations": [invocation], "results": results}],
    }


def _result(diagnostic: Diagnostic, file: str) -> dict[str, Any]:
    source, fix = diagnostic.source, diagnostic.fix
    physical = _physical(source.file, source.line) if source else _physical(file, 0)
    location: dict[str, Any] = {"physicalLocation": physical}
    if diagnostic.op:
        location["logicalLocations"] = [{"name": diagnostic.op.type, "fullyQualifiedName": str(diagnostic.op)}]
    repair = f"Fix: {fix_options(fix)} ({fix.effect})" if fix else ""
    text = "\n".join(filter(None, [diagnostic.message, diagnostic.detail, repair, diagnostic.help]))
    related = [
        {"id": number, "physicalLocation": _physical(each.file, each.line), "message": {"text": each.label}}
        for number, each in enumerate(diagnostic.related)
    ]
    return {
        "ruleId": diagnostic.code,
        "ruleIndex": [*rules()].index(diagnostic.code),
        "level": diagnostic.severity,
        "message": {"text": _plain(text)},
        "locations": [location],
        "properties": {"parameters": diagnostic.parameters, "vars": diagnostic.vars}
        | ({"harmfulFix": fix.harmful} if fix else {}),
    } | {key: held for key, held in (("relatedLocations", related), ("fixes", _fixes(diagnostic.patch))) if held}


def _fixes(patch: Patch | None) -> list[dict[str, Any]]:
    if patch is None:
        return []
    changes: dict[str, list[dict[str, Any]]] = {}
    for each in patch.edits:
        region = {"startLine": each.start, "startColumn": 1, "endLine": each.end, "endColumn": 1}
        changes.setdefault(each.file, []).append({"deletedRegion": region, "insertedContent": {"text": each.text}})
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


def _physical(file: str, line: int) -> dict[str, Any]:
    return {"artifactLocation": {"uri": _uri(file)}} | ({"region": {"startLine": line}} if line > 0 else {})


def _uri(file: str) -> str:
    path = PurePosixPath(file.replace("\\", "/"))
    return ("file://" if path.is_absolute() else "") + quote(str(path), errors="replace")
