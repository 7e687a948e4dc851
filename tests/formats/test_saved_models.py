"""Models that Paddle 2.6.2 and 3.3.1 saved in each of their ways, as tests/oracle/saved_models.py recorded them."""

import json
import re

import pytest

import framework
from framework.formats import load_files, to_bytes, to_paddle
from tests.core.building import text
from tests.formats.samples import as_upload, packed, trainable, under

FILES = packed("saved_models.tar.xz")
CASES = sorted({path.rpartition("/")[0] for path in FILES})

# The recorded count is the model's, and these programs hold other weights than their model.
OTHER_WEIGHTS = re.compile(
    r"weight_norm\w*-(forward|train)"  # a static program computes g and v from the layer's first weight
    r"|paddle3/weight_norm(_conv|_whole)?-export"  # this export keeps only their product
    r"|two_losses|alternating"  # each loss trains its own
)
IN_EVAL_MODE = {"paddle2/batch_norm-to_static_infer"}  # the recorded loss is that of training


def opened(case):
    return load_files({name: data for name, data in under(FILES, case).items() if name != "truth.txt"})


def codes(report):
    return [each.code for each in report.diagnostics]


def learning(report):
    return {name for name, state in report.parameters.items() if state.gradient}


@pytest.mark.parametrize("case", CASES)
def test_the_loss_the_trained_weights_and_the_findings_are_paddles(case):
    loss, trained = json.loads(FILES[f"{case}/truth.txt"])
    report = framework.diagnose(opened(case))
    assert codes(report) == (["gradient-blocked"] if "/cut-" in case else [])
    assert not report.skipped
    if loss is not None and case not in IN_EVAL_MODE:
        assert report.numbers.loss == pytest.approx(loss, rel=1e-4)
    if not OTHER_WEIGHTS.search(case):
        assert len(learning(report)) == trained


@pytest.mark.parametrize("case", [case for case in CASES if re.search("norm|lstm-", case)])
def test_the_parameters_survive_saving_and_the_way_back_to_paddle(case):
    program = opened(case)
    weights = {name: data for name, data in under(FILES, case).items() if "params" in name or "pdopt" in name}
    name, content = to_paddle(program)
    for again in load_files({"saved": to_bytes(program)}), load_files({**weights, name: content}):
        assert trainable(again) == trainable(program)
        assert codes(framework.diagnose(again)) == []


@pytest.mark.parametrize("version", ["paddle2", "paddle3"])
class TestInBothVersions:
    def test_a_cut_behind_weight_norm_is_found(self, version):
        program = opened(f"{version}/weight_norm-to_static")
        product = next(op for op in program.all_ops() if op.type in ("elementwise_mul", "pd_op.multiply"))
        program.var(product.output_names[0]).stop_gradient = True
        report = framework.diagnose(program)
        assert codes(report) == ["gradient-blocked"]
        assert trainable(program) - learning(report) == {"linear_0.w_1", "linear_0.w_2"}

    def test_weights_that_each_pass_overwrites_are_named(self, version):
        program = opened(f"{version}/weight_norm-train")
        assert trainable(program) == {"linear_0.w_0", "linear_0.b_0", "linear_1.w_0", "linear_1.b_0"}
        assert any("'linear_0.w_1'" in note and "'linear_0.w_2'" in note for note in program.notes)

    def test_each_of_two_losses_is_judged_on_its_own_weights(self, version):
        program = opened(f"{version}/plain-two_losses")
        first = next(op for op in program.all_ops() if op.type.endswith("mean")).output_names[0]
        for loss, own, other in (None, "linear_0", "linear_1"), (first, "linear_1", "linear_0"):
            report = framework.diagnose(program, loss=loss)
            assert (codes(report), learning(report)) == ([], {f"{own}.w_0", f"{own}.b_0"})
            assert any(note.startswith(f"Another loss trains '{other}") for note in report.notes)


def test_an_unused_weight_as_long_as_a_flat_buffer_is_still_unused():
    document = json.loads(FILES["paddle3/lstm-train/m.json"])
    ops = document["program"]["regions"][0]["blocks"][0]["ops"]
    (buffer,) = (json.dumps(op) for op in ops if op["#"] == "p" and "lstm_0.w_0" in op["A"])
    for number, name in enumerate(["layer_norm_0.w_0", "layer_norm_0.b_0"], 10_000):
        ops.insert(0, json.loads(buffer.replace("lstm_0.w_0", name)))
        ops[0]["O"]["%"] = number
    report = framework.diagnose(load_files(as_upload(document)))
    unused = {name for name, state in report.parameters.items() if state.state == "unused"}
    assert unused == {"layer_norm_0.w_0", "layer_norm_0.b_0"}


def test_a_scalar_that_leaves_out_a_weight_is_another_head():
    program = text("""
        h = data(shape=[2, 3]) @ parameter(shape=[3, 3])
        actor = h @ parameter(shape=[3, 2])
        critic = mean(h @ parameter(shape=[3, 2]) @ parameter(shape=[2, 1]))
        both = mean(actor) + critic
    """)
    for name, shape in {"actor": (2, 2), "critic": (), "both": ()}.items():
        program.var(name).shape = shape
    program.fetches = ["actor", "critic"]
    assert framework.diagnose(program).loss == "actor"
    program.fetches.append("both")
    assert framework.diagnose(program).loss == "both"
