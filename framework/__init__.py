"""stopgrad: a debugger for gradients. The names here are the public interface; see docs/api.md."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from framework import dialects as dialects  # a program finds its dialect by name, among those that are imported
from framework.backward.append import append_backward, gradients
from framework.diagnostics import Diagnostic, Report, Thresholds, diagnose, why
from framework.ir import (
    Block,
    EnforceNotMet,
    FormatError,
    GradOpMakerNotRegistered,
    InvalidArgumentError,
    NotFoundError,
    Operator,
    Program,
    ResourceExhaustedError,
    UnimplementedError,
    Variable,
    grad_var_name,
    program_guard,
)
from framework.ops.grad_maker import get_grad_op_desc
from framework.runtime.executor import Executor, Scope
from framework.runtime.optimizers import SGD, Adam
from framework.runtime.places import CPUPlace, CUDAPlace

if TYPE_CHECKING:
    from framework import formats as formats
    from framework import layers, testing
    from framework.formats import load, save
    from framework.tracing import capture
    from framework.watching import watch

# Imported at first use: `capture` needs torch, and the readers need protobuf and numpy.
_LAZY = {"load": "formats", "save": "formats", "capture": "tracing", "watch": "watching"}

__all__ = [
    "SGD", "Adam", "Block", "CPUPlace", "CUDAPlace", "Diagnostic", "EnforceNotMet", "Executor", "FormatError",
    "GradOpMakerNotRegistered", "InvalidArgumentError", "NotFoundError", "Operator", "Program", "Report",
    "ResourceExhaustedError", "Scope", "Thresholds", "UnimplementedError", "Variable", "append_backward", "capture",
    "diagnose", "get_grad_op_desc", "grad_var_name", "gradients", "layers", "load", "program_guard", "save", "testing",
    "watch", "why",
]  # fmt: skip


def _in_a_notebook(shown: Program | Report) -> str:
    from framework.view import notebook_html

    return notebook_html(shown)


# Set here, at the top of the import order, so that neither class has to know how it is drawn.
Program._repr_html_ = Report._repr_html_ = _in_a_notebook  # type: ignore[attr-defined]


def __getattr__(name: str) -> Any:
    if name in _LAZY:
        return getattr(importlib.import_module(f"framework.{_LAZY[name]}"), name)
    if name in ("formats", "layers", "testing"):
        return importlib.import_module(f"framework.{name}")
    raise AttributeError(f"module 'framework' has no attribute '{name}'")
