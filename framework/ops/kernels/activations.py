"""Activations. The common ones keep a single tensor and use torch's fused backward kernels."""

from __future__ import annotations

from framework.ops.checks import require
from framework.ops.examples import example, floats
from framework.ops.lazy import F, Tensor, torch
from framework.ops.registry import op

_X = floats(3, 4, low=-7, high=7)
_PLAIN = [example(_X)]


@op("relu", "X -> Out", rule={"X": "{dOut} × [{Out} > 0]"}, examples=_PLAIN)
def relu(x: Tensor) -> Tensor:
    return x.relu()


@relu.grad("Out")
def relu_grad(out: Tensor, dout: Tensor) -> Tensor:
    # Paddle multiplies by the mask, so an infinite gradient at a dead unit is NaN. This does so in one pass.
    return torch.ops.aten.leaky_relu_backward(dout, out, 0.0, False)


@op("tanh", "X -> Out", rule={"X": "{dOut} × (1 − {Out}²)"}, examples=[example(floats(2, 3)), example(floats())])
def tanh(x: Tensor) -> Tensor:
    return x.tanh()


@tanh.grad("Out")
def tanh_grad(out: Tensor, dout: Tensor) -> Tensor:
    return torch.ops.aten.tanh_backward(dout, out)


@op("sigmoid", "X -> Out", rule={"X": "{dOut} × {Out} × (1 − {Out})"}, examples=_PLAIN)
def sigmoid(x: Tensor) -> Tensor:
    return x.sigmoid()


@sigmoid.grad("Out")
def sigmoid_grad(out: Tensor, dout: Tensor) -> Tensor:
    return torch.ops.aten.sigmoid_backward(dout, out)


@op("gelu", "X -> Out", examples=[*_PLAIN, example(_X, approximate=True)])
def gelu(x: Tensor, *, approximate: bool = False) -> Tensor:
    return F.gelu(x, approximate="tanh" if approximate else "none")


@gelu.grad("X")
def gelu_grad(x: Tensor, dout: Tensor, *, approximate: bool) -> Tensor:
    return torch.ops.aten.gelu_backward.default(dout, x, approximate="tanh" if approximate else "none")


@op("silu", "X -> Out", examples=_PLAIN)
def silu(x: Tensor) -> Tensor:
    return F.silu(x)


@silu.grad("X")
def silu_grad(x: Tensor, dout: Tensor) -> Tensor:
    if not torch.is_grad_enabled():  # the fused kernel has no derivative of its own
        return torch.ops.aten.silu_backward(dout, x)
    gate = x.sigmoid()
    return dout * gate * (1 + x * (1 - gate))


@op("swish", "X -> Out", examples=[*_PLAIN, example(_X, beta=0.5)])
def swish(x: Tensor, *, beta: float = 1.0) -> Tensor:
    return F.silu(x) if beta == 1 else x * (x * beta).sigmoid()


@swish.grad("X")
def swish_grad(x: Tensor, dout: Tensor, *, beta: float) -> Tensor:
    return silu_grad(x if beta == 1 else x * beta, dout)


@op("relu6", "X -> Out", rule={"X": "{dOut} × [0 < {Out} < {threshold}]"}, examples=[*_PLAIN, example(_X, threshold=2)])
def relu6(x: Tensor, *, threshold: float = 6.0) -> Tensor:
    return x.clamp(0, threshold)


@relu6.grad("Out")
def relu6_grad(out: Tensor, dout: Tensor, *, threshold: float) -> Tensor:
    return torch.ops.aten.hardtanh_backward(dout, out, 0.0, threshold)


@op(
    "hard_sigmoid",
    "X -> Out",
    spelled="hardsigmoid",
    rule={"X": "{dOut} × {slope} × [0 < {Out} < 1]"},
    examples=[*_PLAIN, example(_X, slope=0.1, offset=0.3)],
)
def hard_sigmoid(x: Tensor, *, slope: float = 0.2, offset: float = 0.5) -> Tensor:
    if offset == 0.5 and abs(slope - 1 / 6) < 1e-7:  # the usual slope, which files hold as 0.1666667
        return F.hardsigmoid(x)
    return (x * slope).add_(offset).clamp_(0, 1)


@hard_sigmoid.grad("Out")
def hard_sigmoid_grad(out: Tensor, dout: Tensor, *, slope: float) -> Tensor:
    return torch.ops.aten.hardtanh_backward(dout, out, 0.0, 1.0).mul_(slope)


@op("hard_swish", "X -> Out", spelled="hardswish", examples=[*_PLAIN, example(_X, threshold=5, scale=5, offset=2)])
def hard_swish(x: Tensor, *, threshold: float = 6.0, scale: float = 6.0, offset: float = 3.0) -> Tensor:
    if (threshold, scale, offset) == (6, 6, 3):
        return F.hardswish(x)
    return x * (x + offset).clamp(0, threshold) / scale


@hard_swish.grad("X")
def hard_swish_grad(x: Tensor, dout: Tensor, *, threshold: float, scale: float, offset: float) -> Tensor:
    if (threshold, scale, offset) == (6, 6, 3):
        return torch.ops.aten.hardswish_backward(dout, x)
    # Past the threshold Paddle passes the gradient unchanged, even where the slope is threshold / scale.
    return dout * torch.where(x + offset < threshold, (x + offset > 0) * (2 * x + offset) / scale, 1)


@op(
    "leaky_relu",
    "X -> Out",
    rule={"X": "{dOut} × ([{X} ≥ 0] + {alpha} × [{X} < 0])"},
    examples=[*_PLAIN, example(_X, alpha=1.5, closed=False)],
)
def leaky_relu(x: Tensor, *, alpha: float = 0.02, closed: bool = True) -> Tensor:
    """With `closed`, the slope at zero is 1; without, `alpha`."""
    return F.leaky_relu(x, alpha)


@leaky_relu.grad("X")
def leaky_relu_grad(x: Tensor, dout: Tensor, *, alpha: float, closed: bool) -> Tensor:
    if closed:  # the fused kernel tests x > 0, so zero is moved to the next number up
        x = x + torch.finfo(x.dtype).tiny * torch.finfo(x.dtype).eps
    return torch.ops.aten.leaky_relu_backward(dout, x, alpha, False)


@op("elu", "X -> Out", examples=[*_PLAIN, example(_X, alpha=-0.5)])
def elu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return F.elu(x, alpha)


@op("celu", "X -> Out", examples=[example(_X, alpha=2.0)])
def celu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    require(alpha != 0, "alpha must not be 0.")
    return F.celu(x, alpha)


@op("selu", "X -> Out", examples=[*_PLAIN, example(_X, scale=1.5, alpha=2.0)])
def selu(x: Tensor, *, scale: float = 1.0507009873554805, alpha: float = 1.6732632423543772) -> Tensor:
    return F.elu(x, alpha) * scale


@op("softplus", "X -> Out", rule={"X": "{dOut} × sigmoid({beta} × {X})"}, examples=[example(_X, beta=2, threshold=5)])
def softplus(x: Tensor, *, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    return F.softplus(x, beta, threshold)


@op("mish", "X -> Out", examples=_PLAIN)
def mish(x: Tensor, *, threshold: float = 20.0) -> Tensor:
    return F.mish(x) if threshold >= 20 else x * F.softplus(x, 1, threshold).tanh()


@op("logsigmoid", "X -> Out", spelled="log_sigmoid", rule={"X": "{dOut} × sigmoid(−{X})"}, examples=_PLAIN)
def logsigmoid(x: Tensor) -> Tensor:
    return F.logsigmoid(x)


@op("softsign", "X -> Out", examples=_PLAIN)
def softsign(x: Tensor) -> Tensor:
    return F.softsign(x)


@op("soft_relu", "X -> Out", examples=[example(_X, threshold=4.0)])
def soft_relu(x: Tensor, *, threshold: float = 40.0) -> Tensor:
    return F.softplus(F.hardtanh(x, -threshold, threshold))


@op("stanh", "X -> Out", examples=_PLAIN)
def stanh(x: Tensor, *, scale_a: float = 0.67, scale_b: float = 1.7159) -> Tensor:
    return (x * scale_a).tanh() * scale_b


@op("brelu", "X -> Out", spelled="hardtanh", examples=[example(_X, t_min=-1.0, t_max=3.0)])
def brelu(x: Tensor, *, t_min: float = 0.0, t_max: float = 24.0) -> Tensor:
    return F.hardtanh(x, t_min, t_max)


@op("hard_shrink", "X -> Out", spelled="hardshrink", examples=[example(_X, threshold=2.0)])
def hard_shrink(x: Tensor, *, threshold: float = 0.5, closed: bool = False) -> Tensor:
    """With `closed`, a value on the threshold is kept."""
    return x * (x.abs() >= threshold if closed else x.abs() > threshold)


@op("softshrink", "X -> Out", examples=[example(_X, threshold=2.0)])
def softshrink(x: Tensor, *, threshold: float = 0.5) -> Tensor:
    return F.softshrink(x, threshold)


@op("tanh_shrink", "X -> Out", spelled="tanhshrink", examples=_PLAIN)
def tanh_shrink(x: Tensor) -> Tensor:
    return x - x.tanh()


@op("thresholded_relu", "X -> Out", examples=[example(_X, threshold=2.0, value=0.5)])
def thresholded_relu(x: Tensor, *, threshold: float = 1.0, value: float = 0.0) -> Tensor:
    return F.threshold(x, threshold, value)


@op("swiglu", "X Y? -> Out", examples=[example(floats(2, 3), floats(2, 3)), example(floats(2, 4), None)])
def swiglu(x: Tensor, y: Tensor | None) -> Tensor:
    if y is None:
        require(x.dim() and x.shape[-1] % 2 == 0, f"Without Y, X must split in half. But received {list(x.shape)}.")
        x, y = x.chunk(2, -1)
    return F.silu(x) * y


@op("rrelu", "X -> Out Noise?", no_grad="Noise", examples=[example(_X), example(_X, is_test=True)])
def rrelu(
    x: Tensor, *, lower: float = 1 / 8, upper: float = 1 / 3, is_test: bool = False, generator: torch.Generator
) -> tuple[Tensor, Tensor]:
    require(0 <= lower <= upper <= 1, f"0 <= lower <= upper <= 1 must hold. But received {lower} and {upper}.")
    slopes = (
        torch.full_like(x, (lower + upper) / 2)
        if is_test
        else torch.empty_like(x).uniform_(lower, upper, generator=generator)
    )
    noise = slopes.masked_fill_(x >= 0, 1)
    return x * noise, noise


@rrelu.grad("Noise")
def rrelu_grad(noise: Tensor, dout: Tensor) -> Tensor:
    return dout * noise
