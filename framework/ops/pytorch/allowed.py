"""The aten ops that may be replayed. A saved step is untrusted, so an op that is not listed never runs.

Each computes tensors from tensors and numbers. The in-place and `_foreach` forms of a listed op are allowed too.
Left out on purpose: whatever touches files, prints, storages or other processes, and the `_unsafe` indexing ops.
"""

from __future__ import annotations

from framework.ops.pytorch.portable import CUDA_ONLY

_ELEMENTWISE = """
abs acos acosh add addcdiv addcmul angle asin asinh atan atan2 atanh bitwise_and bitwise_left_shift bitwise_not
bitwise_or bitwise_right_shift bitwise_xor __lshift__ __rshift__ ceil clamp clamp_max clamp_min complex conj_physical
_conj _conj_physical _neg_view copysign cos cosh deg2rad digamma div eq erf erfc erfinv exp exp2 expm1 floor
floor_divide fmax fmin fmod frac frexp gcd ge gt heaviside hypot i0 igamma igammac isin isinf isnan isneginf isposinf
lcm ldexp le lerp lgamma log log10 log1p log2 logaddexp logaddexp2 logical_and logical_not logical_or logical_xor logit
lt masked_fill maximum minimum mul mvlgamma nan_to_num ne neg nextafter polar polygamma pow rad2deg reciprocal
remainder round rsqrt rsub sgn sign signbit sin sinc sinh special_bessel_j0 special_bessel_j1 special_entr
special_erfcx special_i0e special_i1 special_i1e special_log_ndtr special_ndtri special_xlog1py special_zeta sqrt sub
tan tanh trunc where xlogy
"""
_ACTIVATIONS = """
celu elu gelu glu hardshrink hardsigmoid hardswish hardtanh leaky_relu log_sigmoid_forward _log_softmax mish
_prelu_kernel relu _safe_softmax sigmoid silu _softmax softplus softshrink threshold
"""
_REDUCTIONS = """
all _is_all_true _is_any_true
amax amin aminmax any argmax argmin bincount bucketize count_nonzero cummax cummin cumprod cumsum dist histc
kthvalue linalg_vector_norm logcumsumexp logsumexp max mean median min mode nanmedian nansum norm prod renorm
searchsorted sort std std_mean sum topk trace _unique2 unique_consecutive unique_dim var var_mean
"""
_SHAPES = """
alias block_diag cat channel_shuffle clone col2im constant_pad_nd copy diag_embed diagonal diagonal_copy
diagonal_scatter expand flip im2col permute pixel_shuffle pixel_unshuffle reflection_pad1d reflection_pad2d
reflection_pad3d repeat repeat_interleave replication_pad1d replication_pad2d replication_pad3d roll rot90 select
select_scatter slice slice_scatter split split_with_sizes squeeze stack t _to_copy transpose tril triu unbind unfold
unsafe_split unsafe_split_with_sizes unsqueeze _unsafe_view view view_as_complex view_as_real _pack_padded_sequence
alias_copy expand_copy permute_copy split_with_sizes_copy squeeze_copy t_copy transpose_copy unbind_copy unsqueeze_copy
"""
_INDEXING = """
embedding embedding_renorm _embedding_bag _embedding_bag_forward_only gather index index_add index_copy index_fill
index_put _index_put_impl index_reduce index_select masked_scatter masked_select nonzero put scatter scatter_add
scatter_reduce take
"""
_FACTORIES = """
arange blackman_window empty empty_like empty_strided eye fill full full_like hamming_window hann_window linspace
logspace new_empty new_empty_strided new_full new_ones new_zeros ones ones_like scalar_tensor tril_indices triu_indices
zero zeros zeros_like
"""
_LINEAR_ALGEBRA = """
addbmm addmm addmv addr baddbmm bmm _cdist_forward cholesky cholesky_inverse cholesky_solve dot _euclidean_dist _fft_c2c
_fft_c2r _fft_r2c linalg_cholesky_ex linalg_cross _linalg_det linalg_eig _linalg_eigh linalg_inv_ex linalg_lstsq
linalg_lu_factor_ex linalg_matrix_exp linalg_pinv linalg_qr _linalg_slogdet _linalg_solve_ex linalg_solve_triangular
linalg_householder_product linalg_lu _linalg_svd
mm mv _pdist_forward triangular_solve _grouped_mm _trilinear vdot
"""
_LAYERS = """
_adaptive_avg_pool2d _adaptive_avg_pool3d adaptive_max_pool2d adaptive_max_pool3d affine_grid_generator avg_pool2d
avg_pool3d convolution fake_quantize_per_channel_affine_cachemask fake_quantize_per_tensor_affine_cachemask
_fake_quantize_per_tensor_affine_cachemask_tensor_qparams grid_sampler_2d grid_sampler_3d max_pool2d_with_indices
max_pool3d_with_indices max_unpool2d max_unpool3d mkldnn_rnn_layer native_batch_norm native_group_norm
native_layer_norm _scaled_dot_product_flash_attention_for_cpu upsample_bicubic2d _upsample_bicubic2d_aa
upsample_bilinear2d _upsample_bilinear2d_aa upsample_linear1d upsample_nearest1d upsample_nearest2d upsample_nearest3d
_upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d upsample_trilinear3d
_weight_norm_interface
"""
_LOSSES = """
binary_cross_entropy binary_cross_entropy_with_logits _ctc_loss huber_loss mse_loss multi_margin_loss
multilabel_margin_loss_forward nll_loss2d_forward nll_loss_forward smooth_l1_loss soft_margin_loss
"""
# A gradient penalty runs a backward pass inside the step.
_BACKWARD = """
_adaptive_avg_pool2d_backward avg_pool2d_backward binary_cross_entropy_backward _cdist_backward convolution_backward
diagonal_backward
_dirichlet_grad elu_backward gelu_backward glu_backward hardsigmoid_backward hardswish_backward hardtanh_backward
huber_loss_backward leaky_relu_backward log_sigmoid_backward _log_softmax_backward_data logit_backward
max_pool2d_with_indices_backward mish_backward mse_loss_backward native_batch_norm_backward native_dropout_backward
native_group_norm_backward native_layer_norm_backward nll_loss_backward _prelu_kernel_backward reflection_pad1d_backward
reflection_pad2d_backward _scaled_dot_product_flash_attention_for_cpu_backward select_backward sigmoid_backward
silu_backward slice_backward smooth_l1_loss_backward _softmax_backward_data softplus_backward tanh_backward
threshold_backward upsample_bilinear2d_backward upsample_nearest2d_backward
"""
_GROUPS = (_ELEMENTWISE, _ACTIVATIONS, _REDUCTIONS, _SHAPES, _INDEXING, _FACTORIES, _LINEAR_ALGEBRA, _LAYERS, _LOSSES)
ALLOWED = frozenset(name for group in (*_GROUPS, _BACKWARD) for name in group.split()) | CUDA_ONLY


def plain_name(name: str) -> str:
    """`add` for `add_` and `_foreach_add_`."""
    return name if name.endswith("__") else name.removeprefix("_foreach_").removesuffix("_")


def is_allowed(name: str) -> bool:
    return plain_name(name) in ALLOWED
