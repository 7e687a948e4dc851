"""Creating, reshaping and indexing tensors, for Paddle 2.6 and 3.3. `p` makes the inputs: see math_probe.py."""

from __future__ import annotations

from typing import Any

import numpy as np
import paddle as P
import paddle.nn.functional as F
from math_probe import cases, raw

NAN = float("nan")
TIES = [[1, 3, 3, 0], [2, 2, 2, 2], [0, 0, 3, 3]]
PLACES = [[0, 2], [1, 1]]


def written(x: Any, index: Any, value: Any) -> Any:
    return P.static.setitem(x * 2, index, value)


def within(x: Any, low: float, high: float) -> Any:
    """What is certain of a random tensor: its shape and range."""
    return P.logical_and(x >= low, x <= high)


TABLE: dict[str, Any] = {
    "full": lambda p: [
        P.full([2, 3], 1.5),
        P.full([], 2, "int32"),
        P.full([2], True, "bool"),
        P.ones([2]),
        P.zeros([2]),
    ],
    "full_tensors": lambda p: [
        P.full(p.i32([2, 3]), 0.1),
        P.full([p.i32([2]), 3], p.fed([2.5], "float32")),
        P.full([2], p.fed([2.5], "float32")),
    ],
    "full_like": lambda p: [
        P.full_like(p(2, 3), 2.5),
        P.full_like(p(2), 3, "int64"),
        P.ones_like(p(2)),
        P.zeros_like(p(2)),
    ],
    "empty": lambda p: [P.shape(P.empty([2, 3])), P.shape(P.empty_like(p(3))), P.shape(P.empty(p.i32([1, 2])))],
    "assign": lambda p: [
        P.assign(np.array([[1.5, 2]], "float32")),
        P.assign(np.array([1, 2])),
        P.clone(p(2)),
        P.assign(np.array([True, False])),
        P.to_tensor(2.5),
        P.assign(np.array([0.1, 2], "float64")),
    ],
    "print": lambda p: P.static.Print(p(2) * 2),
    "assign_into": lambda p: P.assign(p(3) * 2, P.zeros([3])),
    "arange": lambda p: [
        P.arange(5),
        P.arange(5, 0, -2),
        P.arange(0, 1, 0.25, "float32"),
        P.arange(p.fed([1]), p.fed([4])),
    ],
    "arange_rounding": lambda p: [P.arange(0, end, 0.1, "float32") for end in (0.3, 0.6, 0.7, 0.9, 1.0, 1.2)],
    "linspace": lambda p: [
        P.linspace(0, 1, 5),
        P.linspace(2, -1, 1),
        P.linspace(0, 10, 4, "int32"),
        P.logspace(0, 2, 3, 2.0),
    ],
    "eye": lambda p: [P.eye(2), P.eye(2, 3, "int32"), P.eye(p.fed([2]), p.fed([3]))],
    "one_hot": lambda p: [
        F.one_hot(p.fed(PLACES), 3),
        F.one_hot(p.fed([[1], [0]]), 2),
        F.one_hot(p.fed([1]), p.i32([4])),
    ],
    "sequence_mask": lambda p: [F.sequence_mask(p.fed([1, 3]), 4, "float32"), F.sequence_mask(p.fed(PLACES))],
    "triangle_indices": lambda p: [P.tril_indices(3, 3, -1), P.triu_indices(2, 3, 1)],
    "random": lambda p: [
        within(P.uniform([2, 3], min=3, max=4), 3, 4),
        within(P.rand(p.fed([2, 2])), 0, 1),
        within(P.normal(9.0, 0.1, [4]), 8, 10),
        within(P.randint(2, 4, [5]), 2, 3),
        P.sort(P.randperm(4)),
        P.bernoulli(p.fed([0, 1], "float32")),
        P.multinomial(p.fed([[0, 1, 0]], "float32"), 2, True),
        P.poisson(p.of([0, 0])),
    ],
    "batch_size_like_v2": lambda p: raw(
        "fill_constant_batch_size_like", {"Input": p(2, 3)}, shape=[4, -1], value=2.0, input_dim_idx=1, output_dim_idx=1
    ),
    "shape": lambda p: [P.shape(p(2, 3)), P.numel(p(2, 3)), P.rank(p(2, 3)), P.is_empty(p(2)), P.shape(p(2, 3))[-1]],
    "increment": lambda p: P.increment(P.full([1], 2, "int64"), 3),
    "reshape": lambda p: [p(2, 3, 2).reshape([0, -1]), p(1).reshape([]), p().reshape([1, -1]), p(2, 3).reshape([-1])],
    "reshape_tensors": lambda p: [
        p(2, 3).reshape(p.i32([3, -1])),
        p(2, 3, 2).reshape([0, p.i32([2]), -1]),
        (lambda x: x.reshape([P.shape(x)[1], -1]))(p(2, 3)),
    ],
    "transpose": lambda p: [
        p(2, 3, 2).transpose([1, 2, 0]),
        P.t(p(2, 3)),
        P.moveaxis(p(2, 3, 1), 0, -1),
        p(2, 3).T,
        p(2, 3, 2).transpose([-1, 0, 1]),
        P.transpose(p(), []),
    ],
    "flatten": lambda p: [
        P.flatten(p(2, 3, 2)),
        P.flatten(p(2, 3, 2), -2),
        P.flatten(p()),
        P.unflatten(p(2, 4), 1, [2, 2]),
    ],
    "squeeze": lambda p: [P.squeeze(p(1, 2, 1)), P.squeeze(p(1, 2, 1), [-1, 1]), P.squeeze(p(1)), P.squeeze(p(), 0)],
    "squeeze_tensor": lambda p: P.squeeze(p(1, 2, 1), p.fed([2])),
    "unsqueeze": lambda p: [P.unsqueeze(p(2, 3), [2, 0]), P.unsqueeze(p(2, 3), [-1, -3]), P.unsqueeze(p(), 0)],
    "unsqueeze_tensors": lambda p: [P.unsqueeze(p(2, 3), p.i32([1])), P.unsqueeze(p(2, 3), [p.i32([1]), 0])],
    "concat": lambda p: [
        P.concat([p(2, 1), p(2, 2)], -1),
        P.concat([p(2)]),
        P.concat([p(1, 2), p(1, 2)], p.i32([1])),
        (lambda x: P.concat([x, x]))(p(2)),
        P.concat([p.fed([1]), p.fed([2, 3])]),
    ],
    "concat_empty": lambda p: P.concat([p(2, 2), P.zeros([0, 2])]),
    "stack": lambda p: [P.stack([p(2, 3), p(2, 3)], -1), P.stack([p(), p()]), P.stack([p(2)], 1)],
    "split": lambda p: [
        P.split(p(4, 2), 2),
        P.split(p(2, 5), [2, -1, 1], -1),
        P.chunk(p(2, 6), 3, 1)[1],
        P.split(p(2), 1),
    ],
    "split_tensors": lambda p: [P.split(p(2, 4), 2, p.i32([1])), P.split(p(5), [p.i32([2]), -1])],
    "unstack": lambda p: [P.unstack(p(2, 3), -1), P.unbind(p(2, 3)), P.unstack(p(2))],
    "unstack_one_used": lambda p: [P.unstack(p(3, 2))[1], P.unbind(p(2, 3), 1)[0]],
    "expand": lambda p: [
        P.expand(p(3, 1), [2, -1, 2]),
        P.expand(p(), [2]),
        P.expand(p(2, 1), p.i32([2, 3])),
        P.expand(p(2, 1), [-1, p.i32([3])]),
        P.broadcast_to(p(2), [2, 2]),
    ],
    "expand_as": lambda p: P.expand_as(p(1, 3), p.fed(np.zeros((2, 2, 3)), "float32")),
    "broadcast_tensors": lambda p: P.broadcast_tensors([p(2, 1), p(1, 3)]),
    "tile": lambda p: [
        P.tile(p(2, 2), [2]),
        P.tile(p(2), [2, 2]),
        P.tile(p(2, 1), p.i32([1, 3])),
        P.tile(p(2), [p.i32([2])]),
    ],
    "repeat_interleave": lambda p: [P.repeat_interleave(p(2, 2), 2), P.repeat_interleave(p(2, 2), 3, 1)],
    "repeat_interleave_tensor": lambda p: P.repeat_interleave(p(3, 2), p.i32([2, 0, 1]), 0),
    "flip": lambda p: [P.flip(p(2, 3), [0, -1]), P.flip(p(3), 0), P.rot90(p(2, 3))],
    "reverse_v2": lambda p: raw("reverse", {"X": p(2, 3)}, axis=[1]),
    "roll": lambda p: [P.roll(p(2, 3), 2), P.roll(p(2, 3), [1, -4], [0, -1]), P.roll(p(2, 3), p.fed([1]), 1)],
    "triangles": lambda p: [P.tril(p(2, 2, 3), 1), P.triu(p(3, 3)), P.triu(p(3, 2), -1), P.tril(p.fed(TIES))],
    "meshgrid": lambda p: P.meshgrid(p(2), p(3)),
    "diag": lambda p: [P.diag(p(2), 1, 3.0), P.diag(p(3, 2), -1), P.diagflat(p(1, 2))],
    "diag_embed": lambda p: P.diag_embed(p.fed(PLACES, "float32"), -1, 0, 2),
    "diagonal": lambda p: [P.diagonal(p(2, 3, 3), 1, -1, 1), P.trace(p(3, 3)), P.trace(p(2, 2, 3), -1, 0, 2)],
    "trace_axes_reversed": lambda p: P.trace(p(2, 2, 3), -1, 2, 0),
    "fill_diagonal_v2": lambda p: [
        raw("fill_diagonal", {"X": p(3, 4)}, value=2.0, offset=1),
        raw("fill_diagonal", {"X": p(6, 2)}, value=2.0, wrap=True),
    ],
    "diagonal_scatter": lambda p: P.diagonal_scatter(p(3, 4), p.fed([1, 2, 3], "float32"), 1),
    "slice": lambda p: [
        p(4, 3)[1:-1, -1],
        p(3)[-1],
        p(3, 2)[-9:9],
        p(2, 3)[None, ..., 1:, None],
        p(2, 2)[1, 0],
        P.slice(p(3, 4), [-1, 0], [1, -2], [3, 100]),
    ],
    "slice_tensors": lambda p: [
        P.slice(p(3, 4), [0, 1], p.i32([1, -3]), p.i32([3, -1])),
        p(4, 2)[p.i32(1) :],
        P.slice(p(3, 4), [1], [p.i32([1])], [3]),
        p(3, 2)[p.i32(-1)],
    ],
    "slice_empty_v3": lambda p: P.concat([p(4)[3:1], p(2)]),
    "strided_slice": lambda p: [p(5, 4)[::2, ::-1], p(6)[4:0:-2], p(6)[-1:-9:-3], p(5)[:2:-1], p(5)[3::-1]],
    "strided_slice_and_index_v3": lambda p: [p(3, 4)[1, ::2], p(3, 4)[-1, ::-2]],
    "strided_slice_tensors": lambda p: P.strided_slice(p(4, 4), [0, 1], p.i32([0, 3]), [4, p.i32([0])], p.i32([2, -1])),
    "strided_slice_to_minus_one_v2": lambda p: P.strided_slice(p(5), [0], [3], [-1], [-1]),
    "array_item": lambda p: P.tensor.create_array("float32", [p.fed([1, 2], "float32"), p.fed([3, 4], "float32")])[-1],
    "asserted": lambda p: (P.static.nn.control_flow.Assert(p.fed([True], "bool")), p(2) * 2)[1],
    "crop": lambda p: [P.crop(p(3, 4), [2, -1], [1, 1]), P.crop(p(3, 4), p.i32([2, 2]), p.i32([0, 2]))],
    "set_value": lambda p: [
        written(p(4, 2), slice(0, 4, 2), 1.5),
        written(p(2, 3), (0, -1), 2),
        written(p(2, 3), 1, np.array([1, 2, 3], "float32")),
    ],
    "set_value_tensor": lambda p: [
        written(p(3, 2), (slice(None), 1), p(3)),
        written(p(3, 2), slice(1, None), p(2)),
        written(p(3, 2), -1, p(1)),
        written(p(2, 3), (None, 0), p(1, 3)),
    ],
    "set_value_backwards": lambda p: written(p(5), slice(None, None, -2), p(3)),
    "set_value_at_tensor": lambda p: written(p(3, 2), slice(p.i32(1), 3), p(2, 2)),
    "set_by_list": lambda p: written(p(3, 2), p.fed([2, 0]), p(2, 2)),
    "set_by_mask": lambda p: written(p(2, 3), p.fed([[1, 0, 1], [0, 0, 1]], "bool"), 0.5),
    "get_by_list": lambda p: [p(3, 2)[p.fed([2, 0])], p(3, 3)[p.fed([2, 0]), p.fed([1, 1])], p(2, 3)[:, p.fed(PLACES)]],
    "get_by_mask": lambda p: p(3, 2)[p.fed([1, 0, 1], "bool")],
    "gather": lambda p: [
        P.gather(p(3, 2), p.fed([2, 0, 2])),
        P.gather(p(1, 3), p.i32([1, 1]), 1),
        P.gather(p(3, 2), p.fed([[1], [0]])),
        P.gather(p(3, 2), p.fed(1)),
    ],
    "gather_columns": lambda p: [P.gather(p(2, 3), p.i32([1, 1]), 1), P.gather(p(2, 3), p.fed(1), 1)],
    "gather_axis_tensor": lambda p: P.gather(p(3, 3), p.fed([2, 0, 1]), p.i32([0])),
    "gather_negative_v3": lambda p: [
        P.gather(p(2, 3), p.fed([-1, 0]), -1),
        P.gather_nd(p(3), p.fed([[-1]])),
        P.take_along_axis(p(3), p.fed([-1]), 0),
    ],
    "gather_nd": lambda p: [
        P.gather_nd(p(2, 3, 2), p.fed(PLACES)),
        P.gather_nd(p(2, 3), p.i32([1, 2])),
        P.gather_nd(p(2, 2), p.fed([[[1]], [[1]]])),
    ],
    "index_select": lambda p: [P.index_select(p(2, 3), p.i32([2, 2, 0]), -1), P.index_sample(p(2, 3), p.fed(PLACES))],
    "take_along_axis": lambda p: [
        P.take_along_axis(p(2, 3), p.fed(PLACES), 1),
        P.take_along_axis(p(2, 3), p.fed([[1]]), 0),
        P.take(p(2, 3), p.fed([5, 0])),
    ],
    "multiplex": lambda p: P.multiplex([p(3, 2), p(3, 2)], p.i32([[1], [0], [1]])),
    "scatter": lambda p: [P.scatter(p(4, 2), p.fed([2, 0]), p(2, 2)), P.scatter(p(3), p.fed(1), p())],
    "scatter_repeated": lambda p: [
        P.scatter(p(3, 2), p.fed([2, 0, 2]), p(3, 2), overwrite) for overwrite in (True, False)
    ],
    "scatter_nd": lambda p: [
        P.scatter_nd_add(p(2, 3, 2), p.fed([[1, 1], [0, 2], [1, 1]]), p(3, 2)),
        P.scatter_nd(p.fed([[1], [1]]), p(2, 2), [3, 2]),
    ],
    "index_add": lambda p: P.index_add(p(2, 3), p.fed([2, 0, 2]), 1, p(2, 3)),
    "index_put": lambda p: [
        P.index_put(p(3, 3), (p.fed([0, 2]), p.fed([1, 1])), p(2)),
        P.index_put(p(3, 2), (p.fed([1, 1]),), p(2, 2), True),
        P.index_fill(p(2, 3), p.fed([1]), 1, 2.0),
    ],
    **{
        f"put_along_axis_{how}": lambda p, how=how: P.put_along_axis(p(2, 3), p.fed(PLACES), p(2, 2), 1, how)
        for how in ("assign", "add", "mul", "mean", "amax", "amin")
    },
    **{
        f"put_along_axis_{how}_alone": lambda p, how=how: P.put_along_axis(
            p(2, 3), p.fed(PLACES), p(2, 2), 1, how, False
        )
        for how in ("add", "mul", "mean", "amax")
    },
    "put_along_axis_number_v3": lambda p: P.put_along_axis(p(2, 3), p.fed([[1]]), 5.0, 0),
    "where": lambda p: [P.where(p(2, 3) > 0, p(2, 3), p(2, 3)), P.where(p(3) > 0, p(2, 1), p(1))],
    "masked": lambda p: [
        P.masked_select(p(2, 3), p.fed([[1, 0, 1], [0, 0, 1]], "bool")),
        P.masked_fill(p(2, 3), p.fed([1, 0, 1], "bool"), -2.0),
    ],
    "masked_fill_tensor": lambda p: P.masked_fill(p(2, 3), p.fed([1, 0, 1], "bool"), p(1)),
    "nonzero": lambda p: [P.nonzero(p.fed(TIES)), P.nonzero(p.fed(TIES), True)],
    "topk": lambda p: [P.topk(p(2, 4), 2), P.topk(p(4, 2), 3, 0, False), P.topk(p(4), p.i32([2])), P.topk(p(), 1)],
    "topk_tied": lambda p: [P.topk(p.of(TIES), 1), P.topk(p.of(TIES), 3), P.topk(p.of(TIES), 2, largest=False)],
    "sort": lambda p: [
        P.sort(p(3, 2), 0),
        P.sort(p(2, 3), descending=True),
        P.argsort(p.fed([2, 3, 1]), descending=True),
    ],
    "sort_tied": lambda p: [P.sort(p.of(TIES)), P.argsort(p.fed(TIES)), P.argsort(p.fed(TIES), descending=True)],
    "kthvalue": lambda p: [P.kthvalue(p(2, 4), 2)[0], P.kthvalue(p(3, 2), 3, 0, True)[0]],
    "mode": lambda p: [P.mode(p.of(TIES))[0], P.mode(p.of(TIES), 0, True)[0]],
    "median": lambda p: [P.median(p(2, 4), 1), P.median(p(3, 3)), P.median(p(3, 2), 0, True)],
    "nanmedian": lambda p: [P.nanmedian(p.of([[1, NAN, 3, 2], [4, 5, 7, 6]]), 1), P.nanmedian(p(2, 3))],
    "median_min_v3": lambda p: P.median(p(2, 4), 1, mode="min"),
    "quantile": lambda p: P.quantile(p(2, 5), 0.3, 1),
    "searchsorted": lambda p: [
        P.searchsorted(p.fed([1, 3, 5]), p.fed(TIES)),
        P.bucketize(p.fed(TIES), p.fed([1, 3]), True, True),
    ],
    "unique_v2": lambda p: [
        P.unique(p.fed([3, 1, 3, 2]), True, True, True),
        P.unique(p.fed([[2, 1], [0, 5], [2, 1]]), axis=0),
    ],
    "unique_values": lambda p: [
        P.unique(p.fed([3, 1, 3], "float32")),
        P.unique_consecutive(p.fed([1, 1, 2], "float32")),
    ],
    "unique_consecutive_v2": lambda p: P.unique_consecutive(p.fed([1, 1, 2, 1]), True, True),
    "bincount": lambda p: [P.bincount(p.fed([1, 3, 1])), P.bincount(p.fed([1, 0, 1]), p.fed([1, 2, 4], "float32"), 4)],
    "histogram": lambda p: [P.histogram(p.fed(TIES, "float32"), 3), P.histogram(p.fed(TIES, "float32"), 2, 1, 2)],
    "shard_index": lambda p: P.shard_index(p.fed([[1], [6], [12]]), 20, 4, 1),
}

CASES = cases(TABLE)
