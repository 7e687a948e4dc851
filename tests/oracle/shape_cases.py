"""Cases for Paddle 2.6 and 3.3 at the edges of the formulas for an output's shape, where C++ and Python round apart."""

# ruff: noqa: C408

import paddle
import paddle.nn.functional as F
from nn_cases import OPS, add, noise
from paddle.vision import ops as V

OPS.clear()

# A window that overhangs its input by less than a stride
ROW, DOT, SLAB = (1, 2, 1, 5), (1, 2, 1, 1), (1, 1, 1, 2, 4)
for name, shape, attrs in [
    ("row", ROW, dict(kernel_size=2)),
    ("dot", DOT, dict(kernel_size=7)),
    ("padded", ROW, dict(kernel_size=4, stride=3, padding=1)),
    ("uneven", ROW, dict(kernel_size=3, stride=2, padding=[1, 0, 0, 1])),
    ("valid", ROW, dict(kernel_size=2, padding="VALID")),
    ("same", DOT, dict(kernel_size=3, stride=2, padding="SAME")),
    ("ceil", ROW, dict(kernel_size=3, stride=2, ceil_mode=True)),
    ("ceil_twice", DOT, dict(kernel_size=5, stride=3, ceil_mode=True)),
    ("last", (1, 1, 5, 2), dict(kernel_size=2, data_format="NHWC")),
    ("wide_padding", (1, 1, 3, 3), dict(kernel_size=3, stride=1, padding=2)),
    ("long_stride", (1, 1, 5, 5), dict(kernel_size=1, stride=2, ceil_mode=True)),
]:
    add("max_" + name, F.max_pool2d, shape, **attrs)
    add("avg_" + name, F.avg_pool2d, shape, **attrs)
    add("avg_inclusive_" + name, F.avg_pool2d, shape, exclusive=False, **attrs)
add("avg_divisor", F.avg_pool2d, ROW, kernel_size=2, divisor_override=3)
add("max1d", F.max_pool1d, (1, 2, 2), kernel_size=3)
add("avg1d", F.avg_pool1d, (1, 2, 2), kernel_size=3)
add("max3d", F.max_pool3d, SLAB, kernel_size=3)
add("avg3d", F.avg_pool3d, SLAB, kernel_size=3)
add("avg3d_padded", F.avg_pool3d, SLAB, kernel_size=3, stride=1, padding=1)
add("avg3d_inclusive", F.avg_pool3d, SLAB, kernel_size=3, exclusive=False)
add("lp", lambda x: F.lp_pool2d(x * x, 2.0, 2), ROW)
add("max_mask", lambda x: F.max_pool2d(x, 2, return_mask=True)[0], ROW)
add("max3d_mask", lambda x: F.max_pool3d(x, 3, return_mask=True)[0], SLAB)
add("max_mask_ceil", lambda x: F.max_pool2d(x, 2, return_mask=True, ceil_mode=True)[0], (1, 1, 3, 5))
add("unpool_row", lambda x: F.max_unpool2d(*F.max_pool2d(x, 2, return_mask=True), 2), ROW)
add("adaptive_avg_larger", F.adaptive_avg_pool2d, (1, 1, 2, 3), output_size=[3, 7])
add("adaptive_max_larger", F.adaptive_max_pool2d, (1, 1, 2, 3), output_size=[3, 7])
add("conv", F.conv2d, (1, 2, 2, 5), (2, 2, 3, 3), stride=2)
add("conv_dilated", F.conv2d, ROW, (2, 2, 3, 2), stride=3, dilation=2, padding=1)
add("conv_depthwise", F.conv2d, ROW, (2, 1, 2, 2), stride=2, groups=2)
add("conv_patch", F.conv2d, (1, 1, 3, 3), (2, 1, 4, 4), stride=4)
add("conv1d", F.conv1d, (1, 2, 2), (2, 2, 3), stride=2)
add("conv3d", F.conv3d, SLAB, (2, 1, 2, 3, 2), stride=2)
add("deformable", V.deform_conv2d, (1, 1, 1, 4), (1, 8, 1, 2), (2, 1, 2, 2), stride=2)
add("unfold", F.unfold, ROW, kernel_sizes=2, strides=2)
add("fold", F.fold, (1, 4, 2), output_sizes=[1, 5], kernel_sizes=2, strides=2)

# Transposed convolutions
IMAGE, FILTER = (1, 2, 2, 3), (2, 1, 2, 3)
add("deconv_same_short", F.conv2d_transpose, IMAGE, FILTER, stride=3, padding="SAME")
add("deconv_same_dilated", F.conv2d_transpose, IMAGE, FILTER, stride=2, dilation=2, padding="SAME")
add("deconv_wide_padding", F.conv2d_transpose, (1, 2, 4, 4), FILTER, stride=2, padding=3)
add("deconv_dilated_extra", F.conv2d_transpose, IMAGE, FILTER, stride=2, dilation=3, output_padding=1)
add("deconv1d_extra", F.conv1d_transpose, (1, 2, 3), (2, 1, 3), stride=3, padding=[2, 0], output_padding=2)

# Resizing
for mode in ("nearest", "bilinear", "bicubic"):
    add(mode + "_rounded", F.interpolate, (1, 1, 10, 3), scale_factor=[0.7, 1 / 3], mode=mode)
    add(mode + "_same_size", F.interpolate, (1, 1, 3, 4), scale_factor=1.2, mode=mode)
    add(mode + "_from_dot", F.interpolate, DOT, size=[2, 3], mode=mode)
add("area", F.interpolate, (1, 1, 5, 4), size=[2, 3], mode="area")

# Padding and ranges
add("pad_crops", F.pad, (1, 1, 4, 4), pad=[-1, 1, 0, -2])
add("pad_replicate_far", F.pad, (1, 1, 1, 2), pad=[3, 0, 2, 2], mode="replicate")
add("pad_circular_far", F.pad, (1, 1, 2, 3), pad=[4, 7, 0, 3], mode="circular")
add("slice_past_both_ends", paddle.slice, (3, 4), axes=[0, 1], starts=[-9, 1], ends=[2, 99])
for name, (start, end, stride) in dict(
    long=(1, 5, 9), odd=(0, 99, 2), back=(99, 0, -2), back_negative=(-1, -4, -2), back_past=(3, -99, -3)
).items():
    add("stride_" + name, paddle.strided_slice, (5,), axes=[0], starts=[start], ends=[end], strides=[stride])
add("arange_back", lambda x: x * paddle.arange(5, -2, -3).astype("float32"), (1,))
add("arange_fraction", lambda x: x * paddle.arange(0, 1, 0.3, "float32"), (1,))
add("diagonal_offset", paddle.diagonal, (2, 5), offset=4)
add("diag_offset", paddle.diag, (4, 2), offset=-3)
add("roll_past_the_end", paddle.roll, (2, 3), shifts=[-7, 5], axis=[1, 0])
add("tile_fewer", paddle.tile, (2, 1, 2), repeat_times=[2])
add("tile_more", paddle.tile, (2,), repeat_times=[2, 1, 2])
add("expand_kept", paddle.expand, (2, 1), shape=[2, -1, 3])
add("temporal_shift_odd", F.temporal_shift, (2, 5, 1, 2), seg_num=2, shift_ratio=0.3)
add("local_response_even", F.local_response_norm, (1, 3, 1, 2), size=4)
OPS["grid_of_one"] = lambda c: F.grid_sample(c.param(*DOT), noise(c, 1, 2, 2, 2), align_corners=False)

CASES = {"op_" + name: (lambda c, build=build: c.weighted_sum(build(c))) for name, build in OPS.items()}
