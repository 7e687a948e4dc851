"""Programs as plain Python data. Nothing here knows any op, file format or tensor library."""

from framework.ir.dialect import Dialect
from framework.ir.errors import (
    EnforceNotMet,
    FormatError,
    GradOpMakerNotRegistered,
    InvalidArgumentError,
    NotFoundError,
    ResourceExhaustedError,
    UnimplementedError,
)
from framework.ir.names import EMPTY, FreshNames, forward_var_name, grad_var_name
from framework.ir.operator import Operator, OpRef, Slots
from framework.ir.program import Block, Origin, Program, current_program, program_guard
from framework.ir.proto import GradState, Slot
from framework.ir.source import Source
from framework.ir.variable import Stop, Variable

__all__ = [
    "EMPTY",
    "Block",
    "Dialect",
    "EnforceNotMet",
    "FormatError",
    "FreshNames",
    "GradOpMakerNotRegistered",
    "GradState",
    "InvalidArgumentError",
    "NotFoundError",
    "OpRef",
    "Operator",
    "Origin",
    "Program",
    "ResourceExhaustedError",
    "Slot",
    "Slots",
    "Source",
    "Stop",
    "UnimplementedError",
    "Variable",
    "current_program",
    "forward_var_name",
    "grad_var_name",
    "program_guard",
]
