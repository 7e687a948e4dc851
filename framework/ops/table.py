"""The registry as a table, for the app and the docs."""

from __future__ import annotations

from framework.ir import GradState
from framework.ops.definition import OpDef
from framework.ops.registry import registry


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


def _gradient(definition: OpDef) -> str:
    if definition.gradient is not GradState.HAS_GRAD_MAKER:
        return definition.gradient.value
    grad = definition.own_grad
    if grad is None:
        return "default grad maker"
    kept = [slot.name for slot in grad.inputs if slot.name not in {*grad.upstream, *grad.shape_only}]
    return f"own grad maker, keeps {' '.join(kept) or 'nothing'}"
