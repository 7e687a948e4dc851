"""Arrays from raw bytes, from Paddle's tensor files, and from `.npz` and safetensors files."""

from __future__ import annotations

import io
import math
import struct
from typing import TYPE_CHECKING, Any

from framework.formats import archives, schema
from framework.formats.programdesc import DTYPES
from framework.ir import FormatError
from framework.ir.dtypes import ITEM_SIZE

if TYPE_CHECKING:
    import numpy as np

_SAFETENSORS_DTYPES = {
    "BOOL": "bool", "U8": "uint8", "I8": "int8", "U16": "uint16", "I16": "int16", "U32": "uint32", "I32": "int32",
    "U64": "uint64", "I64": "int64", "F16": "float16", "BF16": "bfloat16", "F32": "float32", "F64": "float64",
    "C64": "complex64", "F8_E4M3": "float8_e4m3fn", "F8_E5M2": "float8_e5m2",
}  # fmt: skip


def numpy_dtype(name: str) -> np.dtype[Any]:
    import numpy as np

    if name == "bfloat16" or name.startswith("float8_"):
        import ml_dtypes

        return np.dtype(getattr(ml_dtypes, name))
    if name not in ITEM_SIZE:
        raise FormatError(f"Tensors of type {name!r} are not supported. Convert them to float32.")
    return np.dtype(name)


def from_bytes(data: bytes | memoryview, dtype: np.dtype[Any], shape: Any, fortran: bool = False) -> np.ndarray:
    """A writable array in this machine's byte order. The data, not the declared shape, bounds its memory."""
    import numpy as np

    if min(shape, default=0) < 0 or math.prod(shape) * dtype.itemsize != len(data):
        raise ValueError("the data does not fill the shape")
    array = np.frombuffer(data, dtype).reshape(shape, order="F" if fortran else "C")
    return array.astype(dtype if dtype.isnative else dtype.newbyteorder("="), order="C")


def read_tensors(content: bytes) -> list[np.ndarray]:
    """The nameless tensors of a `.pdiparams` file, one after another. A file of one variable holds just one."""
    view, position, tensors = memoryview(content), 0, []
    while position < len(view):
        version, levels = struct.unpack_from("<IQ", view, position)
        position += 12
        for _ in range(levels):  # sequence offsets, which weights do not use
            position += 8 + struct.unpack_from("<Q", view, position)[0]
        tensor_version, length = struct.unpack_from("<II", view, position)
        position += 8 + length
        if version or tensor_version or not length or position > len(view):
            raise ValueError("not a tensor")
        desc = schema.messages().Tensor.FromString(content[position - length : position])
        dtype = numpy_dtype(DTYPES[desc.data_type])
        size = math.prod(desc.dims) * dtype.itemsize
        tensors.append(from_bytes(view[position : position + size], dtype, desc.dims[:]))
        position += size
    return tensors


def read_safetensors(content: bytes) -> dict[str, np.ndarray]:
    from safetensors import deserialize  # its NumPy reader lacks bfloat16

    arrays = {}
    for name, tensor in sorted(deserialize(content)):
        dtype = numpy_dtype(_SAFETENSORS_DTYPES.get(tensor["dtype"], tensor["dtype"]))
        arrays[name] = from_bytes(tensor["data"], dtype, tensor["shape"])
    return arrays


def read_npz(content: bytes, budget: archives.Budget) -> dict[str, np.ndarray]:
    """Unlike `numpy.load`, this allocates no more than the limits allow, whatever a header claims."""
    from numpy.lib import format as npy

    arrays = {}
    for member in archives.zip_members(content, budget):
        name, data = member.name.removesuffix(".npy"), member.read(member.size)
        stream = io.BytesIO(data)
        read_header = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
        shape, fortran, dtype = read_header(stream)
        if dtype.kind not in "biufc":
            held = "pickled objects" if dtype.hasobject else f"{dtype} values"
            raise FormatError(f"The array {name!r} holds {held}. Save arrays of numbers: np.savez(path, x=array).")
        arrays[name] = from_bytes(memoryview(data)[stream.tell() :], dtype, shape, fortran)
    return arrays
