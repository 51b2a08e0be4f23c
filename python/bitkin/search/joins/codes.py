"""Binary codes as a self-join's rows. Their classes are searched as a segment of their own."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from bitkin import _core
from bitkin._utils.matrices import Array
from bitkin._utils.metrics import HAMMING
from bitkin.search.exact.multi_index import Workload
from bitkin.search.joins.space import Space
from bitkin.search.results import Goal, RangeResult
from bitkin.storage.dataset import Dataset
from bitkin.storage.segment import Segment


class CodeSpace(Space):
    def __init__(self, data: Dataset, order: Array | None, radius: float, n_threads: int) -> None:
        """`order` lists every id, by priority. None is the order of id."""
        self.layout = replace(data.layout, arrangement="planes")
        self.radius, self.n_threads = radius, n_threads
        ids, codes = data.codes()
        if order is not None:
            ids, codes = order, codes[ids.searchsorted(order)]
        by_hamming = self.layout.metric == HAMMING
        is_blank: Any = None if by_hamming else ~codes.any(axis=1)
        super().__init__(ids, codes, is_blank)
        self.codes = codes[self.firsts]
        self.distance_type = np.int32 if by_hamming else np.float32
        skips_blanks = not by_hamming and radius < 1 and is_blank.any()
        self.can_match = ~is_blank[self.firsts] if skips_blanks else None

    @cached_property
    def _segment(self) -> Segment:
        return Segment.build(self.layout, {"ids": np.arange(self.n_classes), "codes": self.codes})

    @cached_property
    def _tables(self) -> _core.MultiIndex | None:
        workload = Workload.of(self.layout, self.codes)._replace(n_queries=self.n_classes // 2)
        return workload.tables(self._segment, self.radius, self.n_threads)

    def near(self, classes: Array, mask: Array) -> RangeResult:
        searched = classes if self.can_match is None else classes[self.can_match[classes]]
        offsets, distances, others = self._search(self._segment, self._tables, mask, searched)
        if len(searched) < len(classes):
            offsets = offsets[np.searchsorted(searched, np.append(classes, self.n_classes))]
        return RangeResult(offsets, distances, others)

    def among(self, stored: Array, asking: Array) -> Callable[[Array], RangeResult]:
        segment = Segment.build(self.layout, {"ids": stored, "codes": self.codes[stored]})
        workload = Workload.of(self.layout, self.codes[asking])
        tables = workload.tables(segment, self.radius, self.n_threads)
        return partial(self._search, segment, tables, segment.live)

    def _search(self, segment: Segment, tables: Any, mask: Array, classes: Array) -> RangeResult:
        snapshot = _core.Snapshot(self.layout.schema, ((segment.native, mask),), segment.n_rows)
        queries, goal = self.codes[classes], Goal(radius=self.radius)
        return RangeResult(
            *_core.search_multi_index(
                snapshot, [tables], queries, goal, self.radius, self.n_threads
            )
        )
