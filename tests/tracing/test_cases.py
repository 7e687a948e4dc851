"""Each case gets its one finding or none, on the right line, and replays to eager PyTorch's own gradients."""

import pytest
import torch

import framework
from tests.tracing import faulty, healthy
from tests.tracing.case import assert_same_gradients, built, eager_gradients, replayed_gradients

CASES = faulty.CASES | healthy.CASES
RAISING = ("overwritten-variable", "missing-grad-maker")

pytestmark = [pytest.mark.filterwarnings("ignore"), pytest.mark.parametrize("name", CASES)]


def test_finding(name):
    case = built(CASES[name])
    report = framework.diagnose(framework.capture(case.model, case.step, case.optimizer))
    notes = ["frozen-parameter"] * (name in ("lora_merged_under_no_grad", "low_rank_adapter_with_dropout"))
    assert [each.code for each in report.diagnostics] == ([case.code] if case.code else []) + notes, str(report)
    for finding in report.findings:
        assert case.line in (None, finding.source and finding.source.line), str(report)
        for wanted in case.parameters:
            assert any(each == wanted or each.startswith(f"{wanted}.") for each in finding.parameters), str(report)
    if case.code not in RAISING:
        assert (report.numbers is not None) == case.replays, report.skipped


def test_saved_step_replays_as_eager_pytorch_runs(name, tmp_path):
    case = built(CASES[name])
    before = {key: tensor.clone() for key, tensor in case.model.state_dict().items()}
    framework.save(framework.capture(case.model, case.step, case.optimizer), tmp_path / "step.stopgrad")
    torch.testing.assert_close(dict(case.model.state_dict()), before, rtol=0, atol=0)
    assert all(parameter.grad is None for parameter in case.model.parameters())

    program = framework.load(tmp_path / "step.stopgrad")
    loss, wanted = eager_gradients(case.model, case.step)  # the capture left the random state for it
    assert (wanted is None) == (case.code in RAISING) or case.code == "loss-has-no-gradient"
    if not case.replays:
        with pytest.raises(framework.UnimplementedError, match="cannot be replayed"):
            replayed_gradients(program)
    elif case.code not in RAISING:
        wanted = {key: gradient for key, gradient in (wanted or {}).items() if key in before}
        got = assert_same_gradients(program, loss, wanted)
        assert got.keys() & before.keys() == wanted.keys()
