"""Searching and joining segments of sets.

A segment gets tables of bands once the scans that they would have saved cover building them.
"""

from dataclasses import dataclass

import numpy as np

from bitkin import _core
from bitkin._utils.checks import check_radius
from bitkin._utils.matrices import Array
from bitkin.search.joins.space import FilteredSpace, Space
from bitkin.search.results import Goal, RangeResult, Results, gather_results, with_ties_included
from bitkin.search.router import Scope
from bitkin.search.sets.rows import SET_LAYOUT, SetRows
from bitkin.search.sets.settings import banding, max_similarities
from bitkin.storage.dataset import Dataset
from bitkin.storage.segment import Segment

CACHE_KEY = "bands"
MIN_ROWS = 512  # a smaller segment scans in about the time of a look-up
SCANS_PER_BAND = 4  # building one band's table takes as long as so many scans


@dataclass
class CacheEntry:
    built: tuple[tuple[int, int], _core.BandTables] | None = None
    n_scans: int = 0  # since the last build

    @property
    def nbytes(self) -> int:
        return self.built[1].nbytes if self.built else 0


def _tables(
    segment: Segment, bands: tuple[int, int], n_queries: int, n_threads: int
) -> _core.BandTables | None:
    if not bands[1] or segment.n_rows < MIN_ROWS:
        return None
    cache: CacheEntry = segment.cache.setdefault(CACHE_KEY, CacheEntry())
    if (built := cache.built) and built[0] == bands:
        return built[1]
    cache.n_scans += n_queries
    if cache.n_scans < SCANS_PER_BAND * bands[1]:
        return None
    cache.n_scans, cache.built = 0, None
    cache.built = built = bands, _core.BandTables(segment.native, bands, n_threads)
    return built[1]


def _search(
    scope: Scope, queries: Segment, rows: Array, goal: Goal, recall: float, n_to_come: int
) -> Results:
    """The queries are these rows of a segment."""
    data, snapshot, n_threads = scope
    goal = goal._replace(radius=with_ties_included(goal.radius))
    bands = banding(1 - goal.radius, recall)
    tables = [_tables(segment, bands, n_to_come, n_threads) for segment in data.segments]
    settings = goal, bands, max_similarities(recall), n_threads
    return goal.results(_core.search_sets(snapshot, tables, queries.native, rows, *settings))


def search(scope: Scope, queries: SetRows, goal: Goal, recall: float) -> Results:
    check_radius(goal.radius)
    rows = np.arange(queries.shape[0])
    if not (len(rows) and len(scope.snapshot)):
        return goal.no_results(len(rows), len(scope.snapshot))
    segment = Segment.of(SET_LAYOUT, queries.columns | {"ids": rows}, {})
    return _search(scope, segment, rows, goal, recall, len(rows))


def set_space(
    data: Dataset, order: Array | None, radius: float, recall: float, n_threads: int
) -> Space:
    """The stored sets are the queries, and are never copied."""
    ids, goal = data.ids() if order is None else order, Goal(radius=check_radius(radius))
    keys, is_empty = np.empty((len(ids), 16), np.uint8), np.empty(len(ids), bool)
    for _, segment, places, rows in data.locate(ids):
        keys[places] = segment.rows["digests"][rows]
        is_empty[places] = (np.diff(segment.rows["member_starts"]) == 0)[rows]

    def search_stored(queries: Array, allowed: Array) -> RangeResult:
        scope = Scope(data, data.snapshot.restrict(allowed), n_threads)
        found = list(data.locate(queries)) if len(allowed) else []
        parts = [_search(scope, s, rows, goal, recall, len(ids)) for _, s, _, rows in found]
        if len(parts) > 1:
            parts = [gather_results([places for _, _, places, _ in found], parts)]
        return RangeResult(*(parts[0] if parts else goal.no_results(len(queries), 0)))

    return FilteredSpace(ids, keys, is_empty, search_stored)
