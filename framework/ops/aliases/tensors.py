"""Names of the ops that create, reshape and index tensors."""

from framework.ops.aliases import Alias

_SHAPE = {"ShapeTensor": "ShapeTensor"}

ALIASES = {
    "reshape": Alias("reshape2"),
    "transpose": Alias("transpose2"),
    "flatten": Alias("flatten2"),
    "squeeze": Alias("squeeze2"),
    "unsqueeze": Alias("unsqueeze2"),
    "expand": Alias(
        "tile",
        {"expand_times": "repeat_times", "ExpandTimes": "RepeatTimes", "expand_times_tensor": "repeat_times_tensor"},
    ),
    "top_k": Alias("top_k_v2"),
    "one_hot": Alias("one_hot_v2", attrs={"column": True}),
    "pd_op.one_hot": Alias("one_hot_v2", {"num_classes": "depth"}),
    "pd_op.shape64": Alias("shape", attrs={"dtype": "int64"}),
    "pd_op.split_with_num": Alias("split"),
    "pd_op.tril": Alias("tril_triu", attrs={"lower": True}),
    "pd_op.triu": Alias("tril_triu"),
}
