"""Exact search of codes: by scanning, or by multi-index tables once they repay their building.

Tables are a cache. They are never saved, and never change a result.
"""

import math
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from bitkin import _core
from bitkin._core import MultiIndex
from bitkin.blas import reserve_blas
from bitkin.index.results import Found, join_results
from bitkin.matrices import Array
from bitkin.storage.layout import Layout
from bitkin.storage.segment import Segment
from bitkin.storage.table import Table

LEAST_ROWS = 20_000  # a smaller segment scans in about the time of a few cache misses
MOST_TABLES = 32
MOST_K = 100
SKEW = 3  # real codes crowd their buckets about this much more than random ones
LONE_SCAN = 4  # a lone scan waits on memory, and takes this many times a batch's time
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
        slots = probes * SKEW * n_rows / 2**self.key_bits
        return 200 + n_bits + MultiIndex.probe_nanoseconds(probes, slots)

    def build_nanoseconds(self, n_rows: int, n_bits: int) -> float:
        return 1e7 + n_rows * (0.7 * n_bits + 15 * self.n_tables)


@lru_cache(maxsize=1024)
def best_shape(n_rows: int, n_bits: int, radius: int) -> Shape:
    """The quickest to build and then to query once for every tenth row."""
    most_bits = min(n_rows.bit_length() - 1, MultiIndex.MAX_KEY_BITS)
    shapes = [
        Shape(n_tables, key_bits)
        for n_tables in range(1, min(radius + 1, n_bits, MOST_TABLES) + 1)
        for longest in [min(most_bits, n_bits // n_tables)]
        for key_bits in range(max(1, longest - 4), longest + 1)
    ]
    return min(
        shapes,
        key=lambda shape: (
            shape.build_nanoseconds(n_rows, n_bits)
            + n_rows / 10 * shape.query_nanoseconds(n_rows, n_bits, radius)
        ),
    )


@dataclass
class Cache:
    """For one segment. Threads may race on it; at worst they build twice."""

    built: tuple[Shape, MultiIndex] | None = None
    forgone: float = 0  # nanoseconds that better tables would have saved so far
    recent: list[float] = field(default_factory=list)  # k-th distances of top-k queries
    guess: tuple[int, float | None] = (0, None)  # a k, and how far its queries should look


_caches: WeakKeyDictionary[_core.Segment, Cache] = WeakKeyDictionary()


def cached_bytes(table: Table) -> int:
    caches = (_caches.get(segment.native) for segment in table.segments)
    return sum(cache.built[1].nbytes for cache in caches if cache and cache.built)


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


class Demand(NamedTuple):
    """What some queries ask of the segments."""

    layout: Layout
    n_queries: int
    ones: float  # in a typical query

    @classmethod
    def of(cls, layout: Layout, queries: Array) -> "Demand":
        sample = queries[:: len(queries) // 16 + 1]
        return cls(layout, len(queries), int.from_bytes(sample.tobytes()).bit_count() / len(sample))

    def bits(self, radius: float) -> int:
        """The Hamming radius that covers this one."""
        if self.layout.metric == "tanimoto":
            radius = radius * self.ones / (1 - radius) if radius < 1 else math.inf
        return int(min(radius, self.layout.n_bits))

    def scan_nanoseconds(self, n_rows: int) -> float:
        n_planes = int(min(self.ones, self.layout.n_bits - self.ones))
        return _core.scan_nanoseconds(n_rows, n_planes) * (LONE_SCAN if self.n_queries < 8 else 1)

    def tables(self, segment: Segment, radius: float, n_threads: int) -> MultiIndex | None:
        """Tables are built once the time that they would have saved covers their building."""
        if segment.n_rows < LEAST_ROWS:
            return None
        size = segment.n_rows, self.layout.n_bits, self.bits(radius)
        cache, shape = _caches.setdefault(segment.native, Cache()), best_shape(*size)
        now, tables = self.scan_nanoseconds(segment.n_rows), None
        if (built := cache.built) and built[0].query_nanoseconds(*size) < now:
            now, tables = built[0].query_nanoseconds(*size), built[1]
        if now > 2 * shape.query_nanoseconds(*size):
            cache.forgone += self.n_queries * (now - shape.query_nanoseconds(*size))
            if cache.forgone > shape.build_nanoseconds(*size[:2]):
                cache.forgone, cache.built = 0, None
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


def search(
    table: Table, snapshot: _core.Snapshot, queries: Array, goal: float, n_threads: int
) -> Found:
    if len(snapshot) < LEAST_ROWS or len(queries) == 0 or (type(goal) is int and goal > MOST_K):
        return _core.search_codes(snapshot, queries, goal, n_threads)
    if not isinstance(goal, int):
        return _search_near(table, snapshot, queries, goal, goal, n_threads)

    cache = _caches.setdefault(table.segments[0].native, Cache())
    if cache.guess[0] != goal:
        cache.guess, cache.recent = (goal, None), []
    if len(queries) > 32 * RECENT_QUERIES and cache.guess[1] is None:
        first = search(table, snapshot, queries[: 4 * RECENT_QUERIES], goal, n_threads)
        rest = _search_near(
            table, snapshot, queries[4 * RECENT_QUERIES :], goal, cache.guess[1], n_threads
        )
        return join_results([first, rest])
    found = _search_near(table, snapshot, queries, goal, cache.guess[1], n_threads)
    recent = cache.recent = cache.recent + found[0][-RECENT_QUERIES:, -1].tolist()
    if len(recent) >= RECENT_QUERIES:
        cache.guess = goal, Demand.of(table.layout, queries).best_guess(table.n_rows, recent)
        cache.recent = []
    return found


def _search_near(
    table: Table,
    snapshot: _core.Snapshot,
    queries: Array,
    goal: float,
    reach: float | None,
    n_threads: int,
) -> Found:
    if reach is not None:
        demand = Demand.of(table.layout, queries)
        tables = [demand.tables(segment, reach, n_threads) for segment in table.segments]
        if any(tables):
            return _core.search_multi_index(snapshot, tables, queries, goal, reach, n_threads)
    return _core.search_codes(snapshot, queries, goal, n_threads)
