"""The runs that a visitor asks for by name. Each starts a job, whose result goes to the bench's outcome."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from difflib import SequenceMatcher

from framework.backward.graph import Graph
from framework.backward.reach import Reach
from framework.diagnostics import isolated
from framework.diagnostics.analysis import Analysis
from framework.ir import EnforceNotMet, words
from framework.measure.experiments import GradientCheck
from framework.runtime.runner import Progress
from framework.workbench.bench import Workbench
from framework.workbench.original import Original, OwnValues, set_toggles, set_values
from framework.workbench.state import Curve, Version

MOST_CURVES = 5


def train(bench: Workbench, steps: int, rate: float) -> None:
    """This version, and those to compare it with, each from its first weights."""
    outcome, device, original, now = bench.now, bench.device, bench.original, bench.version
    versions: dict[str, Version] = {}
    for name, version in _worth_comparing(bench):
        if len(versions) < MOST_CURVES and all(version.trained_by != each.trained_by for each in versions.values()):
            versions[name] = version
    bench.trained = [*(each for each in bench.trained if each.trained_by != now.trained_by), now][-MOST_CURVES:]
    bench.typist = ""

    def work(progress: Progress) -> list[Curve]:
        curves: list[Curve] = []

        def overall(done: int, total: int) -> None:
            progress(len(curves) * total + done, len(versions) * total)

        for name, version in versions.items():
            losses: list[float] | str
            try:
                reach = outcome.structure.analysis.reach if version is now else _reach(original, version)
                losses = isolated.train(reach, steps, rate, device=device, progress=overall)
            except EnforceNotMet as error:
                losses = error.message.partition("\n")[0]
            curves.append(Curve(name, _changes(original.version, version), losses))
        return curves

    def deliver(curves: list[Curve]) -> None:
        outcome.curves, outcome.curve_settings = curves, (steps, rate)

    bench.start("Training", work, deliver)


def _worth_comparing(bench: Workbench) -> Iterator[tuple[str, Version]]:
    """Each gets the present values and loss, so that only its text and its toggles set it apart."""
    now = bench.version

    def alike(version: Version) -> Version:
        return replace(
            version, given=now.given, moment=now.moment, loss=now.loss if version.text == now.text else version.loss
        )

    yield "now", now
    if before := next((each for each in reversed(bench.history) if alike(each).trained_by != now.trained_by), None):
        yield f"before the last {'toggle' if before.text == now.text else 'edit'}", alike(before)
    yield "as opened", alike(bench.original.version)
    for number, version in enumerate(reversed(bench.trained), 1):
        yield f"trained earlier ({number})", alike(version)


def _reach(original: Original, version: Version) -> Reach:
    program = original.build(version)
    set_toggles(program, version.flags)
    set_values(program, OwnValues.of(program), version.given)
    return Analysis.of(Graph(program), version.loss).reach


def _changes(opened: Version, version: Version) -> str:
    old, new = ([line for line in (each.text or "").splitlines() if line.strip()] for each in (opened, version))
    edits = [each for each in SequenceMatcher(None, old, new).get_opcodes() if each[0] != "equal"]
    lines = [new[index].strip() for *_, start, end in edits for index in range(start, end)]
    lines = lines or [f"without {old[index].strip()}" for _, start, end, *_ in edits for index in range(start, end)]
    parts = [*lines[:2], *([f"{words.count(len(lines) - 2, 'more line')}"] if len(lines) > 2 else [])]
    for flag, said in ((True, "stopped"), (False, "not stopped")):
        if names := [name for name, stopped in version.flags.items() if stopped == flag]:
            parts.append(f"{words.listing(names)} {said}")
    if version.without_grad_maker:
        parts.append(f"no grad maker for {words.listing(sorted(version.without_grad_maker))}")
    return "; ".join(parts)


def check_gradient(bench: Workbench, name: str) -> None:
    outcome, reach, device = bench.now, bench.now.structure.analysis.reach, bench.device

    def deliver(check: GradientCheck) -> None:
        outcome.check = check

    bench.start(
        "Checking against finite differences",
        lambda progress: isolated.check_gradient(reach, name, device=device, progress=progress),
        deliver,
    )
