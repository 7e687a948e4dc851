import collections
import pickle
import shutil

import numpy as np
import pytest

from framework.formats import load, load_arrays, load_files, read_arrays, schema
from framework.formats.pickles import read_state_dicts
from framework.ir import FormatError
from tests.formats.samples import DATA, content, desc_of, folder, npz, refusal, zipped

MODEL = {"m.pdmodel": content("paddle2_export/inference.pdmodel")}
TENSORS = content("paddle2_export/inference.pdiparams")
BIAS = np.array([1, 2, 3], "float32")


def read_weights(data):
    return {entry.name: entry.array for state in read_state_dicts(data) for entry in state}


def same_arrays(got, want):
    assert got.keys() == want.keys()
    for name, array in want.items():
        np.testing.assert_array_equal(got[name], array, strict=True)


@pytest.mark.parametrize(
    "name",
    [
        "paddle1_export",
        "paddle1_export/__model__",
        "paddle1_export_one_weights_file",
        "paddle1_export_one_weights_file/__model__",
        "paddle1_training_checkpoint/train.pdmodel",
        "paddle2_export",
        "paddle2_export/inference.pdmodel",
    ],
)
def test_weights_are_those_that_paddle_held(name):
    program, held = load(DATA / name), np.load(DATA / f"{name[:7]}_arrays.npz")
    want = {name: held[name] for name in held if name not in ("x", "label")}
    same_arrays({var.name: program.values[var.name] for var in program.all_parameters()}, want)
    assert all(array.flags.writeable for array in program.values.values())


def test_optimizer_state_has_values_and_is_no_parameter():
    program = load(DATA / "paddle3_adam/m.json")
    assert program.values["linear_1.w_0_beta1_pow_acc_0"] == np.float32(0.9)
    assert not program.var("linear_1.w_0_beta1_pow_acc_0").is_parameter


def test_a_state_dict_is_keyed_by_variable_name():
    same_arrays(read_weights(content("state_dicts/m.pdparams")), dict(np.load(DATA / "state_dicts/truth.npz")))


def test_a_nested_state_dict_holds_name_and_array_pairs():
    data = content("state_dicts/nested.pdparams")
    same_arrays(read_weights(data), dict(pickle.loads(data)["model"].values()))


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_pickles_of_every_protocol_give_the_same_arrays(protocol):
    want = {
        "fortran": np.asfortranarray(np.arange(6.0).reshape(2, 3)),
        "empty": np.zeros((0, 2), "float16"),
        "scalar": np.array(3),
        "mask": np.array([True, False]),
    }
    state = collections.OrderedDict(want, big_endian=np.arange(3, dtype=">i4"), epoch=3, schedule={"lr": [0.1]})
    same_arrays(read_weights(pickle.dumps(state, protocol)), {**want, "big_endian": np.arange(3, dtype="int32")})


def test_slices_of_a_big_parameter_are_joined():
    info = {"w": {"OriginShape": (2, 3), "slices": ["w@@.0", "w@@.1"]}}
    state = {"w@@.0": np.arange(4), "w@@.1": np.arange(4, 6), "UnpackBigParamInfor@@": info}
    same_arrays(read_weights(pickle.dumps(state, 2)), {"w": np.arange(6).reshape(2, 3)})


def test_bfloat16_is_recovered_from_its_bits():
    desc = desc_of("paddle2_export/inference.pdmodel")
    var = next(var for var in desc.blocks[0].vars if var.name == "conv2d_0.b_0")
    var.type = schema.messages().VarType(type=7, lod_tensor={"tensor": {"data_type": 22}}).SerializeToString()
    weights = pickle.dumps({"conv2d_0.b_0": np.array(16320, "uint16")})
    value = load_files({"m": desc.SerializeToString(), "w": weights}).values["conv2d_0.b_0"]
    assert (value.dtype.name, float(value)) == ("bfloat16", 1.5)


def test_a_pickle_that_names_a_function_is_refused_and_not_run(tmp_path):
    class Calls:
        def __reduce__(self):
            return open, (str(tmp_path / "written"), "w")

    assert "open" in refusal({**MODEL, "m.pdparams": pickle.dumps({"w": Calls()})})
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("name", "data", "said"),
    [
        ("m.pdparams", pickle.dumps({"linear_0.b_0": np.array([{}])}), "array of objects"),
        ("m.pdparams", pickle.dumps({"linear_0.b_0": BIAS})[:-20], "cut off"),
        ("m.pdparams", pickle.dumps({"linear_0.b_0": BIAS[:2]}), "'linear_0.b_0' has shape [2] here and [3]"),
        ("m.pdiparams", TENSORS[:-3], "cut off"),
        ("m.pdiparams", TENSORS[:32], "holds 1 tensors and the program has 4"),
        ("m.pdiparams", b"", "empty"),
        ("m.pdiparams", b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("w.npz", npz(x=np.array([{}])), "pickled objects"),
        ("w.npz", npz(**{"linear_0.w_0": np.zeros((3, 32))}), "has shape [3, 32] here and [32, 3]"),
    ],
    ids=range(9),
)
def test_bad_weights_are_refused_by_name(name, data, said):
    message = refusal({**MODEL, name: data})
    assert message.startswith(f"{name}: ") and said in message


def test_a_weight_may_be_stored_with_a_leading_axis_of_one():
    values = load_files({"m.pdmodel": MODEL["m.pdmodel"], "w.npz": npz(**{"linear_0.b_0": BIAS[None]})}).values
    np.testing.assert_array_equal(values["linear_0.b_0"], BIAS, strict=True)


def test_uploads_are_told_by_content():
    same_arrays(load_files({"a.txt": TENSORS, "b": MODEL["m.pdmodel"]}).values, load(DATA / "paddle2_export").values)


def test_an_npz_supplies_feeds_and_overrides_weights_but_not_results():
    x = np.ones((2, 1, 6, 6), "float32")
    result = load_files(MODEL).fetches[0]
    values = load_files({"a.npz": npz(x=x, **{"linear_0.b_0": BIAS, result: x}), **folder("paddle2_export")}).values
    same_arrays({"x": values["x"], "b": values["linear_0.b_0"]}, {"x": x, "b": BIAS})
    assert len(values) == 5


def test_given_weights_win_and_must_fit(tmp_path):
    np.savez(tmp_path / "bias.npz", **{"linear_0.b_0": BIAS})
    for name in ("paddle2_export", "paddle2_export/inference.pdmodel"):
        values = load(DATA / name, params=tmp_path / "bias.npz").values
        assert len(values) == 4 and list(values["linear_0.b_0"]) == [1, 2, 3]
    with pytest.raises(FormatError, match="none of the program's weights"):
        load(DATA / "paddle1_export", params=tmp_path / "bias.npz")


def test_given_weights_stand_in_for_broken_ones(tmp_path):
    shutil.copytree(DATA / "paddle2_export", tmp_path, dirs_exist_ok=True)
    (tmp_path / "inference.pdiparams").write_bytes(b"")
    for path in (tmp_path, tmp_path / "inference.pdmodel"):
        assert len(load(path, params=DATA / "paddle2_export/inference.pdiparams").values) == 4


def test_a_lone_program_takes_no_other_models_weights(tmp_path):
    (tmp_path / "m.pdmodel").write_bytes(MODEL["m.pdmodel"])
    (tmp_path / "other.pdiparams").write_bytes(TENSORS)
    assert load(tmp_path / "m.pdmodel").values == {}


def test_rival_and_partial_weights_are_noted():
    rivals = load_files({**MODEL, "a.pdiparams": TENSORS, "b.pdiparams": TENSORS})
    assert rivals.values == {} and "Several files" in rivals.notes[0]
    assert "lack 3 of 4" in load_files({**MODEL, "w.npz": npz(**{"linear_0.b_0": BIAS})}).notes[0]


def test_feeds_come_from_an_npz(tmp_path):
    want = {"输入": np.asfortranarray(np.arange(6).reshape(2, 3)), "scalar": np.array(1.5)}
    np.savez_compressed(tmp_path / "feeds", **want)
    same_arrays(load_arrays(tmp_path / "feeds.npz"), want)
    with pytest.raises(FormatError, match="not an .npz"):
        read_arrays(pickle.dumps(want), "feeds.npz")


def test_an_npz_header_cannot_claim_memory():
    header = b"{'descr': '<f8', 'fortran_order': False, 'shape': (1000000000000,), }"
    with pytest.raises(FormatError, match="damaged"):
        read_arrays(zipped({"x.npy": b"\x93NUMPY\x01\x00" + bytes([len(header), 0]) + header}), "x.npz")
