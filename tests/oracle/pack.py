"""Pack recorded cases into the archive that tests/ops/test_recorded_answers.py replays.

    python pack.py CORPUS ARCHIVE

CORPUS holds paddle1/, paddle2/ and paddle3/, as recorded from the case modules beside this file.
"""

import io
import json
import sys
import tarfile
from pathlib import Path

import numpy as np


def pack(corpus: Path, archive: Path) -> None:
    # One case's versions lie side by side and uncompressed, so that xz stores what they share only once.
    with tarfile.open(archive, "w:xz", format=tarfile.USTAR_FORMAT) as tar:
        folders = [answers.parent for answers in corpus.glob("paddle*/*/expected.npz")]
        for folder in sorted(folders, key=lambda folder: (folder.name, folder.parent.name)):
            case = {"loss": json.loads((folder / "case.json").read_text())["loss"]}
            for part in ("inputs", "expected"):
                arrays = sorted(np.load(folder / f"{part}.npz").items())
                case[part] = {name: [str(a.dtype), a.shape, _numbers(a, part == "inputs")] for name, a in arrays}
            files = {"program": next(folder.glob("program.*")).read_bytes(), "case": json.dumps(case).encode()}
            for name, content in files.items():
                member = tarfile.TarInfo(f"{folder.parent.name}/{folder.name}/{name}")
                member.size = len(content)
                tar.addfile(member, io.BytesIO(content))


def _numbers(array: np.ndarray, exact: bool) -> str:
    return " ".join(str(number) if exact else f"{number:.5g}" for number in array.ravel())


if __name__ == "__main__":
    pack(Path(sys.argv[1]), Path(sys.argv[2]))
