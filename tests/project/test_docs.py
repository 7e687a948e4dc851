import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import pytest

import framework
from framework.cli import main
from framework.diagnostics.rule import rules
from framework.formats import load_files, to_bytes
from framework.formats.spec import compare
from framework.ir import limits
from framework.ops import registry
from tests.browser.serving import serve_with
from tests.core.building import analysed, text
from tools.reference import PAGES

ROOT = Path(__file__).parents[2]
EVERY_PAGE = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def snippets(page, language):
    return [
        body
        for kind, body in re.findall(r"^```(\w*)\n(.*?)^```", (ROOT / page).read_text(), re.S | re.M)
        if kind == language
    ]


def readme_commands():
    """Each command, with the output shown under it."""
    for body in snippets("README.md", "console"):
        for command, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", body, re.M):
            yield shlex.split(command, comments=True), shown


@pytest.fixture
def in_a_copy(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "sample_programs", tmp_path / "sample_programs")
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_the_readme_has_no_snippet_that_these_tests_leave_out():
    assert set(re.findall(r"^```(\w*)\n.*?^```", (ROOT / "README.md").read_text(), re.S | re.M)) == {
        "console",
        "python",
    }
    others = [words for words, _ in readme_commands() if words[0] != "stopgrad"]
    assert others == [["./dev", "app"], ["./dev", "test"], ["pip", "install", "."]]  # the last is in test_installed.py


def test_the_readmes_commands_print_what_it_shows(in_a_copy, capsys):
    (in_a_copy / "train.py").write_text(
        "import torch\nmodel = torch.nn.Linear(2, 1)\nmodel(torch.ones(3, 2)).sum().backward()\n"
    )
    for words, shown in readme_commands():
        if words[0] == "stopgrad":
            code, printed = main(words[1:]), capsys.readouterr().out
            assert code == ("error[" in shown), words
            assert all(line in printed for line in shown.splitlines() if line != "..."), printed
            assert "-o" not in words or Path(words[words.index("-o") + 1]).stat().st_size


def test_the_readmes_two_commands(tmp_path):
    """In an environment that counts as installed already: CI's own run of `./dev` is the test of installing."""
    (tmp_path / "bin").mkdir()
    for name, arguments in {"python": "", "stopgrad": "-m framework"}.items():
        (tmp_path / "bin" / name).write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} {arguments} "$@"\n')
        (tmp_path / "bin" / name).chmod(0o755)
    for extra in ("app", "dev"):
        shutil.copy(ROOT / "pyproject.toml", tmp_path / f".installed-{extra}")
    options = {"cwd": ROOT, "env": os.environ | {"STOPGRAD_VENV": str(tmp_path)}}
    with serve_with(["./dev", "app", "--port={port}"], **options) as server:
        assert build_opener(ProxyHandler({})).open(f"{server.url}/_stcore/health").read() == b"ok"
    assert "1 passed" in subprocess.check_output(
        ["./dev", "test", f"{__file__}::test_the_committed_spec"], text=True, **options
    )


@pytest.mark.parametrize("page", ["README.md", "docs/api.md"])
def test_python_snippets_run(page, in_a_copy, capsys):
    script = in_a_copy / "snippet.py"
    script.write_text("\n".join(snippets(page, "python")))
    exec(compile(script.read_text(), script, "exec"), {"__name__": "__main__"})
    assert "no gradient" in capsys.readouterr().out


def test_the_text_forms_example_is_healthy():
    report = framework.diagnose(text(snippets("docs/text-form.md", "python")[0]))
    assert not report.findings and not report.skipped


def test_the_new_op_rule_and_dialect_of_the_guide_work(monkeypatch):
    monkeypatch.setattr(registry, "_OPS", {})
    op, rule, added = {}, {}, {}
    for snippet, names in zip(snippets("docs/extending.md", "python"), (op, rule, added), strict=True):
        exec(snippet, names)
    x = op["torch"].tensor(0.3, requires_grad=True)
    op["snake"](x, alpha=2.0).backward()
    assert op["snake_grad"](x, 1.0, alpha=2.0).item() == pytest.approx(x.grad.item())
    monkeypatch.undo()
    (finding,) = rule["check"](analysed(text(rule["RULE"].example_code)))
    assert finding.parameters == ["w"]
    program = framework.load(ROOT / "sample_programs/paddle2_dequantize")
    program.dialect = added["LENIENT"]
    (finding,) = framework.diagnose(load_files({"saved": to_bytes(program)})).findings
    assert finding.code == "non-differentiable" and "constant(f(x) - x)" in finding.help


@pytest.mark.parametrize("name", PAGES)
def test_generated_pages_are_current(name):
    assert (ROOT / "docs" / name).read_text() == PAGES[name](), "run: python -m tools.reference"


def test_the_committed_spec():
    assert compare((ROOT / "default_grad_makers.spec").read_bytes()).matches


def test_every_limit_and_public_name_is_documented():
    variables = [each.variable for each in vars(limits).values() if isinstance(each, limits.Limit)]
    assert [name for name in variables if name not in (ROOT / "docs/limits.md").read_text()] == []
    assert [name for name in framework.__all__ if name not in (ROOT / "docs/api.md").read_text()] == []


@pytest.mark.parametrize("page", EVERY_PAGE, ids=lambda page: page.name)
def test_links_lead_somewhere_and_the_readme_lists_the_page(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)[^)]*\)", re.sub(r"```.*?```", "", page.read_text(), flags=re.S))
    assert [target for target in targets if not (page.parent / target).exists()] == []
    for target, anchor in re.findall(r"\]\(([\w./-]*)#([^)]+)\)", page.read_text()):
        titles = re.findall(r"^#+ (.*)", (page.parent / target if target else page).read_text(), re.M)
        assert anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles], target
    assert page.name == "README.md" or f"docs/{page.name}" in (ROOT / "README.md").read_text()


def test_the_symptoms_lead_to_commands_options_and_codes_that_exist(capsys):
    page = (ROOT / "docs/symptoms.md").read_text()
    assert {*re.findall(r"`([a-z]+(?:-[a-z]+)+)`", page)} <= {*rules()}
    for command, rest in re.findall(r"stopgrad (\w+) ([^`\n]*)`", page):
        with pytest.raises(SystemExit, match="0"):
            main([command, "--help"])
        usage = capsys.readouterr().out
        assert all(option in usage for option in re.findall(r"--[a-z-]+", rest))
