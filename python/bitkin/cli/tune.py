"""Calibrate an index for a recall and save it, or only measure the recall that queries get."""

from argparse import ArgumentParser, Namespace

from bitkin.cli import indexes
from bitkin.cli.inputs import (
    add_reading_arguments,
    blaming,
    check_nothing_to_read,
    queries_of,
    read_rows,
)
from bitkin.collection.folder import is_collection
from bitkin.file.atomic import locked
from bitkin.index.approximate import ApproximateIndex
from bitkin.index.factory import load
from bitkin.index.text import TextIndex
from bitkin.tuning.report import TuneReport

EXAMPLE = """\
  bitkin tune docs.bitkin --recall 0.99
  bitkin tune docs.bitkin queries.npy
  bitkin tune docs.bitkin queries.npy --measure"""


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("index", metavar="INDEX")
    parser.add_argument(
        "queries",
        nargs="?",
        metavar="QUERIES",
        help="a file of real queries; up to 1,000 stay in the index, for later calibrations too",
    )
    action = parser.add_mutually_exclusive_group()
    action.add_argument("--recall", type=float, help="the new target (default: the index's own)")
    action.add_argument("--measure", action="store_true", help="report on QUERIES; change nothing")
    parser.add_argument("-k", type=int, default=10, help="neighbours a query (default: 10)")
    add_reading_arguments(parser)


def run(arguments: Namespace) -> None:
    if arguments.measure and arguments.queries is None:
        raise ValueError("--measure needs a file of queries")
    if arguments.measure:
        _print(_report(_open(arguments.index), arguments), arguments.k)
        return
    with locked(arguments.index):
        report = _report(index := _open(arguments.index), arguments)
        index.save(arguments.index, overwrite=True)  # the lock is held already
    _print(report, arguments.k)
    indexes.report_saved(index, arguments.index)


def _open(path: str) -> ApproximateIndex:
    if is_collection(path):
        raise ValueError(f"{path} is a collection, which tunes itself; search takes --recall")
    if not isinstance(index := load(path, mmap=True), ApproximateIndex):
        if isinstance(index, TextIndex):
            raise ValueError(f"{path} is a TextIndex, whose recall needs no tuning")
        raise ValueError(f"{path} is a {index.kind} with no --recall, which is always exact")
    return index


def _report(index: ApproximateIndex, arguments: Namespace) -> TuneReport:
    recall = index.recall if arguments.recall is None else arguments.recall
    if arguments.queries is None:
        check_nothing_to_read(arguments)
        return index.tune(recall, arguments.k)
    rows = read_rows(arguments.queries, arguments, index)
    with blaming(arguments.queries):
        queries = queries_of(rows, index)
        if arguments.measure:
            return index.measure(queries, arguments.k)
        return index.tune(recall, arguments.k, queries)


def _print(report: TuneReport, k: int) -> None:
    facts = {
        f"recall@{k}": f"{report.recall:.3f}",
        "queries a second": f"{1 / report.seconds_per_query:,.0f}",
    }
    for name, value in report.settings.items():
        facts[name.replace("_", " ")] = f"{value:.3g}" if isinstance(value, float) else str(value)
    width = max(map(len, facts))
    print("\n".join(f"{name:{width}}  {value}" for name, value in facts.items()))
