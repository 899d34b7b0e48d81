"""Imports flow one way, and the parts that must stay light do."""

import ast
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "llava_probe"
# Each may import those before it.
ORDER = (
    *("errors", "hashing", "files", "engine", "tables", "study", "stimuli", "backends"),
    *("coding", "analysis", "report", "runs", "archive", "cli", "__main__"),
)


def imports_of(path):
    nodes = list(ast.walk(ast.parse(path.read_text("utf-8"))))
    plain = {name.name for node in nodes if isinstance(node, ast.Import) for name in node.names}
    named = (node for node in nodes if isinstance(node, ast.ImportFrom))
    return plain | {f"{node.module}.{name.name}" for node in named for name in node.names}


IMPORTS = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts): imports_of(path)
    for path in PACKAGE.rglob("*.py")
    if path != PACKAGE / "__init__.py"
}


def test_a_package_imports_only_those_before_it():
    for module, names in IMPORTS.items():
        used = {name.split(".")[1] for name in names if name.startswith("llava_probe.")}
        assert used <= set(ORDER[: ORDER.index(module.split(".")[1]) + 1]), module


def test_no_modules_import_each_other_in_a_circle():
    graph = {
        module: {m for name in names for m in (name, name.rpartition(".")[0]) if m in IMPORTS}
        for module, names in IMPORTS.items()
    }
    assert set(TopologicalSorter(graph).static_order()) == set(IMPORTS)


def test_the_engine_needs_only_what_a_bare_gpu_host_has():
    bare = {"torch", "triton", "transformers", "safetensors", "accelerate", "numpy", "PIL"}
    for module in filter(lambda module: ".engine." in module, IMPORTS):
        used = {name.split(".")[0] for name in IMPORTS[module]} - sys.stdlib_module_names
        compiler = {"numba", "llvmlite"} if ".engine.cpu." in module else set()
        assert used <= {"llava_probe", *bare, *compiler}, module


@pytest.mark.parametrize(
    ("modules", "heavy"),
    [
        ("llava_probe.cli, llava_probe.runs.status", {"torch", "statsmodels"}),
        ("llava_probe.archive, llava_probe.report", {"torch"}),
        ("llava_probe.engine.engine, llava_probe.engine.kernel", {"numba", "llvmlite"}),
    ],
)
def test_light_parts_load_no_heavy_library(modules, heavy):
    script = f"import sys, {modules}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "llava_probe" in loaded
    assert not heavy & set(loaded)
