"""Exact search of codes: by scanning, or by multi-index hashing (Norouzi et al., 2012).

A segment gets multi-index tables once the time that they would have saved covers building them.
"""

import math
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from bitkin import _core
from bitkin._core import MultiIndex
from bitkin._utils.blas import reserve_blas
from bitkin._utils.matrices import Array
from bitkin.search import costs
from bitkin.search.results import Goal, Results, concatenate_results
from bitkin.search.router import Scope
from bitkin.storage.layout import Layout
from bitkin.storage.segment import Segment

CACHE_KEY = "multi_index"
MIN_ROWS = 20_000  # a smaller segment scans in about the time of a few cache misses
MAX_TABLES = 32
MAX_K = 100
RECENT_QUERIES = 64
SAMPLE_ROWS = 2048


class Shape(NamedTuple):
    n_tables: int
    key_bits: int

    @lru_cache(maxsize=1024)  # noqa: B019
    def query_nanoseconds(self, n_rows: int, n_bits: int, radius: int) -> float:
        flips, n_wider = divmod(radius + 1, self.n_tables)
        if flips + (n_wider > 0) > MultiIndex.MAX_FLIPS + 1:
            return math.inf
        probes = self.n_tables * sum(math.comb(self.key_bits, count) for count in range(flips))
        probes += n_wider * math.comb(self.key_bits, flips)
        return costs.multi_index_query(n_rows, n_bits, self.key_bits, probes)


@lru_cache(maxsize=1024)
def best_shape(n_rows: int, n_bits: int, radius: int) -> Shape:
    """The quickest to build and then to query once for every tenth row."""
    max_bits = min(n_rows.bit_length() - 1, MultiIndex.MAX_KEY_BITS)
    shapes = [
        Shape(n_tables, key_bits)
        for n_tables in range(1, min(radius + 1, n_bits, MAX_TABLES) + 1)
        for longest in [min(max_bits, n_bits // n_tables)]
        for key_bits in range(max(1, longest - 4), longest + 1)
    ]
    return min(
        shapes,
        key=lambda shape: (
            costs.multi_index_build(n_rows, n_bits, shape.n_tables)
            + n_rows / 10 * shape.query_nanoseconds(n_rows, n_bits, radius)
        ),
    )


@dataclass
class CacheEntry:
    built: tuple[Shape, MultiIndex] | None = None
    missed_savings: float = 0  # the nanoseconds that better tables would have saved so far
    recent: list[float] = field(default_factory=list)  # the k-th distances of recent queries
    guess: tuple[int, float | None] = (0, None)  # a k, and the radius to try first for it

    @property
    def nbytes(self) -> int:
        return self.built[1].nbytes if self.built else 0


def _cached(segment: Segment) -> CacheEntry:
    entry: CacheEntry = segment.cache.get(CACHE_KEY) or segment.cache.setdefault(
        CACHE_KEY, CacheEntry()
    )
    return entry


def place_bits(codes: Array, n_bits: int, shape: Shape) -> Array:
    """Where each code bit goes in the keys. Tables take turns to pick the bit that is most balanced
    and least correlated with those that they have; bits left over are folded in evenly."""
    reserve_blas()
    bits = np.unpackbits(codes, axis=1, count=n_bits).astype(np.float32)
    bits -= bits.mean(axis=0)
    variances = np.square(bits).mean(axis=0)
    bits /= np.sqrt(len(bits) * variances + 1e-9)
    worth = np.tile(variances + 1e-9, (shape.n_tables, 1))
    turns = np.arange(n_bits) % (shape.n_tables * shape.key_bits)
    chosen = []
    for turn in range(shape.n_tables * shape.key_bits):
        chosen.append(bit := worth[turn % shape.n_tables].argmax())
        worth[turn % shape.n_tables] *= np.maximum(1e-3, 1 - np.square(bits[:, bit] @ bits))
        worth[:, chosen] = -1
    variances[chosen] = -1
    order = np.concatenate([chosen, np.argsort(-variances, kind="stable")[: n_bits - len(chosen)]])
    places = np.empty(n_bits, np.uint32)
    places[order] = turns % shape.n_tables * shape.key_bits + turns // shape.n_tables
    return places


class Workload(NamedTuple):
    """A batch of queries, as the cost model sees it."""

    layout: Layout
    n_queries: int
    ones: float  # the mean number of set bits in a query

    @classmethod
    def of(cls, layout: Layout, queries: Array) -> Workload:
        sample = queries[:: len(queries) // 16 + 1]
        return cls(layout, len(queries), int.from_bytes(sample.tobytes()).bit_count() / len(sample))

    def bits(self, radius: float) -> int:
        """The Hamming radius that covers this one."""
        if weights := self.layout.metric.weights:
            radius = radius * self.ones / (1 - radius) / weights[1] if radius < 1 else math.inf
        return int(min(radius, self.layout.n_bits))

    def scan_nanoseconds(self, n_rows: int) -> float:
        n_planes = int(min(self.ones, self.layout.n_bits - self.ones))
        return costs.hamming_scan(n_rows, n_planes, self.n_queries)

    def tables(self, segment: Segment, radius: float, n_threads: int) -> MultiIndex | None:
        """The segment's tables, built now if they are due, or None if a scan is quicker."""
        if segment.n_rows < MIN_ROWS:
            return None
        size = segment.n_rows, self.layout.n_bits, self.bits(radius)
        cache, shape = _cached(segment), best_shape(*size)
        now, tables = self.scan_nanoseconds(segment.n_rows), None
        if (built := cache.built) and built[0].query_nanoseconds(*size) < now:
            now, tables = built[0].query_nanoseconds(*size), built[1]
        if now > 2 * shape.query_nanoseconds(*size):
            cache.missed_savings += self.n_queries * (now - shape.query_nanoseconds(*size))
            if cache.missed_savings > costs.multi_index_build(*size[:2], shape.n_tables):
                cache.missed_savings, cache.built = 0, None
                sample = segment.native.codes_from_planes()[:: segment.n_rows // SAMPLE_ROWS]
                try:
                    tables = MultiIndex(
                        segment.native, place_bits(sample, size[1], shape), *shape, n_threads
                    )
                except MemoryError:
                    return None  # the scan needs no memory
                cache.built = shape, tables
        return tables

    def best_guess(self, n_rows: int, kth_distances: list[float]) -> float | None:
        """The radius to try first for queries like these, if that beats scanning for them all."""
        n_rows -= n_rows % (1 << n_rows.bit_length() - 5)  # so that a growing index reuses shapes
        scan, options = self.scan_nanoseconds(n_rows), []
        for share in (0.5, 0.75, 0.95):
            radius = sorted(kth_distances)[int(share * len(kth_distances))] + 1e-6
            size = n_rows, self.layout.n_bits, self.bits(radius)
            options.append(
                (best_shape(*size).query_nanoseconds(*size) + (1 - share) * scan, radius)
            )
        return min(options)[1] if min(options)[0] < 0.7 * scan else None


def _search_from(radius: float | None, scope: Scope, queries: Array, goal: Goal) -> Results:
    """Tables find the rows within `radius`. A query that needs more is scanned."""
    data, snapshot, n_threads = scope
    if radius is not None:
        workload = Workload.of(data.layout, queries)
        tables = [workload.tables(segment, radius, n_threads) for segment in data.segments]
        if any(tables):
            arrays = _core.search_multi_index(snapshot, tables, queries, goal, radius, n_threads)
            return goal.results(arrays)
    return goal.results(_core.search_codes(snapshot, queries, goal, n_threads))


def search(scope: Scope, queries: Array, goal: Goal) -> Results:
    if len(scope.snapshot) < MIN_ROWS or len(queries) == 0 or (goal.k or 0) > MAX_K:
        return _search_from(None, scope, queries, goal)
    if goal.k is None:
        return _search_from(goal.radius, scope, queries, goal)

    data, cache = scope.data, _cached(scope.data.segments[0])
    if cache.guess[0] != goal.k:
        cache.guess, cache.recent = (goal.k, None), []
    if len(queries) > 32 * RECENT_QUERIES and cache.guess[1] is None:
        first = search(scope, queries[: 4 * RECENT_QUERIES], goal)
        rest = _search_from(cache.guess[1], scope, queries[4 * RECENT_QUERIES :], goal)
        return concatenate_results([first, rest])
    results = _search_from(cache.guess[1], scope, queries, goal)
    recent = cache.recent = cache.recent + results.distances[-RECENT_QUERIES:, -1].tolist()
    if len(recent) >= RECENT_QUERIES:
        cache.guess = goal.k, Workload.of(data.layout, queries).best_guess(data.n_rows, recent)
        cache.recent = []
    return results
