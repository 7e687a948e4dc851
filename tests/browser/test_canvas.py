"""Finding one's way in the canvas: clicks, keys, search, room, and an exported view."""

import pytest

from framework.formats import to_bytes
from framework.view import page as page_module
from framework.view import render
from framework.view.conversation import Conversation
from tests.browser.steps import download, held, press, turn_to, upload, visit
from tests.browser.test_graph import camera, row, search, title
from tests.view.programs import attention, layers, sample, structure


def opened(page, app_url, program):
    upload(visit(page, app_url), held("model.stopgrad", to_bytes(program)))
    row(page, "positions").wait_for(state="detached")
    camera(page)
    return page


def saved(page, tmp_path, text):
    (tmp_path / "report.html").write_text(text, encoding="utf-8")
    page.goto((tmp_path / "report.html").as_uri())
    camera(page)
    return page


def is_within(inner, outer):
    a, b = inner.bounding_box(), outer.bounding_box()
    return all(b[at] <= a[at] and a[at] + a[size] <= b[at] + b[size] for at, size in (("x", "width"), ("y", "height")))


@pytest.mark.parametrize("size", [(1440, 900), (768, 1024), (390, 844)])
@pytest.mark.parametrize("mode", ["forward", "both"])
def test_a_clicked_card_stays_under_the_pointer(new_page, tmp_path, expect, size, mode):
    page = saved(new_page(*size), tmp_path, render(sample("range.sg"), "html", mode))
    press(page, "Fit")
    before = camera(page)
    for card in page.locator(".pane:not([hidden]) .box.op > .title").all():
        box = card.bounding_box()
        x, y = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
        page.mouse.click(x, y)
        expect(page.locator(".inspector")).to_be_visible()
        assert camera(page) == before and card.bounding_box() == box
        assert page.evaluate("([x, y]) => Boolean(document.elementFromPoint(x, y).closest('.box.selected'))", [x, y])
        page.keyboard.press("Escape")


def test_search_finds_any_name_in_rows_that_differ(page, tmp_path, expect):
    saved(page, tmp_path, render(structure(attention(blocks=9)), "html", "forward"))
    box, rows = page.get_by_role("combobox"), page.get_by_role("option")
    for query, first in [
        ("attn", "group"),
        ("matm", "op 0"),
        ("transformer.h.3", "group, ops 33–43"),
        ("transformer/h/3/mlp", "group, ops 41–43"),
        ("op 93", "op 93"),
        ("h.4 sigmoid", "op 53"),
        ("branch_2_1@GRAD", "gradient"),
        ("transformer.h.5…project_2.weight", "variable"),
        ("sigmoid_grad", "sigmoid_grad"),
    ]:
        box.fill(query)
        found = rows.all_inner_texts()
        assert first in found[0] and len({*found}) == len(found), query
    page.keyboard.press("Enter")
    expect(page.locator(".grad-side .selected > .title")).to_be_in_viewport()
    box.fill("op 9999")
    expect(page.locator(".results")).to_have_text("Nothing matches.")


def test_search_follows_a_toggle(page, app_url, expect):
    search(visit(page, app_url), "missing-grad-maker")
    expect(page.locator(".inspector h2")).to_have_text("range")
    page.keyboard.press("t")
    expect(page.locator(".world .box.error")).to_have_count(0)
    page.get_by_role("combobox", name="Search ops and variables").click()
    expect(page.locator(".results")).to_have_text("Nothing matches.")


def test_backspace_undoes_enter_one_level_at_a_time(page, app_url, expect):
    opened(page, app_url, layers(48))
    frames, stage = page.locator(".forward-side .frame"), page.locator(".stage")
    stage.focus()
    for keys, depth in [
        (["ArrowDown", "ArrowDown", "Enter"], 1),
        (["Backspace"], 0),
        (["Enter", "ArrowDown", "Enter"], 2),
        (["Backspace"], 1),
        (["Enter", "Backspace"], 1),
        (["Enter", "ArrowDown", "Backspace", "Backspace"], 0),
    ]:
        for key in keys:
            page.keyboard.press(key)
        camera(page)
        assert frames.count() == depth, keys
        expect(stage).to_be_focused()


def test_escape_returns_to_the_canvas(page, app_url, expect):
    title(visit(page, app_url), "sin").click()
    stage, inspector = page.locator(".stage"), page.locator(".inspector")
    page.keyboard.type("/mean")
    expect(page.get_by_role("option").first).to_be_visible()
    page.keyboard.press("Escape")
    expect(stage).to_be_focused()
    expect(page.locator(".results")).to_be_hidden()
    expect(inspector).to_be_visible()
    for inside in (inspector.locator("h2"), inspector.locator(".link").first):
        title(page, "sin").click()
        inside.click()
        camera(page)
        page.keyboard.press("Escape")
        expect(inspector).to_be_hidden()
        expect(stage).to_be_focused()


@pytest.mark.parametrize("size", [(1440, 900), (768, 1024)])
def test_side_by_side_folds_the_panel_and_fits_the_selection(new_page, app_url, expect, size):
    page = opened(new_page(*size), app_url, attention())
    panel = page.get_by_role("tab", name="Findings")
    search(page, "transformer.h.3.attn")
    expect(row(page, "branch_3_0")).to_be_attached()
    press(page, "Side by side")
    camera(page)
    assert page.locator(".canvas").bounding_box()["width"] > 0.9 * size[0]
    for side in ("forward", "grad"):
        assert is_within(page.locator(f".{side}-side .frame.selected"), page.locator(f"[data-side={side}]"))
    press(page, "Show panel")
    expect(panel).to_be_in_viewport()
    press(page, "Hide panel")
    press(page, "Forward")
    assert page.locator(".canvas").bounding_box()["width"] < 0.7 * size[0]


def test_step_keeps_its_panel_and_hides_the_gauges(new_page, app_url, expect):
    page = visit(new_page(768, 1024), f"{app_url}/?lesson=accumulation")
    turn_to(page, "Findings")
    expect(page.locator(".world .gauge").first).to_be_attached()
    turn_to(page, "Step")
    expect(page.locator(".canvas .gauge")).to_have_count(0)
    press(page, "Side by side")
    assert page.locator(".canvas").bounding_box()["width"] < 0.7 * 768


def test_an_exported_page_opens_on_the_view_that_was_exported(page, app_url, tmp_path, expect):
    search(opened(page, app_url, layers(48)), "tanh_40")
    expect(page.locator(".inspector h2")).to_have_text("tanh_40")
    press(page, "Grad")
    press(page, "Zoom in")
    scale = camera(page).partition("scale")[2]
    saved(page, tmp_path, download(page, "Export as HTML").decode())
    expect(page.locator("h1")).to_have_text("model.stopgrad")
    expect(page.locator(".inspector h2")).to_have_text("tanh_40")
    expect(row(page, "tanh_40", "grad")).to_be_in_viewport()
    assert camera(page).endswith(scale)


def test_a_full_page_still_opens_and_closes_the_groups_that_it_holds(page, tmp_path, expect):
    viewer = Conversation(structure(layers(48))).viewer
    card, _ = viewer.outline.cards.of_name["tanh_40"]
    viewer.reveal(card)
    saved(page, tmp_path, page_module.page(viewer, "forward", {"id": card.id}, most_bytes=0))
    page.locator(f'.forward-side [data-close="{card.parent.id}"]').dispatch_event("click")
    expect(row(page, "tanh_40")).to_have_count(0)
    search(page, card.parent.title)
    expect(row(page, "tanh_40")).to_be_in_viewport()
