"""PyTorch. It has no catalog: each op carries what autograd did with it."""

from __future__ import annotations

from framework.dialects.comments import one_by_one, where
from framework.ir.dialect import Dialect, FlagChange, Raising, Terms, Wording

_KEEP = "Keep it a tensor until it is in the loss, and compute with torch's own ops."
_GATHER = "Put this rank's own tensor back into the result, gathered[rank] = tensor, or use "
_CURES = {
    "detach()": "Remove the .detach(). If these are to stay fixed, call requires_grad_(False) on them instead.",
    "detach_()": "Remove the .detach_().",
    ".data": "Use the tensor itself, without .data.",
    "no_grad": "Move this line out of torch.no_grad(), or run it again outside for the loss that trains these.",
    "inference_mode": "Move this line out of torch.inference_mode().",
    "checkpoint": "Pass use_reentrant=False. With transformers: "
    'gradient_checkpointing_enable(gradient_checkpointing_kwargs={"use_reentrant": False}).',
    "a custom Function": "Pass the weights to the Function's apply() as arguments, and return their gradients.",
    "autograd.grad() without create_graph=True": "Pass create_graph=True to torch.autograd.grad.",
    "torch.tensor()": "Use torch.stack or .to() instead: torch.tensor() copies the numbers and drops their history.",
    "all_gather()": f"{_GATHER}torch.distributed.nn.functional.all_gather, which has a gradient.",
    **dict.fromkeys(
        ("all_gather_into_tensor()", "all_gather_single()"), "Use torch.distributed.nn.functional.all_gather."
    ),
    **dict.fromkeys((".item()", "float()", ".numpy()", ".tolist()"), _KEEP),
}
_ADVICE = {
    "only for scalar outputs": "Reduce the loss to one number first: loss.mean().backward().",
    "marked as ready twice": "Pass use_reentrant=False to checkpoint, and use weights only in the wrapper's forward.",
    "ready only once": "Pass use_reentrant=False to checkpoint, and use weights only in the wrapper's forward.",
    "Found dtype": "Give the target the prediction's dtype, as with target.float().",
    "unscale FP16": "Keep the weights in float32 and let autocast do the casting, or train in bfloat16 with no scaler.",
    "No inf checks": "None of this optimizer's weights got a gradient through scaler.scale(loss).backward().",
    "sparse gradients": "Use SparseAdam, SGD or Adagrad for the sparse weights, or pass sparse=False.",
    "closure": "This optimizer calls the forward and backward pass itself: pass it optimizer.step(closure).",
    "number of gradients": "Return one gradient, or None, for each argument of the Function's forward.",
    "use_reentrant=True": "Pass use_reentrant=False to checkpoint.",
    "Recomputed values": "The checkpointed function must do the same when it runs again: it may change no state.",
    "not have been used in the graph": "An input takes no part in the loss: leave it out, or pass allow_unused=True.",
    "same device": "Move the model to its device before the optimizer is built or its state is loaded.",
}
_TERMS = Terms(
    library="torch",
    package="torch",
    clear="zero_grad",
    clear_by_hand="set p.grad = None or call model.zero_grad()",
    clear_tensor="{}.grad = None",
    update="p -= lr * p.grad",
    grad="autograd.grad",
    retain="retain_grad()",
    frozen_flag="requires_grad=False",
    unfreeze="call requires_grad_(True) on {}",
    rate="lr",
    rate_position=1,
    axis="dim",
    layer="Module",
    clamp="clamp",
    clip_gradients="clip_grad_norm_",
    no_grad="torch.no_grad()",
    autocast="torch.autocast(dtype=torch.{})",
    biased="correction=0",
    make_parameter="wrap it in nn.Parameter",
    containers="an nn.ModuleList or nn.ModuleDict",
    replicas="DistributedDataParallel",
    launch="torchrun --no-python stopgrad watch -o RUN SCRIPT",
    errors={
        "freed-graph": ("a second time",),
        "overwritten-variable": ("modified by an inplace operation", "modified inplace"),
        "missing-grad-maker": ("is not implemented", "once_differentiable"),
        "loss-has-no-gradient": ("does not require grad",),
    },
    advice=_ADVICE,
)


def _lines(change: FlagChange) -> str:
    var, op, stop = change.var, change.op, change.stop
    if var.is_parameter:
        return f"model.get_parameter({var.name!r}).requires_grad_({not stop})"
    if op is None:
        return f"{where(var, op)}\ntensor.requires_grad_({not stop})  # that tensor, before the step uses it"
    line = "result = result.detach()  # the result of that line" if stop else "# Remove the detach() there."
    return f"{where(var, op)}\n{line}"


TORCH = Dialect(
    "torch",
    Raising.WHEN_NEEDED,
    Wording(
        frozen="has requires_grad=False",
        stopped="is detached",
        stopped_expression="({}).detach()",
        stopping="Detaching its result",
        to_stop="detach {}",
        to_unstop="keep {} in autograd's graph",
        flag_means="detached, or requires_grad=False",
        missing_grad_maker=lambda op: f"The derivative of {op.type} is not implemented, so backward() raises.",
        code=lambda changes: one_by_one(changes, _lines),
        terms=_TERMS,
        cures=_CURES,
    ),
    eager=True,
    class_axis=1,
)
