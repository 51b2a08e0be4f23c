"""Opening a file, and choosing its reader."""

import gzip
import os
import re
import shutil
import stat
import tempfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from importlib import import_module
from pathlib import Path

from bitkin import _core
from bitkin.arguments import check_choice, check_count
from bitkin.io.rows import Column, Options, Rows
from bitkin.storage.atomic import PathLike

# Each format's module, which is imported only when it is needed, and its function there.
READERS = {
    "npy": "arrays.read_npy",
    "npz": "arrays.read_npz",
    "hdf5": "arrays.read_hdf5",
    **dict.fromkeys(["fvecs", "ivecs", "bvecs"], "vecs.read_vecs"),
    **dict.fromkeys(["fbin", "ibin", "u8bin", "i8bin"], "vecs.read_bin"),
    "parquet": "parquet.read_parquet",
    **dict.fromkeys(["csv", "tsv", "hex", "glove"], "tables.read_table"),
    "word2vec": "word2vec.read_word2vec",
    "svmlight": "svmlight.read_svmlight",
    "fps": "fps.read_fps",
    "faiss": "faiss.read_faiss",
}
SUFFIXES = {name: name for name in READERS} | {
    "h5": "hdf5",
    "bin": "word2vec",
    "svm": "svmlight",
    "libsvm": "svmlight",
}
SIGNATURES = {
    "npy": rb"\x93NUMPY",
    "npz": rb"PK\x03\x04",
    "hdf5": rb"\x89HDF",
    "parquet": rb"PAR1[\0-\x1f]",
    "faiss": rb"(IBxF|IBMp|IBM2|IxF2|IxFI|IxMp|IxM2)..[\0-\x01]\0",
    "fps": rb"(\xef\xbb\xbf)?#FPS1",
}
_NUMBER = rb"[-+.\deE]++"
OPENINGS = {
    "svmlight": rb"(?:[-+.\de, \t]*+(?:#[^\n]*+)?\r?\n)*+"  # comments, and rows with no pairs
    rb"[ \t]*[-+.\de,]*+[ \t]++(?:qid:\d++[ \t]++)?\d++:%s"
    rb"(?:[ \t]*+[#\r\n]|[ \t]++\d++:|$)" % _NUMBER,
    "word2vec": rb"\s*+\d++ ++\d++ *+[\r\n]++"  # unless the next line is two numbers as well
    rb"(?!%s ++%s *+(?:[\r\n]|$))[^ ]++ " % (_NUMBER, _NUMBER),
}
HEAD_BYTES = 1 << 16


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
    encoding: str = "utf-8",
    n_bits: int | None = None,
    zero_based: bool | None = None,
) -> Rows:
    """A file's vectors or codes as `.data`, and any text labels of its rows as `.names`.

    Binary arrays are mapped, not loaded. A gzipped file or a pipe is first unpacked to a temporary
    file. A file that is ambiguous, ragged or cut short raises ValueError, naming the line and any
    argument that would settle it.

    format: one of `READERS`. By default, the contents and the suffix tell.
    key: the array in an .npz or HDF5 file.
    names, labels, columns: the columns of a table that hold the names, the classes and the data, by
        heading or by position from 0. "2:" and "x0:x63" are inclusive ranges. `names=False` says
        that no column names the rows.
    header, decimal, encoding: whether a table has a header; "." or ","; its text encoding.
    n_bits: the length of hashes, which restores leading zeros that they lost.
    zero_based: whether svmlight features count from 0. By default, only if one is numbered 0.
    """
    check_choice("format", format, [None, *READERS])
    check_choice("decimal", decimal, [None, ".", ","])
    check_choice("header", header, [None, True, False])
    if n_bits is not None:
        n_bits = check_count("n_bits", n_bits, most=_core.MAX_BITS)
    name = os.fspath(path)
    try:
        with _plain_file(name) as plain:
            format = format or _format_of(name, plain)
            module, function = READERS[format].split(".")
            options = Options(
                format, key, names, labels, columns, header, decimal, encoding, n_bits, zero_based
            )
            rows: Rows = getattr(import_module(f"bitkin.io.{module}"), function)(plain, options)
            return rows
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise ValueError(f"{name}: the file is damaged or cut short: {error}") from None
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from None


@contextmanager
def _plain_file(path: str) -> Iterator[str]:
    """The path of an uncompressed regular file. A map of it outlives its name."""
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


def _format_of(name: str, plain: str) -> str:
    with open(plain, "rb") as file:
        head = file.read(HEAD_BYTES)
    for format, signature in SIGNATURES.items():
        if re.match(signature, head, re.DOTALL):
            return format
    suffix = Path(name.lower().removesuffix(".gz")).suffix[1:]
    if suffix in SUFFIXES:
        return SUFFIXES[suffix]
    for format, opening in OPENINGS.items():
        if re.match(opening, head.removeprefix(b"\xef\xbb\xbf")):
            return format
    return "csv"
