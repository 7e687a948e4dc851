"""PyTorch's functions and tensor methods."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from framework.formats.text.calls import (
    arithmetic,
    arranging,
    distributions,
    draws,
    flags,
    in_place,
    indexing,
    leaves,
    neural,
    reducing,
)
from framework.formats.text.calls.arithmetic import operate
from framework.formats.text.calls.emitting import cast, emit, only, rank, shape, spread, tensor, whole, wholes
from framework.formats.text.draft import draft
from framework.formats.text.libraries import torch_nn_names
from framework.formats.text.libraries.library import (
    DTYPES,
    REAL_FUNCTIONS,
    TENSOR_PROPERTIES,
    Library,
    Table,
    for_each,
    under,
)
from framework.ir import Variable
from framework.ops.checks import require


def _variance(op: str) -> Callable[..., Any]:
    def function(
        input: Any, dim: Any = None, unbiased: Any = True, keepdim: Any = False, *, correction: Any = None
    ) -> Any:
        if isinstance(dim, bool):  # x.var(False)
            dim, unbiased = None, dim
        return reducing.variance(op, input, dim, keepdim, bool(unbiased) if correction is None else correction)

    return function


def _to(input: Any, *targets: Any, dtype: Any = None, device: Any = None) -> Variable:
    for each in targets:
        if isinstance(each, str) and each.partition(":")[0] in ("cpu", "cuda", "mps"):
            device = each
        else:
            dtype = draft().dtype(each) if isinstance(each, Variable) else each
    only(device=(device, None, "cpu"))
    return cast(input, dtype)


def _of_type(dtype: str) -> Callable[..., Any]:
    def function(data: Any) -> Variable:
        require(isinstance(data, list | Variable), "With sizes, this gives uninitialised memory. Use torch.zeros.")
        return leaves.from_data(data, dtype)

    return function


def _randint(
    low: Any = 0, high: Any = None, size: Any = None, *, generator: Any = None, dtype: Any = None, device: Any = None
) -> Variable:
    if size is None:
        high, size = None, high
    require(isinstance(size, list), "torch.randint takes its size as a tuple, as in torch.randint(0, 3, (8,)).")
    return leaves.finished(draws.integers(size, low, high, dtype, generator), False, device)


def _normal(
    mean: Any = 0.0, std: Any = 1.0, size: Any = None, *, generator: Any = None, requires_grad: Any = False
) -> Variable:
    if size is None:
        only(generator=(generator, None), requires_grad=(requires_grad, False))
        return flags.stopped(distributions.normal(mean, std).rsample(), "torch.normal()")
    return leaves.finished(draws.normal(size, mean, std, None, generator), requires_grad)


def _empty(*size: Any, dtype: Any = None, requires_grad: Any = False) -> Variable:
    return leaves.finished(leaves.filled(spread(size), 0.0, dtype), requires_grad)


def _sizes(sizes: tuple[Any, ...], size: Any) -> list[Any]:
    require(not sizes or size is None, "The size was given twice.")
    return spread(sizes) if size is None else size


def _filled(value: float) -> Callable[..., Any]:
    return lambda *sizes, size=None, dtype=None, device=None, requires_grad=False: leaves.finished(
        leaves.filled(_sizes(sizes, size), value, dtype), requires_grad, device
    )


def _filled_like(value: float) -> Callable[..., Any]:
    return lambda input, *, dtype=None, device=None, requires_grad=False: leaves.finished(
        leaves.filled_like(input, value, dtype), requires_grad, device
    )


def _drawn(draw: Callable[..., Variable]) -> Callable[..., Any]:
    return lambda *sizes, size=None, generator=None, dtype=None, device=None, requires_grad=False: leaves.finished(
        draw(_sizes(sizes, size), 0.0, 1.0, dtype, generator), requires_grad, device
    )


def _drawn_like(kind: str) -> Callable[..., Any]:
    return lambda input, *, dtype=None, device=None, requires_grad=False: leaves.finished(
        draws.like(input, kind, 0.0, 1.0, dtype), requires_grad, device
    )


# Each is both torch.name(x, ...) and x.name(...).
_BOTH: Table = {
    **for_each(
        f"{REAL_FUNCTIONS} reciprocal rsqrt sigmoid erf erfinv lgamma asin acos atan asinh acosh atanh "
        "arcsin=asin arccos=acos arctan=atan",
        lambda op: lambda input: arithmetic.real(op, input),
    ),
    **for_each(
        "abs absolute=abs square relu sign floor ceil trunc neg=negative negative clone=assign logical_not "
        "isnan=isnan_v2 isinf=isinf_v2 isfinite=isfinite_v2 inverse det",
        lambda op: lambda input: arithmetic.plain(op, input),
    ),
    **for_each(
        "mul=multiply multiply div=divide divide true_divide=divide floor_divide remainder matmul maximum minimum "
        "eq=equal ne=not_equal gt=greater_than ge=greater_equal lt=less_than le=less_equal logical_and logical_or "
        "logical_xor atan2",
        lambda op: lambda input, other: operate(op, input, other),
    ),
    **for_each(
        "add sub=subtract subtract", lambda op: lambda input, other, *, alpha=1: arithmetic.add(op, input, other, alpha)
    ),
    **for_each("clamp clip", lambda _: lambda input, min=None, max=None: arithmetic.clamp(input, min, max)),
    **for_each("softmax log_softmax", lambda op: lambda input, dim: neural.softmax(op, input, dim)),
    **for_each("max min", lambda op: lambda input, dim=None, keepdim=False: reducing.extreme(op, input, dim, keepdim)),
    **for_each(
        "amax amin all any", lambda op: lambda input, dim=None, keepdim=False: reducing.reduce(op, input, dim, keepdim)
    ),
    **for_each(
        "argmax argmin", lambda op: lambda input, dim=None, keepdim=False: reducing.position(op, input, dim, keepdim)
    ),
    **for_each("var std", _variance),
    **for_each("transpose swapaxes", lambda _: lambda input, dim0, dim1: arranging.swap(input, dim0, dim1)),
    "pow": lambda input, exponent: operate("power", input, exponent),
    "round": lambda input, *, decimals=0: arithmetic.plain("round", input, decimals=whole(decimals), half_to_even=True),
    "logit": lambda input, eps=None: arithmetic.real("logit", input, eps=eps or 0.0),
    "clamp_min": lambda input, min: arithmetic.clamp(input, min, None),
    "clamp_max": lambda input, max: arithmetic.clamp(input, None, max),
    "masked_fill": lambda input, mask, value: arithmetic.masked_fill(input, mask, value),
    "mm": lambda input, mat2: arithmetic.product(input, mat2, 2, 2),
    "bmm": lambda input, mat2: arithmetic.product(input, mat2, 3, 3),
    "mv": lambda input, vec: arithmetic.product(input, vec, 2, 1),
    "dot": lambda input, tensor: arithmetic.product(input, tensor, 1, 1),
    "outer": lambda input, vec2: arithmetic.einsum("i,j->ij", input, vec2),
    "sum": lambda input, dim=None, keepdim=False, *, dtype=None: reducing.total(input, dim, keepdim, dtype),
    "mean": lambda input, dim=None, keepdim=False, *, dtype=None: reducing.mean(input, dim, keepdim, dtype),
    "prod": lambda input, dim=None, keepdim=False: reducing.prod(input, dim, keepdim),
    "logsumexp": lambda input, dim, keepdim=False: reducing.reduce("logsumexp", input, dim, keepdim),
    "cumsum": lambda input, dim: reducing.cumsum(input, whole(dim)),
    "cumprod": lambda input, dim: arithmetic.plain("cumprod", input, dim=whole(dim)),
    "norm": lambda input, p="fro", dim=None, keepdim=False: reducing.length(input, p, dim, keepdim),
    "topk": lambda input, k, dim=-1, largest=True: reducing.top(input, k, dim, largest),
    "sort": lambda input, dim=-1, descending=False: reducing.sort(input, dim, descending),
    "argsort": lambda input, dim=-1, descending=False: reducing.sort(input, dim, descending)[1],
    "trace": lambda input: arithmetic.einsum("ii", input),
    "diag": lambda input, diagonal=0: arithmetic.plain("diag_v2", input, offset=whole(diagonal)),
    "diagonal": lambda input, offset=0, dim1=0, dim2=1: arithmetic.plain(
        "diagonal", input, offset=offset, axis1=dim1, axis2=dim2
    ),
    "tril": lambda input, diagonal=0: arranging.triangle(input, diagonal, True),
    "triu": lambda input, diagonal=0: arranging.triangle(input, diagonal, False),
    "t": lambda input: arranging.matrix_transpose(input),
    "flatten": lambda input, start_dim=0, end_dim=-1: arranging.flatten(input, start_dim, end_dim),
    "ravel": lambda input: arranging.flatten(input),
    "unflatten": lambda input, dim, sizes: arranging.unflatten(input, dim, sizes),
    "squeeze": lambda input, dim=None: arranging.squeeze(input, dim),
    "unsqueeze": lambda input, dim: arranging.unsqueeze(input, dim),
    "reshape": lambda input, *sizes, shape=None: arranging.reshape(input, _sizes(sizes, shape)),
    "permute": lambda input, *order, dims=None: arranging.permute(input, _sizes(order, dims)),
    "flip": lambda input, *axes, dims=None: arranging.flip(input, _sizes(axes, dims)),
    "tile": lambda input, *dims: arranging.tile(input, *dims),
    "broadcast_to": lambda input, size: arranging.expand(input, size),
    "roll": lambda input, shifts, dims=None: arranging.roll(input, shifts, dims),
    "repeat_interleave": lambda input, repeats, dim=None: arranging.repeat_each(input, repeats, dim),
    "chunk": lambda input, chunks, dim=0: arranging.chunk(input, chunks, dim),
    "split": lambda input, split_size_or_sections, dim=0: arranging.split_by_size(input, split_size_or_sections, dim),
    "unbind": lambda input, dim=0: arranging.unbind(input, dim),
    "gather": lambda input, dim, index: emit("take_along_axis", tensor(input), tensor(index), Axis=whole(dim)),
    "scatter": lambda input, dim, index, src: indexing.scatter(input, dim, index, src),
    "index_select": lambda input, dim, index: emit("index_select", tensor(input), tensor(index), dim=whole(dim)),
    "masked_select": lambda input, mask: emit("masked_select", tensor(input), tensor(mask)),
    "detach": lambda input: flags.detach(input),
    "numel": lambda input: math.prod(wholes(shape(input))),
}

_FUNCTIONS: Table = {
    **for_each(
        "cat=concat concat concatenate=concat stack", lambda op: lambda tensors, dim=0: arranging.join(op, tensors, dim)
    ),
    **for_each("Tensor=float32 FloatTensor=float32 DoubleTensor=float64 LongTensor=int64 BoolTensor=bool", _of_type),
    **for_each("manual_seed random.manual_seed", lambda _: lambda seed: draws.stream().reseed(seed)),
    "hstack": lambda tensors: arranging.hstack(tensors),
    "vstack": lambda tensors: arranging.vstack(tensors),
    "where": lambda condition, input, other: arithmetic.where(condition, input, other),
    "einsum": arithmetic.einsum,
    "linalg.norm": lambda input, ord=None, dim=None, keepdim=False: reducing.linalg_norm(input, ord, dim, keepdim),
    "linalg.vector_norm": lambda x, ord=2, dim=None, keepdim=False: reducing.length(x, ord, dim, keepdim),
    "linalg.inv": _BOTH["inverse"],
    "linalg.det": _BOTH["det"],
    "cosine_similarity": torch_nn_names.FUNCTIONAL["cosine_similarity"],
    "tensor": lambda data, *, dtype=None, device=None, requires_grad=False: leaves.finished(
        leaves.from_data(data, dtype), requires_grad, device
    ),
    "as_tensor": lambda data, dtype=None: leaves.converted(data, dtype),
    "from_numpy": lambda ndarray: leaves.converted(ndarray),
    "zeros": _filled(0.0),
    "ones": _filled(1.0),
    "empty": _empty,
    "zeros_like": _filled_like(0),
    "ones_like": _filled_like(1),
    "full": lambda size, fill_value, *, dtype=None, device=None, requires_grad=False: leaves.finished(
        leaves.filled(size, fill_value, dtype), requires_grad, device
    ),
    "full_like": lambda input, fill_value, *, dtype=None, requires_grad=False: leaves.finished(
        leaves.filled_like(input, fill_value, dtype), requires_grad
    ),
    "arange": lambda start=0, end=None, step=1, *, dtype=None, device=None, requires_grad=False: leaves.finished(
        leaves.arange(start, end, step, dtype), requires_grad, device
    ),
    "linspace": lambda start, end, steps, *, dtype=None, device=None, requires_grad=False: leaves.finished(
        leaves.linspace(start, end, steps, dtype), requires_grad, device
    ),
    "eye": lambda n, m=None, *, dtype=None, device=None, requires_grad=False: leaves.finished(
        leaves.eye(n, m, dtype), requires_grad, device
    ),
    "randn": _drawn(draws.normal),
    "rand": _drawn(draws.uniform),
    "randn_like": _drawn_like("normal"),
    "rand_like": _drawn_like("uniform"),
    "randint": _randint,
    "normal": _normal,
    "bernoulli": lambda input: draws.bernoulli(input),
    "distributions.Normal": distributions.normal,
    "distributions.normal.Normal": distributions.normal,
    "distributions.kl_divergence": distributions.divergence,
    "distributions.kl.kl_divergence": distributions.divergence,
    "randperm": lambda n, *, generator=None: draws.permutation(n, generator),
    "Generator": lambda: draws.Stream("torch"),
    "Size": lambda sizes: wholes(sizes),
    "device": lambda type: type,
    "cuda.is_available": lambda: False,
    "autograd.grad": lambda outputs, inputs, grad_outputs=None, retain_graph=None, create_graph=False: (
        flags.gradient_of(outputs, inputs, grad_outputs, create_graph)
    ),
}

_METHODS: Table = {
    **for_each(
        "float=float32 double=float64 half=float16 long=int64 int=int32 bool",
        lambda dtype: lambda input: cast(input, dtype),
    ),
    **for_each("contiguous cpu", lambda _: lambda input: input),
    **for_each("view_as reshape_as", lambda _: lambda input, other: arranging.reshape(input, shape(other))),
    **for_each("dim ndimension", lambda _: rank),
    "view": lambda input, *shape: arranging.reshape(input, *shape),
    "expand": lambda input, *sizes: arranging.expand(input, *sizes),
    "expand_as": lambda input, other: arranging.expand(input, shape(other)),
    "repeat": lambda input, *sizes: arranging.tile(input, *sizes),
    "split": lambda input, split_size, dim=0: arranging.split_by_size(input, split_size, dim),
    "where": lambda input, condition, other: arithmetic.where(condition, input, other),
    "size": lambda input, dim=None: shape(input) if dim is None else shape(input)[whole(dim)],
    "to": _to,
    "type": lambda input, dtype: cast(input, dtype),
    "type_as": lambda input, other: _to(input, tensor(other)),
    "new_zeros": lambda input, *size: leaves.filled(spread(size), 0, draft().dtype(input)),
    "new_ones": lambda input, *size: leaves.filled(spread(size), 1, draft().dtype(input)),
    "item": lambda input: flags.item(input),
    "numpy": flags.to_numpy,
    "requires_grad_": lambda input, requires_grad=True: flags.set_requires_grad(input, requires_grad),
    "retain_grad": lambda input: None,  # the graph shows every gradient
    "backward": lambda input, gradient=None, retain_graph=None: flags.backward(input, gradient),
    "zero_": lambda input: in_place.write(input, leaves.filled_like(input, 0)),
    "fill_": lambda input, value: in_place.write(input, leaves.filled_like(input, value)),
    "copy_": lambda input, src: in_place.write(input, emit("assign", in_place.fitted(input, src))),
    "normal_": lambda input, mean=0.0, std=1.0: in_place.write(input, draws.like(input, "normal", mean, std)),
    "uniform_": lambda input, a=0.0, b=1.0, /: in_place.write(input, draws.like(input, "uniform", a, b)),
}

TORCH = Library(
    "torch",
    functions=under("torch", _BOTH | _FUNCTIONS | torch_nn_names.NN),
    constants=under(
        "torch",
        DTYPES
        | {"float": "float32", "double": "float64", "half": "float16", "bfloat16": "bfloat16", "long": "int64"}
        | {"int": "int32", "pi": math.pi, "e": math.e, "inf": math.inf, "nan": math.nan, "newaxis": None},
    ),
    methods=_BOTH | _METHODS,
    properties={
        **TENSOR_PROPERTIES,
        "device": lambda x: "cpu",
        "data": lambda x: flags.detach(x, ".data"),
        "requires_grad": lambda x: draft().needs_gradient(x),
    },
    synonyms={"axis": "dim", "keepdims": "keepdim"},
)
