"""What the user toggled is theirs: it is never taken for inherited, nor reported as the file's."""

import pytest

import framework
from framework.diagnostics.flags import set_flags
from framework.formats import load_files, to_bytes
from framework.teaching.lessons import lessons


def chain(*stopped):
    """A Paddle program w -> a -> b -> c -> loss, with flags as its file would have them."""
    program = framework.Program("paddle2")
    block = program.global_block()
    last = block.create_parameter("w", shape=[2])
    for name in "abc":
        block.append_op("tanh", {"X": last}, {"Out": (last := block.create_var(name, "float32", [2], name in stopped))})
    block.append_op("mean", {"X": last}, {"Out": block.create_var("loss", "float32", [])})
    return program


@pytest.mark.parametrize(
    ("in_file", "by_user", "cleared"), [("abc", "", "abc"), ("", "ab", "a"), ("a", "b", "a"), ("bc", "a", "a")]
)
def test_clearing_takes_along_only_what_the_file_inherited(in_file, by_user, cleared):
    program = chain(*in_file)
    set_flags(program, stop=by_user)
    assert set_flags(program, unstop=["a"]) == dict.fromkeys(cleared, False)


def test_a_report_names_a_toggle_as_the_users_also_after_saving():
    program = chain()
    set_flags(program, stop=["b"])
    for each in (program, program.clone(), load_files({"saved": to_bytes(program)})):
        report = framework.diagnose(each)
        assert report.notes[0] == "This is a what-if, not the program as it came: you stopped 'b'."
        assert report.findings[0].detail.startswith("You toggled 'b'")
    set_flags(program, unstop=["b"])
    assert "what-if" not in str(framework.diagnose(program))


def test_a_files_own_flag_is_not_called_the_users():
    assert "You toggled" not in str(framework.diagnose(chain("b")))


def test_a_grad_maker_that_the_user_took_away_is_named():
    program = lessons()["range"].program()
    program.without_grad_maker = {"square"}
    report = framework.diagnose(load_files({"saved": to_bytes(program)}))
    assert "you took away the grad maker of 'square'" in report.notes[0]
    assert {each.op.type: "your what-if" in each.detail for each in report.findings}["square"]
