"""Pack a folder of files that Paddle saved, without the call stacks that name this machine's paths.

python pack_files.py FOLDER ARCHIVE
"""

import io
import sys
import tarfile
from pathlib import Path

from paddle.base.proto.framework_pb2 import ProgramDesc


def without_call_stacks(content: bytes) -> bytes:
    program = ProgramDesc.FromString(content)
    for op in (op for block in program.blocks for op in block.ops):
        for attr in [attr for attr in op.attrs if attr.name == "op_callstack"]:
            op.attrs.remove(attr)
    return program.SerializeToString()


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    with tarfile.open(sys.argv[2], "w:xz", format=tarfile.USTAR_FORMAT) as tar:
        for path in sorted(path for path in folder.rglob("*") if path.is_file()):
            content = without_call_stacks(path.read_bytes()) if path.suffix == ".pdmodel" else path.read_bytes()
            member = tarfile.TarInfo(path.relative_to(folder).as_posix())
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
