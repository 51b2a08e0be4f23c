"""Dividing rows among shards and queries among replicas, and reading the rows' sources."""

import os
from collections.abc import Iterator, Sequence
from itertools import chain, pairwise
from typing import Any, NamedTuple

import numpy as np
import xxhash

from bitkin._utils.matrices import (
    Array,
    Csr,
    as_matrix,
    is_sparse,
    row_blocks,
    take_rows,
    to_library,
)
from bitkin.index import shard
from bitkin.index.base import Index
from bitkin.index.filters import Filter
from bitkin.io.reading import read

MAX_MESSAGE_BYTES = 1 << 28  # a shard's new rows travel in parts of at most this size
MIN_SPLIT_ROWS = 1024  # an add of fewer rows goes whole to the smallest shard


class FileRows(NamedTuple):
    """A range of a file's rows, which a worker reads for itself."""

    path: str
    options: dict[str, Any]
    span: slice


class FileSummary(NamedTuple):
    """What the client must know of a file to check its rows and divide them."""

    n_rows: int
    ids: Array | None
    first_row: Any
    conventions: dict[str, Any]


def summarize_file(path: str, options: dict[str, Any]) -> FileSummary:
    rows = read(path, **options)
    first = rows.data[:1]
    ids = None if rows.ids is None else np.array(rows.ids)
    return FileSummary(
        len(rows), ids, first if is_sparse(first) else np.array(first), rows.conventions
    )


def absolute_paths(paths: Any) -> list[str]:
    return [
        os.path.abspath(p) for p in ([paths] if isinstance(paths, str | os.PathLike) else paths)
    ]


def rows_per_shard(sizes: Sequence[int], n_new: int) -> list[int]:
    """How many new rows each shard takes, so that the smallest ones end up level."""
    order, counts = sorted(range(len(sizes)), key=sizes.__getitem__), [0] * len(sizes)
    if n_new < MIN_SPLIT_ROWS:
        order = order[:1]
    while (n_new + sum(sizes[n] for n in order)) // len(order) < sizes[order[-1]]:
        order.pop()
    level, spare = divmod(n_new + sum(sizes[n] for n in order), len(order))
    for rank, number in enumerate(order):
        counts[number] = level + (rank < spare) - sizes[number]
    return counts


def spans(counts: Sequence[int], cuts: Sequence[int]) -> Iterator[tuple[int, slice]]:
    """Give each shard its count of consecutive rows, as (shard, slice) pairs that end at `cuts`."""
    start = 0
    for number, count in enumerate(counts):
        edges = sorted(
            {start, start + count, *(cut for cut in cuts if start < cut < start + count)}
        )
        yield from ((number, slice(*pair)) for pair in pairwise(edges))
        start += count


def query_runs(
    empty: Index[Any], Q: Any, filter: Filter, max_runs: int
) -> list[tuple[Any, Filter]]:
    """Q in up to `max_runs` runs of about equal length, each with its part of the filter."""
    if max_runs == 1:
        return [(Q, filter)]
    queries = shard.checked_queries(empty, Q)
    if (n_queries := queries.shape[0]) < 2:
        return [(Q, filter)]
    # The queries are checked before they are divided, so that an error names the caller's row.
    shard.check_values(empty, queries)
    filter.check_queries(n_queries)
    edges = np.linspace(0, n_queries, min(max_runs, n_queries) + 1).astype(int).tolist()
    runs = [slice(*pair) for pair in pairwise(edges)]
    return [(to_library(take_rows(queries, run)), filter.for_queries(run)) for run in runs]


def read_source(source: Any) -> tuple[Any, list[str] | None]:
    """The rows of an array or of `FileRows`, and any names that the file gives them."""
    if not isinstance(source, FileRows):
        return source, None
    rows = read(source.path, **source.options)
    return rows.data[source.span], rows.names and rows.names[source.span]


def digest(rows: Any, names: list[str] | None) -> str:
    """A checksum, by which a rebuild notices that the rows' source has changed."""
    checksum = xxhash.xxh3_128(repr(names).encode(errors="backslashreplace"))
    if getattr(rows, "dtype", np.dtype(object)).kind in "OUST":
        checksum.update(repr(list(rows)).encode())
        return checksum.hexdigest()
    matrix = as_matrix(rows[:, None] if rows.ndim == 1 else rows)
    for block in row_blocks(matrix):
        part = take_rows(matrix, block)
        for array in part[:3] if isinstance(part, Csr) else [part]:
            checksum.update(np.ascontiguousarray(array).data)
    return checksum.hexdigest()


def sample(step: int, source: Any) -> Any:
    """One row in `step`, chosen at random and kept in order."""
    rows = read_source(source)[0]
    rows = rows if isinstance(rows, np.ndarray) else as_matrix(rows)  # 1-D integers may be codes
    chosen = np.random.default_rng(0).choice(
        rows.shape[0], -(-rows.shape[0] // step), replace=False
    )
    return to_library(take_rows(rows, np.sort(chosen)))


def stacked(parts: Sequence[Any]) -> Any:
    if len(parts) == 1:
        return parts[0]
    if isinstance(parts[0], list):
        return list(chain(*parts))
    if not any(is_sparse(part) for part in parts):
        return np.concatenate(parts)
    from scipy import sparse

    return sparse.vstack([sparse.csr_matrix(part) for part in parts], "csr")
