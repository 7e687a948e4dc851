"""freed-graph is reported exactly when eager PyTorch's backward would raise for that reason."""

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import framework
from framework.diagnostics.flags import set_flags
from framework.diagnostics.sarif import to_sarif
from framework.formats import load_files, to_bytes
from tests.tracing.case import layers
from tests.tracing.test_whole_steps import Reversed, Squared

pytestmark = pytest.mark.filterwarnings("ignore")


def written_through_a_view(h):
    h = h + 1
    h[:, :1] += 1
    return h


# What makes the shared tensor from a weight, and whether that saves anything.
SHARED = {
    "tanh": (torch.tanh, True),
    "a sum": (lambda h: (h + 1).t().t(), False),
    "a sum behind tanh": (lambda h: (h.tanh() + 1).t().t(), True),
    "indexing": (lambda h: h[torch.tensor([1, 0])], True),
    "a write through a view": (written_through_a_view, True),
    "a Function that saves": (Squared.apply, True),
    "a Function that does not": (Reversed.apply, False),
    "a checkpoint": (lambda h: checkpoint(torch.tanh, h, use_reentrant=False), True),
}
# The first pass, and whether it frees the shared part.
FIRST = {
    "backward": (lambda loss, net: loss.backward(), True),
    "autograd.backward": (lambda loss, net: torch.autograd.backward([loss]), True),
    "autograd.grad": (lambda loss, net: torch.autograd.grad(loss, net.start), True),
    "retained": (lambda loss, net: loss.backward(retain_graph=True), False),
    "create_graph": (lambda loss, net: torch.autograd.grad(loss, net.start, create_graph=True), False),
    "only for the head": (lambda loss, net: loss.backward(inputs=[net.head.weight]), False),
}


def raises_freed(loss):
    try:
        loss.backward()
    except RuntimeError as error:
        assert "a second time" in str(error)
        return True
    return False


def network():
    torch.manual_seed(0)
    net = layers(head=nn.Linear(3, 1))
    net.start = nn.Parameter(torch.randn(2, 3))
    return net


@pytest.mark.parametrize("first", FIRST)
@pytest.mark.parametrize("shared", SHARED)
def test_it_agrees_with_eager_pytorch(shared, first):
    net, (make, saves), (run, frees) = network(), SHARED[shared], FIRST[first]

    def step():
        hidden = make(net.start)
        run(net.head(hidden).square().mean(), net)
        return net.head(hidden).abs().mean()

    report = framework.diagnose(load_files({"step": to_bytes(framework.capture(net, step))}))
    assert raises_freed(step()) == (saves and frees)
    assert [each.code for each in report.findings] == ["freed-graph"] * (saves and frees), str(report)


def test_the_shared_tensor_is_blamed_and_both_calls_are_related(tmp_path, monkeypatch):
    from framework.tracing.script import capture_script

    monkeypatch.chdir(tmp_path)
    script = tmp_path / "train.py"
    script.write_text(
        "import torch\n"
        "G, D = torch.nn.Linear(2, 2), torch.nn.Linear(2, 1)\n"
        "for_g, for_d = torch.optim.Adam(G.parameters()), torch.optim.Adam(D.parameters())\n"
        "hidden = G(torch.randn(4, 2)).tanh()\n"
        "fake = hidden + 1\n"
        "D(fake).square().mean().backward()\n"
        "for_d.step()\n"
        "D(fake).abs().mean().backward()\n"
    )
    report = framework.diagnose(capture_script(str(script), step=2))
    (finding,) = report.findings
    assert (finding.code, finding.source.line, finding.fix) == ("freed-graph", 5, None)
    assert [each.line for each in finding.related] == [6, 8] and "detach()" in finding.help
    assert f"{script}:6: this call freed the graph" in str(report)
    (result,) = to_sarif(report, "train.py")["runs"][0]["results"]
    assert [each["physicalLocation"]["region"]["startLine"] for each in result["relatedLocations"]] == [6, 8]


@pytest.mark.parametrize("before_the_capture", [False, True])
def test_a_state_carried_without_detach_is_one_finding_that_a_toggle_clears(before_the_capture):
    torch.manual_seed(0)
    cell, x = nn.GRUCell(2, 3), torch.randn(4, 2)
    optimizer = torch.optim.SGD(cell.parameters(), 0.1)

    def first():
        state = cell(x)
        state.square().sum().backward()
        optimizer.step()
        return state

    carried = first() if before_the_capture else None
    program = framework.capture(
        cell, lambda: cell(x, first() if carried is None else carried).square().sum(), optimizer
    )
    (finding,) = framework.diagnose(program).findings
    assert finding.code == "freed-graph" and not finding.fix.loses
    set_flags(program, stop=finding.fix.stop)
    assert not framework.diagnose(program).findings
