"""The two charts, as Vega-Lite."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import streamlit as st

from framework import Thresholds
from panels import markup


def gradient_flow(rows: Sequence[tuple[str, int, float]], thresholds: Thresholds) -> None:
    """A threshold is drawn only when the norms come near it: a line far away would flatten the dots."""
    norms = [norm for _, _, norm in rows]
    limits = {"vanishing": thresholds.vanishing, "exploding": thresholds.exploding}
    near = {name: limit for name, limit in limits.items() if min(norms) / 1000 <= limit <= max(norms) * 1000}
    shown = [*norms, *near.values()]
    low, high = math.floor(math.log10(min(shown)) - 0.01), math.ceil(math.log10(max(shown)) + 0.01)
    ticks = [10.0**power for power in range(max(low, -300), min(high, 300) + 1, (high - low) // 7 + 1)]
    scale = {"type": "log", "domain": [10.0 ** max(low, -300), 10.0 ** min(high, 300)]}
    height = {
        "type": "quantitative",
        "scale": scale,
        "axis": {"format": ".0e", "values": ticks},
        "title": "gradient norm",
    }
    dots = {
        "mark": {"type": "circle", "size": 60 if len(rows) < 100 else 20, "opacity": 0.85},
        "encoding": {
            "x": {"field": "depth", "type": "quantitative", "title": "ops from the loss", "axis": {"tickMinStep": 1}},
            "y": {"field": "norm", **height},
            "tooltip": [{"field": "parameter"}, {"field": "norm", "type": "quantitative", "format": ".3g"}],
        },
    }
    lines: list[dict[str, Any]] = [
        {"data": {"values": [{}]}, "mark": mark, "encoding": {"y": {"datum": limit, **height}}}
        for name, limit in near.items()
        for mark in (
            {"type": "rule", "strokeDash": [5, 4], "color": "#d9822b"},
            {"type": "text", "text": name, "x": 6, "dy": -7, "align": "left", "color": "#d9822b"},
        )
    ]
    points = [{"parameter": markup.label(name), "depth": depth, "norm": norm} for name, depth, norm in rows]
    _draw(points, {"layer": [dots, *lines]})


def loss_curves(curves: Mapping[str, Sequence[float]]) -> None:
    """The curves differ in dash as well as colour, which also shows two that lie on each other."""
    points = [
        {"version": name, "step": step, "loss": loss}
        for name, losses in curves.items()
        for step, loss in enumerate(losses)
        if math.isfinite(loss)
    ]
    series = {
        "field": "version",
        "type": "nominal",
        "sort": [*curves],
        "legend": {"orient": "top", "title": None, "columns": 3},
    }
    encoding = {
        "x": {"field": "step", "type": "quantitative", "axis": {"tickMinStep": 1}},
        "y": {"field": "loss", "type": "quantitative", "scale": {"zero": False}, "axis": {"format": ".3~g"}},
        "color": {**series, "scale": {"range": ["#2f74e0", "#d9822b", "#8a8f98", "#2a9d70", "#b05fc4"]}},
        "strokeDash": series,
    }
    if points:
        _draw(points, {"mark": {"type": "line", "strokeWidth": 2.5}, "encoding": encoding})


def _draw(points: list[dict[str, Any]], chart: dict[str, Any]) -> None:
    st.vega_lite_chart(points, chart, height=270)
