from framework.formats.text import read_text
from framework.teaching.kept_tensors import Kept, backward_memory
from framework.teaching.lessons import lessons
from tests.core.building import analysed

TENSOR = 256 * 256 * 4


def test_own_grad_makers_keep_less_than_the_default():
    memory = backward_memory(analysed(lessons()["grad_makers"].program()))
    assert [(each.op.type, each.own_grad_maker, each.kept.names, each.by_default.names) for each in memory.ops] == [
        ("matmul", True, ["x"], ["x", "a"]),
        ("tanh", True, ["b"], ["a", "b"]),
        ("scale", True, [], ["b", "c"]),
        ("sin", False, ["c", "d"], ["c", "d"]),
        ("mean", True, [], ["d", "loss"]),
    ]
    assert (memory.kept.bytes, memory.by_default.bytes) == (4 * TENSOR, 5 * TENSOR + 4)


def test_an_op_behind_a_stop_keeps_nothing():
    program = lessons()["grad_makers"].program()
    program.var("x").stop_gradient = program.var("w").stop_gradient = True
    assert backward_memory(analysed(program)).kept == Kept([], 0)


def test_a_size_that_is_not_known_is_not_guessed():
    program = read_text("x = data(shape=[-1, 4])\nw = parameter(shape=[4, 2])\nloss = mean(x @ w)", "test.sg")
    assert backward_memory(analysed(program)).kept == Kept(["x"], None)
