"""The package as users get it: installed outside the checkout, from a wheel, a git URL or the folder."""

import os
import shutil
import site
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from tests.browser.serving import serve_with

ROOT = Path(__file__).parents[2]


def run(*command, cwd):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("way", ["wheel", "git", "folder"])
def test_an_installed_stopgrad_watches_fixes_and_serves_the_app_with_its_samples(way, tmp_path, page):
    source, home = tmp_path / "source", tmp_path / "environment"
    for folder in ("framework", "stopgrad", "app", "sample_programs"):
        shutil.copytree(ROOT / folder, source / folder)
    for file in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / file, source)
    # The new environment borrows this one's dependencies, so that the test needs no network.
    venv.create(home)
    (packages,) = home.glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    python, what = home / "bin/python", "."
    if way == "wheel":
        run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", cwd=source)
        (what,) = source.glob("dist/*.whl")
    elif way == "git":
        for words in (
            ["init"],
            ["add", "."],
            ["-c", "user.name=test", "-c", "user.email=test@localhost", "commit", "-m", "All"],
        ):
            run("git", *words, cwd=source)
        what = f"git+{source.as_uri()}"
    run(
        python,
        "-m",
        "pip",
        "install",
        "--no-index",
        "--no-deps",
        "--no-build-isolation",
        "--ignore-installed",
        what,
        cwd=source,
    )
    shutil.rmtree(source)

    installed = {path.name for path in packages.iterdir() if path.is_dir() and "." not in path.name}
    assert installed == {"framework", "stopgrad"}
    paddle_file = ROOT / "sample_programs/paddle2_dequantize"
    assert "dequantize" in run(
        python, "-c", f"import stopgrad; print(stopgrad.load({str(paddle_file)!r}))", cwd=tmp_path
    )
    assert str(packages) in run(python, "-c", "from framework.resources import *; print(app_folder())", cwd=tmp_path)
    shutil.copy(ROOT / "sample_programs/train.py", tmp_path)
    for command, said in (("watch", "warning[gradient-not-cleared]"), ("fix", "+    optimizer.zero_grad()")):
        assert said in run(home / "bin/stopgrad", command, "--python", sys.executable, "train.py", cwd=tmp_path)
    with serve_with(
        [home / "bin/stopgrad", "app", "--port={port}"], cwd=tmp_path, env={"PATH": "", "HOME": str(tmp_path)}
    ) as server:
        page.goto(server.url)
        page.locator("[data-var]").first.wait_for()
        page.get_by_text("Operator range's GradOpMaker has not been registered").first.wait_for()
