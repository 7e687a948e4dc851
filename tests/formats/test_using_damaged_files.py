"""A saved step or run that opens can be checked, run and drawn, or is refused. STOPGRAD_FUZZ_ROUNDS makes it longer."""

import json
import os
import random

import pytest
import torch
from torch import nn

import framework
from framework.diagnostics.sarif import to_sarif
from framework.formats import load, load_files, run_file, to_bytes
from framework.measure.watched import Repair
from framework.view import render
from tests.formats.samples import DATA, zipped
from tests.formats.test_mutations import with_damaged_json
from tests.formats.test_saved import members
from tests.watching import broken
from tests.watching.checks import run

ROUNDS = int(os.environ.get("STOPGRAD_FUZZ_ROUNDS", "60"))
TEXT = """
x = data(shape=[3, 4], init="normal")
w = parameter(shape=[4, 4])
a, b = split(tanh(x @ w), num=2, axis=1)
b.stop_gradient = True
loss = mean(a * b @ parameter(shape=[2, 2]))
"""


def captured():
    torch.manual_seed(0)
    model = nn.ModuleList([nn.Embedding(5, 4, sparse=True), nn.LayerNorm(4), nn.Linear(4, 4), nn.Linear(2, 3)])

    def step():
        first, second = model[2](model[1](model[0](torch.arange(3)))).chunk(2, 1)
        return (
            nn.functional.cross_entropy(model[3](first.relu() * second.detach()), torch.arange(3)) + first.sum().item()
        )

    return framework.capture(model, step)


def paddle(name):
    program = load(DATA / name)
    framework.runtime.random_values.fill_random(program)
    return program


STEPS = {
    "captured": captured,
    "text": lambda: load_files({"m.sg": TEXT.encode()}),
    "paddle 3": lambda: paddle("paddle3_export"),
    "paddle 2 loop": lambda: paddle("paddle2_loop_training.pdmodel"),
    "paddle 3 loop": lambda: paddle("paddle3_while.json"),
}


def fields(node, path=()):
    """Every value with its holder, its key and the names of the keys above it."""
    for key, held in node.items() if isinstance(node, dict) else enumerate(node):
        where = (*path, key) if isinstance(key, str) and not key.isdecimal() else path
        yield node, key, where
        if isinstance(held, dict | list):
            yield from fields(held, where)


def with_plausible_damage(data, rng):
    """A value of the right type in the wrong place: another op's type, a name twice, an index past the end."""
    document, by_kind = json.loads(data), {}
    for holder, key, where in fields(document):
        by_kind.setdefault((where[-2:], type(holder[key]).__name__), []).append((holder, key))
    for _ in range(rng.choice([1, 1, 2])):
        alike = by_kind[rng.choice([*by_kind])]
        (holder, key), (other, other_key) = rng.choice(alike), rng.choice(alike)
        value = json.loads(json.dumps(other[other_key]))
        match value:
            case bool():
                value = not value
            case int() if rng.random() < 0.5:
                value = rng.choice([-1, -7, 0, value + 1, 1000])
            case float() if rng.random() < 0.5:
                value = rng.choice([0.0, -1.0, 1e308, float("nan")])
            case str() if rng.random() < 0.3:
                value = rng.choice(["", "relu", "while", "aten.sum", "float16", "bool", value + "_grad"])
            case list() if rng.random() < 0.5:
                value = rng.choice([[], value * 2, value[::-1], value[1:]])
        holder[key] = value
    return json.dumps(document).encode()


def is_used(content):
    try:
        report = framework.diagnose(program := load_files({"file": content}))
        str(report), json.dumps(report.to_dict()), to_sarif(report, "file"), to_bytes(program)
        render(report, format="svg")
    except framework.EnforceNotMet:
        return False
    return True


def damaged(data, rng):
    return rng.choice([with_plausible_damage, with_plausible_damage, with_damaged_json])(data, rng)


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    monkeypatch.setenv("STOPGRAD_MAX_LOOP_ITERATIONS", "50")
    monkeypatch.setenv("STOPGRAD_MAX_RUN_BYTES", str(1 << 28))


@pytest.mark.parametrize("name", STEPS)
def test_a_damaged_step(name):
    rng, files = random.Random(name), members(STEPS[name]())
    used = [is_used(zipped(files | {"stopgrad.json": damaged(files["stopgrad.json"], rng)})) for _ in range(ROUNDS)]
    assert any(used) and not all(used)


@pytest.mark.parametrize(
    "case", [broken.through_numpy, broken.late_log_of_zero, broken.hidden_state_without_detach, broken.diverges]
)
def test_a_damaged_run(case, tmp_path):
    with framework.watch(tmp_path / "run"):
        try:
            run(case, "cpu")
        except RuntimeError:
            assert case.expected[3]
    rng, files = random.Random(case.__name__), run_file.unpack((tmp_path / "run").read_bytes())
    repair = Repair("title", "measured", {"a.py": "x = 1\n"}, {"a.py": "x = 2\n"}, ["code a.py:1"])
    files |= run_file.repair_members(repair, run_file.read_run(files).ranks[0])
    names = rng.choices(["rank-0.json", "repair.json"], [9, 1], k=ROUNDS)
    used = [is_used(run_file.pack(files | {name: damaged(files[name], rng)})) for name in names]
    assert any(used) and not all(used)


def test_each_op_under_another_type_and_each_name_twice():
    files = members(captured())
    block = json.loads(files["stopgrad.json"])["blocks"][0]
    changes = [("ops", n, "type", block["ops"][n - 1]["type"]) for n in range(len(block["ops"]))]
    changes += [("vars", n, "name", block["vars"][n - 1]["name"]) for n in range(len(block["vars"]))]
    used = []
    for table, number, key, value in changes:
        manifest = json.loads(files["stopgrad.json"])
        manifest["blocks"][0][table][number][key] = value
        used.append(is_used(zipped(files | {"stopgrad.json": json.dumps(manifest).encode()})))
    assert any(used) and not all(used)


@pytest.mark.parametrize("sparse", [True, False])
def test_a_sparse_gradient_is_replayed_as_a_dense_one(sparse):
    files = members(captured())
    manifest = json.loads(files["stopgrad.json"])
    flags = [holder for holder, _, _ in fields(manifest) if isinstance(holder, list) and holder[0] == "sparse"]
    for pair in flags:
        pair[1] = sparse
    report = framework.diagnose(load_files({"file": zipped(files | {"stopgrad.json": json.dumps(manifest).encode()})}))
    assert flags and report.parameters["0.weight"].norm > 0
