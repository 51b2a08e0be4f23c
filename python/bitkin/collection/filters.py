"""The index of the rows that a filter leaves.

The work is done for each segment and kept with it, so a write costs a filter only the segments that
it changed. Removed records cannot be read, so what is worked out at one version of the log holds
for every later one, and for no earlier one.
"""

import math
import threading
from collections import OrderedDict
from collections.abc import Iterable
from sqlite3 import Connection
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from bitkin import _core
from bitkin._utils.matrices import Array
from bitkin.collection import records
from bitkin.collection.columns import Column, matching_rows
from bitkin.collection.database import Damage
from bitkin.collection.view import UnmaintainedIndex, View
from bitkin.collection.where import EVERYTHING, Condition
from bitkin.index.vector import VectorIndex
from bitkin.search import narrowing
from bitkin.search.joins.space import set_bits
from bitkin.storage.dataset import Dataset, State
from bitkin.storage.segment import Segment

# Filters are forgotten, the least recently used first, past this many or this much memory.
MAX_FILTERS, MAX_BYTES = 4096, 1 << 27


class Selection:
    """One filter's history. What segments and views keep for it lives as long as it does."""

    __slots__ = ("__weakref__", "condition", "n_queries", "nbytes", "queries_to_repay")

    def __init__(self, condition: Condition) -> None:
        self.condition, self.n_queries, self.nbytes = condition, 0, 0
        self.queries_to_repay = math.inf  # after so many, its rows' codes are compacted


class Part(NamedTuple):
    """A segment under a filter."""

    version: int
    live: Array  # the segment's mask, which `eligible` is within
    eligible: Array
    n_eligible: int
    compacted: _core.Segment | None = None


class SegmentCache:
    def __init__(self) -> None:
        self.columns: dict[str, tuple[int, Column]] = {}
        self.parts: WeakKeyDictionary[Selection, Part] = WeakKeyDictionary()

    @classmethod
    def of(cls, segment: Segment) -> SegmentCache:
        cache: SegmentCache = segment.cache.get("fields") or segment.cache.setdefault(
            "fields", cls()
        )
        return cache


def _read_columns(
    connection: Connection, segment: Segment, names: Iterable[str]
) -> dict[str, Column]:
    ids = segment.rows["ids"]
    values: dict[str, list[Any]] = {name: [] for name in names}
    found: list[int] = []
    for block, fields in records.fields_between(connection, ids.item(0), ids.item(-1)):
        found += block
        for name, column in values.items():
            column += [record.get(name) for record in fields]
    if not np.array_equal(found, ids[rows := segment.live_rows()]):
        raise Damage("the records do not match the vectors")
    if segment.n_live < segment.n_rows:
        places = np.full(segment.n_rows, -1)
        places[rows] = np.arange(len(rows))
        for name, column in values.items():
            values[name] = list(map([*column, None].__getitem__, places.tolist()))
    return {name: Column(column) for name, column in values.items()}


def _columns(
    connection: Connection, version: int, segment: Segment, names: set[str]
) -> dict[str, Column]:
    known, columns = SegmentCache.of(segment).columns, {}
    for name in names:
        if (entry := known.get(name)) and entry[0] <= version:
            columns[name] = entry[1]
    if len(columns) < len(names):
        for name, column in _read_columns(connection, segment, names - columns.keys()).items():
            known[name], columns[name] = (version, column), column
    return columns


def _part(version: int, segment: Segment, matches: Array) -> Part:
    eligible = matches & segment.live
    return Part(version, segment.live, eligible, int(np.bitwise_count(eligible).sum()))


class Filters:
    def __init__(self) -> None:
        self._selections: OrderedDict[Condition, Selection] = OrderedDict()
        self._nbytes, self._lock = 0, threading.Lock()

    def index(
        self, connection: Connection, view: View, condition: Condition, n_queries: int = 0
    ) -> VectorIndex:
        """For so many queries, and for reading only. Its `len` is that of the whole collection."""
        if condition == EVERYTHING:
            return view.index
        with self._lock:
            if (selection := self._selections.get(condition)) is None:
                selection = self._selections[condition] = Selection(condition)
            self._selections.move_to_end(condition)
        index = view.filtered.get(selection)
        was_compact = selection.n_queries >= selection.queries_to_repay
        selection.n_queries += n_queries
        if index is None:
            index = self._filtered(connection, view, selection, was_compact)
        if not was_compact and selection.n_queries >= selection.queries_to_repay:
            index = self._filtered(connection, view, selection, compacts=True)
        return index

    def _filtered(
        self, connection: Connection, view: View, selection: Selection, compacts: bool
    ) -> VectorIndex:
        (data, model), version, condition = view.index.state, view.version, selection.condition
        names, segments = condition.fields(), []
        for segment in data.segments:
            parts = SegmentCache.of(segment).parts
            if (part := parts.get(selection)) is None or part.version > version:
                columns = _columns(connection, version, segment, names)
                matches = np.zeros(len(segment.live), np.uint64)
                set_bits(matches, 0, matching_rows(condition, columns, segment.n_rows))
                part = parts[selection] = _part(version, segment, matches)
            elif part.live is not segment.live:
                part = _part(version, segment, part.eligible)._replace(compacted=part.compacted)
                parts[selection] = part
            if compacts and segment.arranged and part.n_eligible and part.compacted is None:
                lists = segment.native.with_compact_lists(data.layout.schema, part.eligible)
                part = parts[selection] = part._replace(compacted=lists)
            if part.n_eligible:
                native = part.compacted or segment.native
                segments.append(
                    segment._replace(native=native, live=part.eligible, n_live=part.n_eligible)
                )
        narrowed = narrowing.within(data, tuple(segments))
        index = view.filtered[selection] = UnmaintainedIndex.of(State(narrowed, model))
        if not compacts:
            selection.queries_to_repay = narrowing.queries_to_repay(data, narrowed.snapshot)
        self._account(selection, _nbytes(data, len(narrowed.snapshot) if compacts else 0))
        return index

    def _account(self, selection: Selection, nbytes: int) -> None:
        with self._lock:
            if self._selections.get(selection.condition) is selection:
                self._nbytes += nbytes - selection.nbytes
                selection.nbytes = nbytes
            while len(self._selections) > (MAX_FILTERS if self._nbytes <= MAX_BYTES else 1):
                self._nbytes -= self._selections.popitem(last=False)[1].nbytes


def _nbytes(data: Dataset, n_compacted: int) -> int:
    """Roughly: the masks, an entry for each list in each segment, and any compacted codes."""
    layout = data.layout
    lists = len(data.segments) * layout.n_lists * (16 if n_compacted else 1)
    return data.n_rows // 8 + 4 * layout.n_lists + lists + 2 * n_compacted * layout.n_bits // 8
