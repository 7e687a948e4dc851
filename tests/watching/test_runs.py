import pytest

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
