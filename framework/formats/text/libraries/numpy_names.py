"""NumPy's functions and array methods. An array is data, and gets a gradient once its flag is cleared."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from framework.formats.text.calls import arithmetic, arranging, draws, flags, leaves, reducing
from framework.formats.text.calls.arithmetic import operate
from framework.formats.text.calls.emitting import alike, cast, emit, rank, shape, tensor, whole, wholes
from framework.formats.text.constants import is_number
from framework.formats.text.draft import draft
from framework.formats.text.libraries.library import DTYPES, REAL_FUNCTIONS, Library, Table, for_each, under
from framework.formats.text.libraries.python_names import ON_NUMBERS
from framework.ir import Variable


def _real(op: str) -> Callable[..., Any]:
    """np.sqrt(d) of a number is a number."""
    return lambda x: ON_NUMBERS[op](x) if is_number(x) and op in ON_NUMBERS else arithmetic.real(op, x)


def _array(object: Any, dtype: Any = None) -> Variable:
    if isinstance(object, Variable):
        return emit("assign", cast(object, dtype))
    has_arrays = isinstance(object, list) and any(isinstance(each, Variable) for each in object)
    return cast(object, dtype) if has_arrays else leaves.from_data(object, dtype)


# Each is both np.name(x, ...) and x.name(...).
_BOTH: Table = {
    **for_each(
        "max=amax min=amin all any",
        lambda op: lambda a, axis=None, *, keepdims=False: reducing.reduce(op, a, axis, keepdims),
    ),
    **for_each(
        "argmax argmin", lambda op: lambda a, axis=None, *, keepdims=False: reducing.position(op, a, axis, keepdims)
    ),
    **for_each(
        "var std",
        lambda op: lambda a, axis=None, *, ddof=0, keepdims=False: reducing.variance(op, a, axis, keepdims, ddof),
    ),
    "sum": lambda a, axis=None, dtype=None, *, keepdims=False: reducing.total(a, axis, keepdims, dtype),
    "mean": lambda a, axis=None, dtype=None, *, keepdims=False: reducing.mean(a, axis, keepdims, dtype),
    "prod": lambda a, axis=None, *, keepdims=False: reducing.prod(a, axis, keepdims),
    "cumsum": lambda a, axis=None: reducing.cumsum(a, axis),
    "argsort": lambda a, axis=-1: reducing.sort(a, axis)[1],
    "dot": lambda a, b: arithmetic.numpy_dot(a, b),
    "round": lambda a, decimals=0: arithmetic.plain("round", a, decimals=whole(decimals), half_to_even=True),
    "trace": lambda a: arithmetic.plain("trace", a),
    "copy": lambda a: arithmetic.plain("assign", a),
    "ravel": lambda a: arranging.flatten(a),
    "squeeze": lambda a, axis=None: arranging.squeeze(a, axis),
    "swapaxes": lambda a, axis1, axis2: arranging.swap(a, axis1, axis2),
    "repeat": lambda a, repeats, axis=None: arranging.repeat_each(a, repeats, axis),
}

_FUNCTIONS: Table = {
    **for_each(f"{REAL_FUNCTIONS} arcsin=asin arccos=acos arctan=atan", _real),
    **for_each(
        "abs absolute=abs square sign floor ceil negative logical_not isnan=isnan_v2 isinf=isinf_v2 "
        "isfinite=isfinite_v2 linalg.inv=inverse linalg.det=det diag=diag_v2",
        lambda op: lambda x: arithmetic.plain(op, x),
    ),
    **for_each(
        "add subtract multiply divide power matmul maximum minimum equal logical_and logical_or arctan2=atan2",
        lambda op: lambda x1, x2: operate(op, x1, x2),
    ),
    **for_each("concatenate=concat concat stack", lambda op: lambda arrays, axis=0: arranging.join(op, arrays, axis)),
    "amax": _BOTH["max"],
    "amin": _BOTH["min"],
    "hstack": lambda tup: arranging.hstack(tup),
    "vstack": lambda tup: arranging.vstack(tup),
    "clip": lambda a, a_min, a_max: arithmetic.clamp(a, a_min, a_max),
    "where": lambda condition, x, y: arithmetic.where(condition, x, y),
    "einsum": arithmetic.einsum,
    "outer": lambda a, b: arithmetic.einsum("i,j->ij", *alike([arranging.flatten(a), arranging.flatten(b)])),
    "linalg.norm": lambda x, ord=None, axis=None, keepdims=False: reducing.linalg_norm(x, ord, axis, keepdims),
    "sort": lambda a, axis=-1: reducing.sort(a, axis)[0],
    "reshape": lambda a, shape: arranging.reshape(a, shape),
    "transpose": lambda a, axes=None: arranging.permute(a, axes),
    "expand_dims": lambda a, axis: arranging.unsqueeze(a, axis),
    "broadcast_to": lambda array, shape: arranging.expand(array, shape),
    "tile": lambda A, reps: arranging.tile(A, reps),
    "flip": lambda m, axis=None: arranging.flip(m, axis),
    "roll": lambda a, shift, axis=None: arranging.roll(a, shift, axis),
    "tril": lambda m, k=0: arranging.triangle(m, k, True),
    "triu": lambda m, k=0: arranging.triangle(m, k, False),
    "split": lambda ary, indices_or_sections, axis=0: arranging.split_at(ary, indices_or_sections, axis),
    "shape": shape,
    "array": _array,
    "asarray": lambda a, dtype=None: cast(a, dtype),
    "zeros": lambda shape, dtype=None: leaves.filled(shape, 0.0, dtype),
    "ones": lambda shape, dtype=None: leaves.filled(shape, 1.0, dtype),
    "full": lambda shape, fill_value, dtype=None: leaves.filled(shape, fill_value, dtype),
    "zeros_like": lambda a, dtype=None: leaves.filled_like(a, 0, dtype),
    "ones_like": lambda a, dtype=None: leaves.filled_like(a, 1, dtype),
    "full_like": lambda a, fill_value, dtype=None: leaves.filled_like(a, fill_value, dtype),
    "arange": lambda start, stop=None, step=1, dtype=None: leaves.arange(start, stop, step, dtype),
    "linspace": lambda start, stop, num=50, endpoint=True, *, dtype=None: leaves.linspace(
        start, stop, num, dtype, endpoint
    ),
    "eye": lambda N, M=None, *, dtype=None: leaves.eye(N, M, dtype),
    "identity": lambda n, dtype=None: leaves.eye(n, None, dtype),
    "random.seed": lambda seed=None: draws.stream().reseed(seed),
    "random.RandomState": lambda seed=None: draws.Stream("numpy").reseed(seed),
    "random.default_rng": lambda seed=None: draws.Stream("default_rng").reseed(seed),
}

_DRAWS: Table = {
    "normal": lambda source, loc=0.0, scale=1.0, size=None: draws.normal(size, loc, scale, None, source),
    "standard_normal": lambda source, size=None: draws.normal(size, source=source),
    "uniform": lambda source, low=0.0, high=1.0, size=None: draws.uniform(size, low, high, None, source),
    "random": lambda source, size=None: draws.uniform(size, source=source),
    "permutation": lambda source, x: draws.permutation(x, source),
}
GENERATOR: Table = _DRAWS | {
    "integers": lambda source, low, high=None, size=None: draws.integers(size, low, high, None, source)
}
RANDOM_STATE: Table = _DRAWS | {
    "randn": lambda source, *sizes: draws.normal([*sizes], source=source),
    "rand": lambda source, *sizes: draws.uniform([*sizes], source=source),
    "randint": GENERATOR["integers"],
}

NUMPY = Library(
    "numpy",
    functions=under(
        "numpy",
        _BOTH | _FUNCTIONS | under("random", {name: partial(each, None) for name, each in RANDOM_STATE.items()}),
    ),
    constants=under(
        "numpy",
        DTYPES | {"bool_": "bool", "pi": math.pi, "e": math.e, "inf": math.inf, "nan": math.nan, "newaxis": None},
    ),
    methods=_BOTH
    | {
        "reshape": lambda a, *shape: arranging.reshape(a, *shape),
        "transpose": lambda a, *axes: arranging.permute(a, *axes),
        "flatten": lambda a: arranging.flatten(emit("assign", tensor(a))),
        "clip": lambda a, min=None, max=None: arithmetic.clamp(a, min, max),
        "astype": lambda a, dtype: cast(a, dtype),
        "item": lambda a: flags.item(a),
    },
    properties={
        "T": arranging.permute,
        "shape": shape,
        "ndim": rank,
        "size": lambda x: math.prod(wholes(shape(x))),
        "dtype": lambda x: draft().dtype(x),
    },
)
