"""Index the rows of some files: vectors, hashes or fingerprints, with any names and ids."""

import os
from argparse import ArgumentParser, Namespace

from bitkin.cli import indexes
from bitkin.cli.inputs import add_reading_arguments, blaming, read_rows
from bitkin.cli.output import check_not_an_input
from bitkin.index.hashed import HashIndex
from bitkin.storage.atomic import check_writable
from bitkin.storage.vectors import STORES

EXAMPLE = """\
  bitkin build embeddings.parquet -o docs.bitkin --metric cosine
  bitkin build molecules.fps.gz -o molecules.bitkin
  bitkin build tfidf.npz -o posts.bitkin --hasher SelfTaughtHash:32"""


def add_arguments(parser: ArgumentParser) -> None:
    indexes.add_file_arguments(parser)
    parser.add_argument("-o", "--output", required=True, metavar="INDEX")
    parser.add_argument("--force", action="store_true", help="replace INDEX if it exists")
    indexes.add_metric_argument(parser)
    parser.add_argument("--recall", type=float, default=0.95, help="for vectors (default: 0.95)")
    parser.add_argument("--store", choices=STORES, default="float32", help="how vectors are kept")
    parser.add_argument(
        "--hasher",
        metavar="NAME:BITS",
        help="search by this hasher's codes. It learns from the first file's labels if it needs "
        "them, or if --labels is given",
    )
    add_reading_arguments(parser)


def run(arguments: Namespace) -> None:
    path, *others = arguments.files
    check_not_an_input(arguments.output, [*arguments.files, arguments.names_file])
    if os.path.lexists(arguments.output) and not arguments.force:
        raise ValueError(f"{arguments.output} exists; replace it with --force, or use bitkin add")
    check_writable(arguments.output)
    rows = read_rows(path, arguments)
    with blaming(path):
        metric = indexes.metric_of(rows, arguments.metric)
        index = indexes.new_index(
            rows, metric, arguments.bits, arguments.hasher, arguments.recall, arguments.store
        )
        if isinstance(index, HashIndex) and arguments.hasher:
            if index.hasher.needs_labels and rows.labels is None:
                raise ValueError(f"{arguments.hasher} learns from labels; pass --labels COLUMN")
            if index.hasher.needs_labels or arguments.labels:
                index.fit(rows.data, rows.labels)
        indexes.add_rows(index, rows, arguments.renumber)
    indexes.add_files(index, others, arguments)
    index.save(arguments.output)
    indexes.report_saved(index, arguments.output)
