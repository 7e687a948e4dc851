import pytest

import framework
from framework.backward.graph import Graph
from framework.diagnostics.depth import gradient_flow
from framework.diagnostics.flags import set_flags
from framework.diagnostics.judge import Diagnosis
from framework.diagnostics.report import changes
from framework.diagnostics.rule import rules
from framework.diagnostics.terms import loss_terms
from framework.measure.experiments import check_gradient, train
from tests.core.building import analysed, text

HEAD = """x = data(shape=[3, 4], init="normal")
encoder = parameter(shape=[4, 4])
head = parameter(shape=[4, 2])
h = x @ encoder
"""


def model(lines, loss="mean(square(out @ head))"):
    return text(f"{HEAD}{lines}\nloss = {loss}")


def brief(program, **options):
    return [(each.code, each.op and each.op.type) for each in framework.diagnose(program, **options).diagnostics]


@pytest.mark.parametrize("code", [code for code, (rule, _) in rules().items() if not rule.example_is_torch])
def test_each_rules_example_gets_that_finding_alone(code):
    assert [code for code, _ in brief(text(rules()[code][0].example_code))] == [code]


HEALTHY = {
    "straight-through": ("out = h + stop_gradient(round(h) - h)", None),
    "mask": ("out = h * cast(h > 0, 'float32')", None),
    "frozen backbone": ("out = h @ parameter(shape=[4, 4], trainable=False)", None),
    "top-k routing": ("v, i = topk(total(h, axis=1), k=2)\nout = gather(h, i)", None),
    "a metric": ("out = h\nmetric = mean(cast(argmax(h) == 1, 'float32'))", None),
    "-inf mask": ("out = softmax(h + [0.0, 0.0, 0.0, -inf])", None),
    "one zero factor": ("out = h + h @ parameter(shape=[4, 2]) @ parameter(shape=[2, 4], init='zeros')", None),
    "zero layers in series": (
        "out = h + h @ parameter(shape=[4, 4]) @ parameter(shape=[4, 4], init='zeros')\nz = parameter(shape=[4, 4], init='zeros')",
        "mean(square(out @ z @ head - 1.0))",
    ),
    "a bias that cancels": ("out = softmax(h + parameter(shape=[1]))", None),
    "a tiny layer scale": ("out = h + parameter(value=[1e-6]) * tanh(h @ parameter(shape=[4, 4]))", None),
    "a stopped target": ("out = tanh(h)", "mean(square(out @ head - stop_gradient(h @ head)))"),
    "straight-through as a term": ("y = h @ head", "mean(y + stop_gradient(round(y) - y))"),
    "a stabilised logsumexp": ("y = h @ head\nm = stop_gradient(max(y))", "log(total(exp(y - m))) + m"),
    "a constant term": ("out = h", "mean(out @ head) + mean(x)"),
}


@pytest.mark.parametrize("name", HEALTHY)
def test_a_cut_that_costs_nothing_raises_no_alarm(name):
    lines, loss = HEALTHY[name]
    notes = [("frozen-parameter", None)] * (name == "frozen backbone")
    assert brief(model(lines, loss) if loss else model(lines)) == notes


@pytest.mark.parametrize(
    "lines, expected",
    [
        ("out = stop_gradient(tanh(h)) * cast(h > 0, 'float32')", ("gradient-blocked", "assign")),
        ("out = cast(cast(h, 'int32'), 'float32')", ("non-differentiable", "cast")),
        ("out = cast(cast(round(h), 'int32'), 'float32')", ("non-differentiable", "cast")),
        ("out = stop_gradient(cast(h > 0, 'float32'))", ("non-differentiable", "greater_than")),
        ("out = round(h) + stop_gradient(h)", ("zero-gradient", "round")),
        ("out = full_like(h, value=1.0)", ("unused-parameter", "matmul")),
        ("out = exp(h * 1000.0)", ("nan-gradient", "exp")),
        ("e = exp(h * 1000.0)\nout = e / e", ("nan-gradient", "exp")),
        ("out = softmax(h + [-inf, -inf, -inf, -inf])", ("nan-gradient", "softmax")),
        ("out = h + sqrt(h - h)", ("nan-gradient", "sqrt")),
        ("hidden = where(x > 9.0, log(x), 0.0)\nout = hidden + h / (x - x)", ("nan-gradient", "elementwise_div")),
        ("out = clip(h, 50.0, 60.0)", ("dead-gradient", "clip")),
        ("out = sigmoid(h + 200.0)", ("dead-gradient", "sigmoid")),
        ("out = h\nfor i in repeat(90):\n    out = sigmoid(out)", ("vanishing-gradient", "sigmoid")),
    ],
)
def test_the_op_where_the_trouble_begins_is_blamed(lines, expected):
    assert brief(model(lines)) == [expected]


def test_every_fault_is_found_in_one_pass():
    program = model(
        "a = stop_gradient(h)\nb = round(x @ parameter(shape=[4, 4], name='p'))\nspare = parameter(shape=[1])\n"
        "c = range(0.0, 4.0)\nout = a + b + c + range(1.0, 5.0)"
    )
    codes = ["gradient-blocked", "missing-grad-maker", "missing-grad-maker", "unused-parameter", "zero-gradient"]
    assert sorted(code for code, _ in brief(program)) == codes


def test_a_stop_is_harmless_behind_range_and_harmful_behind_dequantize():
    (harmless,) = framework.diagnose(model("p = range(0.0, 4.0)\nout = h + p")).findings
    assert (harmless.fix.stop, harmless.fix.loses) == (["p"], []) and "harmless" in harmless.help
    program = model("out = identity(h)")
    program.without_grad_maker = {"assign"}
    before = framework.diagnose(program)
    assert before.findings[0].fix.loses == ["encoder"] and "silently freezes 'encoder'" in before.findings[0].help
    set_flags(program, stop=["out"])
    after = framework.diagnose(program)
    assert ("bad", "'encoder' now gets no gradient.") in changes(before, after)
    assert after.findings[0].fix is None and "would only raise missing-grad-maker" in after.findings[0].help


def test_written_flags_in_series_are_each_an_origin():
    program = model("a = tanh(h)\nb = a * 2.0\nc = b + parameter(shape=[4], name='bias')\nout = sin(c)")
    for name in ("a", "b", "out"):
        program.var(name).stop_gradient = True
    first, second = framework.diagnose(program).findings
    assert first.fix.code == "a.stop_gradient = False\nb.stop_gradient = False\nout.stop_gradient = False"
    assert (first.vars, first.fix.origins, first.fix.unstop) == (["a"], ["a", "b", "out"], ["a", "b", "out"])
    assert (second.parameters, second.fix.unstop) == (["bias"], ["out"])
    assert set_flags(program, unstop=["a"]) == {"a": False}


def test_a_model_that_is_all_frozen_is_an_error_with_the_smallest_repair():
    program = model("out = h")
    set_flags(program, stop=["encoder", "head"])
    (finding,) = framework.diagnose(program).findings
    assert (finding.code, finding.fix.gains) == ("loss-has-no-gradient", ["head"])


def test_a_parameter_that_the_files_optimizer_leaves_out():
    program = model("out = h")
    framework.SGD().minimize(program.var("loss"))
    assert brief(program) == []
    program.global_block().ops.pop()
    (finding,) = framework.diagnose(program).findings
    assert (finding.code, finding.parameters) == ("not-in-optimizer", ["head"])


def test_the_report_says_what_it_could_not_check():
    report = framework.diagnose(text("x = data(shape=[2])\nloss = mean(x * parameter(shape=[2]))")).to_dict()
    assert {"check": "nan-gradient", "reason": "no value for 'x'"} in report["skipped"]
    assert report["backward_ops"] == ["fill_constant", "mean_grad", "elementwise_mul_grad"]


def test_thresholds_are_adjustable():
    program = text(rules()["vanishing-gradient"][0].example_code)
    assert brief(program, thresholds=framework.Thresholds(vanishing=1e-12)) == []
    assert brief(model("out = h"), thresholds=framework.Thresholds(exploding=1e-3))[0][0] == "exploding-gradient"


def test_a_softmax_output_stands_in_for_a_loss_without_a_false_alarm():
    program = model("out = h", "softmax(out @ head)")
    report = framework.diagnose(program)
    assert not report.findings and report.parameters["encoder"].norm > 1e-3


def test_an_export_that_ends_in_argmax_is_checked_from_its_scores():
    program = text(HEAD + "scores = softmax(h @ head)\nlabel = argmax(scores)")
    program.fetches = ["label"]
    report = framework.diagnose(program)
    assert report.loss == "scores" and not report.findings and "'label' is computed from it" in report.notes[1]


def test_terms_norms_and_flow():
    program = text(
        "a = parameter(value=[3.0, 4.0])\nb = parameter(value=2.0)\nfit = total(a * a)\ndecay = b * b\nloss = fit + 0.5 * decay"
    )
    report = framework.diagnose(program)
    assert [(t.name, t.parameters, t.value) for t in loss_terms(Diagnosis.of(report, report.subject).analysis)] == [
        ("fit", ["a"], 25),
        ("decay", ["b"], 4),
    ]
    assert {
        name: norm for name, _, norm in gradient_flow(Diagnosis.of(report, report.subject).analysis)
    } == pytest.approx({"a": 10, "b": 2})
    assert report.numbers.gradients["decay"].sample == (0.5,)


def test_finite_differences_agree_unless_a_path_is_stopped():
    healthy, half = (analysed(model(f"out = tanh(h) + {h}")).reach for h in ("h", "stop_gradient(h)"))
    assert check_gradient(healthy, "encoder").error < 1e-7
    assert not check_gradient(half, "encoder").agrees


def test_training_lowers_the_loss_and_leaves_the_program_alone():
    program, seen = model("out = tanh(h)"), []
    losses = train(analysed(program).reach, 20, 0.2, progress=lambda *state: seen.append(state))
    assert losses[-1] < 0.1 * losses[0] and seen[-1] == (20, 20) and "encoder" not in program.values
    assert Graph(program).nodes[-1].op.type == "mean"


def test_a_nan_in_a_feed_is_not_held_against_the_op_that_reads_it():
    program = text("x = data(shape=[2])\nloss = mean(log(x) * parameter(shape=[2]))")
    (finding,) = framework.diagnose(program, feed={"x": [1.0, float("nan")]}).findings
    assert "x[1] = nan" in finding.detail and "'x' holds NaN before any op runs" in finding.help


def test_finite_differences_do_not_vouch_for_a_gradient_that_rounding_drowns():
    check = check_gradient(analysed(text(rules()["vanishing-gradient"][0].example_code)).reach, "first")
    assert not check.agrees and "too small" in str(check)


def test_a_toggle_that_brings_the_error_back_says_that_nothing_trains():
    program = model("p = range(0.0, 4.0)\np.stop_gradient = True\nout = h + p")
    before = framework.diagnose(program)
    set_flags(program, unstop=["p"])
    assert changes(before, framework.diagnose(program))[-1][1].startswith("The backward pass cannot be built")
