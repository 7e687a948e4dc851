"""One visitor's open program: its toggles, their history and the reports. It knows no Streamlit."""

from __future__ import annotations

import gc
import threading
import uuid
from collections import Counter, deque
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from framework.backward.graph import Graph
from framework.backward.reach import Reach, stopped_variables
from framework.diagnostics import engine, isolated
from framework.diagnostics.analysis import Analysis
from framework.diagnostics.diagnostic import Thresholds
from framework.diagnostics.flags import set_flags
from framework.diagnostics.judge import Diagnosis, judge
from framework.diagnostics.loss import choose_loss, loss_candidates
from framework.diagnostics.report import Report, changes
from framework.ir import EnforceNotMet, Program, words
from framework.measure.readiness import obstacles
from framework.ops.info import names_op
from framework.runtime.runner import Progress
from framework.teaching.lessons import Lesson, lessons
from framework.workbench.answers import Answers
from framework.workbench.job import Job
from framework.workbench.state import Outcome, Toggles, View

SMALL_OPS, SMALL_BYTES = 1000, 64 << 20  # up to here, a program's numbers are run unasked
UNDO_DEPTH = 100
PATIENCE = 0.5  # seconds that a page waits for a small run, so that a toggle is drawn once

_torch_is_loaded = threading.Event()


def _warm_up(freeze: bool) -> None:
    """Torch's first backward pass imports a second's worth of modules. Pay while the visitor reads, not on a toggle."""
    engine.diagnose(lessons()["chain_rule"].program())
    if freeze:
        # Else every full collection walks torch's modules, for up to half a second. What is open now is never freed.
        gc.collect()
        gc.freeze()


class Workbench:
    toggles: Toggles

    def __init__(self, program: Program, name: str, lesson: Lesson | None = None) -> None:
        self.name, self.lesson = name, lesson
        self.identity = uuid.uuid4().hex  # in widget keys, so that another program starts with fresh widgets
        self.view = View(lesson.panel if lesson else "Findings")
        self.thresholds, self.device = Thresholds(), "cpu"
        self.job: Job | None = None
        self._is_new_job = False
        self.edited = False
        self.draft: str | None = None  # the editor's text, while it has a mistake
        self.mistake: EnforceNotMet | None = None
        self.loss: str | None = None
        self._take(program)
        self.runs_unasked = self.is_small
        self.refresh()

    @property
    def diagnosis(self) -> Diagnosis:
        return self.now.measured or self.now.structure

    @property
    def report(self) -> Report:
        return self.diagnosis.report

    @property
    def answers(self) -> Answers:
        return Answers(self.diagnosis.analysis)

    @property
    def is_small(self) -> bool:
        return len(self.graph.nodes) <= SMALL_OPS and self._tensor_bytes <= SMALL_BYTES

    @property
    def _tensor_bytes(self) -> int:
        return sum(getattr(tensor, "nbytes", 0) for tensor in self.program.values.values())

    @property
    def can_run(self) -> bool:
        return not self.without_value and not self.without_kernel

    @property
    def code(self) -> str | None:
        """The text of a hand-written program."""
        sources = self.program.sources
        return next(iter(sources.values())) if self.program.dialect.hand_written and len(sources) == 1 else None

    def has_op(self, name: str) -> bool:
        return any(names_op(name, node.op, node.info) for node in self.graph.nodes)

    def toggle(self, name: str) -> None:
        if self.program.var(name).stop_gradient:
            self.change(unstop=[name])
        else:
            self.change(stop=[name])

    def change(self, stop: Iterable[str] = (), unstop: Iterable[str] = (), clicked: Iterable[str] = ()) -> None:
        stop, unstop = [*stop], [*unstop]
        if not set_flags(self.program, stop, unstop, self.graph):
            return
        named = [*clicked] or stop + unstop
        self.history.append(self.toggles)
        flipped = frozenset(stopped_variables(self.program) ^ self.as_opened)
        self.toggles = Toggles(flipped, self.toggles.clicked | {*named})
        self._toggled(f"{'Stopped' if stop else 'Cleared the flag of'} {words.listing(named)}.")

    def undo(self) -> None:
        if self.history:
            self._set(self.history.pop())
            self._toggled("Undid the last change.")

    def reset(self) -> None:
        if self.toggles.flipped:
            self.history.append(self.toggles)
            self._set(Toggles())
            self._toggled("Put every flag back as it was opened.")

    def restore(self, flags: Mapping[str, bool]) -> None:
        """Set exactly these flags, as a link or an earlier version of the program had them."""
        flipped = {v for v in self.program.list_vars() if v.name in flags and flags[v.name] != (v in self.as_opened)}
        if flipped:
            self.history.append(self.toggles)
            self._set(Toggles(frozenset(flipped), frozenset(var.name for var in flipped)))
            self.refresh()

    def flags(self) -> dict[str, bool]:
        return {var.name: var.stop_gradient for var in sorted(self.toggles.flipped, key=lambda var: var.name)}

    def reach_with(self, toggles: Toggles) -> Reach:
        return Reach(self.graph, self.now.structure.analysis.reach.targets, self.as_opened ^ toggles.flipped)

    def choose_loss(self, name: str) -> None:
        choose_loss(self.graph, name)
        self.loss = name
        self._inputs_changed()

    def give_values(self, values: Mapping[str, Any], random: bool = False) -> None:
        program = self.program
        program.values = {**program.values, **values}  # a new dict: a cancelled job may still be reading the old one
        program.random_values = program.random_values | {*values} if random else program.random_values - {*values}
        self._inputs_changed()
        self.run()

    def assume_no_grad_maker(self, types: Iterable[str]) -> None:
        program = self.program.clone()
        program.without_grad_maker = {*types}
        for old, new in zip(self.program.list_vars(), program.list_vars(), strict=True):
            new.stop_gradient = old in self.as_opened
        self.replace(program)

    def replace(self, program: Program) -> None:
        """Go on with another version of the program, keeping the toggles that still name a variable."""
        flags, state = self.flags(), dict(vars(self))
        self.loss = self.loss if self.loss and program.global_block().has_var(self.loss) else None
        try:
            self._take(program)
            self.runs_unasked &= self.is_small
            self.refresh()
        except EnforceNotMet:
            vars(self).update(state)
            raise
        self.restore(flags)

    def refresh(self) -> None:
        """Diagnose the structure now, and leave the numbers to a job."""
        self.cancel()
        self.before: Outcome | None = None
        self.now = Outcome(
            engine.diagnose_graph(self.graph, self.loss, thresholds=self.thresholds, why_no_run=self._why_no_run())
        )
        self.view.finding, self.view.step, self.view.revealed = None, 0, False
        if self.runs_unasked:
            self.run()

    def run(self) -> None:
        if not self.can_run:
            return
        outcome, graph, loss, thresholds, device = self.now, self.graph, self.loss, self.thresholds, self.device

        def measure(progress: Progress) -> Diagnosis:
            return isolated.diagnose_graph(graph, loss, thresholds=thresholds, device=device, progress=progress)

        def deliver(diagnosis: Diagnosis) -> None:
            outcome.measured, self.view.finding = diagnosis, None
            if diagnosis.report.numbers is not None and not _torch_is_loaded.is_set():
                _torch_is_loaded.set()
                threading.Thread(target=_warm_up, args=(self.is_small,), name="stopgrad warm-up").start()

        self.start("Running forward and backward", measure, deliver)

    def start(self, label: str, work: Callable[[Progress], Any], deliver: Callable[[Any], None]) -> None:
        self.cancel()
        self.now.failure = ""
        self.job, self._is_new_job = Job(label, work, deliver), True

    def cancel(self) -> None:
        if self.job:
            self.job.cancel()
            self.job = None

    def catch_up(self) -> None:
        """Before drawing. The first run pays for importing torch, so that one starts only after the picture."""
        if self.job and _torch_is_loaded.is_set() and self.is_small and self._is_new_job:
            self._is_new_job = False
            self.collect(PATIENCE)

    def collect(self, seconds: float) -> bool:
        """Wait for the job, and take its result if it has ended."""
        job = self.job
        if job is None or not job.wait(seconds):
            return job is None
        self.job = None
        try:
            job.finish()
        except EnforceNotMet as error:
            self.now.failure = str(error)
        except MemoryError:
            self.now.failure = "The run ran out of memory."
        self.free_memory_soon()
        return True

    def free_memory_soon(self) -> None:
        """Programs are cyclic, and the collector counts objects, not bytes: dropped tensors could linger for hours."""
        if self._tensor_bytes > SMALL_BYTES // 8:
            timer = threading.Timer(3, gc.collect)
            timer.daemon = True
            timer.start()

    def what_changed(self) -> list[tuple[str, str]]:
        """A report with numbers is compared only with another: a finding that was not looked for is not cleared."""
        if self.before is None:
            return []
        if self.program.run is not None:  # a toggle cannot clear what only the whole run showed
            analyses = (each.structure.analysis.with_flags([], []) for each in (self.before, self.now))
            return changes(*map(judge, analyses))
        if self.before.measured and self.now.measured:
            return changes(self.before.measured.report, self.now.measured.report)
        return changes(self.before.structure.report, self.now.structure.report)

    def _take(self, program: Program) -> None:
        self.graph = Graph(program)
        self.program, self.as_opened = program, frozenset(stopped_variables(program))
        self.toggles = Toggles()
        self.action = ""
        self.history: deque[Toggles] = deque(maxlen=UNDO_DEPTH)
        self.losses = loss_candidates(self.graph)
        self._survey()

    def _inputs_changed(self) -> None:
        self._survey()
        self.runs_unasked &= self.is_small
        self.refresh()

    def _survey(self) -> None:
        """What keeps the program from running. No flag changes that."""
        self.without_value, kernelless = obstacles(Analysis.of(self.graph, self.loss).reach, {})
        self.without_kernel = Counter(op.type for op in kernelless)

    def _why_no_run(self) -> str:
        if self.without_kernel:
            return f"no kernel for {words.listing([*self.without_kernel])}"
        return f"no value for {words.listing(self.without_value)}" if self.without_value else "not run yet"

    def _set(self, toggles: Toggles) -> None:
        for var in self.toggles.flipped ^ toggles.flipped:
            var.stop_gradient = not var.stop_gradient
        self.toggles = toggles

    def _toggled(self, action: str) -> None:
        before = self.now
        self.refresh()
        self.before, self.action = before, action
