"""Exact search of sparse rows: row by row, or by column once that repays transposing them.

Postings are a cache. They are never saved, and never change a result.
"""

from dataclasses import dataclass
from weakref import WeakKeyDictionary

from bitkin import _core
from bitkin.index.results import Found
from bitkin.matrices import Csr
from bitkin.storage.segment import Segment
from bitkin.storage.table import Table

LEAST_ROWS = 256
BUILD_PASSES = 5  # transposing a segment costs about this many passes over its rows
QUERIES_PER_PASS = 5
SPEEDUP = 6  # on text, and so also the narrowest filter that postings serve


@dataclass
class Cache:
    built: _core.Postings | None = None
    n_passes: float = 0


_caches: WeakKeyDictionary[_core.Segment, Cache] = WeakKeyDictionary()


def cached_bytes(table: Table) -> int:
    caches = (_caches.get(segment.native) for segment in table.segments)
    return sum(cache.built.nbytes for cache in caches if cache and cache.built)


def forget(table: Table) -> None:
    for segment in table.segments:
        _caches.pop(segment.native, None)


def _postings(table: Table, segment: Segment, n_queries: int) -> _core.Postings | None:
    too_wide = table.layout.dim > (1 << 20) + len(segment.rows["entries"])
    if segment.n_rows < LEAST_ROWS or too_wide:
        return None
    cache = _caches.setdefault(segment.native, Cache())
    cache.n_passes += 1 + n_queries / QUERIES_PER_PASS
    if cache.built is None and cache.n_passes > BUILD_PASSES:
        try:
            cache.built = _core.Postings(table.layout.schema, segment.native)
        except MemoryError:
            cache.n_passes = 0  # reading by row needs no memory
    return cache.built


def search(
    table: Table, snapshot: _core.Snapshot, queries: Csr, goal: float, n_threads: int
) -> Found:
    if SPEEDUP * len(snapshot) < table.n_rows:
        return _core.search_exact(snapshot, queries, goal, n_threads)
    built = [_postings(table, segment, queries.shape[0]) for segment in table.segments]
    return _core.search_postings(snapshot, built, queries, goal, n_threads)
