"""Compile `program_desc.proto` into the descriptor set that the readers load: python -m tools.schema"""

from __future__ import annotations

import subprocess
import sys
from pathlib import Path

from framework.formats.schema import DESCRIPTORS, PROTO


def compile_schema(output: Path) -> None:
    protoc = [sys.executable, "-m", "grpc_tools.protoc", f"--proto_path={PROTO.parent}"]
    subprocess.run([*protoc, f"--descriptor_set_out={output}", PROTO.name], check=True)


if __name__ == "__main__":
    compile_schema(DESCRIPTORS)
