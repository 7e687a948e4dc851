"""The message classes of `program_desc.proto`.

They come from protoc's descriptor set, since generated Python would tie us to one release of the protobuf library.
"""

from __future__ import annotations

from functools import cache
from pathlib import Path
from types import SimpleNamespace

PROTO = Path(__file__).with_name("program_desc.proto")
DESCRIPTORS = PROTO.with_suffix(".binpb")


@cache
def messages() -> SimpleNamespace:
    from google.protobuf import descriptor_pb2, message_factory

    classes = message_factory.GetMessages(descriptor_pb2.FileDescriptorSet.FromString(DESCRIPTORS.read_bytes()).file)
    return SimpleNamespace(**{message.DESCRIPTOR.name: message for message in classes.values()})
