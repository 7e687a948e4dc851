"""Undo, edits, and toggles that follow their statement."""

import numpy as np
import pytest
from panels import opening, saving

from framework import diagnose
from framework.formats import load_files
from framework.formats.text import read_text
from framework.teaching.notes import Notes, split_notes, with_notes
from framework.workbench import Workbench, edit, editing, open_text, train
from tests.app.test_workbench import codes, npz, opened, settled

TOP = "h = data(value=[[1.0]])\nW = parameter(value=[[2.0]])\n"
STEP, END = "h = h @ W\n", "loss = mean(tanh(h))\n"
THREE = TOP + 3 * STEP + END


def stopped(text, *names):
    bench = open_text(text)
    for name in names:
        bench.toggle(name)
    return bench


def reopened(bench):
    return Workbench(load_files({"saved": saving.saved_form(bench)}), "saved")


def test_undo_goes_back_one_step_of_any_kind_and_redo_forward():
    bench, seen = opened("dead_term"), []
    for step in (
        lambda: bench.toggle("penalty"),
        lambda: bench.toggle("x"),
        lambda: bench.assume_no_grad_maker(["square"]),
        lambda: bench.choose_loss("fit"),
        lambda: edit(bench, bench.typed.replace("1.0))", "2.0))")),
        lambda: bench.give_values({"w": np.zeros((2, 1), "float32")}),
        bench.reset,
    ):
        seen.append(settled(bench).report)
        step()
    last = settled(bench).report
    for report in reversed(seen):
        bench.undo()
        assert settled(bench).report == report
    assert not bench.history
    for _ in seen:
        bench.redo()
    assert settled(bench).report == last


@pytest.mark.parametrize(
    ("before", "edited", "caret", "after"),
    [
        ("h#3", "# note\n" + THREE, None, "h#3"),
        ("h#3", TOP + "h = h * 2.0\n" + 3 * STEP + END, None, "h#4"),
        ("h#3", TOP + 4 * STEP + END, len(TOP + STEP), "h#4"),
        ("h#3", TOP + 4 * STEP + END, len(TOP + 3 * STEP), "h#3"),
        ("h#3", TOP + 2 * STEP + END, len(TOP), "h#2"),
        ("h#3", TOP + STEP + "h = relu(h @ W)\n" + STEP + END, None, "h#3"),
        ("tanh.3", TOP + "h = -h\n" + 3 * STEP + END, None, "tanh.4"),
        ("W", THREE.replace("W", "V"), None, "V"),
    ],
)
def test_a_toggle_follows_its_statement(before, edited, caret, after):
    bench = stopped(THREE, before)
    edit(bench, edited, caret)
    assert bench.program.toggles() == {after: True}


def test_a_toggle_in_a_loop_stays_in_its_pass():
    bench = stopped(f"{TOP}for i in repeat(3):\n    {STEP}{END}", "h#3")
    edit(bench, bench.typed.replace("for", "h = -h\nfor"))
    assert bench.flags() == {"h#4": True}


def test_a_toggle_waits_while_its_line_is_away():
    bench = stopped(THREE, "h#3")
    edit(bench, TOP + 2 * STEP + END, len(TOP + STEP))
    assert bench.flags() == {}
    edit(bench, THREE, len(TOP + 2 * STEP))
    assert bench.flags() == {"h#3": True} and not bench.version.waiting


def test_typing_is_one_step_but_a_large_cut_is_its_own():
    bench = open_text(THREE)
    for text in (THREE + "a", THREE + "a =", THREE + "a = h", ""):
        edit(bench, text)
    bench.undo()
    assert bench.typed == THREE + "a = h"
    bench.undo()
    assert bench.typed == THREE


def test_a_flag_written_in_a_saved_forms_text_wins_over_its_toggle():
    bench = reopened(stopped(THREE, "h#4"))
    assert bench.flags() == {"h#4": True}
    edit(bench, THREE.replace(END, "h.stop_gradient = False\n" + END))
    assert bench.flags() == {} and codes(settled(bench)) == []


def test_a_saved_form_of_the_first_release_shows_its_flags_as_toggles():
    program = read_text(THREE, "a.sg")
    program.var("h#2").stop_gradient = True  # that release marked no toggle in the file
    bench = reopened(Workbench(program, "a.sg"))
    assert bench.flags() == {"h#2": True}
    bench.reset()
    assert not bench.program.var("h#2").stop_gradient


def test_the_downloaded_text_has_the_toggles():
    bench = stopped(THREE, "h", "h#3", "W", "tanh.3")
    again = read_text(editing.text_with_toggles(bench), "a.sg")
    flags = [var.stop_gradient for var in bench.program.list_vars()]
    assert [var.stop_gradient for var in again.list_vars()] == flags
    editing.write_toggles(bench)
    assert bench.flags() == {} and [var.stop_gradient for var in bench.program.list_vars()] == flags


def test_a_reopened_what_if_is_the_visitors_and_can_be_taken_back():
    bench = opened("paddle2_dequantize")
    bench.toggle("head")
    bench.assume_no_grad_maker(["mean"])
    again = reopened(bench)
    assert "you stopped 'head'; you took away the grad maker of 'mean'" in again.report.notes[0]
    again.reset()
    assert again.report.diagnostics == opened("paddle2_dequantize").report.diagnostics


def test_the_right_feed_replaces_a_wrong_one():
    bench = Workbench(
        load_files({"a.sg": b"x = data(shape=[2])\nloss = mean(x * parameter(value=[2.0, 2.0]))"}), "a.sg"
    )
    opening.open_files(bench, {"wrong.npz": npz(x=np.ones(5, "float32"))})
    assert codes(settled(bench)) == ["invalid-argument"]
    opening.open_files(bench, {"right.npz": npz(x=np.ones(2, "float32"))})
    assert settled(bench).report.numbers.loss == 2


def test_train_sets_the_harmful_stop_beside_its_cure():
    bench = opened("harmful_stop")
    bench.toggle("restored")
    train(bench, 40, 0.1)
    settled(bench).undo()
    edit(bench, bench.typed.replace("dequantize(hidden)", "hidden + stop_gradient(dequantize(hidden) - hidden)"))
    train(settled(bench), 40, 0.1)
    cure, unmended, harm = settled(bench).now.curves
    assert (unmended.name, harm.changes) == ("before the last edit", "'restored' stopped")
    assert cure.changes.startswith("restored = hidden + ") and "GradOpMaker" in unmended.losses
    assert cure.losses[0] == harm.losses[0] and cure.losses[-1] < harm.losses[-1]


@pytest.mark.parametrize("answer", ["One line.", "Two\nparagraphs.", "Look:\nAnswer: no\n# Title: x", ""])
def test_notes_come_back_from_the_text_and_the_saved_form(answer):
    notes = Notes("A title", "", answer, "Train", 1e-05)
    assert split_notes(with_notes(THREE, notes)) == (THREE, notes)
    bench = reopened(open_text(with_notes(THREE, notes)))
    assert (bench.typed, bench.version.notes) == (THREE, notes)
    assert diagnose(bench.program).findings == []


def test_a_title_above_the_code_is_only_a_comment():
    assert split_notes("# Title: mine\n" + THREE)[1] is None


def test_one_toggle_clears_a_whole_no_grad_block():
    text = (
        "w = torch.ones(2, requires_grad=True)\nwith torch.no_grad():\n    a = w * 2\n    b = a.tanh()\nloss = b.sum()"
    )
    bench = stopped(text, "a")
    assert bench.flags() == {"a": False, "b": False} and codes(settled(bench)) == []
    assert diagnose(read_text(editing.text_with_toggles(bench), "a.sg")).findings == []


def test_typing_in_another_tab_is_a_step_of_its_own():
    bench = open_text(THREE)
    edit(bench, THREE + "# one", typist="first tab")
    edit(bench, THREE + "# two", typist="second tab")
    bench.undo()
    assert bench.typed == THREE + "# one"
