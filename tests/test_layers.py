"""Imports run one way."""

import ast
import gc
from graphlib import TopologicalSorter
from pathlib import Path

import bitkin

ROOT = Path(bitkin.__file__).parent
# A part may import those before it. Any module that is not listed comes first, and so
# do the public names: learners search for neighbours as any user would, with bitkin.VectorIndex.
ORDER = ["storage", "evaluation", "hashers", "index", "io", "matching", "neighbors"]
ORDER += ["distributed", "cli", "__main__"]
LIFTED = {"evaluation.comparison": "index"}  # it runs indexes, and only the commands import it


def modules():
    gc.collect()  # on Python 3.11, a finalizer that prints a traceback breaks a running ast.parse
    for path in ROOT.rglob("*.py"):
        if path.name != "__init__.py":
            yield ".".join(path.relative_to(ROOT).with_suffix("").parts), path


def imports(nodes):
    for node in nodes:
        if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("bitkin"):
            inside = node.module.removeprefix("bitkin").removeprefix(".")
            yield from ([inside] if inside else [alias.name for alias in node.names])


def level(module):
    part = module.split(".")[0]
    return ORDER.index(part) if part in ORDER else -1


def test_no_part_imports_a_later_one():
    upward = [
        (name, used)
        for name, path in modules()
        for used in imports(ast.walk(ast.parse(path.read_text())))
        if level(used) > level(LIFTED.get(name, name))
    ]
    assert not upward


def test_no_modules_import_each_other():
    graph = {name: set(imports(ast.parse(path.read_text()).body)) for name, path in modules()}
    assert set(TopologicalSorter(graph).static_order()) >= set(graph)
