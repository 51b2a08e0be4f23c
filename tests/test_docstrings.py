"""Every public docstring is complete, its examples run, and the reference is made from them."""

import doctest
import gc
import importlib.util
import inspect
import runpy
import sys
import typing
from pathlib import Path
from types import SimpleNamespace

import matplotlib.pyplot as plt
import pytest
from numpydoc.docscrape import NumpyDocString

import bitkin
from bitkin import distributed, evaluation

DOCS = Path(__file__).parents[1] / "docs"
api = SimpleNamespace(**runpy.run_path(str(DOCS / "make_reference.py")))


def public_things():
    """Each function, class, method and property once, under a name by which users know it."""
    found = {}
    for thing in api.OBJECTS:
        found[thing] = thing.__name__
        for name, owner in api.members(thing).items():
            found.setdefault(api.own_member(owner, name), f"{thing.__name__}.{name}")
    return found


NAMES = public_things()
CALLABLES = [thing for thing in NAMES if callable(thing)]


def listed(section):
    return [name.strip(" *\\") for item in section for name in item.name.split(",")]


def own_types(annotation):
    if inspect.isclass(annotation) and annotation.__module__.startswith("bitkin."):
        yield annotation
    for argument in typing.get_args(annotation):
        yield from own_types(argument)


@pytest.fixture(scope="module")
def client():
    with distributed.ShardedIndex(bitkin.BinaryIndex(8), n_workers=2) as owner:
        yield owner.client
    gc.collect()  # or Dask's finalizers would run in the middle of another file's test


@pytest.mark.parametrize("module", [bitkin, bitkin.hashers, evaluation, distributed])
def test_the_reference_has_every_exported_name(module):
    assert not [name for name in module.__all__ if getattr(module, name) not in api.OBJECTS]


def test_the_reference_has_every_named_tuple_that_is_returned():
    annotations = (getattr(thing, "__annotations__", {}).get("return") for thing in CALLABLES)
    returned = {cls for annotation in annotations for cls in own_types(annotation)}
    tuples = {cls for cls in returned if issubclass(cls, tuple)}
    assert {"Neighbors", "TuneReport", "Matches"} <= {cls.__name__ for cls in tuples}
    assert tuples <= set(api.RESULTS) <= set(api.OBJECTS)


@pytest.mark.parametrize("thing", NAMES, ids=NAMES.get)
def test_it_has_a_summary(thing):
    assert "".join(NumpyDocString(api.docstring(thing))["Summary"])


@pytest.mark.parametrize("thing", CALLABLES, ids=NAMES.get)
def test_each_parameter_is_documented_and_no_other(thing):
    parsed = NumpyDocString(api.docstring(thing))
    if api.is_called(thing) or parsed["Parameters"]:
        expected = [parameter.name for parameter in api.parameters(thing)]
        assert sorted(listed(parsed["Parameters"])) == sorted(expected)
        assert all(item.type for item in parsed["Parameters"])
    else:  # a result may list its fields as attributes instead
        assert set(getattr(thing, "_fields", ())) <= set(listed(parsed["Attributes"]))


# CI picks the learners on PyTorch by name, so each id starts with that of a public class.
@pytest.mark.parametrize("thing", CALLABLES, ids=NAMES.get)
def test_its_example_runs(thing, request, tmp_path, monkeypatch):
    text, module = api.docstring(thing), thing.__module__
    assert ">>>" in "".join(NumpyDocString(text)["Examples"])
    assert "doctest: +SKIP" not in text
    if module.startswith("bitkin.hashers.deep") and not importlib.util.find_spec("torch"):
        pytest.skip("PyTorch is not installed")
    given = {"__name__": "__main__"}
    if module.startswith("bitkin.distributed"):
        given["client"] = request.getfixturevalue("client")
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    test = doctest.DocTestParser().get_doctest(text, given, NAMES[thing], None, None)
    runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS)
    failed, _ = runner.run(test, out=sys.stdout.write)
    plt.close("all")
    assert not failed


def test_the_committed_reference_is_what_the_script_writes():
    committed = [DOCS / "api.md", *(DOCS / "api").iterdir()]
    texts = {path: path.read_text(encoding="utf-8") for path in committed}
    assert texts == api.reference(), "run python docs/make_reference.py"


def test_the_reference_has_nothing_that_differs_between_runs_or_versions():
    for text in api.reference().values():
        signatures = "".join(part.partition("```")[0] for part in text.split("```python\n")[1:])
        assert not [mark for mark in ("<", "np.", "typing") if mark in signatures]
