"""One field's values for a segment's rows, and the rows that a condition matches.

A row holds its value's rank among the distinct values. Any comparison is then one of small
integers, and is as exact as Python's own.
"""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Mapping
from functools import reduce
from itertools import chain, repeat
from typing import Any

import numpy as np

from bitkin._utils.matrices import Array
from bitkin.collection.values import Comparable, comparable, compared_kind
from bitkin.collection.where import CONNECTIVES, Condition

MISSING = 0  # the rank of no value
MAX_COMPARISONS = 8  # with more values than this, a table of their ranks is quicker


class Ranks:
    def __init__(self, values: list[Any]) -> None:
        if not set(map(type, values)) <= {str, int, float, type(None)}:
            values = list(map(comparable, values))
        by_kind: dict[str, list[Any]] = defaultdict(list)
        for value in set(values):
            if value is not None and value == value:
                by_kind[compared_kind(value)].append(value)
        self._distinct: list[Any] = [None]
        self._spans: dict[str, tuple[int, int]] = {}
        for kind, own in by_kind.items():
            self._spans[kind] = len(self._distinct), len(self._distinct) + len(own)
            self._distinct += sorted(own)
        rank_of = dict(zip(self._distinct, range(len(self._distinct)), strict=True))
        dtype = np.min_scalar_type(len(self._distinct))
        self._ranks = np.fromiter(map(rank_of.get, values, repeat(MISSING)), dtype, len(values))

    def _bounds(self, value: Any) -> tuple[int, int, int, int]:
        """The ranks at which its kind starts, it starts, it ends, and its kind ends."""
        if value is None:
            return MISSING, MISSING, MISSING + 1, MISSING + 1
        first, end = self._spans.get(compared_kind(value), (0, 0))
        low = bisect_left(self._distinct, value, first, end)
        return first, low, bisect_right(self._distinct, value, low, min(low + 1, end)), end

    def among(self, values: tuple[Comparable, ...]) -> Array:
        ranks = [low for _, low, high, _ in map(self._bounds, values) if low < high]
        if not ranks:
            return np.zeros(len(self._ranks), bool)
        if len(ranks) <= MAX_COMPARISONS:
            return np.asarray(reduce(np.logical_or, [self._ranks == rank for rank in ranks]))
        table = np.zeros(len(self._distinct), bool)
        table[ranks] = True
        return table.take(self._ranks)

    def compared(self, operator: str, value: Comparable) -> Array:
        first, low, high, end = self._bounds(value)
        spans = {"$lt": (first, low), "$lte": (first, high), "$gte": (low, end), "$gt": (high, end)}
        start, stop = spans[operator]
        matches = self._ranks >= start
        if stop < len(self._distinct):
            matches &= self._ranks < stop
        return matches


class Column:
    def __init__(self, values: list[Any]) -> None:
        self._n_rows, self._values = len(values), Ranks(values)
        has_lists = list in set(map(type, values))
        lists = [value if type(value) is list else () for value in values] if has_lists else []
        self._items = Ranks(list(chain.from_iterable(lists)))
        self._item_rows = np.arange(len(lists), dtype=np.uint32).repeat(list(map(len, lists)))

    def matches(self, operator: str, operands: tuple[Comparable, ...]) -> Array:
        if operator == "$in":
            return self._values.among(operands)
        if operator != "$contains":
            return self._values.compared(operator, operands[0])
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
