"""Correct runs, in many styles. None may get an error or a warning, or differ by a bit when it is watched."""

import copy
import io

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

from tests.watching.loops import adam, classes, data, fit, mlp, regress

CASES = []


def case(function):
    CASES.append(function)
    return function


@case
def resumes_from_a_checkpoint():
    def build():
        model = mlp()
        optimizer = adam(model)
        return model, optimizer, torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 40)

    first, file = build(), io.BytesIO()
    regress(*first[:2], 20, after=lambda step: first[2].step())
    torch.save([each.state_dict() for each in first], file)
    second = build()
    for each, state in zip(second, torch.load(io.BytesIO(file.getvalue())), strict=True):
        each.load_state_dict(state)
    regress(*second[:2], 20, after=lambda step: second[2].step())
    return second[0]


@case
def evaluates_a_loaded_copy():
    model = mlp()
    regress(model, adam(model))
    best = mlp()
    best.load_state_dict(model.state_dict())
    best(data()[0])
    return best


@case
def cross_validation():
    for _ in range(4):
        model = mlp()
        regress(model, adam(model), 12)
    return model


@case
def accumulates_over_many_batches():
    model, (x, y) = mlp(), data()
    optimizer = adam(model)
    for index in range(100):
        (F.mse_loss(model(x), y) / 16).backward()
        if index % 16 == 15:
            optimizer.step()
            for p in model.parameters():
                p.grad.data.zero_()
    return model


@case
def truncated_backpropagation():
    rnn, state = nn.LSTM(8, 8), None
    optimizer = adam(rnn)
    for _ in range(40):
        x = torch.randn(4, 3, 8)
        out, state = rnn(x, state)
        state = tuple(each.detach() for each in state)
        rnn.zero_grad()
        F.mse_loss(out, x).backward()
        optimizer.step()
    return rnn


@case
def lbfgs():
    model, (x, y) = mlp(1, nn.Tanh()), data()
    optimizer = torch.optim.LBFGS(model.parameters(), max_iter=5, line_search_fn="strong_wolfe")

    def closure():
        optimizer.zero_grad()
        loss = F.mse_loss(model(x), y)
        loss.backward()
        return loss

    for _ in range(8):
        optimizer.step(closure)
    return model


@case
def autograd_grad_by_hand():
    model, (x, y) = mlp(), data()
    for _ in range(30):
        gradients = torch.autograd.grad(F.mse_loss(model(x), y), model.parameters())
        with torch.no_grad():
            for p, gradient in zip(model.parameters(), gradients, strict=True):
                p.sub_(gradient, alpha=0.05)
    return model


@case
def autograd_grad_into_an_optimizer():
    model, (x, y) = mlp(), data()
    optimizer = adam(model)
    for _ in range(30):
        gradients = torch.autograd.grad(F.mse_loss(model(x), y), [*model.parameters()])
        for p, gradient in zip(model.parameters(), gradients, strict=True):
            p.grad = gradient
        optimizer.step()
    return model


@case
def gradient_scaler_with_early_skips():
    model, (x, y) = mlp(), data()
    optimizer, scaler = adam(model), torch.amp.GradScaler(x.device.type, init_scale=2.0**22)
    for _ in range(40):
        optimizer.zero_grad()
        with torch.autocast(x.device.type, torch.float16):
            loss = F.mse_loss(model(x), y)
        scaler.scale(loss).backward()
        scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        scaler.step(optimizer)
        scaler.update()
    return model


@case
def gradient_scaler_with_a_fused_optimizer():
    model, (x, y) = mlp(), data()
    optimizer, scaler = adam(model, fused=True), torch.amp.GradScaler(x.device.type, init_scale=2.0**22)
    for _ in range(40):
        optimizer.zero_grad()
        with torch.autocast(x.device.type, torch.float16):
            loss = F.mse_loss(model(x), y)
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
    return model


@case
def foreach_optimizer_and_channels_last():
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(True), nn.Flatten(), nn.Linear(128, 4))
    model.to(memory_format=torch.channels_last)
    x, y = torch.randn(16, 3, 6, 6), torch.randint(4, (16,))
    fit(adam(model, foreach=True), lambda step: F.cross_entropy(model(x), y))
    return model


@case
def checkpointing_of_both_kinds():
    model, (x, y) = nn.Sequential(nn.Linear(8, 8), mlp(8, nn.Dropout(0.1)), mlp()), data()

    def loss(step):
        hidden = checkpoint(model[1], model[0](x), use_reentrant=True)
        return F.mse_loss(checkpoint(model[2], hidden, use_reentrant=False), y)

    fit(adam(model), loss)
    return model


@case
def transformer_evaluated_on_its_fast_path():
    model = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 1)
    x, seen = torch.randn(4, 5, 8), []

    def validate(step):
        model.eval()
        with torch.no_grad():
            seen.append(model(x))
        model.train()

    fit(adam(model), lambda step: F.mse_loss(model(x), x), 8, validate)
    return nn.ParameterList(seen)


@case
def straight_through_function():
    class Sign(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x.sign())
        backward = staticmethod(lambda ctx, gradient: gradient)

    model, (x, y) = mlp(), data()
    fit(adam(model), lambda step: F.mse_loss(model[2](Sign.apply(model[0](x))), y))
    return model


@case
def hinge_loss_reaches_zero():
    model, x = nn.Linear(8, 1), torch.randn(16, 8)
    sign = x[:, :1].sign()
    fit(adam(model, lr=0.3), lambda step: (1 - sign * model(x + 2 * sign)).relu().mean(), 80)
    return model


@case
def maml():
    model, (x, y) = nn.Linear(8, 1), data()

    def loss(step):
        weights = dict(model.named_parameters())
        inner = torch.autograd.grad(F.mse_loss(model(x), y), weights.values(), create_graph=True)
        adapted = {name: p - 0.1 * gradient for (name, p), gradient in zip(weights.items(), inner, strict=True)}
        return F.mse_loss(torch.func.functional_call(model, adapted, x), y)

    fit(adam(model), loss)
    return model


@case
def optimizes_the_input_of_a_fixed_model():
    model, image = mlp().eval(), torch.randn(4, 8, requires_grad=True)
    fit(torch.optim.Adam([image], 0.05), lambda step: (model(image) - 1).square().mean())
    return nn.ParameterList([image])


@case
def teacher_inside_the_optimizer():
    student, (x, y) = mlp(), data()
    teacher = copy.deepcopy(student)

    def loss(step):
        with torch.no_grad():
            for average, p in zip(teacher.parameters(), student.parameters(), strict=True):
                average.lerp_(p, 0.1)
            goal = teacher(x)
        return F.mse_loss(student(x), y) + F.mse_loss(student(x), goal)

    fit(adam(student, teacher), loss)
    return student


@case
def pairwise_distances():
    model, x = mlp(4), torch.randn(16, 8)

    def loss(step):
        a, b = model(x), model(x + 0.1)
        distance = a.square().sum(1, keepdim=True) + b.square().sum(1) - 2 * a @ b.T
        return (-distance).exp().mean() + (a[:, 0][:, None] - b[:, 1]).sigmoid().mean()

    fit(adam(model), loss)
    return model


@case
def skips_a_bad_batch():
    model, (x, y) = mlp(), data()
    optimizer = adam(model)
    for step in range(40):
        optimizer.zero_grad()
        F.mse_loss(model(x), y * (100 if step % 8 == 1 else 1)).backward()
        if nn.utils.clip_grad_norm_(model.parameters(), 1.0) < 20:
            optimizer.step()
    return model


@case
def batch_norm_fixed_late_and_a_clamped_scale():
    model, scale, (x, y) = mlp(4, nn.BatchNorm1d(32)), nn.Parameter(torch.tensor(1.0)), classes()

    def after(step):
        scale.data.clamp_(max=1.0)
        if step == 10:
            model[1].eval()

    fit(
        torch.optim.Adam([*model.parameters(), scale], 1e-2),
        lambda step: F.cross_entropy(model(x) * scale, y),
        40,
        after,
    )
    return model


@case
def gan_that_logs_the_sum_of_its_losses():
    generator, critic, log = mlp(8), mlp(), []
    one, other = adam(generator, lr=1e-3), adam(critic, lr=1e-3)
    for _ in range(30):
        fake = generator(torch.randn(16, 8))
        fooling = F.softplus(-critic(fake)).mean()
        telling = F.softplus(critic(fake.detach())).mean() + F.softplus(-critic(torch.randn(16, 8) + 1)).mean()
        log.append((fooling + telling).item())
        one.zero_grad()
        fooling.backward()
        one.step()
        other.zero_grad()
        telling.backward()
        other.step()
    return generator


@case
def lookahead_wraps_another_optimizer():
    class Lookahead(torch.optim.Optimizer):
        def __init__(self, inner):
            super().__init__(inner.param_groups, {})
            self.inner, self.count = inner, 0
            self.slow = [p.detach().clone() for p in inner.param_groups[0]["params"]]

        def step(self):
            self.inner.step()
            self.count += 1
            for slow, p in zip(self.slow, self.param_groups[0]["params"], strict=True) if self.count % 5 == 0 else ():
                p.data.copy_(slow.lerp_(p.data, 0.5))

    model = mlp()
    regress(model, Lookahead(adam(model)))
    return model


@case
def lazy_tied_complex_and_sparse_weights():
    table, head, phase = nn.Embedding(500, 8, sparse=True), nn.LazyLinear(1), nn.Parameter(torch.randn(8) * 1j)
    head(table(torch.arange(2)))
    optimizers = torch.optim.SparseAdam(table.parameters()), torch.optim.Adam([*head.parameters(), phase])
    for _ in range(20):
        (head((table(torch.randint(500, (4,))) * phase).abs()) - 1).square().mean().backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
    return head


@case
def policy_gradient_with_rollouts():
    policy = mlp(2)

    def loss(step):
        states = torch.randn(20, 8)
        choices = [torch.distributions.Categorical(logits=policy(state)) for state in states]
        actions = [choice.sample() for choice in choices]
        rewards = [float(action.item() == (state[0] > 0)) - 0.5 for action, state in zip(actions, states, strict=True)]
        return sum(
            -choice.log_prob(action) * reward for choice, action, reward in zip(choices, actions, rewards, strict=True)
        )

    fit(adam(policy), loss, 12)
    return policy


@case
def warms_up_and_draws_saliency_maps():
    model, (x, _) = mlp(), data()
    optimizer = adam(model)
    for _ in range(3):
        model(x).sum().backward()

    def saliency(step):
        for row in x[: 6 * (step % 10 == 2)]:
            model.zero_grad()
            model(row).sum().backward()

    regress(model, optimizer, 40, saliency)
    return model


@case
def sweeps_the_rate():
    for rate in (1e-8, 0.05, 1e3):
        model = mlp(1, nn.Tanh())
        regress(model, torch.optim.SGD(model.parameters(), rate), 30 if rate < 1 else 6)
    return model


@case
def first_order_meta_learning():
    model, (x, y) = mlp(), data()
    for _ in range(15):
        fast = mlp()
        fast.load_state_dict(model.state_dict())
        fit(torch.optim.SGD(fast.parameters(), 0.05), lambda step, fast=fast: F.mse_loss(fast(x), y), 1)
        for slow, p in zip(model.parameters(), fast.parameters(), strict=True):
            slow.data.lerp_(p.data, 0.5)
    return model


@case
def grows_a_parameter_inside_its_optimizer():
    centres, (x, _) = [nn.Parameter(torch.randn(4, 8))], data()
    optimizer = torch.optim.SGD(centres, 0.1)

    def grow(step):
        if step % 10 == 0:
            centres.append(nn.Parameter(torch.cat([centres[-1].data, centres[-1].data[:2] + 0.1])))
            optimizer.param_groups[0]["params"] = centres[-1:]

    fit(optimizer, lambda step: torch.cdist(x, centres[-1]).min(1).values.square().mean(), after=grow)
    return nn.ParameterList(centres)
