"""In Chromium: the first picture of a big program against Netron's, and the time from a toggle to the new picture."""

from __future__ import annotations

import logging
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from benchmarks.figure import Figure, Median, Unavailable, corpus_case
from tests.browser.serving import serve

if TYPE_CHECKING:
    from playwright.sync_api import BrowserContext, Page

PATIENCE = 900_000  # ms
RUNS, TOGGLES = 3, 14
# The case, how many times Netron draws it (the second is slow), and the target for our time over Netron's.
CASES = [("big_resnet50", RUNS, 0.8), ("big_transformer_240", 1, 0.1)]
OUR_OVERVIEW, NETRONS_GRAPH = ".box.group", "body.default #origin .graph-node"
TIMELINE = ".timeline-picture"
NETRONS_QUESTION = "body.notification, body.alert"
# Logs each selector in the first frame that has it. Playwright's own waits poll too seldom to time anything.
_WATCH = """(function look(awaited) {
  const hosts = [...document.querySelectorAll("[data-testid=stBidiComponentIsolated]")];
  const roots = [document, ...hosts.map((host) => host.shadowRoot)];
  const found = awaited.filter((selector) => roots.some((root) => root?.querySelector(selector)));
  found.forEach((selector) => console.log(selector));
  requestAnimationFrame(() => look(awaited.filter((selector) => !found.includes(selector))));
})"""
_TRAIN = """import sys, torch
torch.manual_seed(0)
model = torch.nn.Sequential(*(layer for _ in range(6) for layer in (torch.nn.Linear(8, 8), torch.nn.Tanh())))
optimizer = torch.optim.SGD(model.parameters(), 0.05)
for _ in range(int(sys.argv[1])):
    x = torch.randn(16, 8)
    optimizer.zero_grad()
    (model(x) - x.tanh()).square().mean().backward()
    optimizer.step()
"""
# Timed in the page, from the click to the frame after the one in which the switch has moved.
_TOGGLE = """(row) => new Promise((done) => {
  const world = row.closest(".world"), start = performance.now();
  const state = () => world.querySelector(`[data-var="${row.dataset.var}"] .switch`).matches(".on"), before = state();
  const watch = new MutationObserver(() => {
    if (state() === before) return;
    watch.disconnect();
    requestAnimationFrame(() => setTimeout(() => done((performance.now() - start) / 1000)));
  });
  watch.observe(world, { childList: true });
  row.querySelector(".switch").dispatchEvent(new MouseEvent("click", { bubbles: true }));
})"""


def measure() -> list[Figure]:
    figures = []
    with _browser() as context:
        for name, runs, target in CASES:
            file = corpus_case(f"paddle2/{name}")
            figures += _first_pictures(context, name, file, runs, target)
        figures.append(_long_run(context))
        with serve() as server, closing(context.new_page()) as page:
            page.goto(server.url)
            page.locator(".label", has_text="loss =").first.wait_for()  # its first run is over
            lesson = _toggle_seconds(page, "positions")
            _upload(page, corpus_case("paddle2/big_transformer_240"))
            big = _toggle_seconds(page, "softmax_100.tmp_0")
    return [
        *figures,
        Figure("toggle to redrawn graph, range lesson", lesson, at_most=0.15),
        Figure("toggle to redrawn graph, big_transformer_240", big, lesson, "range lesson", at_most=5),
    ]


@contextmanager
def _browser() -> Iterator[BrowserContext]:
    try:
        import netron  # noqa: F401
        from playwright.sync_api import sync_playwright
    except ImportError as error:
        raise Unavailable(f"it needs {error.name}, from the bench extra") from error
    executable = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if executable is None:
        raise Unavailable("it needs Chromium on PATH")
    # No other host resolves, so Netron's requests never leave. Routing them instead would turn the cache off.
    options = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server"]
    with (
        sync_playwright() as playwright,
        closing(playwright.chromium.launch(executable_path=executable, args=options)) as browser,
    ):
        context = browser.new_context(viewport={"width": 1366, "height": 768})
        context.set_default_timeout(PATIENCE)
        context.add_init_script(f"{_WATCH}({[OUR_OVERVIEW, TIMELINE, NETRONS_GRAPH, NETRONS_QUESTION]})")
        context.add_init_script("localStorage.removeItem('stopgrad.programs')")
        yield context


def _first_pictures(context: BrowserContext, name: str, file: Path, runs: int, target: float) -> list[Figure]:
    """Both ways of opening a file, with each server already running and the browser's cache on."""

    def median(action: Callable[[Page], float], runs: int) -> float:
        times = []
        for _ in range(runs):
            context.clear_cookies()  # a new visitor, for whom the server has nothing ready
            with closing(context.new_page()) as page:
                times.append(action(page))
        return Median(times)

    with serve(file) as server:

        def visit(page: Page) -> float:
            return _until(page, OUR_OVERVIEW, lambda: page.goto(server.url, wait_until="commit"))

        def choose(page: Page) -> float:
            page.goto(f"{server.url}/?lesson=range")
            page.locator(".label", has_text="loss =").first.wait_for()
            return _upload(page, file)

        median(visit, 1)
        visited, chosen = median(visit, RUNS), median(choose, RUNS)
    with _netron(None) as url:

        def choose_in_netron(page: Page) -> float:
            _netrons_question(page, url)
            page.click("#message-button")
            page.locator("#open-file-button").wait_for()
            return _until(page, NETRONS_GRAPH, lambda: page.set_input_files("#open-file-dialog", file))

        peer_chosen = median(choose_in_netron, runs)
    with _netron(file) as url:

        def visit_netron(page: Page) -> float:
            loading = _netrons_question(page, url)
            page.hover("#message-button")
            page.mouse.down()
            return loading + _until(page, NETRONS_GRAPH, page.mouse.up)

        peer_visited = median(visit_netron, runs)
    return [
        Figure(f"first picture of {name}, from choosing the file", chosen, peer_chosen, "Netron", at_most=target),
        Figure(f"first picture of {name}, from loading the page", visited, peer_visited, "Netron", at_most=target),
    ]


def _long_run(context: BrowserContext) -> Figure:
    """Two real runs of one script, each from choosing its file to the timeline."""
    with tempfile.TemporaryDirectory() as folder, serve() as server:
        script, times = Path(folder, "train.py"), {1000: list[float](), 100_000: list[float]()}
        script.write_text(_TRAIN)
        for steps in times:
            watch = [sys.executable, "-m", "framework", "watch", "-o", f"{steps}.stopgrad", str(script), str(steps)]
            subprocess.run(watch, cwd=folder, check=True, capture_output=True)
        for steps in [*times] * (RUNS + 1):
            context.clear_cookies()
            with closing(context.new_page()) as page:
                page.goto(f"{server.url}/?lesson=range")
                page.locator(".label", has_text="loss =").first.wait_for()
                times[steps].append(_upload(page, Path(folder, f"{steps}.stopgrad"), TIMELINE))
    short, long = (Median(each[1:]) for each in times.values())
    return Figure("opening a run of 100,000 steps", long, short, "1,000 steps", at_most=2)


@contextmanager
def _netron(file: Path | None) -> Iterator[str]:
    import netron

    logging.getLogger(netron.server.__name__).setLevel(logging.WARNING)
    address = netron.serve(file and os.fspath(file), address=("127.0.0.1", 0))
    try:
        yield f"http://127.0.0.1:{address[1]}"
    finally:
        netron.stop(address)


def _netrons_question(page: Page, url: str) -> float:
    """Seconds until Netron asks about cookies, as it does on each visit. The wait for an answer is not counted."""
    seconds = _until(page, NETRONS_QUESTION, lambda: page.goto(url, wait_until="commit"))
    if "cookies" not in (question := page.inner_text("#message-text")):
        raise Unavailable(f"Netron says: {question}")
    return seconds


def _until(page: Page, selector: str, action: Callable[[], object]) -> float:
    """Seconds from `action` to the frame that holds `selector`."""
    with page.expect_console_message(lambda message: message.text == selector):
        start = time.perf_counter()
        action()
    return time.perf_counter() - start


def _upload(page: Page, file: Path, awaited: str = OUR_OVERVIEW) -> float:
    page.wait_for_timeout(500)
    page.get_by_role("button", name="Open your file").click()
    page.locator("input[type=file]").wait_for(state="attached")
    page.wait_for_timeout(500)
    return _until(page, awaited, lambda: page.set_input_files("input[type=file]", file))


def _toggle_seconds(page: Page, variable: str) -> float:
    page.wait_for_timeout(1000)
    page.fill(".search input", variable)
    page.keyboard.press("Enter")
    times = []
    for _ in range(TOGGLES + 2):
        page.wait_for_timeout(700)
        times.append(page.locator(".forward-side .row.selected").evaluate(_TOGGLE))
    return Median(times[2:])
