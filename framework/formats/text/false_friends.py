"""The bare names that mean something else in PyTorch, and what to tell a reader who may expect that."""

from __future__ import annotations

from typing import Any

from framework.formats.text.draft import draft
from framework.ir import Variable

# By name: the attribute whose presence shows that the writer knows our op, and the difference.
_DIFFERENCES = {
    "cross_entropy": (
        "",
        "takes probabilities and gives a loss for each row; F.cross_entropy takes logits and averages",
    ),
    "norm": ("", "divides x by its length; torch.norm gives the length"),
    "mul": ("x_num_col_dims", "is a matrix product; torch.mul is x * y"),
    "linear": ("transpose_weight", "takes a weight of shape [in, out]; F.linear takes [out, in]"),
    "dropout": ("dropout_implementation", "does not scale what it keeps; F.dropout divides it by 1 - p"),
    "leaky_relu": ("alpha", "has the slope 0.02; F.leaky_relu has 0.01"),
    "hardsigmoid": ("slope", "has the slope 0.2; F.hardsigmoid has 1/6"),
    "hardtanh": ("t_max", "clips to [0, 24]; F.hardtanh clips to [-1, 1]"),
    "layer_norm": ("begin_norm_axis", "normalises over every axis but the first; F.layer_norm is told which"),
    "argmax": ("axis", "searches the last axis; torch.argmax searches the whole tensor"),
    "argmin": ("axis", "searches the last axis; torch.argmin searches the whole tensor"),
    "argsort": ("", "gives the sorted values first; torch.argsort gives their indices"),
    "gather": ("", "picks whole slices, as torch.index_select does; torch.gather picks single elements"),
    "scatter": ("", "writes whole rows; torch.scatter writes single elements"),
    "split": ("num", "takes the axis and then the number of parts; torch.split takes the size of a part"),
    "size": ("", "counts the elements; x.size() gives the shape"),
    "equal": ("", "compares element by element; torch.equal gives one answer"),
    "median": ("mode", "averages the two middle values; torch.median takes the lower"),
    "pad": ("", "lists the first axis first; F.pad lists the last axis first"),
    "repeat_interleave": ("dim", "repeats along axis 0; torch.repeat_interleave flattens first"),
    "huber_loss": ("", "gives a loss for each element; F.huber_loss averages"),
    "smooth_l1_loss": ("", "gives the sum of each row; F.smooth_l1_loss averages"),
    "cosine_similarity": ("", "gives a column of shape [N, 1]; F.cosine_similarity gives [N]"),
    "ctc_loss": ("", "takes logits and gives a loss for each row; F.ctc_loss takes log-probabilities and averages"),
    "logit": ("eps", "clips x to [1e-6, 1 - 1e-6]; torch.logit does not"),
    "arange": ("", "has no grad maker, so its result must be stopped; torch.arange is a constant"),
}


def note_difference(name: str, result: Any) -> None:
    first = result[0] if isinstance(result, list) else result
    op = draft().producers.get(first) if isinstance(first, Variable) else None
    if op is None:
        return
    if name in _DIFFERENCES and _DIFFERENCES[name][0] not in op.attrs:
        draft().note(name, f"Here {name} {_DIFFERENCES[name][1]}.")
    elif name in ("max", "min") and "dim" in op.attrs:
        draft().note(name, f"Here {name} along an axis gives the values alone; torch.{name} also gives their indices.")
