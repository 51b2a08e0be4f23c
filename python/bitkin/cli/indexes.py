"""Making the index that the options ask for, and filling it from files."""

import sys
from argparse import ArgumentParser, Namespace
from typing import Any

import numpy as np

import bitkin
from bitkin import hashers
from bitkin._utils.matrices import Array, is_sparse
from bitkin._utils.metrics import CODE_METRICS, JACCARD, TANIMOTO
from bitkin.cli.inputs import CONVENTIONS, blaming, codes_of, holds_codes, read_rows
from bitkin.index.base import Index
from bitkin.index.binary import BinaryIndex
from bitkin.index.factory import index_for
from bitkin.io.rows import Rows

ALL_METRICS = ("l2", "cosine", "ip", "l1", *CODE_METRICS, JACCARD.name)
MAX_SET_BITS = 4096  # sparse sets of more possible members are not made into codes


def add_metric_argument(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--metric",
        choices=ALL_METRICS,
        help="default: what the file was made for, or else l2 for vectors and hamming for hashes",
    )


def metric_of(rows: Rows, given: str | None) -> str:
    metric = given or rows.metric
    if metric in (JACCARD.name, TANIMOTO.name):
        is_wide = is_sparse(rows.data) and rows.data.shape[1] > MAX_SET_BITS
        return JACCARD.name if is_wide and given != TANIMOTO.name else TANIMOTO.name
    if holds_codes(rows) and not given:
        return metric if metric in CODE_METRICS else "hamming"
    if metric not in (None, *ALL_METRICS):
        raise ValueError(f"it was made for the distance {metric!r}; choose another with --metric")
    if (rows.n_bits or "codes" in rows.conventions) and metric not in CODE_METRICS:
        raise ValueError(f"it holds hashes, which --metric {metric} does not apply to")
    if metric is None and rows.data.dtype == np.uint8 and not is_sparse(rows.data):
        raise ValueError(
            "bytes may be packed codes or vectors; pass --metric hamming or --metric l2"
        )
    return metric or "l2"


def new_hasher(text: str) -> Any:
    """Make the hasher that NAME or NAME:BITS describes."""
    name, _, bits = text.partition(":")
    known = {known.lower(): known for known in dir(hashers) if known != "Hasher"}
    if name.lower() not in known or (bits and not bits.isdecimal()):
        raise ValueError(f"{text!r} is not NAME:BITS, with NAME one of {', '.join(known.values())}")
    return getattr(hashers, known[name.lower()])(int(bits or 64))


def new_index(
    rows: Rows,
    metric: str,
    n_bits: int | None = None,
    hasher: str | None = None,
    recall: float | None = None,
    store: str = "float32",
) -> Index[Any]:
    if hasher and metric in (*CODE_METRICS, "l1", JACCARD.name):
        raise ValueError(f"--hasher takes vectors under l2, cosine or ip, not {metric}")
    if recall is None:
        recall = 1 if metric in CODE_METRICS else 0.99 if metric == JACCARD.name else 0.95
    index: Index[Any]
    if metric in CODE_METRICS:
        first = Rows(rows.data[:1000], n_bits=rows.n_bits, conventions=rows.conventions)
        index = BinaryIndex(codes_of(first, n_bits)[1], metric, recall=recall)
    elif metric == JACCARD.name:
        index = bitkin.TextIndex(recall=recall)
    elif metric == "l1":
        if store != "float32":
            raise ValueError("--metric l1 keeps its rows as float32")
        index = bitkin.LSHIndex(1, recall=recall)
    elif hasher:
        index = bitkin.HashIndex(new_hasher(hasher), metric, recall=recall, store=store)
    else:
        index = index_for(rows.data, metric, recall, store)
    index.metadata[CONVENTIONS] = rows.conventions
    return index


def add_rows(index: Index[Any], rows: Rows, renumber: bool = False, replace: bool = False) -> Array:
    data = codes_of(rows, index.n_bits)[0] if isinstance(index, BinaryIndex) else rows.data
    ids: Any = None if renumber else rows.ids
    if replace and ids is None:
        raise ValueError("--replace goes by id, and the file has no column of distinct whole ids")
    return (index.upsert if replace else index.add)(data, ids, names=rows.names)


def add_files(index: Index[Any], paths: list[str], arguments: Namespace) -> None:
    for path in paths:
        rows = read_rows(path, arguments, index)
        with blaming(path):
            add_rows(index, rows, arguments.renumber, getattr(arguments, "replace", False))


def add_file_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", metavar="FILE")
    parser.add_argument(
        "--renumber", action="store_true", help="number the rows, even if the file has ids"
    )


def report_saved(index: Index[Any], path: str) -> None:
    print(f"{path}: {repr(index)[1:-1]}", file=sys.stderr)
