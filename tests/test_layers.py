"""Imports point one way, as docs/architecture.md draws them."""

import ast
from pathlib import Path

import jlsvi

LAYERS = [
    *["kernels", "precision", "core", "features", "regression", "agents", "envs", "running"],
    *["sweeps", "results", "plot", "theory", "randnla", "cli", "__main__", "__init__"],
]
PACKAGE = Path(jlsvi.__file__).parent


def imports_of(path):
    """The dotted names that a file takes from within the package."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom) and node.module.split(".")[0] == "jlsvi":
            yield from (f"{node.module}.{name.name}".split(".")[1:] for name in node.names)


def test_no_layer_imports_a_higher_one():
    for path in PACKAGE.rglob("*.py"):
        layer = Path(path.relative_to(PACKAGE).parts[0]).stem
        for used, *_ in imports_of(path):
            assert LAYERS.index(used) <= LAYERS.index(layer), f"{path} imports {used}"


def test_no_two_files_import_each_other():
    files = {
        path.relative_to(PACKAGE).with_suffix("").parts: path for path in PACKAGE.rglob("*.py")
    }
    uses = {
        name: {tuple(used[:n]) for used in imports_of(path) for n in (-1, None)} & set(files)
        for name, path in files.items()
    }
    assert not [(a, b) for a in uses for b in uses[a] if a in uses[b]]
