"""Save one model's weights in each way that Paddle 2.6 and 3.3 offer, for tests/formats/test_checkpoints.py.

    python checkpoints.py FOLDER/paddleN
    python pack_files.py FOLDER ../data/formats/checkpoints.tar.xz

`export` holds the program with other weights. `trained` and `truth.npz` are the same after `set_state_dict`.
"""

import zlib  # noqa: F401  Paddle 2.6 can crash unless this comes first

# isort: split
import sys
from pathlib import Path

import numpy as np
import paddle
from paddle import nn

SPEC = [paddle.static.InputSpec([2, 3, 4], "float32", "x")]


class Net(nn.Layer):
    def __init__(self, order=("first", "second", "third")):
        super().__init__()
        for name in order:
            setattr(self, name, nn.Linear(4, 4))
        self.norm, self.rnn = nn.BatchNorm1D(3), nn.GRU(4, 2)

    def forward(self, x):
        return self.rnn(self.third(self.norm(self.second(self.first(x)))))[0]


def built(before=lambda: None, **options):
    """As a script of its own would build it, with the trained weights."""
    with paddle.utils.unique_name.guard():
        before()
        model = Net(**options)
    random = np.random.RandomState(0)
    for _, tensor in sorted(model.state_dict().items()):
        tensor.set_value(random.uniform(0.1, 1, tensor.shape).astype("float32"))
    return model


def checkpoints():
    model, later = built(), built(lambda: nn.Linear(4, 4))
    state = model.state_dict()
    adam = paddle.optimizer.Adam(0.0, parameters=model.parameters())
    model.eval()
    model.first(paddle.ones([4])).sum().backward()
    adam.step()
    yield "plain", state
    yield "shifted", later.state_dict()
    yield "shifted_nested", {"model": later.state_dict(), "epoch": 3}
    yield "shifted_norm", built(lambda: nn.BatchNorm1D(3)).state_dict()
    yield "shifted_far", built(Net).state_dict()
    yield "reordered", built(order=("third", "first", "second")).state_dict()
    yield "wrapped", nn.Sequential(("model", model)).state_dict()
    yield "wrapped_shifted", nn.Sequential(("model", later)).state_dict()
    yield "listed", [state, adam.state_dict()]
    yield "optimizer_first", (adam.state_dict(), state, 3)
    yield "deeply_nested", {"runs": [{"best": state, "seen": {1, 2}}], 0: None}
    yield "strings", {"model": state, "classes": np.array(["cat", "dog"]), "raw": np.array([b"a"]), "note": "best"}
    yield "strings_inside", {**state, "classes": np.array(["cat", None], object)}
    yield "arrays", {key: tensor.numpy() for key, tensor in state.items()}
    for dtype in ("bfloat16", "float16", "float64"):
        cast = built()
        for layer in (cast.first, cast.second, cast.third):
            layer.to(dtype=dtype)
        yield dtype, cast.state_dict()
        yield dtype + "_nested", {"model": cast.state_dict()}


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    with paddle.utils.unique_name.guard():
        exported = Net()
    exported.eval()
    paddle.jit.save(exported, str(folder / "export/m"), SPEC)
    for name, saved in checkpoints():
        paddle.save(saved, str(folder / f"{name}.pdparams"))
    if paddle.__version__ >= "3":
        paddle.save(built().state_dict(), str(folder / "plain.safetensors"), safetensors=True)
    exported.set_state_dict(paddle.load(str(folder / "reordered.pdparams")))
    paddle.jit.save(exported, str(folder / "trained/m"), SPEC)
    held = [tensor for tensor in exported.state_dict().values() if tensor.dtype == paddle.float32]
    np.savez(folder / "truth.npz", **{tensor.name: tensor.numpy() for tensor in held})
