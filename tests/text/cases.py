"""Sources that both a library and the text form can read. Each ends with `out`, and most with a `loss`."""

import textwrap


def _lines(text):
    return [each.strip() for line in text.strip().splitlines() for each in line.split(" ;; ")]


def _calls(pattern, names):
    return [pattern.format(name) for name in names.split()]


TORCH_START = """
import math
import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
torch.manual_seed(3)
x = torch.randn(3, 4, requires_grad=True)
y = torch.randn(3, 4, requires_grad=True)
t = torch.randn(2, 3, 4, requires_grad=True)
p = torch.rand(3, 4, requires_grad=True)
v = torch.tensor([0.0, 1.0, 1.0, -2.5], requires_grad=True)
image = torch.randn(2, 2, 6, 6, requires_grad=True)
k = torch.tensor([2, 0, 3])
mask = torch.rand(3, 4) > 0.4
"""
TORCH = [
    *_calls(
        "torch.{0}(p) + p.{0}()",
        "exp expm1 log log1p log2 log10 sqrt sin cos tan sinh cosh tanh reciprocal rsqrt sigmoid erf erfinv lgamma asin "
        "acos atan asinh atanh arcsin arccos arctan logit",
    ),
    *_calls("v.{}()", "abs absolute square relu sign floor ceil trunc round neg negative clone logical_not isnan isinf isfinite"),
    *_calls("v.{}()", "max min amax amin sum mean prod var std norm argmax argmin any all t flatten ravel squeeze"),
    *_calls("k.{}()", "float double long int bool exp sum sqrt contiguous cpu"),
    *_calls("x.{}(p[0])", "add sub subtract mul multiply div divide true_divide remainder maximum minimum atan2"),
    *_calls("v.{}(1)", "eq ne gt ge lt le pow add sub mul div clamp_min clamp_max"),
    *_calls("mask.{}(x > 0)", "logical_and logical_or logical_xor"),
    *_calls("t.{}(dim=1, keepdim=True)", "sum mean prod var std amax amin argmax argmin logsumexp norm"),
    *_calls("t.{}(-1)", "sum mean prod var std softmax log_softmax cumsum cumprod argsort flip unsqueeze squeeze"),
    *_calls(
        "F.{}(v * 3)",
        "relu relu6 silu mish selu hardswish sigmoid tanh logsigmoid softsign tanhshrink elu celu leaky_relu hardtanh "
        "softplus gelu glu dropout",
    ),
    *_calls(
        "nn.{}()(x)",
        "ReLU ReLU6 SiLU Mish SELU Hardswish Sigmoid Tanh ELU LogSigmoid Softsign CELU Softmax LogSoftmax GELU GLU "
        "LeakyReLU Hardtanh Hardsigmoid Softplus Identity Dropout",
    ),
    *(
        f"F.{name}({given}, reduction={reduction!r})"
        for reduction in ("mean", "sum", "none")
        for name, given in [
            ("mse_loss", "x, y"), ("l1_loss", "x, y"), ("huber_loss", "x, y, delta=0.5"), ("smooth_l1_loss", "x, y, beta=0.5"),
            ("binary_cross_entropy", "p, mask.float()"), ("binary_cross_entropy", "p, y.sigmoid(), p.detach()"),
            ("binary_cross_entropy_with_logits", "x, p.detach(), pos_weight=torch.rand(4)"),
            ("binary_cross_entropy_with_logits", "x, p, pos_weight=torch.rand(4)"),
            ("kl_div", "x.log_softmax(1), p.detach()"), ("kl_div", "x, p"), ("kl_div", "x, y, log_target=True"),
            ("nll_loss", "x, k"), ("cross_entropy", "x, k"), ("cross_entropy", "x, k, ignore_index=0"),
            ("cross_entropy", "x, k, torch.rand(4)"), ("cross_entropy", "x, k, label_smoothing=0.1, ignore_index=3"),
            ("cross_entropy", "x, p, torch.rand(4), label_smoothing=0.2"), ("cross_entropy", "v, torch.tensor(1)"),
            ("cross_entropy", "t, torch.randint(3, (2, 4))"), ("cross_entropy", "x, torch.tensor([1, -100, 0])"),
        ]
    ),
    *_calls("nn.{}(reduction='sum')(p, mask.float())", "MSELoss L1Loss HuberLoss SmoothL1Loss BCELoss BCEWithLogitsLoss KLDivLoss"),
    *_lines(
        """
        2 * x - 1 ;; 1 - x ;; -x ;; +x ;; x / 2 ;; 2 / p ;; x ** 2 ;; 2 ** x ;; p ** y ;; x.detach() // 0.3 ;; k.floor_divide(2) ;; x % 0.3 ;; x @ y.T
        k * 0.5 ;; k / 2 ;; k / (k + 1) ;; k // 2 ;; -k % 2 ;; k ** 2 ;; k ** 0.5 ;; 10000 ** (k / 4) ;; k + 0.5 ;; 1 - k
        mask * x ;; mask * 2 ;; mask * -1e9 ;; 1 - mask.float() ;; ~mask ;; mask & (x > 0) ;; mask | (x > 0) ;; mask ^ mask
        k[:, None] * x ;; k > 0.5 ;; 0 < x ;; x + x.double() ;; mask.sum() ;; mask.cumsum(1) ;; mask.sum(1) / 4
        x / math.sqrt(x.shape[-1]) ;; x * x.size(0) ** -0.5 ;; x / np.sqrt(4) ;; x * len(x) * x.numel() * x.ndim * x.dim()
        x / torch.sqrt(torch.tensor(4)) ;; x * math.log(2 * math.pi) ;; x * (2**4 // 3) ;; torch.zeros(2**4) ;; x.add(y, alpha=2)
        v.clamp(0, 1) ;; v.clip(min=0) ;; torch.clamp(x, max=y) ;; k.clamp(max=1.5) ;; torch.max(v, v.flip(0) * 0)
        t.max(dim=1).values ;; t.max(1, keepdim=True)[0] ;; torch.min(t, -1).indices ;; v.max(0).values ;; t.sum((0, 2))
        t.sum(axis=1, keepdims=True) ;; t.var(1, False) ;; t.var(unbiased=False) ;; t.std(dim=(0, 1), correction=0)
        k.sum(dtype=torch.float32) ;; x.norm(p=1) ;; x.norm(3, dim=1) ;; x.norm(float('inf')) ;; (v * 0).norm()
        torch.linalg.norm(x) ;; torch.linalg.norm(x, 1, dim=0) ;; torch.linalg.vector_norm(x, 1) ;; x.topk(2).values
        x.sort(dim=0, descending=True).indices ;; torch.sort(x)[0] ;; x.mm(y.t()) ;; t.bmm(t.mT) ;; x.mv(v) ;; v.dot(v)
        torch.outer(v, v) ;; torch.matmul(t, v) ;; torch.einsum('bij,kj->bik', t, x) ;; torch.einsum('ij,ij', [x, y])
        (x @ y.T).trace() ;; (x @ y.T).det() ;; torch.linalg.inv(x @ x.T + torch.eye(3)) ;; v.diag() ;; x.diag() ;; t.diagonal(0, 1, 2)
        t.view(-1, 4) ;; t.reshape((6, 4)) ;; t.view(*t.shape[:-1], 2, 2) ;; t.view(t.shape[:-1] + (2, 2)) ;; torch.reshape(t, [-1])
        t.transpose(-2, -1) ;; torch.transpose(t, 0, 1) ;; t.swapaxes(0, 2) ;; t.permute(2, 0, 1) ;; t.flatten(1) ;; t.unflatten(2, (2, -1))
        x.view_as(y.T) ;; v.expand(2, -1) ;; v.expand_as(t) ;; v.repeat(2, 3) ;; x.tile(2) ;; x.repeat_interleave(2) ;; x.repeat_interleave(2, dim=1)
        x.roll(1) ;; x.roll(1, dims=0) ;; x.tril() ;; torch.triu(x, diagonal=1) ;; torch.cat([x, y], dim=-1) ;; torch.stack((x, y), 1)
        torch.hstack([v, v]) ;; torch.vstack([v, x]) ;; x.chunk(3, dim=1)[1] ;; x.split(3, dim=1)[1] ;; torch.split(x, [1, 2])[1] ;; t.unbind(1)[2]
        x.gather(1, k[:, None]) ;; x.index_select(1, k) ;; x.masked_select(mask) ;; x.masked_fill(mask, 2) ;; x.where(mask, y)
        x.masked_fill(~torch.ones(3, 4, dtype=torch.bool).tril(), float('-inf')).softmax(-1) ;; torch.where(mask, x, 0)
        torch.where(mask, 1.0, 0) ;; torch.where(mask, 1, 0) ;; torch.where(mask, k[:, None], 0.5)
        t[0] ;; t[-1, 1:] ;; t[..., -1] ;; t[:, ::2, None] ;; t[None, 1, ..., None] ;; t[1, -2, 3] ;; t[:] ;; t[:, :-1, 5:]
        x[torch.arange(3), k] ;; x[range(3), k] ;; x[[0, 0, 2]] ;; x[:, k] ;; x.T[k.view(3, 1)] ;; x[mask] ;; x[k > 0] ;; t[:, mask]
        t[0, :, k] ;; t[[0, 1], :, [1, 3]] ;; t[:, [[0], [1]], k] ;; t[..., k.view(1, 3)] ;; x[k[1]] ;; x[:, -k] ;; t[None, [1], :, [0]]
        x[: k[0]] ;; x[mask].mean() ;; F.cross_entropy(x[k > 0], k[k > 0]) ;; (x @ y.T).T[0] ;; x * k.max().item() ;; x * int(k[0])
        x * x.detach() ;; x * x.data ;; x * y.sum().item() ;; x * float(y[0, 0]) ;; x * torch.tensor(y) ;; x.sum() * torch.tensor([v[1], v[3]])
        x * torch.from_numpy(y.detach().numpy() * 2) ;; x.to(torch.float64) ;; k.to(x) ;; k.type_as(x) ;; k.type(torch.float) ;; x.to('cpu')
        torch.zeros_like(x) + x.new_ones(4) ;; torch.ones_like(k) ;; torch.full((2,), 3) ;; torch.full_like(x, 2) ;; torch.ones(size=(2,), dtype=int)
        torch.arange(1, 2, 0.25) ;; torch.arange(5, 0, -2) ;; torch.linspace(-1, 1, 5) ;; torch.Tensor([1, 2]) ;; torch.tensor([[0.5] * 2] * 3)
        torch.tensor([True, False]) ;; torch.tensor(2**4) ;; torch.as_tensor(np.ones(2)) ;; torch.LongTensor([1]) ;; torch.tensor(range(3))
        torch.randn(40) ;; torch.randn((5, 7), dtype=torch.float64) ;; torch.rand(2) ;; torch.randn_like(image.transpose(1, 3)) ;; torch.rand_like(x @ y.T)
        torch.randint(2, 9, (20,)) ;; torch.randint(high=9, size=(4,)) ;; torch.randint(9, size=(4,)) ;; torch.randperm(9) ;; torch.normal(1, 2, (20,))
        torch.randn(3, generator=torch.Generator().manual_seed(5)) ;; torch.empty(30).uniform_(-1, 1) ;; torch.zeros(3).normal_(0, 2)
        F.linear(t, x, y[:, 0]) ;; F.embedding(k, x.T) ;; F.one_hot(k) ;; F.one_hot(k, num_classes=5) ;; F.softmax(t) ;; F.gelu(x, approximate='tanh')
        F.layer_norm(t, (4,), v, v) ;; F.layer_norm(t, t.shape[1:]) ;; F.rms_norm(t, [4], v) ;; F.normalize(t) ;; F.normalize(x, p=1, dim=0)
        F.cosine_similarity(x, y) ;; F.cosine_similarity(x[:, None], y, dim=-1) ;; F.pad(t, (1, 2, 0, 1), value=3) ;; F.leaky_relu(v, 0.2)
        F.dropout(image.mT, 0.3) ;; F.dropout(x, training=False) ;; F.mse_loss(x[:, :1], y[:, 0]) ;; F.huber_loss(x[:, :1], y[:, 0])
        F.kl_div(x, p.detach(), reduction='batchmean') ;; F.kl_div(x, p, reduction='batchmean') ;; F.hardsigmoid(x)
        F.scaled_dot_product_attention(t, t.sin(), t) ;; F.scaled_dot_product_attention(t, t, t, is_causal=True, scale=0.3)
        F.scaled_dot_product_attention(t, t, t, attn_mask=torch.ones(3, 3).tril(-1).bool()) ;; F.scaled_dot_product_attention(t, t, t, x[:, :3])
        nn.Linear(4, 5)(t) ;; nn.Linear(4, 2, bias=False)(x) ;; nn.Embedding(5, 6, padding_idx=0)(k) ;; nn.LayerNorm(4)(t) ;; nn.RMSNorm(4)(t)
        nn.Conv2d(2, 4, 3, 2, 1, groups=2)(image) ;; nn.Conv2d(2, 3, (2, 3), padding='same')(image) ;; nn.MaxPool2d(2)(image) ;; nn.AvgPool2d(3, 2, 1)(image)
        nn.AdaptiveAvgPool2d(1)(image) ;; nn.Flatten()(image) ;; nn.BatchNorm1d(4)(x) ;; nn.BatchNorm2d(2)(image) ;; nn.BatchNorm1d(3).eval()(t)
        nn.CrossEntropyLoss(label_smoothing=0.1)(x, k) ;; nn.NLLLoss()(x, k) ;; nn.CosineSimilarity(dim=0)(x, y) ;; nn.Softmax(dim=0)(x)
        nn.init.xavier_uniform_(torch.empty(4, 5)) ;; nn.init.kaiming_normal_(torch.empty(4, 5), nonlinearity='relu')
        nn.init.xavier_normal_(torch.empty(4, 5), gain=2) ;; nn.init.kaiming_uniform_(torch.empty(4, 5)) ;; nn.init.normal_(torch.empty(4), std=0.1)
        torch.distributions.Normal(x, p).rsample() ;; x * torch.distributions.Normal(v, 2).sample((3,)) ;; torch.bernoulli(p.detach())
        torch.distributions.Normal(x, p + 1).log_prob(y) ;; x * torch.normal(y, p) ;; torch.zeros(3, 4).scatter_(1, k[:, None], 1)
        torch.distributions.kl_divergence(torch.distributions.Normal(x, p), torch.distributions.Normal(0, 1)) ;; x.scatter(1, k[:, None], y[:, :1])
        nn.MultiheadAttention(4, 2)(t, t, t.sin())[0] ;; nn.MultiheadAttention(4, 2, bias=False)(x, y, y)[1] ;; a, b = t * 2; out = a * b
        nn.MultiheadAttention(4, 2, batch_first=True)(t, t, t, attn_mask=torch.ones(3, 3).triu(1).bool())[0]
        x / max(k.sum().item(), 1) * min(3, 4) * sum([1, 2]) * abs(-2) * round(1.7)
        sum(each.sum() for each in [x, y]) ;; torch.stack([x[i] * i for i in range(1, 3)]) ;; abs(x)
        torch.autograd.grad((x ** 3).sum(), x, create_graph=True)[0] ;; y * torch.autograd.grad((x ** 3).sum(), x)[0]
        h = x * 2; alias = h; h += y; out = alias ;; h = x * 2; h.mul_(3).add_(y); out = h ;; h = x * 2; h[0] = v; out = h
        h = x * 2; h[:, 1] = 0; h[1, :2] += v[2:]; out = h ;; h = x * 2; h[mask] = -1; out = h ;; out = torch.zeros(3, 4); out[range(3), k] = 1
        h = x * 2; h += y.double(); out = h
        h = x * 2; h.masked_fill_(mask, 0); out = h ;; h = x * 2; F.relu(h, inplace=True); out = h ;; x.data *= 0.1; out = x * x
        x.data.fill_(2); out = x * y ;; x.data = torch.ones(3, 4); out = x * y ;; y.requires_grad = False; out = x * y ;; a, b = t; out = a * b
        """
    ),
]  # fmt: skip

NUMPY_START = """
import numpy as np
np.random.seed(3)
rng = np.random.default_rng(4)
x = np.random.randn(3, 4)
t = rng.normal(size=(2, 3, 4))
p = np.random.rand(3, 4)
k = np.array([2, 0, 3])
"""
NUMPY = [
    *_calls(
        "np.{}(p)",
        "exp expm1 log log1p log2 log10 sqrt sin cos tan sinh cosh tanh arcsin arccos arctan abs square sign floor ceil "
        "negative isnan isinf isfinite diag tril triu flip sort argsort transpose zeros_like ones_like copy trace round",
    ),
    *_calls("t.{}()", "sum mean prod var std max min argmax argmin cumsum ravel flatten transpose squeeze any all"),
    *_calls("np.{}(t, axis=1, keepdims=True)", "sum mean prod var std max min amax amin argmax argmin linalg.norm"),
    *_calls("np.{}(x, p)", "add subtract multiply divide maximum minimum equal arctan2 outer"),
    *_lines(
        """
        t.max(1) ;; t.var(ddof=1) ;; k.mean() ;; k / 2 ;; np.maximum(0, x) ;; np.maximum(k, 0.5) ;; np.power(p, 2) ;; 1 / (1 + np.exp(-x))
        t.transpose(1, 0, 2) ;; np.swapaxes(t, 0, 1) ;; t.T ;; t.reshape(-1, 4) ;; np.reshape(t, (4, 6)) ;; np.expand_dims(x, 1) ;; x[:, np.newaxis]
        np.dot(x, p.T) ;; x.T.dot(k) ;; np.dot(2, x) ;; np.dot(t, x[0]) ;; k @ x ;; x.astype(np.float32) @ p.T ;; np.einsum('i,ij->j', k, x)
        np.split(x, 2, axis=1)[1] ;; np.split(x, [1, 3], axis=1)[1] ;; np.concatenate([x, p], axis=1) ;; np.stack([k, x[:, 0]]) ;; np.vstack([x, p])
        x.repeat(2) ;; np.repeat(x, 2, axis=0) ;; np.tile(k, (2, 1)) ;; np.roll(x, 1) ;; np.clip(x, 0, None) ;; x.clip(-1, 1) ;; np.where(x > 0, x, 0)
        t[0, :, k] ;; t[:, 0, k] ;; t[::-1, :, ::-2] ;; x[np.arange(3), k] ;; x[x > 0] ;; np.eye(4)[k] ;; x / x.size ;; x / np.sqrt(x.shape[1])
        np.linalg.norm(x) ;; np.linalg.norm(x[0], 1) ;; np.zeros((2, 3)) ;; np.ones(2, dtype=int) ;; np.full((2,), 7) ;; np.arange(0, 1, 0.1) ;; np.linspace(0, 1)
        np.array([[0.1, 2]]) ;; np.array([0.1], dtype='float32') ;; np.array([x[0], p[0]]) ;; (x > 0).astype(float) ;; np.where(x > 0, 0.1, 0.0)
        np.random.randint(0, 9, size=5) ;; np.random.uniform(-1, 1, (2, 2)) ;; np.random.normal(1, 2, 3) ;; np.random.permutation(7) ;; np.random.random(3)
        rng.integers(9, size=5) ;; rng.standard_normal((2, 2)) ;; rng.random(3) ;; rng.uniform(size=2) ;; np.random.RandomState(1).randn(3)
        x[x < 0] = 0; out = x ;; x[np.arange(3), k] -= 1; out = x ;; x -= x.max(axis=1, keepdims=True); out = x
        """
    ),
]  # fmt: skip

PADDLE_START = """
import paddle
import paddle.nn.functional as F
x = paddle.to_tensor([[0.5, -1.0, 2.0, 0.1], [1.5, 0.3, -0.7, 0.9], [-0.2, 0.8, 1.1, -1.3]], stop_gradient=False)
p = paddle.to_tensor([[0.5, 0.1, 0.2, 0.7], [0.6, 0.3, 0.8, 0.9], [0.25, 0.85, 0.15, 0.35]], stop_gradient=False)
v = paddle.to_tensor([0.0, 1.0, 1.0, -2.5])
v.stop_gradient = False
t = paddle.stack([x, p])
k = paddle.to_tensor([2, 0, 3])
"""
PADDLE = [
    *_calls("paddle.{}(p)", "exp expm1 log log1p log2 log10 sqrt sin cos tan sinh cosh tanh reciprocal rsqrt erf asin acos atan tril triu t"),
    *_calls("v.{}()", "abs square sign floor ceil round neg clone max min amax amin sum mean var std norm argmax cumsum logsumexp sigmoid"),
    *_calls("paddle.{}(v, v.flip(0).abs())", "add subtract multiply maximum minimum equal greater_than less_equal dot"),
    *_calls("t.{}(axis=1, keepdim=True)", "sum mean var std max min argmin logsumexp norm"),
    *_calls("F.{}(v)", "relu relu6 sigmoid tanh silu swish mish softplus log_sigmoid hardswish elu leaky_relu gelu softmax log_softmax"),
    *(
        f"F.{name}({given}, reduction={reduction!r})"
        for reduction in ("mean", "sum", "none")
        for name, given in [
            ("mse_loss", "x, p"), ("l1_loss", "x, p"), ("smooth_l1_loss", "x, p, delta=0.5"), ("binary_cross_entropy", "p, p * p"),
            ("binary_cross_entropy_with_logits", "x, p"), ("kl_div", "x, p"), ("nll_loss", "x, k"), ("cross_entropy", "x, k"),
            ("cross_entropy", "x, k.unsqueeze(1)"), ("cross_entropy", "x, k, ignore_index=0"), ("cross_entropy", "p, k, use_softmax=False"),
            ("cross_entropy", "x, F.softmax(p).detach(), soft_label=True"), ("cross_entropy", "x, paddle.to_tensor([1, -100, 0])"),
        ]
    ),
    *_lines(
        """
        t.transpose([1, 0, 2]) ;; t.T ;; t.mT ;; t.reshape([0, -1]) ;; t.flatten(1) ;; paddle.split(x, 2, axis=1)[1] ;; x.split([1, -1])[1] ;; x.chunk(2, 1)[0]
        paddle.matmul(x, p, transpose_y=True) ;; paddle.dot(x, p) ;; paddle.mm(x, p.T) ;; F.linear(x, p.T, v[:3]) ;; paddle.gather(x, k, axis=1)
        v.tile([2, 1]).max(axis=1) ;; v.clip(0, 1) ;; k / 2 ;; k * 0.5 ;; paddle.divide(k, k + 1) ;; x / p ;; p.pow(2) ;; p ** x ;; k.astype('float32') ;; F.one_hot(k, 4) ;; F.embedding(k, x.T, padding_idx=0)
        t[0, :, k] ;; t[:, ::-1] ;; x[paddle.arange(3), k] ;; x[x > 0] ;; x.masked_fill(x > 0, 1.0) ;; paddle.where(x > 0, x, p) ;; x.topk(2)[0]
        F.layer_norm(t, 4, v, v) ;; F.normalize(x) ;; x.norm(1) ;; x.norm(1, axis=1) ;; x * x.detach() ;; paddle.concat([x, p], axis=1) ;; paddle.full([2], 3)
        paddle.nn.CrossEntropyLoss()(x, k) ;; paddle.nn.LayerNorm(4)(x) ;; paddle.nn.Softmax(0)(x) ;; paddle.eye(3) ;; paddle.linspace(0, 1, 3) ;; v.tile([2, 1])
        h = x * 2; h.stop_gradient = True; out = h * x ;; h = x * 2; alias = h; h += p; out = alias ;; x.sum(1, 'float64') ;; paddle.einsum('ij,kj->ik', x, p)
        """
    ),
]  # fmt: skip


def source(start, case, loss=""):
    return f"{start}{case if 'out = ' in case else 'out = ' + case}\n{loss}\n"


TORCH_LOSS = "loss = (out.float() + 0.3).sin().sum() + x.sum() * 0"
PADDLE_LOSS = "loss = (out.astype('float32') + 0.3).sin().sum() + x.sum() * 0"

MODELS = {
    name: textwrap.dedent(text)
    for name, text in {
        "mlp by hand": """
            import torch
            import torch.nn.functional as F
            torch.manual_seed(0)
            x = torch.randn(2**4, 4)
            y = torch.randint(0, 3, (16,))
            W1 = (torch.randn(4, 8) * 0.1).requires_grad_()
            b1 = torch.zeros(8, requires_grad=True)
            W2 = torch.nn.Parameter(torch.randn(3, 8) / 8 ** 0.5)
            b2 = torch.randn(3) * 0.01
            b2.requires_grad = True
            logits = F.relu(x @ W1 + b1) @ W2.T + b2
            loss = F.cross_entropy(logits, y)
            accuracy = (logits.argmax(dim=1) == y).float().mean()
            loss.backward()
            print(f"{loss.item():.4f}", W1.grad.norm())
            W1.grad
        """,
        "mlp of layers": """
            import torch as th, torch.nn as nn
            from torch.nn.functional import cross_entropy
            th.manual_seed(1)
            device = th.device("cpu")
            model = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Dropout(0.2), nn.Linear(8, 3)).to(device)
            nn.init.xavier_uniform_(model[0].weight)
            with th.no_grad():
                model[3].weight *= 0.5
                model[3].bias.zero_()
            criterion = nn.CrossEntropyLoss()
            x, y = th.randn(16, 4, device=device), th.randint(3, (16,))
            model.zero_grad()
            loss = criterion(model(x), y) + cross_entropy(model(x), y)
            loss += 1e-3 * sum(p.pow(2).sum() for p in model.parameters())
            loss.backward()
        """,
        "vae": """
            import torch
            from torch import nn
            from torch.nn import functional as F
            torch.manual_seed(2)
            x = torch.rand(8, 1, 4, 5).view(-1, 20)
            encoder, decoder = nn.Linear(20, 6), nn.Sequential(nn.Linear(3, 10), nn.Tanh(), nn.Linear(10, 20))
            mu, logvar = encoder(x).chunk(2, dim=-1)
            std = torch.exp(0.5 * logvar)
            z = mu + std * torch.randn_like(std)
            recon = torch.sigmoid(decoder(z))
            kl = -0.5 * torch.sum(1 + logvar - mu.pow(2) - logvar.exp())
            loss = (F.binary_cross_entropy(recon, x, reduction="sum") + kl) / x.size(0)
        """,
        "attention": """
            import math
            import torch
            import torch.nn as nn
            import torch.nn.functional as F
            torch.manual_seed(1337)
            tokens = torch.randint(0, 11, (2, 6))
            embed, norm = nn.Embedding(11, 8), nn.LayerNorm(8)
            qkv, head = nn.Linear(8, 24, bias=False), nn.Linear(8, 11)
            x = embed(tokens[:, :-1])
            B, T, C = x.shape
            x = x + torch.sin(torch.arange(T).unsqueeze(1) / 10000 ** (torch.arange(C) / C))
            q, k, v = qkv(norm(x)).split(C, dim=2)
            q, k, v = [each.view(B, T, 2, C // 2).transpose(1, 2) for each in (q, k, v)]
            scores = q @ k.transpose(-2, -1) / math.sqrt(k.size(-1))
            scores = scores.masked_fill(torch.tril(torch.ones(T, T)) == 0, float("-inf"))
            mixed = (F.softmax(scores, dim=-1) @ v).transpose(1, 2).contiguous().view(B, T, C)
            assert mixed.shape == (B, T, C)
            loss = F.cross_entropy(head(x + mixed).view(-1, 11), tokens[:, 1:].reshape(-1))
        """,
        "attention with an added mask": """
            import torch
            torch.manual_seed(0)
            x = torch.randn(5, 8)
            Wq, Wk, Wv = (torch.randn(8, 4, requires_grad=True) for _ in range(3))
            q, k, v = x @ Wq, x @ Wk, x @ Wv
            mask = torch.triu(torch.full((5, 5), -torch.inf), diagonal=1)
            out = torch.softmax(q @ k.T * k.shape[-1] ** -0.5 + mask, dim=-1) @ v
            loss = out.pow(2).mean()
        """,
        "recurrence with a target": """
            import numpy as np
            import torch
            from torch import nn
            torch.manual_seed(0)
            np.random.seed(0)
            xs = torch.tensor(np.random.randn(3, 5, 2), dtype=torch.float32)
            layers = [nn.Linear(2, 4), nn.Linear(4, 4)]
            h, states = torch.zeros(5, 4), []
            for i, x in enumerate([xs[0], xs[1], xs[2]]):
                h = torch.tanh(layers[0](x) + layers[1](h))
                states.append(h / (i + 1))
            with torch.no_grad():
                target = layers[1](h) * 0.9
            error = (torch.stack(states) - target).pow(2).mean()
            error.backward()
            loss = error
        """,
    }.items()
}
