"""What an op does in a network, as far as that shows the network's parts."""

from __future__ import annotations

import enum

from framework.view.cards import Card, Item


class Duty(enum.Enum):
    """Each value lists kinds, as `Meaning`'s do."""

    CONVOLVES = """
        conv1d conv2d conv3d convolution depthwise_conv2d conv2d_transpose conv3d_transpose depthwise_conv2d_transpose
        conv_transpose1d conv_transpose2d conv_transpose3d deformable_conv conv2d_fusion fused_conv2d
    """
    PROJECTS = "fc linear linear_v2 addmm"  # by a weight
    MULTIPLIES = "matmul matmul_v2 mul bmm baddbmm einsum"  # two activations; with a weight, it projects
    SOFTMAX = "softmax fused_softmax_mask fused_softmax_mask_upper_triangle"
    ATTENDS = """
        flash_attn memory_efficient_attention fused_attention multihead_matmul scaled_dot_product_attention
        _scaled_dot_product_flash_attention_for_cpu _scaled_dot_product_flash_attention
        _scaled_dot_product_efficient_attention multi_head_attention_forward
    """
    ADDS = "elementwise_add sum add_n"
    NORMALIZES = "batch_norm sync_batch_norm layer_norm group_norm instance_norm rms_norm affine_channel"
    ACTIVATES = "relu relu6 leaky_relu prelu elu selu gelu silu swish hard_swish hardswish mish tanh sigmoid swiglu"
    LOOKS_UP = "lookup_table lookup_table_v2 embedding"
    POOLS = "pool2d pool3d max_pool2d max_pool2d_with_index max_pool2d_with_indices avg_pool2d"
    ENLARGES = """
        nearest_interp nearest_interp_v2 bilinear_interp bilinear_interp_v2 bicubic_interp_v2 pixel_shuffle interpolate
        upsample_nearest2d upsample_bilinear2d
    """
    DROPS = "dropout"
    OTHER = ""

    __hash__ = object.__hash__  # Enum's own is written in Python, and these are put in sets for every op


_OF_KIND = {kind: duty for duty in Duty for kind in duty.value.split()}
_OTHER, _MULTIPLIES = Duty.OTHER, Duty.MULTIPLIES
WEIGHTED = frozenset({Duty.CONVOLVES, Duty.PROJECTS})
CLOSING = frozenset({Duty.NORMALIZES, Duty.ACTIVATES, Duty.ADDS, Duty.DROPS})  # what may end a layer


def duty_of(item: Item) -> Duty:
    if not isinstance(item, Card) or item.op is None or not item.nodes:
        return _OTHER
    duty = _OF_KIND.get(item.nodes[0].info.kind or item.op.type.rpartition(".")[2], _OTHER)
    return Duty.PROJECTS if duty is _MULTIPLIES and item.weight else duty
