"""The run's file: its bounds, its version, and what a damaged one does."""

import json
import random
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import framework
from framework.formats import load_files, run_file
from framework.measure.watched import RankRun
from framework.probe.records import FirstNan, Update, Weight
from tests.watching import broken
from tests.watching.checks import run

VERSION_1 = Path(__file__).parents[1] / "data/formats/run_version_1.stopgrad"


def test_a_hundred_thousand_steps_of_300_weights_stay_small_and_exact():
    rank, numbers = RankRun(), np.random.default_rng(0).random((500, 300), np.float32) + 1
    rank.take("layouts", 0, [*range(300)])
    for number in range(300):
        rank.take("weights", number, Weight(f"w{number}", [2], "float32", 2, 1))
    for first in range(1, 100_001, 500):
        updates = [Update(step, 0, 0, None, 1 / step, 0.1) for step in range(first, first + 500)]
        if first == 30_001:
            rank.take("nans", None, FirstNan(30_123, "loss", "unknown"))
        rank.take("updates", 0, (updates, numbers, numbers, numbers < 0))
    content = run_file.pack(run_file.rank_members(rank))
    history = run_file.read_run(run_file.unpack(content)).ranks[0].history
    steps = sorted(each.update.step for each in history.updates)
    assert len(content) < 12e6 and max(np.diff(steps)) <= 64
    assert {*range(1, 101), *range(30_103, 30_144), *range(99_901, 100_001)} <= {*steps}
    assert (history.tally(299).nonzero, history.tally(299).last_gradient) == (100_000, 100_000)


def test_a_file_of_version_1_opens():
    report = framework.diagnose(framework.load(VERSION_1))
    assert [(each.code, each.step, each.source.line) for each in report.findings] == [("gradient-not-cleared", 2, 16)]


def test_a_later_version_is_refused_by_name(monkeypatch):
    members = run_file.unpack(VERSION_1.read_bytes())
    monkeypatch.setattr(run_file, "VERSION", 2)
    content = run_file.pack(members)
    monkeypatch.undo()
    with pytest.raises(framework.FormatError, match="version 2 .* Upgrade"):
        load_files({"run": content})


def places(data):
    for key, held in data.items() if isinstance(data, dict) else enumerate(data[:3]):
        yield data, key
        if isinstance(held, dict | list):
            yield from places(held)


@pytest.mark.parametrize("case", [broken.through_numpy, broken.late_log_of_zero, broken.no_zero_grad])
def test_a_damaged_run_is_judged_or_refused(case, tmp_path):
    with framework.watch(tmp_path / "run"):
        run(case, "cpu")
    members, chance, refused = run_file.unpack((tmp_path / "run").read_bytes()), random.Random(0), 0
    json.loads(members["rank-0.json"], parse_constant=pytest.fail)
    for _ in range(150):
        data = json.loads(members["rank-0.json"])
        holder, key = chance.choice([*places(data)])
        holder[key] = chance.choice([None, -1, 0, 10**6, "x", [], {}, "NaN"])
        try:
            str(
                framework.diagnose(
                    load_files({"run": run_file.pack(members | {"rank-0.json": json.dumps(data).encode()})})
                )
            )
        except framework.FormatError:
            refused += 1
    assert 0 < refused < 150


def test_watching_leaves_torch_as_it_was_and_keeps_no_model_alive(tmp_path):
    owners = torch.Tensor, torch.autograd, nn.Module, torch.optim.Optimizer, torch.amp.GradScaler
    before = [dict(vars(each)) for each in owners], torch.compile
    with framework.watch(tmp_path / "run") as watched:
        model = nn.Linear(2, 1)
        model(torch.ones(2)).backward()
        weight = torch.utils.weak.TensorWeakRef(model.weight)
        del model
        assert weight() is None
        with pytest.raises(framework.InvalidArgumentError, match="already"), framework.watch():
            pass
    assert ([dict(vars(each)) for each in owners], torch.compile) == before
    assert not torch.overrides.has_torch_function((torch.ones(1),))
    assert "not checked: the loop" in str(watched.report).splitlines()[-1]
    assert zipfile.ZipFile(tmp_path / "run").namelist()[0] == "stopgrad-run.json"


def test_a_block_that_trains_nothing_is_no_all_clear():
    with framework.watch() as watched:
        pass
    assert "not checked: training" in str(watched.report).splitlines()[-1]
    assert "no backward call" in watched.report._repr_html_()
