"""Exact search of sparse rows: row by row, or by column once that repays transposing them."""

from dataclasses import dataclass

from bitkin import _core
from bitkin._utils.matrices import Csr
from bitkin.search.costs import POSTINGS_SPEEDUP
from bitkin.search.results import Goal, Results
from bitkin.storage.dataset import Dataset
from bitkin.storage.segment import Segment

CACHE_KEY = "postings"
MIN_ROWS = 256
BUILD_PASSES = 5  # transposing a segment costs about this many passes over its rows
QUERIES_PER_PASS = 5


@dataclass
class CacheEntry:
    postings: _core.Postings | None = None
    nbytes: int = 0
    n_passes: float = 0


def _postings(data: Dataset, segment: Segment, n_queries: int) -> _core.Postings | None:
    if segment.n_rows < MIN_ROWS or data.layout.dim > (1 << 20) + len(segment.rows["entries"]):
        return None
    entry: CacheEntry = segment.cache.setdefault(CACHE_KEY, CacheEntry())
    entry.n_passes += 1 + n_queries / QUERIES_PER_PASS
    if entry.postings is None and entry.n_passes > BUILD_PASSES:
        try:
            entry.postings = _core.Postings(data.layout.schema, segment.native)
            entry.nbytes = entry.postings.nbytes
        except MemoryError:
            entry.n_passes = 0  # reading by row needs no memory
    return entry.postings


def search(
    data: Dataset, snapshot: _core.Snapshot, queries: Csr, goal: Goal, n_threads: int
) -> Results:
    if POSTINGS_SPEEDUP * len(snapshot) < data.n_rows:
        return goal.results(_core.search_exact(snapshot, queries, goal, n_threads))
    built = [_postings(data, segment, queries.shape[0]) for segment in data.segments]
    return goal.results(_core.search_postings(snapshot, built, queries, goal, n_threads))
