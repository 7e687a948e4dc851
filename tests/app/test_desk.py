"""What the server and the browser keep of a visitor's programs, and for how long."""

import json
import random
from pathlib import Path
from urllib.parse import parse_qs

import numpy as np
import pytest

from framework import EnforceNotMet, ResourceExhaustedError
from framework.formats import load
from framework.teaching.lessons import lessons
from framework.workbench import Desk, Visitors, Workbench, edit, editing, links, open_text, train
from framework.workbench.packing import pack, unpack
from tests.app.test_versions import THREE, stopped

KEPT = Path(__file__).parents[1] / "data" / "formats" / "browser_form_1.json"


def upload():
    return Workbench(load(lessons()["paddle2_dequantize"].path), "program.pdmodel")


def after_a_restart(desk):
    again = Desk()
    again.take_back(json.loads(json.dumps(desk.for_browser())))
    return again


def worked_on():
    bench = stopped(THREE, "h#3")
    editing.set_note(bench, "title", "Three products")
    bench.assume_no_grad_maker(["tanh"])
    edit(bench, THREE + "half a line (")
    bench.toggle("W")
    bench.undo()
    train(bench, 2, 0.1)
    bench.turn_to("Train")
    bench.view.rate = 0.5
    return bench


def test_a_text_program_comes_back_whole():
    desk = Desk()
    bench = desk.open(worked_on())
    again = after_a_restart(desk).get(bench.identity)
    assert (again.version, again.history, again.undone) == (bench.version, bench.history, bench.undone)
    assert (again.view, again.report, again.trained) == (bench.view, bench.report, [bench.version])


def test_what_the_first_form_kept_still_opens():
    kept, desk = json.loads(KEPT.read_text()), Desk()
    desk.take_back(kept["storage"])
    bench, expected = desk.get(kept["storage"]["last"]), worked_on()
    assert (bench.version, bench.history, bench.undone) == (expected.version, expected.history, expected.undone)
    sent = links.open_link(fields := parse_qs(kept["link"]))
    links.apply_link(sent, fields)
    assert (sent.typed, sent.label, sent.flags(), sent.view.rate) == (THREE, "Three products", {"h#3": True}, 0.5)


def test_values_that_did_not_come_back_are_missed_aloud():
    desk, bench = Desk(), open_text(THREE)
    bench.give_values({"W": np.ones((1, 1), "float32")})
    desk.open(bench)
    again = after_a_restart(desk)
    again.get(bench.identity)
    assert "Open those files again" in again.notices[0]


def test_a_text_that_this_server_refuses_comes_back_as_a_draft(monkeypatch):
    desk = Desk()
    bench = desk.open(open_text(THREE + "h = -h\n" * 20))
    monkeypatch.setenv("STOPGRAD_MAX_OPS", "15")
    again = after_a_restart(desk).get(bench.identity)
    assert again.typed == bench.typed and "STOPGRAD_MAX_OPS" in again.version.draft.message


def test_past_the_memory_limit_the_longest_unused_go_first(monkeypatch):
    visitors = Visitors()
    first, second = visitors.desk_of("first"), visitors.desk_of("second")
    file, text, newest = first.open(upload()), first.open(stopped(THREE, "W")), second.open(upload())
    monkeypatch.setenv("STOPGRAD_MAX_KEPT_BYTES", "100000")
    visitors.sweep()
    assert [entry.shelved.identity for entry in first.expired()] == [file.identity]
    assert first.get(text.identity) is not text and first.get(text.identity).flags() == {"W": True}
    assert second.get(newest.identity) is newest and second.get(text.identity) is None


def test_an_absent_visitors_desk_is_dropped(monkeypatch):
    visitors = Visitors()
    desk = visitors.desk_of("away")
    desk.open(upload())
    visitors.sweep()
    assert visitors.desk_of("away") is desk
    desk.used -= 4 * 24 * 3600
    visitors.sweep()
    assert not visitors.desk_of("away").entries


def test_at_the_limit_no_program_is_pushed_out(monkeypatch):
    monkeypatch.setenv("STOPGRAD_MAX_OPEN_PROGRAMS", "2")
    desk = Desk()
    kept = [desk.open(open_text(THREE)).identity for _ in range(2)]
    with pytest.raises(ResourceExhaustedError, match="Close one first"):
        desk.open(upload())
    assert [each.identity for each in desk.own_programs()] == kept
    assert desk.open(Workbench.of_lesson(lessons()["range"])).lesson


def test_no_link_holds_an_upload_even_in_the_text_form():
    assert links.link_fields(Workbench(open_text(THREE).program, "mine.sg")) == links.link_fields(upload()) == {}


@pytest.mark.parametrize("text", [pack(THREE)[:-9], "%%%", pack("#" * (9 << 20))], ids=["cut", "signs", "huge"])
def test_a_damaged_link_says_so(text):
    with pytest.raises(EnforceNotMet, match="cut off or damaged"):
        links.open_link({"text": [text]})


def test_whatever_the_browser_hands_in_ends_in_a_program_or_a_refusal():
    desk, draw, woken = Desk(), random.Random(0), 0
    desk.open(worked_on())
    kept = desk.for_browser()
    (program,) = kept["programs"]
    for _ in range(150):
        data = holder = json.loads(unpack(program["packed"]))
        while True:
            key = draw.choice([*holder] if isinstance(holder, dict) else range(len(holder)))
            if not (isinstance(holder[key], dict | list) and holder[key] and draw.random() < 0.8):
                break
            holder = holder[key]
        holder[key] = draw.choice([None, -1, 99, "", "W", [], {}, [None], 1e400])
        again = Desk()
        again.take_back(kept | {"programs": [7, program | {"packed": pack(json.dumps(data))}]})
        try:
            bench = again.get(program["identity"])
            while bench.history:
                bench.undo()
            woken += 1
        except EnforceNotMet as error:
            assert error.message
    assert 30 < woken < 150
