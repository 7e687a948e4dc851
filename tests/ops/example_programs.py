"""Turn the examples that ops declare into tensors and into one-op programs."""

from dataclasses import dataclass

import numpy as np
import pytest
import torch

import framework
from framework.ops.examples import Draw, Example
from framework.ops.registry import registry


def examples(chosen=lambda definition: True):
    return [
        pytest.param(definition, example, id=f"{definition.type}-{number}")
        for definition in registry().values()
        if chosen(definition)
        for number, example in enumerate(definition.examples)
    ]


def on_each_device(cases):
    """The cases with a device added. Without a GPU, one skipped case stands for all of CUDA's."""
    devices = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]
    placed = [pytest.param(*case.values, device, id=f"{case.id}-{device}") for device in devices for case in cases]
    no_gpu = pytest.param(None, None, "cuda", id="cuda", marks=pytest.mark.skip(reason="there is no CUDA GPU"))
    return placed if "cuda" in devices else [*placed, no_gpu]


def drawn(example):
    """One array a slot, a list of them for a list slot, or None."""
    rng = np.random.default_rng(0)

    def draw(value):
        if isinstance(value, tuple):
            return [draw(item) for item in value]
        if not isinstance(value, Draw):
            return None if value is None else np.asarray(value)
        sample = rng.uniform if value.dtype.startswith("float") else rng.integers
        return np.asarray(sample(value.low, value.high, value.shape)).astype(value.dtype)

    return [draw(value) for value in example.inputs]


def mapped(function, value):
    if isinstance(value, list | tuple):
        return [mapped(function, item) for item in value]
    return None if value is None else function(value)


def flat(value):
    if isinstance(value, list | tuple):
        return [leaf for item in value for leaf in flat(item)]
    return [] if value is None else [value]


def call(definition, inputs, attrs, device, wanted=None):
    """Run a kernel as the executor does, and return one result for each output slot."""
    context = {
        "device": torch.device(device),
        "generator": torch.Generator("cpu" if device == "meta" else device),
        "wanted": wanted or (True,) * len(definition.outputs),
    }
    keywords = {**definition.attrs, **attrs, **context}
    inputs = [*inputs, *[None] * (len(definition.inputs) - len(inputs))]
    with torch.no_grad():
        results = definition.kernel(*inputs, **{name: keywords[name] for name in definition.keywords})
    results = results if isinstance(results, tuple) else (results,)
    return [*results, *[None] * (len(definition.outputs) - len(results))]


def result_of(type, *inputs, **attrs):
    """The first output of a kernel, for inputs written as in an example."""
    return call(registry()[type], mapped(torch.from_numpy, drawn(Example(inputs, attrs, {}))), attrs, "cpu")[0]


@dataclass
class OneOp:
    program: framework.Program
    feed: dict
    inputs: dict  # slot -> variables
    outputs: dict


def one_op(definition, example):
    arrays = drawn(example)
    results = call(definition, mapped(torch.from_numpy, arrays), example.attrs, "cpu")
    case = OneOp(framework.Program(), {}, {}, {})
    block = case.program.global_block()

    def declare(name, value):
        return block.create_var(name=name, dtype=str(value.dtype).removeprefix("torch."), shape=tuple(value.shape))

    for slot, value in zip(definition.inputs, arrays, strict=False):
        for number, array in enumerate(flat(value)):
            case.feed[name := f"in.{slot.name}.{number}"] = array
            case.inputs.setdefault(slot.name, []).append(declare(name, array))
    for slot, value in zip(definition.outputs, results, strict=True):
        for number, tensor in enumerate(flat(value)):
            case.outputs.setdefault(slot.name, []).append(declare(f"out.{slot.name}.{number}", tensor))
    block.append_op(type=definition.type, inputs=case.inputs, outputs=case.outputs, attrs=example.attrs)
    return case
