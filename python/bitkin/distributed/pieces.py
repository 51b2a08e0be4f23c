"""Rows and queries on their way to shards: from the client, files, or a Dask array."""

import os
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import xxhash

from bitkin._utils.matrices import (
    Array,
    Csr,
    as_matrix,
    check_values,
    is_sparse,
    row_blocks,
    take_rows,
    to_library,
)
from bitkin.index import shard
from bitkin.index.base import Index
from bitkin.index.filters import Filter
from bitkin.io.reading import read

PIECE_BYTES = 1 << 28
LEAST_SPLIT = 1024  # fewer rows go to one shard


class FileRows(NamedTuple):
    path: str
    options: dict[str, Any]
    span: slice


class Survey(NamedTuple):
    n_rows: int
    ids: Array | None
    first_row: Any
    conventions: dict[str, Any]


def survey(path: str, options: dict[str, Any]) -> Survey:
    rows = read(path, **options)
    first = rows.data[:1]
    ids = None if rows.ids is None else np.array(rows.ids)
    return Survey(len(rows), ids, first if is_sparse(first) else np.array(first), rows.conventions)


def absolute(paths: Any) -> list[str]:
    return [
        os.path.abspath(p) for p in ([paths] if isinstance(paths, str | os.PathLike) else paths)
    ]


def shares(sizes: Sequence[int], n_new: int) -> list[int]:
    """How many new rows each shard takes, so that the smallest ones end up level."""
    order, counts = sorted(range(len(sizes)), key=sizes.__getitem__), [0] * len(sizes)
    if n_new < LEAST_SPLIT:
        order = order[:1]
    while (n_new + sum(sizes[n] for n in order)) // len(order) < sizes[order[-1]]:
        order.pop()
    level, spare = divmod(n_new + sum(sizes[n] for n in order), len(order))
    for place, number in enumerate(order):
        counts[number] = level + (place < spare) - sizes[number]
    return counts


def spans(counts: Sequence[int], cuts: Sequence[int]) -> Iterator[tuple[int, slice]]:
    """Each shard's consecutive rows, divided at `cuts`."""
    start = 0
    for number, count in enumerate(counts):
        edges = sorted(
            {start, start + count, *(cut for cut in cuts if start < cut < start + count)}
        )
        yield from ((number, slice(*pair)) for pair in pairwise(edges))
        start += count


def query_runs(empty: Index[Any], Q: Any, filter: Filter, most: int) -> list[tuple[Any, Filter]]:
    """Q in up to `most` runs of about one length, each with its own filter."""
    if most == 1:
        return [(Q, filter)]
    queries = shard.checked_queries(empty, Q)
    if (n_queries := queries.shape[0]) < 2:
        return [(Q, filter)]
    # These are checked here, so that an error counts the caller's rows.
    check_values(queries, "Q")
    filter.check_queries(n_queries)
    edges = np.linspace(0, n_queries, min(most, n_queries) + 1).astype(int).tolist()
    runs = [slice(*pair) for pair in pairwise(edges)]
    return [(to_library(take_rows(queries, run)), filter.for_queries(run)) for run in runs]


def loaded(source: Any) -> tuple[Any, list[str] | None]:
    """A piece's rows, and any names that its file gives them."""
    if not isinstance(source, FileRows):
        return source, None
    rows = read(source.path, **source.options)
    return rows.data[source.span], rows.names and rows.names[source.span]


def add_literal(index: Index[Any], ids: Array, names: Any, rows: Any) -> tuple[Index[Any], None]:
    """The client has checked the ids against every shard."""
    index.upsert(rows, ids, names=names)
    return index, None


def add_outside(
    index: Index[Any], label: str, ids: Array | range, names: Any, source: Any
) -> tuple[Index[Any], str]:
    rows, own_names = loaded(source)
    if isinstance(ids, range):
        ids = np.arange(ids.start, ids.stop)
    try:
        index.add(rows, ids, names=own_names if names is None else names)
    except (ValueError, TypeError) as error:
        raise type(error)(f"{label}: {error}") from None
    return index, _digest(rows, own_names)


def _digest(rows: Any, names: list[str] | None) -> str:
    digest = xxhash.xxh3_128(repr(names).encode(errors="backslashreplace"))
    if getattr(rows, "dtype", np.dtype(object)).kind in "OUST":
        digest.update(repr(list(rows)).encode())
        return digest.hexdigest()
    matrix = as_matrix(rows[:, None] if rows.ndim == 1 else rows)
    for block in row_blocks(matrix):
        part = take_rows(matrix, block)
        for array in part[:3] if isinstance(part, Csr) else [part]:
            digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()


def sample(step: int, source: Any) -> Any:
    rows = as_matrix(loaded(source)[0])
    chosen = np.random.default_rng(0).choice(
        rows.shape[0], -(-rows.shape[0] // step), replace=False
    )
    return to_library(take_rows(rows, np.sort(chosen)))


def stacked(parts: Sequence[Any]) -> Any:
    if len(parts) == 1:
        return parts[0]
    if not any(is_sparse(part) for part in parts):
        return np.concatenate(parts)
    from scipy import sparse

    return sparse.vstack([sparse.csr_matrix(part) for part in parts], "csr")
