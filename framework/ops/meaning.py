"""What an op computes, as far as a rule cares. Rules ask this table, and never look at how an op is spelled."""

from __future__ import annotations

import enum
from functools import cache


class Meaning(enum.Enum):
    """Each value lists kinds: registered ops, and the captured or Paddle ops that no registered op is like."""

    ADDS = "elementwise_add elementwise_sub sum combine stack"
    JOINS = "stack concat overwrite copy fill"  # puts values side by side in one tensor
    LISTS = "combine"  # makes the list that such an op reads in Paddle 3
    MOVES = "reshape2 window select dot mv"  # rearranges them, or weights and adds them
    SCALES = "scale assign"  # by a constant, which may be 1
    TOTALS = "mean reduce_mean reduce_sum"
    REDUCES = f"{TOTALS} reduce_max reduce_min reduce_amax reduce_amin reduce_prod"
    MULTIPLIES = "elementwise_mul"
    DIVIDES = "elementwise_div"
    INVERTS = "reciprocal"
    BROADCASTS = """
        elementwise_add elementwise_sub elementwise_mul elementwise_div elementwise_pow elementwise_mod where
        elementwise_floordiv elementwise_max elementwise_min elementwise_fmax elementwise_fmin elementwise_heaviside
    """
    TAKES_ROOT = "sqrt rsqrt pow elementwise_pow p_norm"
    TAKES_LOG = "log"
    EXPONENTIATES = "exp"
    SOFTMAX = "softmax"
    CHOOSES = "arg_max arg_min argsort top_k_v2 one_hot_v2 multinomial sort topk"
    COMPARES = "equal equal_all not_equal greater_equal greater_than less_equal less_than eq ne ge gt le lt heaviside"
    TAKES_SIGN = "sign sgn signbit"
    ROUNDS = "round floor ceil trunc cast floor_divide"
    UPDATES_WEIGHT = "update"
    EXPANDS = "expand expand_v2"
    RECTIFIES = "relu relu6"
    LOG_SOFTMAX = "log_softmax"
    SQUASHES = "sigmoid"
    # The same numbers in another arrangement or precision, or some of them.
    REARRANGES = """
        reshape2 transpose2 squeeze2 unsqueeze2 flatten2 flatten_contiguous_range assign cast dropout slice select
        getitem expand
    """
    AFFINE = "matmul matmul_v2 mul fc linear linear_v2 addmm conv1d conv2d conv3d convolution"
    WANTS_LOGITS = """
        softmax_with_cross_entropy log_softmax sigmoid_cross_entropy_with_logits binary_cross_entropy_with_logits
        sigmoid_focal_loss
    """
    WANTS_LOG_PROBABILITIES = "nll_loss nll_loss_forward nll_loss2d_forward kldiv_loss kl_div"
    WANTS_PROBABILITIES = "cross_entropy cross_entropy2 bce_loss log_loss"
    PICKS_CLASS = "softmax_with_cross_entropy cross_entropy cross_entropy2 nll_loss nll_loss_forward nll_loss2d_forward"
    COMPARES_PAIRS = "mse_loss l1_loss smooth_l1_loss huber_loss square_error_cost"
    NORMALISES_BATCH = "batch_norm"
    QUANTISES = """
        quantize dequantize requantize quantize_linear dequantize_linear fake_quantize_abs_max
        fake_quantize_range_abs_max fake_quantize_moving_average_abs_max fake_channel_wise_quantize_abs_max
        fake_dequantize_max_abs fake_channel_wise_dequantize_max_abs fake_quantize_dequantize_abs_max
        fake_quantize_dequantize_moving_average_abs_max fake_channel_wise_quantize_dequantize_abs_max
        moving_average_abs_max_scale
    """
    STOPS_ITS_INPUT = "quantize_linear dequantize_linear"  # Paddle 3's layer for it sets the flag
    # Turns scores into boxes or labels, for inference alone.
    DECODES = """
        yolo_box yolo_box_head box_coder box_decoder_and_assign nms matrix_nms multiclass_nms multiclass_nms2
        multiclass_nms3 locality_aware_nms retinanet_detection_output generate_proposals generate_proposals_v2
        viterbi_decode crf_decoding ctc_align beam_search beam_search_decode
    """
    MIXES_ROWS = f"{AFFINE} softmax log_softmax triu tril tril_triu cumsum sort"

    __hash__ = object.__hash__  # Enum's own is written in Python, and the rules look these up for every op


@cache
def meanings_of(kind: str) -> frozenset[Meaning]:
    return frozenset(meaning for meaning in Meaning if kind.removeprefix("pd_op.") in meaning.value.split())
