"""The canvas in Chromium: in the app, in an exported page and in a notebook's frame."""

from xml.etree import ElementTree

import pytest

from framework.formats import to_bytes
from framework.view import render
from tests.view.programs import ODD_NAMES, layers, oddly_named, sample, structure, toggled


@pytest.fixture
def app(page, app_url, expect):
    errors = []
    page.on("pageerror", lambda error: errors.append(error))
    page.goto(app_url)
    expect(page.locator(".forward-side .label", has_text="loss =")).to_be_visible()
    yield page
    assert not errors


def upload(page, program):
    page.get_by_role("button", name="Open your file").click()
    file = {"name": "model.stopgrad", "mimeType": "application/octet-stream", "buffer": to_bytes(program)}
    page.locator("input[type=file]").set_input_files(file)
    page.locator("input[type=file]").wait_for(state="detached")
    row(page, "positions").wait_for(state="detached")


def row(page, name, side="forward"):
    return page.locator(f'.{side}-side [data-var="{name.encode("utf-16-be").hex()}"]')


def title(page, text, side="forward"):
    return page.locator(f'.{side}-side .box > .title:text-is("{text}")')


def camera(page):
    page.locator(".canvas:not([aria-busy=true]) .stage:not([data-flying])").wait_for()
    return page.locator(".world").first.get_attribute("transform")


def search(page, text):
    page.get_by_role("combobox", name="Search ops and variables").fill(text)
    page.keyboard.press("Enter")


def test_a_click_inspects_an_op_and_lights_its_grad_op(app, expect):
    app.get_by_role("button", name="Side by side").click()
    title(app, "elementwise_mul").click()
    expect(app.locator(".inspector .blamed")).to_contain_text("prediction = encoding * w")
    expect(app.locator(".inspector")).to_contain_text("float32")
    expect(app.locator(".grad-side .selected > .title")).to_have_text("elementwise_mul_grad")
    app.get_by_role("button", name="Fit").click()  # into what the inspector leaves free
    title(app, "mean_grad", "grad").click()
    expect(app.locator(".forward-side .selected > .title")).to_have_text("mean")


def test_a_toggle_on_the_node_clears_the_error_and_keeps_the_view(app, expect):
    fitted = camera(app)
    app.get_by_role("button", name="Zoom out").click()
    app.mouse.move(60, 500)
    app.mouse.down()
    app.mouse.move(110, 520, steps=3)
    app.mouse.up()
    steered = camera(app)
    row(app, "positions").locator(".switch").click()
    expect(app.locator(".box.error")).to_have_count(0)
    assert camera(app) == steered != fitted


def test_quick_toggles_all_arrive(app, expect):
    app.locator(".forward-side").evaluate(
        """(side) => [...side.querySelectorAll(".switch:not(.on)")].slice(0, 3)
             .forEach((each) => each.dispatchEvent(new MouseEvent("click", { bubbles: true })))"""
    )
    for name in ("positions", "encoding", "w"):
        expect(row(app, name).locator(".switch.on")).to_be_visible()


def test_a_finding_flies_to_its_op_and_shows_the_source(app, expect):
    app.get_by_role("button", name="Show in graph").click()
    expect(app.locator(".inspector .blamed")).to_contain_text("positions = range(")
    expect(app.locator(".forward-side .edge.lit").first).to_be_attached()


def test_groups_open_and_close_and_search_reaches_inside(app, expect):
    upload(app, layers(48))
    title(app, "blocks 1–48").click()
    expect(title(app, "blocks 1–5")).to_be_in_viewport()
    camera(app)
    app.locator(".forward-side .heading .sign").click()
    expect(title(app, "blocks 1–48")).to_be_in_viewport()

    search(app, "tanh_40")
    expect(row(app, "tanh_40")).to_be_in_viewport()
    app.keyboard.press("t")
    expect(app.get_by_role("switch", name="stop_gradient of tanh_40").first).to_be_checked()
    app.keyboard.press("ArrowUp")
    expect(app.locator(".inspector h2")).to_have_text("tanh")
    app.get_by_role("button", name="Overview").click()
    expect(app.locator(".forward-side .group.warning > .title")).to_have_text("blocks 1–48")


def test_odd_names_can_be_read_toggled_and_exported(app, expect):
    upload(app, oddly_named())
    for name in ODD_NAMES:
        assert row(app, name).locator(".name").text_content() == name
    search(app, "编码器")
    expect(app.locator(".inspector h2")).to_have_js_property("textContent", ODD_NAMES[2])
    app.locator(".inspector").get_by_role("switch").click()
    expect(row(app, ODD_NAMES[2]).locator(".switch.on")).to_be_visible()
    assert app.locator(".canvas img").count() == 0

    saved = {}
    for format in ("SVG", "DOT", "HTML"):
        with app.expect_download() as download:
            app.get_by_role("button", name=f"Export as {format}").click()
        assert download.value.suggested_filename.endswith(format.lower())
        saved[format] = download.value.path().read_text(encoding="utf-8")
    assert {*ODD_NAMES} <= {node.text for node in ElementTree.fromstring(saved["SVG"]).findall(".//{*}text")}
    assert f"{ODD_NAMES[2]} [stop_gradient]" in saved["DOT"]
    app.goto("about:blank")
    app.set_content(saved["HTML"])
    for name in ODD_NAMES:
        assert row(app, name).locator(".name").text_content() == name


def test_an_exported_page_works_by_itself(new_page, expect, tmp_path):
    file = tmp_path / "report.html"
    file.write_text(render(toggled(structure(layers(48)), "tanh_27"), "html"), encoding="utf-8")
    page = new_page(color_scheme="dark")
    page.goto(file.as_uri())
    expect(page.locator(".canvas.dark")).to_be_visible()
    page.get_by_role("button", name="Overview").click()
    title(page, "blocks 1–48").click()
    expect(title(page, "blocks 1–5")).to_be_in_viewport()
    page.get_by_role("button", name="gradient-blocked").click()
    expect(row(page, "tanh_27")).to_be_in_viewport()
    search(page, "out_3")
    expect(page.locator(".inspector h2")).to_have_text("out_3")


def test_a_notebooks_frame_draws_the_graph(page, expect):
    page.set_content(sample("range.sg").report._repr_html_())
    expect(page.frame_locator("iframe").locator(".forward-side .box.error")).to_contain_text("range")
