import pytest
import torch

import framework
from framework.diagnostics.rule import rules
from framework.diagnostics.run_judge import ORDER
from tests.watching import broken, healthy
from tests.watching.checks import check_broken, check_healthy


@pytest.mark.parametrize("case", broken.CASES, ids=lambda case: case.__name__)
def test_a_fault_is_one_finding_at_its_line(case, tmp_path):
    check_broken(case, tmp_path / "run.stopgrad")


@pytest.mark.parametrize("case", healthy.CASES, ids=lambda case: case.__name__)
def test_a_correct_run_is_quiet_and_unchanged(case):
    check_healthy(case)


def test_every_code_that_a_script_can_have_is_judged_and_has_a_case():
    assert {*ORDER} == rules().keys() - {"invalid-argument", "not-found", "unknown-op"}
    assert {case.expected[0] for case in broken.CASES} == {*ORDER} - {"replicas-differ"}  # that takes two processes


def test_an_update_that_makes_a_new_tensor_is_listed_as_not_checked():
    with framework.watch() as watched:
        w = torch.ones(3, requires_grad=True)
        for _ in range(40):
            loss = w.square().sum()
            loss.backward()
            w = (w - 0.1 * w.grad).detach().requires_grad_()
    assert not watched.report.diagnostics and "Watched 40 steps" in str(watched.report)
    assert str(watched.report).endswith("not checked: some updates.")


def test_a_default_device_begins_and_ends_where_the_script_says():
    def train():
        torch.ones(1, device="cpu", requires_grad=True).backward()

    with framework.watch():
        with torch.device("meta"):
            train()
            assert torch.ones(1).is_meta
        assert torch.ones(1).is_cpu
        torch.set_default_device("meta")
        train()
        torch.set_default_device(None)
        assert torch.ones(1).is_cpu
    assert not torch.overrides.has_torch_function((torch.ones(1),))
