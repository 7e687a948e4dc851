"""What a captured program holds, and what a capture leaves behind."""

import json
import pickle
import random
import threading

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import framework
from framework.diagnostics.flags import set_flags
from framework.ops.describe import describe
from framework.testing import assert_trains
from tests.tracing import faulty
from tests.tracing.case import assert_same_gradients, built, eager_gradients, layers, mlp

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def codes(program):
    return [each.code for each in framework.diagnose(program).findings]


def test_variables_are_named_and_flagged_as_the_model_has_them():
    net = layers(body=nn.Sequential(nn.Linear(4, 3), nn.BatchNorm1d(3)), head=nn.Linear(3, 1).requires_grad_(False))
    images = torch.randn(5, 4)
    program = framework.capture(net, lambda: net.head(net.body(images)).mean(), torch.optim.SGD(net.body.parameters()))
    assert {p.name: p.trainable for p in program.all_parameters()} == {
        name: p.requires_grad for name, p in net.named_parameters()
    }
    assert program.optimized == {"body.0.weight", "body.0.bias", "body.1.weight", "body.1.bias"}
    statistics, batch = program.var("body.1.running_mean"), program.var("images")
    assert (statistics.persistable, statistics.stop_gradient, statistics.is_parameter) == (True, True, False)
    assert (batch.shape, batch.dtype, batch.stop_gradient) == ((5, 4), "float32", True)
    assert not program.values["body.1.running_mean"].any()
    written = [name for op in program.all_ops() for name in op.output_names]
    assert len(written) == len(set(written)) and written[-1] == program.loss == "loss"


def test_ops_know_their_module_line_and_kind():
    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.linear = nn.Linear(4, 3)

        def forward(self, x):
            return self.linear(x) * 2

    net, x = nn.Sequential(Block()), torch.randn(5, 4)
    program = framework.capture(net, lambda: net(x).sum())
    _, linear, scale, total = program.global_block().ops
    assert [op.scope for op in (linear, scale, total)] == ["0/linear", "0", ""]
    assert [describe(op).kind for op in (scale, total)] == ["scale", "reduce_sum"]
    assert linear.inputs["bias"] == ["0.linear.bias"]
    assert linear.source.code == "return self.linear(x) * 2"
    assert [caller.function for caller in linear.source.callers] == ["<lambda>"]
    assert "class Block" in program.sources[__file__]


def test_later_training_does_not_change_the_capture():
    net, x = mlp(4, 3, 1), torch.randn(5, 4)
    program = framework.capture(net, lambda: net(x).square().mean())
    loss, wanted = eager_gradients(net, lambda: net(x).square().mean())
    torch.optim.SGD(net.parameters(), lr=1).step()
    x.zero_()
    assert_same_gradients(program, loss, wanted)


@pytest.mark.parametrize("raises", [False, True])
def test_everything_is_left_as_it_was(raises):
    net, x = nn.Sequential(nn.Linear(4, 3), nn.BatchNorm1d(3), nn.Dropout()), torch.randn(5, 4)
    optimizer, generator = torch.optim.Adam(net.parameters()), torch.Generator().manual_seed(1)
    net(x).sum().backward()
    net[0].bias.grad = None

    def step():
        net(x).square().sum().backward()
        optimizer.step()
        optimizer.zero_grad()
        net[0].weight.data = torch.randn(3, 4, generator=generator) * random.random() * np.random.rand()
        net[0].bias.detach().numpy()[:] = 7
        net[1].running_var = net[1].running_var + 1
        net[1].weight.requires_grad_(False)
        return net(x).sum() * (1 / (not raises))

    def state():
        tensors = [*net.state_dict().values(), torch.get_rng_state(), generator.get_state()]
        grads = [(p.requires_grad, p.grad is not None and p.grad.tolist()) for p in net.parameters()]
        numpy_state = np.random.get_state()
        return [t.tolist() for t in tensors], grads, random.getstate(), [*numpy_state[1], numpy_state[2]]

    before = state()
    if raises:
        with pytest.raises(ZeroDivisionError):
            framework.capture(net, step, optimizer)
    else:
        framework.capture(net, step, optimizer)
    assert state() == before and not optimizer.state
    assert "apply" not in vars(torch.autograd.function._SingleLevelFunction)
    assert not nn.modules.module._global_forward_pre_hooks
    assert type(x.sum().item()) is float


def test_logged_numbers_behave_as_plain_ones():
    net, log = nn.Linear(2, 1), []

    def step():
        loss = net(torch.ones(2)).sum()
        log.extend([loss.item(), 2 * loss.item() + 1, loss.argmax().item()])
        return loss

    framework.capture(net, step)
    assert log[1] == 2 * log[0] + 1 and type(log[0] + 1) is float
    assert json.loads(json.dumps(log)) == log
    assert [type(each) for each in pickle.loads(pickle.dumps(log))] == [float, float, int]


@pytest.mark.parametrize(
    "cut",
    [
        lambda h: h.detach(),
        lambda h: h.data,
        lambda h: torch.tensor(h),
        lambda h: nn.Parameter(h),
        lambda h: torch.from_numpy(h.detach().numpy()),
        lambda h: torch.tensor(h.tolist()),
        lambda h: torch.tensor([[each.item() for each in row] for row in h]),
        lambda h: torch.no_grad()(lambda: (h * 2).t().t() / 2)(),
        lambda h: torch.inference_mode()(lambda: h + 0)().clone(),
    ],
)
def test_clearing_a_cut_gives_the_gradients_of_the_repaired_step(cut):
    net, x = layers(encoder=nn.Linear(4, 3), head=nn.Linear(3, 1)), torch.randn(2, 4)
    program = framework.capture(net, lambda: net.head(cut(net.encoder(x))).square().mean())
    (finding,) = framework.diagnose(program).findings
    set_flags(program, unstop=finding.fix.origins[:1])
    assert codes(program) == []
    assert_same_gradients(program, *eager_gradients(net, lambda: net.head(net.encoder(x)).square().mean()))


def test_clearing_a_write_through_data_sends_the_gradient_to_what_was_written():
    case = built(faulty.hypernetwork_copies_into_data)
    program, net = framework.capture(case.model, case.step), case.model
    set_flags(program, unstop=framework.diagnose(program).findings[0].fix.unstop)
    z, x = program.values["z"], program.values["x"]
    assert_same_gradients(
        program, *eager_gradients(net, lambda: F.linear(x, net.hyper(z), net.target.bias).square().mean())
    )


def test_numbers_that_left_torch_follow_the_weights():
    weight = torch.tensor([1.5, 2.5], requires_grad=True)
    program = framework.capture(None, lambda: weight.sum() / (weight[0].item() * 2 + 1))
    assert framework.Executor().run(program, {"weight": [2.0, 8.0]}, [program.loss]) == [2.0]


def test_an_overwrite_matters_only_where_a_gradient_passes():
    net, x = layers(encoder=nn.Linear(4, 3).requires_grad_(False), head=nn.Linear(3, 1)), torch.randn(5, 4)
    program = framework.capture(net, lambda: net.head(net.encoder(x).sigmoid().mul_(2)).square().mean())
    assert codes(program) == []
    set_flags(program, unstop=["encoder.weight"])
    assert codes(program) == ["overwritten-variable"]


def test_a_saved_tensor_overwritten_through_data_is_never_a_wrong_number():
    net, x = nn.Linear(4, 3), torch.randn(5, 4)

    def step():
        hidden = net(x).sigmoid()
        hidden.data.mul_(3)
        return hidden.sum()

    report = framework.diagnose(framework.capture(net, step))
    assert report.numbers is None and any("through .data" in each.reason for each in report.skipped)


def test_a_trial_update_that_changes_a_shape_is_skipped():
    net, x = layers(router=nn.Linear(4, 1), down=nn.Linear(4, 2), up=nn.Linear(2, 1)), torch.randn(4000, 4)
    nn.init.zeros_(net.up.weight)

    def step():
        scores = net.router(x)
        chosen = scores[scores > 0]
        return chosen.view(len(chosen), 1).mean() + net.up(net.down(x)).square().mean()

    report = framework.diagnose(framework.capture(net, step))
    assert not report.findings and any("trial update" in each.reason for each in report.skipped)


def test_steps_without_a_module_or_with_several():
    slope, x = torch.ones(3, requires_grad=True), torch.randn(3)
    program = framework.capture(None, lambda: (slope * x).sum())
    assert [p.name for p in program.all_parameters()] == ["slope"]
    parts = {"first": nn.Linear(3, 2, False), "second": nn.Linear(2, 1, False), "slope": slope}
    program = framework.capture(parts, lambda: parts["second"](parts["first"](slope * x)).sum())
    assert [p.name for p in program.all_parameters()] == ["first.weight", "second.weight", "slope"]


def test_other_threads_are_not_recorded():
    net, x = nn.Linear(2, 1), torch.randn(2)

    def step():
        other = threading.Thread(target=lambda: net(x).exp())
        other.start()
        other.join()
        return net(x).sum()

    assert "aten.exp" not in {op.type for op in framework.capture(net, step).all_ops()}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (lambda net: (net, lambda: net.weight.sum().item()), "without .item"),
        (lambda net: (net, lambda: None), "returned None"),
        (lambda net: (net, lambda: net.weight * 2), r"shape \[1, 2\]"),
        (lambda net: (net, net.weight.sum()), "step must be a function"),
        (lambda net: ("net", net.weight.sum), "model must be"),
        (lambda net: (net, net.weight.sum, 0.1), "optimizer must be"),
        (lambda net: (nn.LazyLinear(2), net.weight.sum), "lazy parameters"),
        (lambda net: (net, lambda: framework.capture(net, net.weight.sum)), "cannot be nested"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(framework.InvalidArgumentError, match=message):
        framework.capture(*arguments(nn.Linear(2, 1)))


def test_assert_trains():
    net, x = mlp(4, 3, 1), torch.randn(5, 4)
    assert assert_trains(net, lambda: net(x).square().mean()).parameters["0.weight"].gradient
    case = built(faulty.cloned_and_made_a_leaf)
    with pytest.raises(AssertionError, match=rf"(?s)gradient-blocked.*faulty.py:{case.line}.*by detach\(\)"):
        assert_trains(case.model, case.step)
    assert assert_trains(case.model, case.step, ignore=["gradient-blocked"]).ignored
