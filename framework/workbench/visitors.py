"""Every visitor's desk, under the secret that their browser holds, within the server's limits of memory and time."""

from __future__ import annotations

import secrets
import threading
import time

from framework.ir import limits
from framework.workbench.desk import Desk

SWEEP_SECONDS = 60


def new_secret() -> str:
    return secrets.token_hex(16)


class Visitors:
    def __init__(self) -> None:
        self._desks: dict[str, Desk] = {}
        self._lock = threading.Lock()
        self._sweeper = threading.Thread(target=self._sweep_for_ever, name="stopgrad sweeper", daemon=True)

    def desk_of(self, secret: str) -> Desk:
        with self._lock:
            if self._sweeper.ident is None:
                self._sweeper.start()
            desk = self._desks[secret] = self._desks.get(secret) or Desk()
            desk.used = time.monotonic()
            return desk

    def sweep(self) -> None:
        """Drop the desks that nobody has come back to, then put away the programs that were used longest ago."""
        now = time.monotonic()
        with self._lock:
            for secret, desk in [*self._desks.items()]:
                is_bare = not any(entry.bench for entry in [*desk.entries.values()]) and now - desk.used > SWEEP_SECONDS
                if is_bare or now - desk.used > limits.KEPT_SECONDS.value:
                    del self._desks[secret]  # the browser has what can come back
                    for identity in [*desk.entries]:
                        desk.put_away(identity)
            held = [(entry, desk) for desk in self._desks.values() for entry in [*desk.entries.values()] if entry.bench]
        held.sort(key=lambda each: each[0].used)
        # The newest always stays. If it is huge, it counts as half the room, so that it does not push out all others.
        room = limits.KEPT_BYTES.value
        excess = (
            sum(entry.size for entry, _ in held[:-1]) + sum(min(entry.size, room // 2) for entry, _ in held[-1:]) - room
        )
        for entry, desk in held[:-1]:
            if excess > 0 and desk.lock.acquire(blocking=False):
                excess -= entry.size
                try:
                    desk.put_away(entry.shelved.identity)
                finally:
                    desk.lock.release()

    def _sweep_for_ever(self) -> None:
        while True:
            time.sleep(SWEEP_SECONDS)
            self.sweep()
