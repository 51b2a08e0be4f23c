"""One field's values for a segment's rows, and the rows that a condition matches.

A row holds its value's rank among the distinct values. Any comparison is then one of small
integers, and is as exact as Python's own.
"""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Mapping
from functools import cached_property, reduce
from itertools import chain, repeat
from typing import Any

import numpy as np

from bitkin._utils.matrices import Array
from bitkin.collection.values import Comparable, comparable, compared_kind
from bitkin.collection.where import CONNECTIVES, Condition

MISSING = 0  # the rank of no value
MAX_COMPARISONS = 8  # with more values than this, a table of their ranks is quicker
# Among many rows, those of under one rank in so many are quicker to list than to compare.
MIN_SORTED_ROWS, NARROW = 20_000, 50


class Ranks:
    def __init__(self, values: list[Any]) -> None:
        if not set(map(type, values)) <= {str, int, float, type(None)}:
            values = list(map(comparable, values))
        by_kind: dict[str, list[Any]] = defaultdict(list)
        for value in set(values):
            if value is not None and value == value:
                by_kind[compared_kind(value)].append(value)
        distinct: list[Any] = [None]
        self._spans: dict[str, tuple[int, int]] = {}
        for kind, own in by_kind.items():
            self._spans[kind] = len(distinct), len(distinct) + len(own)
            distinct += sorted(own)
        self._distinct = tuple(distinct)  # the garbage collector would walk a list again and again
        rank_of = dict(zip(distinct, range(len(distinct)), strict=True))
        dtype = np.min_scalar_type(len(distinct))
        self._ranks = np.fromiter(map(rank_of.get, values, repeat(MISSING)), dtype, len(values))

    def _bounds(self, value: Any) -> tuple[int, int, int, int]:
        """The ranks at which its kind starts, it starts, it ends, and its kind ends."""
        if value is None:
            return MISSING, MISSING, MISSING + 1, MISSING + 1
        first, end = self._spans.get(compared_kind(value), (0, 0))
        low = bisect_left(self._distinct, value, first, end)
        return first, low, bisect_right(self._distinct, value, low, min(low + 1, end)), end

    @cached_property
    def _sorted(self) -> tuple[Array, Array]:
        """The rows in order of rank, and where each rank's rows start."""
        counts = np.bincount(self._ranks, minlength=len(self._distinct))
        rows = self._ranks.argsort(kind="stable")
        return rows.astype(np.uint32), np.append(0, counts.cumsum()).astype(np.uint32)

    def _between(self, start: int, stop: int) -> Array:
        if len(self._ranks) > MIN_SORTED_ROWS and (stop - start) * NARROW < len(self._distinct):
            rows, starts = self._sorted
            matches = np.zeros(len(rows), bool)
            matches[rows[starts[start] : starts[stop]]] = True
            return matches
        if stop == start + 1:
            return np.asarray(self._ranks == start)
        matches = self._ranks >= start
        if stop < len(self._distinct):
            matches &= self._ranks < stop
        return matches

    def among(self, values: tuple[Comparable, ...]) -> Array:
        ranks = [low for _, low, high, _ in map(self._bounds, values) if low < high]
        if len(ranks) <= MAX_COMPARISONS:
            parts = [self._between(rank, rank + 1) for rank in ranks] or [self._between(0, 0)]
            return np.asarray(reduce(np.logical_or, parts))
        table = np.zeros(len(self._distinct), bool)
        table[ranks] = True
        return table.take(self._ranks)

    def within(self, bounds: tuple[tuple[str, Comparable], ...]) -> Array:
        start, stop = 0, len(self._distinct)
        for operator, value in bounds:
            first, low, high, end = self._bounds(value)
            start = max(start, {"$gte": low, "$gt": high}.get(operator, first))
            stop = min(stop, {"$lt": low, "$lte": high}.get(operator, end))
        return self._between(start, max(start, stop))


class Column:
    def __init__(self, values: list[Any]) -> None:
        self._n_rows, self._values = len(values), Ranks(values)
        has_lists = list in set(map(type, values))
        lists = [value if type(value) is list else () for value in values] if has_lists else []
        self._items = Ranks(list(chain.from_iterable(lists)))
        self._item_rows = np.arange(len(lists), dtype=np.uint32).repeat(list(map(len, lists)))

    def matches(self, operator: str, operands: tuple[Any, ...]) -> Array:
        if operator == "$in":
            return self._values.among(operands)
        if operator == "$range":
            return self._values.within(operands)
        matches = np.zeros(self._n_rows, bool)
        matches[self._item_rows[self._items.among(operands)]] = True
        return matches


def matching_rows(condition: Condition, columns: Mapping[str, Column], n_rows: int) -> Array:
    operator, operands, field = condition
    if operator not in CONNECTIVES:
        return columns[field].matches(operator, operands)
    if not operands:
        return np.full(n_rows, operator == "$and")
    parts = (matching_rows(part, columns, n_rows) for part in operands)
    if operator == "$not":
        return ~next(parts)
    return np.asarray(reduce(np.logical_and if operator == "$and" else np.logical_or, parts))
