"""Programs as plain Python data. Nothing here knows any op, file format or tensor library."""

from framework.ir.errors import (
    EnforceNotMet,
    FormatError,
    GradOpMakerNotRegistered,
    InvalidArgumentError,
    NotFoundError,
    ResourceExhaustedError,
    UnimplementedError,
)
from framework.ir.names import EMPTY, forward_var_name, fresh_name, grad_var_name
from framework.ir.operator import Operator, Slots
from framework.ir.program import Block, Dialect, Origin, Program, current_program, program_guard
from framework.ir.source import Source
from framework.ir.variable import Stop, Variable

__all__ = [
    "EMPTY",
    "Block",
    "Dialect",
    "EnforceNotMet",
    "FormatError",
    "GradOpMakerNotRegistered",
    "InvalidArgumentError",
    "NotFoundError",
    "Operator",
    "Origin",
    "Program",
    "ResourceExhaustedError",
    "Slots",
    "Source",
    "Stop",
    "UnimplementedError",
    "Variable",
    "current_program",
    "forward_var_name",
    "fresh_name",
    "grad_var_name",
    "program_guard",
]
