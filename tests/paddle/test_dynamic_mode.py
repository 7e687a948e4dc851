import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import framework
from framework.cli import main

HEALTHY = """plain slice_assignment straight_through flag_set_after_use recomputed converted converted_method
    mixed_precision groups_with_a_schedule clipped_large_gradients by_hand by_grad with_a_closure
    with_a_teacher_and_evaluation sparse_embedding_and_lstm normalised_weights transformer an_empty_batch_now_and_then"""
BROKEN = {
    "flagged": ("gradient-blocked", "stop_gradient = True"),
    "detached": ("gradient-blocked", "set stop_gradient = True on them"),
    "under_no_grad": ("gradient-blocked", "paddle.no_grad"),
    "through_numpy": ("gradient-blocked", "Paddle's own ops"),
    "wrapped_again": ("gradient-blocked", "to_tensor"),
    "written_through_a_view": ("gradient-blocked", "z[i, j]"),
    "recomputed_from_data": ("gradient-blocked", "recompute"),
    "closed_over": ("gradient-blocked", "PyLayer's apply"),
    "rounded": ("zero-gradient", "round"),
    "chosen": ("non-differentiable", "argmax"),
    "term_as_a_number": ("dead-loss-term", "item"),
    "softmax_twice": ("wrong-loss-input", "softmax"),
    "broadcast": ("loss-broadcast", "64"),
    "all_frozen": ("loss-has-no-gradient", "stop_gradient = False"),
    "cut_later": ("loss-has-no-gradient", "detach"),
    "overwritten": ("overwritten-variable", "tanh saved"),
    "carried_over": ("freed-graph", "carried over"),
    "never_cleared": ("gradient-not-cleared", "clear_grad()"),
    "cleared_too_early": ("gradient-discarded", "clear_grad()"),
    "in_a_plain_list": ("not-in-optimizer", "LayerList"),
    "left_in_eval_mode": ("wrong-mode", "train()"),
    "schedule_never_stepped": ("learning-rate-too-low", "stepped 0 times"),
    "late_root_of_zero": ("nan-gradient", "derivative of sqrt"),
    "late_nan_in_the_data": ("nan-gradient", "'batch' holds NaN"),
    "nan_hidden_by_a_relu": ("nan-gradient", "'batch' holds NaN"),
    "nan_hidden_in_a_traced_step": ("nan-gradient", "'batch' holds NaN"),
    "made_in_forward": ("not-in-optimizer", "new weights in every forward pass"),
    "one_logit_with_soft_labels": ("wrong-loss-input", "softmax over one class"),
    "warm_up_never_stepped": ("learning-rate-too-low", "is never stepped"),
    "no_second_derivative": ("missing-grad-maker", "erfinv"),
}
STEPS = """flag no_grad numpy_round_trip operators indexing rearranging convolutions attention recurrent
    gradient_penalty converted straight_through reversed_gradient"""
SCRIPT = """import paddle
from paddle.nn.functional import gelu

paddle.seed(0)
body, head, x = paddle.nn.Linear(4, 8), paddle.nn.Linear(8, 1), paddle.randn([16, 4])
optimizer = paddle.optimizer.SGD(0.1, parameters=body.parameters() + head.parameters())
for step in range(12):
    hidden = gelu(body(x))
    hidden.stop_gradient = True
    loss = (head(hidden) - x[:, :1]).square().mean()
    print(float(loss))
    loss.backward()
    optimizer.step()
    optimizer.clear_grad()
"""


def findings(report):
    return [each for each in report["diagnostics"] if each["severity"] != "note"]


@pytest.mark.parametrize("name", HEALTHY.split())
def test_a_healthy_loop_runs_as_it_does_unwatched_and_gets_no_finding(dynamic, name):
    report = dynamic.call("watch", name)
    assert not report["raised"] and not report["diagnostics"], report["text"]
    assert ("not checked" in report["text"]) == name.startswith("converted"), report["text"]
    assert "teacher" in name or re.search(r"(\d+) of \1 trainable", report["text"]), report["text"]


@pytest.mark.parametrize("name", BROKEN)
def test_a_broken_loop_gets_one_finding_at_its_line_in_paddles_words(dynamic, name):
    report, (code, words) = dynamic.call("watch", name), BROKEN[name]
    assert [each["code"] for each in findings(report)] == [code], report["text"]
    assert findings(report)[0]["source"]["code"].endswith("# here"), report["text"]
    said = " ".join(findings(report)[0].get(key) or "" for key in ("message", "detail", "help"))
    assert words in said and not re.search("torch|requires_grad|zero_grad|clamp|ModuleList", said), said
    assert "stopgrad itself failed" not in report["text"]


def gradients(program):
    program = program.clone()
    pairs = framework.append_backward(program.global_block().var(program.loss))
    loss, *found = framework.Executor().run(program, {}, [program.loss, *(gradient for _, gradient in pairs)])
    return loss, {weight.name: numbers for (weight, _), numbers in zip(pairs, found, strict=True)}


def assert_same(program, paddles):
    loss, ours = gradients(program)
    assert loss == pytest.approx(paddles["loss"], rel=1e-4)
    theirs = {name: np.array(each) for name, each in paddles["gradients"].items()}
    assert {name for name, each in theirs.items() if each.any()} <= ours.keys() <= theirs.keys()
    for name, numbers in ours.items():
        np.testing.assert_allclose(numbers, theirs[name], rtol=2e-3, atol=2e-5, err_msg=name)


@pytest.mark.parametrize("name", STEPS.split())
def test_a_step_gives_paddles_gradients_with_its_cut_and_once_that_is_toggled(dynamic, name, tmp_path):
    with_cut, without = dynamic.call("capture", name, str(tmp_path / "step.stopgrad"))
    program = framework.load(tmp_path / "step.stopgrad")
    assert_same(program, with_cut)
    cuts = [var for var in program.list_vars() if var.stopped_by]
    assert cuts
    for var in cuts:
        var.stop_gradient = False
    assert_same(program, without)


def test_an_op_that_cannot_be_run_again_keeps_its_place_and_the_report_says_so(dynamic, tmp_path):
    dynamic.call("capture", "recomputed", str(tmp_path / "step.stopgrad"))
    report = framework.diagnose(framework.load(tmp_path / "step.stopgrad"))
    assert [each.code for each in report.findings] == ["gradient-blocked"]
    assert any("paddle.recompute" in each.reason for each in report.skipped), report.to_text()


@pytest.mark.parametrize(
    ("name", "outcome", "words"),
    [
        ("whole_step", "passed", "6 of 6"),
        ("with_a_teacher", "passed", "6 of 6"),
        ("head_left_out", "failed", "not-in-optimizer"),
        ("spare_layer", "failed", "unused-parameter"),
        ("written_in_place", "failed", "overwritten-variable"),
        ("backward_twice", "failed", "freed-graph"),
        ("on_indices", "failed", "loss-has-no-gradient"),
        ("no_loss", "failed", "It returned a float"),
    ],
)
def test_assert_trains_takes_a_layer(dynamic, name, outcome, words):
    result = dynamic.call("assert_trains", name)
    assert words in result.get(outcome, ""), result


def test_a_device_reduces_to_the_numbers_that_the_host_reads(dynamic):
    np.testing.assert_allclose(*dynamic.call("measure_from_afar"), rtol=1e-5)


def test_a_run_has_paddles_ops_in_their_layers_and_paddles_calls(dynamic, tmp_path):
    dynamic.call("watch", "plain", str(tmp_path / "run.stopgrad"))
    ops = framework.load(tmp_path / "run.stopgrad").global_block().ops
    assert [op.scope.rpartition("/")[2] for op in ops if "linear" in op.type] == ["body", "middle", "head"]
    assert [Path(op.source.file).name for op in ops if op.type == "pd_op.tanh"] == ["dynamic_loops.py"] * 2
    main(["draw", str(tmp_path / "run.stopgrad"), "-o", str(tmp_path / "run.html")])
    assert "zero_grad" not in (tmp_path / "run.html").read_text()


@pytest.mark.parametrize(("command", "step"), [(["watch", "--tensors"], 1), (["capture", "--step", "7"], 7)])
def test_the_commands_need_only_paddle_and_keep_a_step_that_can_be_toggled(python, command, step, tmp_path):
    (tmp_path / "train.py").write_text(SCRIPT)
    arguments = [*command, "--python", python, "--format", "json", "-o", "kept.stopgrad", "train.py"]
    done = subprocess.run([sys.executable, "-m", "framework", *arguments], cwd=tmp_path, capture_output=True, text=True)
    (found,) = findings(json.loads(done.stdout))
    assert (found["code"], found["source"]["line"]) == ("gradient-blocked", 9)
    program = framework.load(tmp_path / "kept.stopgrad")
    assert "pd_op.gelu" in [op.type for op in program.global_block().ops]
    next(var for var in program.list_vars() if var.stopped_by).stop_gradient = False
    loss, found = gradients(program)
    assert loss == pytest.approx(float(re.findall(r"^\d+\.\d+$", done.stderr, re.MULTILINE)[step - 1]), rel=1e-5)
    assert {name for name, each in found.items() if each.any()} == {
        "body.weight",
        "body.bias",
        "head.weight",
        "head.bias",
    }


def test_a_kept_step_names_a_nan_that_paddles_relu_hides_from_the_loss(python, tmp_path):
    script = SCRIPT.replace("gelu", "relu").replace("    hidden.stop_gradient = True\n", "")
    (tmp_path / "train.py").write_text(script.replace("for step in", "x[3, 1] = float('nan')\nfor step in"))
    arguments = ["capture", "--python", python, "--format", "json", "-o", "kept.stopgrad", "train.py"]
    done = subprocess.run([sys.executable, "-m", "framework", *arguments], cwd=tmp_path, capture_output=True, text=True)
    (found,) = findings(json.loads(done.stdout))
    assert found["code"] == "nan-gradient" and "'x' holds NaN" in found["help"]


def test_watching_keeps_no_graph_alive(python, tmp_path):
    """A PyLayer's context lives as long as its node. The evaluation's graph is never used."""
    (tmp_path / "train.py").write_text(
        """import gc, weakref, paddle

class Mark:
    alive = weakref.WeakSet()

class Marked(paddle.autograd.PyLayer):
    @staticmethod
    def forward(ctx, x):
        ctx.mark = Mark()
        Mark.alive.add(ctx.mark)
        return x * 1.5

    @staticmethod
    def backward(ctx, gradient):
        return gradient * 1.5

model, x = paddle.nn.Linear(4, 1), paddle.randn([16, 4])
optimizer = paddle.optimizer.SGD(0.01, parameters=model.parameters())
def count():
    gc.collect()
    print("alive", len(Mark.alive))
for batch in range(20):
    Marked.apply(model(x)).mean()
count()
for step in range(20):
    optimizer.clear_grad()
    Marked.apply(model(x)).square().mean().backward()
    optimizer.step()
count()
"""
    )
    command = [sys.executable, "-m", "framework", "watch", "--python", python, "train.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert re.findall(r"alive (\d+)", done.stdout) == ["0", "0"]
