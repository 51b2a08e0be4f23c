"""Add the rows of some files to an index or a collection: all, or none. Adds take turns."""

from argparse import ArgumentParser, Namespace

from bitkin.cli import collections, indexes
from bitkin.cli.inputs import add_reading_arguments
from bitkin.collection.folder import is_collection
from bitkin.file.atomic import locked
from bitkin.index.factory import load

EXAMPLE = "  bitkin add photos.bitkin new_hashes.csv"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("index", metavar="INDEX")
    indexes.add_file_arguments(parser)
    parser.add_argument(
        "--replace", action="store_true", help="replace rows whose ids or keys exist"
    )
    collections.add_text_argument(parser)
    add_reading_arguments(parser)


def run(arguments: Namespace) -> None:
    if is_collection(arguments.index):
        return collections.add(arguments)
    collections.refuse_options(arguments, "text", "is for a collection")
    with locked(arguments.index):
        index = load(arguments.index, mmap=True)
        indexes.add_files(index, arguments.files, arguments)
        index.save(arguments.index, overwrite=True)  # the lock is held already
    indexes.report_saved(index, arguments.index)
