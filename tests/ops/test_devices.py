"""Every kernel and grad kernel stays on its inputs' device. Without a GPU, meta tensors stand in for one."""

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import framework
from framework.ir import GradState
from tests.ops.example_programs import call, drawn, examples, flat, mapped, on_each_device, one_op

# What these compute, or the shape of it, depends on values that they must read. A meta tensor has none.
READS_VALUES = {
    "bincount", "linspace", "logspace", "masked_select", "range", "repeat_interleave", "select_input", "unique",
    "unique_consecutive", "where_index",
    "distribute_fpn_proposals", "generate_proposals_v2", "matrix_nms", "multiclass_nms3", "nms",
}  # fmt: skip


class OneDevice(TorchDispatchMode):
    """Meta kernels often accept a tensor left on the CPU, which a GPU's would refuse or copy."""

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor) and leaf.dim()]
        assert len({tensor.device for tensor in tensors}) <= 1, f"{function} mixes devices"
        return function(*args, **(kwargs or {}))


def forward_and_backward(definition, example, device):
    """The op's outputs and its grad op's."""
    inputs = mapped(lambda array: torch.from_numpy(array).to(device), drawn(example))
    outputs = call(definition, inputs, example.attrs, device)
    if definition.gradient not in (GradState.HAS_GRAD_MAKER, GradState.ZERO):
        return flat(outputs)
    grad = definition.grad_def
    values = dict(zip((slot.name for slot in definition.outputs), outputs, strict=True))
    upstream = {name: mapped(torch.ones_like, values[slot]) for name, slot in grad.upstream.items()}
    values |= dict(zip((slot.name for slot in definition.inputs), inputs, strict=False)) | upstream
    for name in grad.shape_only:  # as the executor passes them
        values[name] = mapped(lambda tensor: tensor.to("meta"), values.get(name))
    kept = [values.get(slot.name) for slot in grad.inputs]
    wanted = tuple(values.get(slot.name) is not None for slot in definition.grad_inputs)
    return flat(outputs) + flat(call(grad, kept, example.attrs, device, wanted))


def layout(tensors):
    return [(tensor.shape, tensor.dtype) for tensor in tensors]


@pytest.mark.parametrize(("definition", "example"), examples(lambda op: op.type not in READS_VALUES))
def test_results_stay_on_the_device_and_nothing_is_read_from_it(definition, example):
    with OneDevice():
        results = forward_and_backward(definition, example, "meta")
    assert {tensor.device.type for tensor in results} == {"meta"}
    assert layout(results) == layout(forward_and_backward(definition, example, "cpu"))


@pytest.mark.parametrize("type", sorted(READS_VALUES))
def test_only_ops_that_read_values_are_listed(type):
    with pytest.raises((RuntimeError, NotImplementedError), match="(?i)meta|data"):
        for param in examples(lambda op: op.type == type):
            forward_and_backward(*param.values, "meta")


@pytest.mark.parametrize(("definition", "example", "device"), on_each_device(examples()))
def test_a_device_computes_what_the_kernel_does_on_the_cpu(definition, example, device):
    # With another default device, a tensor that a kernel makes without naming its device gives itself away.
    with torch.device("meta"):
        assert {tensor.device.type for tensor in forward_and_backward(definition, example, device)} == {device}
    case = one_op(definition, example)
    found = framework.Executor(device).run(case.program, case.feed, flat(list(case.outputs.values())))
    expected = flat(call(definition, mapped(torch.from_numpy, drawn(example)), example.attrs, "cpu"))
    assert layout(map(torch.from_numpy, found)) == layout(expected)
    if "generator" not in definition.keywords:
        for value, tensor in zip(found, expected, strict=True):
            # A singular vector's sign is arbitrary, and a GPU's solver may choose the other one.
            signless = np.abs if definition.type == "svd" and device != "cpu" else np.asarray
            np.testing.assert_allclose(signless(value), signless(tensor.numpy()), rtol=1e-5, atol=1e-7)
