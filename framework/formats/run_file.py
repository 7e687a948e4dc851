"""A watched run's file: a zip with a manifest, and two members for each rank. docs/watch.md specifies it."""

from __future__ import annotations

import io
import json
import re
import zipfile
from collections.abc import Mapping

import numpy as np

from framework.formats import archives
from framework.formats.kinds import RUN_MANIFEST
from framework.ir import FormatError
from framework.measure.history import COLUMNS, MeasuredUpdate
from framework.measure.watched import RankRun, Repair, Tables, WatchedRun, reader
from framework.probe.records import Update, as_json

STEP, _REPAIR, _PATCHED = "step.stopgrad", "repair.json", "patched/"
VERSION = 1
_FLOAT = np.dtype("<f4")
_NOT_JSON = re.compile(r'"(?:[^"\\]|\\.)*"|(NaN|-?Infinity)')


def rank_members(rank: RankRun) -> dict[str, bytes]:
    history, stem = rank.history, f"rank-{rank.tables.header.rank}"
    data = {
        "tables": rank.tables,
        "tallies": history.counts.tolist(),
        "made": history.made,
        "updates": [each.update for each in history.updates],
        "ordinals": [each.ordinal for each in history.updates],
    }
    try:
        text = json.dumps(data, default=as_json, separators=(",", ":"), allow_nan=False)
    except ValueError:
        text = json.dumps(data, default=as_json, separators=(",", ":"))
        text = _NOT_JSON.sub(lambda match: f'"{match[1]}"' if match[1] else match[0], text)
    numbers = (part.astype(_FLOAT).tobytes() for each in history.updates for part in (each.gradient, each.change))
    return {f"{stem}.json": text.encode(), f"{stem}.bin": b"".join(numbers)}


def repair_members(repair: Repair, patched: RankRun) -> dict[str, bytes]:
    members = {_PATCHED + name: content for name, content in rank_members(patched).items()}
    return members | {_REPAIR: json.dumps(repair, default=as_json).encode()}


def pack(members: Mapping[str, bytes]) -> bytes:
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        archive.writestr(RUN_MANIFEST, json.dumps({"format": "stopgrad-run", "version": VERSION}))
        for name, content in sorted(members.items()):
            method = zipfile.ZIP_DEFLATED if name.endswith(".json") else zipfile.ZIP_STORED
            archive.writestr(name, content, method, compresslevel=1)
    return stream.getvalue()


def unpack(content: bytes) -> dict[str, bytes]:
    """The members other than the manifest."""
    members = {each.name: each.read(each.size) for each in archives.zip_members(content, archives.Budget(len(content)))}
    if (version := json.loads(members.pop(RUN_MANIFEST))["version"]) > VERSION:
        raise FormatError(
            f"This run is in version {version} of its format, and this stopgrad reads up to version {VERSION}. "
            "Upgrade stopgrad to open it."
        )
    return members


def read_run(members: Mapping[str, bytes]) -> WatchedRun:
    stems = [name.removesuffix(".json") for name in members if re.fullmatch(r"rank-\d+\.json", name)]
    ranks = [_read_rank(json.loads(members[f"{stem}.json"]), members[f"{stem}.bin"]) for stem in stems]
    if not ranks:
        raise FormatError("This run holds no process. Watch the script again.")
    run = WatchedRun(sorted(ranks, key=lambda rank: rank.tables.header.rank), members.get(STEP))
    if _REPAIR in members:
        patched = _read_rank(json.loads(members[f"{_PATCHED}rank-0.json"]), members[f"{_PATCHED}rank-0.bin"])
        run.repair, run.patched = reader(Repair)(json.loads(members[_REPAIR])), WatchedRun([patched])
    return run


def _read_rank(data: dict, numbers: bytes) -> RankRun:
    rank = RankRun(reader(Tables)(data["tables"]))
    if min(rank.tables.header.steps, rank.tables.header.backward_calls) < 0:
        raise ValueError("a negative count")
    history, flat, at = rank.history, np.frombuffer(numbers, _FLOAT), 0
    history.counts = np.array(data["tallies"], np.int64).reshape(-1, len(COLUMNS))
    history.made.update(reader(dict[int, int])(data["made"]))
    for update, ordinal in zip(reader(list[Update])(data["updates"]), data["ordinals"], strict=True):
        size = len(rank.tables.layouts[update.layout])
        gradient, change = flat[at : at + 2 * size].reshape(2, size)
        history.updates.append(MeasuredUpdate(update, int(ordinal), gradient, change))
        at += 2 * size
    return rank
