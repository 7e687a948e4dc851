"""The runs that a visitor asks for by name. Each starts a job, whose result goes to the bench's outcome."""

from __future__ import annotations

from framework.diagnostics import isolated
from framework.ir import EnforceNotMet
from framework.measure.experiments import GradientCheck
from framework.runtime.runner import Progress
from framework.workbench.bench import Workbench
from framework.workbench.state import Toggles

Curves = dict[str, list[float] | str]


def train(bench: Workbench, steps: int, rate: float) -> None:
    """Under the flags as they are, as they were before the last toggle, and as they were opened."""
    versions = {bench.toggles.flipped: "now"}
    if bench.history:
        versions.setdefault(bench.history[-1].flipped, "before the last toggle")
    versions.setdefault(frozenset(), "as opened")
    reaches = {name: bench.reach_with(Toggles(flipped)) for flipped, name in versions.items()}
    outcome, device = bench.now, bench.device

    def work(progress: Progress) -> Curves:
        curves: Curves = {}

        def overall(done: int, total: int) -> None:
            progress(len(curves) * total + done, len(reaches) * total)

        for name, reach in reaches.items():
            try:
                curves[name] = isolated.train(reach, steps, rate, device=device, progress=overall)
            except EnforceNotMet as error:
                curves[name] = error.message.partition("\n")[0]
        return curves

    def deliver(curves: Curves) -> None:
        outcome.curves, outcome.curve_settings = curves, (steps, rate)

    bench.start("Training", work, deliver)


def check_gradient(bench: Workbench, name: str) -> None:
    outcome, reach, device = bench.now, bench.reach_with(bench.toggles), bench.device

    def deliver(check: GradientCheck) -> None:
        outcome.check = check

    bench.start(
        "Checking against finite differences",
        lambda progress: isolated.check_gradient(reach, name, device=device, progress=progress),
        deliver,
    )
