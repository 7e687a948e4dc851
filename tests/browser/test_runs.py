"""A watched run in the app: its timeline, following it, and comparing two."""

import re
import subprocess
import sys
import time

import framework
from framework.resources import samples_folder
from tests.browser.serving import serve
from tests.browser.steps import download, press, switch, upload, visit
from tests.fixing.cases import CASES, HEAD
from tests.timeline.runs import unstepped

GATED = """import os, time, torch
model = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.Linear(2, 1))
optimizer = torch.optim.SGD(model.parameters(), 0.01)
while not os.path.exists("stop"):
    optimizer.zero_grad()
    x = torch.ones(3, 2) * (torch.nan if os.path.exists("spoil") else 1)
    model(x).square().mean().backward()
    optimizer.step()
    time.sleep(0.05)
"""


def step(page):
    return page.locator(".timeline").get_by_label("Step")


def test_a_run_opens_on_its_finding_and_a_click_goes_to_a_step(page, app_url, expect):
    visit(page, f"{app_url}/?lesson=run_late_nan")
    picture = page.locator(".timeline-picture")
    expect(step(page)).to_have_value("382")
    expect(page.locator(".source .line.blamed")).to_contain_text("p.log()")
    for part in (picture, page.locator(".calls"), page.locator(".source .line.blamed"), page.locator(".canvas")):
        expect(part).to_be_in_viewport()
    box = picture.bounding_box()
    picture.click(position={"x": box["width"] * (150 + 640 * 99.5 / 400) / 860, "y": box["height"] / 2})
    expect(step(page)).to_have_value(re.compile("^(99|100|101)$"))
    expect(page.locator(".about")).to_contain_text(re.compile("graph of step 33.*structure alone"))
    press(page, "Update size")
    expect(picture).to_contain_text("update size")
    picture.locator("[data-finding]").click()
    expect(step(page)).to_have_value("382")
    page.locator(".calls .call", has_text="clip").click()
    expect(page.locator(".source .current")).to_contain_text("clip_grad_norm_")
    switch(page, "stem.bias").dispatch_event("click")
    expect(page.locator(".sg-changes")).to_contain_text("'stem.bias' now gets no gradient")


def test_two_runs_are_laid_over_each_other(page, app_url, expect):
    upload(visit(page, app_url), samples_folder() / "run_with_zero_grad" / "run.stopgrad")
    upload(page, samples_folder() / "run_missing_zero_grad" / "run.stopgrad")
    expect(page.locator(".call.missing")).to_have_text("no zero_grad")
    page.get_by_role("button", name="the optimizer is built here").click()
    expect(page.locator(".source .current.related")).to_contain_text("torch.optim.SGD")
    page.get_by_label("Compare with").select_option(label="run.stopgrad")
    expect(page.locator(".comparison")).to_contain_text(["Only in this run: gradient-not-cleared", "part at step 2"])
    expect(page.locator(".timeline-picture .curve")).to_have_count(4)


def test_a_run_that_never_steps_is_walked_by_backward_call(page, app_url, expect, tmp_path):
    with framework.watch(tmp_path / "run.stopgrad"):
        unstepped(20, False)
    upload(visit(page, app_url), tmp_path / "run.stopgrad")
    field = page.locator(".timeline").get_by_label("Backward call")
    field.fill("13")
    field.press("Enter")
    expect(page.locator(".timeline-picture").get_by_text("13", exact=True)).to_be_visible()
    expect(field).to_have_value("13")


def test_a_live_run_is_followed_without_moving_the_view(page, expect, tmp_path):
    (tmp_path / "train.py").write_text(GATED)
    command = [sys.executable, "-m", "framework", "watch", "-o", "run.stopgrad", "train.py"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as watcher:
        try:
            while not (tmp_path / "run.stopgrad").exists() and watcher.poll() is None:
                time.sleep(0.1)
            with serve(tmp_path / "run.stopgrad") as server:
                expect(visit(page, server.url).locator(".status")).to_contain_text("following")
                expect(page.locator(".timeline-picture")).to_have_attribute("data-steps", re.compile(r"\d\d"))
                step(page).fill("7")
                step(page).press("Enter")
                expect(page.locator(".about")).to_contain_text("that step 7 applied")
                page.locator(".canvas").get_by_role("button", name="Zoom in").click()
                page.wait_for_timeout(1000)
                place = page.locator(".world").first.evaluate("(world) => getComputedStyle(world).transform")
                assert place.startswith("matrix")
                (tmp_path / "spoil").touch()
                expect(page.locator(".timeline-picture")).to_contain_text("nan-gradient")
                (tmp_path / "stop").touch()
                expect(page.locator(".status")).to_be_empty()
                expect(step(page)).to_have_value("7")
                assert page.locator(".world").first.evaluate("(world) => getComputedStyle(world).transform") == place
        finally:
            (tmp_path / "stop").touch()


def test_a_tried_patch_stands_beside_its_finding_and_the_two_runs_are_compared(page, app_url, expect, tmp_path):
    (tmp_path / "train.py").write_text(HEAD + CASES["no zero_grad"][0].replace("backward()", "backward()  # <b>x</b>"))
    command = [sys.executable, "-m", "framework", "fix", "-o", "fix.patch", "--save", "fix.stopgrad", "train.py"]
    subprocess.run(command, cwd=tmp_path, check=True)
    visit(page, f"{app_url}/?lesson=run_missing_zero_grad")
    expect(page.locator(".sg-patch")).to_contain_text(re.compile("not tried.*stopgrad fix train.py", re.S))
    upload(page, tmp_path / "fix.stopgrad")
    expect(page.locator(".sg-patch")).to_contain_text(re.compile("Edit, tried.*# <b>x</b>.*after: +60 steps", re.S))
    expect(page.locator(".sg-added")).to_be_in_viewport()
    expect(page.locator(".comparison").first).to_contain_text("Only in this run: gradient-not-cleared")
    assert download(page, "Download the diff") == (tmp_path / "fix.patch").read_bytes()
    press(page, "Open the patched run")
    expect(page.locator(".sg-summary")).to_contain_text("No findings")
    expect(page.locator(".comparison").first).to_contain_text("Only in fix.stopgrad: gradient-not-cleared")
