"""The groups of PyTorch steps are calls of the user's modules."""

from collections import OrderedDict

import pytest
import torch
from torch import nn

import framework
from framework.ir.operator import ModuleCall
from framework.view.cards import Group
from framework.view.duties import Duty, duty_of
from framework.view.titles import title_of
from framework.view.viewer import Viewer
from tests.view.programs import structure


def block(kind=nn.BatchNorm1d):
    return nn.Sequential(nn.Linear(4, 4), kind(4), nn.Tanh(), nn.Linear(4, 4), nn.Tanh())


class Siamese(nn.Module):
    def __init__(self):
        super().__init__()
        self.tower = nn.Sequential(*(block() for _ in range(5)))
        self.head = block()

    def forward(self, x):
        other = x + 1
        return self.head(self.tower(x) * self.tower(other))


class Looped(nn.Module):
    def __init__(self):
        super().__init__()
        self.h = nn.ModuleList(block(nn.LayerNorm) for _ in range(12))
        self.cell = block(nn.LayerNorm)

    def forward(self, x):
        for layer in [*self.h, *[self.cell] * 8]:
            x = layer(x)
        return x


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.shared = block()
        self.encoder, self.decoder = (nn.Sequential(self.shared, block(), block(), block()) for _ in range(2))

    def forward(self, x):
        return self.encoder(x) + self.decoder(x)


def captured(model, folder):
    x = torch.randn(8, 4)
    framework.save(framework.capture(model, lambda: model(x).square().mean()), folder / "step.stopgrad")
    return framework.load(folder / "step.stopgrad")


def watched(model, folder):
    x, optimizer = torch.randn(8, 4), torch.optim.SGD(model.parameters(), 0.1)
    with framework.watch(folder / "run.stopgrad"):
        model(x).square().mean().backward()
        optimizer.step()
    return framework.load(folder / "run.stopgrad")


def without_calls(model, folder):
    """As the first release stored it."""
    program = captured(model, folder)
    program.calls = []
    for op in program.all_ops():
        op.call = None
    return program


def groups(group):
    return {child.title: child for child in group.children if isinstance(child, Group)}


def overview(program):
    viewer = Viewer(structure(program))
    scene = viewer.placed()[0].scene
    edges = {(edge.tail, edge.head) for edge in scene.edges}
    return viewer, {box.title: box for box in scene.boxes if isinstance(box, Group)}, edges


@pytest.mark.parametrize("produce", [captured, watched, without_calls])
def test_a_module_that_is_called_twice_is_two_calls_with_no_edge_between(produce, tmp_path):
    viewer, boxes, edges = overview(produce(Siamese(), tmp_path))
    assert [*boxes] == ["tower (call 1)", "tower (call 2)", "head"]
    one, other, _ = boxes.values()
    assert (one, other) not in edges
    assert [*groups(other)] == [f"tower.{number}" for number in range(5)]
    assert viewer.flows.parameters(one) == viewer.flows.parameters(other)
    assert len(viewer.flows.parameters(other)) == 30


@pytest.mark.parametrize("produce", [captured, watched])
def test_like_siblings_and_calls_in_a_loop_are_folded(produce, tmp_path):
    _, boxes, _ = overview(produce(Looped(), tmp_path))
    assert [*boxes] == ["h.0 … h.11", "cell (calls 1–8)"]
    assert [*groups(boxes["h.0 … h.11"])] == [f"h.{number}" for number in range(12)]
    assert [*groups(boxes["cell (calls 1–8)"])] == [f"cell (call {number})" for number in range(1, 9)]


@pytest.mark.parametrize("produce", [captured, watched])
def test_a_shared_module_is_drawn_inside_each_caller(produce, tmp_path):
    _, boxes, edges = overview(produce(Tied(), tmp_path))
    assert [*boxes] == ["encoder", "decoder"]
    assert (boxes["encoder"], boxes["decoder"]) not in edges
    assert [*groups(boxes["decoder"])] == ["shared", "decoder.1", "decoder.2", "decoder.3"]


def test_a_long_sequential_is_divided_between_its_layers(tmp_path):
    model = nn.Sequential(*(layer for _ in range(30) for layer in (nn.Linear(4, 4), nn.Tanh())))
    _, boxes, _ = overview(captured(model, tmp_path))
    assert [*groups(boxes["layers 0–59"])] == [f"layers {first}–{first + 9}" for first in range(0, 60, 10)]


def test_a_long_sequential_of_convolutions_is_divided_into_stages():
    stages = [[nn.Conv2d(1, 1, 3, padding=1), nn.Tanh()] + [nn.Conv2d(1, 1, 1) for _ in range(9)] for _ in range(4)]
    model = nn.Sequential(*(layer for stage in stages for layer in (*stage, nn.AvgPool2d(2))))
    _, boxes, _ = overview(framework.capture(model, lambda: model(torch.ones(1, 1, 32, 32)).mean()))
    assert [*boxes] == ["stage 1", "stage 2", "stage 3", "stage 4"]


class Loose(nn.Module):
    """Single layers with ops between them, after a block."""

    def __init__(self, count):
        super().__init__()
        self.body = block(nn.LayerNorm)
        self.names = ["mid", *"abcdefghijklm"[:count], "head"]
        for name in self.names:
            self.add_module(name, nn.Linear(4, 4))

    def forward(self, x):
        x = self.body(x)
        for number, name in enumerate(self.names):
            x = getattr(self, name)(x)
            x = (x.sin, x.cos, x.tanh, x.relu, x.exp, x.abs, x.atan)[number % 7]()
        return (x - 1).abs().add(1).log() * 2 + self.head.weight.abs().sum()


def test_a_single_layer_stays_in_sight_and_the_loss_has_its_own_box(tmp_path):
    viewer, boxes, _ = overview(watched(Loose(1), tmp_path))
    assert [*boxes] == ["body", "loss"]
    in_sight = [item.weight.split(".")[-2] for item in viewer.outline.root.children if getattr(item, "weight", "")]
    assert in_sight == ["mid", "a", "head"]


def test_many_single_layers_share_a_box_that_holds_nothing_beyond_them(tmp_path):
    viewer, boxes, _ = overview(watched(Loose(8), tmp_path))
    assert [*boxes] == ["body", "mid … head", "loss"]
    first, *_, last = viewer.outline.inside(boxes["mid … head"])
    assert first.weight.endswith("mid.weight") and last.weight.endswith("head.weight")


@pytest.mark.parametrize(("count", "titles"), [(3, ["loss"]), (9, ["mid … d", "e … head", "loss"])])
def test_a_model_of_single_layers_keeps_its_loss_apart_too(count, titles, tmp_path):
    model = Loose(count)
    model.body = nn.Identity()
    assert [*overview(watched(model, tmp_path))[1]] == titles


def test_a_title_counts_the_ops_beyond_its_modules(tmp_path):
    viewer, boxes, _ = overview(watched(Loose(1), tmp_path))
    after = viewer.outline.all[boxes["body"].end :]
    assert title_of([boxes["body"], *after[:2]], viewer.outline.cards) == "body + 2 ops"


class Inline(nn.Module):
    def __init__(self, product, depth=0):
        super().__init__()
        self.product, self.before = product, nn.Sequential(*(block(nn.LayerNorm) for _ in range(depth)))
        self.q, self.k, self.v, self.out, self.router = (nn.Linear(4, 4) for _ in range(5))
        self.softmax, self.drop = nn.Softmax(-1), nn.Dropout(0.1)

    def forward(self, x):
        x = self.before(x)
        q, k, v = self.q(x), self.k(x), self.v(x)
        weights = self.drop(self.softmax(self.product(q, k.T) / 2))
        x = self.out(self.product(weights, v))
        return self.product(self.router(x).softmax(-1).T, x)


def attentions(program):
    outline = Viewer(structure(program)).outline
    return [outline.inside(group) for group in outline.groups.values() if group.title == "attention"]


@pytest.mark.parametrize("produce", [captured, watched])
@pytest.mark.parametrize("product", [torch.matmul, lambda a, b: torch.einsum("ij,jk->ik", a, b)])
@pytest.mark.parametrize("depth", [0, 5])
def test_attention_that_is_written_out_gets_a_box_and_a_router_does_not(produce, product, depth, tmp_path):
    (cards,) = attentions(produce(Inline(product, depth), tmp_path))
    duties = [duty for duty in map(duty_of, cards) if duty in (Duty.MULTIPLIES, Duty.SOFTMAX, Duty.PROJECTS)]
    assert duties == [Duty.MULTIPLIES, Duty.SOFTMAX, Duty.MULTIPLIES]


@pytest.mark.parametrize(("name", "count"), [("mixer", 1), ("self_attn", 0), ("flatten", 1)])
def test_a_module_that_is_called_attention_needs_no_second_name(name, count, tmp_path):
    model = nn.Sequential(OrderedDict([("stem", block()), (name, Inline(torch.matmul))]))
    assert len(attentions(watched(model, tmp_path))) == count


def test_a_file_whose_calls_go_in_a_circle_is_refused(tmp_path):
    program = captured(block(), tmp_path)
    program.calls[0] = ModuleCall("", 1)
    framework.save(program, tmp_path / "circle.stopgrad")
    with pytest.raises(framework.FormatError, match="call of a module"):
        framework.load(tmp_path / "circle.stopgrad")
