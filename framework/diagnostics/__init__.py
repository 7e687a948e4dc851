"""Why a parameter gets no gradient, or a bad one. One module a rule; findings and reports are data."""

from framework.diagnostics.diagnostic import Diagnostic, Thresholds
from framework.diagnostics.engine import diagnose
from framework.diagnostics.paths import why
from framework.diagnostics.report import Report

__all__ = ["Diagnostic", "Report", "Thresholds", "diagnose", "why"]
