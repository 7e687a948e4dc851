"""Optimizers, which append their update ops to the loss's program."""

from __future__ import annotations

from typing import Any

from framework.backward.append import Names, append_backward
from framework.ir import Block, FreshNames, InvalidArgumentError, Operator, Variable
from framework.runtime.random_values import concrete_shape

Pairs = list[tuple[Variable, Variable]]


class Optimizer:
    def __init__(self, learning_rate: float) -> None:
        if not learning_rate >= 0:
            raise InvalidArgumentError(f"learning_rate must not be negative. But received {learning_rate}.")
        self.learning_rate = learning_rate

    def minimize(
        self, loss: Variable, parameter_list: Names | None = None, no_grad_set: Names | None = None
    ) -> tuple[list[Operator], Pairs]:
        """Append the backward pass and an update for each parameter that it reaches; return both."""
        pairs = append_backward(loss, parameter_list, no_grad_set)
        if not pairs:
            return [], pairs
        rate = _state(loss.block, "learning_rate", (1,), self.learning_rate, pairs[0][0].dtype)
        return [self._update(parameter, gradient, rate) for parameter, gradient in pairs], pairs

    def _update(self, parameter: Variable, gradient: Variable, rate: Variable) -> Operator:
        raise NotImplementedError


class SGD(Optimizer):
    def __init__(self, learning_rate: float = 0.01) -> None:
        super().__init__(learning_rate)

    def _update(self, parameter: Variable, gradient: Variable, rate: Variable) -> Operator:
        inputs = {"Param": parameter, "Grad": gradient, "LearningRate": rate}
        return parameter.block.append_op("sgd", inputs, {"ParamOut": parameter}, role="optimize")


class Adam(Optimizer):
    def __init__(
        self, learning_rate: float = 0.001, beta1: float = 0.9, beta2: float = 0.999, epsilon: float = 1e-8
    ) -> None:
        super().__init__(learning_rate)
        self.beta1, self.beta2, self.epsilon = beta1, beta2, epsilon

    def _update(self, parameter: Variable, gradient: Variable, rate: Variable) -> Operator:
        block, shape = parameter.block, concrete_shape(parameter)
        starts = {
            "Moment1": (shape, 0.0),
            "Moment2": (shape, 0.0),
            "Beta1Pow": ((1,), self.beta1),
            "Beta2Pow": ((1,), self.beta2),
        }
        state = {"Param": parameter} | {
            slot: _state(block, f"{parameter.name}_{slot.lower()}", *start, parameter.dtype)
            for slot, start in starts.items()
        }
        return block.append_op(
            "adam",
            {**state, "Grad": gradient, "LearningRate": rate},
            {slot + "Out": var for slot, var in state.items()},
            {"beta1": self.beta1, "beta2": self.beta2, "epsilon": self.epsilon},
            role="optimize",
        )


def _state(block: Block, name: str, shape: tuple[int, ...], value: float, dtype: Any) -> Variable:
    import numpy as np

    var = block.create_var(FreshNames(block.vars).take(name), dtype, shape, stop_gradient=True, persistable=True)
    block.program.values[var.name] = np.full(shape, value, "float64" if dtype == "float64" else "float32")
    return var
