"""The ops that update a parameter. Each returns new values; the program names the same variables as outputs."""

from __future__ import annotations

from typing import Any

from framework.ir import GradState
from framework.ops.checks import same_shape, supported
from framework.ops.examples import example, floats, positive
from framework.ops.lazy import Tensor, torch
from framework.ops.registry import op

Tensors = tuple[Any, ...]

_STEP = floats(2, 3), floats(2, 3), [0.1]
_ADAM_STATE = floats(2, 3), positive(2, 3), [0.9], [0.999]


def _optimizer(type: str, proto: str, *state: Any, from_tensor: dict[str, str] | None = None) -> Any:
    return op(
        type,
        "Param Grad LearningRate " + proto.replace("->", "-> ParamOut"),
        gradient=GradState.NON_DIFFERENTIABLE,
        from_tensor=from_tensor,
        ignores="multi_precision lazy_mode min_row_size_to_use_multithread",
        examples=[example(*_STEP, *state)],
    )


def _moved(param: Tensor, direction: Tensor, rate: Tensor) -> Tensor:
    return torch.addcmul(param, direction, rate.reshape(()), value=-1).to(param.dtype)


@_optimizer("sgd", "->")
def sgd(param: Tensor, grad: Tensor, rate: Tensor) -> Tensor:
    same_shape(Param=param, Grad=grad)
    return _moved(param, grad, rate)


@_optimizer("momentum", "Velocity -> VelocityOut", floats(2, 3))
def momentum(
    param: Tensor,
    grad: Tensor,
    rate: Tensor,
    velocity: Tensor,
    *,
    mu: float = 0.9,
    use_nesterov: bool = False,
    regularization_method: str = "",
    regularization_coeff: float = 0.0,
    rescale_grad: float = 1.0,
) -> Tensors:
    supported("regularization_method", regularization_method, ("", "l2_decay"))
    same_shape(Param=param, Grad=grad, Velocity=velocity)
    grad = grad if rescale_grad == 1 else grad * rescale_grad
    if regularization_method:
        grad = grad.add(param, alpha=regularization_coeff)
    velocity = grad.add(velocity, alpha=mu)
    return _moved(param, grad.add(velocity, alpha=mu) if use_nesterov else velocity, rate), velocity


_ADAM = "Moment1 Moment2 Beta1Pow Beta2Pow -> Moment1Out Moment2Out Beta1PowOut? Beta2PowOut?"
_ADAM_TENSORS = {
    "Beta1Tensor": "beta1",
    "Beta2Tensor": "beta2",
    "EpsilonTensor": "epsilon",
    "SkipUpdate": "skip_update",
}


@_optimizer("adam", _ADAM, *_ADAM_STATE, from_tensor=_ADAM_TENSORS)
def adam(
    param: Tensor,
    grad: Tensor,
    rate: Tensor,
    moment1: Tensor,
    moment2: Tensor,
    power1: Tensor,
    power2: Tensor,
    *,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-8,
    skip_update: bool = False,
    use_global_beta_pow: bool = False,
    amsgrad: bool = False,
) -> Tensors:
    """Beta1Pow and Beta2Pow start at beta1 and beta2."""
    supported("amsgrad", amsgrad, (False,))
    same_shape(Param=param, Grad=grad, Moment1=moment1, Moment2=moment2)
    if skip_update:
        return param, moment1, moment2, power1, power2
    moment1 = moment1.lerp(grad, 1 - beta1)
    moment2 = (moment2 * beta2).addcmul_(grad, grad, value=1 - beta2)
    spread = (moment2 / (1 - power2.reshape(()))).sqrt_().add_(epsilon)
    param = _moved(param, moment1 / spread, rate / (1 - power1))
    return param, moment1, moment2, *((power1, power2) if use_global_beta_pow else (power1 * beta1, power2 * beta2))


@_optimizer("adamw", _ADAM, *_ADAM_STATE, from_tensor=_ADAM_TENSORS)
def adamw(
    param: Tensor,
    grad: Tensor,
    rate: Tensor,
    moment1: Tensor,
    moment2: Tensor,
    power1: Tensor,
    power2: Tensor,
    *,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-8,
    skip_update: bool = False,
    use_global_beta_pow: bool = False,
    amsgrad: bool = False,
    coeff: float = 0.01,
    lr_ratio: float = 1.0,
    with_decay: bool = False,
) -> Tensors:
    rate = rate * lr_ratio
    if with_decay and not skip_update:
        param = _moved(param, param, rate * coeff)
    return adam(
        param, grad, rate, moment1, moment2, power1, power2, beta1=beta1, beta2=beta2, epsilon=epsilon,
        skip_update=skip_update, use_global_beta_pow=use_global_beta_pow, amsgrad=amsgrad,
    )  # fmt: skip


@_optimizer("adagrad", "Moment -> MomentOut", positive(2, 3))
def adagrad(param: Tensor, grad: Tensor, rate: Tensor, moment: Tensor, *, epsilon: float = 1e-6) -> Tensors:
    same_shape(Param=param, Grad=grad, Moment=moment)
    moment = moment.addcmul(grad, grad)
    return _moved(param, grad / (moment.sqrt() + epsilon), rate), moment


@_optimizer(
    "rmsprop", "Moment MeanSquare MeanGrad? -> MomentOut MeanSquareOut MeanGradOut?", floats(2, 3), positive(2, 3), None
)
def rmsprop(
    param: Tensor,
    grad: Tensor,
    rate: Tensor,
    moment: Tensor,
    mean_square: Tensor,
    mean_grad: Tensor | None,
    *,
    epsilon: float = 1e-10,
    decay: float = 0.9,
    momentum: float = 0.0,
    centered: bool = False,
) -> Tensors:
    same_shape(Param=param, Grad=grad, Moment=moment, MeanSquare=mean_square)
    variance = mean_square = mean_square.lerp(grad.square(), 1 - decay)
    mean_grad = torch.zeros_like(grad) if mean_grad is None else mean_grad
    if centered:
        mean_grad = mean_grad.lerp(grad, 1 - decay)
        variance = mean_square - mean_grad.square()
    moment = momentum * moment + rate.reshape(()) * grad / (variance + epsilon).sqrt()
    return param - moment, moment, mean_square, mean_grad
