"""The calls of Paddle's dynamic mode that are no ops of its catalog."""

from framework.ops.aliases import Alias

# Each gives the same numbers. Where it cuts the gradient, its result carries a flag, which can be toggled.
_COPIES = "detach detach_ data stop_gradient to_tensor deepcopy clone contiguous copy_to numpy array item float tolist"

ALIASES = {
    **{f"paddle.{name}": Alias("assign", {"x": "X", "out": "Out"}) for name in f"{_COPIES} from_outside grad".split()},
    "paddle.linear": Alias("linear_v2", {"input": "Input", "weight": "Weight", "bias": "Bias", "out": "Out"}),
    "paddle.dropout": Alias("elementwise_mul", {"x": "X", "mask": "Y", "out": "Out"}),
    "paddle.getitem": Alias("getitem", {"x": "X", "index": "Positions", "out": "Out"}),
    "paddle.setitem": Alias("setitem", {"x": "X", "index": "Positions", "value": "Value", "out": "Out"}),
}
