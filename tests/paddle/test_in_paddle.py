"""The code that we offer and the files that we write, run by Paddle. It must train as our report says."""

import re

import pytest

import framework
from framework.backward.graph import Graph
from framework.diagnostics.flags import set_flags
from framework.diagnostics.repair import code_for_toggles
from framework.formats import how_to_load, to_paddle

BROKEN = [
    "inherited",
    "inherited_through_lists",
    "stopped_loss",
    "dead_term",
    "frozen",
    "frozen_and_cut",
    "odd_names",
    "unused_output",
    "no_grad_maker",
]
WITH_BLOCKS = ["into_a_branch", "inside_a_branch", "into_a_loop"]
# The model, what to stop and what to clear. An op's type stands for its result.
TOGGLES = {
    "one weight": ("healthy", ["b.w"], []),
    "the first layer": ("healthy", ["a.w", "a.b"], []),
    "a result": ("healthy", ["tanh"], []),
    "one of two paths": ("skip_connection", ["sin"], []),
    "beside batch norm": ("normalised", ["b.w"], []),
    "thaw the first layer": ("frozen", [], ["a.w"]),
    "stop and clear": ("frozen_and_cut", ["c.w"], ["b.w"]),
    "a weight in a branch": ("inside_a_branch", ["b.w"], []),
    "a weight beside a loop": ("loop", ["c.w"], []),
}


def opened(paddle, model, form):
    if form == "checkpoint" and model in ("stopped_loss", "frozen", "no_grad_maker"):
        pytest.skip("Paddle cannot build a training program of it")
    if form == "checkpoint" and model in (*WITH_BLOCKS, "loop") and paddle.saved(model, "forward")[0].suffix == ".json":
        pytest.skip("Paddle 3 crashes when it saves the grad ops of a sub-block")
    return paddle.saved(model, form)


def repair(program):
    fix = framework.diagnose(program).findings[0].fix
    set_flags(program, fix.stop, fix.unstop)
    return fix


def toggle(program, stop, unstop):
    results = {op.type.removeprefix("pd_op."): op.output_names[0] for op in program.all_ops() if op.output_names}
    return set_flags(program, [results.get(name, name) for name in stop], unstop)


def assert_trains_as_reported(moved, program):
    states = framework.diagnose(program).parameters
    norms = {name: state.norm for name, state in states.items() if state.gradient}
    assert norms
    statistics = {name for op in program.all_ops() if "batch_norm" in op.type for name in op.input_names} - {*norms}
    moved = {name: norm for name, norm in moved.items() if norm and name not in statistics}
    assert moved.keys() == norms.keys()
    if None not in norms.values():
        assert moved == pytest.approx(norms, rel=1e-3)


def loading_code(caption):
    text, _, code = caption.partition("\n\n")
    return "\n".join([*re.findall(r"with: (.*?)\.(?: |$)", text), code]).strip()


def trained_from_file(paddle, file, program, form, adam=False):
    name, content = to_paddle(program)
    file.with_name(name).write_bytes(content)
    caption = how_to_load(program)
    assert ("load_inference_model" in caption) == ("paddle.load(" not in caption) == (form == "export")
    loss = re.search(r"program\.global_block\(\)[^,]*", caption.splitlines()[0])
    assert bool(loss) == ("call minimize()" in caption) == (form == "checkpoint")
    return paddle.call("train_file", str(file), loading_code(caption), loss and loss[0], adam)


@pytest.mark.parametrize("form", ["forward", "checkpoint"])
@pytest.mark.parametrize("model", BROKEN + WITH_BLOCKS)
def test_a_repairs_code(paddle, model, form):
    _, program = opened(paddle, model, form)
    code = repair(program).code
    assert "before minimize()" in code
    assert_trains_as_reported(paddle.call("train_with", model, code), program)


@pytest.mark.parametrize("form", ["forward", "checkpoint"])
@pytest.mark.parametrize(("model", "stop", "unstop"), TOGGLES.values(), ids=TOGGLES)
def test_the_code_of_toggles(paddle, model, stop, unstop, form):
    _, program = opened(paddle, model, form)
    code = code_for_toggles(Graph(program), toggle(program, stop, unstop))
    assert_trains_as_reported(paddle.call("train_with", model, code), program)


@pytest.mark.parametrize("model", ["inherited", "inherited_through_lists", "dead_term"])
def test_the_code_for_an_export_fits_the_program_that_was_exported(paddle, model):
    _, program = paddle.saved(model, "export")
    if any("stores no stop_gradient" in note for note in program.notes):
        pytest.skip("this Paddle exports no flags")
    assert_trains_as_reported(paddle.call("train_with", model, repair(program).code), program)


def test_without_the_code_the_fault_is_there(paddle):
    moved = paddle.call("train_with", "inherited", "")
    assert not moved["a.w"] and moved["b.w"]


@pytest.mark.parametrize("form", ["forward", "checkpoint"])
@pytest.mark.parametrize("model", BROKEN + WITH_BLOCKS)
def test_a_repaired_file(paddle, model, form):
    file, program = opened(paddle, model, form)
    repair(program)
    assert_trains_as_reported(trained_from_file(paddle, file, program, form), program)


@pytest.mark.parametrize("form", ["forward", "checkpoint", "export"])
@pytest.mark.parametrize(("model", "stop", "unstop"), TOGGLES.values(), ids=TOGGLES)
def test_a_file_with_toggles(paddle, model, stop, unstop, form):
    file, program = opened(paddle, model, form)
    toggle(program, stop, unstop)
    if "cannot train" in how_to_load(program):
        with pytest.raises(AssertionError, match="only callable when is_test is false"):
            trained_from_file(paddle, file, program, form)
    else:
        assert_trains_as_reported(trained_from_file(paddle, file, program, form), program)


def test_a_checkpoint_without_toggles_goes_on_training(paddle):
    file, program = paddle.saved("frozen_and_cut", "checkpoint")
    file.write_bytes(to_paddle(program)[1])
    assert "minimize" not in how_to_load(program)
    moved = paddle.call("resume", str(file), loading_code(how_to_load(program)))
    assert {name for name, norm in moved.items() if norm} == {"b.b", "c.w", "c.b"}


def test_a_frozen_weight_stays_frozen_under_a_new_optimizer_and_in_its_checkpoint(paddle):
    file, program = paddle.saved("healthy", "checkpoint")
    set_flags(program, ["b.w"])
    moved = trained_from_file(paddle, file, program, "checkpoint", adam=True)
    assert [name for name, norm in moved.items() if not norm] == ["b.w"]
    states = framework.diagnose(framework.load(file.parent / "later")).parameters
    assert {name: state.state for name, state in states.items() if not state.gradient} == {"b.w": "frozen"}


def test_a_gradient_penalty_is_refused(paddle):
    _, program = paddle.saved("penalty", "checkpoint")
    set_flags(program, ["a.w"])
    with pytest.raises(framework.FormatError, match="computes with its own gradients"):
        to_paddle(program)
