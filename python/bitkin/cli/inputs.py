"""The options that say how to read a file, and its rows as an index takes them."""

import gzip
import zlib
from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from bitkin._utils.matrices import as_matrix, check_values, is_sparse, row_blocks
from bitkin.codes.convert import are_bits, as_codes
from bitkin.index.base import Index
from bitkin.index.binary import BinaryIndex
from bitkin.io.formats import READERS
from bitkin.io.names import read_names
from bitkin.io.reading import BYTE_TYPES, read_file
from bitkin.io.rows import Options, Rows

CONVENTIONS = "file conventions"  # the key in an index's metadata
READING = "format key columns names names_file labels header decimal encoding bits dtype codes"


def add_reading_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("reading files (- is standard input)").add_argument
    add("--format", choices=READERS, metavar="NAME", help=f"one of {', '.join(READERS)}")
    add("--key", metavar="NAME", help="the array in a file of several")
    add("--columns", metavar="LIST", help="a table's data, by heading or position: 2: or x0:x9,z")
    add("--names", metavar="COLUMN", help="the column or array that names the rows")
    add("--no-names", dest="names", action="store_const", const=False, help="no column does")
    add("--names-file", metavar="FILE", help="the names: one a line, or a column of a table")
    add("--labels", metavar="COLUMN", help="the column or array of classes")
    add("--header", action=BooleanOptionalAction, help="whether a table has one")
    add("--decimal", choices=".,", metavar="MARK", help="the decimal mark: . or ,")
    add("--encoding", metavar="NAME", help="of text (default: utf-8)")
    add("--bits", type=int, help="the length of hashes; restores lost leading zeros")
    add("--dtype", choices=BYTE_TYPES, help="of the numbers in a column of raw bytes")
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
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise ValueError(f"{path}: the file is damaged or cut short: {error}") from None
    except (ValueError, TypeError) as error:
        raise ValueError(f"{path}: {error}") from None


def check_nothing_to_read(arguments: Namespace) -> None:
    for option in READING.split():
        if getattr(arguments, option) is not None:
            raise ValueError(f"--{option.replace('_', '-')} is for a data file, and none is read")


def read_rows(
    path: str, arguments: Namespace, index: Index[Any] | None = None, other_columns: bool = False
) -> Rows:
    """Read a file by the conventions of the files that are already in the index."""
    conventions = {} if index is None else index.metadata.get(CONVENTIONS, {})
    options = Options(
        arguments.format,
        arguments.key,
        arguments.names,
        arguments.labels,
        arguments.columns and arguments.columns.split(","),
        arguments.header,
        arguments.decimal,
        arguments.encoding,
        None if arguments.codes else arguments.bits,
        arguments.dtype,
    )
    if arguments.names_file:
        if len(getattr(arguments, "files", ())) > 1 or arguments.names is False:
            raise ValueError("--names-file names the rows of one file, and excludes --no-names")
        options = replace(options, names=None, encoding=None)
    source = "/dev/stdin" if path == "-" else path
    defaults = {"zero_based": conventions.get("zero_based"), "encoding": arguments.encoding}
    rows = read_file(source, options, other_columns=other_columns, **defaults)
    if arguments.codes and rows.n_bits:
        raise ValueError(f"{path} holds hashes already, so --codes does not apply")
    if rows.data.ndim == 1 and not (rows.data.dtype.kind in "iu" and rows.data.itemsize == 8):
        rows.data = rows.data[None]
    if codes := arguments.codes or conventions.get("codes"):
        rows.conventions["codes"] = codes
    if arguments.names_file:
        with blaming(arguments.names_file):
            names = read_names(arguments.names_file, len(rows), arguments.names, arguments.encoding)
        rows.read_names = names.copy
    if index is not None:
        with blaming(path):
            _conform(rows, index, conventions)
    return rows


def _conform(rows: Rows, index: Any, conventions: dict[str, Any]) -> None:
    if (rows.n_bits or "codes" in rows.conventions) and not isinstance(index, BinaryIndex):
        raise ValueError("it holds hashes, but the index holds vectors")
    if {conventions.get("hex order"), rows.conventions.get("hex order")} == {"FPS", "plain"}:
        raise ValueError(
            "FPS files order their bits unlike other hex, and only one of this file and the "
            "index's is FPS; give both in one format"
        )
    theirs, own = conventions.get("fingerprint type"), rows.conventions.get("fingerprint type")
    if theirs and own and theirs != own:
        raise ValueError(f"its fingerprints are of type {own!r}, but the index's are {theirs!r}")
    if rows.conventions.get("hex order") == "plain" and rows.n_bits != index.n_bits:
        _match_length(rows, index.n_bits)
    theirs, own = conventions.get("columns"), rows.conventions.get("columns")
    if theirs and own and theirs != own and len(set(own)) == len(own) and set(own) == set(theirs):
        rows.data = rows.data[:, [own.index(heading) for heading in theirs]]
    width = getattr(index, "n_features", None) or getattr(index, "n_bits", 0)
    if "zero_based" in rows.conventions and rows.data.shape[1] < width:
        rows.data.resize(len(rows), width)  # svmlight does not say how wide its rows are


def _match_length(rows: Rows, n_bits: int) -> None:
    """Give codes the index's length, which hex shows only to the next whole digit or byte."""
    if rows.n_bits not in (n_bits + -n_bits % 4, n_bits + -n_bits % 8):
        raise ValueError(
            f"its hashes have {rows.n_bits} bits, but the index's have {n_bits}; if leading zeros "
            f"were lost, pass --bits {n_bits}"
        )
    digits = [code.tobytes().hex()[: rows.n_bits // 4] for code in rows.data]
    rows.data, rows.n_bits = as_codes(digits, "hex", n_bits=n_bits), n_bits


def holds_codes(rows: Rows) -> bool:
    """Whether the rows are known to be codes. Plain bytes are not, since they may be pixels."""
    return bool(
        rows.n_bits or "codes" in rows.conventions or rows.data.ndim == 1 or rows.data.dtype == bool
    )


def codes_of(rows: Rows, n_bits: int | None) -> tuple[Any, int]:
    """Packed codes, and their length in bits."""
    if rows.n_bits:
        return rows.data, rows.n_bits
    data, encoding = rows.data, rows.conventions.get("codes")
    if encoding is None and data.ndim == 2:
        unpacked = data.dtype.kind == "f" or n_bits == data.shape[1] or (not n_bits and data.max())
        if is_sparse(data) or (unpacked and are_bits(data)):
            encoding = "bits"
        elif data.dtype.kind == "f" or data.dtype == np.int8:
            raise ValueError(f"it holds {data.dtype} numbers; say how they make codes with --codes")
    if encoding in ("bits", "signs"):
        if encoding == "signs":
            check_values(as_matrix(data))
        blocks = (data[block] for block in row_blocks(np.broadcast_to(0, data.shape)))
        packed = [
            as_codes(b > 0 if encoding == "signs" else b, "bits", n_bits=n_bits) for b in blocks
        ]
        return np.concatenate(packed), data.shape[1]
    if data.dtype.kind == "f":
        if (data != np.rint(data)).any():
            raise ValueError(f"--codes {encoding} needs whole numbers")
        data = data.astype(np.int64)
    codes = as_codes(data, encoding, n_bits=n_bits)
    return codes, n_bits or 8 * codes.shape[1]


def queries_of(rows: Rows, index: Any) -> Any:
    """Checked queries. An index of codes takes codes, or the floats that its codes are signs of."""
    data = rows.data
    as_floats = data.dtype.kind == "f" and rows.conventions.get("codes") in (None, "signs")
    if isinstance(index, BinaryIndex) and not (as_floats and not are_bits(data)):
        return codes_of(rows, index.n_bits)[0]
    check_values(as_matrix(data, "the queries"), "it")
    return data
