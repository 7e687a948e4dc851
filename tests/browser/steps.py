"""What a visitor does on the page."""

from pathlib import Path


def visit(page, url):
    page.goto(url)
    page.locator("[data-var]").first.wait_for()
    return page


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def turn_to(page, panel):
    page.get_by_role("tab", name=panel).click()


def upload(page, *files):
    press(page, "Open your file")
    page.locator("input[type=file]").set_input_files(files)
    page.locator("input[type=file]").wait_for(state="detached")


def held(name, content):
    return {"name": name, "mimeType": "application/octet-stream", "buffer": content}


def pick_variable(page, name):
    turn_to(page, "Variables")
    page.get_by_role("combobox", name="Variable", exact=True).click()
    page.get_by_role("option", name=name, exact=True).click()


def download(page, name):
    with page.expect_download() as started:
        press(page, name)
    return Path(started.value.path()).read_bytes()


def pick_program(page, name):
    page.get_by_role("combobox", name="Program", exact=True).click()
    page.get_by_role("combobox", name="Program", exact=True).fill(name)
    page.get_by_role("option", name=name).first.click()


def switch(page, name):
    return page.locator(f'.forward-side [data-var="{name.encode("utf-16-be").hex()}"] .switch').first
