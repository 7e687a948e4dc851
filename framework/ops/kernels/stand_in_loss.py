"""The loss that stands in when a program has none."""

from __future__ import annotations

from framework.ops.examples import example, floats
from framework.ops.lazy import Tensor, torch
from framework.ops.registry import op


@op("weighted_sum", "X -> Out", examples=[example(floats(2, 3)), example(floats(1))])
def weighted_sum(x: Tensor, *, seed: int = 0) -> Tensor:
    """Weighted, because the plain sum of a softmax is constant. The weights' norm is about 1, like a real loss's."""
    if x.numel() == 1:
        return x.sum()
    weights = (
        torch.randn(x.shape, generator=torch.Generator().manual_seed(seed), device="cpu") / max(x.numel(), 1) ** 0.5
    )
    return (x * weights.to(x.device, x.dtype if x.is_floating_point() else None)).sum()
