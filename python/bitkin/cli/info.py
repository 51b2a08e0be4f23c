"""Describe an index or a collection, after verifying its vectors; or say how a file is read."""

import json
from argparse import ArgumentParser, Namespace
from typing import Any

from bitkin._utils.matrices import is_sparse
from bitkin.cli import collections
from bitkin.cli.inputs import (
    add_reading_arguments,
    blaming,
    check_nothing_to_read,
    codes_of,
    read_rows,
)
from bitkin.collection.folder import is_collection
from bitkin.file.archive import is_index
from bitkin.index.factory import load
from bitkin.io.rows import Rows

EXAMPLE = "  bitkin info docs.bitkin\n  bitkin info embeddings.csv"
SHOWN = 4


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    add_reading_arguments(parser)


def run(arguments: Namespace) -> None:
    if is_collection(arguments.file):
        check_nothing_to_read(arguments)
        facts = collections.facts(arguments.file)
    elif is_index(arguments.file):
        check_nothing_to_read(arguments)
        facts = _of_index(load(arguments.file, mmap=True))
    else:
        rows = read_rows(arguments.file, arguments)
        if arguments.codes:
            with blaming(arguments.file):
                rows.data, rows.n_bits = codes_of(rows, arguments.bits)
        facts = _of_rows(rows)
    facts = {key: value for key, value in facts.items() if value is not None}
    if arguments.json:
        print(json.dumps(facts))
    else:
        print(*(f"{key:<12}{value}" for key, value in facts.items()), sep="\n")


def _of_index(index: Any) -> dict[str, Any]:
    settings = ("metric", "p", "n_bits", "n_features", "recall", "store")
    hasher = getattr(index, "hasher", None)
    return {
        "kind": index.kind,
        "rows": len(index),
        **{name: getattr(index, name, None) for name in settings},
        "hasher": hasher and repr(hasher),
        "names": index.names(index.ids[:SHOWN]) if index.has_names else None,
        "bytes": index.nbytes,
    }


def _of_rows(rows: Rows) -> dict[str, Any]:
    facts: dict[str, Any] = {"rows": len(rows), "metric": rows.metric}
    first = rows.data[:1]
    if rows.n_bits:
        facts |= {"n_bits": rows.n_bits, "first": first.tobytes().hex()}
    elif is_sparse(first):
        facts |= {"n_features": first.shape[1], "nonzeros": rows.data.nnz}
    else:
        values = [float(str(+value)) for value in first.ravel()[:SHOWN] * 1]
        facts |= {"n_features": first.size, "type": str(first.dtype), "first": values}
    return facts | {
        "columns": rows.conventions.get("columns", [])[:SHOWN] or None,
        "names": rows.names and rows.names[:SHOWN],
        "ids": None if rows.ids is None else rows.ids[:SHOWN].tolist(),
        "labels": None
        if rows.labels is None or rows.labels.ndim > 1
        else rows.labels[:SHOWN].tolist(),
    }
