"""Every formula that Step shows, read as a student would and evaluated against the gradient that the grad op gives."""

import re
from dataclasses import replace

import numpy as np
import pytest

import framework
from framework.formats.text import read_text
from framework.ops.examples import Example, example, floats, ints
from framework.ops.registry import registry
from framework.runtime.random_values import fill_random
from framework.teaching import formulas
from framework.teaching.derivations import backward_step
from tests.core.building import analysed
from tests.ops.example_programs import drawn, flat, mapped, one_op
from tests.teaching.test_derivations import DATA


class Transposed:
    def __rpow__(self, matrix):
        return np.swapaxes(matrix, -1, -2)

    __array_ufunc__ = None


def added_to_rows(rows, ids, shape, skipped=None):
    table = np.zeros(shape)
    np.add.at(table, ids.astype(int), rows)
    table[[] if skipped is None else skipped] = 0
    return table


def evaluate(formula, tensors, like):
    """The notation of docs/lessons.md, in numpy."""
    names = {name: f"v{number}" for number, name in enumerate(sorted(tensors, key=len, reverse=True))}
    code = re.sub(rf"(?<![\w.])({'|'.join(map(re.escape, names))})(?![a-z0-9_.@])", lambda m: names[m[1]], formula)
    code = re.sub(r"(\w+), added to the rows (\w+)(?: except row (\d+))?", r"rows(\1, \2, like, \3)", code)
    code = re.sub(r"\[(\S+) ([<≤]) (\S+) ([<≤]) (\S+)\]", r"(1.0 * (\1 \2 \3) * (\3 \4 \5))", code)
    code = re.sub(
        r"(?<!\w)\[((?:[^\[\]]|\[[-\d, ]*\])*[<>≤≥=≠](?:[^\[\]]|\[[-\d, ]*\])*|v\d+)\]", r"(1.0 * (\1))", code
    )
    spellings = {"×": "*", "·": "@", "−": "-", "^": "**", "²": "**2", "³": "**3", "ᵀ": "**T", "∞": "inf"}
    for ours, pythons in (spellings | {" = ": " == ", "≤": "<=", "≥": ">=", "≠": "!="}).items():
        code = code.replace(ours, pythons)
    functions = {
        "T": Transposed(),
        "Σ": lambda x, axis: np.sum(x, tuple(np.atleast_1d(axis)), keepdims=True),
        "broadcast": lambda x, shape: x * np.ones(shape),
        "concat": lambda *parts, axis: np.concatenate(parts, axis),
        "max": np.maximum,
        "one_hot": lambda ids: 1.0 * (ids.reshape(*like.shape[:-1], 1) == np.arange(like.shape[-1])),
        "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
        "rows": added_to_rows,
        "like": like.shape,
    }
    values = {names[name]: np.asarray(tensor, dtype=float) for name, tensor in tensors.items()}
    with np.errstate(all="ignore"):
        return np.asarray(eval(code, {**vars(np), **functions, **values}))


def checked(program, loss=None, feed=None):
    """The derivations that have a formula of their own, each of which is asserted to be true."""
    analysis = analysed(program, loss, feed)
    assert analysis.numbers
    steps = [backward_step(analysis, index) for index in range(len(analysis.plan.ops))]
    analysis.plan.commit()
    block, found = program.global_block(), []
    wanted = {}
    for step in steps:
        for each in step.derivations if step.forward else ():
            if each.result and "∂" not in each.formula and "sent back" not in each.formula:
                around = [*step.op.input_names, *step.forward.input_names, *step.forward.output_names]
                wanted[each.gradient] = (step, each, [name for name in around if name in each.formula])
    names = sorted({*wanted, *(name for _, _, around in wanted.values() for name in around)})
    arrays = framework.Executor().run(program, feed=feed, fetch_list=[block.var(name) for name in names])
    values = dict(zip(names, arrays, strict=True))
    for name, (step, each, around) in wanted.items():
        true = np.asarray(values[name])
        shown = evaluate(each.formula, {name: values[name] for name in around}, true)
        assert shown.squeeze().shape == true.squeeze().shape, each.formula
        np.testing.assert_allclose(shown.squeeze(), true.squeeze(), rtol=1e-3, atol=1e-6, err_msg=each.formula)
        assert each.worked and "{" not in each.worked
        found.append((step.forward, each))
    return found


def checked_example(definition, case, outputs=1, first_weight=1.5):
    built = one_op(definition, case)
    block, feed, rng = built.program.global_block(), dict(built.feed), np.random.default_rng(1)
    terms = []
    for out in flat([built.outputs.get(slot.name) for slot in definition.grad_outputs[:outputs]]):
        weights = block.create_var(f"weights.{out.name}", out.dtype, out.shape, stop_gradient=True)
        feed[weights.name] = rng.uniform(0.5, 2, out.shape).astype(out.dtype)
        feed[weights.name].flat[:1] = first_weight
        product, total = (block.create_var(f"{word}.{out.name}", out.dtype) for word in ("product", "total"))
        block.append_op("elementwise_mul", {"X": out, "Y": weights}, {"Out": product})
        block.append_op("reduce_sum", {"X": product}, {"Out": total})
        terms.append(total)
    block.append_op("sum", {"X": terms}, {"Out": block.create_var("loss", terms[0].dtype, ())})
    return [each for forward, each in checked(built.program, "loss", feed) if forward is block.ops[0]]


def variants(definition, case):
    """The example, then with each switch turned, and with each of those on values that tie and lie on bounds."""
    attrs = {**definition.attrs, **case.attrs}
    switches = [{name: not value} for name, value in attrs.items() if isinstance(value, bool)]
    switches += [{"ties": "split"}] * ("ties" in attrs)
    whole = mapped(lambda array: array.round() if array.dtype.kind == "f" else array, drawn(case))
    for inputs in (case.inputs, [tuple(each) if isinstance(each, list) else each for each in whole]):
        for switch in ({}, *switches):
            yield Example(tuple(inputs), {**case.attrs, **switch}, case.counts)


def runs(definition, case):
    try:
        built = one_op(definition, case)
    except (framework.InvalidArgumentError, framework.UnimplementedError, RuntimeError):
        return False  # a turned switch that these shapes do not allow
    return all(var.dtype == "float64" for var in built.outputs[definition.grad_outputs[0].name])


MORE = {
    "matmul_v2": [
        example(floats(*x), floats(*y))
        for x, y in [((3, 3), (3, 3)), ((3,), (3, 3)), ((3, 3), (3,)), ((1, 3, 3), (2, 3, 3)), ((3, 3), (2, 2, 3, 3))]
    ]
    + [example(floats(3, 3), floats(3, 3), trans_x=True)],
    "mul": [example(floats(2, 3), floats(3, 2))],
    "linear_v2": [example(floats(3), floats(3, 3), floats(3)), example(floats(2, 3), floats(3, 3), floats(1))],
    "transpose2": [example(floats(2, 2), axis=[1, 0]), example(floats(2, 2, 2), axis=[1, 2, 0])],
    "dot": [example(floats(3, 3), floats(3, 3))],
    "clip": [example(floats(3, 4), min=0.0, max=1.0)],
    "pow": [example(floats(3, 4), factor=0.0)],
    "where": [example([2.0, 0.0, -1.0], floats(3), floats(3))],
    "softplus": [example(floats(3, 4), beta=2.0), example(floats(3, 4), threshold=0.1)],
    "dropout": [example(floats(3, 4), dropout_prob=p, dropout_implementation="upscale_in_train") for p in (0.0, 1.0)],
    "p_norm": [example(floats(3, 3), porder=order) for order in (0.0, 0.5, 2.0, float("inf"))],
    "softmax_with_cross_entropy": [example(floats(3, 3), [0, -100, 2]), example(floats(3, 3), ints(3, high=3))],
    "cross_entropy": [example(floats(3, 3, low=0.6), [0, 1, 2], ignore_index=1)],
    "sigmoid_cross_entropy_with_logits": [example(floats(3), [1.0, -100.0, 0.0], None)],
    **{
        f"reduce_{name}": [example(floats(3, 3), dim=[1]), example(floats(3, 3), dim=[0])]
        for name in ("sum", "mean", "max", "amin", "prod")
    },
}
WITH_FORMULAS = [
    each
    for each in registry().values()
    if each.rule or formulas._FORMS.get(each.type, formulas._elementwise) is not formulas._elementwise
]


@pytest.mark.parametrize("definition", WITH_FORMULAS, ids=lambda definition: definition.type)
def test_every_formula_gives_the_gradient(definition):
    cases = [
        each for case in (*definition.examples, *MORE.get(definition.type, ())) for each in variants(definition, case)
    ]
    assert [each for case in cases if runs(definition, case) for each in checked_example(definition, case)]


@pytest.mark.parametrize("definition", WITH_FORMULAS, ids=lambda definition: definition.type)
def test_a_formula_that_is_shown_holds_for_a_nan_from_upstream(definition):
    shown = checked_example(definition, definition.examples[0], first_weight=np.nan)
    assert all(not each.note.startswith("The upstream gradient is finite") for each in shown)


def test_a_formula_is_not_shown_when_a_second_output_has_a_gradient_too():
    definition = registry()["softmax_with_cross_entropy"]
    case = replace(definition.examples[0], attrs={})
    assert checked_example(definition, case) and not checked_example(definition, case, outputs=2)


@pytest.mark.parametrize("name", ["paddle1_export", "paddle2_adam", "paddle3_export"])
def test_the_formulas_of_paddles_files(name):
    program = framework.load(DATA / name)
    fill_random(program)
    assert checked(program)


@pytest.mark.parametrize(
    ("forward", "formula"),
    [
        ("y = transpose(w, axis=[1, 0])", "y@GRADᵀ"),
        ("y = reshape(w, shape=[4])", "reshape(y@GRAD, shape(w))"),
        ("y = concat([x, w], axis=1)", "y@GRAD[:, 2:4]"),
        ("y = stack([x, w])", "y@GRAD[1]"),
        ("y = sum(w, axis=1)", "broadcast(reshape(y@GRAD, [2, 1]), shape(w))"),
        ("y = w * [[[1.0]], [[2.0]]]", "Σ(y@GRAD × constant.0, axis=0)"),
        ("y, rest = split(w, num=2)", "concat(y@GRAD, zeros(shape(rest)), axis=0)"),
    ],
)
def test_what_moves_elements_says_how(forward, formula):
    text = f"x = data(value=[[5.0, 6.0], [7.0, 8.0]])\nw = parameter(value=[[1.0, 2.0], [3.0, 4.0]])\n{forward}\nloss = mean(square(y))"
    assert {each.gradient: each.formula for _, each in checked(read_text(text, "test.sg"))}["w@GRAD"] == formula


def test_a_mask_is_not_said_to_multiply_an_infinity():
    program = read_text("w = parameter(value=[4.0, -1.0])\ny = clip(w, min=0.0)\nloss = mean(sqrt(y))", "test.sg")
    analysis = analysed(program)
    (last,) = backward_step(analysis, len(analysis.plan.ops) - 1).derivations
    assert last.formula == "Σᵢ y@GRADᵢ × ∂yᵢ/∂w" and "does not reach this input" in last.note
