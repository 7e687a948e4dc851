"""Other names of the neural-network ops, and where Paddle's releases differ on them."""

from typing import Any

from framework.ir import grad_var_name
from framework.ops.aliases import Alias


def _in_place(kernel: str, *state: str) -> Alias:
    return Alias(kernel, writes_back={f"{slot}_out": slot for slot in state})


def _in_paddle(kernel: str, pir_name: str = "", **attrs: Any) -> dict[str, Alias]:
    """What Paddle's files get, and our own programs do not."""
    types = f"paddle1:{kernel}", f"paddle2:{kernel}", f"pd_op.{pir_name or kernel}"
    return dict.fromkeys(types, Alias(kernel, attrs=attrs))


_ADAM_STATE = "param", "moment1", "moment2", "beta1_pow", "beta2_pow"
_ONE_DIVISOR = {"whole_window": True}

ALIASES = {
    "depthwise_conv2d": Alias("conv2d"),
    "depthwise_conv2d_transpose": Alias("conv2d_transpose"),
    "deformable_conv_v1": Alias("deformable_conv"),
    "shuffle_channel": Alias("channel_shuffle", {"group": "groups"}),
    **{
        f"{method}_interp": Alias(f"{method}_interp_v2", attrs={"scale_sets_step": False})
        for method in ("nearest", "linear", "bilinear", "bicubic", "trilinear")
    },
    **_in_paddle("softmax", logit_range=64.0),
    **_in_paddle("log_softmax", logit_range=64.0),
    **_in_paddle("softmax_with_cross_entropy", "cross_entropy_with_softmax", logit_range=64.0),
    **_in_paddle("spectral_norm", exact_gradient=False),
    **_in_paddle("gumbel_softmax", exact_gradient=False),
    "paddle2:sigmoid_cross_entropy_with_logits": Alias(
        "sigmoid_cross_entropy_with_logits", attrs={"early_pos_weight": True}
    ),
    "pd_op.grid_sample": Alias("grid_sampler", attrs={"ties_to_even": True}),
    "pd_op.coalesce_tensor": Alias("coalesce_tensor", {"size_of_dtype": None}),
    **_in_paddle("yolov3_loss", "yolo_loss", exact_gradient=False),
    "pd_op.embedding": Alias("lookup_table_v2", {"sparse": None}),
    "pd_op.lp_pool2d": Alias("lp_pool2d", {"kernel_size": "ksize"}),
    "pd_op.nms": Alias("nms", {"threshold": "iou_threshold"}),
    "multiclass_nms": Alias("multiclass_nms3", attrs={"empty_is_minus_one": True}),
    "multiclass_nms2": Alias("multiclass_nms3"),
    "pd_op.rnn": Alias("rnn", {"dropout_state_in": None}),
    "stright_throuth_estimator_grad": Alias("assign", {grad_var_name("Out"): "X", grad_var_name("X"): "Out"}),  # sic
    "sync_batch_norm": Alias("batch_norm"),
    "paddle1:pool2d": Alias("pool2d", attrs=_ONE_DIVISOR),
    "paddle1:pool3d": Alias("pool3d", attrs=_ONE_DIVISOR),
    "paddle1:dot": Alias("dot", attrs={"keepdim": True}),
    "pd_op.batch_norm_": _in_place("batch_norm", "mean", "variance"),
    "pd_op.sync_batch_norm_": _in_place("batch_norm", "mean", "variance"),
    "pd_op.addmm": Alias("addmm", {"alpha": "Alpha", "beta": "Beta"}),
    "pd_op.baddbmm": Alias("baddbmm", {"alpha": "Alpha", "beta": "Beta"}),
    "pd_op.legacy_matmul": Alias("matmul", {"transpose_x": "transpose_X", "transpose_y": "transpose_Y"}),
    "pd_op.sgd_": _in_place("sgd", "param"),
    "pd_op.momentum_": _in_place("momentum", "param", "velocity"),
    "pd_op.adam_": _in_place("adam", *_ADAM_STATE),
    "pd_op.adamw_": _in_place("adamw", *_ADAM_STATE),
    "pd_op.adagrad_": _in_place("adagrad", "param", "moment"),
    "pd_op.rmsprop_": _in_place("rmsprop", "param", "moment", "mean_square", "mean_grad"),
}
