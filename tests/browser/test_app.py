"""The app around the canvas, in Chromium."""

import re

from framework.formats import load, load_files
from framework.formats.spec import spec_text
from framework.resources import samples_folder
from tests.app.programs import DATA, ODD_NAMES, detached_step, odd_names
from tests.browser.serving import serve
from tests.browser.steps import download, held, pick_program, pick_variable, press, turn_to, upload, visit

DEQUANTIZE = samples_folder() / "paddle2_dequantize" / "program.pdmodel"


def test_it_opens_with_the_graph_and_the_error_above_the_fold(page, app_url, expect):
    visit(page, app_url)
    expect(page.locator(".sg-finding")).to_contain_text("Operator range's GradOpMaker has not been registered.")
    for part in (page.locator(".canvas"), page.locator(".sg-finding"), page.get_by_text("Apply the repair")):
        expect(part).to_be_in_viewport(ratio=1)
    page.set_viewport_size({"width": 1920, "height": 1080})
    expect(page.locator(".canvas")).to_have_css("height", re.compile(r"9\d\dpx"))


def test_upload_error_toggle_cleared(page, app_url, expect):
    upload(visit(page, app_url), DEQUANTIZE)
    expect(page.locator(".sg-finding")).to_contain_text("Operator dequantize's GradOpMaker has not been registered.")
    expect(page.locator(".sg-finding")).to_contain_text("Harmful repair")
    pick_variable(page, "dequantized")
    page.get_by_test_id("stCheckbox").get_by_text("stop_gradient").click()
    expect(page.locator(".sg-changes")).to_contain_text("missing-grad-maker at op 1 (dequantize) is cleared.")
    expect(page.locator(".sg-changes")).to_contain_text("'encoder' now gets no gradient.")
    press(page, "Re-run")
    turn_to(page, "Findings")
    expect(page.locator(".sg-summary")).to_have_text(
        "1 warning. 1 of 2 trainable parameters get a gradient; not checked: invalid-argument, nan-gradient, "
        "dead-gradient, exploding-gradient, vanishing-gradient."
    )
    press(page, "Save")
    for button in ("Saved form (.stopgrad)", "Paddle file with the toggles"):
        assert load_files({"download": download(page, button)}).var("dequantized").stop_gradient


def test_several_files_then_bad_ones_then_pasted_text(page, app_url, expect, tmp_path):
    upload(visit(page, app_url), *sorted((DATA / "paddle1_export").iterdir()))
    expect(page.locator(".sg-heading")).to_contain_text("__model__")
    expect(page.locator(".sg-skipped")).not_to_contain_text("fc_0.w_0")
    press(page, "Save")
    expect(page.get_by_text("Paddle 1.x files have no place for stop_gradient")).to_be_visible()
    press(page, "Save")
    script = f"import pathlib\npathlib.Path({str(tmp_path / 'ran')!r}).touch()\n".encode()
    for file, complaint in (
        (held("train.py", script), "never runs one"),
        (held("cut.pdmodel", DEQUANTIZE.read_bytes()[:900]), "cut off"),
        (held("empty.json", b""), "empty"),
        (DATA / "state_dicts" / "m.pdparams", "weights alone"),
    ):
        upload(page, file)
        expect(page.locator(".sg-refusal")).to_contain_text(complaint)
        expect(page.locator(".sg-heading")).to_contain_text("__model__")
    assert not (tmp_path / "ran").exists()
    press(page, "Open your file")
    page.get_by_label("Or paste").fill((DATA / "paddle2_printed.txt").read_text())
    press(page, "Open the text")
    ops = len([*load(DATA / "paddle2_printed.txt").all_ops()])
    expect(page.locator(".sg-heading")).to_contain_text(f"Pasted program {ops} ops")
    expect(page.locator(".sg-refusal")).to_have_count(0)


def test_pasted_text_with_a_mistake_is_still_there_to_mend(page, app_url, expect):
    visit(page, app_url)
    box, mistaken = page.get_by_label("Or paste"), "w = parameter(shape=[2])\nloss = meen(w)"
    for held_before, typed, shown in (
        ("", "", page.get_by_text("The text box is empty")),
        ("", mistaken, page.get_by_text("line 2: 'meen' is not an op")),
        (mistaken, mistaken.replace("meen", "mean"), page.get_by_text("Pasted program")),
    ):
        press(page, "Open your file")
        expect(box).to_have_value(held_before)
        box.fill(typed)
        press(page, "Open the text")
        expect(shown).to_be_visible()
        expect(box).to_have_count(0)
    press(page, "Open your file")
    expect(box).to_have_value("")


def test_a_capture_opens_and_clearing_its_detach_runs_it_again(page, app_url, expect):
    upload(visit(page, app_url), held("step.stopgrad", detached_step()))
    expect(page.locator(".sg-finding")).to_contain_text("detach()")
    press(page, "Apply the repair")
    expect(page.get_by_role("row").filter(has_text="encoder.weight")).to_contain_text(re.compile(r"gradient\s*0\.\d"))


def test_a_link_carries_the_toggles_and_visitors_share_nothing(new_page, app_url, expect):
    first, second = visit(new_page(), app_url), visit(new_page(), app_url)
    press(first, "Apply the repair")
    expect(first).to_have_url(re.compile(r"\?lesson=range&stop=positions$"))
    expect(visit(new_page(), first.url).locator(".sg-summary")).to_contain_text("No findings")
    upload(first, DEQUANTIZE)
    expect(first).to_have_url(re.compile(r"/\?open=\w+$"))
    pick_variable(second, "positions")
    expect(second.locator(".sg-why")).to_contain_text("'positions'")
    turn_to(second, "Findings")
    expect(second.locator(".sg-finding")).to_contain_text("Operator range's GradOpMaker")


def test_odd_names_appear_as_typed(page, app_url, expect):
    encoder, hidden, loss = ODD_NAMES
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    upload(visit(page, app_url), held('*odd* "[name](x)".stopgrad', odd_names()))
    expect(page.locator(".sg-heading")).to_contain_text('*odd* "[name](x)".stopgrad')
    expect(page.locator(".sg-finding")).to_contain_text(f"{hidden} has stop_gradient=True")
    expect(page.locator(".sg-parameters")).to_contain_text(encoder)
    expect(page.get_by_role("combobox", name="Loss")).to_have_value(loss)
    press(page, "Apply the repair")
    expect(page.locator(".sg-changes")).to_contain_text(f"'{encoder}' now gets a gradient.")
    pick_variable(page, encoder)
    expect(page.locator(".sg-why")).to_contain_text(hidden)
    assert loss in page.locator(".sg-why").inner_text()
    turn_to(page, "Step")
    expect(page.locator(".sg-derivation")).to_contain_text(f"{loss}@GRAD")
    assert not [url for url in requests if "x.png" in url]


def test_stepping_hides_each_result_until_it_is_predicted(page, app_url, expect):
    visit(page, app_url)
    pick_program(page, "The chain rule")
    expect(page.locator(".sg-result")).to_have_text("= ?")
    press(page, "Next")
    expect(page.locator(".sg-derivation")).to_have_text(re.compile(r"loss@GRAD × 2 × error\s+= 1 × 2 × 2\s+= \?"))
    page.get_by_placeholder("Your prediction").fill("4")
    press(page, "Reveal")
    expect(page.locator(".sg-result")).to_have_text("= 4")
    expect(page.locator(".sg-derivation")).to_contain_text("You predicted 4: right.")
    press(page, "Back")
    expect(page.locator(".sg-position")).to_contain_text("Step 1 of 4")
    for step in (2, 3, 4):
        press(page, "Next")
        expect(page.locator(".sg-position")).to_contain_text(f"Step {step} of 4")
    expect(page.locator(".canvas")).to_contain_text("= ?")
    press(page, "Reveal")
    expect(page.locator(".canvas")).to_contain_text("= 8")


def test_the_graph_follows_the_editor_and_a_mistake_names_its_line(page, app_url, expect):
    turn_to(visit(page, app_url), "Edit")
    editor = page.get_by_label("Program text")
    editor.fill("w = parameter(shape=[2])\nloss = meen(w)")
    expect(page.locator(".sg-mistake")).to_contain_text("line 2: 'meen' is not an op.")
    expect(page.locator(".gutter .mistake")).to_have_text("2")
    expect(page.locator(".canvas")).to_contain_text("positions")
    editor.fill("w = parameter(shape=[2])\nsmooth = tanh(w)\nloss = mean(smooth)")
    expect(page.locator(".canvas")).to_contain_text("smooth")
    expect(editor).to_be_focused()
    press(page, "Discard my edits")
    expect(editor).to_have_value(re.compile("positions = range"))


def test_loss_curves_before_and_after_a_toggle(page, app_url, expect):
    press(visit(page, f"{app_url}/?lesson=blocked"), "Apply the repair")
    expect(page.locator(".sg-changes")).to_be_visible()
    turn_to(page, "Train")
    press(page, "Train")
    expect(page.locator(".sg-curves")).to_contain_text(re.compile(r"now.*e-05.*before the last toggle.*to 0\.39"))
    expect(page.locator(".mark-line path")).to_have_count(2)


def test_a_long_run_shows_progress_and_can_be_cancelled(page, app_url, expect):
    text = b"h = data(shape=[256, 256], init='normal')\nw = parameter(shape=[256, 256])\n"
    text += b"for i in repeat(100):\n    h = h + 0.01 * tanh(h @ w)\nloss = mean(h)"
    upload(visit(page, app_url), held("deep.sg", text))
    expect(page.locator(".sg-heading")).to_contain_text("deep.sg")
    page.locator(".label", has_text="loss =").first.wait_for()  # the run that opening it starts is over
    turn_to(page, "Train")
    page.get_by_label("Steps").fill("1000")
    press(page, "Train")
    expect(page.get_by_role("tabpanel", name="Train").get_by_test_id("stProgress")).to_contain_text("Training")
    turn_to(page, "Findings")
    expect(page.locator(".sg-summary")).to_be_visible()
    press(page, "Cancel")
    expect(page.locator(".sg-failure")).to_contain_text("The run was cancelled.")
    expect(page.get_by_test_id("stProgress")).to_have_count(0)


def test_the_registry_compares_a_spec_file(page, app_url, expect):
    press(visit(page, app_url), "Op registry")
    expect(page.locator(".sg-registry")).to_contain_text("grad maker missing")
    page.locator("input[type=file]").set_input_files(held("old.spec", f"{spec_text()}retired_op\n".encode()))
    expect(page.locator(".sg-spec")).to_contain_text("Removed (in the file, not in the registry): retired_op")


def test_it_opens_the_file_on_its_command_line(page, expect):
    with serve(DEQUANTIZE) as server:
        expect(visit(page, server.url).locator(".sg-finding")).to_contain_text("Operator dequantize's GradOpMaker")
