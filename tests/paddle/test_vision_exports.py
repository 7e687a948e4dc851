"""Paddle's stock models, exported as they are initialised, raise no alarm."""

import subprocess
from pathlib import Path

import pytest

from framework.cli import main
from tests.paddle.conftest import ABSENT, PYTHONS

MODELS = [
    "LeNet",
    "resnet18",
    "resnet50",
    "resnext50_32x4d",
    "mobilenet_v1",
    "mobilenet_v2",
    "mobilenet_v3_small",
    "mobilenet_v3_large",
    "squeezenet1_1",
    "shufflenet_v2_x1_0",
    "densenet121",
    "googlenet",
]


@pytest.fixture(scope="module", params=PYTHONS or [ABSENT])
def exports(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("vision")
    subprocess.run([request.param, Path(__file__).with_name("exporting.py"), folder, *MODELS], check=True)
    return folder


@pytest.mark.parametrize("model", MODELS)
def test_check_random_makes_every_check_and_finds_nothing(capsys, exports, model):
    code = main(["check", "--random", "--strict", str(exports / model)])
    out = capsys.readouterr().out
    assert code == 0 and out.splitlines()[-1].startswith("No findings") and "not checked" not in out
