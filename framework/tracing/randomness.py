"""Random ops replay the numbers that the step drew."""

from __future__ import annotations

from typing import Any

from framework.ir import GradState
from framework.ops.pytorch.description import reads_only_shape
from framework.tracing.schemas import Schema
from framework.tracing.tape import Tape, TapeSlots, TapeValue, values_in

# Autograd connects a sample to the tensors that it was drawn from, and passes zeros.
_FLAT = frozenset(
    "bernoulli normal poisson uniform exponential cauchy geometric log_normal random".split()  # noqa: SIM905
)


def record_random(
    tape: Tape, schema: Schema, given: dict[str, Any], inputs: TapeSlots, results: dict[str, Any], call: str
) -> TapeSlots:
    if schema.name == "native_dropout":
        mask = tape.constant(results["out1"], "random")
        kept = 1 - given["p"] if given.get("train") is not False else 1
        scale = tape.constant(results["out1"].to(results["out0"].dtype) * (1 / kept if kept else 0), "random")
        return {"out0": _times(tape, inputs["input"], scale), "out1": mask}
    if schema.name == "rrelu_with_noise":
        noise, slope = (
            tape.constant(given["noise"], "random"),
            (given.get("lower", 1 / 8) + given.get("upper", 1 / 3)) / 2,
        )
        x, args = inputs["self"], {"negative_slope": slope}
        if given.get("training"):
            result = _times(tape, x, noise)
        else:
            result = tape.derive("aten.leaky_relu", x, {"self": x}, args=args, overload="default")
        return {name: noise if held is given["noise"] else result for name, held in results.items()}
    depends_on = [*values_in(held for slot, held in inputs.items() if not reads_only_shape(schema.type, slot))]
    depends_on = [value for value in depends_on if value.tracked]
    # Refilling a tensor must be an op, which can be blamed for overwriting it.
    if not depends_on and (not schema.written or "dropout" in call):
        return {name: tape.constant(tensor, "random") for name, tensor in results.items()}
    return {name: _sample(tape, schema, tensor, depends_on) for name, tensor in results.items()}


def _sample(tape: Tape, schema: Schema, tensor: Any, depends_on: list[TapeValue]) -> TapeValue:
    if schema.name == "_standard_gamma":
        inputs = {"self": depends_on[0], "recorded": tape.constant(tensor, "random")}
        return tape.derive("torch.gamma_sample", tensor, inputs, no_grad={"recorded"})
    gradient = GradState.ZERO if depends_on and schema.name in _FLAT else GradState.NON_DIFFERENTIABLE
    return tape.fixed("torch.sample", tensor, depends_on, gradient=gradient, args={"drawn_by": schema.type})


def _times(tape: Tape, value: TapeValue, factor: TapeValue) -> TapeValue:
    inputs = {"self": value, "other": factor}
    return tape.derive("aten.mul", value, inputs, overload="Tensor", kind="elementwise_mul")
