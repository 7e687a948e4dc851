"""A watched run, as plain data. The probe's messages build it up, and a file holds it."""

from __future__ import annotations

import base64
import types
import typing
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, is_dataclass
from functools import cache
from typing import Any

import numpy as np

from framework.ir import Dialect
from framework.measure.history import History
from framework.probe.records import (
    EmptyRead,
    EvalSpell,
    Event,
    Failure,
    FirstNan,
    Header,
    SeenGraph,
    Site,
    Snapshot,
    Untrained,
    Update,
    Updater,
    Weight,
)

_KEPT = {"graphs": (10, 6), "events": (4, 4)}  # how many of the first, and of the last


@dataclass
class Tables:
    """Each field is a table that the probe sends to."""

    header: Header = field(default_factory=Header)
    sites: dict[int, Site] = field(default_factory=dict)
    sources: dict[str, str] = field(default_factory=dict)
    originals: dict[str, str] = field(default_factory=dict)  # a character a byte, of those that are not UTF-8 with LF
    weights: dict[int, Weight] = field(default_factory=dict)
    updaters: dict[int, Updater] = field(default_factory=dict)
    layouts: dict[int, list[int]] = field(default_factory=dict)
    graphs: dict[int, SeenGraph] = field(default_factory=dict)
    events: dict[int, list[Event]] = field(default_factory=dict)  # by look
    spells: dict[int, EvalSpell] = field(default_factory=dict)
    reads: dict[int, EmptyRead] = field(default_factory=dict)
    snapshots: list[Snapshot] = field(default_factory=list)
    untrained: list[Untrained] = field(default_factory=list)
    nans: list[FirstNan] = field(default_factory=list)
    failures: list[Failure] = field(default_factory=list)

    @property
    def dialect(self) -> Dialect:
        return Dialect.named(self.header.dialect)

    @property
    def contents(self) -> dict[str, bytes]:
        """The user's files as they were stored."""
        stored = {file: text.encode("latin-1") for file, text in self.originals.items()}
        return {file: text.encode(errors="replace") for file, text in self.sources.items()} | stored


@dataclass(eq=False)
class RankRun:
    """What one process did."""

    tables: Tables = field(default_factory=Tables)
    history: History = field(default_factory=History)

    def take(self, table: str, key: Any, record: Any) -> None:
        held = getattr(self.tables, table, None)
        if table == "updates":
            self.history.add(self.tables.layouts[key], *record)
        elif table == "header":
            self.tables.header = record
        elif table == "events":
            self.tables.events.setdefault(key, []).append(record)
        elif isinstance(held, dict):
            held[key] = record
        elif isinstance(held, list):
            held.append(record)
        if table == "nans":
            self.history.mark([record.step])
        if table in _KEPT and isinstance(held, dict) and len(held) > sum(_KEPT[table]):
            del held[[*held][_KEPT[table][0]]]

    def take_json(self, table: str, key: Any, data: Any) -> None:
        if table == "updates":
            updates = reader(list[Update])(data[0])
            kinds = zip(data[1:], (np.float32, np.float32, np.bool_), strict=True)
            arrays: Iterator[np.ndarray] = (
                np.frombuffer(base64.b64decode(text), kind).reshape(len(updates), -1) for text, kind in kinds
            )
            self.take(table, key, (updates, *arrays))
        else:
            self.take(table, key, _record_reader(table)(data))


@dataclass
class Repair:
    """What `stopgrad fix` kept. The changed files are held as they were and as they become, a character a byte."""

    title: str
    measured: str
    originals: dict[str, str]
    contents: dict[str, str]
    cleared: list[str]  # of the run's findings, each as its code and its place


@dataclass(eq=False)
class WatchedRun:
    ranks: list[RankRun]
    step: bytes | None = None  # the saved form of one step with its tensors
    repair: Repair | None = None
    patched: WatchedRun | None = None  # the run with that repair


@cache
def _record_reader(table: str) -> Callable[[Any], Any]:
    kind = typing.get_type_hints(Tables)[table]
    return reader(Event if table == "events" else kind if table == "header" else typing.get_args(kind)[-1])


@cache
def reader(kind: Any) -> Callable[[Any], Any]:
    """What turns JSON into a value of this type. It raises if the two do not fit."""
    if kind is Any:
        return lambda data: data
    origin, parts = typing.get_origin(kind), [*map(reader, typing.get_args(kind))]
    if origin is types.UnionType:
        return lambda data: None if data is None else parts[0](data)
    if origin is list:
        return lambda data: [*map(parts[0], data)]
    if origin is dict:
        return lambda data: {parts[0](key): parts[1](value) for key, value in data.items()}
    if is_dataclass(kind) and isinstance(kind, type):
        readers = {name: reader(hint) for name, hint in typing.get_type_hints(kind).items()}
        return lambda data: kind(**{name: readers[name](value) for name, value in data.items() if name in readers})
    return kind  # int, float, str or bool; float reads "nan" too
