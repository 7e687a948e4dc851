"""Random tensors. They are drawn once, while the text is read, from generators that belong to that text alone."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from framework.formats.text.calls.emitting import default_float, dtype_of, leaf, make_room, shape, tensor, whole, wholes
from framework.formats.text.draft import draft
from framework.formats.text.errors import BeyondSubset
from framework.ir import Variable
from framework.ops.checks import torch_dtype
from framework.ops.lazy import Tensor, torch


@dataclass
class Stream:
    """A seeded generator of `kind`: torch, numpy, default_rng or paddle. Torch is imported by its first draw."""

    kind: str
    seed: int = 0
    _generator: Any = field(default=None, repr=False)

    @property
    def generator(self) -> Any:
        import numpy as np

        if self._generator is None and self.kind == "torch":
            self._generator = torch.Generator().manual_seed(self.seed)
        elif self._generator is None:
            self._generator = (np.random.RandomState if self.kind == "numpy" else np.random.default_rng)(self.seed)
        return self._generator

    def reseed(self, seed: Any) -> Stream:
        self.seed, self._generator = 0 if seed is None else whole(seed), None
        if self.kind == "paddle":
            draft().note("paddle.seed", "The random numbers are seeded, but they are not those that Paddle draws.")
        return self


def stream(given: Stream | None = None) -> Stream:
    """The one that was given, or else the library's global one."""
    found: Stream = given or draft().generators.setdefault(draft().library, Stream(draft().library))
    return found


def normal(sizes: Any, mean: Any = 0.0, std: Any = 1.0, dtype: Any = None, source: Stream | None = None) -> Variable:
    return _drawn("normal", sizes, float(mean), float(std), dtype_of(dtype) or default_float(), source)


def uniform(sizes: Any, low: Any = 0.0, high: Any = 1.0, dtype: Any = None, source: Stream | None = None) -> Variable:
    return _drawn("uniform", sizes, float(low), float(high), dtype_of(dtype) or default_float(), source)


def integers(sizes: Any, low: Any, high: Any, dtype: Any = None, source: Stream | None = None) -> Variable:
    low, high = wholes(0, low) if high is None else wholes(low, high)
    return _drawn("integers", sizes, low, high, dtype_of(dtype) or "int64", source)


def permutation(count: Any, source: Stream | None = None) -> Variable:
    make_room([whole(count)])
    chosen = stream(source)
    if chosen.kind == "torch":
        return leaf(torch.randperm(count, generator=chosen.generator).numpy(), "int64", True)
    return leaf(chosen.generator.permutation(count), "int64", True)


def bernoulli(chances: Any) -> Variable:
    chances = tensor(chances)
    if draft().needs_gradient(chances):
        raise BeyondSubset("The text form draws once, so it holds bernoulli only of chances that do not learn.")
    draft().spend(chances)
    drawn = torch.bernoulli(torch.tensor(draft().value(chances)), generator=stream().generator)
    return _from_torch(drawn, draft().dtype(chances))


def like(x: Any, kind: str, first: float, second: float, dtype: Any = None, source: Stream | None = None) -> Variable:
    x = tensor(x)
    dtype, sizes = dtype_of(dtype) or draft().dtype(x), wholes(shape(x))
    draft().spend(x)
    if stream(source).kind != "torch":
        return _drawn(kind, sizes, first, second, dtype, source)
    return torch_like(x, dtype, lambda empty, generator: _FILLS[kind](empty, first, second, generator), source)


def torch_like(
    x: Variable, dtype: str, fill: Callable[[Tensor, Any], Tensor], source: Stream | None = None
) -> Variable:
    """Torch fills in the order of memory, so a transposed tensor gets its numbers in another order."""
    make_room(wholes(shape(x)))
    empty = torch.empty_like(draft().sample(x), dtype=torch_dtype(dtype), device="cpu")
    return _from_torch(fill(empty, stream(source).generator), dtype)


_FILLS: dict[str, Callable[..., Tensor]] = {
    "normal": lambda empty, mean, std, generator: empty.normal_(mean, std, generator=generator),
    "uniform": lambda empty, low, high, generator: empty.uniform_(low, high, generator=generator),
    "integers": lambda empty, low, high, generator: empty.random_(low, high, generator=generator),
    "kept": lambda empty, chance, scale, generator: empty.bernoulli_(chance, generator=generator).mul_(scale),
}


def _drawn(kind: str, sizes: Any, first: float, second: float, dtype: str, source: Stream | None) -> Variable:
    sizes, chosen = [] if sizes is None else wholes(sizes), stream(source)
    make_room(sizes)
    generator = chosen.generator
    if chosen.kind == "torch":
        return _from_torch(_FILLS[kind](torch.empty(sizes, dtype=torch_dtype(dtype)), first, second, generator), dtype)
    if kind == "kept":
        return leaf((generator.random(sizes) < first) * second, dtype, True)
    whole_numbers = generator.randint if chosen.kind == "numpy" else generator.integers
    draw = {"normal": generator.normal, "uniform": generator.uniform, "integers": whole_numbers}[kind]
    return leaf(draw(first, second, sizes), dtype, True)


def _from_torch(values: Tensor, dtype: str) -> Variable:
    return leaf((values.float() if dtype == "bfloat16" else values).numpy(), dtype, True)
