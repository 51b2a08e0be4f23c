"""Index the rows of some files: vectors, hashes or fingerprints, with any names and ids."""

import os
import shutil
from argparse import ArgumentParser, Namespace
from tempfile import TemporaryDirectory

from bitkin._utils.metrics import CODE_METRICS, JACCARD
from bitkin.cli import collections, indexes
from bitkin.cli.inputs import add_reading_arguments, blaming, read_rows
from bitkin.cli.output import check_not_an_input, is_stream, opened
from bitkin.file.atomic import check_writable
from bitkin.index.hashed import HashIndex
from bitkin.storage.vectors import STORES

EXAMPLE = """\
  bitkin build embeddings.parquet -o docs.bitkin --metric cosine
  bitkin build passages.parquet -o docs.db --collection
  bitkin build molecules.fps.gz -o molecules.bitkin
  bitkin build tfidf.npz -o posts.bitkin --hasher SelfTaughtHash:32"""


def add_arguments(parser: ArgumentParser) -> None:
    indexes.add_file_arguments(parser)
    parser.add_argument("-o", "--output", required=True, metavar="INDEX")
    parser.add_argument("--force", action="store_true", help="replace INDEX if it exists")
    parser.add_argument(
        "--collection",
        action="store_true",
        help="make a folder with keys, and a table's other columns as fields to filter by; its "
        "metric is cosine by default",
    )
    collections.add_text_argument(parser)
    indexes.add_metric_argument(parser)
    parser.add_argument("--recall", type=float, help="default: 0.95 for vectors, and 1 for hashes")
    parser.add_argument("--store", choices=STORES, help="how vectors are kept (default: float32)")
    parser.add_argument(
        "--hasher",
        metavar="NAME:BITS",
        help="search by this hasher's codes. It learns from the first file's labels if it needs "
        "them, or if --labels is given",
    )
    add_reading_arguments(parser)


def run(arguments: Namespace) -> None:
    if arguments.collection:
        return collections.build(arguments)
    collections.refuse_options(arguments, "text", "needs --collection")
    path, *others = arguments.files
    check_not_an_input(arguments.output, [*arguments.files, arguments.names_file])
    if not (streamed := is_stream(arguments.output)):
        if os.path.lexists(arguments.output) and not arguments.force:
            raise ValueError(
                f"{arguments.output} exists; replace it with --force, or use bitkin add"
            )
        check_writable(arguments.output)
    rows = read_rows(path, arguments)
    with blaming(path):
        metric = indexes.metric_of(rows, arguments.metric)
        given = {"recall": arguments.recall, "store": arguments.store}
        settings = {name: value for name, value in given.items() if value is not None}
        if arguments.store and metric in (*CODE_METRICS, JACCARD.name):
            raise ValueError("--store is for vectors; codes and sets are kept as they are")
        index = indexes.new_index(rows, metric, arguments.bits, arguments.hasher, **settings)
        if isinstance(index, HashIndex) and arguments.hasher:
            if index.hasher.needs_labels and rows.labels is None:
                raise ValueError(f"{arguments.hasher} learns from labels; pass --labels COLUMN")
            if index.hasher.needs_labels or arguments.labels:
                index.fit(rows.data, rows.labels)
        indexes.add_rows(index, rows, arguments.renumber)
    indexes.add_files(index, others, arguments)
    if streamed:  # saving seeks, which a pipe cannot
        with TemporaryDirectory(prefix="bitkin-") as folder, opened(arguments.output) as stream:
            index.save(copy := os.path.join(folder, "index"))
            with open(copy, "rb") as file:
                shutil.copyfileobj(file, stream)
    else:
        index.save(arguments.output)
    indexes.report_saved(index, arguments.output)
