"""Complex tensors and Fourier transforms, as rotary positions and spectral layers use them."""

from __future__ import annotations

from collections.abc import Sequence

from framework.ops.checks import axes_of, broadcastable, require, supported
from framework.ops.examples import example, floats
from framework.ops.lazy import Tensor, torch
from framework.ops.registry import op

_Z = [[1 + 2j, -0.5 + 1j, 0.3 - 1j], [2 - 1j, 0.7 + 0.2j, -1 - 1j]]
# With the sign of the exponent reversed, the direction that is scaled changes too.
_OPPOSITE = {"forward": "backward", "backward": "forward", "ortho": "ortho"}


@op("complex", "X Y -> Out", dtype="complex64", examples=[example(floats(2, 3), floats(3))])
def make_complex(real: Tensor, imaginary: Tensor) -> Tensor:
    broadcastable(X=real, Y=imaginary)
    return torch.complex(real, imaginary)


@op("as_complex", "X -> Out", dtype="complex64", examples=[example(floats(3, 2))])
def as_complex(x: Tensor) -> Tensor:
    require(x.shape[-1:] == (2,), f"The last size of X must be 2. But received X of shape {list(x.shape)}.")
    return torch.complex(*x.unbind(-1))


@op("as_real", "X -> Out", dtype="float32", examples=[example(_Z)])
def as_real(x: Tensor) -> Tensor:
    return torch.stack([x.real, x.imag], -1)


@op("conj", "X -> Out", examples=[example(_Z)])
def conj(x: Tensor) -> Tensor:
    return x.conj_physical()


@op("real", "X -> Out", dtype="float32", examples=[example(_Z)])
def real(x: Tensor) -> Tensor:
    return x.real


@real.grad()
def real_grad(dout: Tensor) -> Tensor:
    return dout + 0j


@op("imag", "X -> Out", dtype="float32", examples=[example(_Z)])
def imag(x: Tensor) -> Tensor:
    return x.imag


@imag.grad()
def imag_grad(dout: Tensor) -> Tensor:
    return dout * 1j


@op("angle", "X -> Out", dtype="float32", examples=[example(_Z)])
def angle(x: Tensor) -> Tensor:
    return x.angle()


@op(
    "fft_c2c",
    "X -> Out",
    examples=[example(_Z, axes=[0, 1]), example(_Z, axes=[1], normalization="ortho", forward=False)],
)
def fft_c2c(x: Tensor, *, axes: Sequence[int], normalization: str = "backward", forward: bool = True) -> Tensor:
    supported("normalization", normalization, _OPPOSITE)
    return (torch.fft.fftn if forward else torch.fft.ifftn)(x, dim=axes_of(axes, x.dim(), "axes"), norm=normalization)


@op(
    "fft_r2c",
    "X -> Out",
    dtype="complex64",
    examples=[example(floats(2, 4), axes=[0, 1]), example(floats(3), axes=[0], forward=False, onesided=False)],
)
def fft_r2c(
    x: Tensor, *, axes: Sequence[int], normalization: str = "backward", forward: bool = True, onesided: bool = True
) -> Tensor:
    supported("normalization", normalization, _OPPOSITE)
    transform = torch.fft.rfftn if onesided else torch.fft.fftn
    out = transform(x, dim=axes_of(axes, x.dim(), "axes"), norm=normalization if forward else _OPPOSITE[normalization])
    return out if forward else out.conj_physical()


@op(
    "fft_c2r",
    "X -> Out",
    dtype="float32",
    examples=[example(_Z, axes=[0, 1]), example(_Z, axes=[1], last_dim_size=5, forward=True)],
)
def fft_c2r(
    x: Tensor, *, axes: Sequence[int], normalization: str = "backward", forward: bool = False, last_dim_size: int = 0
) -> Tensor:
    supported("normalization", normalization, _OPPOSITE)
    axes = axes_of(axes, x.dim(), "axes")
    sizes = [*(x.shape[axis] for axis in axes[:-1]), last_dim_size or 2 * (x.shape[axes[-1]] - 1)]
    return (torch.fft.hfftn if forward else torch.fft.irfftn)(x, sizes, axes, normalization)
