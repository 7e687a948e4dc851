"""Names of the arithmetic and reducing ops, and where Paddle's versions differ on ties, bounds and rounding."""

from framework.ops.aliases import Alias

_SPLIT_TIES = {"ties": "split"}

ALIASES = {
    "cast": Alias("cast", {"out_dtype": "dtype"}),
    "transfer_dtype": Alias("cast", {"out_dtype": "dtype"}),
    "minus": Alias("elementwise_sub"),
    "softshrink": Alias("softshrink", {"lambda": "threshold"}),
    "paddle1:elementwise_floordiv": Alias("elementwise_floordiv", attrs={"rounding": "trunc"}),
    "paddle1:elementwise_mod": Alias("elementwise_mod", attrs={"rounding": "trunc"}),
    "paddle1:leaky_relu": Alias("leaky_relu", attrs={"closed": False}),
    "pd_op.clip": Alias("clip", attrs={"closed": True}),
    "pd_op.elementwise_pow": Alias("elementwise_pow", attrs={"safe_at_zero": True}),
    "pd_op.gammaln": Alias("lgamma"),
    "pd_op.hardshrink": Alias("hard_shrink", attrs={"closed": True}),
    "pd_op.increment": Alias("increment", {"value": "step"}),
    "pd_op.increment_": Alias("increment", {"value": "step"}, writes_back={"out": "x"}),
    "pd_op.max": Alias("reduce_max", attrs=_SPLIT_TIES),
    "pd_op.maximum": Alias("elementwise_max", attrs=_SPLIT_TIES),
    "pd_op.min": Alias("reduce_min", attrs=_SPLIT_TIES),
    "pd_op.minimum": Alias("elementwise_min", attrs=_SPLIT_TIES),
    "pd_op.rint": Alias("round", attrs={"half_to_even": True}),
    "pd_op.round": Alias("round", attrs={"half_to_even": True}),
    "pd_op.trunc_divide": Alias("elementwise_floordiv", attrs={"rounding": "trunc"}),
}
