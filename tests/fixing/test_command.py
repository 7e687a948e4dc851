"""`stopgrad fix` as a process, and the edits that the other commands show."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from sarif_pydantic import Sarif

import framework
from framework.cli import main
from framework.fixing import copies
from framework.patching.patch import Patch
from tests.fixing.cases import CASES, HEAD

ROOT = Path(__file__).parents[2]
STOPGRAD = [sys.executable, "-m", "framework"]
BROKEN, REPAIRED = (HEAD + each for each in CASES["no zero_grad"])


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    (tmp_path / "my project").mkdir()
    monkeypatch.chdir(tmp_path / "my project")
    monkeypatch.setenv("PYTHONPATH", str(ROOT))


def stopgrad(*words):
    return subprocess.run([*STOPGRAD, *words], capture_output=True, text=True)


def files():
    return {path: path.read_bytes() for path in Path("..").rglob("*") if path.is_file()}


def test_it_writes_only_a_patch_and_the_runs_and_says_what_it_measured():
    subprocess.run(["git", "init", "-q", ".."], check=True)  # the working directory is not the repository's top
    Path("my train.py").write_text(BROKEN)
    before = files()
    done = stopgrad("fix", "-o", "fix.patch", "--save", "fix.stopgrad", "my train.py")
    assert done.returncode == 0 and done.stderr.startswith("stopgrad will run my train.py several times")
    assert "run 2: Call `opt.zero_grad()`" in done.stderr and "+    opt.zero_grad()" in done.stdout
    assert (
        "before: 60 steps, loss from 2.09 to " in done.stdout
        and "4 of 4 trainable parameters change; no finding" in done.stdout
    )
    assert {path.name for path, content in files().items() if before.get(path) != content} == {
        "fix.patch",
        "fix.stopgrad",
    }
    subprocess.run(["git", "apply", "fix.patch"], check=True)
    assert Path("my train.py").read_text() == REPAIRED
    program = framework.load("fix.stopgrad")
    (finding,) = framework.diagnose(program).findings
    assert finding.source.file == str(Path("my train.py").resolve())
    assert finding.patch.content == Path("fix.patch").read_bytes() and "after:  60 steps" in finding.patch.tried
    assert program.run.patched.ranks[0].tables.header.steps == 60


@pytest.mark.parametrize("folder", [".", "../library"])
def test_apply_patches_an_imported_module_and_keeps_its_mode(folder, monkeypatch):
    module = Path(folder, "trainer.py")
    module.parent.mkdir(exist_ok=True)
    module.write_text(BROKEN)
    module.chmod(0o750)
    Path("train.py").write_text("import trainer\n")
    monkeypatch.setenv("PYTHONPATH", f"{ROOT}{os.pathsep}{module.parent.resolve()}")
    assert stopgrad("fix", "--apply", "train.py").returncode == 0
    assert module.read_text() == REPAIRED and module.stat().st_mode & 0o777 == 0o750


def test_apply_leaves_a_file_that_has_changed_meanwhile():
    Path("train.py").write_text(f"{BROKEN}open({str(Path('train.py').resolve())!r}, 'a').write('# edited\\n')\n")
    done = stopgrad("fix", "--apply", "train.py")
    assert done.returncode == 2 and "'train.py' has changed" in done.stderr
    assert "+    opt.zero_grad()" in done.stdout and Path("train.py").read_text().startswith(BROKEN)


WRITES = """
import os, pathlib, shutil, sys
from safetensors.torch import save_file
assert open("../data/rows.txt").read() == "old" and not os.path.exists("new.log")
for folder in (".", "linked", "../runs", "many", sys.argv[1][6:], pathlib.Path(__file__).resolve().parent):
    torch.save(model.state_dict(), f"{folder}/best.pt")
    save_file(model.state_dict(), f"{folder}/best.safetensors")
    open(f"{folder}/log.txt", "a").write("new")
    assert open(f"{folder}/log.txt").read().startswith("oldnew")
    open(f"{folder}/new.log", "w").close()
open("../old/../data/log.txt", "w").close()
pathlib.Path("../data/rows.txt").resolve().write_text("new")
os.replace("new.log", "../runs/log.txt")
os.remove("../runs/best.pt")
shutil.rmtree("../old")
"""


def test_what_the_script_writes_stays_in_the_copy():
    for folder in ("../runs", "../data", "../old", "../elsewhere", "many", "../given", "."):
        Path(folder).mkdir(exist_ok=True)
        for name in ("best.pt", "best.safetensors", "log.txt", "rows.txt"):
            Path(folder, name).write_text("old")
    for number in range(copies._MOST_ENTRIES):
        Path("many", str(number)).touch()
    Path("linked").symlink_to("../elsewhere")
    os.truncate("best.pt", copies._LARGEST_FILE + 1)
    Path("train.py").write_text(BROKEN + WRITES)
    before = files()
    done = stopgrad("fix", "train.py", f"--out={Path('../given').resolve()}")
    assert done.returncode == 0 and "A patch of 1 edit" in done.stdout, done.stdout
    assert files() == before


def test_runs_without_a_seed_are_alike_and_an_endless_one_is_ended():
    script = BROKEN.replace("torch.manual_seed(0)", "import itertools").replace("range(60)", "itertools.count()")
    Path("train.py").write_text(
        script.replace("x = torch.randn(64, 8)", "x = torch.randn(64, 8) + np.random.default_rng().random()")
    )
    assert stopgrad("fix", "--steps", "70", "--save", "fix.stopgrad", "train.py").returncode == 0
    run = framework.load("fix.stopgrad").run
    before, after = (each.ranks[0].history.updates for each in (run, run.patched))
    assert before[0].update.loss == after[0].update.loss and len(before) == len(after) == 70


def test_a_healthy_script_gets_no_patch_file():
    Path("train.py").write_text(REPAIRED)
    done = stopgrad("fix", "-o", "fix.patch", "--apply", "train.py")
    assert done.returncode == 0 and done.stdout.endswith("No patch, since there is no error or warning.\n")
    assert os.listdir() == ["train.py"] and Path("train.py").read_text() == REPAIRED


def test_a_script_that_fails_for_another_reason_shows_its_output():
    Path("train.py").write_text("open('absent.csv')\n")
    done = stopgrad("fix", "train.py")
    assert done.returncode == 1 and "FileNotFoundError" in done.stdout and "the script fails" in done.stdout
    assert f'File "{Path("train.py").resolve()}", line 1' in done.stdout


def test_where_nothing_works_it_says_what_it_tried_and_gives_the_advice():
    Path("train.py").write_text(BROKEN.replace("0.05)", "1e-4)"))
    done = stopgrad("fix", "-o", "fix.patch", "train.py")
    assert done.returncode == 1 and not Path("fix.patch").exists()
    assert "help: Call optimizer.zero_grad()" in done.stdout and "but the loss is worse" in done.stdout


def test_an_interrupt_ends_the_trial_and_removes_its_copy(tmp_path, monkeypatch):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))
    mark = tmp_path / "pid"
    Path("train.py").write_text(
        f"import os, time\nprint(os.getpid(), file=open({str(mark)!r}, 'w'), flush=True)\ntime.sleep(600)\n"
    )
    with subprocess.Popen([*STOPGRAD, "fix", "train.py"], stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and not (mark.exists() and mark.read_text()):
            time.sleep(0.05)
        process.send_signal(signal.SIGTERM)
    assert process.returncode == 130 and not os.listdir(scratch)
    with pytest.raises(ProcessLookupError):
        os.kill(int(mark.read_text()), 0)


@pytest.mark.parametrize(
    "words", [["-o", "train.py"], ["--save", "train.py"], ["-o", "a", "--save", "a"], ["-o", "no/a"]]
)
def test_a_bad_output_is_refused_before_any_run(words, capsys):
    Path("train.py").write_text(BROKEN)
    assert main(["fix", *words, "train.py"]) == 2
    assert "run 1" not in capsys.readouterr().err and Path("train.py").read_text() == BROKEN


def test_watch_shows_the_edit_as_not_tried_in_every_format(capsys):
    Path("train.py").write_bytes(BROKEN.replace("\n", "\r\n").encode())
    done = stopgrad("watch", "-o", "run.stopgrad", "train.py", "--size", "a b")
    assert "(not tried; to try it: stopgrad fix train.py --size 'a b')" in done.stdout
    main(["check", "run.stopgrad", "--format", "json"])
    data = json.loads(capsys.readouterr().out)
    assert framework.Report.from_dict(data).to_dict() == data
    main(["check", "run.stopgrad", "--format", "sarif"])
    Sarif.model_validate(sarif := json.loads(capsys.readouterr().out))
    (change,) = sarif["runs"][0]["results"][0]["fixes"][0]["artifactChanges"]
    lines = Path("train.py").read_bytes().decode().splitlines(True)
    for each in reversed(change["replacements"]):
        lines[each["deletedRegion"]["startLine"] - 1 : each["deletedRegion"]["endLine"] - 1] = [
            each["insertedContent"]["text"]
        ]
    assert "".join(lines) == REPAIRED.replace("\n", "\r\n")
    subprocess.run(["git", "apply"], input=Patch.from_dict(data["diagnostics"][0]["patch"]).content, check=True)
    assert Path("train.py").read_bytes().decode() == "".join(lines)


def test_capture_shows_the_edit_and_its_file_keeps_it():
    Path("train.py").write_text(HEAD + CASES["a statement that only detaches"][0])
    done = stopgrad("capture", "-o", "step.stopgrad", "train.py")
    assert "edit: Remove `hidden = hidden.detach()` (not tried; to try it: stopgrad fix train.py)" in done.stdout
    (finding,) = framework.diagnose(framework.load("step.stopgrad")).findings
    assert finding.patch.brief == ["train.py:19", "-    hidden = hidden.detach()"]
