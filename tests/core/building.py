"""Small programs and shortcuts that the tests share."""

import textwrap

import pytest
import torch

import framework
from framework import layers
from framework.backward.graph import Graph
from framework.diagnostics.engine import diagnose_graph
from framework.formats.text import read_text

DEVICES = [
    "cpu",
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")),
]


def text(source):
    return read_text(textwrap.dedent(source).strip(), "model.sg")


def analysed(program, loss=None, feed=None):
    """The analysis behind `diagnose`'s report, with its numbers."""
    return diagnose_graph(Graph(program), loss, feed).analysis


def run(program, *fetches, **feed):
    return framework.Executor().run(program, feed=feed, fetch_list=list(fetches))


def parameter_gradients(program, loss="loss", feed=None):
    pairs = framework.append_backward(program.var(loss))
    values = framework.Executor().run(program, feed=feed, fetch_list=[gradient for _, gradient in pairs])
    return {parameter.name: value for (parameter, _), value in zip(pairs, values, strict=True)}


def transformer_xl(vocabulary=7, length=6, width=8):
    """One attention layer whose sinusoidal positions come from `range`. Returns the loss and range's output."""
    ids = layers.data([2, length], "int64", name="ids")
    label = layers.data([2, length, 1], "int64", name="label")
    positions = layers.range(length - 1.0, -1.0, -1.0, name="positions")  # the line that is blamed
    angles = layers.matmul(layers.reshape(positions, [length, 1]), [[1.0, 0.1, 0.01, 0.001]])
    encoding = layers.concat([layers.sin(angles), layers.cos(angles)], axis=1)
    hidden = layers.add(layers.embedding(ids, layers.parameter([vocabulary, width], name="table")), encoding)
    query, key, value = (layers.matmul(hidden, layers.parameter([width, width], name=name)) for name in "qkv")
    scores = layers.softmax(layers.matmul(query, key, transpose_Y=True, alpha=width**-0.5))
    mixed = layers.layer_norm(layers.add(layers.matmul(scores, value), hidden), begin_norm_axis=2)
    logits = layers.matmul(mixed, layers.parameter([width, vocabulary], name="head"))
    return layers.mean(layers.softmax_with_cross_entropy(logits, label)), positions
