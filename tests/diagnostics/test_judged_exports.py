"""An inference export gets no alarm for what our stand-ins cause, and its real faults are still found.

The archive holds the models of tests/paddle/exporting.py, as Paddle 2.6.2 and 3.3.1 saved them.
"""

import pickle
import tarfile
from pathlib import Path

import numpy as np
import pytest

import framework
from framework.diagnostics.judge import Diagnosis
from framework.diagnostics.text import summary
from framework.formats import load_files
from framework.runtime.random_values import fill_random
from tests.core.building import text

FILES = {}
with tarfile.open(Path(__file__).parents[1] / "data/judged_exports.tar.xz") as archive:
    for member in filter(tarfile.TarInfo.isfile, archive):
        folder, _, name = member.name.rpartition("/")
        FILES.setdefault(folder, {})[name] = archive.extractfile(member).read()

NUMBERS = {"nan-gradient", "dead-gradient", "exploding-gradient", "vanishing-gradient"}
FIRST_LAYER = {"a.w", "a.b"}


@pytest.fixture(params=["paddle2", "paddle3"])
def version(request):
    return request.param


def opened(version, model, weights=True):
    files = FILES[f"{version}/{model}"]
    program = load_files({name: content for name, content in files.items() if weights or "params" not in name})
    fill_random(program)
    return program


def judged(version, model):
    return framework.diagnose(opened(version, model))


def brief(report):
    return [(each.severity, each.code) for each in report.diagnostics]


def unchecked(report):
    return {each.check for each in report.skipped}


def as_export(source, *fetches):
    program = text(source)
    program.loss, program.fetches = None, list(fetches)
    return program


@pytest.mark.parametrize("weights", [True, False])
@pytest.mark.parametrize("model", ["Mobile", "Lengths", "MeanPooled", "Encoder", "Cascade", "Routed", "TopK"])
def test_a_healthy_export_is_checked_in_full_and_all_of_it_learns(version, model, weights):
    report = framework.diagnose(opened(version, model, weights))
    assert not report.diagnostics and not report.skipped
    assert {state.state for state in report.parameters.values()} - {"statistic"} == {"learns"}


@pytest.mark.parametrize(
    ("model", "code", "parameters"),
    [
        ("Detached", "gradient-blocked", FIRST_LAYER),
        ("DetachedBesideAHead", "gradient-blocked", FIRST_LAYER),
        ("DetachedBeforeArgmax", "gradient-blocked", FIRST_LAYER),
        ("ArgmaxInside", "non-differentiable", FIRST_LAYER),
        ("Rounded", "zero-gradient", FIRST_LAYER),
        ("DeepSigmoid", "vanishing-gradient", FIRST_LAYER),
        ("DeadRelu", "dead-gradient", {*FIRST_LAYER, "b.w"}),
        ("DeadBehindAPyLayer", "dead-gradient", {*FIRST_LAYER, "b.w", "b.b", "c.w"}),
    ],
)
def test_a_fault_is_one_warning(version, model, code, parameters):
    report = judged(version, model)
    assert brief(report) == [("warning", code)] and set(report.findings[0].parameters) == parameters


@pytest.mark.parametrize(("model", "layers"), [("UnderNoGrad", ["ab"]), ("StoppedTwice", ["a", "b"])])
def test_a_no_grad_block_is_one_cause_and_flags_side_by_side_are_two(model, layers):
    report = judged("paddle3", model)
    assert brief(report) == [("warning", "gradient-blocked")] * len(layers)
    expected = [[f"{layer}.{part}" for layer in group for part in "bw"] for group in layers]
    assert sorted(sorted(each.parameters) for each in report.findings) == expected


def test_batch_norm_leaves_eval_mode_only_where_that_mode_is_the_cause(version):
    def says_so(report):
        return any("batch's statistics" in note for note in report.notes)

    program = opened(version, "Mobile")
    before = [dict(op.attrs) for op in program.all_ops()]
    assert says_so(framework.diagnose(program)) and not says_so(judged(version, "FrozenStem"))
    assert [op.attrs for op in program.all_ops()] == before
    assert brief(judged(version, "DeadMobile")) == [("warning", "dead-gradient")]


def test_what_the_file_stores_is_no_fault_of_our_feeds(version):
    assert brief(judged(version, "NegativeVariance")) == [("error", "nan-gradient")]
    tagger = opened(version, "Lengths")
    weight = tagger.all_parameters()[-1].name
    tagger.values[weight] = np.full(tagger.var(weight).shape, np.nan, "float32")
    assert brief(framework.diagnose(tagger)) == [("error", "nan-gradient")]


def test_a_finding_on_made_up_tokens_is_undecided_until_real_ones_are_fed(version):
    program = opened(version, "DeadTagger")
    report = framework.diagnose(program)
    assert brief(report) == [("note", "dead-gradient")] and "not checked: dead-gradient" in summary(report)
    fed = framework.diagnose(program, feed={"tokens": np.array([[3, 5, 8]]), "n": np.array([3])})
    assert brief(fed) == [("warning", "dead-gradient")] and not fed.skipped


def test_a_finding_on_made_up_weights_is_undecided(version):
    report = framework.diagnose(opened(version, "DeadRelu", weights=False))
    assert brief(report) == [("note", "dead-gradient")] and unchecked(report) == {"dead-gradient"}


def test_a_finding_that_feeds_of_another_range_cure_is_a_note():
    program = as_export("x = data(shape=[2, 4])\nw = parameter(value=[1.0, 2.0, 3.0, 4.0])\ny = log(x) * w", "y")
    fill_random(program)
    assert brief(framework.diagnose(program)) == [("note", "nan-gradient")]


@pytest.mark.parametrize("model", ["Lengths", "MeanPooled", "Viterbi"])
def test_a_feed_of_lengths_gets_the_whole_length(version, model):
    values = opened(version, model).values
    assert values["n"].tolist() == [values["tokens"].shape[1]] * 2


def test_a_decoder_is_not_trained_through(version):
    report = judged(version, "Viterbi")
    assert not report.diagnostics and unchecked(report) == {"unused-parameter"}
    assert sorted(state.state for state in report.parameters.values()) == ["learns"] * 7 + ["unused"]


@pytest.mark.parametrize(("model", "code"), [("Cascade", "gradient-blocked"), ("Routed", "non-differentiable")])
def test_a_named_head_is_not_blamed_for_the_head_that_feeds_it(version, model, code):
    program = opened(version, model)
    assert brief(framework.diagnose(program, program.fetches[0])) == [("note", code)]


def test_a_stored_report_finds_its_heads_again(version):
    program = opened(version, "Cascade")
    for loss, heads in ((None, program.fetches), (program.fetches[0], program.fetches[:1])):
        report = framework.diagnose(program, loss)
        again = Diagnosis.of(pickle.loads(pickle.dumps(report)), report.subject)
        assert [value.name for value in again.analysis.reach.targets] == heads


def in_both(*models):
    return [(version, model) for version in ("paddle2", "paddle3") for model in models]


@pytest.mark.parametrize(
    ("version", "model"), [("paddle2", "Quantised"), *in_both("Converted", "Calibrated", "CalibratedWithoutBias")]
)
def test_quantisation_is_one_note_and_no_all_clear(version, model):
    report = judged(version, model)
    (note,) = report.diagnostics
    assert note.severity == "note" and "quantised" in note.help
    assert sorted(each.check for each in report.skipped) == sorted(NUMBERS)
    assert set(note.parameters) == {n for n, s in report.parameters.items() if s.state in ("blocked", "error")}
    assert sum(state.state != "statistic" for state in report.parameters.values()) == 8 - ("WithoutBias" in model)


@pytest.mark.parametrize(
    ("version", "model"),
    [
        ("paddle2", "QuantisedAndDetached"),
        *in_both("ConvertedAndDetached", "DetachedAndConverted", "CalibratedAndDetached"),
    ],
)
def test_quantisation_hides_no_other_cut(version, model):
    (finding,) = judged(version, model).findings
    assert finding.code == "gradient-blocked" and "detach()" in finding.detail


def test_fake_quantisation_passes_the_gradient():
    report = judged("paddle2", "FakeQuantised")
    assert not report.diagnostics and not report.skipped
    assert sum(bool(state.norm) for state in report.parameters.values()) == 8


@pytest.mark.parametrize("model", ["Binary", "Gated"])
def test_a_pylayer_without_its_backward_runs_and_is_no_all_clear(version, model):
    report = judged(version, model)
    assert not report.diagnostics and unchecked(report) == NUMBERS
    assert all(state.norm > 0 for state in report.parameters.values())


@pytest.mark.parametrize(("model", "frozen"), [("FrozenStem", 1), ("FrozenNorm", 2)])
def test_statistics_are_not_counted_among_the_frozen(version, model, frozen):
    report = judged(version, model)
    assert [(each.code, len(each.parameters)) for each in report.diagnostics] == [("frozen-parameter", frozen)]
    assert summary(report).endswith(
        f"{8 - frozen} of {8 - frozen} trainable parameters get a gradient; {frozen} frozen."
    )


def test_statistics_that_a_program_declares_as_parameters_are_not_frozen():
    program = text(
        """
        x = data(shape=[4, 2, 3, 3], init="normal")
        scale, bias = parameter(value=[1.0, 2.0]), parameter(value=[0.0, 1.0])
        m = parameter(value=[0.0, 0.0], trainable=False)
        v = parameter(value=[1.0, 1.0], trainable=False)
        y = batch_norm(x, scale, bias, m, v)
        loss = mean(square(y))
        """
    )
    report = framework.diagnose(program)
    assert report.parameters["m"].state == report.parameters["v"].state == "statistic"
    assert not report.diagnostics and "frozen" not in summary(report)


def test_one_op_repeated_in_many_layers_is_one_finding():
    source = "x = data(shape=[2, 4])\nh = x @ parameter(shape=[4, 4])\n"
    source += "h = h + sign(x @ parameter(shape=[4, 4]))\n" * 3 + "y = h @ parameter(shape=[4, 2])"
    (finding,) = framework.diagnose(as_export(source, "y")).findings
    assert len(finding.parameters) == 3 and "2 ops like it" in finding.detail


def test_a_missing_grad_maker_is_an_error_only_where_a_parameter_needs_it():
    def report(stop):
        source = f"w = parameter(value=[4.0])\nv = parameter(value=[1.0])\ny = range(0.0, {stop}, 1.0) * v"
        return brief(framework.diagnose(as_export(source + " * w" * (stop != "w"), "y")))

    assert report("4.0") == [("note", "missing-grad-maker")]
    assert report("w") == [("error", "missing-grad-maker")]


def test_a_saturated_last_sigmoid_is_a_note():
    program = as_export("x = data(value=[[1.0, 1.0]])\nw = parameter(value=[[60.0], [60.0]])\ny = sigmoid(x @ w)", "y")
    report = framework.diagnose(program)
    assert brief(report) == [("note", "dead-gradient")] and unchecked(report) == {"dead-gradient"}
