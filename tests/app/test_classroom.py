import asyncio
from concurrent.futures import ThreadPoolExecutor

from benchmarks.classroom import all_at_once, enrol
from tests.browser.serving import serve


def test_thirty_visitors_toggling_at_once_each_get_their_own_answers():
    visitors = enrol(30)

    async def lesson(url):
        await asyncio.gather(*(visitor.arrive(url) for visitor in visitors))
        await all_at_once(visitors, rounds=2)
        await asyncio.gather(*(visitor.leave() for visitor in visitors))

    with serve() as server, ThreadPoolExecutor(1) as thread:
        # In a thread of its own: if a browser test ran first, Playwright's event loop is running in this one.
        thread.submit(asyncio.run, lesson(server.url)).result()
    assert len({(visitor.lesson.name, visitor.variable) for visitor in visitors}) == 30
    assert [visitor.answers for visitor in visitors] == [2] * 30
    assert [mistake for visitor in visitors for mistake in visitor.wrong] == []
