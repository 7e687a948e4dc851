"""Single steps of Paddle 1.x's recurrent layers."""

from __future__ import annotations

from framework.ops.checks import has_rank, same_size, supported
from framework.ops.examples import example, floats
from framework.ops.lazy import Tensor, torch
from framework.ops.registry import op


@op("lstm_unit", "X C_prev -> H C", examples=[example(floats(2, 8), floats(2, 2), forget_bias=1.0)])
def lstm_unit(x: Tensor, memory: Tensor, *, forget_bias: float = 0.0) -> tuple[Tensor, Tensor]:
    has_rank(2, X=x, C_prev=memory)
    same_size("The columns of X and four times those of C_prev", X=x.shape[1], expected=4 * memory.shape[1])
    admit, forget, emit, new = x.chunk(4, 1)
    memory = (forget + forget_bias).sigmoid() * memory + admit.sigmoid() * new.tanh()
    return emit.sigmoid() * memory.tanh(), memory


def _activated(x: Tensor, attribute: str, code: int) -> Tensor:
    supported(attribute, code, (0, 1, 2, 3))
    return (x.clone, x.sigmoid, x.tanh, x.relu)[code]()


@op(
    "gru_unit",
    "Input HiddenPrev Weight Bias? -> Hidden ResetHiddenPrev? Gate?",
    no_grad="ResetHiddenPrev Gate",
    examples=[example(floats(2, 6), floats(2, 2), floats(2, 6), floats(1, 6))],
)
def gru_unit(
    x: Tensor,
    hidden: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    *,
    activation: int = 2,
    gate_activation: int = 1,
    origin_mode: bool = False,
) -> tuple[Tensor, Tensor, Tensor]:
    """An activation is 0 for none, 1 for sigmoid, 2 for tanh and 3 for relu."""
    has_rank(2, Input=x, HiddenPrev=hidden, Weight=weight)
    size = hidden.shape[1]
    same_size(
        "The columns of Input, of Weight and three times those of HiddenPrev",
        Input=x.shape[1],
        Weight=weight.shape[1],
        expected=3 * size,
    )
    x = x if bias is None else x + bias
    # Weight's memory holds the gates' matrix, then the candidate's; they are not its columns.
    for_gates, for_new = (part.reshape(size, -1) for part in weight.flatten().split(2 * size * size))
    gates = _activated(x[:, : 2 * size] + hidden @ for_gates, "gate_activation", gate_activation)
    update, kept = gates[:, :size], gates[:, size:] * hidden
    new = _activated(x[:, 2 * size :] + kept @ for_new, "activation", activation)
    return new.lerp(hidden, update) if origin_mode else hidden.lerp(new, update), kept, torch.cat([gates, new], 1)
