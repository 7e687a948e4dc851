"""Steps with one gradient fault each, after mistakes that are common in real training code (model-labelled)."""

import copy
import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch.autograd import Variable
from torch.utils.checkpoint import checkpoint

from tests.tracing.case import Case, collect, layers, mlp

BLOCKED, NOTHING, TERM = "gradient-blocked", "loss-has-no-gradient", "dead-loss-term"
DISCRETE, OVERWRITTEN = "non-differentiable", "overwritten-variable"


def _through(cut, code=BLOCKED, **fields):
    """An encoder and a head, with `cut` between them."""
    net, x, y = layers(encoder=nn.Linear(4, 3), head=nn.Linear(3, 1)), torch.randn(6, 4), torch.randn(6, 1)
    return Case(net, lambda: F.mse_loss(net.head(cut(net.encoder(x))), y), None, code, ["encoder"], **fields)


def _with_term(term):
    """A healthy loss, plus `term` of a penalty on its features."""
    net, x, y = layers(encoder=nn.Linear(4, 3), head=nn.Linear(3, 1)), torch.randn(6, 4), torch.randn(6, 1)

    def step():
        features = net.encoder(x)
        return F.mse_loss(net.head(features), y) + term(features.square().mean())

    return Case(net, step, code=TERM)


def copied_by_torch_tensor():
    return _through(lambda h: torch.tensor(h))  # blame


def wrapped_in_variable():
    return _through(lambda h: Variable(h, requires_grad=True))  # blame


def wrapped_in_parameter():
    return _through(lambda h: nn.Parameter(h))  # blame


def cloned_and_made_a_leaf():
    return _through(lambda h: h.clone().detach().requires_grad_(True))  # blame


def detached_in_place():
    return _through(lambda h: h.detach_())  # blame


def through_a_list():
    return _through(lambda h: torch.tensor(h.tolist()))  # blame


def through_numpy_unchanged():
    return _through(lambda h: torch.from_numpy(h.detach().cpu().numpy()))  # blame


def through_legacy_constructor():
    return _through(lambda h: torch.FloatTensor(h.data.numpy()))  # blame


def through_numpy_arithmetic():
    def cut(h):
        array = h.detach().numpy()  # blame
        array = np.tanh(array) / np.linalg.norm(array)
        return torch.tensor(array, dtype=torch.float32)

    return _through(cut)


def changed_in_numpy_memory():
    def cut(h):
        kept = h.detach().clone()  # blame
        array = kept.numpy()
        array[array < 0] = 0
        return kept

    return _through(cut)


def rotation_built_with_torch_tensor():
    net, points = layers(angle=nn.Linear(2, 1), head=nn.Linear(2, 1)), torch.randn(5, 2)

    def step():
        angle = net.angle(points).mean()
        rotation = torch.tensor([[angle.cos(), -angle.sin()], [0.0, angle.cos()]])  # blame
        return net.head(points @ rotation).square().mean()

    return Case(net, step, code=BLOCKED, parameters=["angle"])


def temperature_through_math_exp():
    net, x, y = layers(head=nn.Linear(4, 3)), torch.randn(6, 4), torch.randint(3, (6,))
    net.log_scale = nn.Parameter(torch.tensor(0.0))

    def step():
        scale = math.exp(net.log_scale)  # blame
        return F.cross_entropy(net.head(x) * scale, y)

    return Case(net, step, code=BLOCKED, parameters=["log_scale"])


def gate_through_item():
    net, x = layers(head=nn.Linear(4, 1)), torch.randn(6, 4)
    net.gate = nn.Parameter(torch.ones(1))

    def step():
        gate = net.gate.item()  # blame
        return (net.head(x) * gate).square().mean()

    return Case(net, step, code=BLOCKED, parameters=["gate"])


def slope_passed_as_a_number():
    net, x = layers(head=nn.Linear(4, 3)), torch.randn(6, 4)
    net.limit = nn.Parameter(torch.tensor(0.4))

    def step():
        limit = net.limit.item()  # blame
        return net.head(x).clamp(max=limit).square().mean()

    return Case(net, step, code=BLOCKED, parameters=["limit"])


def losses_gathered_with_torch_tensor():
    net, batches = mlp(4, 3, 1), torch.randn(3, 5, 4)

    def step():
        losses = [net(batch).square().mean() for batch in batches]
        return torch.tensor(losses, requires_grad=True).mean()  # blame

    return Case(net, step, code=NOTHING, parameters=["0", "2"])


def losses_gathered_with_legacy_tensor():
    net, batches = mlp(4, 3, 1), torch.randn(3, 5, 4)

    def step():
        losses = [net(batch).square().mean() for batch in batches]
        return torch.Tensor(losses).mean()  # blame

    return Case(net, step, code=NOTHING, parameters=["0", "2"])


def loss_summed_in_python():
    net, batches = mlp(4, 3, 1), torch.randn(3, 5, 4)

    def step():
        total = sum(net(batch).square().mean().item() for batch in batches)  # blame
        return torch.tensor(total / len(batches), requires_grad=True)

    return Case(net, step, code=NOTHING, parameters=["0", "2"])


def loss_averaged_in_numpy():
    net, batches = mlp(4, 3, 1), torch.randn(3, 5, 4)

    def step():
        losses = [net(batch).square().mean().item() for batch in batches]  # blame
        return torch.tensor(np.mean(losses), requires_grad=True)

    return Case(net, step, code=NOTHING, parameters=["0", "2"])


def term_added_as_item():
    return _with_term(lambda penalty: 0.1 * penalty.item())  # blame


def term_added_as_float():
    return _with_term(lambda penalty: 0.25 * float(penalty))  # blame


def term_added_as_data():
    return _with_term(lambda penalty: penalty.data * 3)  # blame


def term_through_math_sqrt():
    return _with_term(lambda penalty: torch.tensor(math.sqrt(penalty.item()), requires_grad=True))  # blame


def term_through_math_log():
    return _with_term(lambda penalty: -0.5 * math.log(penalty.item()))  # blame


def term_computed_in_numpy_and_made_a_float():
    return _with_term(lambda penalty: float(np.abs(penalty.detach().numpy()).mean()))  # blame


def term_summed_from_a_list():
    return _with_term(lambda penalty: 0.1 * sum(torch.stack([penalty, penalty.sqrt()]).tolist()))  # blame


def term_computed_in_numpy():
    return _with_term(lambda penalty: np.abs(penalty.detach().numpy()).mean())  # blame


def terms_joined_with_cat():
    net, x = mlp(4, 3, 1), torch.randn(6, 4)

    def step():
        spread = net(x).std().detach()  # blame
        return torch.cat([net(x).square().mean().view(1), spread.view(1)]).sum()

    return Case(net, step, code=TERM)


def loss_of_the_input_instead_of_the_output():
    net, x = mlp(4, 3, 4), torch.randn(6, 4)

    def step():
        net(x)
        return F.mse_loss(x + 1, x)  # blame

    return Case(net, step, code=NOTHING, parameters=["0", "2"])


def penalty_through_a_once_differentiable_function():
    class Double(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x * 2

        @staticmethod
        @torch.autograd.function.once_differentiable
        def backward(ctx, grad):
            return grad * 2

    net, x = nn.Linear(4, 2), torch.randn(6, 4, requires_grad=True)

    def step():
        score = Double.apply(net(x)).square().sum()
        return score + torch.autograd.grad(score, x, create_graph=True)[0].square().sum()

    return Case(net, step, code="missing-grad-maker")


def weight_decay_on_state_dict():
    net, x = mlp(4, 3, 1), torch.randn(6, 4)

    def step():
        weights = net.state_dict().values()  # blame
        return net(x).square().mean() + 0.01 * sum(weight.square().sum() for weight in weights)

    return Case(net, step, code=TERM)


def penalty_without_create_graph():
    critic, real, fake = mlp(4, 5, 1), torch.randn(6, 4), torch.randn(6, 4)

    def step():
        mixed = torch.lerp(real, fake, torch.rand(6, 1)).requires_grad_()
        (slope,) = torch.autograd.grad(critic(mixed).sum(), mixed)  # blame
        return F.softplus(critic(fake) - critic(real)).mean() + 10 * (slope.norm(dim=1) - 1).square().mean()

    return Case(critic, step, code=TERM)


def perceptual_loss_under_no_grad():
    net, x = layers(generator=mlp(4, 4), features=mlp(4, 3).requires_grad_(False)), torch.randn(6, 4)

    def step():
        image = net.generator(x)
        with torch.no_grad():
            made, wanted = net.features(image), net.features(x)  # blame
        return F.l1_loss(image, x) + 0.1 * F.mse_loss(made, wanted)

    return Case(net, step, code=TERM)


def generator_step_on_detached_fakes():
    net, z = layers(generator=mlp(2, 4, 4), critic=mlp(4, 4, 1)), torch.randn(6, 2)
    optimizers = [torch.optim.Adam(part.parameters()) for part in net.values()]

    def step():
        fake = net.generator(z).detach()  # blame
        return F.softplus(-net.critic(fake)).mean()

    return Case(net, step, optimizers, BLOCKED, ["generator"])


def decorated_with_no_grad():
    encoder, x = mlp(4, 3, 3), torch.randn(6, 4)
    net = layers(encoder=encoder, head=nn.Linear(3, 1))

    @torch.no_grad()
    def embed():
        return encoder(x)  # blame

    return Case(net, lambda: net.head(embed()).square().mean(), code=BLOCKED, parameters=["encoder"])


def features_from_inference_mode():
    net = layers(encoder=nn.Sequential(nn.Linear(4, 3), nn.Dropout(), nn.LayerNorm(3)), head=nn.Linear(3, 1))
    x = torch.randn(2, 6, 4)

    def step():
        with torch.inference_mode():
            features = net.encoder(x).flatten(0, 1)  # blame
        return net.head(features.clone()).square().mean()

    return Case(net, step, code=BLOCKED, parameters=["encoder"])


def frozen_during_the_step():
    net, x = layers(encoder=nn.Linear(4, 3), head=nn.Linear(3, 1)), torch.randn(6, 4)

    def step():
        net.encoder.requires_grad_(False)  # blame
        return net.head(net.encoder(x)).square().mean()

    return Case(net, step, code=BLOCKED, parameters=["encoder"])


def frozen_before_backward():
    net, x = layers(encoder=nn.Linear(4, 3), head=nn.Linear(3, 1)), torch.randn(6, 4)

    def step():
        loss = net.head(net.encoder(x)).square().mean()
        for parameter in net.encoder.parameters():
            parameter.requires_grad = False  # blame
        return loss

    return Case(net, step, code=BLOCKED, parameters=["encoder"])


def meta_learning_on_a_deep_copy():
    net, x = mlp(4, 3, 1), torch.randn(6, 4)

    def step():
        learner = copy.deepcopy(net)  # blame
        return learner(x).square().mean()

    return Case(net, step, code=NOTHING, parameters=["0", "2"])


def hypernetwork_assigns_data():
    net, z, x = layers(hyper=nn.Linear(2, 4), target=nn.Linear(4, 1)), torch.randn(1, 2), torch.randn(6, 4)

    def step():
        net.target.weight.data = net.hyper(z)  # blame
        return net.target(x).square().mean()

    return Case(net, step, code=BLOCKED, parameters=["hyper"])


def hypernetwork_copies_into_data():
    net, z, x = layers(hyper=nn.Linear(2, 4), target=nn.Linear(4, 1)), torch.randn(1, 2), torch.randn(6, 4)

    def step():
        weight = net.hyper(z)
        net.target.weight.data.copy_(weight)  # blame
        return net.target(x).square().mean()

    return Case(net, step, code=BLOCKED, parameters=["hyper"])


def lora_merged_under_no_grad():
    net, x = layers(base=nn.Linear(4, 4).requires_grad_(False), head=nn.Linear(4, 1)), torch.randn(6, 4)
    net.down, net.up = nn.Parameter(torch.randn(2, 4)), nn.Parameter(torch.randn(4, 2))

    def step():
        with torch.no_grad():
            net.base.weight += net.up @ net.down  # blame
        return net.head(net.base(x)).square().mean()

    return Case(net, step, code=BLOCKED, parameters=["up", "down"])


def rows_filled_through_data():
    def cut(h):
        rows = torch.zeros(6, 3)
        for number, row in enumerate(h):
            rows.data[number] = row  # blame
        return rows

    return _through(cut)


def sampled_instead_of_rsampled():
    return _through(lambda h: torch.distributions.Normal(h, 1.0).sample())  # blame


def drawn_with_torch_normal():
    return _through(lambda h: torch.normal(h, 1.0), "zero-gradient")  # blame


def binary_mask_drawn_with_bernoulli():
    return _through(lambda h: torch.bernoulli(h.sigmoid()), "zero-gradient")  # blame


def binarised_with_sign():
    return _through(lambda h: h.sign(), "zero-gradient")  # blame


def thresholded():
    return _through(lambda h: (h > 0).float(), DISCRETE)  # blame


def tokens_drawn_with_multinomial():
    return _through(lambda h: F.one_hot(h.softmax(1).multinomial(1)[:, 0], 3).float(), DISCRETE)  # blame


def greedy_token_through_item():
    net, x = layers(speaker=nn.Linear(4, 7), embed=nn.Embedding(7, 3)), torch.randn(4)

    def step():
        token = net.speaker(x).argmax().item()  # blame
        return net.embed(torch.tensor([token])).square().mean()

    return Case(net, step, code=DISCRETE, parameters=["speaker"])


def router_gives_only_indices():
    net, x = layers(router=nn.Linear(4, 2), experts=nn.ModuleList([mlp(4, 4), mlp(4, 4)])), torch.randn(32, 4)

    def step():
        _, chosen = net.router(x).max(dim=1)  # blame
        mixed = torch.zeros_like(x)
        for number, expert in enumerate(net.experts):
            mixed[chosen == number] = expert(x[chosen == number])
        return F.mse_loss(mixed, x)

    return Case(net, step, code=DISCRETE, parameters=["router"])


def codebook_without_straight_through():
    net, x = layers(encoder=nn.Linear(4, 3), codes=nn.Embedding(5, 3), decoder=nn.Linear(3, 4)), torch.randn(6, 4)

    def step():
        nearest = torch.cdist(net.encoder(x), net.codes.weight).argmin(1)  # blame
        return F.mse_loss(net.decoder(net.codes(nearest)), x)

    return Case(net, step, code=DISCRETE, parameters=["encoder"])


def backward_returns_none():
    class Scale(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, factor):
            ctx.save_for_backward(factor)
            return x * factor

        @staticmethod
        def backward(ctx, grad):
            return grad * ctx.saved_tensors[0], None

    net, x = layers(head=nn.Linear(4, 1)), torch.randn(6, 4)
    net.factor = nn.Parameter(torch.tensor(2.0))

    def step():
        return Scale.apply(net.head(x), net.factor).square().mean()  # blame

    return Case(net, step, code=DISCRETE, parameters=["factor"])


def function_without_backward():
    class Quantize(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x.round()

    case = _through(lambda h: Quantize.apply(h), "missing-grad-maker")  # blame
    case.parameters = []
    return case


def step_function_has_no_derivative():
    case = _through(lambda h: torch.heaviside(h, torch.zeros(1)), "missing-grad-maker")  # blame
    case.parameters = []
    return case


def hook_zeroes_the_gradient():
    def cut(h):
        h.register_hook(lambda grad: grad * 0)  # blame
        return h

    return _through(cut, "dead-gradient")


def checkpoint_on_token_ids():
    net, tokens = layers(embed=nn.Embedding(5, 3), head=nn.Linear(3, 1)), torch.randint(5, (6,))

    def step():
        hidden = checkpoint(net.embed, tokens, use_reentrant=True)  # blame
        return net.head(hidden).square().mean()

    return Case(net, step, code=BLOCKED, parameters=["embed"])


def relu_in_place_after_sigmoid():
    net = nn.Sequential(nn.Linear(4, 3), nn.Sigmoid(), nn.ReLU(inplace=True), nn.Linear(3, 1))
    x = torch.randn(6, 4)
    return Case(net, lambda: net(x).square().mean(), code=OVERWRITTEN)  # blame


def state_written_into_one_buffer():
    cell, x = nn.Linear(3, 3), torch.randn(4, 2, 3)

    def step():
        states = torch.zeros(5, 2, 3)
        for time in range(4):
            states[time + 1] = cell(states[time]).tanh() + x[time]  # blame
        return states.square().mean()

    return Case(cell, step, code=OVERWRITTEN)


def normalised_in_place():
    net, x = nn.Linear(4, 3), torch.randn(6, 4)

    def step():
        features = net(x)
        features /= features.norm(dim=1, keepdim=True)  # blame
        return features[:, 0].mean()

    return Case(net, step, code=OVERWRITTEN)


def softmax_masked_through_a_detach():
    net, x = nn.Linear(4, 3), torch.randn(6, 4)

    def step():
        weights = net(x).softmax(1)
        weights.detach()[:, 0].zero_()  # blame
        return (weights * x[:, :3]).mean()

    return Case(net, step, code=OVERWRITTEN)


def mask_reused_in_place():
    net, x = nn.Linear(4, 3), torch.randn(6, 4)

    def step():
        mask, total = torch.zeros(3, dtype=torch.bool), 0
        for position in range(2):
            mask[position] = True  # blame
            total = total + net(x).masked_fill(mask, 0).square().mean()
        return total

    return Case(net, step, code=OVERWRITTEN)


def critic_updated_before_the_generators_backward():
    net, z = layers(generator=mlp(2, 4), critic=mlp(4, 4, 1)), torch.randn(6, 2)
    optimizers = [torch.optim.Adam(part.parameters()) for part in net.values()]

    def step():
        score = net.critic(net.generator(z))
        F.softplus(score).mean().backward(retain_graph=True)
        optimizers[1].step()  # blame
        return F.softplus(-score).mean()

    return Case(net, step, optimizers, OVERWRITTEN)


def layers_in_a_plain_list():
    net, x = layers(head=nn.Linear(3, 1)), torch.randn(6, 4)
    net.blocks = [nn.Linear(4, 3)]
    optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
    return Case(net, lambda: net.head(net.blocks[0](x)).square().mean(), optimizer, "not-in-optimizer", ["blocks.0"])


def weight_kept_as_a_plain_tensor():
    net, x = layers(head=nn.Linear(4, 1)), torch.randn(6, 4)
    net.gain = torch.ones(4, requires_grad=True)
    optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
    return Case(net, lambda: net.head(x * net.gain).square().mean(), optimizer, "not-in-optimizer", ["gain"])


def parameter_converted_after_wrapping():
    net, x = layers(head=nn.Linear(4, 1)), torch.randn(6, 4)
    net.gain = nn.Parameter(torch.ones(4, dtype=torch.float64)).float()
    optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
    return Case(
        net, lambda: net.head(x * net.gain).square().mean(), optimizer, "not-in-optimizer", ["gain"], replays=False
    )


def layer_built_inside_the_forward_pass():
    net, x = nn.Linear(4, 3), torch.randn(6, 4)
    optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
    return Case(net, lambda: nn.Linear(3, 1)(net(x)).square().mean(), optimizer, "not-in-optimizer")


def parameter_wrapped_again_in_each_step():
    net, x, mask = nn.Linear(4, 3), torch.randn(6, 4), torch.rand(3, 4) > 0.5
    optimizer = torch.optim.SGD(net.parameters(), lr=0.1)

    def step():
        net.weight = nn.Parameter(net.weight * mask)  # blame
        return net(x).square().mean()

    return Case(net, step, optimizer, "not-in-optimizer", ["weight"])


def parameter_derived_from_another():
    net, x = nn.Linear(4, 3), torch.randn(6, 4)

    def step():
        net.scaled = nn.Parameter(net.weight * 2)  # blame
        return F.linear(x, net.scaled, net.bias).square().mean()

    return Case(net, step, torch.optim.SGD(net.parameters(), lr=0.1), BLOCKED, ["weight"])


def noise_buffer_refilled():
    net, noise = nn.Linear(4, 3), torch.empty(6, 4).zero_()

    def step():
        first = net(noise.normal_())
        second = net(noise.normal_())  # blame
        return F.mse_loss(first, second)

    return Case(net, step, code=OVERWRITTEN)


def unsqueezed_in_place():
    case = _through(lambda h: h.tanh().unsqueeze_(0)[0], OVERWRITTEN)  # blame
    case.parameters = []
    return case


def embedding_renormalised_after_use():
    net, ids = nn.Embedding(5, 3, max_norm=1.0), torch.tensor([1, 2])

    def step():
        gram = net.weight @ net.weight.t()
        return gram.mean() + net(ids).sum()  # blame

    return Case(net, step, code=OVERWRITTEN)


def penalty_through_pairwise_distances():
    net, x = nn.Linear(4, 3), torch.randn(6, 4, requires_grad=True)

    def step():
        energy = torch.cdist(net(x), x[:, :3].detach(), p=1).sum()  # blame
        return torch.autograd.grad(energy, x, create_graph=True)[0].square().sum() + energy

    return Case(net, step, code="missing-grad-maker" if torch.__version__ < "2.14" else None)  # that release wrote it


def layer_never_called():
    net, x = layers(head=nn.Linear(4, 1), spare=nn.Linear(4, 1)), torch.randn(6, 4)
    return Case(net, lambda: net.head(x).square().mean(), code="unused-parameter", parameters=["spare"])


def softmax_over_one_logit():
    net, x, y = nn.Linear(4, 1), torch.randn(6, 4), torch.rand(6, 1)

    def step():
        probability = net(x).softmax(dim=1)  # blame
        return F.mse_loss(probability, y)

    return Case(net, step, code="dead-gradient", parameters=["weight"])


def row_masked_entirely():
    net, x = nn.Linear(4, 3), torch.randn(2, 4)
    mask = torch.tensor([[False, True, False], [True, True, True]])

    def step():
        scores = net(x).masked_fill(mask, -torch.inf)
        weights = scores.softmax(1)  # blame
        return (weights * x[:, :3]).sum()

    return Case(net, step, code="nan-gradient")


def angle_of_identical_vectors():
    net, x = nn.Linear(4, 3), torch.randn(6, 4)

    def step():
        cosine = (net(x).tanh() * 100).clamp(-1, 1) + 0 * net(x)
        return cosine.acos().mean()  # blame

    return Case(net, step, code="nan-gradient")


CASES = collect(globals())
