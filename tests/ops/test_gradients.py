"""Every registered op's gradient, through a real program, against finite differences in float64."""

import numpy as np
import pytest

import framework
from framework.ir import GradState
from framework.ops.registry import registry
from tests.ops.example_programs import examples, flat, on_each_device, one_op

STEP = 1e-6
DIRECTIONS = 2

# Their values are lists or whole blocks, so the small programs at the end of this file cover them.
PLUMBING = {"flow_backward", "combine", "unpack", "pick", "create_array", "write_to_array", "read_from_array"}
PLUMBING |= {"lod_array_length", "tensor_array_to_tensor"}
PLUMBING |= {"pylayer"}  # its gradient is the user's own, and test_recorded_answers.py compares it with Paddle's


def differentiable(definition):
    return definition.gradient in (GradState.HAS_GRAD_MAKER, GradState.ZERO)


def run(program, feed, fetches, device):
    # A new executor starts from the same seed, so an op such as dropout draws the same numbers each time.
    return framework.Executor(device).run(program, feed=feed, fetch_list=fetches, use_prune=True)


def random_like(array, rng):
    real, imaginary = rng.normal(size=(2, *array.shape))
    return np.asarray(real + 1j * imaginary if np.iscomplexobj(array) else real, array.dtype)


def append_gradients(program, feed, targets, sources):
    """Append the gradients of sum(target × weight), with a random weight fed for each target."""
    rng, weights = np.random.default_rng(len(feed)), []
    for value in run(program, feed, targets, "cpu"):
        feed[name := f"weight.{len(feed)}"] = random_like(value, rng)
        weights.append(program.global_block().create_var(name=name, dtype=str(value.dtype), shape=value.shape))
    return framework.gradients(targets, sources, target_gradients=weights), weights


def check_gradients(program, feed, targets, sources, device="cpu"):
    """Each source's gradient gives the slope that is measured along random directions."""
    gradients, weights = append_gradients(program, feed, targets, sources)
    rng = np.random.default_rng(1)

    def loss(name, change):
        values = run(program, {**feed, name: np.asarray(feed[name] + change)}, targets, device)
        return sum(np.vdot(feed[weight.name], value).real for value, weight in zip(values, weights, strict=True))

    for source, gradient in zip(sources, gradients, strict=True):
        start = feed[source.name]
        found = np.zeros_like(start) if gradient is None else run(program, feed, [gradient], device)[0]
        assert (found.shape, found.dtype) == (start.shape, start.dtype), source.name
        for direction in (random_like(start, rng) for _ in range(DIRECTIONS)):
            slope = (loss(source.name, STEP * direction) - loss(source.name, -STEP * direction)) / (2 * STEP)
            assert np.vdot(found, direction).real == pytest.approx(slope, rel=1e-5, abs=1e-6), source.name
    return gradients, weights


def floats_in(variables, slots):
    return [var for slot in slots for var in variables.get(slot.name, ()) if var.dtype in ("float64", "complex128")]


def ends_of(definition, case):
    return floats_in(case.outputs, definition.grad_outputs), floats_in(case.inputs, definition.grad_inputs)


@pytest.mark.parametrize("type", sorted(set(registry()) - PLUMBING))
def test_every_differentiable_op_has_an_example_with_a_gradient(type):
    definition = registry()[type]
    cases = (one_op(definition, example) for example in definition.examples)
    assert not differentiable(definition) or any(all(ends_of(definition, case)) for case in cases)


@pytest.mark.parametrize(("definition", "example", "device"), on_each_device(examples(differentiable)))
def test_gradient_matches_finite_differences(definition, example, device):
    case = one_op(definition, example)
    targets, sources = ends_of(definition, case)
    untouched = {name: value.copy() for name, value in case.feed.items()}
    run(case.program, case.feed, flat(list(case.outputs.values())), "cpu")
    if targets and sources:
        gradients, weights = check_gradients(case.program, case.feed, targets, sources, device)
        assert any(gradient is not None for gradient in gradients)
        if definition.own_grad and differentiable(definition.own_grad):  # second order runs through that kernel
            check_gradients(case.program, case.feed, flat(gradients), sources + weights, device)
    for name, value in untouched.items():
        np.testing.assert_array_equal(case.feed[name], value, err_msg=f"the op wrote into {name}")


class Lists:
    """A program with three fed vectors, for the ops that pass lists."""

    def __init__(self):
        self.program = framework.Program()
        self.block = self.program.global_block()
        self.feed = dict(zip("abc", np.random.default_rng(0).normal(size=(3, 2)), strict=True))
        self.sources = [self.block.create_var(name=name, dtype="float64", shape=(2,)) for name in "abc"]

    def add(self, type, inputs, out=None, kind="tensor", holds="float64", **attrs):
        out = out or self.block.create_var(name=f"{type}.{len(self.block.ops)}", dtype=holds, kind=kind)
        self.block.append_op(type=type, inputs=inputs, outputs={"Out": out}, attrs=attrs)
        return out

    def index(self, value):
        return self.add("fill_constant", {}, holds="int64", dtype="int64", shape=[1], value=value)

    def check(self, *targets):
        squares = [self.add("square", {"X": target}) for target in targets]
        gradients, weights = check_gradients(self.program, self.feed, squares, self.sources)
        check_gradients(self.program, self.feed, flat(gradients), self.sources + weights)


def test_a_list_passes_gradients_to_the_item_picked():
    lists = Lists()
    items = lists.add("combine", {"X": lists.sources}, kind="list")
    lists.check(lists.add("pick", {"X": items}, index=1), lists.add("concat", {"X": items}))


def test_an_unpacked_list_passes_gradients_to_the_items_used():
    lists = Lists()
    parts = [lists.block.create_var(name=f"part{number}", dtype="float64") for number in range(3)]
    lists.add("unpack", {"X": lists.add("combine", {"X": lists.sources}, kind="list")}, out=parts)
    lists.check(parts[0], parts[2])


@pytest.mark.parametrize("use_stack", [False, True])
def test_an_array_passes_gradients_to_what_it_holds_when_read(use_stack):
    lists = Lists()
    array = lists.add("create_array", {}, kind="list")
    for source, place in zip(lists.sources, (0, 1, 0), strict=True):
        array = lists.add("write_to_array", {"X": source, "I": lists.index(place), "Array": array}, kind="list")
    length = lists.add("lod_array_length", {"X": array}, holds="int64")
    assert run(lists.program, lists.feed, [length], "cpu")[0].tolist() == [2]
    lists.check(
        lists.add("read_from_array", {"X": array, "I": lists.index(1)}),
        lists.add("slice", {"Input": array}, axes=[0], starts=[-2], ends=[-1], decrease_axis=[0]),
        lists.add("tensor_array_to_tensor", {"X": array}, use_stack=use_stack),
    )
