"""Steps that cut, write in place or leave torch on purpose, and must get no finding (model-labelled)."""

import copy
import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils import parametrizations, prune, rnn
from torch.utils.checkpoint import checkpoint

from tests.tracing.case import Case, collect, layers, mlp


def _through(middle, **fields):
    net, x, y = layers(encoder=nn.Linear(4, 3), head=nn.Linear(3, 1)), torch.randn(6, 4), torch.randn(6, 1)
    return Case(net, lambda: F.mse_loss(net.head(middle(net.encoder(x))), y), **fields)


def constants_added_after_logging_through_numpy():
    net, x, log = nn.Linear(4, 1), torch.randn(6, 4), []

    def step():
        errors = net(x).square()
        log.extend([errors.detach().numpy(), errors.tolist()])
        return errors.mean() + 0.5 * math.log(2 * math.pi) + 1 / 128

    return Case(net, step)


def _fitting(net, *shape, output=lambda result: result):
    x = torch.randn(*shape)
    return Case(net, lambda: output(net(x)).sub(0.3).flatten().cumsum(0).sin().mean())


def critic_step_with_gradient_penalty():
    critic = nn.Sequential(nn.Conv2d(1, 2, 3), nn.LeakyReLU(0.2, True), nn.AvgPool2d(2), nn.Flatten(), mlp(8, 4, 1))
    net, real, z = layers(generator=mlp(2, 36), critic=critic), torch.randn(4, 1, 6, 6), torch.randn(4, 2)

    def step():
        fake = net.generator(z).view_as(real).detach()
        mixed = torch.lerp(real, fake, torch.rand(4, 1, 1, 1)).requires_grad_()
        (slope,) = torch.autograd.grad(critic(mixed).sum(), mixed, create_graph=True)
        return critic(fake).mean() - critic(real).mean() + 10 * (slope.flatten(1).norm(dim=1) - 1).square().mean()

    return Case(net, step, torch.optim.Adam(critic.parameters()))


def generator_step_with_the_critic_frozen_meanwhile():
    net, z = layers(generator=mlp(2, 4), critic=mlp(4, 4, 1)), torch.randn(6, 2)

    def step():
        net.critic.requires_grad_(False)
        loss = F.softplus(-net.critic(net.generator(z))).mean()
        net.critic.requires_grad_(True)
        return loss

    return Case(net, step, torch.optim.Adam(net.generator.parameters()))


def penalty_through_normalisation():
    net = nn.Sequential(nn.Linear(4, 6), nn.BatchNorm1d(6), nn.GELU(), nn.LayerNorm(6), nn.Sigmoid(), nn.Linear(6, 1))
    x = torch.randn(8, 4, requires_grad=True)

    def step():
        score = net(x).square().sum()
        return score + torch.autograd.grad(score, x, create_graph=True)[0].square().sum()

    return Case(net, step)


def adversarial_example_from_the_gradients_sign():
    net, x, y = mlp(4, 5, 3), torch.randn(6, 4), torch.randint(3, (6,))

    def step():
        probe = x.clone().requires_grad_()
        (slope,) = torch.autograd.grad(F.cross_entropy(net(probe), y), probe)
        return F.cross_entropy(net((x + 0.1 * slope.sign()).detach()), y)

    return Case(net, step)


def inner_loop_of_meta_learning():
    net, support, query = mlp(4, 3, 1), torch.randn(6, 4), torch.randn(6, 4)

    def step():
        weights = dict(net.named_parameters())
        slopes = torch.autograd.grad(net(support).square().mean(), [*weights.values()], create_graph=True)
        adapted = {name: weight - 0.1 * slope for (name, weight), slope in zip(weights.items(), slopes, strict=True)}
        return torch.func.functional_call(net, adapted, query).square().mean()

    return Case(net, step)


def q_learning_with_a_target_network():
    online = mlp(4, 5, 3)
    net, (now, then) = layers(online=online, target=copy.deepcopy(online)), torch.randn(2, 6, 4)
    action, reward = torch.randint(3, (6, 1)), torch.randn(6)

    def step():
        with torch.no_grad():
            goal = reward + 0.99 * net.target(then).gather(1, online(then).argmax(1, keepdim=True))[:, 0]
        return F.smooth_l1_loss(online(now).gather(1, action)[:, 0], goal)

    return Case(net, step, torch.optim.Adam(online.parameters()))


def actor_critic():
    net, x, reward = layers(actor=mlp(4, 3), critic=mlp(4, 1)), torch.randn(6, 4), torch.randn(6)

    def step():
        policy = torch.distributions.Categorical(logits=net.actor(x))
        advantage = reward - net.critic(x)[:, 0]
        actor = -(policy.log_prob(policy.sample()) * advantage.detach()).mean()
        return actor + 0.5 * advantage.square().mean() - 0.01 * policy.entropy().mean()

    return Case(net, step)


def vector_quantiser():
    net, x = layers(encoder=nn.Linear(4, 3), codes=nn.Embedding(5, 3), decoder=nn.Linear(3, 4)), torch.randn(6, 4)

    def step():
        latent = net.encoder(x)
        code = net.codes(torch.cdist(latent, net.codes.weight).argmin(1))
        commitment = F.mse_loss(code, latent.detach()) + 0.25 * F.mse_loss(code.detach(), latent)
        return F.mse_loss(net.decoder(latent + (code - latent).detach()), x) + commitment

    return Case(net, step)


def variational_autoencoder():
    net, x = layers(encoder=nn.Linear(4, 4), decoder=nn.Linear(2, 4)), torch.randn(6, 4)

    def step():
        mean, spread = net.encoder(x).chunk(2, dim=1)
        posterior = torch.distributions.Normal(mean, F.softplus(spread))
        divergence = torch.distributions.kl_divergence(posterior, torch.distributions.Normal(0.0, 1.0))
        return F.mse_loss(net.decoder(posterior.rsample()), x) + divergence.mean() + 0.5 * math.log(2 * math.pi)

    return Case(net, step)


def hard_gumbel_softmax():
    return _through(lambda h: F.gumbel_softmax(h, hard=True))


def gamma_and_dirichlet_samples():
    kinds = torch.distributions
    return _through(lambda h: kinds.Gamma(h.exp(), 1.0).rsample() + kinds.Dirichlet(h.exp()).rsample())


def mixture_of_experts():
    net = layers(router=nn.Linear(4, 3), experts=nn.ModuleList(mlp(4, 4) for _ in range(3)))
    x = torch.randn(32, 4)

    def step():
        weights, chosen = net.router(x).softmax(1).topk(2)
        mixed = torch.zeros_like(x)
        for number, expert in enumerate(net.experts):
            rows, rank = torch.where(chosen == number)
            mixed.index_add_(0, rows, expert(x[rows]) * weights[rows, rank, None])
        return F.mse_loss(mixed, x)

    return Case(net, step)


def distillation_from_a_teacher_outside_the_model():
    student, teacher, x = mlp(4, 3), mlp(4, 8, 3), torch.randn(6, 4)

    def step():
        with torch.inference_mode():
            soft = teacher(x).softmax(1)
        return F.kl_div(student(x).log_softmax(1), soft.clone(), reduction="batchmean")

    return Case(student, step)


def low_rank_adapter_with_dropout():
    net = layers(base=nn.Linear(4, 4).requires_grad_(False), down=nn.Linear(4, 2, False), up=nn.Linear(2, 4, False))
    nn.init.zeros_(net.up.weight)
    x = torch.randn(6, 4)
    return Case(net, lambda: F.mse_loss(net.base(x) + net.up(net.down(F.dropout(x, 0.2))), x))


def truncated_backpropagation():
    net, x = layers(rnn=nn.LSTM(3, 4, 2, dropout=0.3), head=nn.Linear(4, 3)), torch.randn(8, 2, 3)

    def step():
        _, state = net.rnn(x[:4])
        output, _ = net.rnn(x[4:], tuple(each.detach() for each in state))
        return F.mse_loss(net.head(output), x[4:])

    return Case(net, step)


def packed_bidirectional_gru():
    net, x = nn.GRU(3, 4, bidirectional=True), torch.randn(5, 3, 3)

    def step():
        output, _ = net(rnn.pack_padded_sequence(x, [2, 5, 3], enforce_sorted=False))
        return rnn.pad_packed_sequence(output)[0].square().mean()

    return Case(net, step)


def lstm_cell_in_a_loop():
    cell, x = nn.LSTMCell(3, 4), torch.randn(3, 2, 3)

    def step():
        state, outputs = None, torch.empty(3, 2, 4)
        for time in range(3):
            state = cell(x[time], state)
            outputs[time] = state[0]
        return outputs.square().mean()

    return Case(cell, step)


def transformer_with_masks():
    net, x = nn.Transformer(8, 2, 1, 1, 16, batch_first=True), torch.randn(2, 5, 8)
    causal, padding = nn.Transformer.generate_square_subsequent_mask(5), torch.arange(5) >= torch.tensor([[5], [3]])
    return Case(net, lambda: F.mse_loss(net(x, x, tgt_mask=causal, src_key_padding_mask=padding), x))


def narrow_transformer_with_small_initial_weights():
    net = layers(embed=nn.Embedding(9, 8), **{name: nn.Linear(8, 8) for name in ("query", "key", "value", "out")})
    net["head"], ids, y = mlp(8, 8, 2), torch.randint(9, (2, 5)), torch.tensor([0, 1])
    for weight in [*net.parameters()][1:]:
        nn.init.normal_(weight, std=0.02)

    def step():
        x = net.embed(ids)
        mixed = (net.query(x) @ net.key(x).mT / 8**0.5).softmax(-1) @ net.value(x)
        return F.cross_entropy(net.head((x + net.out(mixed))[:, 0]), y)

    return Case(net, step)


def fused_attention():
    def attend(projected):
        return F.scaled_dot_product_attention(*projected.chunk(3, -1), is_causal=True)

    return _fitting(nn.Linear(4, 12), 2, 2, 5, 4, output=attend)


def convolutions_norms_and_resizing():
    net = nn.Sequential(
        *(nn.Conv2d(2, 4, 3, padding=1, padding_mode="reflect"), nn.BatchNorm2d(4), nn.ReLU(True), nn.MaxPool2d(2)),
        *(nn.Dropout2d(0.2), nn.ConvTranspose2d(4, 4, 2, 2), nn.GroupNorm(2, 4), nn.PReLU(), nn.RReLU()),
        *(nn.Upsample(scale_factor=1.5, mode="bilinear"), nn.InstanceNorm2d(4, track_running_stats=True)),
        *(nn.SiLU(True), nn.AdaptiveAvgPool2d(2)),
    )
    return _fitting(net.to(memory_format=torch.channels_last), 3, 2, 4, 4)


def reparametrised_weights():
    first, second = parametrizations.spectral_norm(nn.Linear(4, 4)), parametrizations.weight_norm(nn.Linear(4, 4))
    third, fourth = prune.l1_unstructured(nn.Linear(4, 4), "weight", 0.5), nn.utils.spectral_norm(nn.Linear(4, 2))
    return _fitting(nn.Sequential(first, nn.Tanh(), second, nn.Tanh(), third, fourth), 6, 4)


def embeddings_of_each_kind():
    net = layers(capped=nn.Embedding(5, 3, 0, 1.0), sparse=nn.Embedding(5, 3, sparse=True), bag=nn.EmbeddingBag(5, 3))
    ids = torch.randint(5, (4, 2))
    return Case(net, lambda: ((net.capped(ids) * net.sparse(ids)).sum(1) - net.bag(ids)).square().mean())


def speech_with_ctc():
    net, x, text = nn.Linear(4, 5), torch.randn(7, 2, 4), torch.randint(1, 5, (2, 3))
    return Case(net, lambda: F.ctc_loss(net(x).log_softmax(2), text, torch.tensor([7, 6]), torch.tensor([3, 2])))


def spectrum_loss():
    window = torch.hann_window(8)
    return _fitting(nn.Linear(4, 16), 2, 4, output=lambda wave: wave.stft(8, window=window, return_complex=True).abs())


def graph_convolution_on_a_sparse_matrix():
    adjacency = (torch.rand(6, 6) > 0.5).float().to_sparse()
    return _through(lambda h: torch.sparse.mm(adjacency, h) + adjacency @ h)


class _Reverse(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, strength):
        ctx.strength = strength
        return x.view_as(x)

    @staticmethod
    def backward(ctx, grad):
        return grad.neg() * ctx.strength, None


_reverse = _Reverse.apply


def gradient_reversal():
    return _through(lambda h: _reverse(h, 0.3))


def gradient_reversal_by_hook():
    def middle(h):
        early = h.sin()
        h.register_hook(lambda grad: -0.5 * grad)
        h.register_hook(lambda grad: None)
        return h + early

    return _through(middle)


def gradient_masked_by_a_hook_on_the_weight():
    case, mask = _through(torch.tanh), torch.rand(3, 4) > 0.5
    case.model.encoder.weight.register_hook(lambda grad: grad * mask)
    return case


def function_that_saves_its_result_and_writes_its_gradient():
    class Squash(torch.autograd.Function):
        @staticmethod
        def forward(x):
            return x.sigmoid(), x.argmax(1), x * 2

        @staticmethod
        def setup_context(ctx, inputs, output):
            ctx.save_for_backward(inputs[0], output[0])

        @staticmethod
        def backward(ctx, grad, _, other):
            x, y = ctx.saved_tensors
            grad = grad.clone()
            grad[x < -0.5] = 0
            return grad * y * (1 - y) + other

    return _through(lambda h: Squash.apply(h)[0])


def function_that_works_in_place():
    class Binarise(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.mark_dirty(x)
            return x.sign_()

        @staticmethod
        def backward(ctx, grad):
            return grad.clamp(-0.1, 0.1)

    return _through(Binarise.apply)


def function_with_a_numpy_backward():
    class Sine(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.x = x.detach().numpy()
            return x.new(np.sin(ctx.x))

        @staticmethod
        def backward(ctx, grad):
            return torch.from_numpy(grad.numpy() * np.cos(ctx.x))

    return _through(Sine.apply, replays=False)


def penalty_through_a_function():
    class Exp(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            result = x.exp()
            ctx.save_for_backward(result)
            return result

        @staticmethod
        def backward(ctx, grad):
            return 3 * grad * ctx.saved_tensors[0]

    net, x = nn.Linear(4, 2), torch.randn(6, 4, requires_grad=True)
    return Case(net, lambda: torch.autograd.grad(Exp.apply(net(x)).sum(), x, create_graph=True)[0].square().mean())


def reentrant_checkpoint_with_dropout():
    case, block = _through(lambda h: checkpoint(block, h, use_reentrant=True)), nn.Sequential(mlp(3, 3), nn.Dropout())
    case.model["block"] = block
    return case


def hand_written_checkpoint():
    class Recompute(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return block(x)

        @staticmethod
        def backward(ctx, grad):
            x = ctx.saved_tensors[0].detach().requires_grad_()
            with torch.enable_grad():
                torch.autograd.backward(block(x), grad)
            return x.grad

    case, block = _through(Recompute.apply), mlp(3, 3, 3)
    case.model["block"] = block
    return case


def penalty_through_a_checkpoint():
    net, x = mlp(4, 5, 1), torch.randn(6, 4, requires_grad=True)

    def step():
        score = checkpoint(net, x, use_reentrant=False).square().sum()
        return score + torch.autograd.grad(score, x, create_graph=True)[0].square().sum()

    return Case(net, step)


def mixed_precision():
    net = nn.Sequential(nn.Linear(4, 6), nn.LayerNorm(6), nn.GELU(), nn.Linear(6, 3))
    x, y = torch.randn(6, 4), torch.randint(3, (6,))

    def step():
        with torch.autocast("cpu", torch.bfloat16):
            return F.cross_entropy(net(x), y)

    return Case(net, step)


def writes_through_views():
    def middle(h):
        h = h.clone()
        column, flipped = h[:, 0], h.t()
        h[:2] *= 2
        flipped[1].add_(column)
        h[h > 1] = 1
        h.diagonal().fill_(0.5)
        h.unsqueeze_(0).transpose_(1, 2)
        return h[0].t() + column[:, None] + flipped.as_strided((6, 3), (1, 2))

    return _through(middle)


def weights_clipped_in_place():
    net, x = mlp(4, 3, 1), torch.randn(6, 4)

    def step():
        net[0].weight.data.clamp_(-0.2, 0.2)
        net[0].bias.data = net[0].bias.data.sign()
        with torch.no_grad():
            net[2].weight[:, 0] = 0.5
        return net(x).square().mean()

    return Case(net, step)


def activation_rounded_through_data():
    def middle(h):
        h = h * 4
        h.data.round_()
        return h

    return _through(middle)


def momentum_encoder_with_a_queue():
    query = mlp(4, 3)
    net, x = layers(query=query, key=copy.deepcopy(query).requires_grad_(False)), torch.randn(2, 4)
    net.register_buffer("queue", torch.randn(6, 3))
    net.register_buffer("position", torch.zeros(1, dtype=torch.long))

    def step():
        for slow, fast in zip(net.key.parameters(), query.parameters(), strict=True):
            slow.data = slow.data * 0.9 + fast.data * 0.1
        with torch.no_grad():
            torch._foreach_lerp_([*net.key.parameters()], [*query.parameters()], 0.1)
        keys = net.key(x)
        logits = query(x) @ torch.cat([keys, net.queue.clone().detach()]).t()
        start = int(net.position)
        net.queue[start : start + 2] = keys
        net.position[0] = (start + 2) % 6
        return F.cross_entropy(logits, torch.arange(2))

    return Case(net, step, torch.optim.SGD(query.parameters(), lr=0.1))


def consistency_with_a_hand_written_divergence():
    net, (x, noise) = nn.Linear(4, 3), torch.randn(2, 6, 4)

    def step():
        target = net(x).softmax(1).detach()
        return (target * target.log()).sum(1).mean() - (target * net(x + noise).log_softmax(1)).sum(1).mean()

    return Case(net, step)


def consistency_with_kl_div():
    net, (x, noise) = nn.Linear(4, 3), torch.randn(2, 6, 4)
    return Case(net, lambda: F.kl_div(net(x + noise).log_softmax(1), net(x).softmax(1).detach(), reduction="sum"))


def baseline_subtracted_at_the_top():
    net, x = nn.Linear(4, 3), torch.randn(6, 4)

    def step():
        score = net(x).log_softmax(1)[:, 0]
        return ((score - score.detach()).exp() * x[:, 0]).mean()

    return Case(net, step)


def learned_step_size_quantiser():
    def middle(h):
        size = case.model.size
        size = (size - 0.1 * size).detach() + 0.1 * size
        levels = (h / size).clamp(-4, 3)
        return ((levels.round() - levels).detach() + levels) * size

    case = _through(middle)
    case.model.size = nn.Parameter(torch.tensor(0.3))
    return case


def hand_written_log_softmax():
    net, x, y = nn.Linear(4, 3), torch.randn(6, 4), torch.randint(3, (6, 1))

    def step():
        logits = net(x)
        logits = logits - logits.max(1, keepdim=True).values.detach()
        return (logits.exp().sum(1, keepdim=True).log() - logits.gather(1, y)).mean()

    return Case(net, step)


def terms_balanced_by_their_own_size():
    net, x = mlp(4, 3, 2), torch.randn(6, 4)

    def step():
        first, second = net(x).square().mean(0)
        return first / first.item() + second * (first / second).detach()

    return Case(net, step)


def matching_solved_in_numpy():
    net, x, boxes = nn.Linear(4, 2), torch.randn(3, 4), torch.randn(3, 2)

    def step():
        guesses = net(x)
        order = torch.cdist(guesses, boxes).detach().numpy().argmin(1)
        return F.l1_loss(guesses, boxes[torch.as_tensor(order)])

    return Case(net, step)


def logging_beside_numpy_data_and_constants():
    net, x, log = nn.Linear(4, 3), np.random.randn(6, 4).astype("float32"), []
    offset = math.pi / 7

    def step():
        scores = net(torch.from_numpy(x))
        loss = scores.square().mean()
        log.append((f"{loss:.3f} {scores}", scores.detach().numpy().mean(), 2 * loss.item(), float(scores.max())))
        return loss + torch.tensor(0.0) + torch.tensor(offset) + offset

    return Case(net, step)


def features_computed_before_the_step():
    net, x = layers(encoder=nn.Linear(4, 3), head=nn.Linear(3, 1)), torch.randn(6, 4)
    features = net.encoder(x)
    return Case(net, lambda: net.head(features).square().mean(), replays=False)


def transposed_weight_kept_from_before_the_step():
    net, x = nn.Linear(4, 3), torch.randn(6, 4)
    tied = net.weight.t()
    return Case(net, lambda: F.mse_loss(F.linear(net(x), tied), x))


def physics_residual_with_torch_func():
    net, x = mlp(4, 5, 1), torch.randn(6, 4)
    return Case(net, lambda: torch.vmap(torch.func.jacrev(net))(x).square().sum() + net(x).square().mean())


def module_with_a_backward_hook():
    case = _through(torch.tanh, replays=False)
    case.model.head.register_full_backward_hook(lambda module, inputs, outputs: (inputs[0] * 2,))
    return case


def vectorised_with_vmap():
    return _through(torch.vmap(lambda row: row * row.sum()))


CASES = collect(globals())
