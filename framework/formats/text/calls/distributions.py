"""The normal distribution, as a VAE uses it."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

from framework.formats.text.calls import draws, flags
from framework.formats.text.calls.arithmetic import operate
from framework.formats.text.calls.emitting import emit, floats, shape, wholes
from framework.formats.text.draft import draft
from framework.ir import Variable
from framework.ops.checks import require


@dataclass(frozen=True, repr=False)
class Normal:
    loc: Variable
    scale: Variable

    def __repr__(self) -> str:
        return "a Normal"

    def rsample(self, sample_shape: Any = ()) -> Variable:
        import numpy as np

        sizes = [*wholes(sample_shape), *np.broadcast_shapes(wholes(shape(self.loc)), wholes(shape(self.scale)))]
        noise = draws.normal(sizes, dtype=draft().dtype(self.loc))
        return operate("add", self.loc, operate("multiply", noise, self.scale))

    def sample(self, sample_shape: Any = ()) -> Variable:
        return flags.stopped(self.rsample(sample_shape), "sample()")

    def log_prob(self, value: Any) -> Variable:
        distance = emit("square", operate("divide", operate("subtract", value, self.loc), self.scale))
        unscaled = emit("scale", distance, scale=-0.5, bias=-0.5 * math.log(2 * math.pi))
        return operate("subtract", unscaled, emit("log", self.scale))


def normal(loc: Any, scale: Any) -> Normal:
    return Normal(floats(loc), floats(scale))


def divergence(p: Any, q: Any) -> Variable:
    require(isinstance(p, Normal) and isinstance(q, Normal), "The text form holds kl_divergence of two Normals.")
    ratio = emit("square", operate("divide", p.scale, q.scale))
    distance = emit("square", operate("divide", operate("subtract", p.loc, q.loc), q.scale))
    return emit("scale", operate("subtract", operate("add", ratio, distance), emit("log", ratio)), scale=0.5, bias=-0.5)
