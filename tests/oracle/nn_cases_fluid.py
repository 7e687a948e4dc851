"""Neural-network cases for Paddle 1.8."""

# ruff: noqa: C408

import numpy as np
from paddle import fluid
from paddle.fluid import layers as L

OPS = {}


def given(values, dtype="int64"):
    return lambda c: c.feed(f"given{len(c.feeds)}", np.array(values, dtype), batch=False)


def noise(*shape, low=0.1, high=0.9):
    return lambda c: c.floats(f"given{len(c.feeds)}", *shape, low=low, high=high, batch=False)


def add(name, function, *shapes, size=None, **attrs):
    """`function` of one parameter for each shape. `size` is for outputs whose shape Paddle does not infer."""

    def build(c):
        params = [c.param(*shape) for shape in shapes]
        out = function(*params, **{key: value(c) if callable(value) else value for key, value in attrs.items()})
        return L.reshape(out, [size]) if size else out

    OPS[name] = build


def raw(op_type, inputs, outputs, **attrs):
    block = fluid.default_main_program().current_block()
    results = {slot: block.create_var(name=op_type + "." + slot, dtype="float32") for slot in outputs.split()}
    block.append_op(type=op_type, inputs=inputs, outputs=results, attrs=attrs)
    return results[outputs.split()[0]]


def of_chances(loss):
    return lambda x, **attrs: loss(L.sigmoid(x), **attrs)


IMAGE, PLANE, LAST = (1, 2, 4, 3), (1, 1, 6, 5), (1, 4, 3, 2)
add("matmul_flipped", L.matmul, (2, 3, 2), (2, 3), transpose_x=True, transpose_y=True, alpha=2.0)
add("matmul_vector", L.matmul, (2, 2, 3), (3,))
add("matmul_vectors", L.matmul, (3,), (3,))
add("mul_both", L.mul, (2, 1, 4), (2, 2, 3), x_num_col_dims=2, y_num_col_dims=2)
add("dot", lambda x, y: raw("dot", dict(X=x, Y=y), "Out"), (2, 3), (2, 3))
add("conv_same", L.conv2d, LAST, num_filters=1, filter_size=2, padding="SAME", data_format="NHWC")
add("deconv", L.conv2d_transpose, (1, 2, 2, 2), num_filters=1, filter_size=3, stride=2, output_size=6)
for kind, exclusive in [("max", True), ("avg", True), ("avg", False)]:
    attrs = dict(pool_size=3, pool_type=kind, pool_stride=2, exclusive=exclusive)
    add(f"pool_ceil_{kind}_{exclusive:d}", L.pool2d, PLANE, ceil_mode=True, **attrs)
    add(f"pool_same_{kind}_{exclusive:d}", L.pool2d, PLANE, pool_padding="SAME", **attrs)
add("pool_global", L.pool2d, LAST, global_pooling=True, pool_padding=1, data_format="NHWC")
add("pool_adaptive", L.adaptive_pool2d, PLANE, pool_size=[4, 2])
add("batch_norm_global", L.batch_norm, LAST, use_global_stats=True, data_layout="NHWC")
add("batch_norm_momentum", L.batch_norm, (3, 2), momentum=given([0.5], "float32"))
add("layer_norm", L.layer_norm, (2, 2, 2), shift=False)
# In 1.8 the gradient of X is not the derivative for these two, so only their outputs are recorded.
add("group_norm", lambda x: L.group_norm(x, 2), x=noise(2, 4, 1, 2))
add("shuffle_channel", lambda w, x: w * L.shuffle_channel(x, 2), (1, 6, 1, 2), x=noise(1, 6, 1, 2))
add("instance_norm", L.instance_norm, (2, 2, 2, 2))
add("lrn", L.lrn, (1, 4, 1, 2), n=3, k=1.5, alpha=0.5, beta=0.6)
add("lrn_last", L.lrn, (1, 1, 2, 4), alpha=0.5, data_format="NHWC")
add("affine_channel", L.affine_channel, (1, 2, 2, 2), (2,), (2,), data_layout="NHWC")
add("l2_normalize", L.l2_normalize, (2, 3, 2), axis=-2, epsilon=0.1)
add("softmax_far", lambda x, label: L.cross_entropy(L.softmax(x * 200), label), (3, 4), label=given([[0], [1], [2]]))
for mode in ("all", "channel", "element"):
    add("prelu_" + mode, L.prelu, (2, 2, 1, 2), mode=mode)
add("embedding_padded", lambda ids: L.embedding(ids, [3, 2], padding_idx=1), ids=given([[[0], [1]], [[2], [0]]]))
add("embedding_v2", lambda ids: fluid.embedding(ids, [3, 2], padding_idx=0), ids=given([[0], [2]]))
for name, resize in dict(nearest=L.resize_nearest, bilinear=L.resize_bilinear).items():
    add(name + "_corners", resize, (1, 1, 3, 4), out_shape=[5, 3])
    add(name + "_scale", resize, (1, 1, 3, 2), scale=1.7, align_corners=False)
add(
    "bilinear_centred",
    L.resize_bilinear,
    (1, 3, 2, 1),
    scale=1.7,
    align_corners=False,
    align_mode=0,
    data_format="NHWC",
)
add("bilinear_tensor", L.resize_bilinear, (1, 1, 2, 3), out_shape=given([3, 5], "int32"), size=15)
add(
    "bilinear_scale_tensor",
    L.resize_bilinear,
    (1, 1, 2, 3),
    scale=given([1.7], "float32"),
    align_corners=False,
    size=15,
)
add("trilinear", L.resize_trilinear, (1, 1, 2, 2, 2), out_shape=[3, 1, 3])
for mode in ("constant", "reflect", "edge"):
    add("pad2d_" + mode, L.pad2d, (1, 2, 3, 1), paddings=[1, 0, 2, 1], mode=mode, pad_value=0.5, data_format="NHWC")
add("pad_like", lambda y, x: L.pad_constant_like(x, y, 0.5), (2, 2), x=noise(3, 4))
add("temporal_shift", L.temporal_shift, (4, 4, 1, 1), seg_num=2)
add("grid_sampler", lambda x, grid: L.grid_sampler(x, grid * 1.3), (1, 1, 3, 4), (1, 3, 4, 2))
add(
    "deformable_v1",
    lambda x, offset: L.deformable_conv(x, offset, None, 1, 2, im2col_step=1, modulated=False),
    (1, 1, 3, 3),
    (1, 8, 2, 2),
)
ROIS = dict(rois=given([[0.6, 1.2, 3.4, 2.1], [-1.0, 0.2, 2.1, 6.0]], "float32"), rois_lod=given([0, 1, 2]))
add("roi_align", L.roi_align, (2, 1, 4, 4), pooled_height=2, size=4, **ROIS)
add("cross_entropy_soft", of_chances(L.cross_entropy), (2, 3), label=noise(2, 3), soft_label=True)
add("cross_entropy_ignored", of_chances(L.cross_entropy), (1, 3, 3), label=given([[[0], [1], [2]]]), ignore_index=1)
add(
    "cross_entropy_v1",
    lambda x, label: raw("cross_entropy", dict(X=L.sigmoid(x), Label=label), "Y"),
    (2, 3),
    label=given([[0], [2]]),
)
add("softmax_ce_axis", L.softmax_with_cross_entropy, (2, 3, 2), label=given([[[0, 1]], [[2, 0]]]), axis=1)
add(
    "sigmoid_ce",
    L.sigmoid_cross_entropy_with_logits,
    (2, 2),
    label=given([[1, -1], [0, 0.5]], "float32"),
    ignore_index=-1,
    normalize=True,
)
add("focal", L.sigmoid_focal_loss, (4, 3), label=given([[1], [0], [-1], [3]], "int32"), fg_num=given([2], "int32"))
for reduction in ("mean", "batchmean", "sum"):
    add("kl_" + reduction, L.kldiv_loss, (2, 3), target=noise(2, 3, low=-0.3), reduction=reduction)
add("smooth_l1", L.smooth_l1, (2, 3), (2, 3), inside_weight=noise(2, 3), outside_weight=noise(2, 3), sigma=2.0)
add("huber", L.huber_loss, (4, 1), (4, 1), delta=0.5)
add("cos_sim", L.cos_sim, (3, 2), (3, 2))
add("cos_sim_one_row", L.cos_sim, (3, 2), (1, 2))
add("squared_l2_norm", lambda x: raw("squared_l2_norm", dict(X=x), "Out"), (2, 3))
add(
    "hinge",
    lambda x, label: raw("hinge_loss", dict(Logits=x * 3, Labels=label), "Loss"),
    (3, 1),
    label=given([[1], [0], [1]], "float32"),
)
add("rank", lambda left, right, label: L.rank_loss(label, left, right), (3, 1), (3, 1), label=noise(3, 1))
add(
    "margin_rank",
    lambda left, right, label: L.margin_rank_loss(label, left, right, 0.2),
    (4, 1),
    (4, 1),
    label=noise(4, 1),
)
add(
    "ctc",
    L.warpctc,
    (4, 2, 3),
    label=given([[1, 1], [2, 0]], "int32"),
    input_length=given([4, 3]),
    label_length=given([2, 1]),
    size=2,
)
add("position_encoding", L.add_position_encoding, (1, 3, 6), alpha=0.5, beta=2.0)
add("position_encoding_pair", L.add_position_encoding, (1, 3, 2), alpha=0.0, beta=2.0)
add("lstm_unit", lambda *inputs: L.concat(list(L.lstm_unit(*inputs, forget_bias=0.5))), (2, 1), (2, 2), (2, 2))
add("gru_unit", lambda x, hidden: L.gru_unit(x, hidden, 6)[0], (2, 6), (2, 2))
add("gru_unit_origin", lambda x, hidden: L.gru_unit(x, hidden, 6, origin_mode=True)[0], (2, 6), (2, 2))


def detection(function):
    """Detection has no gradients, so the result, weighted by position, scales a parameter."""

    def scaled(weight, **attrs):
        values = L.reshape(function(**attrs), [-1])
        values.stop_gradient = True
        return L.reshape(L.reduce_sum(L.cumsum(values)), [1]) * weight

    return scaled


BOXES = [[0, 0, 4, 4], [1, 0, 4, 5], [6, 6, 8, 9]]
add(
    "iou", detection(L.iou_similarity), (1,), x=given(BOXES, "float32"), y=given(BOXES, "float32"), box_normalized=False
)
add(
    "anchors",
    detection(lambda **attrs: L.anchor_generator(**attrs)[0]),
    (1,),
    input=noise(1, 1, 1, 2),
    anchor_sizes=[8.0, 20.0],
    aspect_ratios=[0.5, 2.0],
    stride=[6.0, 8.0],
)
for name, threshold in [("nms", 0.0), ("nms_empty", 1.0)]:
    add(
        name,
        detection(L.multiclass_nms),
        (1,),
        bboxes=given([BOXES], "float32"),
        scores=noise(1, 2, 3),
        score_threshold=threshold,
        nms_top_k=-1,
        keep_top_k=-1,
    )

CASES = {"op_" + name: (lambda c, build=build: c.weighted_sum(build(c))) for name, build in OPS.items()}
