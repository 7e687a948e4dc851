import pytest

from framework import FormatError, diagnose, load
from framework.diagnostics.flags import set_flags
from framework.formats.text import read_text
from framework.measure.experiments import check_gradient, train
from framework.teaching.lessons import lessons, read_lesson
from tests.core.building import analysed

FINDINGS = {
    "chain_rule": [],
    "accumulation": [],
    "range": ["missing-grad-maker"],
    "harmful_stop": ["missing-grad-maker"],
    "freezing": ["frozen-parameter"],
    "blocked": ["gradient-blocked"],
    "argmax": ["non-differentiable"],
    "rounding": ["zero-gradient"],
    "straight_through": [],
    "nan_where": ["nan-gradient"],
    "vanishing": ["vanishing-gradient"],
    "dead_term": ["dead-loss-term"],
    "grad_makers": [],
    "double_softmax": ["wrong-loss-input"],
    "broadcast_loss": ["loss-broadcast"],
    "wrong_shape": ["invalid-argument"],
    "missing_x_gradient": ["not-found"],
    "missing_y_gradient": ["not-found"],
    "paddle2_dequantize": ["missing-grad-maker"],
    "paddle1_transformer_xl": [],
    "paddle3_resnet_blocks": [],
    "run_late_nan": ["nan-gradient"],
    "run_missing_zero_grad": ["gradient-not-cleared"],
    "run_with_zero_grad": [],
}


def report(name, **flags):
    program = lessons()[name].program()
    set_flags(program, **flags)
    return diagnose(program)


def losses(name, **flags):
    return train(analysed(report(name, **flags).program).reach, 40, lessons()[name].learning_rate)


def test_every_sample_is_listed_in_order():
    assert [*lessons()] == [*FINDINGS]
    assert [each.number for each in lessons().values() if each.group == "Lesson"] == [*range(1, 16)]


@pytest.mark.parametrize("name", FINDINGS)
def test_a_sample_shows_its_finding_here_and_as_a_file(name):
    lesson = lessons()[name]
    assert "?" in lesson.question and lesson.answer.endswith(".")
    assert "Answer" not in (lesson.code or "")
    assert [each.code for each in report(name).diagnostics] == FINDINGS[name]
    assert diagnose(load(lesson.path)).diagnostics == report(name).diagnostics


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("wrong_shape", "But received gradient dimension = 1 and target dimension is 2."),
        ("missing_x_gradient", "variable(X@GRAD) cannot be found in scope for operator 'squared_l2_distance_grad'."),
        ("missing_y_gradient", "variable(Y@GRAD) cannot be found in scope for operator 'squared_l2_distance_grad'."),
    ],
)
def test_the_error_samples_give_paddles_messages(name, message):
    assert report(name).findings[0].message.endswith(message)


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("argmax", "one_hot(argmax(scores, axis=1), depth=2)", "softmax(scores)"),
        ("nan_where", "sqrt(w)", "sqrt(where(w > 0.0, w, 1.0))"),
        ("vanishing", "h = sigmoid(h @ w)", "h = h + sigmoid(h @ w)"),
        ("double_softmax", "softmax_cross_entropy(probs, label)", "softmax_cross_entropy(logits, label)"),
        ("broadcast_loss", "prediction - target", "prediction.squeeze(1) - target"),
        ("wrong_shape", "[1, 12]", "[2, 12]"),
    ],
)
def test_the_edit_that_an_answer_suggests_clears_the_finding(name, old, new):
    lesson = lessons()[name]
    assert new in lesson.answer
    assert diagnose(read_text(lesson.code.replace(old, new), "edited.sg")).findings == []


def test_what_the_answers_say_about_gradients():
    assert report("chain_rule").parameters["w"].norm == 8
    assert report("accumulation").parameters["w"].norm == 8
    assert "sum" not in report("accumulation", stop=["penalty"]).backward_ops
    assert report("range").findings[0].fix.loses == []
    assert report("harmful_stop").findings[0].fix.loses == ["encoder"]
    assert report("straight_through", unstop=["correction"]).parameters["w"].norm == 0
    assert not check_gradient(analysed(lessons()["dead_term"].program()).reach, "w").agrees


def test_what_the_answers_say_about_training():
    assert losses("freezing", unstop=["backbone"])[-1] < losses("freezing")[-1] / 10
    assert losses("blocked", unstop=["hidden"])[-1] < losses("blocked")[-1] / 10
    assert losses("straight_through")[-1] == 0
    assert len({*losses("straight_through", unstop=["correction"])}) == 1
    frozen = losses("harmful_stop", stop=["restored"])
    assert frozen[-1] < frozen[0]


def test_what_the_answer_on_freezing_says_about_stopping_features():
    assert "Keep backbone unfrozen and stop features" in lessons()["freezing"].answer
    assert len(report("freezing", unstop=["backbone"]).backward_ops) > len(report("freezing").backward_ops)
    assert report("freezing", unstop=["backbone"]).diagnostics == []
    (finding,) = report("freezing", unstop=["backbone"], stop=["features"]).findings
    assert (finding.severity, finding.parameters) == ("warning", ["backbone"])


@pytest.mark.parametrize(("name", "cost"), [("batch_norm_68", "6 parameters"), ("relu_58", "10 before")])
def test_what_the_answer_on_residual_blocks_counts(name, cost):
    answer, states = lessons()["paddle3_resnet_blocks"].answer, report("paddle3_resnet_blocks", stop=[name]).parameters
    assert name in answer and cost in answer
    assert sum(each.state == "blocked" for each in states.values()) == int(cost.split()[0])


@pytest.mark.parametrize(
    ("name", "new", "like"), [("missing_x_gradient", "dx", "dy"), ("missing_y_gradient", "dy", "dx")]
)
def test_declaring_the_gradient_clears_the_error(name, new, like):
    code = (
        lessons()[name].code.replace(f'"{new}"', new).replace(f"{like} = ", f"{new} = data(shape=[2, 3, 4])\n{like} = ")
    )
    assert diagnose(read_text(code, "edited.sg")).findings == []


def test_the_cures_that_name_another_lesson():
    code = lessons()["harmful_stop"].code.replace(
        "dequantize(hidden)", "hidden + stop_gradient(dequantize(hidden) - hidden)"
    )
    assert diagnose(read_text(code, "edited.sg")).findings == []
    program = lessons()["paddle1_transformer_xl"].program()
    program.without_grad_maker = {"range"}
    assert diagnose(program).findings[0].message == report("range").findings[0].message


def test_each_call_gives_a_program_of_its_own():
    lessons()["range"].program().var("positions").stop_gradient = True
    assert not lessons()["range"].program().var("positions").stop_gradient


def test_a_sample_without_a_title_is_refused(tmp_path):
    (tmp_path / "mine.sg").write_text("loss = mean(parameter(shape=[2]))\n")
    with pytest.raises(FormatError, match="mine.sg: This sample has no title"):
        read_lesson(tmp_path / "mine.sg")
