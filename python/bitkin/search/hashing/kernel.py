"""Distances under a hasher's kernel. It may be the user's function, so this runs in Python."""

from collections.abc import Callable
from typing import Any

import numpy as np

from bitkin import _core
from bitkin._utils.matrices import Array, Matrix, take_rows, to_library
from bitkin.search.results import Goal, Neighbors, RangeResult, Results, merge_ranges
from bitkin.search.router import Scope
from bitkin.storage.dataset import Dataset
from bitkin.storage.vectors import read_rows

BLOCK_PAIRS = 1 << 22

type Distances = Callable[[int, Array], Array]  # from the query of this number to these ids


def _distances(hasher: Any, data: Dataset, queries: Matrix, ids: Array) -> Array:
    rows = read_rows(data.take(ids), data.layout)
    return np.asarray(hasher.kernel_distances(to_library(queries), to_library(rows)), np.float32)


def distances_from(hasher: Any, data: Dataset, queries: Matrix) -> Distances:
    return lambda q, ids: _distances(hasher, data, take_rows(queries, slice(q, q + 1)), ids).ravel()


def _first(results: RangeResult, k: int) -> RangeResult:
    """Each query's first k, of which all have equally many."""
    width = min(k, np.diff(results.offsets).min())
    at = (results.offsets[:-1, None] + np.arange(width)).ravel()
    return RangeResult(
        np.arange(len(results.offsets)) * width, results.distances[at], results.ids[at]
    )


def search(hasher: Any, scope: Scope, queries: Matrix, goal: Goal) -> Results:
    """Exact search, a block of rows at a time."""
    _core.check_values(queries)
    n_queries, ids, parts = queries.shape[0], scope.data.ids(), []
    ids = ids[scope.snapshot.locate(ids) >= 0]
    step = max(1, BLOCK_PAIRS // max(n_queries, min(scope.data.layout.dim, 4096)))
    for block in np.split(ids, range(step, len(ids), step)):
        distances = _distances(hasher, scope.data, queries, block)
        last = min(goal.k or 0, len(block)) - 1
        limit = np.partition(distances, last)[:, last, None] if goal.k else np.float32(goal.radius)
        rows, places = np.nonzero(distances <= limit)
        part = RangeResult(
            rows.searchsorted(range(n_queries + 1)), distances[rows, places], block[places]
        )
        parts.append(_first(merge_ranges([part]), goal.k) if goal.k else part)
    merged = merge_ranges(parts)
    if goal.k is None:
        return merged
    return Neighbors(*(column.reshape(n_queries, -1) for column in _first(merged, goal.k)[1:]))
