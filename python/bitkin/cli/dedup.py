"""List near-duplicate hashes or fingerprints, from an index or from files. Nothing is deleted.

A line of output is a row that can go, and the row that is kept in its place.
"""

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from typing import Any

from bitkin._utils.matrices import Array
from bitkin._utils.metrics import CODE_METRICS
from bitkin.cli import indexes
from bitkin.cli.inputs import (
    add_reading_arguments,
    blaming,
    check_nothing_to_read,
    holds_codes,
    read_rows,
)
from bitkin.cli.output import Batch, add_output_arguments, check_output, write
from bitkin.file.archive import is_index
from bitkin.index.binary import BinaryIndex
from bitkin.index.factory import load

EXAMPLE = "  bitkin dedup hashes.csv --radius 4 -o duplicates.csv"
BATCH_ROWS = 1 << 17
NOT_CODES = "dedup takes hashes or fingerprints; for vectors, use bitkin search --radius"


def add_arguments(parser: ArgumentParser) -> None:
    indexes.add_file_arguments(parser)
    parser.add_argument(
        "--radius",
        type=float,
        required=True,
        help="the most differing bits, or for Tanimoto, 1 - the least similarity",
    )
    parser.add_argument(
        "--method",
        choices=["keep", "components", "pairs"],
        default="keep",
        help="keep: every listed row is within the radius of its kept row (default). components: "
        "follow chains of near rows. pairs: list every near pair",
    )
    parser.add_argument(
        "--metric", choices=CODE_METRICS, help="default: tanimoto for FPS, else hamming"
    )
    add_output_arguments(parser)
    add_reading_arguments(parser)


def run(arguments: Namespace) -> None:
    check_output(arguments, [*arguments.files, arguments.names_file])
    index = _index_of(arguments)
    if arguments.method == "pairs":
        left, right, distances = index.pairs(arguments.radius)
        write(_batches(index, {"left_": left, "right_": right}, distances), arguments)
        print(f"{len(left):,} pairs among {len(index):,} rows", file=sys.stderr)
        return
    ids, kept_ids = index.groups(arguments.radius, arguments.method)
    repeats = ids != kept_ids
    write(_batches(index, {"": ids[repeats], "kept_": kept_ids[repeats]}), arguments)
    print(f"{repeats.sum():,} of {len(index):,} rows are duplicates", file=sys.stderr)


def _index_of(arguments: Namespace) -> BinaryIndex:
    path, *others = arguments.files
    index: Any
    if is_index(path):
        if not others:
            check_nothing_to_read(arguments)
        index = load(path, mmap=True)
        if not isinstance(index, BinaryIndex):
            raise ValueError(f"{path}: {NOT_CODES}")
        if arguments.metric not in (None, index.metric):
            raise ValueError(f"{path} was built with --metric {index.metric}")
    else:
        rows = read_rows(path, arguments)
        with blaming(path):
            if not (
                holds_codes(rows)
                or arguments.metric
                or rows.metric in CODE_METRICS
                or (rows.data.dtype == "u1" and not rows.metric)
            ):
                raise ValueError(NOT_CODES)
            metric = arguments.metric or (rows.metric if rows.metric in CODE_METRICS else "hamming")
            index = indexes.new_index(rows, metric, arguments.bits)
            indexes.add_rows(index, rows, arguments.renumber)
    if index.metric == "tanimoto" and arguments.radius >= 1:
        raise ValueError("under Tanimoto, --radius is 1 - similarity, so it must be below 1")
    indexes.add_files(index, others, arguments)
    return index  # type: ignore[no-any-return]


def _batches(
    index: BinaryIndex, sides: dict[str, Array], distances: Array | None = None
) -> Iterator[Batch]:
    for at in range(0, max(1, *map(len, sides.values())), BATCH_ROWS):
        batch: Batch = {}
        for prefix, ids in sides.items():
            batch[f"{prefix}id"] = ids[at : at + BATCH_ROWS]
            if index.has_names:
                batch[f"{prefix}name"] = index.names(ids[at : at + BATCH_ROWS])
        yield batch if distances is None else batch | {"distance": distances[at : at + BATCH_ROWS]}
