"""The registry and Paddle's catalogs as tables, for the app and the docs."""

from __future__ import annotations

from functools import cache

from framework.dialects.paddle import PADDLE1, PADDLE2, PADDLE3
from framework.ir import Dialect, GradState
from framework.ops import catalog
from framework.ops.binding import PIR_PREFIX, find_binding
from framework.ops.catalog.description import describe_by_catalog
from framework.ops.definition import OpDef
from framework.ops.flow import CONDITIONALS, LOOPS
from framework.ops.info import INPUT_OPS, MARKER_OPS, OpInfo
from framework.ops.registry import registry

_RELEASES = {"Paddle 1.8": PADDLE1, "Paddle 2.6": PADDLE2, "Paddle 3.3": PADDLE3}
_COLUMNS = ("op", "gradient in stopgrad", *_RELEASES, "kernel", "slots and attributes")


def op_rows() -> list[dict[str, str]]:
    rows = [
        {
            "family": definition.kernel.__module__.rpartition(".")[2].replace("_", " "),
            "op": definition.type,
            "also spelled": ", ".join(definition.spelled),
            "inputs": " ".join(map(str, definition.inputs)),
            "outputs": " ".join(map(str, definition.outputs)),
            "attributes": ", ".join(definition.attrs),
            "gradient": _gradient(definition),
        }
        for definition in registry().values()
    ]
    return sorted(rows, key=lambda row: (row["family"], row["op"]))


def find_ops(query: str) -> list[dict[str, str]]:
    """The ops of the registry and of every catalog that hold each word of the query, the nearest names first."""
    wanted = query.lower().split()
    found = [row for text, row in _every_op() if all(word in text for word in wanted)]

    def distance(row: dict[str, str]) -> tuple[bool, ...]:
        name, asked = row["op"].lower(), " ".join(wanted)
        return (
            name != asked,
            name.rpartition(".")[2] != asked,
            not name.removeprefix(PIR_PREFIX).startswith(asked),
            asked not in name,
        )

    return sorted(found, key=distance)


@cache
def _every_op() -> list[tuple[str, dict[str, str]]]:
    """A row for each type, with the text that a search reads. A release that lacks the op stays blank."""
    rows: dict[str, dict[str, str]] = {}
    for own in op_rows():
        kernel = own["family"] + f"; also spelled {own['also spelled']}" * bool(own["also spelled"])
        slots = _slots(own["inputs"], own["outputs"], own["attributes"])
        rows[own["op"]] = _row(own["op"], kernel, slots) | {"gradient in stopgrad": own["gradient"]}
    for release, dialect in reversed(_RELEASES.items()):
        for type, entry in catalog.entries(dialect.name).items():
            if type not in rows:
                slots = _slots(" ".join(entry.inputs), " ".join(entry.outputs), ", ".join(entry.attrs))
                rows[type] = _row(type, _kernel(type, dialect), slots)
            rows[type][release] = _state(entry, dialect)
    *older, newest = _RELEASES
    for type, entry in catalog.entries(PADDLE3.name).items():  # an op comes before its in-place form
        if (legacy := entry.legacy_type) and legacy in rows:
            rows[legacy][newest] = rows[legacy][newest] or f"as {type}: {rows[type][newest]}"
            rows[type] |= {
                release: f"as {legacy}: {rows[legacy][release]}" for release in older if rows[legacy][release]
            }
    return [(" ".join(row.values()).lower(), row) for row in rows.values()]


def _row(type: str, kernel: str, slots: str) -> dict[str, str]:
    return dict.fromkeys(_COLUMNS, "") | {"op": type, "kernel": kernel, "slots and attributes": slots}


def _slots(inputs: str, outputs: str, attributes: str) -> str:
    return "; ".join(filter(None, [f"{inputs} → {outputs}".strip() if inputs or outputs else "", attributes]))


def _kernel(type: str, dialect: Dialect) -> str:
    if type in LOOPS | CONDITIONALS | INPUT_OPS | MARKER_OPS:
        return "needs none"
    binding = find_binding(type, dialect)
    return f"runs as {binding.definition.type}" if binding else "no kernel"


def _state(entry: catalog.Entry, dialect: Dialect) -> str:
    binding = find_binding(entry.type, dialect)
    state = describe_by_catalog(entry.type, dialect, OpInfo.of(binding, dialect) if binding else None).gradient
    if entry.gradient == "missing" and state is not GradState.MISSING:
        return f"{GradState.MISSING.value}, which ends the path"
    return state.value


def _gradient(definition: OpDef) -> str:
    if definition.gradient is not GradState.HAS_GRAD_MAKER:
        return definition.gradient.value
    grad = definition.own_grad
    if grad is None:
        return "default grad maker"
    kept = [slot.name for slot in grad.inputs if slot.name not in {*grad.upstream, *grad.shape_only}]
    return f"own grad maker, keeps {' '.join(kept) or 'nothing'}"
