"""Searching the ops, and why a name does not belong in a spec file."""

import pytest

from framework.cli import main
from framework.formats.spec import compare, spec_text
from framework.ops import catalog
from framework.ops.registry import registry
from framework.ops.table import find_ops

SAYS = {
    "maker": ("has a grad maker", "gradient is zero"),
    "empty": "declared non-diff",
    "missing": "grad maker missing",
}


@pytest.mark.parametrize(
    ("name", "column"), [("paddle1", "Paddle 1.8"), ("paddle2", "Paddle 2.6"), ("paddle3", "Paddle 3.3")]
)
def test_every_op_of_a_catalog_is_listed_with_its_state(name, column):
    rows = {row["op"]: row for row in find_ops("")}
    assert rows.keys() >= registry().keys()
    assert [
        type for type, entry in catalog.entries(name).items() if not rows[type][column].startswith(SAYS[entry.gradient])
    ] == []


@pytest.mark.parametrize("query", ["pd_op.tanh", "while", " PD_OP.While ", "sum", "sequence_pool", "cf.yield", "max"])
def test_the_name_that_was_typed_comes_first(query):
    assert find_ops(query)[0]["op"].removeprefix("pd_op." * (query == "max")) == query.strip().lower()


def test_an_op_shows_its_state_under_its_name_in_another_release():
    old, new = find_ops("range")[0], find_ops("pd_op.arange")[0]
    assert old["gradient in stopgrad"] == "grad maker missing"
    assert old["Paddle 3.3"] == "as pd_op.arange: declared non-differentiable"
    assert (new["Paddle 2.6"], new["kernel"]) == ("as range: declared non-differentiable", "runs as range")


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("relu", "does not use the default grad maker: it has its own"),
        ("pd_op.relu", "does not use the default grad maker: it has its own"),
        ("add", "does not use the default grad maker: it has its own"),
        ("range", "does not use the default grad maker: it has none"),
        ("arg_max", "does not use the default grad maker: it is non-differentiable"),
        ("while", "does not use the default grad maker: it has no kernel"),
        ("pd_op.sin", "a spec lists it as sin"),
        ("sin_grad", "a spec lists no grad ops"),
        ("retired_op", "not in the registry"),
    ],
)
def test_why_a_name_does_not_belong_in_a_spec(name, reason, tmp_path, capsys):
    (tmp_path / "a.spec").write_text(f"{spec_text()}{name}\n")
    assert compare((tmp_path / "a.spec").read_bytes()).removed == [name]
    assert main(["spec", "diff", str(tmp_path / "a.spec")]) == 1
    assert f"{reason}):\n  {name}\n" in capsys.readouterr().out
