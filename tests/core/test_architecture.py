import ast
import gc
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

import framework
from framework import formats, workbench

ROOT = Path(__file__).parents[2]
# A part may import those on earlier lines, and itself.
LAYERS = [
    {"ir", "resources", "probe"},
    {"dialects", "patching"},
    {"ops"},
    {"backward"},
    {"runtime"},
    {"layers", "measure"},
    {"formats"},
    {"tracing", "diagnostics"},
    {"timeline"},
    {"view", "teaching", "testing", "watching"},
    {"fixing"},
    {"workbench", "cli"},
    {"__init__", "__main__"},
]
RANK = {part: rank for rank, parts in enumerate(LAYERS) for part in parts}
FRAMEWORK, APP = (
    {path: ast.parse(path.read_text()) for path in sorted((ROOT / folder).rglob("*.py"))}
    for folder in ("framework", "app")
)


def nodes(trees, kind):
    return ((path, node) for path, tree in trees.items() for node in ast.walk(tree) if isinstance(node, kind))


def imports(trees):
    """Every imported name in full, also those inside functions and those for type checking."""
    for path, node in nodes(trees, ast.Import | ast.ImportFrom):
        if getattr(node, "level", 0):
            assert "probe" in path.parts, f"{path.name} has a relative import"
            continue
        for alias in node.names:
            yield path, f"{node.module}.{alias.name}" if isinstance(node, ast.ImportFrom) else alias.name


def part_of(path):
    return path.relative_to(ROOT / "framework").parts[0].removesuffix(".py")


def test_imports_point_one_way():
    wrong = []
    for path, name in imports(FRAMEWORK):
        top, part, *_ = (*name.split("."), "")
        part = part if part in RANK else "__init__"
        is_upward = top == "framework" and part != part_of(path) and RANK[part] >= RANK[part_of(path)]
        if (
            is_upward
            or top in ("streamlit", "stopgrad", "panels")
            or (top == "paddle" and "paddlepaddle" not in path.parts)
        ):
            wrong.append(f"{path.name} imports {name}")
    assert not wrong


def test_the_probe_needs_only_its_framework_and_numpy_on_python_3_10():
    probe = {path: tree for path, tree in FRAMEWORK.items() if part_of(path) == "probe"}
    assert {name.partition(".")[0] for _, name in imports(probe)} - sys.stdlib_module_names == {
        "torch",
        "paddle",
        "numpy",
    }
    assert all(ast.parse(path.read_text(), feature_version=(3, 10)) for path in probe)


def test_the_app_imports_the_public_api_and_the_facade_alone():
    allowed = {f"{each.__name__}.{name}" for each in (framework, formats, workbench) for name in each.__all__}
    assert {name for _, name in imports(APP) if name.startswith("framework")} <= allowed


def test_rules_know_measurements_and_not_what_made_them():
    rules = {path: tree for path, tree in FRAMEWORK.items() if path.parent.name == "rules" or path.name == "judge.py"}
    producers = ("framework.runtime", "framework.tracing", "framework.measure", "framework.ops.lazy", "torch")
    found = {name for _, name in imports(rules) if name.startswith(producers)}
    assert {name.rpartition(".")[0] for name in found} == {"framework.measure.measurements"}


def test_nothing_tests_a_dialect_or_a_rule_an_op_by_its_name():
    def holds_text(node):
        return any(isinstance(each, ast.Constant) and isinstance(each.value, str) for each in ast.walk(node))

    rules = {path: tree for path, tree in FRAMEWORK.items() if part_of(path) == "diagnostics"}
    wrong = [
        f"{path.name}:{node.lineno}"
        for trees, subject in ((FRAMEWORK | APP, r"\bdialect(\.name)?$"), (rules, r"(op\.type|info\.kind)$"))
        for path, node in nodes(trees, ast.Compare)
        if holds_text(node) and any(re.search(subject, ast.unparse(each)) for each in (node.left, *node.comparators))
    ]
    assert not wrong


def test_one_name_is_one_class():
    counts = Counter(node.name for _, node in nodes(FRAMEWORK | APP, ast.ClassDef))
    assert [name for name, count in counts.items() if count > 1] == []


def test_torchs_private_names_are_in_one_module():
    users = {
        path: tree
        for path, tree in FRAMEWORK.items()
        if part_of(path) in ("ops", "tracing", "measure", "runtime", "probe") and path.name != "private.py"
        if path.parent.name != "paddlepaddle"
    }
    wrong = [name for _, name in imports(users) if name.startswith("torch") and "._" in name]
    wrong += [
        f"{path.name}: {ast.unparse(node)}"
        for path, node in nodes(users, ast.Attribute)
        if re.fullmatch(r"_[A-Za-z]\w*", node.attr) and node.attr != "_index"  # an Operator's
        if ast.unparse(node.value) not in ("self", "super()", "sys", "os")
    ]
    assert not wrong


def test_only_grad_var_name_spells_the_suffix():
    files = [
        path for folder in ("framework", "app") for kind in ("py", "js") for path in (ROOT / folder).rglob(f"*.{kind}")
    ]
    assert {path.name: count for path in files if (count := path.read_text().count("@GRAD"))} == {"names.py": 1}


@pytest.mark.parametrize("case", ["paddle2/fault_no_grad_maker/program.pdmodel", "paddle3/flow_while/program.json"])
def test_checking_and_drawing_structure_import_no_torch(case, tmp_path):
    script = (
        "import sys; from framework.cli import main\n"
        "main(['check', sys.argv[1], '--format', 'json']); main(['draw', sys.argv[1], '-o', sys.argv[2]])\n"
        "assert not {'torch', 'streamlit'} & set(sys.modules)"
    )
    picture = tmp_path / "graph.svg"
    subprocess.run([sys.executable, "-c", script, ROOT / "tests/data/programs" / case, picture], check=True, cwd=ROOT)
    assert "<svg" in picture.read_text()


def test_the_collectors_thresholds_are_put_back_also_after_an_error():
    before = gc.get_threshold()
    gc.set_threshold(700, 10, 10)
    try:
        with pytest.raises(framework.FormatError):
            framework.load("absent.pdmodel")
        assert gc.get_threshold() == (700, 10, 10) and gc.isenabled()
    finally:
        gc.set_threshold(*before)
