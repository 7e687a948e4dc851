"""The parts of Paddle's ProgramDesc messages that stopgrad reads, built for the protobuf library at first use."""

from __future__ import annotations

from functools import cache
from types import SimpleNamespace

# "name number type", where * marks a repeated field. The fields numbered 9731 are ours: see `export.py`.
_MESSAGES = {
    "Program": "blocks 1 *Block, op_compatible_map 3 Opaque, version 4 Version, op_version_map 5 OpVersions,"
    "flags_are_deliberate 9731 bool",
    "Opaque": "",
    "OpVersions": "pair 1 *OpVersion",
    "OpVersion": "op_name 1 string, op_version 2 Version",
    "Version": "version 1 int64",
    "Block": "idx 1 int32, parent_idx 2 int32, vars 3 *Var, ops 4 *Op, forward_block_idx 5 int32",
    "Var": "name 1 string, type 2 VarType, persistable 3 bool, need_check_feed 4 bool, is_parameter 5 bool,"
    "stop_gradient 6 bool, is_frozen_parameter 9731 bool",
    "VarType": "type 1 TypeCode, selected_rows 2 Tensor, lod_tensor 3 Dense, tensor_array 4 Dense",
    "Dense": "tensor 1 Tensor, lod_level 2 int32",
    "Tensor": "data_type 1 TypeCode, dims 2 *int64",
    "Op": "inputs 1 *Slot, outputs 2 *Slot, type 3 string, attrs 4 *Attr, is_target 5 bool",
    "Slot": "parameter 1 string, arguments 2 *string",
    "Attr": "name 1 string, type 2 AttrCode, i 3 int32, f 4 float, s 5 bytes, ints 6 *int32, floats 7 *float,"
    "strings 8 *bytes, b 10 bool, bools 11 *bool, block_idx 12 int32, l 13 int64, blocks_idx 14 *int32,"
    "longs 15 *int64, float64s 16 *double, var_name 17 bytes, vars_name 18 *bytes, float64 19 double,"
    "scalar 20 Scalar, scalars 21 *Scalar",
    "Scalar": "type 1 ScalarCode, b 2 bool, i 3 int64, r 4 double, c 5 Complex",
    "Complex": "r 1 double, i 2 double",
}

# Names by position; "-" is a number that is not in use. Only printed programs spell them.
_CODES = {
    "TypeCode": "BOOL INT16 INT32 INT64 FP16 FP32 FP64 LOD_TENSOR SELECTED_ROWS FEED_MINIBATCH FETCH_LIST STEP_SCOPES "
    "LOD_RANK_TABLE LOD_TENSOR_ARRAY PLACE_LIST READER CHANNEL RAW TUPLE SIZE_T UINT8 INT8 BF16 COMPLEX64 COMPLEX128 "
    "STRING STRINGS VOCAB FEED_LIST PSTRING SPARSE_COO SPARSE_CSR FP8_E4M3FN FP8_E5M2 - - UINT16 UINT32 UINT64",
    "AttrCode": "INT FLOAT STRING INTS FLOATS STRINGS BOOLEAN BOOLEANS BLOCK LONG BLOCKS LONGS FLOAT64S VAR VARS "
    "FLOAT64 SCALAR SCALARS",
    "ScalarCode": "- BOOLEAN LONG FLOAT64 COMPLEX128",
}

# A program repeats a few attributes and types thousands of times. Left as bytes, each is decoded once.
_REPETITIVE = {("Op", "attrs"), ("Var", "type")}


@cache
def messages(printed: bool = False) -> SimpleNamespace:
    """The message classes by name: for binary files, or with the enum names that printed programs use."""
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    field_type = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="program.proto", package="stopgrad")
    for enum_name, names in _CODES.items():
        enum = file.message_type.add(name=enum_name).enum_type.add(name="Code")
        for number, name in enumerate(names.split()):
            if name != "-":
                enum.value.add(name=name, number=number)
    for message_name, fields in _MESSAGES.items():
        message = file.message_type.add(name=message_name)
        for name, position, kind in (field.split() for field in fields.split(",") if field):
            field = message.field.add(name=name, number=int(position))
            field.label = field_type.LABEL_REPEATED if kind.startswith("*") else field_type.LABEL_OPTIONAL
            kind = kind.lstrip("*")
            if not printed:
                kind = "bytes" if (message_name, name) in _REPETITIVE else "int32" if kind in _CODES else kind
            if kind in _CODES:
                field.type, field.type_name = field_type.TYPE_ENUM, f".stopgrad.{kind}.Code"
            elif kind in _MESSAGES:
                field.type, field.type_name = field_type.TYPE_MESSAGE, f".stopgrad.{kind}"
            else:
                field.type = getattr(field_type, f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return SimpleNamespace(
        **{name: message_factory.GetMessageClass(pool.FindMessageTypeByName(f"stopgrad.{name}")) for name in _MESSAGES}
    )
