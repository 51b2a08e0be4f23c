"""What every file or folder of records can do."""

import gzip
import io
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO, NamedTuple, cast

from bitkin._utils.matrices import Array

BATCH_BYTES, BATCH_ROWS = 1 << 22, 1 << 15


class Batch(NamedTuple):
    """Some records. Parsing them is left to `read`, which any thread may call."""

    read: Callable[[], list[Any]]  # a large_string array for each of the columns asked for
    n_bytes: int  # of the source's `n_bytes`


class Source(ABC):
    headings: list[str]  # those of the first records
    n_bytes: int | None = None  # None if that is not known before it is read

    def __init__(self, path: str) -> None:
        self.path = path

    @abstractmethod
    def batches(self, columns: list[str]) -> Iterator[Batch]:
        """The first column is the text."""

    @abstractmethod
    def copy(self, is_kept: Array, target: str) -> None:
        """Write the kept records, unchanged, to a path where nothing is yet."""


class StreamSource(Source):
    """A file, perhaps gzipped, that is records and what lies between them."""

    @abstractmethod
    def pieces(self) -> Iterator[tuple[bytes, bool]]:
        """All of its bytes, and which of the pieces are records."""

    def copy(self, is_kept: Array, target: str) -> None:
        with open(target, "xb") as file:
            is_packed = target.lower().endswith(".gz")
            out: Any = gzip.GzipFile("", "wb", 6, file, mtime=0) if is_packed else file
            with out:
                out.writelines(_kept(self.pieces(), is_kept))


def _kept(pieces: Iterable[tuple[bytes, bool]], is_kept: Array) -> Iterator[bytes]:
    verdicts = iter(is_kept.tobytes())
    for piece, is_record in pieces:
        if (verdict := next(verdicts, None) if is_record else True) is None:
            raise changed_error()
        if verdict:
            yield piece
    if next(verdicts, None) is not None:
        raise changed_error()


def changed_error() -> ValueError:
    return ValueError(
        "its records cannot be told apart as they were read; did it change meanwhile?"
    )


@contextmanager
def unpacked(path: str) -> Iterator[io.BufferedReader]:
    with open(path, "rb") as file:
        is_packed = file.peek(3).startswith(b"\x1f\x8b\x08")
        yield (
            io.BufferedReader(cast(Any, gzip.GzipFile(fileobj=cast(BinaryIO, file))))
            if is_packed
            else file
        )


def strings(values: Iterable[str | None]) -> Any:
    """An Arrow array, in which a lone surrogate is spelled out."""
    import pyarrow as pa

    encoded = [value and value.encode(errors="backslashreplace") for value in values]
    return pa.array(encoded, pa.large_string())


def in_batches(rows: Iterable[tuple[list[str | None], int]]) -> Iterator[Batch]:
    """From each record's cells, and its size in the source."""
    waiting: list[list[str | None]] = []
    n_bytes = 0

    def batch(cells: list[list[str | None]]) -> Batch:
        return Batch(lambda: list(map(strings, zip(*cells, strict=True))), n_bytes)

    for cells, size in rows:
        waiting.append(cells)
        if (n_bytes := n_bytes + size) >= BATCH_BYTES or len(waiting) >= BATCH_ROWS:
            yield batch(waiting)
            waiting, n_bytes = [], 0
    if waiting:
        yield batch(waiting)


def not_text_error(line: int, encoding: str | None) -> ValueError:
    return ValueError(
        f"it is not {encoding or 'UTF-8'} text, at or soon after line {line}. Save it as UTF-8, or "
        "name its encoding=NAME, such as cp1252 or utf-16"
    )
