"""Nothing is lost: to a reload, Back, a dropped connection, a restart, or a slip of the hand."""

import os
import re

import pytest

from framework.resources import samples_folder
from tests.browser.serving import serve
from tests.browser.steps import download, held, pick_program, press, switch, turn_to, upload, visit

DEQUANTIZE = samples_folder() / "paddle2_dequantize" / "program.pdmodel"
ON, OFF = re.compile(r"\bon\b"), "switch"
THREE = "h = data(value=[[1.0]])\nW = parameter(value=[[2.0]])\nh = h @ W\nh = h @ W\nh = h @ W\nloss = mean(h)\n"


@pytest.fixture
def stop(expect):
    def stop(page, *names):
        for name in names:
            switch(page, name).click()
            expect(switch(page, name)).to_have_class(ON)

    return stop


@pytest.fixture
def write(expect):
    def write(page, text, shown):
        turn_to(page, "Edit")
        page.get_by_label("Program text").fill(text)
        expect(page.locator(".canvas")).to_contain_text(shown)

    return write


def heading(page):
    return page.locator(".sg-heading")


def editor(page):
    return page.get_by_label("Program text")


def test_a_reload_keeps_an_upload_with_its_toggles_panel_and_history(page, app_url, expect, stop):
    upload(visit(page, app_url), DEQUANTIZE)
    stop(page, "dequantized", "head")
    turn_to(page, "Variables")
    page.get_by_text("Your toggles").wait_for()
    page.reload()
    expect(page.get_by_role("tab", name="Variables")).to_have_attribute("aria-selected", "true")
    expect(switch(page, "head")).to_have_class(ON)
    press(page, "Undo")
    expect(switch(page, "head")).to_have_class(OFF)
    expect(switch(page, "dequantized")).to_have_class(ON)


def test_a_reload_keeps_what_was_typed_a_moment_before(page, app_url, expect):
    turn_to(visit(page, app_url), "Edit")
    editor(page).fill("w = parameter(shape=[2])\nhasty = tanh(w)\nloss = mean(hasty)")
    page.reload()
    expect(page.locator(".canvas")).to_contain_text("hasty")


def test_back_and_forward_go_from_program_to_program_and_keep_each(page, app_url, expect, stop):
    visit(page, f"{app_url}/?lesson=chain_rule")
    pick_program(page, "Lesson 2")
    stop(page, "penalty", "fit")
    upload(page, DEQUANTIZE)
    stop(page, "head")
    pick_program(page, "Lesson 6")
    expect(page).to_have_url(re.compile("lesson=blocked$"))
    for move, title, address in (
        (page.go_back, "program.pdmodel", r"\?open=\w+$"),
        (page.go_back, "read twice", r"\?lesson=accumulation&stop=fit&stop=penalty$"),
        (page.go_back, "The chain rule", r"\?lesson=chain_rule$"),
        (page.go_forward, "read twice", "stop=penalty$"),
        (page.go_forward, "program.pdmodel", r"\?open=\w+$"),
    ):
        move()
        expect(heading(page)).to_contain_text(title)
        expect(page).to_have_url(re.compile(address))
    expect(switch(page, "head")).to_have_class(ON)


def test_a_program_stays_in_the_list_until_it_is_closed(page, app_url, expect, stop):
    upload(visit(page, app_url), DEQUANTIZE)
    stop(page, "head")
    pick_program(page, "Lesson 6")
    expect(heading(page)).to_contain_text("A forgotten stop")
    pick_program(page, "program.pdmodel")
    expect(switch(page, "head")).to_have_class(ON)
    page.get_by_test_id("stPopoverButton").filter(has_text="Close").first.click()
    press(page, "Close this program")
    expect(heading(page)).to_contain_text("A forgotten stop")
    page.go_back()
    expect(page.locator(".sg-refusal")).to_contain_text("was closed")
    expect(page).to_have_url(re.compile("lesson=blocked$"))


def test_a_connection_that_drops_for_longer_than_the_session_lives(page, expect, stop, write):
    page.add_init_script(
        "window.WebSocket = class extends WebSocket { constructor(...a) { super(...a); window.socket = this; } }"
    )
    with serve(env=os.environ | {"STREAMLIT_SERVER_DISCONNECTED_SESSION_TTL": "0"}) as server:
        upload(visit(page, server.url), held("mine.sg", THREE.encode()))
        stop(page, "h#3")
        write(page, THREE.replace("mean(h)", "mean(tanh(h))"), "tanh")
        session = page.evaluate("stopgradPage.session")
        page.context.set_offline(True)
        page.evaluate("socket.close()")
        editor(page).fill(THREE.replace("mean(h)", "mean(sigmoid(h))"))
        page.wait_for_timeout(1000)
        page.context.set_offline(False)
        page.wait_for_function("old => stopgradPage.session !== old", arg=session)
        expect(page.locator(".canvas")).to_contain_text("sigmoid")
        expect(heading(page)).to_contain_text("mine.sg")
        expect(switch(page, "h#3")).to_have_class(ON)
        press(page, "Undo")
        expect(editor(page)).to_have_value(re.compile("tanh"))


def test_a_restart_keeps_text_programs_and_says_which_upload_is_gone(page, expect, stop, write):
    with serve() as server:
        upload(visit(page, server.url), DEQUANTIZE)
        stop(page, "head")
        press(page, "New")
        write(page, THREE, "h#3")
        stop(page, "h#3")
        pick_program(page, "Lesson 6")
        expect(heading(page)).to_contain_text("A forgotten stop")
        write(page, "w = parameter(shape=[2])\nmine = tanh(w)\nloss = mean(mine)", "mine")
        session = page.evaluate("stopgradPage.session")
    with serve(port=server.port):
        page.wait_for_function("old => stopgradPage.session !== old", arg=session)
        expect(page.locator(".sg-expired")).to_contain_text("program.pdmodel has expired")
        expect(page.locator(".canvas")).to_contain_text("mine")
        pick_program(page, "program.sg")
        expect(switch(page, "h#3")).to_have_class(ON)
        press(page, "Undo")
        expect(switch(page, "h#3")).to_have_class(OFF)
        upload(page, DEQUANTIZE)
        expect(switch(page, "head")).to_have_class(ON)
        expect(page.locator(".sg-expired")).to_have_count(0)


def test_a_teachers_link_opens_the_same_page_for_a_second_visitor(new_page, app_url, expect, stop, write):
    teacher, question = visit(new_page(), app_url), "Is <b>W</b> *trained*?"
    press(teacher, "New")
    write(teacher, THREE, "h#3")
    for field, text in (("Title", "三 products"), ("Question", question), ("Answer", "Only\nonce.")):
        teacher.get_by_label(field, exact=True).fill(text)
    expect(heading(teacher)).to_contain_text("once.")  # with the caret still in that field
    stop(teacher, "h#3")
    turn_to(teacher, "Train")
    expect(teacher).to_have_url(re.compile("panel=Train"))
    press(teacher, "Save")
    for link in (teacher.url, teacher.get_by_test_id("stPopoverBody").locator("code").inner_text()):
        student = visit(new_page(), link)
        expect(heading(student)).to_contain_text(f"三 products. {question}")
        expect(student.get_by_text("once.")).to_be_hidden()
        expect(switch(student, "h#3")).to_have_class(ON)
        expect(student.get_by_role("tab", name="Train")).to_have_attribute("aria-selected", "true")
    stop(student, "W")
    teacher.reload()
    expect(switch(teacher, "W")).to_have_class(OFF)


def test_the_address_of_an_upload_gives_another_visitor_nothing(new_page, app_url, expect):
    upload(owner := visit(new_page(), app_url), held("secret.sg", THREE.encode()))
    expect(owner).to_have_url(re.compile(r"\?open=\w+$"))
    stranger = visit(new_page(), owner.url)
    expect(stranger.locator(".sg-refusal")).to_contain_text("An upload never travels in a link")
    expect(heading(stranger)).to_contain_text("The missing grad maker")


def test_a_link_never_replaces_the_visitors_own_edit_of_that_lesson(page, app_url, expect, write):
    write(visit(page, app_url), THREE, "h#3")
    expect(visit(page, f"{app_url}/?lesson=range&stop=positions").locator(".canvas")).to_contain_text("positions")
    pick_program(page, "(changed)")
    expect(page.locator(".canvas")).to_contain_text("h#3")


def test_tab_indents_and_discarding_can_be_undone(page, app_url, expect, write):
    write(visit(page, app_url), THREE, "h#3")
    for key in ("Tab", "Tab", "Space"):
        page.keyboard.press(key)
    expect(editor(page)).to_have_value(THREE + " " * 9)
    page.keyboard.press("Escape")
    expect(editor(page)).not_to_be_focused()
    press(page, "Discard my edits")
    expect(editor(page)).to_have_value(re.compile("positions = range"))
    press(page, "Undo")
    expect(editor(page)).to_have_value(THREE + " " * 9)


def test_a_stop_follows_its_line_past_an_equal_one_typed_above(page, app_url, expect, stop, write):
    write(visit(page, app_url), THREE, "h#3")
    stop(page, "h#3")
    editor(page).evaluate("(area, at) => { area.focus(); area.setSelectionRange(at, at); }", THREE.index("h = h"))
    page.keyboard.insert_text("h = h @ W\n")
    expect(switch(page, "h#5")).to_be_visible()
    expect(switch(page, "h#4")).to_have_class(ON)
    assert download(page, "Download the text").decode().count('variable("h#4").stop_gradient = True') == 1


def test_an_upload_goes_on_when_the_menu_is_closed(page, app_url, expect):
    waiting = []
    page.route("**/_stcore/upload_file/**", lambda route: waiting.append(route))
    press(visit(page, app_url), "Open your file")
    page.locator("input[type=file]").set_input_files(held("slow.sg", THREE.encode()))
    turn_to(page, "Memory")
    expect(page.get_by_label("Or paste")).to_have_count(0)
    expect(page.get_by_test_id("stFileChip")).to_be_visible()
    waiting[0].continue_()
    expect(heading(page)).to_contain_text("slow.sg")
    expect(page.get_by_test_id("stFileChip")).to_have_count(0)


def test_a_double_click_applies_one_repair(page, app_url, expect):
    text = "w = parameter(value=[1.0])\nv = parameter(value=[1.0])\nq = dequantize(v)\np = range(0.0, 1.0, 1.0)\n"
    upload(visit(page, app_url), held("two.sg", f"{text}loss = mean(w * p * w + q)".encode()))
    repair = page.get_by_role("button", name="Apply the repair")
    repair.click()
    expect(repair).to_have_count(0)
    harmful = page.get_by_role("button", name="Apply anyway")
    harmful.hover()
    page.mouse.down(click_count=2)  # the second click, however late the page lets it land on this button
    page.mouse.up(click_count=2)
    turn_to(page, "Variables")
    page.get_by_text("Your toggles").wait_for()
    expect(switch(page, "q")).to_have_class(OFF)


def test_a_refusal_is_seen_on_a_phone(new_page, app_url, expect):
    page = visit(new_page(390, 844), app_url)
    upload(page, held("model.pt", b"PK\x03\x04" + b"\0" * 26 + b"archive/data.pkl"))
    expect(page.locator(".sg-refusal")).to_be_in_viewport(ratio=1)


def test_back_in_the_middle_of_typing_loses_nothing(page, app_url, expect):
    press(visit(page, f"{app_url}/?lesson=chain_rule"), "New")
    editor(page).fill(THREE)
    page.go_back()
    expect(heading(page)).to_contain_text("The chain rule")
    page.go_forward()
    expect(page.locator(".canvas")).to_contain_text("h#3")


def test_a_second_tab_follows_the_first(page, app_url, expect, stop, write):
    press(visit(page, app_url), "New")
    expect(page).to_have_url(re.compile("open="))
    second = visit(page.context.new_page(), page.url)
    write(page, THREE, "h#3")
    stop(page, "h#3")
    expect(editor(second)).to_have_value(THREE)
    expect(switch(second, "h#3")).to_have_class(ON)


def test_an_earlier_address_of_an_open_program_is_offered_beside_it(page, app_url, expect, stop):
    press(visit(page, app_url), "New")
    stop(page, "w")
    expect(page).to_have_url(re.compile("stop=w"))
    earlier = page.url
    press(page, "Reset")
    expect(switch(page, "w")).to_have_class(OFF)
    expect(switch(visit(page, earlier), "w")).to_have_class(OFF)
    press(page, "Open the address's version too")
    expect(switch(page, "w")).to_have_class(ON)
