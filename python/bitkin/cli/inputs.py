"""The options that say how to read a file, and its rows as an index takes them."""

from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from bitkin.codes import as_codes
from bitkin.index.base import Index
from bitkin.index.binary import BinaryIndex
from bitkin.io.reading import READERS, read
from bitkin.io.rows import Rows
from bitkin.matrices import as_matrix, check_values, is_sparse, row_blocks

CONVENTIONS = "file conventions"  # in an index's metadata


def add_reading_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("reading files (- is standard input)").add_argument
    add("--format", choices=READERS, metavar="NAME", help=f"one of {', '.join(READERS)}")
    add("--key", metavar="NAME", help="the array in an .npz or HDF5 file")
    add("--columns", metavar="LIST", help="a table's data, by heading or position: 2: or x0:x9,z")
    add("--names", metavar="COLUMN", help="the column that names the rows")
    add("--no-names", dest="names", action="store_const", const=False, help="no column does")
    add("--names-file", metavar="FILE", help="the names, one a line")
    add("--labels", metavar="COLUMN", help="the column of classes")
    add("--header", action=BooleanOptionalAction, help="whether a table has one")
    add("--decimal", choices=".,", metavar="MARK", help="the decimal mark: . or ,")
    add("--encoding", default="utf-8", metavar="NAME", help="of text (default: utf-8)")
    add("--bits", type=int, help="the length of hashes; restores lost leading zeros")
    add(
        "--codes",
        choices=["bits", "bytes", "binary", "signs"],
        help="how numbers make codes: zeros and ones, packed bytes, sentence-transformers' int8, "
        "or the signs of embeddings",
    )


@contextmanager
def blaming(path: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError) as error:
        raise ValueError(f"{path}: {error}") from None


def read_rows(path: str, arguments: Namespace, index: Index[Any] | None = None) -> Rows:
    """Read by the conventions of the files that are in the index."""
    conventions = {} if index is None else index.metadata.get(CONVENTIONS, {})
    rows = read(
        "/dev/stdin" if path == "-" else path,
        arguments.format,
        key=arguments.key,
        names=arguments.names,
        labels=arguments.labels,
        columns=arguments.columns and arguments.columns.split(","),
        header=arguments.header,
        decimal=arguments.decimal,
        encoding=arguments.encoding,
        n_bits=arguments.bits,
        zero_based=conventions.get("zero_based"),
    )
    if rows.data.ndim == 1 and not (rows.data.dtype.kind in "iu" and rows.data.itemsize == 8):
        rows.data = rows.data[None]
    if codes := arguments.codes or conventions.get("codes"):
        rows.conventions["codes"] = codes
    if arguments.names_file:
        with blaming(arguments.names_file):
            rows.read_names = _names_in(arguments.names_file, arguments.encoding, len(rows)).copy
    if index is not None:
        with blaming(path):
            _conform(rows, index, conventions)
    return rows


def _names_in(path: str, encoding: str, n_rows: int) -> list[str]:
    with open(path, encoding=encoding) as file:
        names = file.read().removeprefix("\ufeff").rstrip("\n").split("\n")
    if len(names) != n_rows:
        raise ValueError(f"it has {len(names):,} names, but there are {n_rows:,} rows")
    return names


def _conform(rows: Rows, index: Any, conventions: dict[str, Any]) -> None:
    if rows.n_bits and not isinstance(index, BinaryIndex):
        raise ValueError("it holds hashes, but the index holds vectors")
    if {conventions.get("hex order"), rows.conventions.get("hex order")} == {"FPS", "plain"}:
        raise ValueError(
            "FPS files order their bits unlike other hex, and only one of this file and the "
            "index's is FPS; give both in one format"
        )
    theirs, own = conventions.get("columns"), rows.conventions.get("columns")
    if theirs and own and theirs != own and len(set(own)) == len(own) and set(own) == set(theirs):
        rows.data = rows.data[:, [own.index(heading) for heading in theirs]]
    width = getattr(index, "n_features", None) or getattr(index, "n_bits", 0)
    if "zero_based" in rows.conventions and rows.data.shape[1] < width:
        rows.data.resize(len(rows), width)  # svmlight does not say how wide its rows are


def holds_codes(rows: Rows) -> bool:
    """Without being told. Bytes may as well be pixels."""
    return bool(
        rows.n_bits or "codes" in rows.conventions or rows.data.ndim == 1 or rows.data.dtype == bool
    )


def codes_of(rows: Rows, n_bits: int | None) -> tuple[Any, int]:
    """Packed codes, and their length in bits."""
    if rows.n_bits:
        return rows.data, rows.n_bits
    data, encoding = rows.data, rows.conventions.get("codes")
    if encoding is None and data.ndim == 2:
        if (
            data.dtype == bool
            or is_sparse(data)
            or (data.dtype.kind == "f" and np.isin(data[:1000], (0, 1)).all())
        ):
            encoding = "bits"
        elif data.dtype.kind == "f" or data.dtype == np.int8:
            raise ValueError(f"it holds {data.dtype} numbers; say how they make codes with --codes")
    if encoding in ("bits", "signs"):
        if encoding == "signs":
            check_values(as_matrix(data))
        blocks = (data[block] for block in row_blocks(np.broadcast_to(0, data.shape)))
        packed = [as_codes(b > 0 if encoding == "signs" else b, "bits") for b in blocks]
        return np.concatenate(packed), data.shape[1]
    if data.dtype.kind == "f":
        if (data != np.rint(data)).any():
            raise ValueError(f"--codes {encoding} needs whole numbers")
        data = data.astype(np.int64)
    codes = as_codes(data, encoding, n_bits=n_bits)
    return codes, n_bits or 8 * codes.shape[1]
