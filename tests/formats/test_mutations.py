"""A damaged file opens as a sound program or gets a one-line error. STOPGRAD_FUZZ_ROUNDS makes the run longer."""

import json
import os
import random

import pytest

from framework.formats import load, load_files, to_bytes
from framework.ir import FormatError
from tests.formats.samples import DATA, content, folder, packed, tarred, zipped
from tests.formats.test_saved import full_program, members

ROUNDS = int(os.environ.get("STOPGRAD_FUZZ_ROUNDS", "120"))
ODD_VALUES = [None, True, -1, 0, 1, 2**70, 1.5, "", "x\n", [], {}, [[]], [1, "a"], {"#": "NULL"}, {"%": 1}]
MODEL = {"m.pdmodel": content("paddle2_export/inference.pdmodel")}

# The file to damage, and those that come with it.
TARGETS = {
    "paddle 1": (content("paddle1_training_checkpoint/train.pdmodel"), {}),
    "paddle 2 blocks": (content("paddle2_loop_training.pdmodel"), {}),
    "call stacks": (content("paddle2_with_call_stacks.pdmodel"), {}),
    "pir": (content("paddle3_while.json"), {}),
    "printed": (content("paddle1_printed_with_details.txt"), {}),
    "tensors": (content("paddle2_export/inference.pdiparams"), MODEL),
    "pickle": (content("state_dicts/nested.pdparams"), {"m": content("paddle3_jit_frozen.json")}),
    "safetensors": (packed("checkpoints.tar.xz")["paddle3/plain.safetensors"], MODEL),
    "npz": (content("paddle2_arrays.npz"), MODEL),
    "zip": (zipped(folder("paddle3_export")), {}),
    "tar": (tarred(folder("paddle1_export"), "w"), {}),
    "saved": (to_bytes(full_program()), {}),
}


def with_damaged_bytes(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 6])):
        at, length = rng.randrange(len(data) + 1), rng.choice([1, 2, 8, 60])
        source = rng.randrange(len(data) + 1)
        match rng.randrange(8):
            case 0:
                del data[at:]
            case 1:
                del data[at : at + length]
            case 2:
                data[at:at] = data[source : source + length]
            case 3:
                data[at : at + length] = rng.choice([b"\xff", b"\x00"]) * length
            case _:
                data[at : at + 1] = rng.randbytes(1)
    return bytes(data)


def with_damaged_json(data, rng):
    document = json.loads(data)
    holders = [document]
    for holder in holders:
        holders += [v for v in (holder.values() if isinstance(holder, dict) else holder) if isinstance(v, dict | list)]
    holder = rng.choice([holder for holder in holders if holder])
    key = rng.choice(list(holder) if isinstance(holder, dict) else range(len(holder)))
    if rng.random() < 0.3:
        del holder[key]
    else:
        holder[key] = rng.choice([*ODD_VALUES, json.loads(json.dumps(rng.choice(holders)))])
    return json.dumps(document).encode()


def is_refused(files):
    try:
        program = load_files(files)
    except FormatError as error:
        assert str(error).isprintable()
        return True
    # The saved form checks the type of every field, so only a sound program comes back.
    assert str(load_files({"saved": to_bytes(program)})) == str(program)
    return False


@pytest.mark.parametrize("name", TARGETS)
def test_damaged_bytes(name):
    rng, (data, others) = random.Random(name), TARGETS[name]
    assert sum(is_refused({**others, "file": with_damaged_bytes(data, rng)}) for _ in range(ROUNDS))


@pytest.mark.parametrize("name", ["paddle3_while.json", "paddle3_penalty.json", "paddle3_jit_nograd.json"])
def test_damaged_pir_structure(name):
    rng = random.Random(name)
    assert sum(is_refused({"file": with_damaged_json(content(name), rng)}) for _ in range(ROUNDS))


@pytest.mark.parametrize("program", [full_program(), load(DATA / "paddle3_export")], ids=["full", "export"])
def test_damaged_manifest_structure(program):
    rng, files = random.Random(0), members(program)
    manifests = (with_damaged_json(files["stopgrad.json"], rng) for _ in range(ROUNDS))
    assert sum(is_refused({"file": zipped({**files, "stopgrad.json": manifest})}) for manifest in manifests)
