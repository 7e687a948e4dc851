"""Each weight goes to the variable that Paddle's `set_state_dict` gives it to, or the file is refused.

The files are those of tests/oracle/checkpoints.py, from Paddle 2.6.2 and 3.3.1.
"""

import pickle

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
import safetensors.torch
import torch

import framework
from framework.formats import load, load_files, to_bytes
from framework.formats.arrays import read_safetensors
from framework.formats.kinds import Kind
from framework.ir import FormatError
from tests.formats.samples import packed, refusal, under

FILES = packed("checkpoints.tar.xz")
NUMBERED_ALIKE = [
    "plain", "wrapped", "listed", "optimizer_first", "deeply_nested", "strings", "strings_inside",
    *(dtype + nested for dtype in ("bfloat16", "float16", "float64") for nested in ("", "_nested")),
]  # fmt: skip
SHIFTED = ["shifted", "shifted_nested", "shifted_norm", "shifted_far"]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("checkpoints")
    for path, data in FILES.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_bytes(data)
    return root


def assert_trained(program, folder, name=""):
    truth = np.load(folder / "truth.npz")
    assert len(truth) == 14
    for variable, want in truth.items():
        got = program.values[variable]
        assert got.dtype == "float32"
        np.testing.assert_allclose(got, want, rtol=2**-7 if "16" in name else 0, err_msg=variable)


@pytest.mark.parametrize("name", [*NUMBERED_ALIKE, *SHIFTED, "reordered", "arrays"])
def test_an_export_with_structured_names_takes_any_numbering(root, name):
    program = load(root / "paddle2/export", params=root / f"paddle2/{name}.pdparams")
    assert_trained(program, root / "paddle2", name)
    assert not any(name in note for note in program.notes)


@pytest.mark.parametrize("name", NUMBERED_ALIKE)
def test_without_them_inner_names_are_used_and_the_report_says_so(root, name):
    program = load(root / "paddle3/export", params=root / f"paddle3/{name}.pdparams")
    assert_trained(program, root / "paddle3", name)
    assert any(f"{name}.pdparams was matched by inner names" in note for note in program.notes)


@pytest.mark.parametrize(
    ("version", "name", "said"),
    [
        *(("paddle3", f"{name}.pdparams", "numbered otherwise") for name in [*SHIFTED, "wrapped_shifted"]),
        ("paddle3", "arrays.pdparams", "keyed by structured names"),
        ("paddle3", "plain.safetensors", "keyed by structured names"),
        ("paddle2", "wrapped_shifted.pdparams", "such as 'model.first.weight', are not the program's"),
    ],
)
def test_what_cannot_be_matched_is_refused_if_given_and_noted_if_found(root, version, name, said):
    with pytest.raises(FormatError, match=said):
        load(root / version / "export", params=root / version / name)
    export = {path: data for path, data in under(FILES, f"{version}/export").items() if path != "m.pdiparams"}
    program = load_files({**export, "m." + name.partition(".")[2]: FILES[f"{version}/{name}"]})
    assert program.values == {}
    assert any("was not used" in note and said in note for note in program.notes)


@pytest.mark.parametrize("name", ["shifted.pdparams", "reordered.pdparams", "arrays.pdparams", "plain.safetensors"])
def test_a_state_dict_beside_the_program_lends_it_structured_names(root, tmp_path, name):
    (tmp_path / "m.json").write_bytes(FILES["paddle3/export/m.json"])
    own = pickle.loads(FILES["paddle3/plain.pdparams"])
    zeroed = {key: np.zeros_like(value) if isinstance(value, np.ndarray) else value for key, value in own.items()}
    (tmp_path / "m.pdparams").write_bytes(pickle.dumps(zeroed))
    assert_trained(load(tmp_path / "m.json", params=root / "paddle3" / name), root / "paddle3")


def test_of_a_model_and_its_average_the_first_is_read_and_noted(root, tmp_path):
    model = pickle.loads(FILES["paddle2/arrays.pdparams"])
    average = {key: value * 0 for key, value in model.items() if isinstance(value, np.ndarray)}
    (tmp_path / "both.pdparams").write_bytes(pickle.dumps({"model": model, "average": average}))
    program = load(root / "paddle2/export", params=tmp_path / "both.pdparams")
    assert_trained(program, root / "paddle2")
    assert any("several state dicts" in note for note in program.notes)


def test_safetensors_are_matched_by_either_name_and_may_be_sharded(root, tmp_path):
    assert_trained(load(root / "paddle2/export", params=root / "paddle3/plain.safetensors"), root / "paddle2")
    arrays = list(np.load(root / "paddle3/truth.npz").items())
    for shard in 0, 1:
        safetensors.numpy.save_file(dict(arrays[shard::2]), tmp_path / f"model-{shard}.safetensors")
    assert_trained(load(root / "paddle3/export", params=tmp_path), root / "paddle3")


def test_safetensors_keep_their_dtypes():
    tensors = {"half": torch.tensor([[1.5, -2]], dtype=torch.bfloat16), "count": torch.tensor(3), "no": torch.ones(0)}
    arrays = read_safetensors(safetensors.torch.save(tensors))
    np.testing.assert_array_equal(arrays["half"], np.array([[1.5, -2]], ml_dtypes.bfloat16), strict=True)
    np.testing.assert_array_equal(arrays["count"], np.array(3), strict=True)
    assert arrays["no"].shape == (0,)


def test_safetensors_alone_or_cut_off_are_refused():
    data = FILES["paddle3/plain.safetensors"]
    assert refusal({"m.safetensors": data}).endswith(Kind.SAFETENSORS.value)
    assert "cut off" in refusal({"m.json": FILES["paddle3/export/m.json"], "m.safetensors": data[:-5]})


def test_a_captured_step_keeps_its_own_weights_beside_a_checkpoint():
    model = torch.nn.Linear(2, 1)
    step = to_bytes(framework.capture(model, lambda: model(torch.ones(2)).sum()))
    later = safetensors.torch.save({"weight": torch.zeros(1, 2)})
    program = load_files({"model.stopgrad": step, "model.safetensors": later})
    np.testing.assert_array_equal(program.values["weight"], model.weight.detach().numpy())


def test_a_call_of_eval_is_refused_and_not_run(tmp_path):
    class Calls:
        def __reduce__(self):
            return eval, (f"open({str(tmp_path / 'written')!r}, 'w')", {})

    assert "builtins.eval" in refusal({"m.json": FILES["paddle3/export/m.json"], "m.pdparams": pickle.dumps([Calls()])})
    assert not list(tmp_path.iterdir())
