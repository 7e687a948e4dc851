"""Watch the scripts of the sample runs again: `python -m tools.sample_runs`."""

from __future__ import annotations

import subprocess
import sys
from pathlib import Path, PurePath

from framework.formats import run_file
from framework.measure.watched import Tables
from framework.teaching.lessons import lessons


def main() -> None:
    for folder in (lesson.path for lesson in lessons().values() if lesson.group == "Run"):
        command = [sys.executable, "-m", "framework", "watch", "-o", "run.stopgrad", "train.py"]
        subprocess.run(command, cwd=folder, check=False)  # a finding is what they are for
        _without_local_paths(folder / "run.stopgrad")


def _without_local_paths(path: Path) -> None:
    (rank,) = run_file.read_run(run_file.unpack(path.read_bytes())).ranks
    tables: Tables = rank.tables
    for site in tables.sites.values():
        for line in site.lines:
            line.file = PurePath(line.file).name
        if site.library:
            site.library.file = site.library.file.rpartition("site-packages/")[2]
    tables.header.folder = ""
    tables.sources = {PurePath(file).name: text for file, text in tables.sources.items()}
    path.write_bytes(run_file.pack(run_file.rank_members(rank)))


if __name__ == "__main__":
    main()
