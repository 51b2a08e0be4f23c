"""List near-duplicate texts, photographs, vectors, hashes or fingerprints. Nothing is deleted.

A line of output is a record that can go, and the record that is kept in its place.
"""

import os
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator

from bitkin._utils.matrices import Array
from bitkin.cli import indexes, report
from bitkin.cli.corpora.base import Corpus
from bitkin.cli.inputs import add_reading_arguments
from bitkin.cli.output import Batch, add_output_arguments, check_not_an_input, check_output, write
from bitkin.collection.folder import is_collection
from bitkin.file.archive import is_index
from bitkin.file.atomic import check_writable, creating, replacing
from bitkin.index.joining import METHODS, across
from bitkin.io.documents.folder import files_in
from bitkin.io.documents.opening import format_by_suffix, parquet_parts
from bitkin.search.sets.settings import UNITS

EXAMPLE = """  bitkin dedup corpus.jsonl --text text --similarity 0.8 --write-clean clean.jsonl
  bitkin dedup photos --report duplicates.html
  bitkin dedup hashes.csv --radius 4 -o duplicates.csv"""
BATCH_ROWS = 1 << 17


def add_arguments(parser: ArgumentParser) -> None:
    indexes.add_file_arguments(parser)
    add = parser.add_mutually_exclusive_group().add_argument
    add(
        "--similarity",
        type=float,
        help="the least Jaccard, cosine, Tanimoto or Dice similarity (default for texts: 0.8)",
    )
    add(
        "--radius",
        type=float,
        help="the largest distance: differing bits, a length, or 1 - similarity",
    )
    add = parser.add_argument
    add(
        "--method",
        choices=[*METHODS, "pairs"],
        help="keep: every listed row is within the radius of its kept row (default). components: "
        "follow chains of near rows. butina: cluster around the rows with the most neighbours. "
        "pairs: list every near pair",
    )
    add(
        "--keep",
        metavar="WHICH",
        help="first (default), longest, largest (default for images), or the column whose "
        "highest value wins",
    )
    add(
        "--against",
        metavar="FILE",
        help="list the rows that are near a row of this file, such as a training set",
    )
    add(
        "--write-clean",
        metavar="OUT",
        help="copy the kept records, unchanged, to a new file or folder",
    )
    add("--report", metavar="FILE", help="show the groups of texts or images in an HTML page")
    add(
        "--metric",
        choices=indexes.ALL_METRICS,
        help="default: what the file was made for, hamming for hashes, and for vectors "
        "cosine with --similarity and l2 with --radius",
    )
    add = parser.add_argument_group("texts").add_argument
    add(
        "--text",
        metavar="COLUMN",
        nargs="?",
        const="",
        help="the column that holds them; alone, each line of a file or each file of a folder",
    )
    add("--ngram", type=int, help="the words or characters in a shingle (default: 5)")
    add("--unit", choices=UNITS, help="default: word")
    add_output_arguments(parser)
    add_reading_arguments(parser)


def run(arguments: Namespace) -> None:
    if path := next(filter(is_collection, arguments.files), None):
        raise ValueError(f"{path} is a collection; run dedup on the files that it is built from")
    _check_options(arguments)
    _check_targets(arguments)
    corpus = _corpus_of(arguments)
    index, n_rows = corpus.index, len(corpus.index) - len(corpus.references)
    if arguments.method == "pairs":
        left, right, distances = index.pairs(corpus.radius)
        write(_batches(corpus, {"left_": left, "right_": right}, distances), arguments)
        return _summarise(corpus, f"{len(left):,} pairs among {n_rows:,} {corpus.noun}")
    if arguments.against:
        kept_ids, ids, distances = across(index, corpus.references, corpus.radius)
        batches = _batches(corpus, {"": ids, "against_": kept_ids}, distances)
        summary = f"{len(ids):,} of {n_rows:,} {corpus.noun} are near one in {arguments.against}"
    else:
        ids, kept_ids = index.groups(corpus.radius, arguments.method or "keep", order=corpus.order)
        ids, kept_ids = ids[ids != kept_ids], kept_ids[ids != kept_ids]
        batches = _batches(corpus, {"": ids, "kept_": kept_ids})
        summary = f"{len(ids):,} of {n_rows:,} {corpus.noun} are duplicates"
    # The files come first, so that a reader who stops early, as `head` does, still gets them.
    if arguments.write_clean:
        with creating(arguments.write_clean) as target:
            corpus.copy_without(ids, target)
    if arguments.report:
        with replacing(arguments.report) as file:
            parts = report.page(corpus, ids, kept_ids, summary)
            file.writelines(part.encode(errors="backslashreplace") for part in parts)
    write(batches, arguments)
    if arguments.write_clean:
        summary += f"; {arguments.write_clean} has the other {n_rows - len(ids):,}"
    _summarise(corpus, summary)


def _summarise(corpus: Corpus, summary: str) -> None:
    sys.stdout.flush()
    print("; ".join([summary, *corpus.notes()]), file=sys.stderr)


def _check_options(arguments: Namespace) -> None:
    if arguments.similarity is not None and not 0 < arguments.similarity <= 1:
        raise ValueError(
            f"--similarity must be above 0 and at most 1, not {arguments.similarity:g}"
        )
    if arguments.against and (arguments.method or arguments.keep):
        raise ValueError("--against forms no groups, so it takes no --method or --keep")
    if arguments.method == "pairs" and (
        arguments.keep or arguments.write_clean or arguments.report
    ):
        raise ValueError(
            "--method pairs keeps nothing, so it takes no --keep, --write-clean or --report"
        )
    inputs = [
        os.path.realpath(path) for path in filter(None, [*arguments.files, arguments.against])
    ]
    if len(set(inputs)) < len(inputs):
        raise ValueError("a file is given twice, so each of its records would repeat itself")


def _check_targets(arguments: Namespace) -> None:
    """Refuse bad output paths now, so that no work is wasted and no input is lost."""
    inputs = [*arguments.files, arguments.against, arguments.names_file]
    check_output(arguments, inputs)
    targets = [arguments.output, arguments.report, arguments.write_clean]
    paths = [os.path.realpath(target) for target in targets if target]
    if len(set(paths)) < len(paths):
        raise ValueError("-o, --report and --write-clean need files of their own")
    for folder in filter(os.path.isdir, filter(None, inputs)):
        inside = os.path.join(os.path.realpath(folder), "")
        if taken := [path for path in paths if path.startswith(inside) and os.path.exists(path)]:
            raise ValueError(f"{taken[0]} is in the input {folder}, and would be overwritten")
    if arguments.report:
        check_not_an_input(arguments.report, inputs)
        if not arguments.report.lower().endswith((".html", ".htm")):
            raise ValueError(f"--report writes a web page, so {arguments.report} must end in .html")
        check_writable(arguments.report)
    if target := arguments.write_clean:
        source, *others = arguments.files
        if os.path.lexists(target):
            raise ValueError(f"{target} exists, and --write-clean writes only a new file or folder")
        if others or not (os.path.isfile(source) or os.path.isdir(source)):
            raise ValueError("--write-clean copies one input, which must be a file or a folder")
        formats = {arguments.format or format_by_suffix(source), format_by_suffix(target)}
        if len(formats - {None}) > 1:
            raise ValueError(
                f"--write-clean keeps the input's format, which {target} does not name"
            )
        check_writable(target)


def _corpus_of(arguments: Namespace) -> Corpus:
    """A folder holds photographs if it has any, and else Parquet parts or texts."""
    from bitkin.cli.corpora.photographs import PhotographCorpus, is_image

    first, is_text = arguments.files[0], arguments.text is not None
    if is_text and is_index(first):
        raise ValueError(f"{first} is an index, which --text does not apply to")
    if not is_text:
        names = files_in(first) if os.path.isdir(first) else None
        if any(map(is_image, [first] if names is None else names)):
            return PhotographCorpus(arguments)
        is_text = names is not None and not parquet_parts(first, names)
    if is_text:
        from bitkin.cli.corpora.texts import TextCorpus

        return TextCorpus(arguments)
    from bitkin.cli.corpora.rows import RowCorpus

    return RowCorpus(arguments)


def _batches(
    corpus: Corpus, sides: dict[str, Array], distances: Array | None = None
) -> Iterator[Batch]:
    for at in range(0, max(1, *map(len, sides.values())), BATCH_ROWS):
        batch: Batch = {}
        for prefix, ids in sides.items():
            # The rows of --against are numbered within their own file.
            first = corpus.references[:1] if prefix == "against_" else 0
            batch[f"{prefix}id"] = ids[at : at + BATCH_ROWS] - first
            if corpus.has_names:
                batch[f"{prefix}name"] = corpus.names(ids[at : at + BATCH_ROWS])
        yield batch if distances is None else batch | {"distance": distances[at : at + BATCH_ROWS]}
