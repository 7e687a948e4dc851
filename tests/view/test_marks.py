"""What groups are marked for, the legend, and the measured gradients."""

import math
from dataclasses import replace
from xml.etree import ElementTree

import pytest
import torch

import framework
from framework.diagnostics.judge import Diagnosis
from framework.ir import GradState
from framework.measure.measurements import Measurements, Stats
from framework.view import legend
from framework.view.viewer import Viewer
from tests.view.programs import layers, sample, structure, toggled, written


class Block(torch.nn.Module):
    """Full of ops that take no gradient and end none."""

    def __init__(self, fault):
        super().__init__()
        self.linear, self.norm, self.fault = torch.nn.Linear(4, 4), torch.nn.BatchNorm1d(4), fault

    def forward(self, x):
        h = torch.nn.functional.dropout(self.norm(self.linear(x)), 0.1)
        h = torch.where(h.abs().amax(1, keepdim=True) > 0, h, torch.zeros_like(h))
        return self.fault(h * torch.floor(torch.rand(8, 1) + 0.9)).tanh()


def captured(fault=lambda h: h, frozen=False):
    torch.manual_seed(0)
    model = torch.nn.Sequential(*(Block(fault if number == 2 else lambda h: h) for number in range(5)))
    model[0].requires_grad_(not frozen)
    x = torch.randn(8, 4)
    report = framework.diagnose(framework.capture(model, lambda: model(x).square().mean()))
    return Viewer(Diagnosis.of(report, report.subject))


def closed_groups(viewer):
    captions, _ = viewer.placed()
    return [caption for box in captions.scene.boxes if "group" in (caption := captions.caption(box, "forward")).classes]


def drawn(viewer, side="forward"):
    return ElementTree.fromstring(viewer.picture()["svg"][side])


def gauges(node):
    return [each.find("title").text for each in node.iter("g") if "gauge" in each.get("class", "").split()]


def gauge_of(viewer, name):
    return gauges(drawn(viewer).find(f".//g[@data-var='{name.encode('utf-16-be').hex()}']"))


def measured(diagnosis, **norms):
    """As a watched run measures: some gradients only, and no elements."""
    gradients = {f"{name}#{int(name[0] != 'w')}": Stats((2, 2), n, -n, n, ()) for name, n in norms.items()}
    report = replace(diagnosis.report, numbers=Measurements({}, gradients, 1.0))
    return Viewer(Diagnosis.of(report, report.subject))


@pytest.mark.parametrize("frozen", [False, True])
def test_no_group_of_a_healthy_capture_is_marked(frozen):
    groups = closed_groups(captured(frozen=frozen))
    assert len(groups) >= 5 and not any(group.states for group in groups)
    assert any("4 params frozen" in group.note for group in groups) == frozen


@pytest.mark.parametrize(
    "fault, states",
    [
        (lambda h: h.detach(), [GradState.STOPPED]),
        (lambda h: h + (h.round() - h).detach(), [GradState.STOPPED]),
        (lambda h: h.round(), [GradState.ZERO]),
        (lambda h: h.detach() + h.round(), [GradState.ZERO, GradState.STOPPED]),
        (lambda h: (h > 0).float(), [GradState.NON_DIFFERENTIABLE]),
        (lambda h: h.long().float(), [GradState.NON_DIFFERENTIABLE]),
    ],
)
def test_only_the_group_in_which_a_gradient_ends_is_marked(fault, states):
    assert [group.states for group in closed_groups(captured(fault)) if group.states] == [states]


def among_blocks(viewer):
    viewer.overview()
    viewer.reveal(viewer.outline.find("g1"))  # the fold of all the blocks
    return viewer


def test_one_stop_does_not_hide_another():
    viewer = among_blocks(Viewer(toggled(toggled(structure(layers(48)), "out_2"), "out_44")))
    assert [group.states for group in closed_groups(viewer) if group.states] == [[GradState.STOPPED]] * 2


def test_a_blocked_overview_has_a_shape_and_a_legend_entry_for_each_meaning():
    viewer = among_blocks(Viewer(toggled(structure(layers(48)), "out_27")))
    viewer.path = viewer.report.findings[0].path
    boxes = [box for box in drawn(viewer) if "group" in box.get("class").split()]
    assert sum(box.find("g[@class='tag']") is not None for box in boxes) == 1
    starved = [box.find("g[@class='alert']") is not None for box in boxes]
    assert starved[0] and not starved[-1]
    marks = viewer.picture()["marks"]["forward"]
    assert {"warning", "starved", "lit", "stopped", "edge-flows", "edge-idle"} <= {*marks}
    assert not {"error", "missing", "zero", "norm"} & {*marks}
    assert len({mark for mark, _ in legend.ENTRIES.values()}) == len(legend.ENTRIES)


def test_the_legend_tells_the_two_crosses_apart():
    diagnosis = sample("range.sg")
    assert {"missing", "unmet"} & {*Viewer(diagnosis).picture()["marks"]["forward"]} == {"missing"}
    stopped = Viewer(toggled(diagnosis, "positions"))
    assert {"missing", "unmet"} & {*stopped.picture()["marks"]["forward"]} == {"unmet"}


def test_a_gradient_is_a_bar_and_zero_nan_and_unmeasured_all_differ():
    diagnosis = structure(layers(2, weight="w{layer}{part}"))
    viewer = measured(diagnosis, w00=1e-30, w01=0.0, w10=math.nan, w11=math.inf, tanh_0=1e-3, tanh_1=10.0)
    assert [gauge_of(viewer, name) for name in ("w00", "w01", "w10", "w11", "out_0")] == [
        ["gradient norm 1e-30"], ["gradient is 0"], ["gradient is NaN"], ["gradient is Inf"], [],
    ]  # fmt: skip
    tiny, small, large = (float(bar.get("width")) for bar in drawn(viewer).findall(".//rect[@class='level']"))
    assert 0 < tiny < small < large
    assert {"norm", "0", "NaN", "Inf"} <= {*viewer.picture()["marks"]["forward"]}
    assert "norm 10" in [text.text for text in drawn(viewer, "grad").iter("text")]
    assert viewer.variable("tanh_1")["gradient"] == "norm 10"


def test_a_closed_group_shows_its_parameters_gradient_or_a_nan_inside():
    diagnosis = structure(layers(48, weight="w{layer}_{part}"))
    viewer = measured(diagnosis, w1_0=3.0, w1_1=4.0, tanh_1=100.0, w24_0=1.0, tanh_24=math.nan, out_46=2.0)
    assert gauges(drawn(among_blocks(viewer))) == ["gradient norm 5", "gradient is NaN", "gradient norm 2"]


def test_step_hides_the_gauges():
    viewer = Viewer(written("w = parameter(value=[1.0, 2.0])\nloss = sum(w * 3.0)"))
    assert gauge_of(viewer, "w") == ["gradient norm 4.243"]
    viewer.hidden_gradients = True
    assert gauges(drawn(viewer)) == gauges(drawn(viewer, "grad")) == []
    assert "norm" not in viewer.picture()["marks"]["grad"]
