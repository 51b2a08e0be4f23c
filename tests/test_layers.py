"""Imports run one way, wherever in a module they stand."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

import bitkin

ROOT = Path(bitkin.__file__).parent
# A module may import its own layer and those before it. It belongs to the longest name that fits.
LAYERS = ["_core", "_utils", "codes", "storage", "file", "search", "tuning", "hashers"]
LAYERS += [
    "search.hashing",
    "file.serialization",
    "index",
    "collection",
    "langchain",
    "evaluation",
    "io",
    "images",
    "matching",
]
LAYERS += ["neighbors", "distributed", "", "cli", "__main__"]  # "" is a plain `import bitkin`


def parsed(path):
    return ast.walk(ast.parse(path.read_text()))


def defining_module(package, name):
    """Where `from bitkin.package import name` leads, through the lazy names of any stub."""
    folder, inside = ROOT.joinpath(*package.split(".")), f"{package}.{name}".lstrip(".")
    if (folder / name).is_dir() or (folder / f"{name}.py").exists() or name == "_core":
        return inside
    if (stub := folder / "__init__.pyi").exists():
        for node in parsed(stub):
            if isinstance(node, ast.ImportFrom) and name in [alias.name for alias in node.names]:
                return defining_module(f"{package}.{node.module}".lstrip("."), name)
    return package


def imports(path):
    for node in parsed(path):
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names if alias.name.split(".")[0] == "bitkin"]
            yield from (name[len("bitkin.") :] for name in names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            if node.module.split(".")[0] == "bitkin":
                package = node.module[len("bitkin.") :]
                yield from (defining_module(package, alias.name) for alias in node.names)


GRAPH = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts)
    .removesuffix("__init__")
    .rstrip("."): set(imports(path))
    for path in ROOT.rglob("*.py")
}


def layer(module):
    fitting = [name for name in LAYERS if module == name or module.startswith(f"{name}.")]
    return LAYERS.index(max(fitting, key=len))


def test_no_layer_imports_a_later_one():
    assert not [(name, used) for name in GRAPH for used in GRAPH[name] if layer(used) > layer(name)]


def test_no_modules_import_each_other():
    assert set(TopologicalSorter(GRAPH).static_order()) >= set(GRAPH)
