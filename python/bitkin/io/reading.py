"""Opening a file, and choosing its reader."""

import gzip
import math
import os
import shutil
import stat
import tempfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from importlib import import_module
from typing import Any

from bitkin import _core
from bitkin._utils.checks import check_choice, check_count
from bitkin.file.atomic import PathLike
from bitkin.io.formats import READERS, format_of
from bitkin.io.rows import Column, Options, Rows, make_codes

BYTE_TYPES = ("float16", "float32", "float64", "int8", "uint8")


def read(
    path: PathLike,
    format: str | None = None,
    *,
    key: str | None = None,
    names: Column | bool | None = None,
    labels: Column | None = None,
    columns: Column | Sequence[Column] | None = None,
    header: bool | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    n_bits: int | None = None,
    dtype: str | None = None,
    zero_based: bool | None = None,
) -> Rows:
    """Read a file's vectors or binary codes, with any names, ids and labels of its rows.

    Binary arrays are memory-mapped, not loaded. A gzipped file or a pipe is first unpacked to a
    temporary file. An argument that the file's format has no use for is an error.

    Parameters
    ----------
    path : str or path-like
        A file, or a folder of Parquet files.
    format : str, optional
        One of "npy", "npz", "hdf5", "safetensors", "mat", "fvecs", "ivecs", "bvecs", "fbin",
        "ibin", "u8bin", "i8bin", "groundtruth", "parquet", "arrow", "json", "csv", "tsv", "hex",
        "glove", "word2vec", "svmlight", "fps" and "faiss". By default, the contents and the suffix
        decide.
    key : str, optional
        The array to read from a file of several, or the member of a JSON object.
    names : str, int or False, optional
        The column that names the rows, by heading or by position from 0; in a file of several
        arrays, the array that does. False reads no names. By default, the headings decide.
    labels : str or int, optional
        The column or array of classes, given as `names` is.
    columns : str, int or list of them, optional
        The columns that hold the data. "2:" and "x0:x63" are inclusive ranges. By default, the
        headings and types decide.
    header : bool, optional
        Whether a text table has a header. By default, its first lines decide.
    decimal : {".", ","}, optional
        The decimal mark. By default, the numbers decide.
    encoding : str, optional
        The text encoding, by default UTF-8.
    n_bits : int, optional
        Says that the rows are codes of this length, and restores leading zeros that they lost.
    dtype : {"float16", "float32", "float64", "int8", "uint8"}, optional
        The type of the numbers in a column of raw bytes.
    zero_based : bool, optional
        Whether svmlight features count from 0. By default, only if one is numbered 0.

    Returns
    -------
    Rows
        With `data`, `names`, `ids`, `labels`, `n_bits`, `metric` and `distances`.

    Raises
    ------
    ValueError
        If the file is ambiguous, ragged or cut short. The message names the line, and any argument
        that would settle it.

    Examples
    --------
    >>> import bitkin, pathlib
    >>> _ = pathlib.Path("words.csv").write_text("word,x0,x1\\ncat,0.5,1.5\\ndog,2.5,3.5\\n")
    >>> rows = bitkin.read("words.csv")
    >>> rows.data.tolist(), rows.names
    ([[0.5, 1.5], [2.5, 3.5]], ['cat', 'dog'])
    >>> bitkin.VectorIndex().add(rows.data, names=rows.names)
    array([0, 1])
    """
    options = Options(
        format, key, names, labels, columns, header, decimal, encoding, n_bits, dtype, zero_based
    )
    return read_file(path, options)


def read_file(path: PathLike, options: Options, **defaults: Any) -> Rows:
    """Like `read`. The `defaults` are options for those formats that take them."""
    check_choice("format", options.format, [None, *READERS])
    check_choice("decimal", options.decimal, [None, ".", ","])
    check_choice("header", options.header, [None, True, False])
    check_choice("dtype", options.dtype, [None, *BYTE_TYPES])
    if options.names is True:
        raise ValueError("names= takes a column, or False")
    if options.n_bits is not None:
        options = replace(
            options, n_bits=check_count("n_bits", options.n_bits, max_value=_core.MAX_BITS)
        )
    name = os.fspath(path)
    try:
        with _plain_file(name) as plain:
            options = _for_format(options.format or format_of(name, plain), options, defaults)
            module, function = READERS[str(options.format)].function.split(".")
            rows: Rows = getattr(import_module(f"bitkin.io.{module}"), function)(plain, options)
        if options.names is False:
            rows.read_names = None
        if rows.data.ndim > 2 and max(rows.data.shape[1:]) == math.prod(rows.data.shape[1:]):
            rows.data = rows.data.reshape(len(rows), max(rows.data.shape[1:]))
        if options.n_bits:
            make_codes(rows, options.n_bits)
        return rows
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise ValueError(f"{name}: the file is damaged or cut short: {error}") from None
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from None


def _for_format(format: str, options: Options, defaults: dict[str, Any]) -> Options:
    taken = ("format", "n_bits", *READERS[format].options)
    for option, value in vars(options).items():
        if value is not None and option not in taken and (option, value) != ("names", False):
            raise ValueError(f"{option}={value} does not apply to the format {format}")
    unset = {o: v for o, v in defaults.items() if o in taken and getattr(options, o) is None}
    return replace(options, format=format, **unset)


@contextmanager
def _plain_file(path: str) -> Iterator[str]:
    """Yield the path of a folder or of an uncompressed regular file.

    A temporary copy is deleted on exit, but a memory map of it stays valid.
    """
    if os.path.isdir(path):
        yield path
        return
    with ExitStack() as stack:
        file = stack.enter_context(open(path, "rb"))
        packed = file.peek(3).startswith(b"\x1f\x8b\x08")
        if packed or not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
            copy = stack.enter_context(tempfile.NamedTemporaryFile(prefix="bitkin-"))
            shutil.copyfileobj(gzip.GzipFile(fileobj=file) if packed else file, copy, 1 << 20)
            copy.flush()
            path = copy.name
        if os.path.getsize(path) == 0:
            raise ValueError("the file is empty")
        yield path
