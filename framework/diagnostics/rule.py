"""What a rule is. Each module of `framework.diagnostics.rules` declares one."""

from __future__ import annotations

import fnmatch
import importlib
import pkgutil
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from textwrap import dedent
from typing import Any

from framework.diagnostics.analysis import Analysis, CutOff
from framework.diagnostics.cuts import Cut, CutKind, frontier
from framework.diagnostics.diagnostic import Diagnostic, Severity
from framework.diagnostics.merging import line_of
from framework.diagnostics.repair import reopen
from framework.ir import EnforceNotMet, InvalidArgumentError, Operator, OpRef, Source, Variable, words
from framework.patching.remedies.cuts import Reconnect

Check = Callable[[Analysis], Iterable[Diagnostic]]


@dataclass(frozen=True)
class Rule:
    """`example` is a program in the text form that gets this finding, or PyTorch code if `example_is_torch`."""

    code: str
    severity: Severity
    summary: str
    example: str
    paddle: str  # the usual cure there
    pytorch: str
    needs_loss: bool = True
    needs_numbers: bool = False
    example_is_torch: bool = False
    runs_only: bool = False  # one step cannot show it

    def finding(self, message: str, op: Operator | None = None, **fields: Any) -> Diagnostic:
        source = fields.pop("source", op and op.source)
        line = source and Source(source.file, source.line, source.code)  # the callers stay with the op
        message = re.sub("^all ", "All ", message)
        return Diagnostic(self.code, self.severity, message, op=OpRef.of(op) if op else None, source=line, **fields)

    @property
    def example_code(self) -> str:
        return dedent(self.example).strip()


@cache
def rules() -> Mapping[str, tuple[Rule, Check]]:
    """Every rule and its `check`, by code: errors first."""
    package = importlib.import_module("framework.diagnostics.rules")
    modules = [importlib.import_module(f"{package.__name__}.{m.name}") for m in pkgutil.iter_modules(package.__path__)]
    modules.sort(key=lambda module: ("error", "warning", "note").index(module.RULE.severity))
    return {module.RULE.code: (module.RULE, getattr(module, "check", lambda analysis: ())) for module in modules}


def find_rule(code: str) -> Rule:
    if code not in rules():
        raise InvalidArgumentError(f"There is no diagnostic '{code}'. The codes are: {', '.join(rules())}.")
    return rules()[code][0]


def matching_codes(pattern: str) -> list[str]:
    return fnmatch.filter(rules(), pattern) or [find_rule(pattern).code]


def cut_findings(rule: Rule, analysis: Analysis, cut_off: list[CutOff], one: str, several: str) -> Iterator[Diagnostic]:
    """A finding for each cause that costs parameters. `one` and `several` finish the sentence that names them."""
    for number, group in enumerate(cut_off):
        cut, names = group.cut, group.names
        fix, advice = reopen(analysis, analysis.routes, group.cuts, _all_reached(group))
        detail = f"{cut}, and every path from {words.listing(names)} to the loss runs through it"
        causes = {each.cause for each in group.cuts}
        if (cut.kind is not CutKind.FLAG or cut.quantises) and (alike := len({each.op for each in group.cuts}) - 1):
            detail += f" or through one of {words.count(alike, 'op')} like it" if alike > 1 else " or an op like it"
        elif len(causes) > 1:
            is_repeated = len({line_of(each.op) for each in group.cuts} - {None}) == 1 and cut.op and cut.op.source
            detail += " or through one of the flags that " + (
                "the same line sets" if is_repeated else "follow it in a row, as under no_grad"
            )
        path = []
        if number < 50 and not analysis.is_trial:  # each of these costs a pass over the graph
            start = next(value for value in group.parameters if analysis.blamed_cut(value) == cut)
            path = [value.name for value in analysis.routes.path(start)]
            blockers = frontier(
                group.parameters, analysis.ancestors, analysis.stopped, start in analysis.reach.intended
            )
            if others := [*dict.fromkeys(each.value.name for each in blockers if each.cause not in causes)]:
                detail += f" or through another cut, at {words.listing(others)}"
        yield rule.finding(
            words.subject(names, one, several),
            cut.op,
            detail=detail,
            help=advice or cure(cut.value.var),
            vars=[each.value.name for each in sorted(group.cuts, key=lambda each: each.order)],
            parameters=names,
            fix=fix,
            path=path,
            remedies=reconnection(cut),
        )


def reconnection(cut: Cut) -> tuple[Reconnect, ...]:
    """For a cut that a statement made."""
    var = cut.value.var
    return (Reconnect(var.stopped_by.how, (cut.op.source if cut.op else None, var.source)),) if var.stopped_by else ()


def cure(var: Variable) -> str:
    """What to type, for a cut that a statement made."""
    return (
        var.block.program.dialect.wording.cures.get(re.sub(r"\(\w.*", "", var.stopped_by.how), "")
        if var.stopped_by
        else ""
    )


def _all_reached(group: CutOff) -> Callable[[Analysis], bool]:
    return lambda trial: trial.reach.intended.issuperset(group.parameters)


def failure_findings(rule: Rule, analysis: Analysis, kind: type[EnforceNotMet]) -> Iterator[Diagnostic]:
    """A finding for each check of an op that failed with this kind of error."""
    for error in analysis.failures:
        if isinstance(error, kind):
            op, (message, _, advice) = error.op, error.message.partition("\n")
            names = [*dict.fromkeys(op.input_names + op.output_names)] if op else []
            yield rule.finding(message, op, detail=str(op or ""), help=advice, vars=names)
