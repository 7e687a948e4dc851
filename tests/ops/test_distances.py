"""squared_l2_distance, and its grad op run by itself."""

import numpy as np
import pytest

import framework
from framework import grad_var_name

SHAPE = (2, 3, 4)


def forward(x_shape=SHAPE, y_shape=SHAPE):
    block = framework.Program().global_block()
    x, y = block.create_var(name="x", shape=x_shape), block.create_var(name="y", shape=y_shape)
    outputs = {"Out": block.create_var(name="out"), "sub_result": block.create_var(name="sub")}
    return block.append_op(type="squared_l2_distance", inputs={"X": x, "Y": y}, outputs=outputs)


def run_grad(y=SHAPE, sub=(2, 12), dout=(2, 1), create="xy", slots="XY", no_grad=()):
    """Feed ones to the grad op alone, and fetch the gradients that it writes."""
    (grad_op,), _ = framework.get_grad_op_desc(forward(y_shape=y), no_grad_set=set(no_grad))
    shapes = {"x": SHAPE, "y": y, "sub": sub, grad_var_name("out"): dout}
    program = framework.Program()
    block = program.global_block()
    for name, shape in shapes.items():
        block.create_var(name=name, dtype="float32", shape=shape)
    fetches = [block.create_var(name=grad_var_name(name), dtype="float32") for name in create]
    outputs = {slot: names for slot, names in grad_op.outputs.items() if slot[0] in slots}
    block.append_op(type=grad_op.type, inputs=grad_op.inputs, outputs=outputs, attrs=grad_op.attrs)
    return framework.Executor("cpu").run(program, {name: np.ones(s, "float32") for name, s in shapes.items()}, fetches)


def test_the_grad_op_reads_what_paddles_reads():
    (grad_op,), _ = framework.get_grad_op_desc(forward(), no_grad_set=set())
    assert grad_op.type == "squared_l2_distance_grad"
    assert grad_op.inputs == {"X": ["x"], "Y": ["y"], "sub_result": ["sub"], "Out@GRAD": ["out@GRAD"]}
    assert grad_op.outputs == {"X@GRAD": ["x@GRAD"], "Y@GRAD": ["y@GRAD"]}


@pytest.mark.parametrize(("y", "dy"), [(SHAPE, -2), ((1, 3, 4), -4)])
def test_the_grad_op_runs_by_itself(y, dy):
    found_dx, found_dy = run_grad(y=y)
    np.testing.assert_array_equal(found_dx, np.full(SHAPE, 2, "float32"), strict=True)
    np.testing.assert_array_equal(found_dy, np.full(y, dy, "float32"), strict=True)


@pytest.mark.parametrize("dout", [(2, 1), (1, 1), (1, 12), SHAPE])
def test_a_short_sub_result_is_reported_first(dout):
    with pytest.raises(framework.InvalidArgumentError) as raised:
        run_grad(sub=(1, 12), dout=dout)
    assert (
        "First dimension of gradient must be greater or equal than first dimension of target. "
        "But received gradient dimension = 1 and target dimension is 2."
    ) in str(raised.value)


@pytest.mark.parametrize("slots", ["XY", "only the other"])
@pytest.mark.parametrize(("absent", "other"), ["XY", "YX"])
def test_a_gradient_variable_that_was_never_created_is_named(absent, other, slots):
    with pytest.raises(framework.NotFoundError) as raised:
        run_grad(create=other.lower(), slots=slots if slots == "XY" else other)
    message = f"variable({absent}@GRAD) cannot be found in scope for operator 'squared_l2_distance_grad'."
    assert message in str(raised.value)


def test_a_gradient_that_is_not_asked_for_needs_no_variable():
    (dx,) = run_grad(create="x", no_grad=["y"])
    assert dx.shape == SHAPE


@pytest.mark.parametrize(
    ("shapes", "message"),
    [({"sub": (2, 5)}, "sub_result = 10 and X = 24"), ({"dout": (3, 1)}, "gradient = 3 and rows = 2")],
)
def test_other_wrong_shapes_are_named(shapes, message):
    with pytest.raises(framework.InvalidArgumentError, match=message):
        run_grad(**shapes)


def test_y_must_have_one_row_or_as_many_as_x():
    program = forward((3, 4), (2, 4)).block.program
    with pytest.raises(framework.InvalidArgumentError, match="3 rows in X and 2 in Y"):
        framework.Executor("cpu").run(
            program, {"x": np.ones((3, 4), "float32"), "y": np.ones((2, 4), "float32")}, "out"
        )
