"""The page as Streamlit's own test harness runs it, without a browser."""

import html
import os
import re
import subprocess
import sys
import tempfile
import tomllib

import pytest
import torch
from panels import markup, page, registry
from streamlit.testing.v1 import AppTest
from torch import nn

from framework import watch
from framework.formats import load, load_files
from framework.resources import app_folder
from framework.teaching.lessons import lessons
from framework.workbench.bench import Workbench
from tests.app.programs import DATA, detached_step, odd_names

SECTIONS = ["Gradient norm of each variable", "Terms of the loss", "Finite-difference check"]


def start(program=None, **link):
    app = AppTest.from_file(str(app_folder() / "main.py"), default_timeout=120)
    app.query_params.update(link)
    if program is not None:
        app.session_state.bench = Workbench(program, "upload")
    return app.run()


def text(app):
    assert not app.exception
    bodies = [each.proto.body for each in app.get("html") if not each.proto.body.startswith("<style")]
    return html.unescape(re.sub("<[^>]*>", "", "\n".join(bodies)))


def press(app, label):
    return next(button for button in app.button if button.label == label).click().run()


def turn_to(app, panel, *sections):
    app.session_state.bench.view.panel = panel
    for title in sections:
        app.session_state[f"section-{title}"] = True
    return app.run()


def test_it_opens_on_range_and_the_repair_clears_the_error():
    app = start()
    assert "Operator range's GradOpMaker has not been registered." in text(app) and "Harmless repair" in text(app)
    assert "missing-grad-maker at op 3 (range) is cleared." in text(press(app, "Apply the repair"))
    assert "No findings. 1 of 1" in text(press(app, "Re-run"))
    assert "1 error." in text(press(app, "Undo"))


def test_a_harmful_repair_says_so_before_the_click():
    shown = text(start(lesson="harmful_stop"))
    assert "Harmful repair: set stop_gradient on 'restored'. Then 'encoder' loses its gradient." in shown


def watched_run():
    """It has two faults, and a layer that the graph does not show."""
    model, x = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 1), nn.Linear(1, 1)), torch.ones(3, 2)
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    with tempfile.TemporaryDirectory() as folder:
        with watch(f"{folder}/run.stopgrad"):
            for _ in range(5):
                model[1](model[0](x).detach()).sum().backward()
                optimizer.step()
        return load(f"{folder}/run.stopgrad")


def test_a_toggle_on_a_run_says_nothing_of_the_loop():
    app = start(watched_run())
    assert "gradient-not-cleared" in text(app) and "gradient-blocked" in text(app)
    app.session_state.bench.toggle("detach_0")
    shown = text(app.run())
    assert re.findall(r"([\w-]+)( at op .*?)? is cleared", shown)[0][0] == "gradient-blocked"
    assert shown.count("is cleared") == 1 and "one step is judged alone" in shown
    assert "gradient-not-cleared" in text(press(app, "Undo"))


PROGRAMS = {
    "run": watched_run,
    **{name: lesson.program for name, lesson in lessons().items() if lesson.group != "Lesson" or lesson.number > 9},
    "capture": lambda: load_files({"step": detached_step()}),
    "odd names": lambda: load_files({"odd": odd_names()}),
    "loop": lambda: load(DATA / "paddle2_loop_training.pdmodel"),
    "no loss": lambda: load_files({"a.sg": b"x = data(value=[1.0, 2.0])\ny = argmax(x)"}),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_every_panel_shows_every_kind_of_program(name):
    app = start(PROGRAMS[name]())
    bench = app.session_state.bench
    bench.view.variable = next(bench.program.list_vars()).name
    pages = {text(turn_to(app, panel, *SECTIONS)) for panel in page.PANELS}
    assert len(pages) == len(page.PANELS)


def test_the_variable_toggle_and_why():
    app = press(start(lesson="blocked"), "Why?")
    assert "'encoder' gets no gradient: every path to the loss 'loss' is cut." in text(app)
    next(box for box in app.selectbox if box.label == "Variable").select("hidden").run()
    assert app.toggle[0].value
    assert "'encoder' now gets a gradient." in text(app.toggle[0].set_value(False).run())
    assert app.code[0].value == "hidden.stop_gradient = False"
    assert press(app, "Reset").toggle[0].value


def test_a_threshold_changes_the_findings_and_a_bad_one_is_refused():
    app = start(lesson="vanishing")
    app.text_input("threshold-vanishing").set_value("small").run()
    assert "A threshold is a number" in text(app) and app.text_input("threshold-vanishing").value == "1e-06"
    app.text_input("threshold-vanishing").set_value("1e-20").run()
    assert "No findings" in text(turn_to(app, "Findings"))


def test_loss_terms_and_the_finite_difference_check():
    app = turn_to(start(lesson="dead_term"), "Numbers", *SECTIONS)
    assert re.search(r"penalty6\.5. no parameter", text(app))
    press(app, "Check")
    assert "differs from finite differences" in text(turn_to(app, "Numbers", *SECTIONS))


def test_random_values_are_offered_and_labelled():
    app = start(lesson="paddle2_dequantize", stop="dequantized")
    assert "no value for 'x'" in text(app)
    assert "seeded random values for 'x'" in text(press(app, "Run on seeded random values"))
    assert "Random stand-ins" in text(turn_to(app, "Numbers"))


def test_all_ops_without_a_kernel_are_listed():
    lines = ["h = parameter(shape=[2])", *(f"h = custom_op('mine_{n}', h)" for n in range(25)), "loss = mean(h)"]
    shown = text(start(load_files({"a.sg": "\n".join(lines).encode()})))
    assert "no kernel for: " + ", ".join(f"mine_{n}" for n in range(25)) in shown


def test_a_missing_gpu_is_explained(monkeypatch):
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    app = start()
    app.session_state["menu-Settings"] = True
    assert "CUDA is not available" in text(app.run()) and app.radio[0].options == ["cpu"]


def test_a_gpu_is_offered(monkeypatch):
    app = start()
    monkeypatch.setattr("torch.cuda.is_available", lambda: True)
    monkeypatch.setattr("torch.cuda.device_count", lambda: 2)
    app.session_state["menu-Settings"] = True
    assert app.run().radio[0].options == ["cpu", "cuda:0", "cuda:1"]


@pytest.mark.parametrize(
    ("link", "complaint"),
    [
        ({"lesson": "../range"}, "The link names a lesson '../range', and there is none."),
        ({"lesson": "range", "stop": "position"}, "The program has no variable 'position'."),
        ({"lesson": "range", "loss": "nothing"}, "The program has no variable 'nothing'."),
    ],
)
def test_a_bad_link_says_what_is_wrong_and_still_opens_a_lesson(link, complaint):
    shown = text(start(**link))
    assert complaint in shown and "Operator range's GradOpMaker" in shown


def test_a_spec_file_is_compared():
    from framework.formats.spec import spec_text

    assert "matches" in registry.difference(b"\xef\xbb\xbf" + spec_text().replace("\n", "\r\n\r\n").encode())
    differing = registry.difference(spec_text().replace("\nsin\n", "\n<gone>\n").encode())
    assert re.search("Added.*<code>sin</code>.*Removed.*<code>&lt;gone&gt;</code>.*stopgrad spec write", differing)
    assert "not a spec file" in registry.difference(b"\0\1")


def test_only_markup_of_our_own_goes_unescaped():
    assert markup.tag("p", "<b>\ud800", markup.tag("b", "&")) == "<p>&lt;b&gt;\\ud800<b>&amp;</b></p>"


def test_it_is_private_by_default():
    settings = tomllib.loads((app_folder() / ".streamlit" / "config.toml").read_text())
    assert settings["server"]["address"] == "localhost" and settings["server"]["showEmailPrompt"] is False
    assert settings["browser"]["gatherUsageStats"] is False


def test_the_first_picture_waits_for_no_heavy_import():
    script = (
        "import sys\n"
        "from panels import progress\n"
        "progress.follow = lambda *arguments: None\n"
        "from streamlit.testing.v1 import AppTest\n"
        "before = set(sys.modules)\n"
        "assert not AppTest.from_file(sys.argv[1], default_timeout=120).run().exception\n"
        "print('torch' in sys.modules, sorted({'pandas', 'altair'} & sys.modules.keys() - before))"
    )
    paths = os.pathsep.join(map(str, (app_folder(), app_folder().parent)))
    command = [sys.executable, "-c", script, str(app_folder() / "main.py")]
    result = subprocess.run(command, env=os.environ | {"PYTHONPATH": paths}, capture_output=True, text=True)
    assert result.stdout.strip() == "False []", result.stderr


def test_a_link_that_names_an_absent_op_does_not_seem_to_have_worked():
    assert "The link names an op 'sqare'" in text(start(lesson="chain_rule", without_grad_maker="sqare"))
    assert "it cannot be built" in text(start(lesson="chain_rule", without_grad_maker="square"))


@pytest.mark.parametrize(
    ("code", "sentence"),
    [
        (b"x = data(value=1.0)\nloss = square(x)", "no trainable parameter reaches the loss."),
        (b"w = parameter(shape=[2, 3])\nloss = mean(w @ w)", "an op failed its checks. See Findings."),
        (b"w = parameter(shape=[1000000, 1000000])\nloss = mean(w)", "to raise it."),
    ],
)
def test_numbers_says_why_there_are_none(code, sentence):
    assert text(turn_to(start(load_files({"a.sg": code})), "Numbers")).endswith(sentence)


@pytest.mark.parametrize(("panel", "button"), [("Train", "Train"), ("Numbers", "Check")])
def test_an_old_refusal_goes_when_a_run_starts(panel, button):
    app = turn_to(start(lesson="chain_rule", stop="absent"), panel, "Finite-difference check")
    assert "no variable 'absent'" in text(app)
    app.session_state["section-Finite-difference check"] = True
    assert "no variable 'absent'" not in text(press(app, button))
