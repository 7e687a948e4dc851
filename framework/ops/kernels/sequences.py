"""Recurrent layers and the CTC loss. Both take padded, time-major batches."""

from __future__ import annotations

from typing import Any

from framework.ir import GradState, UnimplementedError
from framework.ops.checks import has_rank, ids_within, require, same_size, supported
from framework.ops.examples import example, floats
from framework.ops.lazy import F, Tensor, torch
from framework.ops.registry import op

Tensors = list[Tensor]

_GATES = {"LSTM": 4, "GRU": 3, "RNN_TANH": 1, "RNN_RELU": 1}
_IMPOSSIBLE = -1e30  # a log-probability that, unlike -inf, has a finite derivative


def _cell(mode: str, from_input: Tensor, from_state: Tensor, state: Tensors) -> Tensors:
    if mode == "GRU":
        (reset, update, new), (reset_h, update_h, new_h) = from_input.chunk(3, -1), from_state.chunk(3, -1)
        candidate = (new + (reset + reset_h).sigmoid() * new_h).tanh()
        return [candidate.lerp(state[0], (update + update_h).sigmoid())]
    total = from_input + from_state
    if mode == "LSTM":
        admit, forget, new, emit = total.chunk(4, -1)
        memory = forget.sigmoid() * state[1] + admit.sigmoid() * new.tanh()
        return [emit.sigmoid() * memory.tanh(), memory]
    return [total.tanh() if mode == "RNN_TANH" else total.relu()]


def _sweep(
    mode: str, x: Tensor, state: Tensors, weights: Tensors, live: Tensor | None, backwards: bool
) -> tuple[Tensor, Tensors]:
    """One layer in one direction. Past a sequence's end the state stands still and the output is zero."""
    w_input, w_state, b_input, b_state = weights
    same_size("The features of a layer's input and of its weight", input=x.shape[2], weight=w_input.shape[-1])
    same_size("The rows of a weight and the gates' size", rows=len(w_state), gates=_GATES[mode] * state[0].shape[-1])
    steps, outputs = list(enumerate(F.linear(x, w_input, b_input).unbind())), {}
    for time, from_input in reversed(steps) if backwards else steps:
        new = _cell(mode, from_input, F.linear(state[0], w_state, b_state), state)
        state = new if live is None else [torch.where(live[time], *pair) for pair in zip(new, state, strict=True)]
        outputs[time] = state[0]
    out = torch.stack([outputs[time] for time in range(len(x))])
    return out if live is None else out * live, state


def _layers(
    x: Tensor,
    initial: Tensors,
    weights: Tensors,
    lengths: Tensor | None,
    masks: Tensor,
    mode: str,
    directions: int,
    dropout_prob: float,
) -> tuple[Tensor, Tensors]:
    live = None if lengths is None else (torch.arange(len(x), device=x.device)[:, None] < lengths)[..., None]
    sweeps, finals = len(initial[0]), []
    for layer in range(sweeps // directions):
        if layer and masks.numel():
            x = x * masks[layer - 1] * (0 if dropout_prob == 1 else 1 / (1 - dropout_prob))
        outputs = []
        for index in range(layer * directions, (layer + 1) * directions):
            # Paddle lists every matrix first, then every bias.
            own = [weights[2 * (start + index) + which] for start in (0, sweeps) for which in (0, 1)]
            out, final = _sweep(mode, x, [state[index] for state in initial], own, live, bool(index % directions))
            outputs.append(out)
            finals.append(final)
        x = torch.cat(outputs, 2)
    return x, [torch.stack(states) for states in zip(*finals, strict=True)]


def _example(mode: str, directions: int, lengths: Any) -> Any:
    rows, states = 2 * _GATES[mode], 1 + (mode == "LSTM")
    weights = (floats(rows, 2),) * 2 * directions + (floats(rows),) * 2 * directions
    initial = (floats(directions, 2, 2),) * states
    return example(
        floats(3, 2, 2), initial, weights, lengths, counts={"State": states}, mode=mode, is_bidirec=directions == 2
    )


@op(
    "rnn",
    "Input PreState* WeightList* SequenceLength? -> Out State* Reserve DropoutState?",
    no_grad="SequenceLength Reserve DropoutState",
    ignores="input_size hidden_size seed",
    examples=[_example("LSTM", 1, None), _example("GRU", 2, [3, 2])],
)
def rnn(
    x: Tensor,
    initial: Tensors,
    weights: Tensors,
    lengths: Tensor | None,
    *,
    mode: str = "RNN_TANH",
    num_layers: int = 1,
    is_bidirec: bool = False,
    dropout_prob: float = 0.0,
    is_test: bool = False,
    generator: torch.Generator | None = None,
) -> tuple[Any, ...]:
    """Reserve holds the masks of the dropout between layers."""
    supported("mode", mode, _GATES)
    has_rank(3, Input=x, PreState=initial[0])
    require(len(x), "Input must hold at least one time step. But its first dimension is 0.")
    directions = 1 + is_bidirec
    same_size(f"The tensors in PreState and the states of {mode}", PreState=len(initial), states=1 + (mode == "LSTM"))
    same_size(
        "The first dimension of PreState and layers × directions",
        PreState=len(initial[0]),
        expected=num_layers * directions,
    )
    same_size("The batch sizes of Input and PreState", Input=x.shape[1], PreState=initial[0].shape[1])
    same_size(
        "The tensors in WeightList and 4 × layers × directions",
        WeightList=len(weights),
        expected=4 * num_layers * directions,
    )
    dropped = num_layers - 1 if dropout_prob and not is_test else 0
    masks = x.new_empty((dropped, *x.shape[:2], directions * initial[0].shape[2]), dtype=torch.uint8)
    masks.bernoulli_(1 - dropout_prob, generator=generator)
    return *_layers(x, initial, weights, lengths, masks, mode, directions, dropout_prob), masks, masks.new_empty(0)


@rnn.grad("Input PreState WeightList SequenceLength Reserve")
def rnn_grad(
    x: Tensor,
    initial: Tensors,
    weights: Tensors,
    lengths: Tensor | None,
    masks: Tensor,
    dout: Tensor | None,
    dstates: list[Any] | None,
    *,
    mode: str,
    is_bidirec: bool,
    dropout_prob: float,
) -> tuple[Any, ...]:
    def replay(x: Tensor, initial: Tensors, weights: Tensors) -> tuple[Tensor, Tensors]:
        return _layers(x, initial, weights, lengths, masks, mode, 1 + is_bidirec, dropout_prob)

    (out, states), pull_back, *_ = torch.func.vjp(replay, x, list(initial), list(weights))
    given = [dout, *(dstates or ()), *[None] * len(states)]
    dout, *dstates = (torch.zeros_like(v) if g is None else g for v, g in zip([out, *states], given, strict=False))
    return pull_back((dout, dstates))


@op(
    "coalesce_tensor",
    "Input* -> Output* FusedOutput",
    gradient=GradState.NON_DIFFERENTIABLE,
    ignores="dtype persist_output check_name align_size user_defined_size_of_dtype concated_shapes concated_ranks",
    examples=[example((floats(2, 3), floats(2)), counts={"Output": 2})],
)
def coalesce_tensor(
    tensors: Tensors,
    *,
    copy_data: bool = True,
    set_constant: bool = False,
    constant: float = 0.0,
    use_align: bool = False,
) -> tuple[Tensors, Tensor]:
    """Paddle's recurrent layers pack their weights into one buffer with this."""
    supported("use_align", use_align, (False,))
    if set_constant and not copy_data:
        tensors = [torch.full_like(tensor, constant) for tensor in tensors]
    return tensors, torch.cat([tensor.flatten() for tensor in tensors])


@op(
    "warpctc",
    "Logits Label LogitsLength? LabelLength? -> Loss WarpCTCGrad?",
    no_grad="Label LogitsLength LabelLength WarpCTCGrad",
    spelled="ctc_loss",
    examples=[example(floats(5, 2, 3), [[1, 1], [2, 0]], [5, 3], [2, 1])],
)
def warpctc(
    logits: Tensor,
    label: Tensor,
    steps: Tensor | None,
    lengths: Tensor | None,
    *,
    blank: int = 0,
    norm_by_times: bool = False,
) -> tuple[Tensor, Tensor]:
    """Logits come before the softmax. A label too long for its input costs nothing, as in Paddle."""
    if steps is None or lengths is None:
        raise UnimplementedError("LoD sequences are not supported. Pad them, and give LogitsLength and LabelLength.")
    has_rank(3, Logits=logits)
    has_rank(2, Label=label)
    batch, classes = logits.shape[1:]
    same_size(
        "The batch sizes", Logits=batch, Label=len(label), LogitsLength=steps.numel(), LabelLength=lengths.numel()
    )
    require(0 <= blank < classes, f"blank must be in [0, {classes}). But received {blank}.")
    steps, lengths = steps.reshape(-1, 1), lengths.reshape(-1, 1).long()
    ids_within(len(logits) + 1, "up to the steps of Logits", LogitsLength=steps)
    ids_within(label.shape[1] + 1, "up to the columns of Label", LabelLength=lengths)
    label = label.long().masked_fill(torch.arange(label.shape[1], device=label.device) >= lengths, blank)
    ids_within(classes, "the classes", Label=label)
    path = label.new_full((batch, 2 * label.shape[1] + 1), blank)
    path[:, 1::2] = label
    no_skip = path == F.pad(path, (2, 0), value=blank)[:, :-2]
    emitted = logits.log_softmax(2).gather(2, path.expand(len(logits), -1, -1))
    reached = F.pad(logits.new_zeros(batch, 1), (0, path.shape[1] - 1), value=_IMPOSSIBLE)
    for time, emission in enumerate(emitted.unbind()):
        before = F.pad(reached, (2, 0), value=_IMPOSSIBLE)
        ways = torch.stack([reached, before[:, 1:-1], before[:, :-2].masked_fill(no_skip, _IMPOSSIBLE)])
        reached = torch.where(time < steps, ways.logsumexp(0) + emission, reached)
    ends = F.pad(reached, (1, 0), value=_IMPOSSIBLE).gather(1, torch.cat([2 * lengths, 2 * lengths + 1], 1))
    loss = -ends.logsumexp(1, keepdim=True)
    loss = loss.masked_fill(loss > -_IMPOSSIBLE / 2, 0)
    if norm_by_times:  # Paddle scales the gradient and not the loss
        loss = loss.detach() + (loss - loss.detach()) / steps.clamp(min=1)
    return loss, logits.new_empty(0)
