import ast
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
# A part may import those on earlier lines, and itself.
LAYERS = [
    {"ir", "resources"},
    {"ops"},
    {"backward"},
    {"runtime"},
    {"layers"},
    {"formats"},
    {"tracing"},
    {"diagnostics"},
    {"view", "teaching", "testing"},
    {"cli"},
    {"__init__", "__main__"},
]
RANK = {part: rank for rank, parts in enumerate(LAYERS) for part in parts}
SOURCES = sorted((ROOT / "framework").rglob("*.py"))


def imported_parts(tree):
    """Notebook hooks aside: they reach for the view only when a notebook asks."""
    pending = [tree]
    while pending:
        node = pending.pop()
        if isinstance(node, ast.FunctionDef) and node.name.startswith("_repr_"):
            continue
        pending += ast.iter_child_nodes(node)
        if isinstance(node, ast.ImportFrom) and node.module == "framework":
            yield from (alias.name if alias.name in RANK else "__init__" for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (node.module or "").startswith("framework."):
            yield node.module.split(".")[1]
        elif isinstance(node, ast.ImportFrom | ast.Import):
            names = [node.module] if isinstance(node, ast.ImportFrom) else [alias.name for alias in node.names]
            assert not {name.split(".")[0] for name in names} & {"paddle", "streamlit"}


def test_imports_point_one_way():
    wrong = []
    for path in SOURCES:
        own = path.relative_to(ROOT / "framework").parts[0].removesuffix(".py")
        parts = imported_parts(ast.parse(path.read_text()))
        wrong += [f"{path.name} imports {part}" for part in parts if part != own and RANK[part] >= RANK[own]]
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
