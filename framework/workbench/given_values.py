"""Values for the open program's feeds and weights: from files, or made up."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from framework.formats import load_files, read_arrays
from framework.formats.weights import WEIGHT_KINDS
from framework.ir import FormatError, NotFoundError, words
from framework.runtime.random_values import fill_random
from framework.workbench.bench import Workbench


def holds_only_values(refusal: FormatError) -> bool:
    """Whether files were refused as a program because they are weights or feeds."""
    return any(kind.value in refusal.message for kind in WEIGHT_KINDS)


def add_values(bench: Workbench, files: Mapping[str, bytes]) -> None:
    """Feeds and weights for the open program, which keeps its toggles."""
    origin = bench.program.origin
    arrays: dict[str, Any] = {}
    if origin is None:
        for name, content in files.items():
            arrays |= read_arrays(content, name)
    else:  # Paddle's weight files name no variables, so only the program's own file can say what they hold
        arrays = load_files({**files, origin.file_name: origin.content}).values
    known = {name: array for name, array in arrays.items() if name in bench.graph.leaves}
    if not known:
        inputs = words.listing([*bench.graph.leaves])
        raise NotFoundError(f"{words.subject([*files], 'holds', 'hold')} no value for the program's inputs: {inputs}.")
    bench.give_values(known)


def use_random(bench: Workbench) -> None:
    shapeless = [name for name in bench.without_value if bench.program.var(name).shape is None]
    if shapeless:
        names = words.subject(shapeless, "has", "have")
        raise NotFoundError(f"{names} no declared shape, so no value can be made up. Add an .npz under Numbers.")
    program = bench.program.clone()
    bench.start(
        "Drawing random values",
        lambda progress: {name: program.values[name] for name in fill_random(program)},
        lambda made_up: bench.give_values(made_up, random=True),
    )
