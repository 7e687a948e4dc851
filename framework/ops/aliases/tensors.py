"""Names of the ops that create, copy, reshape and index tensors."""

from framework.ops.aliases import Alias

_OPEN_END = {"open_end": True}
_REPEATS = {"expand_times": "repeat_times", "ExpandTimes": "RepeatTimes", "expand_times_tensor": "repeat_times_tensor"}
_PRINT_OPTIONS = """first_n message summarize print_tensor_name print_tensor_type print_tensor_shape print_tensor_layout
print_tensor_lod print_phase is_forward"""
_COPY = Alias("assign", {"dst_place_type": None})

ALIASES = {
    "dequantize_abs_max": Alias("fake_dequantize_max_abs"),
    # Creation. The contents of an empty tensor are unspecified, so zeros will do.
    "empty": Alias("fill_constant"),
    "fill": Alias("assign_value", {"value": "values"}),
    "fill_zeros_like": Alias("fill_any_like"),
    "fill_zeros_like2": Alias("fill_any_like"),
    "one_hot": Alias("one_hot_v2", attrs={"column": True}),
    "triu_indices": Alias("triu_indices", {"row": "rows", "col": "cols"}),
    "pd_op.assign_value_": Alias("assign_value", {"output": None}),
    "pd_op.empty_like": Alias("fill_any_like"),
    "pd_op.full_": Alias("fill_constant", {"output": None}),
    "pd_op.one_hot": Alias("one_hot_v2", {"num_classes": "depth"}),
    "pd_op.ones": Alias("fill_constant", attrs={"value": 1}),
    "pd_op.ones_like": Alias("fill_any_like", attrs={"value": 1}),
    "pd_op.shape64": Alias("shape", attrs={"dtype": "int64"}),
    "pd_op.zeros": Alias("fill_constant"),
    "pd_op.zeros_like": Alias("fill_any_like"),
    # Copies. A program runs on one device, and prints nothing.
    "memcpy": _COPY,
    "memcpy_d2h": _COPY,
    "memcpy_h2d": _COPY,
    "print": Alias("assign", {"In": "X", **dict.fromkeys(_PRINT_OPTIONS.split())}),
    "share_data": _COPY,
    "pd_op.assign_out_": Alias("assign", {"x": "X", "output": None, "out": "Out"}, writes_back={"out": "output"}),
    # Shapes
    "diag": Alias("diag_v2", {"Diagonal": "X"}),
    "expand": Alias("tile", _REPEATS),
    "flatten": Alias("flatten2"),
    "meshgrid": Alias("meshgrid", {"outputs": "Out"}),  # as its grad op names that slot in 2.6
    "reshape": Alias("reshape2"),
    "reverse": Alias("flip"),
    "squeeze": Alias("squeeze2"),
    "transpose": Alias("transpose2"),
    "unsqueeze": Alias("unsqueeze2"),
    "view_shape": Alias("reshape2", {"input": "X", "out": "Out", "dims": "shape"}),
    "paddle1:flip": Alias("flip", {"dims": "axis"}),
    "paddle1:roll": Alias("roll", {"dims": "axis"}),
    "paddle1:trace": Alias("trace", {"dim1": "axis1", "dim2": "axis2"}),
    "pd_op.repeat_interleave_with_tensor_index": Alias("repeat_interleave", {"repeats": "RepeatsTensor"}),
    "pd_op.split_with_num": Alias("split"),
    "pd_op.tril": Alias("tril_triu", attrs={"lower": True}),
    "pd_op.triu": Alias("tril_triu"),
    # Indexing
    "crop": Alias("crop_tensor"),
    "top_k": Alias("top_k_v2"),
    "unique_with_counts": Alias("unique", {"Count": "Counts"}),
    "paddle1:strided_slice": Alias("strided_slice", attrs=_OPEN_END),
    "paddle2:set_value": Alias("set_value", attrs=_OPEN_END),
    "paddle2:strided_slice": Alias("strided_slice", attrs=_OPEN_END),
    "pd_op.max_with_index": Alias("max_with_index", {"values": "Out"}),
    "pd_op.median": Alias("median", {"medians": "MedianIndex"}),
    "pd_op.min_with_index": Alias("min_with_index", {"values": "Out"}),
    "pd_op.set_value_with_tensor": Alias("set_value", {"values": "ValueTensor"}),
    "pd_op.slice_array": Alias("slice", attrs={"axes": [0]}),
    "pd_op.slice_array_dense": Alias("slice", attrs={"axes": [0], "ends": [], "decrease_axis": [0]}),
}
