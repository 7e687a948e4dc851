import dataclasses
import io
import json
import math
import os
import zipfile

import numpy as np
import pytest

from framework import diagnose
from framework.formats import load, load_files, save, to_bytes
from framework.ir import Dialect, FormatError, GradState, Operator, Origin, Program, Slot, Source, Stop, Variable
from framework.ir.capture import Capture, CapturedOp, EarlierBackward, Overwrite, Signature, Skipped
from tests.formats.samples import DATA, refusal, zipped

ATTRS = {"nan": math.nan, "low": -math.inf, "z": 1j, "nested": {"tensor": [1, None], 2: True}, "text": "\udc80 模"}


def full_program():
    """Every field of the IR is set. `version1.stopgrad` was written from this."""
    program = Program("torch")
    top, body = program.global_block(), program.create_block()
    source = Source("net.py", 2, "y = x * w", "forward", (Source("train.py", 9, "net(x)", "main"),))
    top.vars["w"] = Variable(top, "w", "float32", (2,), True, True, True, "tensor", Stop("frozen", "net.py:1"), source)
    top.vars["y"] = Variable(top, "y", shape=())
    body.vars["items"], body.args = Variable(body, "items", kind="list"), ["items"]
    forward = Operator(top, "mul", {"X": ["w"], "Y": []}, {"Out": ["y"]}, dict(ATTRS), "forward", source, "a/b", (1,))
    top.ops = [forward, Operator(top, "mul_grad", {}, {}, {}, "backward", forward=forward)]
    program.values = {"w": np.array([1.5, -2], "float32")}
    program.random_values, program.optimized, program.without_grad_maker = {"w"}, set(), {"range"}
    program.loss, program.fetches, program.notes, program.sources = "y", ["y"], ["A note."], {"net.py": "\ny = x * w"}
    program.origin = Origin("programdesc", "m.pdmodel", b"\n\x00")
    program.capture = Capture()
    return program


def described(item):
    """Found by reflection, so that a field added to the IR fails here until it is saved."""
    if isinstance(item, Operator | Variable):
        fields = {field.name: getattr(item, field.name) for field in dataclasses.fields(item)}
        forward = fields.get("forward")
        return repr({**fields, "block": item.block.idx, "_index": 0, "forward": forward and forward.place})
    if isinstance(item, Dialect):
        return item.name
    if isinstance(item, dict):
        return {key: described(value) for key, value in item.items() if key != "program"}
    if isinstance(item, list):
        return [described(value) for value in item]
    if isinstance(item, np.ndarray):
        return item.dtype, item.shape, item.tobytes()
    return described(vars(item)) if hasattr(item, "__dict__") else item


def reopened(program):
    return load_files({"upload": to_bytes(program)})


def members(program):
    with zipfile.ZipFile(io.BytesIO(to_bytes(program))) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def test_every_field_comes_back():
    assert described(reopened(full_program())) == described(full_program())


def test_what_a_capture_learned_comes_back():
    program = full_program()
    forward, source = program.global_block().ops[0], program.var("w").source
    program.capture = Capture(source, 1024.0, (Skipped("dead-loss-term", "a reason"),))
    slots = (Slot("X", many=True), Slot("Y", optional=True)), (Slot("Out", optional=True),)
    signature = Signature("mul", *slots, GradState.ZERO, frozenset({"Y"}), "Tensor", "scale", "a reason")
    forward.captured = CapturedOp(signature, (Overwrite("w", ("w",), "y"),), EarlierBackward(source, True))
    assert described(reopened(program)) == described(program)
    program.capture = None
    assert reopened(program).capture is None


@pytest.mark.parametrize(
    ("name", "codes", "norm"), [("overwritten", ["overwritten-variable"], None), ("custom_backward", [], 13.0)]
)
def test_a_step_that_the_first_release_captured_still_opens(name, codes, norm):
    """Commit 2328885 wrote these. In the second, a Function reverses the gradient of w = [2.5, 6] in sum(w * w)."""
    program = load(DATA / f"version1_{name}.stopgrad")
    report = diagnose(program)
    assert [each.code for each in report.findings] == codes and program.capture == Capture()
    assert all(op.captured and op.attrs.keys() <= {"args"} for op in program.all_ops())
    assert norm is None or (report.parameters["w"].norm, report.numbers.gradients["w"].sample) == (norm, (-5, -12))
    with zipfile.ZipFile(DATA / f"version1_{name}.stopgrad") as archive:
        blocks = json.loads(archive.read("stopgrad.json"))["blocks"]
    again = json.loads(members(program)["stopgrad.json"])["blocks"]
    assert [op["attrs"] for op in again[0]["ops"]] == [op["attrs"] for op in blocks[0]["ops"]]


def test_a_version_1_file_still_opens():
    assert described(load(DATA / "version1.stopgrad")) == described(full_program())


@pytest.mark.parametrize("name", ["paddle1_export", "paddle2_loop_training.pdmodel", "paddle3_adam"])
def test_paddle_programs_come_back_whole(name):
    program = load(DATA / name)
    assert described(reopened(program)) == described(program)


def test_torch_tensors_come_back_exactly():
    import torch

    program, numbers = Program(), torch.tensor([[1.5, -0.25, 3.0], [0.0, 2.0, 4.0]], requires_grad=True)
    dtypes = (torch.bfloat16, torch.float8_e4m3fn, torch.float16, torch.bool, torch.complex64)
    program.values = {str(dtype): numbers.to(dtype).T for dtype in dtypes}
    program.values.update(scalar=numbers[0, 0], empty=numbers[:0], expanded=numbers[0, 0].expand(3))
    for name, array in reopened(program).values.items():
        tensor = program.values[name]
        assert f"torch.{array.dtype.name}" == str(tensor.dtype)
        assert array.astype("complex64").tolist() == tensor.to(torch.complex64).tolist()


def test_shared_stacks_and_tied_weights_are_stored_once():
    program = full_program()
    program.values["tied"] = program.values["w"]
    program.global_block().ops[1].source = dataclasses.replace(program.var("w").source)
    manifest = json.loads(members(program)["stopgrad.json"])
    assert [len(manifest[table]) for table in ("tensors", "stacks", "frames")] == [1, 1, 2]


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda manifest: manifest.update(version=2), "Upgrade stopgrad"),
        (lambda manifest: manifest.update(dialect="other"), "damaged"),
        (lambda manifest: manifest["capture"].update(loss_scale=0.0), "damaged"),
        (lambda manifest: manifest["blocks"][1].update(parent=1), "cyclic"),
        (lambda manifest: manifest["blocks"][0]["ops"][0].update(forward=[0, 1]), "damaged"),
        (lambda manifest: manifest["tensors"][0].update(shape=[10**12]), "damaged"),
        (lambda manifest: manifest["tensors"][0].update(dtype="object"), "not supported"),
    ],
)
def test_a_changed_manifest_is_refused(change, said):
    files = members(full_program())
    manifest = json.loads(files["stopgrad.json"])
    change(manifest)
    assert said in refusal({"upload": zipped({**files, "stopgrad.json": json.dumps(manifest)})})


def test_a_failed_save_leaves_the_old_file_and_nothing_else(tmp_path):
    program, path = full_program(), tmp_path / "step.stopgrad"
    save(program, path)
    program.values["w"] = object()
    with pytest.raises(FormatError, match="cannot be saved"):
        save(program, path)
    assert os.listdir(tmp_path) == [path.name] and path.read_bytes() == to_bytes(full_program())
    with pytest.raises(FormatError, match="cannot be written"):
        save(full_program(), tmp_path / "missing" / "step.stopgrad")
