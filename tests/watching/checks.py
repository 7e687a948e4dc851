"""What every case must satisfy, on whichever device."""

import contextlib
import inspect
import re
import warnings

import pytest
import torch

import framework


def run(case, device):
    torch.manual_seed(0)
    with warnings.catch_warnings(), torch.device(device) if device != "cpu" else contextlib.nullcontext():
        warnings.simplefilter("ignore")
        return case()


def check_broken(case, path, device="cpu"):
    code, says, step, raises, severity = case.expected
    with pytest.raises(RuntimeError) if raises else contextlib.nullcontext(), framework.watch(path) as watched:
        run(case, device)
    report = watched.report
    found = report.diagnostics if severity == "note" else report.findings
    assert [each.code for each in found] == [code], str(report)
    (finding,) = found
    assert re.search(says, " ".join([finding.message, finding.detail, finding.help])), str(report)
    assert finding.step == (step or finding.step) and finding.step >= 1 and len(finding.related) <= 4
    lines, first = inspect.getsourcelines(case)
    marked = {first + number for number, line in enumerate(lines) if line.endswith("# here\n")}
    places = {each.line for each in (finding.source, *finding.related) if each.file == inspect.getfile(case)}
    assert marked <= places, str(report)
    assert "stopgrad itself" not in str(report) and "--unstop" not in str(report)
    assert framework.diagnose(framework.load(path)) == report


def check_healthy(case, device="cpu"):
    plain = run(case, device), torch.rand(1)
    with framework.watch() as watched:
        model = run(case, device)
    assert not watched.report.findings and not watched.report.skipped, str(watched.report)
    assert any(state.gradient for state in watched.report.parameters.values())
    for one, other in zip(
        [*plain[0].state_dict().values(), plain[1]], [*model.state_dict().values(), torch.rand(1)], strict=True
    ):
        assert torch.equal(one, other)
