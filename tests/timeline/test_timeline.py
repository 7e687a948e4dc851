import json
import math
import random
import re
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest
import torch
from torch import nn

from framework import FormatError, diagnose, load, watch
from framework.cli import main
from framework.formats import load_files, run_file
from framework.formats.files import File
from framework.measure.watched import RankRun
from framework.probe.records import ABSENT, FROZEN, Update, Weight
from framework.teaching.lessons import lessons
from framework.timeline.modules import MOST_ROWS, module_rows
from framework.timeline.series import Series
from framework.view import render
from framework.view.viewer import Viewer
from framework.workbench import Workbench, watched
from tests.timeline.runs import accumulating, four_fates, gan, timeline_of, watched_bench
from tests.watching.test_file import places


def sample(name):
    return Workbench.of_lesson(lessons()[name])


def made_up(names, steps, gradient=lambda step: 1.0):
    rank = RankRun()
    rank.tables.weights = {number: Weight(name, [1], "float32", 1, 0, True) for number, name in enumerate(names)}
    rank.tables.layouts[0] = [*rank.tables.weights]
    for first in range(1, steps + 1, 1000):
        batch = range(first, min(first + 1000, steps + 1))
        rows = np.array([[gradient(step)] * len(names) for step in batch], np.float32)
        rank.take("updates", 0, ([Update(step, 0, 0, None, 1.0, 0.1) for step in batch], rows, rows, rows < 0))
    return rank


def calls(timeline):
    return [[each.name + f" ×{each.times}" * (each.times > 1) for each in step.calls] for _, step in timeline.calls]


def test_the_heat_map_tells_none_zero_nan_and_frozen_apart():
    timeline = timeline_of(four_fates)
    series = Series(timeline.run.ranks[0])
    cells = dict(zip((row.label for row in series.rows), series.cells("gradient", 12, 12).tolist(), strict=True))
    assert (cells["cut"], cells["flat"][:9], cells["2 frozen weights"]) == ([ABSENT] * 12, [0] * 9, [FROZEN] * 12)
    assert [math.isnan(each) for each in cells["head"]] == [False] * 8 + [True] * 4
    picture = ElementTree.fromstring(timeline.picture().svg())
    fills = {each.get("fill") for each in picture.iter() if each.get("class") == "cells"}
    assert {f"url(#gradient-{name})" for name in ("absent", "zero", "nan", "frozen")} < fills


def test_a_rows_numbers_are_torchs_own():
    seen = []

    def train():
        model = nn.Sequential(nn.Linear(2, 2))
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        for _ in range(3):
            optimizer.zero_grad()
            model(torch.ones(2)).square().sum().backward()
            seen.append(float(nn.utils.get_total_norm([each.grad for each in model.parameters()])))
            optimizer.step()

    assert Series(timeline_of(train).run.ranks[0]).cells("gradient", 3, 3)[0] == pytest.approx(seen)


def test_a_thinned_run_has_no_holes_and_one_nan_is_not_averaged_away():
    series = Series(made_up(["w"], 100_000, lambda step: math.nan if step == 99_950 else 1.0))
    (cells,) = series.cells("gradient", 160, series.last_step)
    assert series.last_step == 100_000 and (cells[:-1] == 1).all() and math.isnan(cells[-1])


def test_rows_follow_the_modules_and_like_siblings_share_one():
    layers = [f"model.h.{n}.{part}.weight" for n in range(32) for part in ("attn", "mlp")]
    rows = module_rows(made_up(["model.wte.weight", *layers, "model.ln_f.weight"], 2))
    assert len(rows) == MOST_ROWS and [each for row in rows for each in row.weights] == [*range(66)]
    assert [row.label for row in (*rows[:3], rows[-1])] == ["wte", "h.0 … h.3", "h.4 … h.7", "ln_f"]


def test_the_strip_has_the_calls_in_their_order():
    assert calls(timeline_of(accumulating)) == [["zero_grad", "forward", "backward ×2", "clip", "step"]]
    assert re.search("repeat.*forward.*backward.*×2", timeline_of(accumulating).strip())
    assert calls(watched.timeline(sample("run_missing_zero_grad"))) == [
        ["no zero_grad", "forward", "backward", "clip", "step"]
    ]


def test_each_of_a_gans_optimizers_has_its_calls_and_its_graph():
    bench = watched_bench(gan)
    assert sorted(calls(watched.timeline(bench))) == [
        ["forward", "zero_grad", "backward", "step"],
        ["zero_grad", "forward", "backward", "step"],
    ]
    for step, op in ((9, "torch.square"), (10, "torch.tanh")):
        watched.go_to_step(bench, step)
        assert op in {each.type for each in bench.program.all_ops()}


def test_a_step_that_was_not_traced_shows_only_what_was_measured_in_it():
    bench = watched_bench(four_fates)
    watched.go_to_step(bench, 1)
    assert "loss" in bench.report.numbers.gradients and bench.is_untouched
    watched.go_to_step(bench, 7)
    assert {*bench.report.numbers.gradients} == {"flat.weight", "flat.bias", "head.weight", "head.bias"}
    assert watched.timeline(bench).about_graph() == "The graph of step 1, with the gradients that step 7 applied."


def test_a_traced_steps_numbers_are_read_once():
    bench = watched_bench(four_fates)
    watched.go_to_step(bench, 1)
    numbers = bench.report.numbers
    watched.go_to_step(bench, 7)
    watched.go_to_step(bench, 1)
    assert bench.report.numbers is numbers


def test_toggles_stay_on_a_like_graph_and_can_be_had_back_from_another():
    bench = watched_bench(gan)
    bench.toggle("detach_0")
    watched.go_to_step(bench, 5)
    assert bench.flags() == {"detach_0": False}
    watched.go_to_step(bench, 6)
    assert bench.flags() == {} and "stayed behind" in bench.action
    bench.undo()
    assert (bench.version.moment.step, bench.program.toggles()) == (5, {"detach_0": False})


def test_two_runs_part_at_the_step_and_the_module_that_was_changed():
    plain, changed = timeline_of(accumulating), timeline_of(accumulating, 5)
    _, parting = replace(changed, other=("plain", plain.run)).comparison()
    assert parting.startswith(
        "They part at step 5: with the same loss, in 'first', where the gradient norm of 'first.weight'"
    )
    assert "other module" not in parting
    assert (
        "agree in every measured step" in replace(plain, other=("again", timeline_of(accumulating).run)).comparison()[1]
    )


def test_the_samples_say_what_their_answers_say():
    broken, mended = sample("run_missing_zero_grad"), sample("run_with_zero_grad")
    came, parting = watched.timeline(broken, mended).comparison()
    assert came == "Only in this run: gradient-not-cleared from step 2." and "at step 2" in parting
    assert sample("run_late_nan").version.moment.step == 382
    for name in ("run_late_nan", "run_missing_zero_grad", "run_with_zero_grad"):
        tables = sample(name).program.run.ranks[0].tables
        assert tables.sources == {"train.py": (lessons()[name].path / "train.py").read_text()}
        assert not any(
            line.file.startswith("/") for site in tables.sites.values() for line in [*site.lines, site.library] if line
        )


def test_following_a_run_keeps_the_step_the_finding_and_the_graph():
    bench = watched_bench(four_fates, 8)
    watched.go_to_finding(bench, 0)
    graph, code = bench.graph, bench.report.diagnostics[0].code
    watched.follow(bench, watched_bench(four_fates, 12).program)
    assert bench.report.diagnostics[0].code == "nan-gradient" and bench.graph is graph
    assert bench.report.diagnostics[bench.view.finding].code == code


def test_a_damaged_run_is_drawn_or_refused():
    members = run_file.unpack((lessons()["run_late_nan"].path / "run.stopgrad").read_bytes())
    chance, drawn = random.Random(0), 0
    for _ in range(60):
        data = json.loads(members["rank-0.json"])
        holder, key = chance.choice(
            [*places(chance.choice([data["updates"][:3], *(each for each in data["tables"].values() if each)]))]
        )
        holder[key] = chance.choice([None, -1, 0, 10**6, "x", [], {}, "NaN"])
        try:
            bench = Workbench(
                load_files({"run": run_file.pack(members | {"rank-0.json": json.dumps(data).encode()})}), "run"
            )
            watched.go_to_step(bench, 2)
            ElementTree.fromstring(watched.timeline(bench).picture().svg())
            drawn += bool(watched.source_view(bench, watched.timeline(bench)) and watched.timeline(bench).strip())
        except FormatError:
            pass
    assert 10 < drawn < 60


def test_draw_and_the_notebook_give_the_timeline(tmp_path):
    folder = lessons()["run_missing_zero_grad"].path
    for name in ("run.svg", "run.html"):
        assert main(["draw", str(folder / "run.stopgrad"), "-o", str(tmp_path / name)]) == 0
    texts = [*ElementTree.parse(tmp_path / "run.svg").getroot().itertext()]
    assert "learning rate" in texts and "Calls of step 2: no zero_grad, forward, backward, clip, step" in texts
    for page in ((tmp_path / "run.html").read_text(), diagnose(load(folder))._repr_html_()):
        assert all(words in page for words in ("gradient norm, ", "update size, ", "no zero_grad"))


def by_hand_until_it_raises():
    weight = torch.ones(2, requires_grad=True)
    for step in range(6):
        (weight * torch.ones(2 + step // 5)).square().sum().backward()
        with torch.no_grad():
            weight -= 0.1 * weight.grad
        weight.grad = None


def test_a_loop_by_hand_begins_with_its_forward_pass_and_a_crash_is_marked(tmp_path):
    with pytest.raises(RuntimeError), watch(tmp_path / "run"):
        by_hand_until_it_raises()
    bench = Workbench(load(tmp_path / "run"), "run")
    assert calls(watched.timeline(bench))[0][:2] == ["forward", "backward"]
    assert "RuntimeError ends the run" in watched.timeline(bench).picture().svg()
    assert watched.source_view(bench, watched.timeline(bench))["places"][0]["label"] == "raised RuntimeError"


def test_a_tiny_bias_does_not_stand_for_its_modules_update():
    rank = made_up(["head.weight", "head.bias"], 1)
    rank.tables.weights[0].size = 1000
    rank.history.updates[0].change[:] = 0.01, 50
    assert Series(rank).at("update", 1) == pytest.approx([0.01], rel=0.02)


def test_a_drawn_run_is_at_its_finding_and_no_op_is_blamed_for_the_loop():
    assert "that step 382 applied" in render(diagnose(lessons()["run_late_nan"].program()), "svg")
    viewer = Viewer(sample("run_missing_zero_grad").diagnosis)
    assert viewer.report.findings and viewer.flows.findings(viewer.outline.root) == []


def test_a_run_that_is_replaced_while_it_is_opened_is_read_whole(tmp_path):
    (path := tmp_path / "run").write_bytes(b"a" * 2000)
    file = File.on_disk(path, "run")
    path.write_bytes(b"b" * 3000)
    assert file.content == b"b" * 3000
