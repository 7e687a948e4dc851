"""The dialects, one module a framework. Each is data: its op facts, its raising rule and its wording."""

from framework.dialects.own import OWN
from framework.dialects.paddle import PADDLE1, PADDLE2, PADDLE3
from framework.dialects.paddle_dynamic import PADDLE
from framework.dialects.torch import TORCH

__all__ = ["OWN", "PADDLE", "PADDLE1", "PADDLE2", "PADDLE3", "TORCH"]
