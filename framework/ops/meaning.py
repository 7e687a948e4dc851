"""What an op computes, as far as a rule cares. Rules ask this table, and never look at how an op is spelled."""

from __future__ import annotations

import enum
from functools import cache


class Meaning(enum.Enum):
    """Each value lists kinds: registered ops, and the captured ops that no registered op is like."""

    ADDS = "elementwise_add elementwise_sub sum combine stack"
    JOINS = "stack concat overwrite copy fill"  # puts values side by side in one tensor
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


@cache
def meanings_of(kind: str) -> frozenset[Meaning]:
    return frozenset(meaning for meaning in Meaning if kind in meaning.value.split())
