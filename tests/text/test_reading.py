"""Names, flags, findings, notes and refusals of texts in the libraries' spelling."""

import contextlib
import random
import subprocess
import sys

import numpy as np
import pytest
import torch

import framework
from framework.formats import load_files, to_bytes
from framework.formats.kinds import Kind
from framework.formats.text import TextError, read_text
from framework.measure.experiments import train
from framework.teaching.lessons import lessons
from tests.core.building import analysed, parameter_gradients, run, text
from tests.text import cases

START = "import torch; x = torch.randn(6, 4); y = torch.randint(3, (6,)); a, b = nn.Linear(4, 4), nn.Linear(4, 3)\n"
BARE = "x = data(shape=[2, 3], init='normal'); w = parameter(shape=[3, 3]); y = data(value=[0, 1])\n"


def codes(program):
    return [each.code for each in framework.diagnose(program).diagnostics]


def test_the_graph_has_the_users_names_and_nothing_that_only_made_a_weight():
    program = text("""
        x = torch.ones(2, 4)
        w = nn.Parameter(torch.randn(4, 6) * 0.1 + 1)
        model = nn.Sequential(nn.Tanh(), nn.Linear(2, 1))
        q, k, v = (x @ w).chunk(3, dim=1)
        q, k = q.exp(), k.T
        best = q.max(dim=1)
        loss = model(v).mean()
    """)
    assert [*program.global_block().vars] == [
        "x", "w", "model.1.weight", "model.1.bias", "matmul.2", "q", "k", "v", "q#2", "k#2", "best.values",
        "best.indices", "tanh.7", "linear.8", "loss",
    ]  # fmt: skip
    assert [(op.index, op.source.line) for op in program.all_ops()] == [*enumerate([4, 4, 5, 5, 6, 7, 7, 7])]
    assert program.var("w").source.line == 2 and "w" in program.random_values


def test_a_tuple_of_bare_ops_keeps_its_names():
    program = text(BARE + "q, k, v = x @ w, tanh(x), parameter(shape=[2])")
    assert [*program.global_block().vars][3:] == ["q", "k", "v"]


@pytest.mark.parametrize(
    "line, code",
    [
        ("loss = F.cross_entropy(b(a(x).detach()), y)", "gradient-blocked"),
        ("loss = F.cross_entropy(b(a(x).data), y)", "gradient-blocked"),
        ("loss = F.cross_entropy(b(torch.tensor(a(x))), y)", "gradient-blocked"),
        ("with torch.no_grad(): h = a(x).relu()\nloss = F.cross_entropy(b(h), y)", "gradient-blocked"),
        ("loss = F.cross_entropy(b(a(x)), y) + 0.1 * a.weight.norm().item()", "dead-loss-term"),
        ("loss = F.cross_entropy(b(a(x)).softmax(-1), y)", "wrong-loss-input"),
        ("loss = nn.CrossEntropyLoss()(b(a(x)).softmax(-1), y.view(-1))", "wrong-loss-input"),
        ("loss = F.nll_loss(b(a(x)), y)", "wrong-loss-input"),
        ("loss = F.binary_cross_entropy_with_logits(b(a(x)).sigmoid(), torch.rand(6, 3))", "wrong-loss-input"),
        ("h = b(a(x)).sum(1, keepdim=True)\nloss = F.mse_loss(h, x[:, 0])", "loss-broadcast"),
        ("loss = F.mse_loss(b(a(x)).sum(1), x[:, 0].unsqueeze(1))", "loss-broadcast"),
        ("h = b(a(x))[:, :1]\nloss = nn.L1Loss()(h, x[:, 0])", "loss-broadcast"),
        ("h = b(a(x))[:, :1]\nloss = ((h - y) ** 2).mean()", "loss-broadcast"),
        ("loss = F.cross_entropy(b(F.one_hot(a(x).argmax(1), 4).float()), y)", "non-differentiable"),
        ("loss = F.cross_entropy(b(a(x).round()), y)", "zero-gradient"),
        ("loss = b(torch.distributions.Normal(a(x), 1).sample()).square().mean()", "gradient-blocked"),
        ("loss = F.cross_entropy(b(x), y)", "unused-parameter"),
        ("for p in a.parameters(): p.requires_grad = False\nloss = F.cross_entropy(b(a(x)), y)", "frozen-parameter"),
        ("loss = b(a(x).detach().requires_grad_()).mean()", "unused-parameter"),
    ],
)
def test_a_mistake_in_torchs_spelling_gets_its_finding(line, code):
    program = text(START + line)
    assert codes(program) == codes(load_files({"saved": to_bytes(program)})) == [code]


@pytest.mark.parametrize(
    "scores", ["x @ w", "relu(x @ w) * 3 + 1", "tanh(x @ w)", "abs(x) @ parameter(value=[[0.01] * 3] * 3)"]
)
def test_bare_cross_entropy_on_logits_is_found_and_explained(scores):
    program = text(f"{BARE}loss = mean(cross_entropy({scores}, y))")
    assert "wrong-loss-input" in codes(program)
    assert program.notes[0].startswith("Line 2: Here cross_entropy takes probabilities")
    assert codes(text(f"{BARE}loss = mean(cross_entropy(softmax(x @ w) + 1e-6, y))")) == []


@pytest.mark.parametrize(
    "line, noted",
    [
        ("h = norm(x); h = norm(h, dim=1)", 1), ("h = l2_normalize(x)", 0), ("h = torch.norm(x)", 0), ("h = mul(x, w)", 1),
        ("h = leaky_relu(x)", 1), ("h = leaky_relu(x, 0.1)", 0), ("h = argmax(x)", 1), ("h = argmax(x, dim=1)", 0),
        ("h = max(x)", 0), ("h = max(x, dim=1)", 1), ("h = dropout(x); h = linear(x, w)", 2), ("h = softmax(x, dim=1)", 0),
        ("h = torch.sigmoid(x @ w); h += 1", 1), ("h = F.linear(x, w); h += 1", 0), ("paddle.seed(0); h = x + 1", 1),
    ],
)  # fmt: skip
def test_a_difference_from_the_library_is_noted_once(line, noted):
    assert [note[:8] for note in text(BARE + line).notes] == ["Line 2: "] * noted


@pytest.mark.parametrize(
    "name, meant",
    [("sofmax", "softmax"), ("LeakyRelu", "leaky_relu"), ("logsoftmax", "log_softmax"), ("tahn", "tanh"), ("sinc", None),
     ("conv1d", None), ("exp2", None), ("softmin", None), ("erfc", None), ("nanmean", None), ("relu_", None), ("logdet", None)],
)  # fmt: skip
def test_only_a_slip_gets_a_suggestion(name, meant):
    with pytest.raises(TextError) as caught:
        text(f"{BARE}h = {name}(x)")
    assert caught.value.message.partition("Did you mean ")[2] == (f"'{meant}'?" if meant else "")


def test_a_bare_name_that_is_no_op_is_torchs():
    program = text("w = randn(3, requires_grad=True)\nloss = sum(w * detach(w) + randn_like(w) * zeros(3))")
    assert parameter_gradients(program)["w"] == pytest.approx(program.values["w"])


def test_a_power_is_a_size_and_still_a_float_value():
    program = text("x = data(shape=[2**4, 2**3 // 4]); n = data(value=[2**4]); r = n // 2**2; h = reshape(x, [2**5])")
    assert program.var("x").shape == (16, 2) and program.var("n").dtype == "float32"
    r, h = run(program, "r", "h", x=np.zeros((16, 2)))
    assert r.dtype == "float32" and h.shape == (32,)


def test_a_text_without_weights_says_how_to_get_one():
    assert "Nothing requires a gradient" in text("loss = np.random.randn(3).sum()").notes[0]


def test_backward_with_a_gradient_weights_the_output():
    program = text("w = torch.tensor([1.0, 2.0], requires_grad=True)\n(w * w).backward(torch.tensor([1.0, 10.0]))")
    assert parameter_gradients(program, program.loss)["w"].tolist() == [2, 40]


def test_paddles_layers_have_its_layout_and_learn():
    program = text("""
        import paddle
        from paddle import nn
        net = nn.Sequential(nn.Embedding(5, 4), nn.Linear(4, 8), nn.ReLU(), nn.Dropout(0.1), nn.Linear(8, 3))
        w = paddle.create_parameter([3], "float32", is_bias=True)
        loss = F.cross_entropy(net(paddle.randint(0, 5, [6])) + w + paddle.randn([6, 3]), paddle.randint(0, 3, [6]))
        loss.backward()
    """)
    assert program.var("net.1.weight").shape == (4, 8) and len(program.all_parameters()) == 6 and codes(program) == []


def test_an_open_size_stays_open():
    source = "x = data(shape=[-1, 2, 3])\nh = tanh(x)\nout = h.view(h.size(0), -1) / h.shape[-1]\n"
    assert run(text(source), "out", x=np.ones((5, 2, 3)))[0].shape == (5, 6)
    with pytest.raises(TextError, match="line 4: .* left open"):
        text(source + "out = out / h.size(0)")


def test_a_layers_weight_can_be_tied_or_replaced():
    program = text("""
        table, head = nn.Embedding(5, 2), nn.Linear(2, 5)
        head.weight = table.weight
        head.bias = nn.Parameter(torch.ones(5))
        nn.init.constant_(table.weight.data, 2)
        loss = head(table(torch.tensor([1]))).sum()
    """)
    assert [each.name for each in program.all_parameters()] == ["table.weight", "head.bias"]
    assert run(program, "loss")[0] == 5 * (8 + 1) and len(program.global_block().ops) == 3


@pytest.mark.parametrize("flag", ["w.stop_gradient = False", "w = parameter(value=w)"])
def test_an_array_can_be_given_a_gradient(flag):
    program = text(f"w = np.arange(3) * 0.5\n{flag}\nloss = np.sum(w ** 2)")
    assert [each.tolist() for each in parameter_gradients(program).values()] == [[0, 1, 2]]


@pytest.mark.parametrize(
    "line, message",
    [
        ("def f(x): return x", "never run"),
        ("class Net(nn.Module): pass", "never run"),
        ("opt = torch.optim.SGD(a.parameters(), lr=0.1)\nclass Later: pass", "torch.optim is not"),
        ("import os; os.system('touch victim')", "os.system is not"),
        ("from os import system; system('touch victim')", "os.system is not"),
        ("h = torch.load('victim')", "torch.load is not"),
        ("h = x.numpy().tofile('victim')", "tofile"),
        ("h = torch.tensor.__globals__", "not part of the text form"),
        ("from torch import *", "import \\*"),
        ("for i in range(9): a(x).sum().backward()", "second backward"),
        ("a.weight -= 0.1 * a.weight.grad", "ends at the loss"),
        ("h = F.cross_entropy(x, y, size_average=False)", "size_average"),
        ("h = torch.div(x, 2, rounding_mode='floor')", "rounding_mode"),
        ("h = x.to('cuda')", "device="),
        ("h = np.linalg.norm(np.eye(2), 2)", "matrix norm"),
        ("h = x * 1; row = h[0]; row += 1; h = h * 2", "shares"),
        ("h = a(x)\na.requires_grad_(False)", "before 'a.weight' is first used"),
    ],
)
def test_a_script_beyond_the_subset_is_refused_with_its_line(line, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(
        framework.FormatError, match=f"train.py: line {2 + line.startswith('h = a(x)')}: .*{message}"
    ) as caught:
        load_files({"train.py": (START + line).encode()})
    assert caught.value.message.endswith(Kind.SCRIPT.value) and not [*tmp_path.iterdir()]


@pytest.mark.parametrize(
    "line, message",
    [
        ("h = torch.rleu(x)", "Did you mean 'relu'"),
        ("h = x.mean", "Call it"),
        ("h = x.max(1).sum()", "Take its .values"),
        ("h = x[6]", "outside axis 0"),
        ("h = x[::-1]", "no negative step"),
        ("h = y.mean()", "floats alone"),
        ("h = F.cross_entropy(x, y[:, None])", "target needs shape"),
        ("h = (x @ x).shape", "columns of X"),
        ("a(x).backward()", "needs a scalar"),
        ("x.sum().backward()", "requires a gradient"),
        ("y /= 2", "floats cannot be written"),
        ("a.weight *= 2", "a leaf that requires grad"),
        ("h = np.exp(a(x))", "detach"),
        ("h = torch.tensor([1], requires_grad=True)", "Only floats"),
        ("h = F.softplus(x, beta=a)", "numbers, strings"),
        ("h = torch.randn(10**6, 10**6)", "STOPGRAD_MAX_RUN_BYTES"),
        ("h = nn.Linear(10**6, 10**6)", "STOPGRAD_MAX_RUN_BYTES"),
        ("h = np.arange(10**12)", "STOPGRAD_MAX_RUN_BYTES"),
        ("h = nn.Parameter(x.expand(10**10, 6, 4))", "STOPGRAD_MAX_RUN_BYTES"),
        ("h = [0] * 10**9", "may hold"),
        ("for i in range(60): a = nn.Sequential(a, a)", "STOPGRAD_MAX_OPS"),
    ],
)
def test_a_mistake_within_the_subset_is_named(line, message, monkeypatch):
    monkeypatch.setenv("STOPGRAD_MAX_OPS", "1000")
    with pytest.raises(TextError, match=message) as caught:
        text(START + line)
    assert caught.value.line == 2 and "Python script" not in caught.value.message


def test_among_several_files_a_script_counts_only_if_it_is_in_the_subset_and_alone():
    snippet, script = cases.MODELS["vae"].encode(), b"import torch\nclass Net: pass\n"
    assert [*load_files({"vae.py": snippet, "train.py": script}).sources] == ["vae.py"]
    assert [*load_files({"vae.py": snippet, "mine": (BARE + "h = x @ w").encode()}).sources] == ["mine"]
    assert load_files({"pasted": b"w = 0.1 * torch.ones(2, requires_grad=True)\nloss = w.sum()"}).loss == "loss"


def test_reading_leaves_the_global_generators_alone():
    before = torch.get_rng_state(), np.random.get_state()[1].copy()
    text(cases.MODELS["recurrence with a target"])
    assert torch.equal(before[0], torch.get_rng_state()) and (before[1] == np.random.get_state()[1]).all()


def test_a_text_that_draws_nothing_from_torch_and_asks_no_computed_shape_imports_no_torch():
    source = (
        "import torch\ntorch.manual_seed(0)\nz = torch.tensor([[2.0, 1.0]], requires_grad=True)\n"
        "loss = F.cross_entropy(z, torch.tensor([0])) + (z.T @ torch.tensor(np.random.rand(1, z.shape[1])).float()).mean()"
    )
    script = "import sys, framework.formats.text as t; t.read_text(sys.argv[1], 'm'); print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script, source], text=True) == "False\n"


def test_mutated_models_open_or_are_refused():
    draw, opened = random.Random(0), 0
    pieces = ["x", "(", ")", "[0]", ",", "-1", "0", "None", "'a'", ".T", "nn", "[]", "True", "", "2.5", "_", "*"]
    for _ in range(600):
        source = draw.choice([*cases.MODELS.values()])
        at = draw.randrange(len(source))
        with contextlib.suppress(framework.FormatError):
            program = read_text(source[:at] + draw.choice(pieces) + source[at + draw.randrange(3) :], "m.sg")
            assert to_bytes(program)
            opened += 1
    assert 20 < opened < 500


@pytest.mark.parametrize(
    "name, old, new, floor",
    [
        ("double_softmax", "(probs,", "(logits,", 0.551),
        ("broadcast_loss", "prediction -", "prediction.squeeze(1) -", 2.666),
    ],
)
def test_the_floors_that_the_lessons_on_losses_give(name, old, new, floor):
    def last_loss(code):
        return train(analysed(text(code)).reach, 40, lessons()[name].learning_rate)[-1]

    assert floor < last_loss(lessons()[name].code) < floor + 0.02
    assert last_loss(lessons()[name].code.replace(old, new)) < 0.01


@pytest.mark.parametrize(
    ("weight", "is_lost"),
    [
        ("torch.randn(3, requires_grad=True) * 0.01", True),
        ("nn.Parameter(torch.randn(3)) / 10", True),
        ("torch.randn(3, requires_grad=True).double()", True),
        ("(torch.randn(3) * 0.01).requires_grad_()", False),
        ("nn.Parameter(torch.randn(3) * 0.01)", False),
        ("v * 0.01", False),
        ("nn.Linear(2, 3, bias=False)(torch.ones(2))", False),
    ],
)
def test_a_weight_that_is_no_leaf_is_found(weight, is_lost):
    text = f"v = torch.ones(3, requires_grad=True)\nw = {weight}\nloss = (w * v).square().sum()"
    found = [(each.code, each.source.line) for each in framework.diagnose(read_text(text, "a.sg")).findings]
    assert found == [("not-in-optimizer", 2)] * is_lost


@pytest.mark.parametrize(
    ("text", "check"),
    [
        ("w = torch.ones(2, requires_grad=True)\nh = w.exp()\nh += 1\nloss = h.sum()", "overwritten-variable"),
        ("w = np.ones(2)\nloss = np.sum(w * 2)", "gradients"),
    ],
)
def test_what_the_reader_cannot_model_is_no_all_clear(text, check):
    program = framework.formats.load_files({"saved": framework.formats.to_bytes(read_text(text, "a.sg"))})
    assert str(framework.diagnose(program)).endswith(f"not checked: {check}.")


def test_detach_in_place_cuts_the_tensor_and_writes_nothing():
    text = "w = torch.ones(2, requires_grad=True)\nh = w * 2\nh.detach_()\nloss = (h * 3).sum()"
    assert [each.code for each in framework.diagnose(read_text(text, "a.sg")).findings] == ["loss-has-no-gradient"]
