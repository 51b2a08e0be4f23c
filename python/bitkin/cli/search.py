"""Find the nearest rows for each query. A line of output is one neighbour of one query."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from typing import Any

import numpy as np

from bitkin._utils.progress import with_progress
from bitkin.cli import collections
from bitkin.cli.inputs import (
    add_reading_arguments,
    blaming,
    check_nothing_to_read,
    queries_of,
    read_rows,
)
from bitkin.cli.output import Batch, add_output_arguments, check_output, write
from bitkin.collection.folder import is_collection
from bitkin.index.approximate import ApproximateIndex
from bitkin.index.factory import load
from bitkin.index.text import TextIndex
from bitkin.io.rows import Rows

EXAMPLE = """\
  bitkin search docs.bitkin queries.npy -k 5 -o results.csv
  bitkin search words.bitkin --name king
  bitkin search docs.db queries.npy --where '{"year": {"$gte": 2020}}'
  echo 8f373714acfcf4d0 | bitkin search photos.bitkin - --radius 6"""
BATCH_RESULTS = 1 << 17


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("index", metavar="INDEX")
    parser.add_argument("queries", nargs="?", metavar="QUERIES", help="a file of queries")
    parser.add_argument("--name", action="append", help="query with the stored row of this name")
    parser.add_argument("--id", action="append", type=int, help="or of this id")
    goal = parser.add_mutually_exclusive_group()
    goal.add_argument("-k", type=int, default=10, help="neighbours a query (default: 10)")
    goal.add_argument("--radius", type=float, help="instead, all rows at this distance or nearer")
    parser.add_argument("--recall", type=float, help="default: the index's own")
    parser.add_argument("--threads", type=int, help="default: one for each CPU")
    add = parser.add_argument_group("for a collection").add_argument
    add("--where", metavar="JSON", help="a filter on the fields")
    add("--text", metavar="WORDS", help="rank by these too, or with no queries by these alone")
    add("--group-by", metavar="FIELD", help="only the best record for each value")
    add_output_arguments(parser)
    add_reading_arguments(parser)


def run(arguments: Namespace) -> None:
    check_output(arguments, [arguments.index, arguments.queries, arguments.names_file])
    if is_collection(arguments.index):
        return collections.search(arguments)
    collections.refuse_options(arguments, "where text group_by", "is for a collection")
    if (arguments.queries is None) == (not arguments.name and not arguments.id):
        raise ValueError("give either a file of queries, or --name or --id")
    index = load(arguments.index, mmap=True)
    if arguments.recall is not None and not isinstance(index, ApproximateIndex | TextIndex):
        raise ValueError("--recall does not apply to this index, which is always exact")
    if arguments.queries is None:
        check_nothing_to_read(arguments)
        ids = [*index.ids_of(arguments.name or []).tolist(), *(arguments.id or [])]
        stored = index.rows(ids)
        stored = np.fromiter(stored, object) if isinstance(index, TextIndex) else stored
        queries = Rows(stored, index.names(ids).copy if index.has_names else None)
        write(_results(index, queries, arguments), arguments)
        return
    queries = read_rows(arguments.queries, arguments, index)
    with blaming(arguments.queries):
        queries.data = queries_of(queries, index)  # checked before any result is printed
        write(_results(index, queries, arguments), arguments)


def _results(index: Any, queries: Rows, arguments: Namespace) -> Iterator[Batch]:
    n_queries = len(queries)
    step = max(1, BATCH_RESULTS // max(arguments.k, 1)) if arguments.radius is None else 1024
    blocks = (slice(at, min(at + step, n_queries)) for at in range(0, max(n_queries, 1), step))
    options = {"n_threads": arguments.threads}
    if arguments.recall is not None:
        options["recall"] = arguments.recall
    for block in with_progress(blocks, n_queries, "searching", min_rows=2):
        some = queries.data[block]
        if arguments.radius is None:
            distances, ids = index.search(some, arguments.k, **options)
            offsets = np.arange(len(ids) + 1) * ids.shape[1]
        else:
            offsets, distances, ids = index.range_search(some, arguments.radius, **options)
        counts, ids = np.diff(offsets), ids.ravel()
        batch: Batch = {"query": np.arange(block.start, block.stop).repeat(counts)}
        if queries.names is not None:
            batch["query_name"] = np.array(queries.names[block], object).repeat(counts).tolist()
        batch |= {"rank": np.arange(1, len(ids) + 1) - offsets[:-1].repeat(counts), "id": ids}
        if index.has_names:
            batch["name"] = index.names(ids)
        yield batch | {"distance": distances.ravel()}
