"""Turn an expression into a case for the recorder. Runs under Paddle 1.8 (Python 3.7), 2.6 and 3.3.

The loss is sum(output × probe), with a parameter as the probe. Its gradient is then the output itself,
so a case checks every value and the shape of a result, also of one that passes no gradient.
"""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
import paddle

VERSION = int(paddle.__version__[0])
if VERSION == 1:
    from paddle import fluid as static
    from paddle.fluid import layers as api
else:
    from paddle import static

    api = paddle


class Inputs:
    """Makes an expression's inputs. Every case draws the same numbers, which keeps the archive small."""

    def __init__(self, case: Any) -> None:
        self.case = case

    def of(self, values: Any) -> Any:
        """A parameter with exactly these values."""
        values = np.array(values, "float32")
        name = f"p{len(self.case.preset)}"
        parameter = self.case.param(*values.shape, name=name)
        self.case.preset[name] = values
        return parameter

    def __call__(self, *shape: int, low: float = -2.0, high: float = 2.0) -> Any:
        grid = np.random.RandomState(len(self.case.preset)).permutation(256)[: int(np.prod(shape))] + 0.5
        return self.of((low + grid * (high - low) / 256).reshape(shape))

    def positive(self, *shape: int) -> Any:
        return self(*shape, low=0.5, high=2.5)

    def fed(self, values: Any, dtype: str = "int64") -> Any:
        return self.case.feed(f"x{len(self.case.feeds)}", np.array(values, dtype), batch=False)

    def i32(self, values: Any) -> Any:
        return self.fed(values, "int32")


def raw(type: str, inputs: dict[str, Any], outputs: str = "Out", holds: str = "float32", **attrs: Any) -> Any:
    """Append an op of Paddle 1 or 2 that no function builds with these attributes."""
    block = static.default_main_program().current_block()
    made = {slot: block.create_var(name=f"{type}.{len(block.ops)}.{slot}", dtype=holds) for slot in outputs.split()}
    block.append_op(type=type, inputs=inputs, outputs=made, attrs=attrs)
    return made[outputs.split()[0]]


def _results(expression: Callable[[Inputs], Any], case: Any) -> list[Any]:
    def flat(value: Any) -> list[Any]:
        return [leaf for item in value for leaf in flat(item)] if isinstance(value, (list, tuple)) else [value]  # noqa: UP038

    outputs = flat(expression(Inputs(case)))
    return [
        out if str(out.dtype).lower().endswith(("fp32", "float32")) else api.cast(out, "float32") for out in outputs
    ]


def _shapes(expression: Callable[[Inputs], Any], case: Any) -> list[tuple[int, ...]]:
    """Declared shapes can be unknown, so a trial run finds the real ones."""
    main, startup = static.Program(), static.Program()
    with static.program_guard(main, startup), static.scope_guard(static.Scope()):
        results = _results(expression, case)
        executor = static.Executor(static.CPUPlace() if VERSION == 1 else paddle.CPUPlace())
        executor.run(startup)
        return [value.shape for value in executor.run(main, feed=case.feeds, fetch_list=results)]


def probed(expression: Callable[[Inputs], Any]) -> Callable[[Any], Any]:
    def build(case: Any) -> Any:
        shapes = _shapes(expression, copy.deepcopy(case))
        total, terms = api.reduce_sum if VERSION == 1 else api.sum, []
        for result, shape in zip(_results(expression, case), shapes):  # noqa: B905
            terms.append(total(result * Inputs(case).positive(*shape)))
        return sum(terms[1:], terms[0])

    return build


def cases(table: dict[str, Callable[[Inputs], Any]]) -> dict[str, Any]:
    """A name that ends in _v2 or _v3 is for that version alone."""
    only = [f"_v{version}" for version in (1, 2, 3) if version != VERSION]
    return {"op_" + name: probed(expression) for name, expression in table.items() if name[-3:] not in only}
