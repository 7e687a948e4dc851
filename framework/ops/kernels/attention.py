"""The fused ops of transformers, written out."""

from __future__ import annotations

import math

from framework.ops.checks import broadcastable, divides, has_rank, same_size, supported
from framework.ops.examples import example, floats
from framework.ops.lazy import Tensor, torch
from framework.ops.registry import op


@op("fused_softmax_mask", "X Mask -> Out", no_grad="Mask", examples=[example(floats(1, 2, 2, 3), floats(1, 1, 2, 3))])
def masked_softmax(x: Tensor, mask: Tensor) -> Tensor:
    broadcastable(X=x, Mask=mask)
    return (x + mask).softmax(-1)


@op("fused_softmax_mask_upper_triangle", "X -> Out", spelled="causal_softmax", examples=[example(floats(1, 2, 3, 3))])
def causal_softmax(x: Tensor) -> Tensor:
    has_rank(4, X=x)
    same_size("The numbers of queries and keys", queries=x.shape[2], keys=x.shape[3])
    return x.masked_fill(x.new_ones(x.shape[2:], dtype=torch.bool).triu(1), -math.inf).softmax(-1)


@op(
    "flash_attn",
    "q k v attn_mask? -> out",
    no_grad="attn_mask",
    ignores="rng_name",
    examples=[example(floats(1, 3, 2, 2), floats(1, 3, 1, 2), floats(1, 3, 1, 2), None, causal=True)],
)
def flash_attn(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    *,
    causal: bool = False,
    dropout: float = 0.0,
    return_softmax: bool = False,
    is_test: bool = False,
) -> Tensor:
    """Tensors are [batch, position, head, feature]. Several query heads may share one of k and v."""
    supported("dropout", 0.0 if is_test else dropout, (0.0,))
    supported("return_softmax", return_softmax, (False,))
    has_rank(4, q=q, k=k, v=v)
    divides("The heads of k", k.shape[2], "the heads of q", q.shape[2])
    k, v = (tensor.repeat_interleave(q.shape[2] // k.shape[2], 2) for tensor in (k, v))
    scores = torch.einsum("bqhd,bkhd->bhqk", q, k) / math.sqrt(q.shape[3])
    if mask is not None:
        scores = scores.masked_fill(~mask, -math.inf) if mask.dtype == torch.bool else scores + mask
    return torch.einsum("bhqk,bkhd->bqhd", causal_softmax(scores) if causal else scores.softmax(-1), v)


@op("add_position_encoding", "X -> Out", examples=[example(floats(2, 3, 4), alpha=0.5)])
def add_position_encoding(x: Tensor, *, alpha: float = 1.0, beta: float = 1.0) -> Tensor:
    has_rank(3, X=x)
    divides("Two", 2, "the features of X", x.shape[2])
    half = x.shape[2] // 2
    exponents = torch.linspace(0 if half > 1 else 1, 1, half, dtype=x.dtype, device=x.device)
    angles = torch.arange(x.shape[1], device=x.device)[:, None] / 10000**exponents
    return alpha * x + beta * torch.cat([angles.sin(), angles.cos()], 1)
