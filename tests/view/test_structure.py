"""The parts that are found in a program without scopes."""

import random

import pytest

import framework
from framework.view.cards import Group
from framework.view.viewer import Viewer
from tests.view.programs import structure


class Net:
    """Builds a program as Paddle 2 would, with names that say nothing."""

    def __init__(self):
        self.program = framework.Program("paddle2")
        self.block = self.program.global_block()

    def feed(self, *shape):
        return self.block.create_var(None, "float32", shape, stop_gradient=True)

    def weight(self, name=None):
        name = name or f"layer_{len(self.block.vars)}.w_0"
        return self.block.vars.get(name) or self.block.create_parameter(name, "float32", (4, 4))

    def op(self, type, x, y=None):
        out = self.block.create_var(None, "float32", x.shape)
        self.block.append_op(type, {"X": x} | ({"Y": y} if y else {}), {"Out": out})
        return out

    def dense(self, x, name=None):
        return self.op("matmul_v2", x, self.weight(name))

    def conv(self, x, stride=1, name=None):
        size = x.shape[-1] // stride if x.shape[-1] > 0 else -1
        out = self.block.create_var(None, "float32", (1, 4, size, size))
        attrs = {"strides": [stride, stride]}
        self.block.append_op("conv2d", {"Input": x, "Filter": self.weight(name)}, {"Output": out}, attrs)
        return out

    def resnet(self, x, shared=False):
        names = (f"conv2d_{number}.w_0" if shared else None for number in range(99))
        x = self.op("relu", self.op("scale", self.conv(x, 2, next(names))))
        for stride in (1, 1, 2, 1, 1, 2, 1):
            branch = self.conv(self.op("relu", self.conv(x, stride, next(names))), 1, next(names))
            skip = self.conv(x, stride, next(names)) if stride > 1 else x
            x = self.op("relu", self.op("elementwise_add", branch, skip))
        return self.op("reduce_mean", x)

    def attention(self, x, memory=None):
        query, key, value = self.dense(x), self.dense(memory or x), self.dense(memory or x)
        mixed = self.op("matmul_v2", self.op("softmax", self.op("matmul_v2", query, key)), value)
        return self.op("elementwise_add", x, self.dense(mixed))

    def mlp(self, x):
        return self.op("elementwise_add", self.dense(self.op("gelu", self.dense(x))), x)

    def outline(self, last):
        self.program.loss = self.op("mean", self.op("square", last)).name
        return Viewer(structure(self.program)).outline


def groups(group):
    return {child.title: child for child in group.children if isinstance(child, Group)}


@pytest.mark.parametrize("size", [64, -1])
def test_a_resnet_has_a_stem_stages_and_a_head(size):
    net = Net()
    parts = groups(net.outline(net.dense(net.resnet(net.feed(1, 3, size, size)))).root)
    assert [*parts] == ["stem", "stage 1", "stage 2", "stage 3", "head"]
    assert {title: block.ops for title, block in groups(parts["stage 2"]).items()} == {
        "block 1": 6,
        "block 2": 5,
        "block 3": 5,
    }


def test_two_towers_with_the_same_weights_are_two_calls():
    net = Net()
    one, other = (net.resnet(net.feed(1, 3, 64, 64), shared=True) for _ in range(2))
    calls = groups(net.outline(net.op("elementwise_sub", one, other)).root)
    assert [*calls] == ["conv2d_0 … conv2d_16 (call 1)", "conv2d_0 … conv2d_16 (call 2)"]
    assert all([*groups(call)] == ["stem", "stage 1", "stage 2", "stage 3"] for call in calls.values())


def test_an_encoder_and_a_decoder_are_blocks_of_attention_and_mlp():
    net = Net()
    memory, x = net.feed(2, 4), net.feed(2, 4)
    for _ in range(2):
        memory = net.mlp(net.attention(memory))
    for _ in range(2):
        x = net.mlp(net.attention(net.attention(x), memory))
    parts = groups(net.outline(net.dense(x)).root)
    assert [*parts] == ["encoder", "decoder", "head"]
    assert [*groups(groups(parts["encoder"])["block 2"])] == ["attention", "MLP"]
    assert [*groups(groups(parts["decoder"])["block 1"])] == ["attention", "cross-attention", "MLP"]


def test_a_router_is_not_attention():
    net = Net()
    x = net.feed(2, 4)
    for _ in range(10):
        x = net.op("elementwise_add", x, net.op("matmul_v2", net.op("softmax", net.dense(x)), net.dense(x)))
    titles = {group.title for group in net.outline(x).groups.values()}
    assert titles == {"", "blocks 1–10", *(f"block {number}" for number in range(1, 11))}


def test_an_unrolled_cell_is_calls_and_no_residual_blocks():
    net = Net()
    x, state = net.feed(2, 4), net.feed(2, 4)
    for _ in range(12):
        gate = net.op("elementwise_add", net.dense(x, "cell_0.w_0"), net.dense(state, "cell_0.w_1"))
        state = net.op("elementwise_add", state, net.op("tanh", gate))
    (fold,) = groups(net.outline(state).root).values()
    assert fold.title == "cell_0 (calls 1–12)"
    assert [call.ops for call in fold.children] == [5] * 12


@pytest.mark.parametrize("seed", range(60))
def test_any_wiring_keeps_each_op_once_and_in_order(seed):
    dice, net = random.Random(seed), Net()
    values, scoped = [net.feed(1, 4, 256, 256)], seed % 3 == 0
    for _ in range(dice.randrange(20, 120)):
        x, other = values[-1], dice.choice(values[-dice.choice([3, 30]) :])
        name = dice.choice([None, None, "a.w_0", "b.w_0", "c.1.d.weight"]) if seed % 2 else None
        step = dice.choice(
            [
                (net.dense, x, name),
                (net.conv, x, dice.choice([1, 1, 2]), name),
                (net.op, "elementwise_add", x, other),
                (net.op, "relu", other),
                (net.attention, x, dice.choice([None, other])),
                (net.mlp, x),
            ]
        )
        start = len(net.block.ops)
        values.append(step[0](*step[1:]))
        scope = dice.choice(["", "f", "g/h", f"l/{len(values)}", f"l/{len(values)}"])
        for op in net.block.ops[start:] if scoped else ():
            op.scope = scope
    outline = net.outline(values[-1])
    assert [card.op for card in outline.all if card.op] == net.block.ops
    assert all(group.title and group.children for group in [*outline.groups.values()][1:])
