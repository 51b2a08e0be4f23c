"""svmlight and LIBSVM: a label, then index:value pairs.

With each pair on a line of its own, this is a table of two columns, which Arrow parses several
times faster than scikit-learn's reader does the original. Marks that no index can equal stand
before labels and query ids.
"""

import io
import math
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NoReturn

import numpy as np
import pyarrow as pa
from pyarrow import csv as arrow_csv
from scipy import sparse

from bitkin.io import arrow
from bitkin.io.rows import Options, Rows
from bitkin.io.text import Text, shown
from bitkin.matrices import MAX_FEATURES, Array

LINE, LABEL, QUERY = -1, -2, -3
PIECE_BYTES = 1 << 21
MAX_LABEL_CELLS = 1 << 30
_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_LABELS = re.compile(rf"{_NUMBER}(?:,{_NUMBER})*", re.ASCII)
_PAIR = re.compile(rf"(\d+|qid):({_NUMBER})", re.ASCII)


def read_svmlight(path: str, options: Options) -> Rows:
    text = Text(path, options.encoding)
    text.check_last_line(text.start)
    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        parsed = pool.map(
            lambda piece: _parsed(text.buffer[piece.start : piece.stop]), _pieces(text)
        )
        parts = [part or _explain(text) for part in parsed]
    if not any(len(part[2]) for part in parts):
        raise ValueError("it has no rows")
    indices, values, lengths, labels, n_labels = map(np.concatenate, zip(*parts, strict=True))
    lowest = int(indices.min(initial=1))
    zero_based = lowest == 0 if options.zero_based is None else options.zero_based
    if lowest == 0 and not zero_based:
        raise ValueError("it has a feature numbered 0, but its features were to count from 1")
    indices -= not zero_based
    shape = len(lengths), int(indices.max(initial=0)) + 1
    matrix = sparse.csr_matrix((values, indices, np.concatenate([[0], lengths.cumsum()])), shape)
    if not matrix.has_canonical_format:
        matrix.sort_indices()
        if not sparse.csr_matrix(
            (matrix.data, matrix.indices, matrix.indptr), shape
        ).has_canonical_format:
            _explain(text)
    return Rows(matrix, labels=_labels(labels, n_labels), conventions={"zero_based": zero_based})


def _pieces(text: Text) -> Iterator[slice]:
    at = text.start
    while at < len(text.buffer):
        end = text.buffer.find(b"\n", at + PIECE_BYTES) + 1 or len(text.buffer)
        yield slice(at, end)
        at = end


def _parsed(piece: bytes) -> tuple[Array, ...] | None:
    """Indices, values, each row's number of them, labels, and each row's number of those."""
    if b"#" in piece:
        piece = re.sub(rb"#[^\r\n]*+", b"", piece)
    if b"\r" in piece:
        piece = piece.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    if not piece.endswith(b"\n"):
        piece += b"\n"
    rows = io.BytesIO(piece).readlines()  # several times as fast as split
    for at, row in enumerate(rows):
        if row[:1].isspace() and b":" not in b"".join(row.split(None, 1)[:1]):
            rows[at] = row.lstrip() or b"\n"  # indented, rather than without labels
    marked, n_marks = (b"%d:" % LINE).join([b"", *rows, b""]), len(rows) + 1
    for token, mark in ((b",", b"\n%d:" % LABEL), (b"qid:", b"%d:" % QUERY)):
        if token[:1] in piece:
            n_marks, marked = n_marks + piece.count(token), marked.replace(token, mark)
    characters = np.frombuffer(marked, np.uint8)
    lines = characters - (characters == ord(" ")).view(np.uint8) * np.uint8(ord(" ") - ord("\n"))
    if b"\t" in piece:
        lines[lines == ord("\t")] = ord("\n")
    try:
        table = arrow_csv.read_csv(
            pa.BufferReader(pa.py_buffer(lines)),
            arrow_csv.ReadOptions(
                column_names=["index", "value"], use_threads=False, block_size=4 * PIECE_BYTES
            ),
            arrow_csv.ParseOptions(delimiter=":", quote_char=False),
            arrow_csv.ConvertOptions(
                column_types={"index": pa.int32(), "value": pa.float64()}, null_values=[""]
            ),
        )
    except pa.ArrowInvalid:
        return None
    if table["index"].null_count:
        return None
    keys = np.concatenate([arrow.values_of(chunk, np.int32) for chunk in table["index"].chunks])
    batches = table.select(["value"]).to_batches()
    numbers = np.concatenate([np.asarray(b.to_tensor(null_to_nan=True))[:, 0] for b in batches])
    is_pair, marks = keys >= 0, np.flatnonzero(keys < 0)
    kinds, marked_values = keys[marks], numbers[marks]
    values = numbers[is_pair]
    firsts = np.flatnonzero(kinds == LINE)
    # A further label follows a label; anywhere else, its comma was a decimal mark.
    misplaced = (kinds[1:] == LABEL) & (np.diff(marks) > 1)
    if len(marks) != n_marks or misplaced.any() or not np.isfinite(values).all():
        return None
    is_label = (kinds != QUERY) & ~np.isnan(marked_values)
    lengths = np.diff(marks[firsts] - firsts, append=len(values))
    n_labels = np.add.reduceat(is_label, firsts, dtype=np.int64)
    filled = lengths + n_labels > 0
    if keys.max() >= MAX_FEATURES:
        return None
    return keys[is_pair], values, lengths[filled], marked_values[is_label], n_labels[filled]


def _labels(labels: Array, counts: Array) -> Array | None:
    if (counts == 1).all():
        return labels
    if not len(labels) or (labels < 0).any() or (labels % 1).any():
        return None
    if len(counts) * labels.max() > MAX_LABEL_CELLS:
        return None
    matrix = np.zeros((len(counts), int(labels.max()) + 1), np.uint8)
    matrix[np.arange(len(counts)).repeat(counts), labels.astype(np.int64)] = 1
    return matrix


def _explain(text: Text) -> NoReturn:
    for number, _, line in text.lines():
        tokens, seen = line.partition("#")[0].split(), set()
        if tokens and _LABELS.fullmatch(tokens[0]):
            del tokens[0]
        elif tokens and line[0] not in " 	":
            raise ValueError(f"line {number} starts with {shown(tokens[0])}, which is not a label")
        for token in tokens:
            pair = _PAIR.fullmatch(token)
            if (
                not pair
                or math.isinf(float(pair[2]))
                or float(pair[1].strip("qid") or 0) >= MAX_FEATURES
            ):
                raise ValueError(
                    f"line {number} has {shown(token)}, which is not a usable index:value pair"
                )
            if (index := pair[1].lstrip("0")) in seen:
                raise ValueError(f"line {number} gives feature {pair[1]} twice")
            seen.add(index)
    raise ValueError("it is not in svmlight format")
