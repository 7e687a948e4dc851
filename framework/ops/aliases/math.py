"""Names, and changes of behaviour between Paddle's versions, of the arithmetic and reducing ops."""

from framework.ops.aliases import Alias

ALIASES = {
    "cast": Alias("cast", {"out_dtype": "dtype"}),
    "transfer_dtype": Alias("cast", {"out_dtype": "dtype"}),
    "minus": Alias("elementwise_sub"),
    "softshrink": Alias("softshrink", {"lambda": "threshold"}),
    "pd_op.increment": Alias("increment", {"value": "step"}),
    "pd_op.increment_": Alias("increment", {"value": "step"}, writes_back={"out": "x"}),
    "pd_op.gammaln": Alias("lgamma"),
    "pd_op.rint": Alias("round", attrs={"half_to_even": True}),
    "pd_op.round": Alias("round", attrs={"half_to_even": True}),
    "pd_op.trunc_divide": Alias("elementwise_floordiv", attrs={"rounding": "trunc"}),
}
