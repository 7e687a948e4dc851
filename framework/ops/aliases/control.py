"""Paddle 3's lists, tensor arrays and fetches."""

from framework.ops.aliases import Alias

_FETCH = Alias("assign", {"x": "X", "input": "X", "out": "Out", "col": None, "output_name": None})

ALIASES = {
    "builtin.combine": Alias("combine", {"inputs": "X", "out": "Out"}),
    "builtin.split": Alias("unpack", {"x": "X", "outputs": "Out"}),
    "builtin.slice": Alias("pick", {"x": "X", "out": "Out"}),
    "builtin.shadow_output": _FETCH,
    "pd_op.fetch": _FETCH,
    "pd_op.select_input": Alias("select_input", {"cond": "Mask", "inputs": "X", "out": "Out"}),
    "pd_op.pylayer": Alias("pylayer", {"inputs": "Input", "outputs": "Out"}),
    "pd_op.create_array": Alias("create_array", {"out": "Out"}),
    "pd_op.array_write_": Alias(
        "write_to_array", {"array": "Array", "x": "X", "i": "I", "out": "Out"}, writes_back={"out": "array"}
    ),
    "pd_op.array_read": Alias("read_from_array", {"array": "X", "i": "I", "out": "Out"}),
    "pd_op.array_length": Alias("lod_array_length", {"x": "X", "out": "Out"}),
    "pd_op.array_to_tensor": Alias("tensor_array_to_tensor", {"x": "X", "out": "Out", "out_index": "OutIndex"}),
}
