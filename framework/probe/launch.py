"""Run the user's script under the probe: `python launch.py SETTINGS`, where SETTINGS is JSON.

Messages go to the parent as lines of JSON, through the pipe that SETTINGS names.
"""

from __future__ import annotations

import importlib
import importlib.util
import json
import os
import sys

_NAME = "stopgrad_probe"


def main() -> None:
    folder = os.path.dirname(os.path.abspath(__file__))
    if sys.path[:1] == [folder]:
        del sys.path[0]
    spec = importlib.util.spec_from_file_location(_NAME, os.path.join(folder, "__init__.py"))
    assert spec is not None
    sys.modules[_NAME] = importlib.util.module_from_spec(spec)
    importlib.import_module(f"{_NAME}.child").run(json.loads(sys.argv[1]))


if __name__ == "__main__":
    if sys.version_info < (3, 10):  # noqa: UP036 - this file runs under the user's Python
        sys.exit(f"stopgrad: watching needs Python 3.10 or later, and {sys.executable} is {sys.version.split()[0]}.")
    main()
