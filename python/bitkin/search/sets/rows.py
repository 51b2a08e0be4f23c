"""Texts and tokens, as users hold them, turned into sets with sketches."""

from collections.abc import Iterable, Iterator, Mapping, Set
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
import xxhash

from bitkin import _core
from bitkin._utils.matrices import Array, as_matrix, as_sets, is_sparse
from bitkin._utils.metrics import JACCARD
from bitkin.search.sets.settings import SetSettings
from bitkin.search.sets.unicode import Texts, prepared
from bitkin.storage.columns import Columns, concatenate, take
from bitkin.storage.layout import Layout

SET_LAYOUT = Layout(JACCARD)
SET_COLUMNS = {"members", "member_starts", "sketches", "digests"}
SKETCH_SEED = 0  # saved sketches depend on it
BATCH_BYTES, BATCH_ROWS = 1 << 23, 1 << 16  # texts are copied and shingled this much at a time


@dataclass(frozen=True)
class SetRows:
    """Sets as a segment's columns, which an index's verbs can count and slice like a matrix."""

    columns: Columns

    @classmethod
    def of(cls, starts: Array, members: Array, n_threads: int = 0) -> SetRows:
        """Each row's members are distinct."""
        sketches = _core.sketch_sets(starts, members, _core.SKETCH_BYTES, SKETCH_SEED, n_threads)
        digests = _core.set_digests(starts, members, n_threads)
        return cls(
            {"members": members, "member_starts": starts, "sketches": sketches, "digests": digests}
        )

    @property
    def nbytes(self) -> int:
        return sum(column.nbytes for column in self.columns.values())

    @property
    def shape(self) -> tuple[int, int]:
        """The width is that of float32 rows which take as much memory."""
        n_rows = len(self.columns["sketches"])
        return n_rows, self.nbytes // (4 * n_rows + 1)

    def __getitem__(self, rows: Array | slice) -> SetRows:
        chosen = np.arange(self.shape[0])[rows]
        is_whole = isinstance(rows, slice) and len(chosen) == self.shape[0]
        return self if is_whole else SetRows(take(self.columns, chosen))


def shingled(texts: Texts, settings: SetSettings, n_threads: int = 0) -> SetRows:
    sets = _core.shingle(*prepared(texts), settings.ngram, settings.unit == "char", n_threads)
    return SetRows.of(*sets, n_threads)


def set_rows(X: Any, settings: SetSettings, name: str, n_threads: int = 0) -> tuple[SetRows, bool]:
    """The sets, and whether X was one row and not a collection of them."""
    if isinstance(X, SetRows):
        return X, False
    if is_sparse(X):
        matrix = as_sets(as_matrix(X, name), name)
        return SetRows.of(matrix.starts.copy(), matrix.columns.astype(np.uint64), n_threads), False
    if (column := _arrow_texts(X, name)) is not None:
        return _joined(shingled(texts, settings, n_threads) for texts in _batches(column)), False
    if isinstance(X, bytes | Mapping) or not isinstance(X, Iterable) or hasattr(X, "columns"):
        raise TypeError(
            f"{name} must be texts or sets of tokens, not {type(X).__name__}; of a table, pass one "
            "column, and decode bytes first"
        )
    is_single = isinstance(X, str | Set)
    rows: list[Any] = [X] if is_single else list(X)
    if rows and not is_single and all(isinstance(row, Integral) for row in rows):
        rows, is_single = [rows], True
    n_texts = sum(isinstance(row, str) for row in rows)
    if n_texts < len(rows):
        return _token_sets(rows, name, n_threads), is_single
    parts = (rows[part] for part in _runs(np.fromiter(map(len, rows), np.int64, len(rows))))
    return _joined(
        shingled(Texts.of_strings(part), settings, n_threads) for part in parts
    ), is_single


def _runs(sizes: Array) -> Iterator[slice]:
    """At least one run of rows. Each has about BATCH_BYTES or BATCH_ROWS."""
    numbers = (sizes + BATCH_BYTES // BATCH_ROWS).cumsum() // BATCH_BYTES
    cuts = (np.flatnonzero(np.diff(numbers)) + 1).tolist()
    return map(slice, [0, *cuts], [*cuts, len(sizes)], strict=True)


def _joined(parts: Iterable[SetRows]) -> SetRows:
    return SetRows(concatenate([part.columns for part in parts]))


def _arrow_texts(X: Any, name: str) -> Any:
    """An Arrow, Polars or pandas column of strings as chunks of large_string, or else None."""
    is_pandas = type(X).__module__.startswith("pandas")
    if is_pandas and getattr(getattr(X, "dtype", None), "storage", None) != "pyarrow":
        return None
    if hasattr(X, "columns") or not (
        hasattr(X, "__arrow_c_array__") or hasattr(X, "__arrow_c_stream__")
    ):
        return None
    import pyarrow as pa

    column = pa.chunked_array([X] if isinstance(X, pa.Array) else X)
    kind = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
    if kind not in (pa.string(), pa.large_string(), pa.string_view()):
        return None
    if column.null_count:
        raise _not_a_row(name, column.is_null().index(True).as_py(), None)
    return column.cast(pa.large_string())


def _batches(column: Any) -> Iterator[Texts]:
    yield Texts.of_bytes([])  # a column may have no rows
    for chunk in filter(len, column.chunks):
        starts, data = Texts.of_arrow(chunk)
        yield from (Texts(starts[run.start : run.stop + 1], data) for run in _runs(np.diff(starts)))


def _not_a_row(name: str, number: int, row: Any) -> TypeError:
    return TypeError(
        f"row {number} of {name} is {row!r:.40}, which is neither a text nor a set of tokens; for "
        "a missing text, pass an empty one"
    )


def _token_sets(rows: list[Any], name: str, n_threads: int) -> SetRows:
    parts = []
    for number, row in enumerate(rows):
        row = row.as_py() if hasattr(row, "as_py") else row
        if not isinstance(row, str | bytes) and isinstance(row, Iterable):
            parts.append(_members(row, f"row {number} of {name}"))
        elif not isinstance(row, str):
            raise _not_a_row(name, number, row)
    if len(parts) < len(rows):
        raise TypeError(f"{name} mixes texts with sets of tokens, which cannot be compared")
    starts = np.cumsum([0, *map(len, parts)], dtype=np.int64)
    return SetRows.of(*_core.distinct_members(starts, np.concatenate(parts), n_threads), n_threads)


def _members(tokens: Any, place: str) -> Array:
    """A whole number is its own member, so the sets that an index returns can be given back."""
    if isinstance(tokens, np.ndarray) and tokens.ndim == 1 and tokens.dtype.kind in "iu":
        return tokens.astype(np.uint64)

    def member(token: Any) -> int:
        if isinstance(token, str | bytes):
            data = token.encode(errors="surrogatepass") if isinstance(token, str) else token
            return xxhash.xxh3_64_intdigest(data)
        if (
            isinstance(token, Integral)
            and not isinstance(token, bool)
            and -(2**63) <= int(token) < 2**64
        ):
            return int(token) % 2**64
        raise TypeError(
            f"{place} has the token {token!r:.40}, but a token is a string or a 64-bit whole "
            "number; for rows of zeros and ones, pass a sparse matrix"
        )

    return np.fromiter(map(member, tokens), np.uint64)
