"""Write the API reference from the docstrings: python docs/make_reference.py

Signatures are given without annotations, whose text differs between versions of Python and NumPy.
"""

import inspect
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from numpydoc.docscrape import NumpyDocString, Parameter  # type: ignore[import-untyped]

import bitkin
from bitkin import distributed, evaluation, hashers
from bitkin.collection.results import Hit, Record
from bitkin.hashers.live import LiveModel
from bitkin.index.subset import Subset
from bitkin.io.rows import Rows
from bitkin.matching import Matches
from bitkin.search.pstable.router import Prediction
from bitkin.search.results import Groups, Neighbors, Pairs, RangeResult
from bitkin.tuning.report import TuneReport

DOCS = Path(__file__).parent
NOTICE = "<!-- docs/make_reference.py writes this page from the docstrings. Edit those. -->"
# Users receive these, and never call their constructors.
RESULTS = [Neighbors, RangeResult, Pairs, Groups, TuneReport, Prediction, Rows, Matches]
RESULTS += [evaluation.HammingRanking, evaluation.RadiusScores, evaluation.Collapse]
RESULTS += [evaluation.Trial, Subset, Hit, Record]


class Page(NamedTuple):
    stem: str
    title: str
    introduction: str
    objects: list[Any]


def exported(module: Any) -> list[Any]:
    return [getattr(module, name) for name in sorted(module.__all__, key=str.lower)]


PAGES = [
    Page(
        "indexes",
        "Indexes",
        "Import these from `bitkin`. `Subset` is only returned. The guide is "
        "[Indexes](../indexes.md).",
        [
            *(bitkin.VectorIndex, bitkin.BinaryIndex, bitkin.HashIndex, bitkin.LSHIndex),
            *(bitkin.TextIndex, Subset, bitkin.SearchIndex, bitkin.load, bitkin.CorruptIndexError),
        ],
    ),
    Page(
        "collection",
        "Collection",
        "Import `Collection` from `bitkin`. `Hit` and `Record` are only returned. The guide is "
        "[Collections](../collections.md).",
        [bitkin.Collection, Hit, Record],
    ),
    Page(
        "results",
        "Results",
        "The indexes' methods return these named tuples.",
        [Neighbors, RangeResult, Pairs, Groups, TuneReport, Prediction],
    ),
    Page(
        "hashers",
        "Hashers",
        "Import these from `bitkin`, and `LiveModel` from `bitkin.hashers.live`. The guide is "
        "[Hashers](../hashers.md).",
        [bitkin.Hasher, *(cls for cls in exported(hashers) if cls is not bitkin.Hasher), LiveModel],
    ),
    Page(
        "tools",
        "Reading, converting and matching",
        "Import these from `bitkin`. `Rows` and `Matches` are only returned.",
        [
            *(bitkin.read, Rows, bitkin.as_codes, bitkin.from_faiss, bitkin.to_faiss),
            *(bitkin.NeighborsTransformer, bitkin.match, Matches, bitkin.hash_images, bitkin.simd),
        ],
    ),
    Page(
        "evaluation",
        "Evaluation",
        "Import these from `bitkin.evaluation`. The guide is [Evaluation](../evaluation.md).",
        exported(evaluation),
    ),
    Page(
        "distributed",
        "Distributed",
        "Import these from `bitkin.distributed`. In the examples, `client` is a running "
        "`distributed.Client`. The guide is [Past one machine](../distributed.md).",
        exported(distributed),
    ),
]
OBJECTS = [thing for page in PAGES for thing in page.objects]


# Finding what to document


def docstring(thing: Any) -> str:
    text = inspect.cleandoc(thing.__doc__ or "")
    # pybind11 puts a signature in the first line.
    return text.partition("\n")[2].strip() if inspect.isbuiltin(thing) else text


def own_member(cls: type, name: str) -> Any:
    member = vars(cls).get(name)
    member = getattr(member, "__func__", member)  # a classmethod's function
    is_property = inspect.isdatadescriptor(member) and hasattr(member, "fget")
    return member if inspect.isfunction(member) or is_property else None


def members(cls: Any) -> dict[str, type]:
    """Each public method and property, with the class that documents it.

    An override without a docstring keeps its base's. scikit-learn documents its own methods, and a
    protocol's are documented by the classes that implement it.
    """
    if not inspect.isclass(cls) or cls is bitkin.SearchIndex:
        return {}
    found: dict[str, type] = {}
    for base in reversed(cls.__mro__):
        for name in vars(base) if base.__module__.startswith("bitkin.") else ():
            member = None if name.startswith("_") else own_member(base, name)
            if member and (member.__doc__ or name not in found):
                found[name] = base
    return found


def users(owner: type, name: str) -> list[Any]:
    """The public classes that get this member from `owner`."""
    return [cls for cls in OBJECTS if members(cls).get(name) is owner]


def home(owner: type, name: str) -> type:
    """The class under whose heading a member stands."""
    classes = users(owner, name)
    return classes[0] if len(classes) == 1 else owner


def parameters(function: Any) -> list[inspect.Parameter]:
    if inspect.isbuiltin(function):  # the core's one public function takes none
        return []
    found = inspect.signature(function).parameters.values()
    return [parameter for parameter in found if parameter.name not in ("self", "cls")]


def is_called(thing: Any) -> bool:
    """Whether users call it, and so need its parameters."""
    is_error = inspect.isclass(thing) and issubclass(thing, Exception)
    return callable(thing) and not (is_error or thing in (*RESULTS, bitkin.SearchIndex))


# Writing Markdown


def link(heading: str, label: str | None = None, page: str = "") -> str:
    return f"[`{label or heading}`]({page}#{heading.lower().replace('.', '')})"


def prose(lines: list[str]) -> str:
    """reStructuredText's citations and literal blocks, as Markdown."""
    text = textwrap.dedent("\n".join(lines)).strip()
    text = re.sub(r"^\.\. (\[\w+\])", r"- \1", text, flags=re.MULTILINE)
    text = re.sub(r"(\[\w+\])_", r"\1", text)
    text = re.sub(r"::$", ":", text, flags=re.MULTILINE)
    # Outside code, an asterisk is a product and an angle bracket is no tag.
    return re.sub(r"(`[^`]*`|^    .*)|([*<])", lambda m: m[1] or "\\" + m[2], text, flags=re.M)


def signature(name: str, function: Any) -> str:
    bare = [parameter.replace(annotation=parameter.empty) for parameter in parameters(function)]
    words = str(inspect.Signature(bare)).replace("'", '"')
    lines = textwrap.wrap(name + words, 100, subsequent_indent="    ", break_on_hyphens=False)
    return "\n".join(["```python", *lines, "```"])


def entry(item: Parameter) -> str:
    head = " : ".join(filter(None, [item.name and f"`{item.name}`", prose([item.type])]))
    body = textwrap.indent(prose(item.desc), "  ")
    return f"- {head}<br>\n{body}" if body else f"- {head}"


def examples(lines: list[str]) -> Iterator[str]:
    for block in "\n".join(lines).strip().split("\n\n"):
        words, prompt, code = block.partition(">>>")
        if words:
            yield prose([words])
        if prompt:
            yield f"```pycon\n{prompt}{code}\n```"


def describe(name: str, thing: Any) -> Iterator[str]:
    parsed = NumpyDocString(docstring(thing))
    if is_called(thing):
        yield signature(name, thing)
    yield prose(parsed["Summary"])
    yield prose(parsed["Extended Summary"])
    for title in "Parameters", "Returns", "Yields", "Raises", "Warns", "Attributes":
        if parsed[title]:
            yield f"**{title}**"
            yield "\n".join(map(entry, parsed[title]))
    if parsed["See Also"]:
        yield "**See also**"
        yield "\n".join(
            entry(Parameter(", ".join(name for name, _ in names), " ".join(words), []))
            for names, words in parsed["See Also"]
        )
    for title in "Warnings", "Notes", "References":
        if parsed[title]:
            yield f"**{title}**"
            yield prose(parsed[title])
    if parsed["Examples"]:
        yield "**Examples**"
        yield from examples(parsed["Examples"])


def describe_object(thing: Any) -> Iterator[str]:
    yield f"## {thing.__name__}"
    yield from describe(thing.__name__, thing)
    owners = members(thing)
    if owners:
        headings = {name: f"{home(owner, name).__name__}.{name}" for name, owner in owners.items()}
        links = (link(heading, name) for name, heading in headings.items())
        yield f"**Methods and properties:** {', '.join(links)}"
    for name, owner in owners.items():
        if home(owner, name) is thing:
            yield f"### {thing.__name__}.{name}"
            yield from describe(name, own_member(owner, name))


def describe_shared(page: Page) -> Iterator[str]:
    """The members of private base classes, once each."""
    bases: dict[type, dict[str, None]] = {}
    for cls in page.objects:
        for name, owner in members(cls).items():
            if home(owner, name) not in OBJECTS:
                bases.setdefault(owner, {})[name] = None
    for base, names in bases.items():
        heirs = [cls for cls in page.objects if inspect.isclass(cls) and base in cls.__mro__]
        yield f"## Shared through {base.__name__}"
        yield f"`{base.__name__}` is a base of {', '.join(link(cls.__name__) for cls in heirs)}."
        for name in names:
            yield f"### {base.__name__}.{name}"
            yield from describe(name, own_member(base, name))


def contents(page: Page, path: str = "") -> str:
    rows = ["| name | summary |", "|---|---|"]
    for thing in page.objects:
        summary = prose([" ".join(NumpyDocString(docstring(thing))["Summary"])]).replace("|", r"\|")
        rows.append(f"| {link(thing.__name__, page=path)} | {summary} |")
    return "\n".join(rows)


def reference() -> dict[Path, str]:
    """The text of every page."""
    overview = [
        "# API reference",
        "Each entry is the docstring that `help` shows, and the tests run its example. "
        "[Which index, which hasher](choosing.md) says where to start.",
        "Bad arguments raise `ValueError` or `TypeError`, naming the value, its row and the "
        "remedy. `bitkin.__version__` is the release's number.",
    ]
    texts = {DOCS / "api.md": overview}
    for page in PAGES:
        path = f"api/{page.stem}.md"
        overview += [f"## [{page.title}]({path})", contents(page, path)]
        texts[DOCS / path] = [
            f"# [API](../api.md): {page.title}",
            page.introduction,
            contents(page),
            *(block for thing in page.objects for block in describe_object(thing)),
            *describe_shared(page),
        ]
    return {path: "\n\n".join(filter(None, [NOTICE, *text])) + "\n" for path, text in texts.items()}


if __name__ == "__main__":
    for path, text in reference().items():
        path.parent.mkdir(exist_ok=True)
        path.write_text(text, encoding="utf-8")
