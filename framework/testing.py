"""Assertions for users' own test suites."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from framework.diagnostics import Report, diagnose
from framework.tracing import capture
from framework.tracing.own_calls import AFTER_RAISING

__all__ = ["assert_trains"]


def assert_trains(model: Any, step: Callable[[], Any], optimizer: Any = None, *, ignore: Iterable[str] = ()) -> Report:
    """Fail with the report if the step raises in backward or has an error or a warning, and else return the report.

    The arguments are those of `capture`. `ignore` accepts known findings, each as "CODE" or "CODE:NAME".
    """
    __tracebackhide__ = True  # pytest then shows the user's line
    report = diagnose(capture(model, step, optimizer)).ignoring([ignore] if isinstance(ignore, str) else ignore)
    if report.fails(strict=True) or any(each.check == AFTER_RAISING for each in report.skipped):
        raise AssertionError(f"The step does not train as it should.\n\n{report.to_text()}")
    return report
