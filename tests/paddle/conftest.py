import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import framework

PYTHONS = [each for each in os.environ.get("STOPGRAD_PADDLE", "").split(os.pathsep) if each]
ABSENT = pytest.param(None, marks=pytest.mark.skip(reason="STOPGRAD_PADDLE names no Python with Paddle"))


class Paddle:
    """One process of `in_paddle.py` for all the tests, since importing Paddle takes seconds."""

    def __init__(self, process, folders):
        self.process, self.folders = process, folders

    def call(self, name, *arguments):
        print(json.dumps([name, arguments]), file=self.process.stdin, flush=True)
        reply = json.loads(self.process.stdout.readline() or '{"error": "Paddle has crashed"}')
        assert "error" not in reply, reply["error"]
        return reply["result"]

    def saved(self, model, form):
        """The file that Paddle writes, and our program of it."""
        reply = self.call("save", model, form, str(self.folders.mktemp(model) / "m"))
        program = framework.load(reply["file"])
        program.values["x"] = np.array(reply["x"], "float32")
        return Path(reply["file"]), program


@pytest.fixture(scope="session", params=PYTHONS or [ABSENT])
def python(request):
    return request.param


def serving(python, script, folders):
    command = [python, str(Path(__file__).with_name(script)), os.pathsep.join(sys.path)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        yield Paddle(process, folders)


@pytest.fixture(scope="session")
def paddle(python, tmp_path_factory):
    yield from serving(python, "in_paddle.py", tmp_path_factory)


@pytest.fixture(scope="session")
def dynamic(python, tmp_path_factory):
    yield from serving(python, "in_dynamic_mode.py", tmp_path_factory)
