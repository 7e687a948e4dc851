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
from framework.formats.run_graph import run_program
from framework.measure.watched import RankRun, WatchedRun
from framework.probe.records import ABSENT, FROZEN, Update, Weight
from framework.teaching.lessons import lessons
from framework.timeline.modules import MOST_ROWS, module_rows
from framework.timeline.series import Series
from framework.view import render
from framework.view.viewer import Viewer
from framework.workbench import Workbench, watched
from tests.timeline.runs import (
    accumulating,
    clearing,
    four_fates,
    gan,
    many_forwards,
    modules,
    three_optimizers,
    timeline_of,
    unstepped,
    watched_bench,
)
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


@pytest.mark.parametrize(
    ("layers", "first", "last", "count"),
    [
        (1, "q_proj.lora_A", "v_proj.lora_B", 4),
        (2, "layers.0…q_proj.lora_A", "layers.1…v_proj.lora_B", 8),
        (4, "layers.0.self_attn.q_proj", "layers.3.self_attn.v_proj", 8),
        (6, "layers.0", "layers.5", 6),
        (12, "layers.0 … layers.1", "layers.10 … layers.11", 6),
    ],
)
def test_like_modules_are_divided_to_one_depth(layers, first, last, count):
    adapters = [f"self_attn.{part}_proj.lora_{half}.default.weight" for part in "qv" for half in "AB"]
    rows = module_rows(made_up([f"base.model.layers.{n}.{each}" for n in range(layers) for each in adapters], 2))
    assert (rows[0].label, rows[-1].label, len(rows)) == (first, last, count)
    assert len({len(row.weights) for row in rows}) == 1


def test_two_stacks_share_the_rows_and_their_long_names_stay_apart():
    model = nn.Transformer(4, 2, dim_feedforward=4, batch_first=True)
    rows = module_rows(made_up([name for name, _ in model.named_parameters()], 2))
    parts = ("layers.0–1", "layers.2–3", "layers.4–5", "norm")
    assert [row.label for row in rows] == [f"{stack}.{part}" for stack in ("encoder", "decoder") for part in parts]
    assert rows[0].title == "encoder.layers.0 … layers.1"


def test_the_strip_has_the_calls_in_their_order():
    assert calls(timeline_of(accumulating)) == [["zero_grad", "forward", "backward ×2", "clip", "step"]]
    assert re.search("repeat.*forward.*backward.*×2", timeline_of(accumulating).strip())
    assert calls(watched.timeline(sample("run_missing_zero_grad"))) == [
        ["no zero_grad", "forward", "backward", "clip", "step"]
    ]


def test_each_of_a_gans_optimizers_has_its_calls_and_its_graph():
    bench = watched_bench(gan)
    assert sorted(calls(watched.timeline(bench))) == [
        ["forward maker", "zero_grad", "forward critic", "backward", "step"],
        ["zero_grad", "forward critic", "backward", "step"],
    ]
    for step, op in ((9, "torch.square"), (10, "torch.tanh")):
        watched.go_to_step(bench, step)
        assert op in {each.type for each in bench.program.all_ops()}


def test_the_strip_has_every_forward_pass():
    assert calls(timeline_of(many_forwards)) == [
        ["forward stem", "forward tower ×2", "zero_grad", "forward cell ×5 and out ×5", "backward", "step"]
    ]


def test_a_backward_call_that_raises_has_its_forward_passes(tmp_path):
    model = modules("first", "second")
    with pytest.raises(RuntimeError), watch(tmp_path / "run"):
        hidden = model.first(torch.ones(2)).exp()
        model.second(hidden.add_(1)).sum().backward()
    timeline = watched.timeline(Workbench(load(tmp_path / "run"), "run"))
    assert re.fullmatch(r"forward \S*first, forward \S*second, backward raises", ", ".join(*calls(timeline)))


def texts(timeline):
    return [*ElementTree.fromstring(timeline.picture().svg()).itertext()]


@pytest.mark.parametrize("forgetful", [[0], [1], [0, 1]])
def test_only_the_ranks_that_have_a_finding_are_marked(forgetful):
    ranks = [timeline_of(clearing, rank not in forgetful).run.ranks[0] for rank in range(2)]
    for number, rank in enumerate(ranks):
        rank.tables.header.rank, rank.tables.header.ranks, rank.tables.snapshots = number, 2, []
    bench = Workbench(run_program(WatchedRun(ranks)), "run")
    marked = [heading for heading, step in watched.timeline(bench).calls if any(each.is_blamed for each in step.calls)]
    assert marked == [f"Calls of step 2, {'ranks 0, 1' if forgetful[1:] else f'rank {forgetful[0]}'}"]
    for rank in range(2):
        watched.go_to_step(bench, 2, rank)
        mark = "gradient-not-cleared" + f" on rank {1 - rank}" * (rank not in forgetful)
        assert {mark, f"rank {rank}'s loss"} <= {*texts(watched.timeline(bench))}


def test_each_optimizers_curve_has_a_name_of_its_own():
    said = {*texts(timeline_of(three_optimizers))}
    line = three_optimizers.__code__.co_firstlineno
    assert {"head (Adam)", f"SGD of line {line + 2}", f"SGD of line {line + 3}"} <= said
    assert "rate: the highest of each optimizer's parameter groups" in said


@pytest.mark.parametrize(("count", "steps_at_the_end"), [(20, False), (300, False), (20, True)])
def test_a_run_that_does_not_step_is_drawn_by_backward_call(count, steps_at_the_end):
    bench = watched_bench(unstepped, count, steps_at_the_end)
    series = Series(bench.program.run.ranks[0])
    assert series.last_step == count and "backward call" in texts(watched.timeline(bench))
    assert series.cells("gradient", count, count)[0] == pytest.approx(range(1, count + 1))
    for place in (7, 8, count, 1):
        watched.go_to_place(bench, place)
        assert watched.timeline(bench).place == place
    watched.go_to_place(bench, 13)
    assert "13" in texts(watched.timeline(bench))


def test_a_nan_among_unstepped_calls_is_marked_at_its_call():
    bench = watched_bench(unstepped, 20, False, 12)
    watched.go_to_finding(bench, [each.code for each in bench.report.diagnostics].index("nan-gradient"))
    assert watched.timeline(bench).place == 12


def test_a_run_that_never_steps_parts_from_its_mended_self_in_the_update():
    broken, mended = timeline_of(clearing, True, False), timeline_of(clearing, True)
    parting = replace(broken, other=("mended", mended.run)).comparison()[-1]
    assert parting.startswith("They part at backward call 1: with the same loss") and "update size" in parting


def test_one_step_on_goes_to_the_next_that_a_thinned_run_has():
    bench = watched_bench(four_fates)
    history = bench.program.run.ranks[0].history
    history.updates = [each for each in history.updates if each.update.step not in (5, 6, 7)]
    bench = Workbench(run_program(WatchedRun(bench.program.run.ranks)), "run")
    for place, step in ((4, 4), (5, 8), (7, 4)):
        watched.go_to_place(bench, place)
        assert bench.version.moment.step == step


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
