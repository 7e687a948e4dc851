"""A class of 30 on one server, each toggling a flag of their own lesson: latency, memory and right answers.

The visitors speak Streamlit's websocket protocol, since 30 browsers on the same machine would measure themselves.
"""

from __future__ import annotations

import asyncio
import html
import random
import statistics
import time
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlencode

from streamlit.proto.BackMsg_pb2 import BackMsg
from streamlit.proto.ForwardMsg_pb2 import ForwardMsg
from websockets.asyncio.client import ClientConnection, connect

from benchmarks.figure import Figure, Unavailable
from benchmarks.paddle_peer import resident_bytes
from framework.diagnostics import Report, diagnose
from framework.diagnostics.flags import set_flags
from framework.diagnostics.report import changes
from framework.ir.words import number_text
from framework.teaching.lessons import Lesson, lessons
from tests.browser.serving import serve

VISITORS = 30
PAUSE = 5.0  # mean seconds between one visitor's toggles


@dataclass
class Visitor:
    """Arrives by a link that flips one flag, and then flips it back and forth with Reset and Undo."""

    lesson: Lesson
    variable: str
    wrong: list[str] = field(default_factory=list)
    answers: int = 0

    def __post_init__(self) -> None:
        program = self.lesson.program()
        self._reports = [diagnose(program.clone())]
        flag = not program.var(self.variable).stop_gradient
        changed = set_flags(program, **{"stop" if flag else "unstop": [self.variable]})  # type: ignore[arg-type]
        self._reports.append(diagnose(program))
        pairs = [("stop" if stopped else "unstop", name) for name, stopped in sorted(changed.items())]
        self._links = [urlencode([("lesson", self.lesson.name), *flags]) for flags in ([], pairs)]
        self._flipped, self._query, self._buttons = True, self._links[1], {"": ""}

    async def arrive(self, url: str) -> None:
        address = f"{url.replace('http', 'ws', 1)}/_stcore/stream"
        self._socket: ClientConnection = await connect(address, max_size=None, proxy=None, ping_interval=None)
        await self._run(None)

    async def leave(self) -> None:
        await self._socket.close()

    async def toggle(self) -> float:
        """The seconds until the whole page has arrived, numbers included."""
        start = time.perf_counter()
        page = await self._run("Reset" if self._flipped else "Undo")
        seconds, self._flipped = time.perf_counter() - start, not self._flipped
        expected = self._expected(self._reports[not self._flipped], self._reports[self._flipped])
        self.wrong += [f"{self.lesson.name}, {self.variable}: {each}" for each in expected if each not in page]
        if self._query != self._links[self._flipped]:
            self.wrong.append(f"{self.lesson.name}, {self.variable}: the link is {self._query}")
        self.answers += 1
        return seconds

    def _expected(self, before: Report, after: Report) -> list[str]:
        sentences = [self.lesson.title, *(sentence for _, sentence in changes(before, after))]
        if self.lesson.panel == "Findings":
            sentences += [each.message for each in after.findings]
            sentences += [f">{number_text(each.norm)}<" for each in after.parameters.values() if each.norm is not None]
        return sentences

    async def _run(self, button: str | None) -> str:
        request = BackMsg()
        request.rerun_script.query_string = self._query
        if button:
            request.rerun_script.widget_states.widgets.add(id=self._buttons[button], trigger_value=True)
        await self._socket.send(request.SerializeToString())
        page: list[str] = []
        while True:
            message = ForwardMsg.FromString(await asyncio.wait_for(self._socket.recv(decode=False), 300))
            element = message.delta.new_element
            if message.HasField("new_session"):
                page.clear()
            elif message.HasField("page_info_changed"):
                self._query = message.page_info_changed.query_string
            elif element.HasField("button"):
                self._buttons[element.button.label] = element.button.id
            elif element.HasField("html"):
                page.append(html.unescape(element.html.body))
            elif element.HasField("exception"):
                self.wrong.append(f"{self.lesson.name}, {self.variable}: {element.exception.message}")
            elif message.HasField("script_finished") and message.script_finished == ForwardMsg.FINISHED_SUCCESSFULLY:
                return "\n".join(page)


def enrol(count: int = VISITORS) -> list[Visitor]:
    """Visitors who share a lesson toggle different variables of it, so a leak between them gives a wrong answer."""
    course = [lesson for lesson in lessons().values() if lesson.group == "Lesson"]
    visitors = []
    for number in range(count):
        turn, index = divmod(number, len(course))
        names = [var.name for var in course[index].program().list_vars() if var.name.isidentifier()]
        visitors.append(Visitor(course[index], names[(-2 - turn) % len(names)]))
    return visitors


async def all_at_once(visitors: list[Visitor], rounds: int) -> list[float]:
    times: list[float] = []
    for _ in range(rounds):
        times += await asyncio.gather(*(visitor.toggle() for visitor in visitors))
    return times


async def at_their_own_pace(visitors: list[Visitor], toggles: int) -> list[float]:
    async def work(seed: int, visitor: Visitor) -> list[float]:
        draw, times = random.Random(seed), []
        for _ in range(toggles):
            await asyncio.sleep(draw.uniform(0, 2 * PAUSE))
            times.append(await visitor.toggle())
        return times

    return [each for times in await asyncio.gather(*(work(*pair) for pair in enumerate(visitors))) for each in times]


def measure() -> list[Figure]:
    if not Path("/proc/self/status").exists():
        raise Unavailable("it reads the server's memory from Linux's /proc")
    with serve() as server:
        return asyncio.run(_lesson(server.url, server.pid))


async def _lesson(url: str, pid: int) -> list[Figure]:
    for scout in enrol(13):  # every lesson once, so that the server's imports are not counted as the visitors' memory
        await scout.arrive(url)
        await scout.leave()
    empty, visitors = _megabytes(pid), enrol()
    await asyncio.gather(*(visitor.arrive(url) for visitor in visitors))
    alone = [await visitor.toggle() for visitor in visitors]
    paced = await at_their_own_pace(visitors, 6)
    burst = await all_at_once(visitors, 4)
    full = _megabytes(pid)
    await all_at_once(visitors, 20)
    later = _megabytes(pid)
    await asyncio.gather(*(visitor.leave() for visitor in visitors))
    return [
        Figure("class of 30: wrong answers", sum(len(visitor.wrong) for visitor in visitors), unit="", at_most=0),
        Figure("class of 30: toggle while the others read, median", statistics.median(alone)),
        Figure("class of 30: each toggling every 5 s, median", statistics.median(paced)),
        Figure("class of 30: each toggling every 5 s, 95th percentile", statistics.quantiles(paced, n=20)[-1]),
        Figure("class of 30: all toggling at once, median", statistics.median(burst)),
        Figure("class of 30: all toggling at once, slowest", max(burst)),
        Figure("class of 30: server memory before the class", empty, unit="MB"),
        Figure("class of 30: memory for each visitor", (full - empty) / VISITORS, unit="MB"),
        Figure("class of 30: memory after 600 more toggles", later, full, "before them", "MB", at_most=1.1),
    ]


def _megabytes(pid: int) -> float:
    return resident_bytes("VmRSS", pid) / 2**20
