"""One open program: its versions, which Undo moves between, and the reports. It knows no Streamlit."""

from __future__ import annotations

import gc
import secrets
import threading
from collections import Counter, deque
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

from framework.backward.graph import Graph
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
from framework.workbench.original import Original, OwnValues, set_toggles, set_values
from framework.workbench.state import PATCHED, GivenValue, Outcome, Version, View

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
    now: Outcome
    before: Outcome | None  # what the last change is compared with

    def __init__(self, program: Program, name: str, lesson: Lesson | None = None, is_upload: bool = True) -> None:
        self.name, self.lesson, self.is_upload = name, lesson, is_upload and lesson is None
        self.served_at: int | None = None  # if it is the server's own FILE, when that was written
        self.identity = secrets.token_hex(6)  # on the visitor's desk, and in widget keys
        self.device = "cpu"
        self.job: Job | None = None
        self._is_new_job = False
        self.start_over(program)

    def start_over(self, program: Program) -> None:
        self.original = Original(program, self.lesson.notes if self.lesson else None)
        self.version = self.original.version
        self.history: deque[Version] = deque(maxlen=UNDO_DEPTH)
        self.undone: list[Version] = []
        self.trained: list[Version] = []
        self.action = ""  # the last one, in words
        self.typist = ""  # the field, in some tab, whose typing the last step takes in
        self.view = View(self.version.notes.panel, self.version.notes.learning_rate)
        self.view.compared = PATCHED if program.run and program.run.patched else ""
        self._take(self.original.program, self.original.values)
        self._survey()
        self.runs_unasked = self.is_small
        self.refresh()

    @classmethod
    def of_lesson(cls, lesson: Lesson) -> Workbench:
        return cls(lesson.program(), lesson.path.name, lesson)

    @property
    def label(self) -> str:
        title = self.version.notes.title
        return self.lesson.label if self.lesson and title == self.lesson.title else title.strip() or self.name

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
    def typed(self) -> str:
        """What the editor holds."""
        return self.version.draft.text if self.version.draft else self.version.text or ""

    @property
    def edited(self) -> bool:
        return self.typed != (self.original.version.text or "")

    @property
    def is_untouched(self) -> bool:
        return not self.history and not self.undone

    @property
    def thresholds(self) -> Thresholds:
        return self.version.thresholds

    def has_op(self, name: str) -> bool:
        return any(names_op(name, node.op, node.info) for node in self.graph.nodes)

    def flags(self) -> dict[str, bool]:
        return dict(sorted(self.version.flags.items()))

    def turn_to(self, panel: str) -> None:
        self.view.panel, self.typist = panel, ""

    def toggle(self, name: str) -> None:
        if self.program.var(name).stop_gradient:
            self.change(unstop=[name])
        else:
            self.change(stop=[name])

    def change(self, stop: Iterable[str] = (), unstop: Iterable[str] = (), clicked: Iterable[str] = ()) -> None:
        stop, unstop = [*stop], [*unstop]
        if set_flags(self.program, stop, unstop, self.graph):
            action = f"{'Stopped' if stop else 'Cleared the flag of'} {words.listing([*clicked] or stop + unstop)}."
            self.step_to(replace(self.version, flags=self.program.toggles()), action)

    @property
    def can_reset(self) -> bool:
        return bool(self.version.flags or self.version.waiting or self.version.without_grad_maker)

    def reset(self) -> None:
        version = replace(self.version, flags={}, waiting=(), without_grad_maker=frozenset())
        self.step_to(version, "Took back every toggle and what-if.")

    def choose_loss(self, name: str) -> None:
        self.step_to(replace(self.version, loss=name), f"Chose '{name}' as the loss.")

    def set_thresholds(self, thresholds: Thresholds) -> None:
        had_run = self.now.measured is not None
        self.step_to(replace(self.version, thresholds=thresholds), "Changed a threshold.")
        if had_run:
            self.run()

    def assume_no_grad_maker(self, types: Iterable[str]) -> None:
        assumed = sorted(types)
        action = f"Took away the grad maker of {words.listing(assumed)}." if assumed else "Gave the grad makers back."
        self.step_to(replace(self.version, without_grad_maker=frozenset(assumed)), action)

    def give_values(self, values: Mapping[str, Any], random: bool = False) -> None:
        declared = {name: (var.shape, var.dtype) for name in values for var in [self.program.var(name)]}
        given = {name: GivenValue(array, declared[name], random) for name, array in values.items()}
        action = f"{'Made up' if random else 'Took the'} values for {words.listing([*values])}."
        self.step_to(replace(self.version, given={**self.version.given, **given}), action)
        self.run()

    def step_to(self, version: Version, action: str, goes_on: bool = False, program: Program | None = None) -> None:
        """Make `version` the next step, or with `goes_on` the rest of this one. `program` is it, if built already."""
        last = self.version
        if version == last:
            return
        self.show(replace(version, action=action), program)
        if not goes_on:
            self.history.append(last)
        self.undone, self.action = [], action

    def name_last_step(self, action: str) -> None:
        self.version, self.action, self.typist = replace(self.version, action=action), action, ""

    def undo(self) -> None:
        if self.history:
            last = self.version
            self.show(self.history[-1])
            self.history.pop()
            self.undone.append(last)
            self.action = f"Undone: {last.action}"

    def redo(self) -> None:
        if self.undone:
            last = self.version
            self.show(self.undone[-1])
            self.history.append(last)
            self.action = self.undone.pop().action

    def show(self, version: Version, program: Program | None = None) -> None:
        """Move to a version, doing only the work that its differences need. If that fails, nothing has changed."""
        last, before, state = self.version, self.now, dict(vars(self))
        self.version, self.typist = version, ""
        if (version.trained_by, version.thresholds, version.moment) == (last.trained_by, last.thresholds, last.moment):
            self.before = None
            return
        try:
            if version.built_from != last.built_from:
                program = program or self.original.build(version)
                self._take(program, OwnValues.of(program))
            if version.loss:
                choose_loss(self.graph, version.loss)
            set_toggles(self.program, version.flags)
            self.program.run_moment = version.moment
            if (version.built_from, version.given, version.loss) != (last.built_from, last.given, last.loss):
                set_values(self.program, self.own_values, version.given)
                self._survey()
                self.runs_unasked &= self.is_small
            self.refresh()
        except EnforceNotMet:
            vars(self).update(state)
            raise
        if (version.text, version.given, version.loss, version.moment) == (
            last.text,
            last.given,
            last.loss,
            last.moment,
        ):
            self.before = before

    def refresh(self) -> None:
        """Diagnose the structure now, and leave the numbers to a job."""
        self.cancel()
        self.before = None
        loss, why = self.version.loss, self._why_no_run()
        self.now = Outcome(engine.diagnose_graph(self.graph, loss, thresholds=self.thresholds, why_no_run=why))
        self.view.finding, self.view.step, self.view.revealed = None, 0, False
        if self.runs_unasked:
            self.run()

    def run(self) -> None:
        if not self.can_run:
            return
        outcome, graph, device = self.now, self.graph, self.device
        loss, thresholds = self.version.loss, self.thresholds

        def measure(progress: Progress) -> Diagnosis:
            return isolated.diagnose_graph(graph, loss, thresholds=thresholds, device=device, progress=progress)

        def deliver(diagnosis: Diagnosis) -> None:
            if diagnosis.report.diagnostics != self.report.diagnostics:
                self.view.finding = None
            outcome.measured = diagnosis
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
        elif self.job and self.job.has_ended:
            self.collect(0)

    def collect(self, seconds: float) -> bool:
        """Wait for the job, and take its result if it has ended."""
        job = self.job
        if job is None or not job.wait(seconds):
            return job is None
        self.job = None
        if job.cancelled:
            self.now.failure = "The run was stopped, because no page was showing it."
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

    def _take(self, program: Program, own_values: OwnValues) -> None:
        self.graph = Graph(program)
        self.program, self.own_values = program, own_values
        self.losses = loss_candidates(self.graph)

    def _survey(self) -> None:
        """What keeps the program from running. No flag changes that."""
        self.without_value, kernelless = obstacles(Analysis.of(self.graph, self.version.loss).reach, {})
        self.without_kernel = Counter(op.type for op in kernelless)

    def _why_no_run(self) -> str:
        if self.without_kernel:
            return f"no kernel for {words.listing([*self.without_kernel])}"
        return f"no value for {words.listing(self.without_value)}" if self.without_value else "not run yet"
