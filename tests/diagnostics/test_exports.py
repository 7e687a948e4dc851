"""Small models saved with paddle.jit.save, each with something that real exports have.

tagger: an LSTM's unsaved dropout state, dropout without its Mask output, and two outputs. loop: a Python loop that
fills a list, and a conditional. detector: ends in NMS. segmenter: ends in argmax.
"""

from pathlib import Path

import pytest

import framework
from framework.runtime.random_values import fill_random


@pytest.mark.parametrize("folder", sorted((Path(__file__).parents[1] / "data/exports").iterdir()), ids=lambda p: p.name)
def test_an_export_opens_with_its_weights_runs_backward_and_raises_no_alarm(folder):
    program = framework.load(folder)
    assert all(var.name in program.values for var in program.all_parameters())
    fill_random(program)
    report = framework.diagnose(program)
    assert not report.diagnostics and not report.skipped
    norms = [state.norm for state in report.parameters.values() if state.gradient]
    assert len(norms) >= 2 and max(norms) > 0
