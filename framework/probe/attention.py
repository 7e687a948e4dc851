"""When to look closely. Every step is measured, but only a few iterations are traced.

While `tracing`, every op is recorded. While `auditing`, which lasts as long or longer, every call of the loop is.
"""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Hashable

_FIRST_CALLS = 3  # a state that is carried over, or a replica that waits, shows in the second
_MOST_TRACED, _MOST_AUDITED = 24, 200  # backward calls in one look
_AUDITED_STEPS = 3
_WAIT_FOR_OPTIMIZER = 16
_FREE_LOOKS = 8  # after these, a change gets a look only once the run is twice as long
_FIRST_ROUTINE, _ROUTINE_FACTOR = 32, 4
_MOST_REMEMBERED = 10_000


class Attention:
    def __init__(self, wanted_step: int | None = None) -> None:
        self.tracing = self.auditing = True
        self.look = 0  # counts them
        self.wanted_step = wanted_step
        self._calls, self._least = 0, _FIRST_CALLS
        self._awaited: set[Hashable] = set()
        self._steps: Counter[int] = Counter()
        self._recent: deque[Hashable] = deque(maxlen=8)
        self._known: set[Hashable] = set()
        self._changed = False
        self._last_look, self._routine = 0, _FIRST_ROUTINE
        self._total = 0

    def notice(self, fact: Hashable, traced: bool = False) -> None:
        """Something that is the same in every iteration of a steady run. A new one asks for a look."""
        if fact not in self._known and len(self._known) < _MOST_REMEMBERED:
            self._known.add(fact)
            self._changed |= not (self.tracing if traced else self.auditing)

    def trace_until(self, call: int) -> None:
        self._least = max(self._least, call)

    def stepped(self, optimizer: int) -> None:
        if self.auditing:
            self._steps[optimizer] += 1

    def after_backward(self, site: Hashable, step: int, optimizers: int) -> None:
        """Decide about the calls to come. `step` is the one that this call belongs to."""
        self._total += 1
        is_new = site not in self._recent
        self._recent.append(site)
        if self.auditing:
            self._calls += 1
            self._awaited.discard(site)
            waits = len(self._steps) < optimizers and self._calls < _WAIT_FOR_OPTIMIZER
            self.tracing &= self._calls < self._least or (bool(self._awaited or is_new) and self._calls < _MOST_TRACED)
            few = min(self._steps.values(), default=self._calls if not optimizers else 0) < _AUDITED_STEPS
            self.auditing = self.tracing or ((waits or few) and self._calls < _MOST_AUDITED)
        is_due = self._total >= self._routine
        if is_due:
            self._routine *= _ROUTINE_FACTOR
        may = self.look < _FREE_LOOKS or self._total >= 2 * self._last_look
        is_wanted = self.wanted_step is not None and self.wanted_step - 1 <= step <= self.wanted_step
        if (is_due or is_wanted or (self._changed and may)) and not self.tracing:
            self._begin()

    def _begin(self) -> None:
        if not self.auditing:
            self.look += 1
            self._steps.clear()
        self.tracing = self.auditing = True
        self._awaited = {*self._recent}
        # With several calls in an iteration, the forward pass of the next one may have run already.
        self._calls, self._least = 0, 1 if len(self._awaited) == 1 else 2 * len(self._awaited)
        self._changed, self._last_look = False, self._total
