"""Neural-network cases for Paddle 2.6 and 3.3: every op, with the attributes that change its result."""

# ruff: noqa: C408

import numpy as np
import paddle
import paddle.nn.functional as F
from paddle import nn
from paddle.vision import ops as V

OPS = {}


def const(c, values, dtype="int32"):
    return c.feed(f"given{len(c.feeds)}", np.array(values, dtype), batch=False)


def noise(c, *shape, low=-1.0, high=1.0):
    return c.floats(f"given{len(c.feeds)}", *shape, low=low, high=high, batch=False)


def classes(c, count, *shape):
    return c.ints(f"given{len(c.feeds)}", count, *shape, batch=False)


def add(name, function, *shapes, **attrs):
    """`function` of one parameter for each shape. An attribute that is a function is called with the case."""

    def build(c):
        params = [c.param(*shape) for shape in shapes]
        return function(*params, **{key: value(c) if callable(value) else value for key, value in attrs.items()})

    OPS[name] = build


def flat(*tensors):
    return paddle.concat([tensor.reshape([-1]) for tensor in tensors])


# Products
for name, x, y, flags in [
    ("batch", (2, 1, 2, 3), (1, 3, 3, 2), (False, False)),
    ("left_shared", (3, 2), (2, 3, 2), (True, False)),
    ("both_flipped", (2, 3, 2), (2, 2, 3), (True, True)),
    ("vector_left", (3,), (2, 2, 3), (False, True)),
    ("vector_right", (2, 3, 2), (3,), (True, False)),
    ("vectors", (3,), (3,), (False, False)),
]:
    add("matmul_" + name, paddle.matmul, x, y, transpose_x=flags[0], transpose_y=flags[1])
add("dot", paddle.dot, (2, 3), (2, 3))
add("mv", paddle.mv, (2, 3), (3,))
add("addmm", paddle.addmm, (1, 2), (2, 3), (3, 2), alpha=0.5, beta=2.0)
add("baddbmm", lambda *inputs: paddle.baddbmm(*inputs, alpha=0.5, beta=2.0), (2, 2, 2), (2, 2, 3), (2, 3, 2))
add("masked_softmax", paddle.incubate.softmax_mask_fuse, (1, 1, 2, 3), mask=lambda c: noise(c, 1, 1, 2, 3))
add("linear", F.linear, (2, 2, 3), (3, 2), (2,))
add("bilinear", F.bilinear, (2, 2), (2, 3), (2, 2, 3), (1, 2))

# Convolutions
IMAGE, LAST, VOLUME = (1, 2, 5, 4), (1, 5, 4, 2), (1, 1, 3, 4, 3)
add("conv_uneven", F.conv2d, IMAGE, (1, 2, 3, 2), padding=[0, 1, 2, 1], stride=[2, 1], dilation=[1, 2])
add("conv_valid", F.conv2d, IMAGE, (1, 2, 3, 2), padding="VALID", stride=2)
add("conv_same_dilated", F.conv2d, LAST, (1, 2, 2, 3), padding="SAME", stride=2, dilation=2, data_format="NHWC")
add("conv_multiplier", F.conv2d, IMAGE, (4, 1, 3, 3), groups=2, stride=2)
add("conv1d", F.conv1d, (1, 2, 5), (2, 2, 3), (2,), padding=[2, 0])
add("conv3d", F.conv3d, VOLUME, (2, 1, 2, 2, 2), padding=[1, 0, 0, 1, 0, 0], stride=[1, 2, 2])
add("conv3d_last", F.conv3d, (1, 3, 2, 3, 2), (1, 2, 2, 2, 2), padding="SAME", stride=2, data_format="NDHWC")
SMALL = (1, 2, 2, 3)
for name, attrs in dict(
    output_padding=dict(padding=1, output_padding=[1, 0]),
    output_size=dict(output_size=[6, 7]),
    uneven=dict(padding=[0, 2, 1, 0], output_padding=1),
    same=dict(padding="SAME"),
    valid=dict(padding="VALID", dilation=[2, 1]),
    depthwise=dict(groups=2, padding=1),
).items():
    add("deconv_" + name, F.conv2d_transpose, SMALL, (2, 1, 3, 3), stride=2, **attrs)
add("deconv_last", F.conv2d_transpose, (1, 2, 3, 2), (2, 2, 2, 2), data_format="NHWC")
add("deconv1d", F.conv1d_transpose, (1, 2, 3), (2, 2, 3), stride=2)
add("deconv3d", F.conv3d_transpose, (1, 2, 2, 1, 2), (2, 1, 2, 2, 2), stride=[2, 1, 2], output_padding=[1, 0, 0])
OPS["deconv_size_tensor"] = lambda c: F.conv2d_transpose(
    c.param(*SMALL), c.param(2, 1, 3, 3), stride=2, output_size=const(c, [6, 7])
).reshape([42])

# Pooling
PLANE = (1, 1, 6, 5)
for name, attrs in dict(
    ceil=dict(kernel_size=3, stride=2, ceil_mode=True),
    ceil_padded=dict(kernel_size=3, stride=2, padding=1, ceil_mode=True),
    uneven=dict(kernel_size=3, stride=2, padding=[0, 1, 2, 1]),
    same=dict(kernel_size=[3, 2], stride=2, padding="SAME"),
    valid=dict(kernel_size=[2, 3], stride=[3, 1], padding="VALID"),
    wide_padding=dict(kernel_size=3, stride=3, padding=2),
    padded=dict(kernel_size=3, stride=2, padding=1),
).items():
    add("max_pool_" + name, F.max_pool2d, PLANE, **attrs)
    add("avg_pool_" + name, F.avg_pool2d, PLANE, **attrs)
    add("avg_pool_inclusive_" + name, F.avg_pool2d, PLANE, exclusive=False, **attrs)
add("max_pool_last", F.max_pool2d, LAST, kernel_size=2, data_format="NHWC")
add("max_pool_ties", lambda x: F.max_pool2d(x * 0 + x - x.detach(), 2), PLANE)
add("max_pool1d", F.max_pool1d, (1, 2, 5), kernel_size=2)
add("max_pool3d", F.max_pool3d, VOLUME, kernel_size=2, stride=2, ceil_mode=True)
add("avg_pool3d", F.avg_pool3d, VOLUME, kernel_size=2, stride=2, padding=[1, 0, 1], exclusive=False)
add("adaptive_avg", F.adaptive_avg_pool2d, LAST, output_size=[3, 3], data_format="NHWC")
add("adaptive_avg_one", F.adaptive_avg_pool2d, IMAGE, output_size=1)
add("adaptive_avg3d", F.adaptive_avg_pool3d, VOLUME, output_size=2)
add("adaptive_max", F.adaptive_max_pool2d, PLANE, output_size=[4, 2])
add("adaptive_max3d", F.adaptive_max_pool3d, VOLUME, output_size=2)


def with_mask(x, **attrs):
    out, mask = F.max_pool2d(x, return_mask=True, **attrs)
    return out * mask.astype("float32")


add("pool_mask", with_mask, IMAGE, kernel_size=3, stride=2, padding=1)
add("pool_mask_wide", with_mask, PLANE, kernel_size=3, stride=2, padding=2)
add("unpool", lambda x: F.max_unpool2d(*F.max_pool2d(x, 2, return_mask=True), 2), (1, 1, 4, 4))
add("lp_pool", lambda x: F.lp_pool2d(x * x, 3.0, 2), PLANE)


# Normalisation
def batch_norm(c, shape, **attrs):
    mean, variance = noise(c, 2), noise(c, 2, low=0.5, high=2)
    return F.batch_norm(c.param(*shape), mean, variance, c.param(2), c.param(2), epsilon=0.001, **attrs)


OPS["batch_norm_rows"] = lambda c: batch_norm(c, (4, 2), training=True)
OPS["batch_norm_last"] = lambda c: batch_norm(c, (2, 2, 2, 2), training=True, data_format="NHWC")
OPS["batch_norm_global"] = lambda c: batch_norm(c, (2, 2, 3), training=True, use_global_stats=True)
OPS["batch_norm_test"] = lambda c: batch_norm(c, (2, 2, 1, 2, 1), data_format="NCDHW")
OPS["batch_norm_plain"] = lambda c: nn.BatchNorm1D(2, weight_attr=False, bias_attr=False)(c.param(4, 2))


def running_statistics(c):
    layer = nn.BatchNorm1D(2, momentum=0.3)
    trained = layer(c.param(3, 2))
    layer.eval()
    return trained.detach() + layer(c.param(3, 2))


OPS["batch_norm_running"] = running_statistics
add("layer_norm_axes", lambda x, w, b: F.layer_norm(x, [2, 3], w, b, 0.001), (2, 2, 3), (6,), (6,))
add("layer_norm_plain", F.layer_norm, (2, 4), normalized_shape=4)
add("layer_norm_bias", lambda x, b: F.layer_norm(x, 4, None, b), (2, 4), (4,))
add("group_norm_last", lambda x, w, b: F.group_norm(x, 2, 0.01, w, b, "NHWC"), (2, 1, 2, 4), (4,), (4,))
OPS["group_norm_layer"] = lambda c: nn.GroupNorm(2, 4, data_format="NHWC")(c.param(2, 1, 2, 4))
OPS["group_norm_plain"] = lambda c: nn.GroupNorm(2, 4, weight_attr=False, bias_attr=False)(c.param(2, 4, 2))
add("instance_norm", lambda x, w, b: F.instance_norm(x, weight=w, bias=b, eps=0.01), (2, 2, 2, 2), (2,), (2,))
add("instance_norm_plain", F.instance_norm, (2, 2, 4))
add("local_response", F.local_response_norm, (1, 4, 2, 2), size=3, alpha=0.5)
OPS["spectral_norm"] = lambda c: nn.SpectralNorm([2, 3], dim=1, power_iters=30)(c.param(2, 3))
add("log_softmax_axis", F.log_softmax, (2, 3, 2), axis=1)
add("prelu_all", F.prelu, (2, 3), (1,))
add("prelu_channel", F.prelu, (1, 3, 2, 2), (3,))
add("prelu_last", F.prelu, (1, 2, 2, 3), (3,), data_format="NHWC")
add("maxout", F.maxout, (1, 6, 1, 2), groups=3)
add("maxout_last", F.maxout, (1, 1, 2, 6), groups=2, axis=-1)
OPS["embedding_int32"] = lambda c: F.embedding(const(c, [[0, 2], [2, 1]]), c.param(3, 2), padding_idx=-1)
OPS["embedding_sparse"] = lambda c: F.embedding(classes(c, 3, 4, 1), c.param(3, 2))
add("dropout_test", F.dropout, (2, 3), p=0.3, training=False, mode="downscale_in_infer")
add("dropout_all", lambda x: F.dropout(x, 1.0) + x, (2, 3))
add("dropout_tensor", F.dropout, (2, 3), p=lambda c: const(c, [0.0], "float32"))

# Resizing
for mode, shape, layout in [
    ("nearest", (1, 1, 3, 4), "NCHW"),
    ("bilinear", (1, 1, 3, 4), "NCHW"),
    ("bicubic", (1, 1, 3, 4), "NCHW"),
    ("linear", (1, 2, 4), "NCW"),
    ("trilinear", (1, 1, 2, 2, 3), "NCDHW"),
]:
    axes = len(shape) - 2
    variants = dict(
        size=dict(size=[5, 3, 2][:axes]), scale=dict(scale_factor=[1.7, 0.6, 1.4][:axes]), one=dict(size=[1] * axes)
    )
    if mode != "nearest":
        variants["corners"] = dict(scale_factor=1.5, align_corners=True)
    if "linear" in mode:
        variants["mode1"] = dict(scale_factor=1.7, align_mode=1)
    for name, attrs in variants.items():
        add(f"{mode}_{name}", F.interpolate, shape, mode=mode, data_format=layout, **attrs)
add("nearest_3d", F.interpolate, (1, 1, 2, 2, 2), size=[3, 1, 3], data_format="NCDHW")
add("nearest_rounding", F.interpolate, (1, 1, 1, 14), size=[1, 46])
add("bilinear_last", F.interpolate, (1, 2, 3, 2), size=[3, 2], mode="bilinear", data_format="NHWC")
add("bilinear_same_size", F.interpolate, (1, 1, 3, 3), scale_factor=1.2, mode="bilinear")
add("bilinear_one_axis", F.interpolate, (1, 1, 3, 3), scale_factor=[1.2, 2.0], mode="bilinear")


def resized(x, **attrs):
    return F.interpolate(x, mode="bilinear", **attrs).reshape([15])


add("resize_size_tensor", resized, (1, 1, 2, 3), size=lambda c: const(c, [3, 5]))
add("resize_size_list", resized, (1, 1, 2, 3), size=lambda c: [const(c, [3]), 5])
add("resize_scale_tensor", resized, (1, 1, 2, 3), scale_factor=lambda c: const(c, [1.7], "float32"))

# Padding and patches
for mode in ("constant", "reflect", "replicate", "circular"):
    add("pad_" + mode, F.pad, (1, 2, 3, 1), pad=[2, 1, 0, 1], mode=mode, value=0.5, data_format="NHWC")
add("pad_volume", F.pad, (1, 1, 2, 2, 2), pad=[1, 0, 0, 1, 1, 0], mode="replicate", data_format="NCDHW")
add("pad_every_axis", F.pad, (2, 3), pad=[1, 0, 0, 2], value=-1.5)
add("pad_tensor", lambda x, pad: F.pad(x, pad).reshape([12]), (1, 1, 2, 2), pad=lambda c: const(c, [1, 0, 0, 2]))
add("pixel_shuffle", F.pixel_shuffle, (1, 8, 1, 2), upscale_factor=2)
add("pixel_shuffle_last", F.pixel_shuffle, (1, 1, 2, 8), upscale_factor=2, data_format="NHWC")
add("pixel_unshuffle", F.pixel_unshuffle, (1, 2, 2, 4), downscale_factor=2)
add("pixel_unshuffle_last", F.pixel_unshuffle, (1, 2, 4, 2), downscale_factor=2, data_format="NHWC")
add("channel_shuffle", F.channel_shuffle, (1, 1, 2, 6), groups=2, data_format="NHWC")
add("temporal_shift", F.temporal_shift, (4, 5, 1, 1), seg_num=2, shift_ratio=0.2)
add("unfold", F.unfold, (1, 1, 3, 4), kernel_sizes=2, strides=[1, 2], paddings=[1, 0, 0, 1], dilations=[2, 1])
add("fold", F.fold, (1, 4, 6), output_sizes=[3, 4], kernel_sizes=2, strides=2, paddings=1)

# Sampling
for padding in ("zeros", "border", "reflection"):
    for mode, corners in [("bilinear", True), ("bilinear", False), ("nearest", False)]:
        attrs = dict(mode=mode, padding_mode=padding, align_corners=corners)
        add(
            f"grid_{padding}_{mode}_{corners:d}",
            lambda x, grid, **attrs: F.grid_sample(x, grid * 2.5, **attrs),
            (1, 1, 3, 4),
            (1, 2, 4, 2),
            **attrs,
        )
add("grid_volume", F.grid_sample, (1, 1, 2, 3, 2), (1, 1, 2, 2, 3), align_corners=False)
HALVES = [[[[-0.75, 0], [-0.25, 0], [0.25, 0], [0.75, 0]]]]
add("grid_ties", F.grid_sample, (1, 1, 1, 5), grid=lambda c: const(c, HALVES, "float32"), mode="nearest")
EDGES = [[[[-1, -1], [1, 1], [0, 0], [1, 0]]]]
for padding in ("zeros", "border", "reflection"):
    OPS["grid_edges_" + padding] = lambda c, padding=padding: F.grid_sample(
        c.param(1, 1, 3, 3),
        (lambda p: p - p.detach())(c.param(1, 1, 4, 2)) + const(c, EDGES, "float32"),
        padding_mode=padding,
    )


def affine_grid(theta, out_shape, **attrs):
    return F.affine_grid(theta, out_shape, **attrs).reshape([int(np.prod(out_shape)) * (len(out_shape) - 2)])


add("affine_grid", affine_grid, (1, 2, 3), out_shape=[1, 1, 2, 3], align_corners=False)
add("affine_grid_volume", affine_grid, (1, 3, 4), out_shape=[1, 1, 2, 2, 2])
add("deform_v1", V.deform_conv2d, (1, 2, 3, 3), (1, 8, 2, 2), (2, 1, 2, 2), stride=2, padding=1, groups=2)
add(
    "deform_at_rest",
    lambda x, o, w: V.deform_conv2d(x, o - o.detach(), w, padding=1),
    (1, 1, 2, 2),
    (1, 8, 3, 3),
    (1, 1, 2, 2),
)
add(
    "deform_masked",
    lambda x, offset, w, mask: V.deform_conv2d(x, offset, w, mask=mask, dilation=2, deformable_groups=2),
    *[(2, 2, 3, 4), (2, 16, 1, 2), (2, 2, 2, 2), (2, 8, 1, 2)],
)
# On the CPU, Paddle's gradient is wrong for an aligned region under one pixel wide.
WIDE = dict(boxes=lambda c: const(c, [*ROIS[:2], [3.0, 3.0, 5.4, 5.2]], "float32"))
ROIS = [[0.6, 1.2, 7.4, 6.1], [-3.0, 2.2, 4.1, 13.0], [3.0, 3.0, 3.4, 3.2]]
REGIONS = dict(boxes=lambda c: const(c, ROIS, "float32"), boxes_num=lambda c: const(c, [1, 2]), spatial_scale=0.5)
add("roi_align", V.roi_align, (2, 1, 4, 5), output_size=(2, 3), **dict(REGIONS, **WIDE))
add("roi_align_samples", V.roi_align, (2, 1, 4, 5), output_size=2, sampling_ratio=2, aligned=False, **REGIONS)
add("roi_pool", V.roi_pool, (2, 1, 4, 5), output_size=(3, 2), **REGIONS)


# Losses
def labels(values):
    return lambda c: const(c, values, "int64")


def chances(*shape):
    return lambda c: noise(c, *shape, low=0.1, high=0.9)


def of_chances(loss):
    return lambda x, **attrs: loss(F.sigmoid(x), **attrs)


add("ce_ignored", F.cross_entropy, (4, 3), label=labels([0, 2, 1, 2]), ignore_index=2)
add("ce_default_ignored", F.cross_entropy, (3, 3), label=labels([0, -100, 1]), reduction="sum")
add("ce_weighted", F.cross_entropy, (4, 3), label=labels([[0], [2], [1], [2]]), weight=chances(3))
add("ce_axis", F.cross_entropy, (1, 3, 2, 2), label=labels([[[0, 255], [2, 1]]]), axis=1, ignore_index=255)
add("ce_soft_unnormalised", F.cross_entropy, (2, 3), label=chances(2, 3), soft_label=True)
add("ce_smoothed", F.cross_entropy, (2, 3), label=labels([0, 2]), label_smoothing=0.1)
add("ce_no_softmax", of_chances(F.cross_entropy), (3, 3), label=labels([0, 2, 1]), use_softmax=False, ignore_index=1)
add("ce_no_softmax_soft", of_chances(F.cross_entropy), (2, 3), label=chances(2, 3), use_softmax=False, soft_label=True)
add("ce_far", lambda x, label: F.cross_entropy(x * 200, label), (3, 4), label=labels([0, 1, 2]))
add(
    "ce_softmax_returned",
    lambda x, label: flat(*F.softmax_with_cross_entropy(x, label, return_softmax=True)),
    (2, 3),
    label=labels([[0], [2]]),
)
for reduction in ("mean", "sum", "none"):
    add(
        "nll_" + reduction,
        F.nll_loss,
        (3, 3),
        label=labels([0, 2, 1]),
        weight=chances(3),
        ignore_index=1,
        reduction=reduction,
    )
for reduction in ("mean", "batchmean", "none"):
    add("kl_" + reduction, F.kl_div, (2, 3), label=lambda c: noise(c, 2, 3, low=-0.3), reduction=reduction)
add("kl_log_target", F.kl_div, (2, 3), label=chances(2, 3), log_target=True)
add("nll_image", F.nll_loss, (1, 3, 1, 2), label=labels([[[0, 2]]]))
add("bce", of_chances(F.binary_cross_entropy), (2, 3), label=chances(2, 3), weight=chances(3))
add("bce_pos_weight", F.binary_cross_entropy_with_logits, (2, 3), label=chances(2, 3), pos_weight=chances(2, 3))
add("bce_pos_weight_row", F.binary_cross_entropy_with_logits, (2, 3), label=chances(2, 3), pos_weight=chances(3))
add("focal", F.sigmoid_focal_loss, (2, 3), label=chances(2, 3))
add("log_loss", of_chances(F.log_loss), (3, 1), label=chances(3, 1), epsilon=0.01)
add("smooth_l1", F.smooth_l1_loss, (2, 3), (2, 3), delta=0.5, reduction="none")
add("label_smooth", F.label_smooth, (2, 3), epsilon=0.2)
add("label_smooth_prior", F.label_smooth, (2, 3), prior_dist=chances(1, 3), epsilon=0.2)
add("cosine", F.cosine_similarity, (2, 3), (2, 3))
add("margin_ranking", F.margin_ranking_loss, (4,), (4,), label=chances(4), margin=0.2)
add("triplet", F.triplet_margin_loss, (2, 3), (2, 3), (2, 3))
CTC = dict(
    labels=lambda c: const(c, [[1, 1, 0], [0, 1, 0]]), input_lengths=labels([5, 3]), label_lengths=labels([3, 2])
)
add("ctc", F.ctc_loss, (5, 2, 3), blank=2, **CTC)
add("ctc_by_times", F.ctc_loss, (5, 2, 3), blank=2, norm_by_times=True, reduction="sum", **CTC)
add("ctc_too_long", F.ctc_loss, (5, 2, 3), blank=2, **dict(CTC, input_lengths=labels([3, 3])))
add("accuracy", lambda x, label: x * paddle.static.accuracy(x, label, k=2), (4, 3), label=labels([[0], [1], [2], [0]]))
TRUTH = [[[0.3, 0.6, 0.2, 0.3], [0.7, 0.2, 0.6, 0.5], [0, 0, 0, 0], [0.35, 0.65, 0.25, 0.2], [0.5, 0.5, 0.9, 0.9]]]
YOLO = dict(gt_box=lambda c: const(c, TRUTH, "float32"), gt_label=lambda c: const(c, [[1, 0, 0, 0, 1]]), class_num=2)
YOLO.update(anchors=[15, 15, 3, 4, 9, 8], anchor_mask=[1, 2], downsample_ratio=8, ignore_thresh=0.3)
add("yolo_loss", V.yolo_loss, (1, 14, 2, 2), **YOLO)
add(
    "yolo_loss_scored",
    V.yolo_loss,
    (1, 14, 2, 2),
    gt_score=chances(1, 5),
    use_label_smooth=False,
    scale_x_y=1.2,
    **YOLO,
)
add("gumbel_hard", lambda x: F.gumbel_softmax(x + 99 * paddle.eye(3), 0.5, hard=True) + x, (3, 3))


# Quantisation
def raw(op_type, inputs, outputs, **attrs):
    """An op without a public layer. Inputs and attributes come in the order of Paddle 3's signature."""
    if paddle.__version__ > "3":
        return getattr(paddle._C_ops, op_type)(*inputs.values(), *attrs.values())
    block = paddle.static.default_main_program().global_block()
    dtypes = {slot: "int32" if slot in ("Index", "NmsRoisNum") else "float32" for slot in outputs.split()}
    results = {slot: block.create_var(name=slot, dtype=dtype) for slot, dtype in dtypes.items()}
    inputs = {slot: value for slot, value in inputs.items() if value is not None}
    block.append_op(type=op_type, inputs=inputs, outputs=results, attrs=attrs)
    return list(results.values())


def fake(op_type, outputs, state=(), **attrs):
    def build(c):
        inputs = dict(X=c.param(2, 3), **{slot: chances(1)(c) for slot in state})
        return raw(op_type, inputs, outputs, **attrs)[0].reshape([6])

    return build


OPS["fake_abs_max"] = fake("fake_quantize_dequantize_abs_max", "Out OutScale", bit_length=3, round_type=0)
OPS["fake_channels"] = fake(
    "fake_channel_wise_quantize_dequantize_abs_max", "Out OutScale", bit_length=3, round_type=1, quant_axis=1
)
for is_test in (False, True):
    OPS[f"fake_moving_{is_test:d}"] = fake(
        "fake_quantize_dequantize_moving_average_abs_max",
        "Out OutScale OutState OutAccum",
        ("InScale", "InAccum", "InState"),
        moving_rate=0.7,
        bit_length=4,
        is_test=is_test,
        round_type=1,
    )


# Recurrent layers
def unpacked(layer):
    """Paddle 2 puts the weights in one buffer at start-up, after which the recorder could not set them one by one."""
    if paddle.__version__ < "3":
        block = paddle.static.default_startup_program().global_block()
        block._remove_op([op.type for op in block.ops].index("coalesce_tensor"))
    return layer


def recurrent(c, layer, lengths=None, states=0):
    initial = [c.param(1, 2, 2) for _ in range(states)] or None
    out, final = unpacked(layer)(c.param(2, 3, 2), initial, lengths and const(c, lengths, "int64"))
    return flat(out, *(final if isinstance(final, (tuple, list)) else [final]))


OPS["lstm"] = lambda c: recurrent(c, nn.LSTM(2, 2), states=2)
OPS["lstm_deep"] = lambda c: recurrent(c, nn.LSTM(2, 1, 2, "bidirect"), [3, 2])
OPS["lstm_out_only"] = lambda c: unpacked(nn.LSTM(2, 1, time_major=True))(c.param(3, 1, 2))[0]
OPS["lstm_state_only"] = lambda c: unpacked(nn.LSTM(2, 1))(c.param(1, 3, 2))[1][0]
OPS["gru"] = lambda c: recurrent(c, nn.GRU(2, 2, direction="bidirect"), [1, 3])
OPS["rnn_tanh"] = lambda c: recurrent(c, nn.SimpleRNN(2, 2, 2))
OPS["rnn_relu"] = lambda c: recurrent(c, nn.SimpleRNN(2, 2, activation="relu"))


# Detection and optimizers have no gradients, so each result scales a parameter.
def without_gradient(build, size):
    def case(c):
        results = build(c)
        results = results if isinstance(results, (tuple, list)) else [results]
        values = flat(*(result.astype("float32") for result in results if result is not None))
        values = paddle.concat([values, paddle.zeros([size])])[:size].reshape([size])
        values.stop_gradient = True
        return c.param(size) * values

    return case


def boxes(c, *shape):
    corner = c.rng.uniform(0, 4, (*shape, 2))
    return const(c, np.concatenate([corner, corner + c.rng.uniform(3, 6, corner.shape)], -1), "float32")


def yolo(channels, **attrs):
    return lambda c: V.yolo_box(noise(c, 1, channels, 2, 2), const(c, [[20, 30]]), [3, 4, 9, 5], 2, 0.4, 8, **attrs)


def priors(**attrs):
    return lambda c: V.prior_box(noise(c, 1, 1, 1, 2), noise(c, 1, 1, 4, 6), [2.0], [4.0], [2.0], **attrs)[0]


def matrix_nms(**attrs):
    scores = chances(2, 3, 5)
    return lambda c: V.matrix_nms(boxes(c, 2, 5), scores(c), 0.3, 0.2, 4, 4, return_index=True, **attrs)


def multiclass_nms(box_shape, score_shape, counts=None, **attrs):
    defaults = dict(score_threshold=0.3, nms_top_k=6, keep_top_k=-1, nms_threshold=0.3, normalized=True, nms_eta=1.0)
    attrs = dict(defaults, **attrs, background_label=0)

    def build(c):
        inputs = dict(BBoxes=boxes(c, *box_shape), Scores=chances(*score_shape)(c), RoisNum=counts and const(c, counts))
        return raw("multiclass_nms3", inputs, "Out Index NmsRoisNum", **attrs)

    return build


def proposals(**attrs):
    return lambda c: V.generate_proposals(
        noise(c, 2, 3, 1, 2),
        noise(c, 2, 12, 1, 2),
        const(c, [[8, 7], [6, 9]], "float32"),
        boxes(c, 1, 2, 3),
        chances(1, 2, 3, 4)(c),
        post_nms_top_n=3,
        return_rois_num=True,
        **attrs,
    )


def fpn_levels(c):
    levels, restore, counts = V.distribute_fpn_proposals(boxes(c, 6), 2, 3, 3, 4, rois_num=const(c, [4, 2]))
    return [*levels, restore, *counts]


def quantizer(op_type, outputs, state="", **attrs):
    def build(c):
        inputs = {slot: None if "(" in slot else chances(1)(c) for slot in state.split()}
        return raw(op_type, dict(X=noise(c, 2, 3), **inputs), outputs, **attrs)[: 1 if attrs.get("is_test") else 2]

    return build


def channel_dequantizer(*sizes, **attrs):
    def build(c):
        inputs = dict(X=noise(c, 2, 3, 2), Scales=[chances(size)(c) for size in sizes])
        return raw("fake_channel_wise_dequantize_max_abs", inputs, "Out", **attrs)

    return build


def dequantizer(c):
    return raw("fake_dequantize_max_abs", dict(X=noise(c, 2, 3), Scale=chances(1)(c)), "Out", max_range=7.0)


def int8_dequantizer(c):
    inputs = dict(X=const(c, [[-7, 0, 3], [1, 7, -2]], "int8"), Scale=chances(1)(c))
    return raw("dequantize_abs_max", inputs, "Out", max_range=7.0)


def observing_quantizer(quant_axis):
    def build(c):
        size = 1 if quant_axis < 0 else 3
        inputs = dict(X=noise(c, 2, 3), Scale=chances(size)(c), ZeroPoint=const(c, [0] * size, "float32"))
        inputs.update(InAccum=chances(1)(c), InState=chances(1)(c))
        limits = dict(qmin=-8, qmax=7) if paddle.__version__ > "3" else {}
        attrs = dict(quant_axis=quant_axis, bit_length=4, **limits, round_type=0, is_test=False, only_observer=False)
        return raw("quantize_linear", inputs, "Y OutScale OutState OutAccum", **attrs)[0]

    return build


def linear_quantizer(op_type):
    def build(c):
        inputs = dict(
            X=noise(c, 2, 3), Scale=chances(3)(c), ZeroPoint=const(c, [0, 0, 0], "float32"), InAccum=None, InState=None
        )
        limits = dict(qmin=-8, qmax=7) if paddle.__version__ > "3" else {}
        attrs = dict(quant_axis=1, bit_length=4, **limits, round_type=0, is_test=True, only_observer=False)
        return raw(op_type, inputs, "Y", **attrs)[0]

    return build


def optimizer(op_type, state, outputs, **attrs):
    """One step. `state` lists the inputs after Param in Paddle 3's order; those in brackets are left out."""

    def build(c):
        inputs = {"Param": noise(c, 3)}
        for slot in state.split():
            size = 1 if slot in ("LearningRate", "Beta1Pow", "Beta2Pow") else 3
            inputs[slot] = None if "(" in slot else noise(c, size, low=0.2, high=0.4)
        if paddle.__version__ < "3":
            return raw(op_type, inputs, outputs, **{key: value for key, value in attrs.items() if key != "amsgrad"})
        raw(op_type + "_", inputs, outputs, **attrs)
        return list(inputs.values())

    return build


ADAM = "Grad LearningRate Moment1 Moment2 (Moment2Max) Beta1Pow Beta2Pow (MasterParam) (SkipUpdate)"
ADAM_OUT = "ParamOut Moment1Out Moment2Out Beta1PowOut Beta2PowOut"
BETAS = dict(beta1=0.7, beta2=0.8, epsilon=0.05)
MODES = dict(
    lazy_mode=False,
    min_row_size_to_use_multithread=1000,
    multi_precision=False,
    use_global_beta_pow=False,
    amsgrad=False,
)
MOMENTUM = dict(
    mu=0.7,
    use_nesterov=True,
    regularization_method="l2_decay",
    regularization_coeff=0.3,
    multi_precision=False,
    rescale_grad=1.0,
)
RMSPROP = dict(epsilon=0.05, decay=0.7, momentum=0.3, centered=True, multi_precision=False)
for name, state, outputs, attrs in [
    ("sgd", "LearningRate Grad (MasterParam)", "ParamOut", dict(multi_precision=False)),
    ("momentum", "Grad Velocity LearningRate (MasterParam)", "ParamOut VelocityOut", MOMENTUM),
    ("adam", ADAM, ADAM_OUT, dict(BETAS, **MODES)),
    ("adamw", ADAM, ADAM_OUT, dict(BETAS, lr_ratio=1.0, coeff=0.3, with_decay=True, **MODES)),
    (
        "adagrad",
        "Grad Moment LearningRate (MasterParam)",
        "ParamOut MomentOut",
        dict(epsilon=0.05, multi_precision=False),
    ),
    (
        "rmsprop",
        "MeanSquare Grad Moment LearningRate MeanGrad (MasterParam)",
        "ParamOut MomentOut MeanSquareOut MeanGradOut",
        RMSPROP,
    ),
]:
    OPS[name] = without_gradient(optimizer(name, state, outputs, **attrs), 16)

DECODE = dict(code_type="decode_center_size")
for name, build, size in [
    ("yolo_box", yolo(14), 48),
    ("yolo_box_iou", yolo(16, clip_bbox=False, scale_x_y=1.2, iou_aware=True, iou_aware_factor=0.3), 48),
    ("prior_box", priors(flip=True, clip=True), 32),
    ("prior_box_order", priors(steps=[2.0, 3.0], offset=0.3, min_max_aspect_ratios_order=True), 24),
    ("box_encode", lambda c: V.box_coder(boxes(c, 2), chances(2, 4)(c), boxes(c, 3), box_normalized=False), 24),
    ("box_decode", lambda c: V.box_coder(boxes(c, 2), [0.1, 0.1, 0.2, 0.2], noise(c, 3, 2, 4), **DECODE), 24),
    (
        "box_decode_axis",
        lambda c: V.box_coder(boxes(c, 3), chances(3, 4)(c), noise(c, 3, 2, 4), axis=1, box_normalized=False, **DECODE),
        24,
    ),
    ("multiclass_nms", multiclass_nms((2, 5), (2, 3, 5), keep_top_k=4), 58),
    (
        "multiclass_nms_adaptive",
        multiclass_nms((1, 8), (1, 2, 8), nms_eta=0.7, nms_threshold=0.6, normalized=False),
        50,
    ),
    ("multiclass_nms_own_boxes", multiclass_nms((7, 3), (7, 3), [4, 3], keep_top_k=3), 44),
    ("proposals", proposals(pixel_offset=True, nms_thresh=0.6), 32),
    ("proposals_small", proposals(min_size=3.0, pre_nms_top_n=4), 32),
    ("fpn_levels", fpn_levels, 34),
    ("quantize_linear", linear_quantizer("quantize_linear"), 6),
    ("dequantize_linear", linear_quantizer("dequantize_linear"), 6),
    ("quantize_linear_moving", observing_quantizer(-1), 6),
    ("quantize_linear_channels", observing_quantizer(1), 6),
    ("quantize_abs_max", quantizer("fake_quantize_abs_max", "Out OutScale", bit_length=4, round_type=1), 7),
    (
        "quantize_channels",
        quantizer(
            "fake_channel_wise_quantize_abs_max",
            "Out OutScale",
            bit_length=4,
            round_type=0,
            quant_axis=1,
            is_test=False,
        ),
        9,
    ),
    ("dequantize_max_abs", dequantizer, 6),
    ("dequantize_int8", int8_dequantizer, 6),
    ("dequantize_channels", channel_dequantizer(3, quant_bits=[4], quant_axis=1, x_num_col_dims=1), 12),
    ("dequantize_output", channel_dequantizer(3, 1, quant_bits=[4, 3], quant_axis=0, x_num_col_dims=1), 12),
    ("dequantize_last_axis", channel_dequantizer(2, 1, quant_bits=[4, 3], quant_axis=1, x_num_col_dims=2), 12),
    ("nms", lambda c: V.nms(boxes(c, 8), 0.3), 8),
    ("matrix_nms", matrix_nms(), 58),
    ("matrix_nms_gaussian", matrix_nms(use_gaussian=True, background_label=-1, normalized=False), 58),
]:
    OPS[name] = without_gradient(build, size)

for is_test in (False, True):
    shared = dict(bit_length=4, is_test=is_test, round_type=1)
    moving = quantizer(
        "fake_quantize_moving_average_abs_max",
        "Out OutScale OutState OutAccum",
        "InScale InAccum InState",
        moving_rate=0.7,
        **shared,
    )
    OPS[f"quantize_moving_{is_test:d}"] = without_gradient(moving, 7)
OPS["quantize_range"] = without_gradient(
    quantizer(
        "fake_quantize_range_abs_max",
        "Out OutScale",
        "InScale (Iter)",
        window_size=5,
        bit_length=4,
        is_test=True,
        round_type=1,
    ),
    7,
)

if paddle.__version__ > "3":
    # Here Paddle 3.3's gradient is not the derivative of its own output. Paddle 2.6 answers for these.
    for name in ("group_norm_plain", "linear_one", "trilinear_one", "trilinear_scale"):
        del OPS[name]

CASES = {"op_" + name: (lambda c, build=build: c.weighted_sum(build(c))) for name, build in OPS.items()}
