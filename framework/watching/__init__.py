"""Watch a training run: in a child process for the command, or in this one for `watch()`."""

from framework.watching.in_process import watch

__all__ = ["watch"]
