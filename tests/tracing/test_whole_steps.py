"""Steps that call backward, and often the optimizer, themselves."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import framework
from tests.tracing.case import assert_same_gradients, layers, mlp

pytestmark = pytest.mark.filterwarnings("ignore")

OPTIMIZERS = {
    "sgd": lambda weights: torch.optim.SGD(weights, 0.1, momentum=0.9),
    "adam": torch.optim.Adam,
    "foreach": lambda weights: torch.optim.AdamW(weights, foreach=True),
    "fused": lambda weights: torch.optim.AdamW(weights, fused=True),
}
RETURNED = {
    "the loss": lambda loss: loss,
    "detached": lambda loss: loss.detach(),
    "a number": lambda loss: loss.item(),
    "a perplexity": lambda loss: loss.exp(),
    "a dict": lambda loss: {"loss": loss},
    "nothing": lambda loss: None,
}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def clean(program):
    report = framework.diagnose(program)
    assert not report.diagnostics and not report.skipped, str(report)
    return report


def gradients(net):
    return {name: weight.grad.clone() for name, weight in net.named_parameters()}


@pytest.mark.parametrize("returned", RETURNED)
@pytest.mark.parametrize("kind", OPTIMIZERS)
def test_a_whole_step_is_healthy_and_has_its_own_gradients(kind, returned):
    net, x, seen = mlp(4, 4, 1), torch.randn(8, 4), []
    optimizer = OPTIMIZERS[kind](net.parameters())

    def step():
        optimizer.zero_grad()
        loss = net(x).square().mean()
        loss.backward()
        seen[:] = loss, gradients(net)
        nn.utils.clip_grad_norm_(net.parameters(), 0.01)
        optimizer.step()
        return RETURNED[returned](loss)

    program = framework.capture(net, step, optimizer)
    clean(program)
    assert_same_gradients(program, *seen)


@pytest.mark.parametrize("through_data", [False, True])
def test_an_update_by_hand(through_data):
    net, x = mlp(4, 4, 1), torch.randn(8, 4)

    def step():
        loss = net(x).square().mean()
        loss.backward()
        with torch.no_grad():
            for weight in net.parameters():
                (weight.data if through_data else weight).sub_(weight.grad)
        return loss

    clean(framework.capture(net, step, torch.optim.SGD(net.parameters())))


def test_a_fault_in_a_whole_step_is_still_found():
    net, x = mlp(4, 4, 1), torch.randn(8, 4)
    optimizer = torch.optim.Adam(net.parameters())

    def step():
        loss = net[2](net[0](x).detach()).square().mean()
        loss.backward()
        optimizer.step()
        return loss.item()

    (finding,) = framework.diagnose(framework.capture(net, step, optimizer)).findings
    assert (finding.code, finding.parameters) == ("gradient-blocked", ["0.weight", "0.bias"])


def test_accumulated_batches_are_judged_together():
    net, x, seen = layers(a=mlp(4, 4, 1), b=mlp(4, 4, 1)), torch.randn(8, 4), []
    optimizer = torch.optim.Adam(net.parameters())

    def step():
        total = 0
        for branch in net.values():
            loss = branch(x).square().mean() / 2
            loss.backward()
            total += loss.detach()
        seen[:] = total, gradients(net)
        optimizer.step()
        return loss

    program = framework.capture(net, step, optimizer)
    assert "calls backward 2 times" in clean(program).notes[0]
    assert_same_gradients(program, *seen)


def test_a_returned_loss_keeps_its_value_but_a_single_term_does_not_stand_for_the_whole():
    net, x = layers(task=nn.Linear(4, 1), aux=nn.Linear(4, 1)), torch.randn(8, 4)
    optimizer = torch.optim.Adam(net.parameters())

    def step(whole):
        task = net.task(x).square().mean()
        loss = task + net.aux(x).square().mean()
        (loss / 4).backward()
        optimizer.step()
        return loss if whole else task

    wanted = (net.task(x).square().mean() + net.aux(x).square().mean()).item()
    assert clean(framework.capture(net, lambda: step(True), optimizer)).numbers.loss == pytest.approx(wanted)
    clean(framework.capture(net, lambda: step(False), optimizer))


@pytest.mark.parametrize("freezes", [False, True])
@pytest.mark.parametrize("critic_first", [False, True])
@pytest.mark.parametrize("returned", [0, 1, slice(None)])
def test_a_whole_gan_step(freezes, critic_first, returned):
    net, z, real = layers(G=mlp(2, 4, 3), D=mlp(3, 4, 1)), torch.randn(8, 2), torch.randn(8, 3)
    for_g, for_d = torch.optim.Adam(net.G.parameters()), torch.optim.Adam(net.D.parameters())

    def phase(optimizer, trains_critic, fake):
        net.D.requires_grad_(trains_critic or not freezes)
        optimizer.zero_grad()
        if trains_critic:
            loss = F.softplus(net.D(fake.detach())).mean() + F.softplus(-net.D(real)).mean()
        else:
            loss = F.softplus(-net.D(fake)).mean()
        loss.backward()
        optimizer.step()
        return loss

    def step():
        fake = net.G(z)
        losses = [phase(for_d if critic else for_g, critic, fake) for critic in (critic_first, not critic_first)]
        return torch.stack(losses)[returned].sum()

    clean(framework.capture(net, step, [for_g, for_d]))
    clean(framework.capture(net, step, for_d))  # the step shows that the other optimizer exists


@pytest.mark.parametrize("kind", [torch.optim.Adam, lambda weights: torch.optim.LBFGS(weights, max_iter=3)])
def test_a_closure(kind):
    net, x = mlp(4, 4, 1), torch.randn(8, 4)
    optimizer = kind(net.parameters())

    def closure():
        optimizer.zero_grad()
        loss = net(x).square().mean()
        loss.backward()
        return loss

    clean(framework.capture(net, lambda: optimizer.step(closure=closure), optimizer))


class Squared(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * x

    @staticmethod
    def backward(ctx, gradient):
        return 2 * ctx.saved_tensors[0] * gradient


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(x):
        return x

    @staticmethod
    def setup_context(ctx, inputs, output):
        pass

    @staticmethod
    def backward(ctx, gradient):
        return -gradient


squared, reversed_gradient = Squared.apply, Reversed.apply  # looked up before any capture


def test_custom_functions_are_recorded_before_backward_frees_them():
    net, x, seen = mlp(4, 4, 1), torch.randn(8, 4), []
    optimizer = torch.optim.Adam(net.parameters())

    def step():
        loss = squared(net[2](reversed_gradient(net[0](x)))).mean()
        loss.backward()
        seen[:] = loss, gradients(net)
        optimizer.step()
        return loss

    program = framework.capture(net, step, optimizer)
    clean(program)
    assert_same_gradients(program, *seen)


def test_an_attack_inside_the_step_does_not_hide_a_loss_without_a_gradient():
    net, x = mlp(4, 4, 1), torch.randn(8, 4)

    def step():
        nudge = torch.zeros_like(x, requires_grad=True)
        net(x + nudge).sum().backward()
        with torch.no_grad():
            return net(x + nudge.grad.sign()).square().mean()

    assert [each.code for each in framework.diagnose(framework.capture(net, step)).findings] == ["loss-has-no-gradient"]


def test_a_returned_metric_is_not_taken_for_the_loss():
    net, x = mlp(4, 4, 1), torch.randn(8, 4)
    optimizer = torch.optim.Adam(net.parameters())

    def step():
        out = net(x)
        out.square().mean().backward()
        optimizer.step()
        return out.abs().mean()

    clean(framework.capture(net, step, optimizer))


@pytest.mark.parametrize("returned", ["the loss", "detached"])
def test_gradients_from_autograd_grad(returned):
    net, x = mlp(4, 4, 1), torch.randn(8, 4)
    optimizer = torch.optim.Adam(net.parameters())

    def step():
        loss = net(x).square().mean()
        for weight, gradient in zip(net.parameters(), torch.autograd.grad(loss, [*net.parameters()]), strict=True):
            weight.grad = gradient
        optimizer.step()
        return RETURNED[returned](loss)

    clean(framework.capture(net, step, optimizer))


@pytest.mark.parametrize(("way", "said"), [("another loss", "own backward calls"), ("inputs", "gradient-blocked")])
def test_what_is_not_judged_is_listed(way, said):
    net, x = mlp(4, 4, 1), torch.randn(8, 4)
    optimizer = torch.optim.Adam(net.parameters())

    def step():
        net(x).square().mean().backward(inputs=[net[2].weight] if way == "inputs" else None)
        optimizer.step()
        return None if way == "inputs" else net(x).square().mean()

    assert str(framework.diagnose(framework.capture(net, step, optimizer))).endswith(f"{said}.")


class Exp(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(result := x.exp())
        return result

    @staticmethod
    def backward(ctx, gradient):
        return ctx.saved_tensors[0] * gradient


@pytest.mark.parametrize(
    ("code", "train"),
    [
        ("overwritten-variable", lambda out: out.exp().add_(1).sum().backward()),
        ("overwritten-variable", lambda out: Exp.apply(out).add_(1).sum().backward()),
        ("freed-graph", lambda out: (out.sum().backward(), out.square().sum().backward())),
        ("loss-has-no-gradient", lambda out: out.detach().sum().backward()),
        ("missing-grad-maker", lambda out: (out // 2).sum().backward()),
    ],
)
def test_a_call_that_raises_is_explained(code, train):
    net, x = mlp(4, 4, 1), torch.randn(8, 4)
    report = framework.diagnose(framework.capture(net, lambda: train(net(x))))
    assert [each.code for each in report.findings] == [code] and "the rest of the step" in str(report).splitlines()[-1]
    assert all(weight.grad is None for weight in net.parameters())
    with pytest.raises(AssertionError, match="backward raised at"):
        framework.testing.assert_trains(net, lambda: train(net(x)), ignore=[code])


def test_any_other_exception_of_a_call_is_passed_on():
    net = mlp(4, 4, 2)
    with pytest.raises(RuntimeError, match="only for scalar outputs"):
        framework.capture(net, lambda: net(torch.randn(8, 4)).backward())


def test_schedulers_and_scalers_are_left_as_they_were():
    net, x = mlp(4, 4, 1), torch.randn(8, 4)
    optimizer, scaler = torch.optim.SGD(net.parameters(), 0.1), torch.amp.GradScaler("cpu", growth_interval=1)
    schedulers = [
        torch.optim.lr_scheduler.SequentialLR(
            optimizer, [torch.optim.lr_scheduler.StepLR(optimizer, 1) for _ in range(2)], [1]
        ),
        torch.optim.lr_scheduler.CosineAnnealingWarmRestarts(optimizer, 5),
    ]

    def step():
        loss = net(x).square().mean()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        for scheduler in schedulers:
            scheduler.step()
        return loss

    for _ in range(2):  # before the scaler has made its tensors, and after
        before = copy.deepcopy([each.state_dict() for each in (optimizer, scaler, *schedulers)])
        clean(framework.capture(net, step, optimizer))
        assert [each.state_dict() for each in (optimizer, scaler, *schedulers)] == before
        step()
