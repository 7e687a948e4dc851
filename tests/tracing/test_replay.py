"""A saved step is untrusted: only listed ops run, on plain data."""

import subprocess
import sys

import pytest
import torch
from torch import nn

import framework
from framework.ir import Slot
from framework.ir.capture import CapturedOp, Signature
from framework.ops.pytorch.allowed import ALLOWED
from tests.tracing import faulty, healthy
from tests.tracing.case import built, replayed_gradients


def one_op(type, args, overload="default", **tensors):
    program = framework.Program("torch")
    block = program.global_block()
    for name, tensor in tensors.items():
        block.create_var(name, tensor.dtype, tensor.shape)
        program.values[name] = tensor
    block.create_var("out")
    op = block.append_op(type, {name: name for name in tensors}, {"out": "out"}, {"args": args})
    op.captured = CapturedOp(Signature(type, tuple(map(Slot, tensors)), (Slot("out"),), overload=overload))
    return lambda: framework.Executor().run(program, fetch_list=["out"])[0]


def test_every_allowed_name_is_an_aten_op():
    absent = [name for name in ALLOWED if not any(hasattr(torch.ops.aten, each) for each in (name, name + "_"))]
    assert absent == (["cholesky"] if torch.__version__ >= "2.14" else [])  # that release removed it


def test_an_op_that_is_not_listed_does_not_run(tmp_path):
    target = tmp_path / "written"
    with pytest.raises(framework.UnimplementedError, match="no kernel for: aten.from_file"):
        one_op("aten.from_file", {"filename": str(target), "shared": True, "size": 4})()
    assert not target.exists()


def test_nor_does_one_inside_a_recorded_backward(tmp_path):
    case, target = built(healthy.gradient_reversal), tmp_path / "written"
    program = framework.capture(case.model, case.step)
    (function,) = (op for op in program.all_ops() if op.type == "torch.function")
    args = {"filename": str(target), "shared": True, "size": 4}
    function.attrs["args"]["backward"][0] |= {"op": "aten.from_file", "args": args, "inputs": {}}
    with pytest.raises(framework.UnimplementedError, match="not among the ops"):
        replayed_gradients(program)
    assert not target.exists()


@pytest.mark.parametrize(
    ("type", "overload", "args", "message"),
    [
        ("aten.mul", "left_t", {"l": [1], "n": 3}, "not an op on tensors"),
        ("aten.mul", "__class__", {}, "not among the ops"),
        ("aten.ones", "default", {"size": [2], "dtype": {"torch": "load"}}, "not plain data"),
        ("aten.ones", "default", {"size": [1 << 30, 1 << 20]}, "limit on memory"),
    ],
)
def test_bad_arguments_are_refused(type, overload, args, message):
    with pytest.raises(framework.EnforceNotMet, match=message):
        one_op(type, args, overload)()


def test_a_low_level_kernel_gets_the_checks_that_torch_makes_above_it():
    args = {"bias": None, "running_mean": None, "running_var": None, "training": True, "momentum": 0.1, "eps": 1e-5}
    with pytest.raises(framework.InvalidArgumentError, match="weight must have 3 elements"):
        one_op("aten.native_batch_norm", args, input=torch.ones(2, 3), weight=torch.ones(2))()


def test_empty_tensors_hold_zeros_and_inputs_are_never_written():
    assert not one_op("aten.empty", {"size": [4096]}, "memory_format")().any()
    x = torch.ones(2)
    assert one_op("aten.add_", {"other": 1}, "Tensor", self=x)().tolist() == [2, 2] and x.tolist() == [1, 1]


def test_a_custom_op_is_drawn_and_checked_but_its_numbers_are_skipped():
    @torch.library.custom_op("stopgrad_test::double", mutates_args=())
    def double(x: torch.Tensor) -> torch.Tensor:
        return x * 2

    double.register_autograd(lambda ctx, grad: grad * 2)
    net = nn.Linear(2, 1)
    report = framework.diagnose(framework.capture(net, lambda: double(net(torch.ones(2))).sum()))
    assert [each.code for each in report.diagnostics] == ["unknown-op"] and report.parameters["weight"].gradient
    assert any("stopgrad_test.double" in each.reason for each in report.skipped)


def test_the_structure_of_a_saved_step_is_checked_without_torch(tmp_path):
    case = built(faulty.normalised_in_place)
    framework.save(framework.capture(case.model, case.step), tmp_path / "step.stopgrad")
    code = """if True:
        import sys, framework
        program = framework.load(sys.argv[1])
        program.values.clear()
        print(framework.diagnose(program).findings[0].code, "torch" in sys.modules)"""
    done = subprocess.run([sys.executable, "-c", code, tmp_path / "step.stopgrad"], capture_output=True, text=True)
    assert done.stdout.split() == ["overwritten-variable", "False"], done.stderr
