"""An index of codes joined with itself: the pairs within a radius, and groups of duplicates.

Identical codes collapse into one class first, so a million blank images cost no more than one.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from bitkin import _core
from bitkin.index.multi_index import Demand
from bitkin.index.results import Found
from bitkin.matrices import Array, ragged_positions
from bitkin.storage.segment import Segment
from bitkin.storage.table import NO_IDS, Table

BATCH_PAIRS = 1 << 20
FIRST_BLOCK, LARGEST_BLOCK = 256, 8192
BYTES_PER_PAIR = 56  # in a batch, joined and sorted
TOO_MANY = "stream them with iter_pairs, or use count_pairs or groups"


class Pairs(NamedTuple):
    """Ids, with left < right."""

    left: Array
    right: Array
    distances: Array


class Groups(NamedTuple):
    """Every id in order, and the id kept in its place. Delete where they differ."""

    ids: Array
    kept_ids: Array


class SelfJoin:
    """Classes are numbered in order of their lowest id, and are searched as a segment's rows."""

    def __init__(self, table: Table, radius: float, n_threads: int) -> None:
        self.layout, self.radius, self.n_threads = table.layout, radius, n_threads
        self.ids, codes = table.codes()
        self.classes = _core.number_distinct(codes)
        self.distance_type = np.int32 if self.layout.metric == "hamming" else np.float32
        blank: Any = ~codes.any(axis=1) if self.layout.metric == "tanimoto" else np.zeros(0, bool)
        is_first = np.ones(len(codes), bool)
        is_first[1:] = self.classes[1:] > np.maximum.accumulate(self.classes)[:-1]
        if blank.any():  # a code of zeros is at 1 even from its twins
            twins = np.flatnonzero(is_first)[self.classes]
            twins[blank] = np.flatnonzero(blank)
            is_first |= blank
            self.classes = (is_first.cumsum() - 1)[twins]
        self.first_ids, self.codes = self.ids[is_first], codes[is_first]
        self.n_classes = len(self.codes)
        self.joins: Any = self.codes.any(axis=1) if blank.any() and radius < 1 else None

    @cached_property
    def sizes(self) -> Array:
        return np.bincount(self.classes, minlength=self.n_classes)

    @cached_property
    def _segment(self) -> Segment:
        return Segment.build(self.layout, {"ids": np.arange(self.n_classes), "codes": self.codes})

    @cached_property
    def _tables(self) -> _core.MultiIndex | None:
        demand = Demand.of(self.layout, self.codes)._replace(n_queries=self.n_classes // 2)
        return demand.tables(self._segment, self.radius, self.n_threads)

    def _near(self, classes: Array, mask: Array) -> Found:
        """For each of these classes, those in the mask that are within the radius."""
        snapshot = _core.Snapshot(
            self.layout.schema, ((self._segment.native, mask),), self.n_classes
        )
        searched = classes if self.joins is None else classes[self.joins[classes]]
        offsets, distances, others = _core.search_multi_index(
            snapshot, [self._tables], self.codes[searched], self.radius, self.radius, self.n_threads
        )
        if len(searched) < len(classes):
            offsets = offsets[np.searchsorted(searched, np.append(classes, self.n_classes))]
        return offsets, distances, others

    def _blocks(self, mask: Array) -> Iterator[tuple[Array, Found]]:
        """Runs of classes and their neighbours in the mask, which each run joins as it comes."""
        first, size = 0, FIRST_BLOCK
        while first < self.n_classes:
            classes = np.arange(first, min(first + size, self.n_classes))
            words = slice(first // 64, (first + size) // 64)
            mask[words] = self._segment.live[words]
            found = self._near(classes, mask)
            yield classes, found
            first += size
            fitting = size * BATCH_PAIRS // (1 + len(found[2]))
            size = max(64, min(2 * size, LARGEST_BLOCK, fitting) // 64 * 64)

    def _new_mask(self) -> Array:
        return np.zeros_like(self._segment.live) if self.n_classes else NO_IDS

    def _edges(self) -> Iterator[tuple[Array, Array, Array]]:
        """Pairs of distinct classes, each once."""
        for classes, (offsets, distances, others) in self._blocks(self._new_mask()):
            own = classes.repeat(np.diff(offsets))
            earlier = others < own
            yield others[earlier], own[earlier], distances[earlier]

    def _count_twins(self) -> int:
        sizes = self.sizes[self.sizes > 1].astype(np.uint64)
        return int((sizes * (sizes - np.uint64(1)) // np.uint64(2)).sum())

    def count(self) -> int:
        products = ((self.sizes[a] * self.sizes[b]).sum() for a, b, _ in self._edges())
        return self._count_twins() + sum(map(int, products))

    def batches(self) -> Iterator[Pairs]:
        members = self.ids[self.classes.argsort(kind="stable")]
        starts = np.concatenate([[0], self.sizes.cumsum()])

        def expand(places: Array, first: Array, counts: Array, distances: Array) -> Iterator[Pairs]:
            """Each place against `counts` places from `first` on, in bounded batches."""
            ends = counts.cumsum()
            for start in range(0, ends[-1] if len(ends) else 0, BATCH_PAIRS):
                numbers = np.arange(start, min(start + BATCH_PAIRS, ends[-1]))
                run = np.searchsorted(ends, numbers, "right")
                one, other = (
                    members[places[run]],
                    members[first[run] + numbers - ends[run] + counts[run]],
                )
                yield Pairs(np.minimum(one, other), np.maximum(one, other), distances[run])

        twins = np.flatnonzero(self.sizes > 1)
        places = ragged_positions(starts, twins)[0]
        later = starts[twins + 1].repeat(self.sizes[twins]) - places - 1
        yield from expand(places, places + 1, later, np.zeros(len(places), self.distance_type))
        for a, b, distances in self._edges():
            ends = self.sizes[b].cumsum()
            cuts = np.flatnonzero(np.diff(ends // BATCH_PAIRS)) + 1
            for part in np.split(np.arange(len(b)), cuts):
                edge = part.repeat(self.sizes[b[part]])
                places = ragged_positions(starts, b[part])[0]
                yield from expand(places, starts[a[edge]], self.sizes[a[edge]], distances[edge])

    def pairs(self) -> Pairs:
        _core.check_result_size(self._count_twins(), BYTES_PER_PAIR, TOO_MANY)
        if self.n_classes > LARGEST_BLOCK:  # a sample says early whether the rest can fit
            sample = np.linspace(0, self.n_classes - 1, 32).astype(np.int64)
            counts = np.diff(self._near(sample, self._segment.live)[0])
            _core.check_result_size(
                np.median(counts) * self.n_classes / 8, BYTES_PER_PAIR, TOO_MANY
            )
        parts, total = [Pairs(NO_IDS, NO_IDS, np.empty(0, self.distance_type))], 0
        for batch in self.batches():
            parts.append(batch)
            _core.check_result_size(total := total + len(batch.left), BYTES_PER_PAIR, TOO_MANY)
        left, right, distances = map(np.concatenate, zip(*parts, strict=True))
        del parts
        order = np.lexsort((right, left))
        return Pairs(left[order], right[order], distances[order])

    def components(self) -> Groups:
        parents = np.arange(self.n_classes, dtype=np.uint32)
        for classes, (offsets, _, others) in self._blocks(self._new_mask()):
            _core.join_components(parents, int(classes[0]), offsets, others)
        while not np.array_equal(grandparents := parents[parents], parents):
            parents = grandparents
        return Groups(self.ids, self.first_ids[parents[self.classes]])

    def kept(self) -> Groups:
        owners, mask = np.arange(self.n_classes, dtype=np.uint32), self._new_mask()
        for classes, (offsets, _, others) in self._blocks(mask):
            _core.join_kept(owners, int(classes[0]), offsets, others)
            is_kept = np.packbits(owners[classes] == classes, bitorder="little")
            mask.view(np.uint8)[classes[0] // 8 :][: len(is_kept)] = is_kept
        kept_ids = self.first_ids[owners[self.classes]]

        # By the time that a dropped code comes again, a nearer row may have been kept.
        dropped = (owners != np.arange(self.n_classes, dtype=np.uint32)) & (self.sizes > 1)
        rows = np.flatnonzero(dropped[self.classes])
        if len(rows):
            again = np.flatnonzero(dropped)
            offsets, _, others = self._near(again, mask)
            at = offsets[np.searchsorted(again, self.classes[rows])]
            while len(rows):
                kept_ids[rows] = self.first_ids[others[at]]
                too_late = kept_ids[rows] > self.ids[rows]
                rows, at = rows[too_late], at[too_late] + 1
        return Groups(self.ids, kept_ids)
