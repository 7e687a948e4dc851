"""What the rules about the size of updates share."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from framework.patching.remedies.rate import ChangeRate

if TYPE_CHECKING:
    from framework.diagnostics.run_analysis import Place, RunAnalysis
    from framework.measure.history import MeasuredUpdate

NEGLIGIBLE = 1e-7  # a rate that no optimizer gets anywhere with
DEAD = 0.9  # the share of a layer's units


def typical_update(series: list[MeasuredUpdate]) -> float:
    """The upper quartile, as a part of the weights' norm."""
    sizes = sorted(each.update.size for each in series if math.isfinite(each.update.size))
    return sizes[3 * len(sizes) // 4] if sizes else 0.0


def climbs(series: list[MeasuredUpdate]) -> bool:
    """Whether every update by hand that was looked at went up the gradient."""
    cosines = [
        each.update.climb for each in series if each.update.climb is not None and math.isfinite(each.update.climb)
    ]
    return len(cosines) > 1 and min(cosines) > 0.5


def rate_places(run: RunAnalysis, optimizer: int, scheduled: bool = False) -> tuple[int | None, list[Place]]:
    """Where the rate was set, and the other places that have a part in it."""
    updater, step = run.tables.updaters.get(optimizer), run.series[optimizer][0].update.site
    if updater is None:
        return next((each.site for each in run.events if each.kind == "write"), step), []
    places = [(updater.site, "the optimizer is built here"), (updater.scheduler_site, "the schedule is built here")]
    places = [each for each in (*places[:: -1 if scheduled else 1], (step, "the step")) if each[0] is not None]
    return (places[0][0], places[1:]) if places else (None, [])


def rate_change(run: RunAnalysis, optimizer: int, is_too_high: bool) -> ChangeRate:
    updater, rates = run.tables.updaters.get(optimizer), [each.update.rate for each in run.series[optimizer]]
    if updater is None:
        return ChangeRate((run.source(rate_places(run, optimizer)[0]),), (), is_too_high)
    seen = updater.peak, max(filter(None, rates), default=rates[0]), rates[0]
    places = run.source(updater.site), run.source(updater.scheduler_site)
    is_adaptive = updater.epsilon is not None
    return ChangeRate(places, tuple(each for each in seen if each is not None), is_too_high, is_adaptive, updater.type)


def dead_layers(run: RunAnalysis, were_alive: bool = False) -> list[tuple[str, int | None, float, int]]:
    """The rectifiers that are mostly dead in the last traced step: a name, the site, the share, and since when."""
    shares: dict[tuple[int | None, str, int], list[tuple[int, float]]] = {}
    for graph in run.tables.graphs.values():
        ops = [
            (op, dead)
            for op in graph.ops
            if (dead := graph.values[op.outputs[0]].dead) is not None and graph.values[op.outputs[0]].live
        ]
        for position, (op, dead) in enumerate(ops):
            shares.setdefault((op.site, op.module, position), []).append((graph.step, dead))
    return [
        (f"'{module}'" if module else "a ReLU", site, seen[-1][1], next(step for step, dead in seen if dead >= DEAD))
        for (site, module, _), seen in shares.items()
        if seen[-1][1] >= DEAD and not (were_alive and seen[0][1] >= DEAD)
    ]
