import numpy as np
import pytest

import framework
from framework.diagnostics.flags import set_flags
from tests.core.building import parameter_gradients, run
from tests.diagnostics.random_graphs import twins

SEEDS = range(300)
NO_GRADIENT = {"gradient-blocked", "non-differentiable", "unused-parameter", "loss-has-no-gradient"}


def reached(report):
    return {name for name, state in report.parameters.items() if state.gradient}


@pytest.mark.parametrize("seed", SEEDS)
def test_gradients_are_torchs(seed):
    case = twins(seed)
    ours = parameter_gradients(case.program)
    assert set(ours) == {name for name, gradient in case.gradients.items() if gradient is not None}
    for name, gradient in ours.items():
        np.testing.assert_allclose(gradient, case.gradients[name], rtol=1e-8, atol=1e-10)
    assert run(case.program, "loss")[0] == pytest.approx(case.torch_loss.item())


@pytest.mark.parametrize("seed", SEEDS)
def test_the_parameters_reported_are_those_that_torch_leaves_without_a_gradient(seed):
    case = twins(seed, stops=0.2)
    before = str(case.program), [var.stop_gradient for var in case.program.list_vars()], list(case.program.values)
    report = framework.diagnose(case.program)
    named = [name for each in report.findings if each.code in NO_GRADIENT for name in each.parameters]
    assert sorted(named) == sorted(name for name, gradient in case.gradients.items() if gradient is None)
    for name in (name for each in report.findings if each.code == "zero-gradient" for name in each.parameters):
        assert not case.gradients[name].any()
    assert (str(case.program), [v.stop_gradient for v in case.program.list_vars()], list(case.program.values)) == before


def test_each_repair_clears_its_finding_and_does_what_it_says():
    tried = 0
    for seed in SEEDS:
        program = twins(seed, stops=0.2).program
        program.without_grad_maker = {"sigmoid"} if seed % 3 == 0 else set()
        report = framework.diagnose(program)
        for finding in (each for each in report.findings if each.fix):
            fix, by_hand, by_toggle = finding.fix, program.clone(), program.clone()
            for name in fix.stop + fix.unstop:
                by_hand.var(name).stop_gradient = name in fix.stop
            set_flags(by_toggle, *((fix.origins, []) if fix.stop else ([], fix.origins)))
            assert [v.stop_gradient for v in by_hand.list_vars()] == [v.stop_gradient for v in by_toggle.list_vars()]
            after = framework.diagnose(by_hand)
            assert (finding.code, finding.op) not in [(each.code, each.op) for each in after.findings], seed
            had, has = (
                {n for n, s in r.parameters.items() if s.gradient or s.state == "error"} for r in (report, after)
            )
            assert (set(fix.gains), set(fix.loses)) == (has - had, had - has), seed
            tried += 1
    assert tried > 150


@pytest.mark.parametrize("seed", range(100))
def test_why_gives_a_path_or_cuts_that_block_every_path(seed):
    case = twins(seed, stops=0.2, cuts=0)
    for name, gradient in case.gradients.items():
        answer = framework.why(case.program, name)
        assert answer.gradient == (gradient is not None)
        if answer.path:
            assert (answer.path[0].var, answer.path[-1].var) == (name, "loss")
            only_those = case.program.clone()
            for var in only_those.list_vars():
                var.stop_gradient = var.name in {hop.var for hop in answer.cuts}
            assert (name in reached(framework.diagnose(only_those))) == answer.gradient
