"""Distances under a hasher's kernel. It may be the user's function, so this runs in Python."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from bitkin import _core
from bitkin.index.results import Found
from bitkin.index.router import Scope
from bitkin.matrices import Array, Matrix, take_rows, to_library
from bitkin.storage.table import Table
from bitkin.storage.vectors import read_rows

BLOCK_PAIRS = 1 << 22

Distances: TypeAlias = Callable[[int, Array], Array]  # from the query of this number to these ids


def _distances(hasher: Any, table: Table, queries: Matrix, ids: Array) -> Array:
    rows = read_rows(table.take(ids), table.layout)
    return np.asarray(hasher.kernel_distances(to_library(queries), to_library(rows)), np.float32)


def distances_from(hasher: Any, table: Table, queries: Matrix) -> Distances:
    def distances(query: int, ids: Array) -> Array:
        return _distances(hasher, table, take_rows(queries, slice(query, query + 1)), ids).ravel()

    return distances


def select(distances: Array, ids: Array, goal: float) -> Found:
    """Each row's nearest k, or those within a radius."""
    ids = np.broadcast_to(ids, distances.shape)
    if isinstance(goal, int):
        kth = np.partition(distances, min(goal, distances.shape[1]) - 1, axis=1)[:, :goal][:, -1:]
    queries, places = np.nonzero(distances <= (kth if isinstance(goal, int) else np.float32(goal)))
    return _ordered(len(distances), queries, distances[queries, places], ids[queries, places], goal)


def _ordered(n_queries: int, queries: Array, distances: Array, ids: Array, goal: float) -> Found:
    order = np.lexsort((ids, distances, queries))
    offsets = np.searchsorted(queries[order], np.arange(n_queries + 1))
    if not isinstance(goal, int):
        return offsets, distances[order], ids[order]
    order = order[offsets[:-1, None] + np.arange(min(goal, np.diff(offsets).min()))]
    return distances[order], ids[order]


def search(hasher: Any, scope: Scope, queries: Matrix, goal: float) -> Found:
    """Exact search, a block of rows at a time."""
    _core.check_values(queries)
    n_queries, ids = queries.shape[0], scope.table.ids()
    ids = ids[scope.snapshot.locate(ids) >= 0]
    step = max(1, BLOCK_PAIRS // max(n_queries, min(scope.table.layout.dim, 4096)))
    columns = []
    for block in np.split(ids, range(step, len(ids), step)):
        found = select(_distances(hasher, scope.table, queries, block), block, goal)
        counts = found[0].shape[1] if isinstance(goal, int) else np.diff(found[0])
        columns.append((np.arange(n_queries).repeat(counts), found[-2].ravel(), found[-1].ravel()))
    numbers, distances, ids = map(np.concatenate, zip(*columns, strict=True))
    return _ordered(n_queries, numbers, distances, ids, goal)
