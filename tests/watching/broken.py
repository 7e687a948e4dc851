"""Runs that do not learn. Each has one finding, and `# here` marks a line that it must point at."""

import copy

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

from tests.watching.loops import adam, classes, data, fit, mlp, regress

CASES = []


def finds(code, says, step=None, raises=False, severity=None):
    def add(function):
        CASES.append(function)
        function.expected = code, says, step, raises, severity
        return function

    return add


@finds("gradient-not-cleared", "zero_grad", step=2)
def no_zero_grad():
    model, (x, y) = mlp(), data()
    optimizer = adam(model)
    for _ in range(20):
        F.mse_loss(model(x), y).backward()
        optimizer.step()  # here


@finds("gradient-not-cleared", "zero_grad")
def zero_grad_once_an_epoch():
    model, (x, y) = mlp(), data()
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    for _ in range(4):
        optimizer.zero_grad()
        for rows in torch.arange(64).chunk(8):
            F.mse_loss(model(x[rows]), y[rows]).backward()
            optimizer.step()  # here


@finds("gradient-not-cleared", "p.grad = None")
def by_hand_without_clearing():
    w, (x, y) = torch.zeros(8, 1, requires_grad=True), data()
    for _ in range(20):
        F.mse_loss(x @ w, y).backward()
        with torch.no_grad():
            w -= 0.01 * w.grad  # here


@finds("gradient-discarded", "zero_grad", step=1)
def zero_grad_between_backward_and_step():
    model, (x, y) = mlp(), data()
    optimizer = adam(model)
    for _ in range(20):
        F.mse_loss(model(x), y).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.zero_grad()  # here
        optimizer.step()


@finds("gradient-discarded", "zero_grad")
def zeroed_in_place_before_the_step():
    model, (x, y) = mlp(), data()
    optimizer = torch.optim.AdamW(model.parameters(), 1e-2)
    for _ in range(20):
        F.mse_loss(model(x), y).backward()
        optimizer.zero_grad(set_to_none=False)  # here
        optimizer.step()


@finds("gradient-discarded", "zero_grad")
def step_once_an_epoch():
    model, (x, y) = mlp(), data()
    optimizer = adam(model)
    for _ in range(6):
        for rows in torch.arange(64).chunk(8):
            optimizer.zero_grad()  # here
            F.mse_loss(model(x[rows]), y[rows]).backward()
        optimizer.step()


@finds("no-update", r"step\(\) is never called")
def step_without_parentheses():
    model, (x, y) = mlp(), data()
    optimizer = adam(model)
    for _ in range(20):
        optimizer.zero_grad()
        F.mse_loss(model(x), y).backward()  # here


@finds("no-update", r"step\(\) is never called")
def generator_never_steps():
    generator, critic, (x, y) = mlp(), nn.Linear(1, 1), data()
    generators, critics = adam(generator), adam(critic)
    for _ in range(20):
        fake = generator(x)
        critics.zero_grad()
        (F.softplus(-critic(y)) + F.softplus(critic(fake.detach()))).mean().backward()
        critics.step()
        generators.zero_grad()
        F.softplus(-critic(fake)).mean().backward()  # here


@finds("no-update", "loss.backward")
def no_backward():
    model, (x, y) = mlp(), data()
    optimizer = adam(model)
    for _ in range(20):
        optimizer.zero_grad()
        F.mse_loss(model(x), y)
        optimizer.step()  # here


@finds("no-update", "in place")
def update_by_hand_rebinds_a_name():
    model, (x, y) = mlp(), data()
    for _ in range(20):
        model.zero_grad()
        F.mse_loss(model(x), y).backward()  # here
        with torch.no_grad():
            for p in model.parameters():
                p = p - 0.1 * p.grad


@finds("no-update", "GradScaler skips")
def scaler_always_skips():
    model, (x, y) = mlp(), data()
    optimizer, scaler = adam(model), torch.amp.GradScaler(x.device.type)
    for _ in range(30):
        optimizer.zero_grad()
        out = model(x)
        scaler.scale(F.mse_loss(out, y) + (out * 0).sqrt().sum()).backward()
        scaler.step(optimizer)  # here
        scaler.update()


@finds("no-update", "overwritten by load_state_dict")
def checkpoint_loaded_in_every_step():
    model = mlp()
    saved = copy.deepcopy(model.state_dict())
    regress(model, adam(model), after=lambda step: model.load_state_dict(saved))  # here


@finds("not-in-optimizer", "no gradient comes|after the line")
def resumed_into_a_new_model():
    model = mlp()
    optimizer = adam(model)  # here
    regress(model, optimizer, 5)
    resumed = mlp()
    resumed.load_state_dict(model.state_dict())
    regress(resumed, optimizer)


@finds("not-in-optimizer", "ModuleList")
def layers_in_a_plain_list():
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers, self.head = [nn.Linear(8, 8)], nn.Linear(8, 1)

        def forward(self, x):
            return self.head(self.layers[0](x))

    model = Net()
    regress(model, torch.optim.Adam(model.parameters()))  # here


@finds("not-in-optimizer", "0.weight")
def unfrozen_after_the_optimizer_was_built():
    model = mlp()
    model[0].requires_grad_(False)
    optimizer = torch.optim.Adam([p for p in model.parameters() if p.requires_grad])  # here
    regress(model, optimizer, 40, after=lambda step: model.requires_grad_(True) if step == 15 else None)


@finds("learning-rate-too-low", "zero throughout")
def rate_of_zero():
    model = mlp()
    regress(model, torch.optim.SGD(model.parameters(), 0.0))  # here


@finds("learning-rate-too-low", "negligible")
def rate_of_next_to_nothing():
    model = mlp()
    regress(model, torch.optim.Adam(model.parameters(), 1e-8))  # here


@finds("learning-rate-too-low", "to nothing early")
def epoch_schedule_stepped_each_batch():
    model = mlp()
    optimizer = adam(model, lr=1e-3)
    schedule = torch.optim.lr_scheduler.StepLR(optimizer, 2, 0.1)  # here
    regress(model, optimizer, 60, after=lambda step: schedule.step())


@finds("learning-rate-too-low", "was stepped 5 times")
def warm_up_stepped_once_an_epoch():
    model = mlp()
    optimizer = adam(model)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: (step + 1) / 1000)  # here
    regress(model, optimizer, 40, after=lambda step: step % 8 or schedule.step())


@finds("learning-rate-too-low", "never stepped")
def warm_up_never_stepped():
    model = mlp()
    optimizer = adam(model)
    torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: (step + 1) / 1000)  # here
    regress(model, optimizer, 40)


@finds("learning-rate-too-high", "NaN")
def diverges():
    model = mlp()
    regress(model, torch.optim.SGD(model.parameters(), 5.0))  # here


@finds("learning-rate-too-high", "Try lr=")
def adam_at_a_rate_of_three():
    model = nn.Sequential(nn.Linear(8, 32), nn.ReLU(), nn.Linear(32, 32), nn.ReLU(), nn.Linear(32, 4))
    optimizer = torch.optim.Adam(model.parameters(), 3.0)  # here

    def loss(step):
        x, y = classes(16)
        return F.cross_entropy(model(x), y)

    fit(optimizer, loss, 100)


@finds("wrong-mode", r"model.train\(\)", step=11)
def never_back_to_train_mode():
    model = mlp(1, nn.BatchNorm1d(32), nn.ReLU())

    def validate(step):
        if step % 10 == 0:
            model.eval()  # here
            with torch.no_grad():
                model(data()[0])

    regress(model, adam(model), after=validate)


@finds("wrong-loss-input", "sigmoid")
def sigmoid_before_a_loss_with_logits():
    model, (x, y) = mlp(), data()

    def loss(step):
        chance = model(x).sigmoid()  # here
        return F.binary_cross_entropy_with_logits(chance.squeeze(1), (y[:, 0] > 0).float())

    fit(adam(model), loss)


@finds("wrong-loss-input", "log_softmax")
def softmax_before_nll():
    model, (x, y) = mlp(4), classes()
    fit(adam(model), lambda step: F.nll_loss(model(x).softmax(1), y))  # here


@finds("loss-broadcast", r"\(64, 1\) and \(64,\)")
def column_against_row_in_mse():
    model, (x, y) = mlp(), data()
    fit(adam(model), lambda step: F.mse_loss(model(x), y[:, 0]))  # here


@finds("loss-broadcast", "broadcasts")
def bellman_target_broadcasts():
    model, (x, y) = mlp(), data()

    def loss(step):
        with torch.no_grad():
            target = y[:, 0] + 0.5 * model(x)  # here
        return F.smooth_l1_loss(model(x), target)

    fit(adam(model), loss)


@finds("ignored-targets", "Every label is -100")
def every_label_ignored():
    model, (x, y) = mlp(4), classes()
    fit(adam(model), lambda step: F.cross_entropy(model(x), torch.full_like(y, -100)))  # here


@finds("ignored-targets", "mask")
def mask_of_zeros():
    model, (x, y), mask = mlp(4), classes(), torch.zeros(64)
    fit(adam(model), lambda step: (F.cross_entropy(model(x), y, reduction="none") * mask).mean())  # here


@finds("freed-graph", "detach", step=2, raises=True)
def hidden_state_without_detach():
    rnn, state = nn.GRU(8, 4), None
    optimizer = adam(rnn)
    for _ in range(5):
        out, state = rnn(torch.randn(3, 2, 8), state)  # here
        optimizer.zero_grad()
        out.square().mean().backward()
        optimizer.step()


@finds("freed-graph", r"watch\(trace=21\)", step=21, raises=True)
def backward_twice_in_a_late_step():
    model, (x, y) = mlp(), data()

    def loss(step):
        loss = F.mse_loss(model(x), y)
        if step == 21:
            loss.backward()  # here
        return loss

    fit(adam(model), loss)


@finds("overwritten-variable", "out = out", raises=True)
def residual_added_in_place():
    model, (x, _) = mlp(8), data()

    def loss(step):
        out = model(x).sigmoid()
        out += x  # here
        return out.mean()

    fit(adam(model), loss)


@finds("backward-failed", r"loss.mean\(\)", raises=True)
def loss_is_no_scalar():
    model, (x, y) = mlp(), data()
    F.mse_loss(model(x), y, reduction="none").backward()  # here


@finds("backward-failed", "SparseAdam", raises=True)
def adam_on_sparse_gradients():
    table = nn.Embedding(10, 4, sparse=True)
    table(torch.arange(3)).sum().backward()
    adam(table).step()  # here


@finds("missing-grad-maker", "floor", raises=True)
def floor_division():
    model, (x, y) = mlp(), data()
    loss = (model(x) // y).mean()  # here
    loss.backward()


@finds("loss-has-no-gradient", r"\.item\(\)", raises=True)
def loss_rebuilt_from_a_number():
    model, (x, y) = mlp(), data()
    fit(adam(model), lambda step: torch.tensor(F.mse_loss(model(x), y).item()))  # here


@finds("loss-has-no-gradient", "argmax")
def requires_grad_hides_an_argmax():
    model, (x, y) = mlp(4), classes()
    fit(adam(model), lambda step: F.mse_loss(model(x).argmax(1).float(), y.float()).requires_grad_())  # here


@finds("gradient-blocked", "detach")
def through_numpy():
    model, (x, y) = mlp(), data()

    def loss(step):
        hidden = np.tanh(model[0](x).detach().cpu().numpy())  # here
        return F.mse_loss(model[2](torch.from_numpy(hidden).to(x.device)), y)

    fit(adam(model), loss)


@finds("gradient-blocked", "use_reentrant=False")
def reentrant_checkpoint_on_plain_data():
    model, (x, y) = mlp(), data()
    fit(adam(model), lambda step: F.mse_loss(model[2](checkpoint(model[0], x, use_reentrant=True)), y))  # here


@finds("non-differentiable", "steep sigmoid")
def hard_threshold():
    model, (x, y) = mlp(), data()
    fit(adam(model), lambda step: F.mse_loss(model[2]((model[0](x) > 0).float()), y))  # here


@finds("zero-gradient", "straight-through")
def rounding():
    model, (x, y) = mlp(), data()
    fit(adam(model), lambda step: F.mse_loss(model[2](model[0](x).round()), y))  # here


@finds("dead-loss-term", r"\.item\(\)")
def penalty_added_as_a_number():
    model, (x, y), strength = mlp(), data(), 0.12345

    def loss(step):
        penalty = model[0].weight.square().sum().item()  # here
        return F.mse_loss(model(x), y) + strength * penalty

    fit(adam(model), loss)


@finds("unused-parameter", "not used by the loss")
def result_is_dropped():
    model, extra, (x, y) = mlp(), nn.Linear(8, 8), data()

    def loss(step):
        extra(x)  # here
        return F.mse_loss(model(x), y)

    fit(adam(model, extra), loss)


@finds("dead-gradient", "exactly zero")
def every_unit_dead_from_the_start():
    model = mlp()
    nn.init.constant_(model[0].bias, -20)
    regress(model, adam(model))


@finds("dead-gradient", "1' are dead")
def most_units_dead():
    model = nn.Sequential(nn.Linear(8, 32), nn.ReLU(), nn.Linear(32, 8))
    with torch.no_grad():
        model[0].bias[1:] = -20
    x = torch.randn(64, 8)
    fit(adam(model), lambda step: F.mse_loss(model(x), x), 50)  # here


@finds("vanishing-gradient", "almost no gradient")
def deep_sigmoids():
    model = nn.Sequential(*(layer for _ in range(14) for layer in (nn.Linear(8, 8), nn.Sigmoid())), nn.Linear(8, 1))
    regress(model, torch.optim.SGD(model.parameters(), 0.05))


@finds("exploding-gradient", "huge")
def large_initial_weights():
    model = nn.Sequential(*(nn.Linear(8, 8) for _ in range(8)), nn.Linear(8, 1))
    for layer in model:
        nn.init.normal_(layer.weight)
    regress(model, torch.optim.SGD(model.parameters(), 0.01))


@finds("nan-gradient", "comes in with the data", step=21)
def nan_in_one_late_batch():
    model, (x, y) = mlp(), data()
    bad = x.index_fill(0, torch.tensor([3]), float("nan"))
    fit(adam(model), lambda step: F.mse_loss(model(bad if step == 21 else x), y))  # here


@finds("nan-gradient", "comes in with the data", step=21)
def nan_in_one_late_target():
    model, (x, y) = mlp(), data()
    bad = y.index_fill(0, torch.tensor([3]), float("nan"))
    fit(adam(model), lambda step: (model(x) - (bad if step == 21 else y)).square().mean())  # here


@finds("nan-gradient", "empty selection", step=21)
def one_late_batch_without_labels():
    model, (x, y) = mlp(4), classes()
    fit(adam(model), lambda step: F.cross_entropy(model(x), y * 0 - 100 if step == 21 else y))  # here


@finds("nan-gradient", "log", step=21)
def late_log_of_zero():
    model, (x, _) = mlp(), data()
    fit(adam(model), lambda step: -(model(x).sigmoid() * float(step != 21)).log().mean())  # here


@finds("nan-gradient", "derivative of sqrt", step=1)
def sqrt_behind_where():
    model, (x, _) = mlp(), data()
    fit(adam(model), lambda step: torch.where((out := model(x)) > 0, out.sqrt(), 0.0).mean())  # here


@finds("nan-gradient", "-inf throughout", step=1)
def row_masked_entirely():
    model, (x, _) = mlp(4), classes()
    mask = (torch.arange(64) == 5)[:, None]
    fit(adam(model), lambda step: model(x).masked_fill(mask, -torch.inf).softmax(1)[:, 0].mean())  # here


@finds("nan-gradient", "epsilon of Adam", step=1)
def adam_in_float16():
    model, (x, y) = mlp().half(), data()
    optimizer = torch.optim.Adam(model.parameters())  # here
    fit(optimizer, lambda step: 1e-3 * F.mse_loss(model(x.half()).float(), y))


@finds("frozen-parameter", "running statistics", severity="note")
def frozen_batch_norm_still_moves():
    model = mlp(1, nn.BatchNorm1d(32), nn.ReLU())
    model[:2].requires_grad_(False)  # here
    regress(model, adam(model))


@finds("gradient-is-none", "before zero_grad", severity="note")
def gradient_logged_before_backward():
    model, (x, y), log = mlp(), data(), []

    def loss(step):
        log.append(model[0].weight.grad)  # here
        return F.mse_loss(model(x), y)

    fit(adam(model), loss)


@finds("no-update", "neither trained nor loaded", severity="note")
def evaluates_a_new_model():
    model = mlp()
    regress(model, adam(model))
    mlp()(data()[0])  # here


@finds("loss-has-no-gradient", "torch.stack")
def losses_gathered_with_torch_tensor():
    model, (x, y) = mlp(), data()
    fit(adam(model), lambda step: torch.tensor([F.mse_loss(model(x), y)], requires_grad=True).mean())  # here


@finds("loss-has-no-gradient", r"\.item\(\)")
def mean_of_numbers_made_to_require_a_gradient():
    model, (x, y) = mlp(), data()
    fit(adam(model), lambda step: torch.tensor(F.mse_loss(model(x), y).item() / 4, requires_grad=True))  # here


@finds("learning-rate-too-high", "scaler.step")
def scaled_gradients_go_straight_to_the_optimizer():
    model, (x, y) = mlp(), data()
    optimizer, scaler = torch.optim.SGD(model.parameters(), 0.1), torch.amp.GradScaler(x.device.type)
    for _ in range(20):
        optimizer.zero_grad()
        scaler.scale(F.mse_loss(model(x), y)).backward()
        optimizer.step()  # here


@finds("vanishing-gradient", "unscale_")
def clipped_while_scaled():
    model, (x, y) = mlp(), data()
    optimizer, scaler = torch.optim.SGD(model.parameters(), 0.1), torch.amp.GradScaler(x.device.type)
    for _ in range(20):
        optimizer.zero_grad()
        scaler.scale(F.mse_loss(model(x), y)).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)  # here
        scaler.step(optimizer)
        scaler.update()


@finds("gradient-discarded", "Clipping to 0")
def clipped_to_zero():
    model, (x, y) = mlp(), data()
    optimizer = adam(model)
    for _ in range(20):
        optimizer.zero_grad()
        F.mse_loss(model(x), y).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0)  # here
        optimizer.step()


@finds("learning-rate-too-low", "up the gradient", severity="note")
def update_with_the_wrong_sign():
    w, (x, y) = torch.zeros(8, 1, requires_grad=True), data()
    for _ in range(40):
        F.mse_loss(x @ w, y).backward()
        with torch.no_grad():
            w += 0.05 * w.grad  # here
        w.grad = None


@finds("learning-rate-too-low", "factor")
def schedule_returns_a_rate_for_a_factor():
    model = mlp()
    optimizer = adam(model, lr=1e-3)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 1e-3 * min(1, step / 10))  # here
    regress(model, optimizer, 60, after=lambda step: schedule.step())


@finds("dead-gradient", "one class")
def cross_entropy_over_one_class():
    model, (x, y) = mlp(), classes(count=1)
    fit(adam(model), lambda step: F.cross_entropy(model(x), y))  # here


@finds("wrong-loss-input", "over the batch")
def log_softmax_over_the_batch():
    model, (x, y) = mlp(4), classes()
    fit(adam(model), lambda step: F.nll_loss(F.log_softmax(model(x), dim=0), y))  # here


@finds("not-in-optimizer", "__init__")
def layer_built_in_forward():
    class Net(nn.Linear):
        def forward(self, x):
            return nn.Linear(8, 1)(super().forward(x))  # here

    model = Net(8, 8)
    regress(model, adam(model))


@finds("not-in-optimizer", "same parameters")
def both_optimizers_hold_the_critic():
    generator, critic = mlp(8), mlp()
    optimizers = [torch.optim.Adam(critic.parameters())]
    optimizers.append(torch.optim.Adam(critic.parameters()))  # here
    for _ in range(10):
        for optimizer in optimizers:
            fit(optimizer, lambda step: critic(generator(data()[0])).square().mean(), 1)


@finds("no-update", "before the loop")
def model_built_in_the_loop():
    for _ in range(15):
        model = nn.Linear(8, 1)  # here
        regress(model, adam(model), 1)


@finds("no-update", "no backward call and no step")
def forward_passes_alone():
    model, (x, y) = mlp(), data()
    optimizer = torch.optim.Adam(model.parameters())  # here
    for _ in range(10):
        optimizer.zero_grad()
        F.mse_loss(model(x), y)


@finds("dead-loss-term", "only the last")
def backward_after_the_loop_over_batches():
    model, (x, y) = mlp(), data()

    def loss(step):
        for rows in torch.arange(64).chunk(8):
            last = F.mse_loss(model(x[rows]), y[rows])  # here
        return last

    fit(adam(model), loss, 6)


@finds("non-differentiable", "rsample", severity="note")
def vae_that_samples():
    encoder, decoder, (x, _) = mlp(8), mlp(8), data()

    def loss(step):
        mean = encoder(x)
        code = torch.distributions.Normal(mean, 1.0).sample()  # here
        return F.mse_loss(decoder(code), x) + mean.square().mean()

    fit(adam(encoder, decoder), loss)


@finds("wrong-mode", "after an evaluation")
def validation_without_no_grad():
    model = mlp(1, nn.Dropout(0.2))
    regress(model, adam(model), after=lambda step: step % 8 or model.eval()(data()[0]))  # here


@finds("gradient-blocked", "Move the .detach")
def one_detach_for_both_players():
    generator, critic = mlp(8), mlp()
    one, other = adam(generator), adam(critic)
    for _ in range(10):
        fake = generator(data()[0]).detach()  # here
        other.zero_grad()
        F.softplus(critic(fake)).mean().backward()
        other.step()
        one.zero_grad()
        F.softplus(-critic(fake)).mean().backward()  # here
        one.step()


@finds("gradient-blocked", "Remove the .detach", step=2)
def generator_detached_too_in_a_run_of_several_looks():
    generator, critic = mlp(8), mlp()
    one, other = adam(generator), adam(critic)
    for _ in range(40):
        fake = generator(data()[0])
        other.zero_grad()
        F.softplus(critic(fake.detach())).mean().backward()
        other.step()
        one.zero_grad()
        F.softplus(-critic(fake.detach())).mean().backward()  # here
        one.step()


@finds("gradient-blocked", "no_grad")
def backbone_in_eval_mode_under_no_grad_is_not_trained_in_eval_mode():
    backbone, head, (x, y) = mlp(8, nn.BatchNorm1d(32)).eval(), nn.Linear(8, 1), data()

    def loss(step):
        with torch.no_grad():
            features = backbone(x)  # here
        return F.mse_loss(head(features), y)

    fit(adam(backbone, head), loss)


@finds("nan-gradient", "drop_last")
def deviation_of_one_number():
    model, (x, _) = mlp(), data(1)
    fit(adam(model), lambda step: model(x).std())  # here
