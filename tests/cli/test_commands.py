import json
from pathlib import Path

import numpy as np
import pytest
from sarif_pydantic import Sarif

import framework
from framework.cli import main
from framework.diagnostics.rule import rules

DATA = Path(__file__).parents[1] / "data"
DEQUANTIZE = DATA / "programs/paddle2/fault_no_grad_maker/program.pdmodel"
BLOCKED = DATA / "programs/paddle2/fault_stop_gradient_mid_graph"
POSITIONS = DATA / "programs/paddle1/model_transformer_xl_positions/program.pdmodel"


@pytest.fixture
def stopgrad(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def call(*words):
        code = main([str(word) for word in words])
        return code, "".join(capsys.readouterr())

    return call


def test_stopping_dequantized_clears_the_error_and_warns_about_the_encoder(stopgrad):
    code, out = stopgrad("check", DEQUANTIZE)
    assert code == 1 and "Operator dequantize's GradOpMaker has not been registered.\nPlease check whether" in out
    code, out = stopgrad("check", DEQUANTIZE, "--stop", "dequantized")
    assert code == 0 and "warning[gradient-blocked]: 'encoder' gets no gradient" in out and "error[" not in out
    assert stopgrad("check", DEQUANTIZE, "--stop", "dequantized", "--strict")[0] == 1


def test_range_is_clean_in_paddle_until_asked_what_if(stopgrad):
    assert stopgrad("check", POSITIONS, "--strict")[0] == 0
    code, out = stopgrad("check", POSITIONS, "--without-grad-maker", "range")
    assert code == 1 and "Operator range's GradOpMaker" in out


def test_the_text_of_a_finding(stopgrad):
    Path("model.sg").write_text(rules()["gradient-blocked"][0].example_code)
    assert stopgrad("check", "model.sg")[1].startswith(
        "warning[gradient-blocked]: 'encoder' gets no gradient\n"
        "  --> model.sg:4, op 1 (tanh)\n"
        "   | hidden = tanh(x @ encoder)\n"
        "   hidden has stop_gradient=True, and every path from 'encoder' to the loss runs through it\n"
        "   fix: --unstop hidden   ('encoder' gains a gradient; nothing loses one)\n"
    )


@pytest.mark.parametrize(
    "pattern, code",
    [("gradient-blocked", 0), ("gradient-blocked:encoder", 0), ("gradient-blocked:tanh_0.tmp_0", 0),
     ("gradient-blocked:tanh", 0), ("gradient-blocked:head", 1), ("zero-gradient", 1), ("blocked", 2)],
)  # fmt: skip
def test_ignore(stopgrad, pattern, code):
    assert stopgrad("check", BLOCKED / "program.pdmodel", "--strict", "--ignore", pattern)[0] == code


def test_json_and_why(stopgrad):
    _, out = stopgrad("check", BLOCKED / "program.pdmodel", "--format", "json", "--why", "encoder", "--why", "head")
    report = json.loads(out)
    assert report["diagnostics"][0]["op"] == {"block": 0, "index": 1, "type": "tanh"}
    assert [[hop["var"] for hop in answer["cuts"]] for answer in report["why"]] == [["tanh_0.tmp_0"], []]
    assert (
        "cut: tanh_0.tmp_0 has stop_gradient=True"
        in stopgrad("check", BLOCKED / "program.pdmodel", "--why", "encoder")[1]
    )


@pytest.mark.parametrize("code", [code for code, (rule, _) in rules().items() if not rule.example_is_torch])
def test_sarif_is_read_by_an_independent_model_of_the_format(stopgrad, code):
    Path("模型 1.sg").write_text(rules()[code][0].example_code)
    sarif = json.loads(stopgrad("check", "模型 1.sg", "--format", "sarif")[1])
    place = Sarif.model_validate(sarif).runs[0].results[0].locations[0].physical_location
    assert place.artifact_location.uri == "%E6%A8%A1%E5%9E%8B%201.sg" and place.region.start_line > 0
    assert [result["ruleId"] for result in sarif["runs"][0]["results"]] == [code]


def test_run_saves_paddles_gradients(stopgrad):
    code, out = stopgrad("run", BLOCKED / "program.pdmodel", "--feed", BLOCKED / "inputs.npz", "-o", "grads.npz")
    ours, paddles = np.load("grads.npz"), np.load(BLOCKED / "expected.npz")
    assert code == 0 and "none (blocked)" in out and set(ours) == set(paddles)
    for name in paddles:
        np.testing.assert_allclose(ours[name], paddles[name], rtol=1e-4)


def test_run_offers_random_values_and_labels_them(stopgrad):
    code, out = stopgrad("run", POSITIONS)
    assert code == 2 and "--random" in out
    code, out = stopgrad("run", POSITIONS, "--random")
    assert code == 0 and "seeded random values" in out


@pytest.mark.parametrize("name", ["fixed.stopgrad", "fixed.pdmodel"])
def test_save_keeps_the_toggles(stopgrad, name):
    stopgrad("check", BLOCKED / "program.pdmodel", "--unstop", "tanh_0.tmp_0", "--save", name)
    assert not framework.load(name).var("tanh_0.tmp_0").stop_gradient


@pytest.mark.parametrize(
    "words, message",
    [
        (["check", "absent.pdmodel"], "absent.pdmodel"),
        (["check", DEQUANTIZE, "--stop", "dequantised"], "Did you mean 'dequantized'"),
        (["check", DEQUANTIZE, "--loss", "nothing"], "no variable 'nothing'"),
        (["check", DEQUANTIZE, "--without-grad-maker", "rnge"], "no op 'rnge'"),
        (["check", DEQUANTIZE, "--stop", "x", "--unstop", "x"], "both"),
        (["check", DEQUANTIZE, "--device", "tpu"], "'cpu', 'cuda'"),
        (["check", DEQUANTIZE, "--feed", DEQUANTIZE], "not an .npz"),
        (["run", POSITIONS, "--random", "-o", "no/folder.npz"], "no/folder.npz"),
        (["draw", DEQUANTIZE, "-o", "graph.png"], ".svg, .dot or .html"),
        (["check", DEQUANTIZE, "--vanishing", "10", "--exploding", "1"], "must be below --exploding (1)"),
        (["check", DEQUANTIZE, "--save", "fixed.json"], "as .pdmodel or .stopgrad"),
        (["explain", "nonsense"], "The codes are"),
        (["spec", "diff", "absent.spec"], "absent.spec"),
        (["app", "absent.pdmodel"], "absent.pdmodel"),
    ],
)
def test_input_that_cannot_be_used_is_one_line_and_exit_2(stopgrad, words, message):
    code, out = stopgrad(*words)
    assert code == 2 and message in out and out.count("\n") == 1 and not list(Path().iterdir())


def test_names_send_no_control_codes_to_the_terminal_and_are_quoted_for_the_shell(stopgrad):
    Path("odd.sg").write_text("w = parameter(shape=[1])\nloss = mean(stop_gradient(w, name='a b\\x1b[2J; rm'))")
    out = stopgrad("check", "odd.sg")[1]
    assert "\x1b" not in out and "--unstop 'a b\\x1b[2J; rm'" in out


@pytest.mark.parametrize("code", rules())
def test_explain(stopgrad, code):
    out = stopgrad("explain", code)[1]
    assert all(part in out for part in (f"[{code}]", "Example", "In Paddle:", "In PyTorch:"))


def test_spec(stopgrad):
    spec = Path("my ops.spec")
    assert stopgrad("spec", "write", spec)[0] == 0
    types = spec.read_text().splitlines()
    assert "sin" in types and not {"tanh", "matmul", "range", "arg_max"} & set(types)
    for encoding in ("utf-8-sig", "utf-16"):
        spec.write_bytes("\r\n\r\n".join(reversed(types)).encode(encoding))
        assert stopgrad("spec", "diff", spec)[0] == 0
    spec.write_text("\n".join(["gone", *(each for each in types if each != "sin")]))
    code, out = stopgrad("spec", "diff", spec)
    added, removed = out.split("Removed")
    assert code == 1 and added.startswith("Added") and "\n  sin\n" in added and "\n  gone\n" in removed
    assert "stopgrad spec write 'my ops.spec'" in out


def test_a_threshold_that_is_no_number_is_refused_in_plain_words(stopgrad, capsys):
    with pytest.raises(SystemExit):
        stopgrad("check", DEQUANTIZE, "--vanishing", "tiny")
    assert "--vanishing: must be a number above zero" in capsys.readouterr().err


def test_a_script_is_not_taken_for_a_spec_that_should_be_written_over(stopgrad):
    Path("train.py").write_text("import torch\n")
    code, out = stopgrad("spec", "diff", "train.py")
    assert code == 2 and "not a spec file" in out and "spec write" not in out
