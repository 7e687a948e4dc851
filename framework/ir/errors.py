"""Every error that stopgrad raises on purpose."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from framework.ir.operator import Operator


class EnforceNotMet(Exception):
    """A check failed. When an op is at fault, the text ends with its place and its variables."""

    def __init__(self, message: str, op: Operator | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.op = op

    def __str__(self) -> str:
        if self.op is None:
            return self.message
        return f"{self.message}\n  --> {self.op.place}\n   {self.op}"


class GradOpMakerNotRegistered(EnforceNotMet):
    """The backward pass has to go through an op that has no grad maker."""

    @classmethod
    def of(cls, op: Operator) -> GradOpMakerNotRegistered:
        return cls(
            f"Operator {op.type}'s GradOpMaker has not been registered.\n"
            f"Please check whether {op.type}_op has grad_op.\n"
            "If not, please set stop_gradient to True for its input and output variables "
            "using var.stop_gradient=True.",
            op,
        )


class InvalidArgumentError(EnforceNotMet):
    """A shape, type, count or attribute is not what the op accepts."""


class NotFoundError(EnforceNotMet):
    """A variable, or its value, does not exist."""


class UnimplementedError(EnforceNotMet):
    """The program is valid, but stopgrad has no kernel for an op or for one of its attribute values."""


class ResourceExhaustedError(EnforceNotMet):
    """A run would pass one of the limits in `framework.ir.limits`, or memory ran out."""


class EndlessLoopError(ResourceExhaustedError):
    """A run's loops have not ended within their limit."""


class FormatError(EnforceNotMet):
    """A file cannot be read. The text is one line: what the file is, and what to do."""
