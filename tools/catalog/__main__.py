"""`python -m tools.catalog`: ask the installed Paddle about its ops and write that release's catalog."""

from __future__ import annotations

import argparse
import json
from collections import Counter
from pathlib import Path
from typing import Any

import paddle

from tools.catalog.shapes import shape_inputs

CATALOGS = Path(__file__).resolve().parents[2] / "framework" / "ops" / "catalog"


def render(version: str, rows: dict[str, dict[str, Any]]) -> str:
    """The catalog as JSON with one op a line, so that a diff shows which ops changed."""
    lines = []
    for op_type, row in sorted(rows.items()):
        # An empty list of gradient slots is an answer; an absent one means "not known".
        kept = {key: value for key, value in row.items() if value or key.startswith("grad_")}
        text = json.dumps(kept, sort_keys=True, separators=(",", ":"), allow_nan=False)
        lines.append(f"{json.dumps(op_type)}:{text}")
    return f'{{"paddle":"{version}","ops":{{\n' + ",\n".join(lines) + "\n}}\n"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.catalog", description=__doc__)
    parser.add_argument("--out", type=Path, default=CATALOGS, help="the folder to write to")
    folder = parser.parse_args().out
    major = int(paddle.__version__.split(".")[0])
    # Each module imports parts of Paddle that the other releases lack.
    if major >= 3:
        from tools.catalog.pir import describe_ops
    else:
        from tools.catalog.legacy import describe_ops
    rows = {name: {**row, "shape_inputs": shape_inputs(name, row)} for name, row in describe_ops().items()}
    path = folder / f"paddle{major}.json"
    path.write_text(render(paddle.__version__, rows), encoding="utf-8")
    print(f"{path}: {len(rows)} ops, {dict(Counter(row['gradient'] for row in rows.values()))}")


if __name__ == "__main__":
    main()
