"""Random programs with fan-out and random cuts, built side by side with the same computation in torch."""

import random
from dataclasses import dataclass

import numpy as np
import torch

import framework
from framework import layers

UNARY = {
    "tanh": torch.tanh, "sin": torch.sin, "sigmoid": torch.sigmoid, "softmax": lambda x: x.softmax(-1),
    "assign": torch.clone,
}  # fmt: skip
BINARY = {"add": torch.add, "subtract": torch.sub, "multiply": torch.mul, "matmul": torch.matmul}
CUTS = {
    "round": (layers.round, torch.round),
    "compare": (lambda x: layers.cast(layers.greater_than(x, 0.1), "float64"), lambda x: (x > 0.1).double()),
    "integer": (lambda x: layers.cast(layers.cast(x, "int64"), "float64"), lambda x: x.long().double()),
}


@dataclass
class Twins:
    program: framework.Program
    loss: framework.Variable
    torch_loss: torch.Tensor
    gradients: dict  # by trainable parameter; None where torch's autograd gives none


def twins(seed, stops=0.12, cuts=0.08):
    draw, numbers = random.Random(seed), np.random.default_rng(seed)
    pool, leaves = [], {}
    with framework.program_guard(framework.Program()) as program:
        for index in range(draw.randint(2, 6)):
            value, trainable = numbers.uniform(-1, 1, (3, 3)), index == 0 or draw.random() > 0.15
            tensor = torch.tensor(value, requires_grad=trainable)
            pool.append((layers.parameter(value=value, dtype="float64", name=f"p{index}", trainable=trainable), tensor))
            leaves |= {f"p{index}": tensor} if trainable else {}
        for _ in range(draw.randint(3, 25)):
            (a, ta), (b, tb) = draw.choice(pool[-4:]), draw.choice(pool)
            if draw.random() < cuts:
                ours, theirs = CUTS[draw.choice(list(CUTS))]
                var, tensor = ours(a), theirs(ta)
            elif (name := draw.choice([*UNARY, *BINARY, *BINARY])) in UNARY:
                var, tensor = getattr(layers, name)(a), UNARY[name](ta)
            else:
                var, tensor = getattr(layers, name)(a, b), BINARY[name](ta, tb)
            # Half of the programs carry flags downstream, as Paddle does.
            inherited = seed % 2 and all(
                program.var(n).stop_gradient for n in program.global_block().ops[-1].input_names
            )
            var.stop_gradient = bool(inherited) or draw.random() < stops
            pool.append((var, tensor.detach() if var.stop_gradient else tensor))
        ends = [pool[-1], *draw.sample(pool, 2)]
        loss = layers.mean(layers.add_n([layers.sin(var) for var, _ in ends]), name="loss")
    torch_loss = sum(tensor.sin() for _, tensor in ends).mean()
    found = [None] * len(leaves)
    if torch_loss.requires_grad:
        found = torch.autograd.grad(torch_loss, list(leaves.values()), allow_unused=True)
    return Twins(program, loss, torch_loss, dict(zip(leaves, found, strict=True)))
