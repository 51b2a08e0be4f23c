"""An index of codes joined with itself: the pairs within a radius, and groups of duplicates.

Identical codes collapse into one class first, so a million blank images cost no more than one.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from bitkin import _core
from bitkin._utils.matrices import Array, ragged_positions
from bitkin._utils.metrics import HAMMING, TANIMOTO
from bitkin.search.exact.multi_index import Workload
from bitkin.search.results import Goal, Groups, Pairs, RangeResult
from bitkin.storage.dataset import NO_IDS, Dataset
from bitkin.storage.segment import Segment

BATCH_PAIRS = 1 << 20
FIRST_BLOCK, LARGEST_BLOCK = 256, 8192
BYTES_PER_PAIR = 56  # the peak memory of `pairs`, which holds each in a batch, joined and sorted
CROWD = 256  # a class with this many neighbours is in a crowd, whose pairs are not listed
SAMPLE_STEP = 64  # one class in this many is asked whether it stands in a crowd
TOO_MANY = "stream them with iter_pairs, or use count_pairs or groups"


class SelfJoin:
    """Classes are numbered in order of their lowest id, and are searched as a segment's rows."""

    def __init__(self, data: Dataset, radius: float, n_threads: int) -> None:
        self.layout = replace(data.layout, arrangement="planes")
        self.radius, self.n_threads = radius, n_threads
        self.ids, codes = data.codes()
        self.classes = _core.number_distinct(codes)
        self.distance_type = np.int32 if self.layout.metric == HAMMING else np.float32
        blank: Any = ~codes.any(axis=1) if self.layout.metric == TANIMOTO else np.zeros(0, bool)
        is_first = np.ones(len(codes), bool)
        is_first[1:] = self.classes[1:] > np.maximum.accumulate(self.classes)[:-1]
        if blank.any():  # a code of zeros is at 1 even from its copies
            firsts = np.flatnonzero(is_first)[self.classes]
            firsts[blank] = np.flatnonzero(blank)
            is_first |= blank
            self.classes = (is_first.cumsum() - 1)[firsts]
        self.first_ids, self.codes = self.ids[is_first], codes[is_first]
        self.n_classes = len(self.codes)
        self.can_match: Any = self.codes.any(axis=1) if blank.any() and radius < 1 else None

    @cached_property
    def sizes(self) -> Array:
        return np.bincount(self.classes, minlength=self.n_classes)

    @cached_property
    def _segment(self) -> Segment:
        return Segment.build(self.layout, {"ids": np.arange(self.n_classes), "codes": self.codes})

    @cached_property
    def _tables(self) -> _core.MultiIndex | None:
        workload = Workload.of(self.layout, self.codes)._replace(n_queries=self.n_classes // 2)
        return workload.tables(self._segment, self.radius, self.n_threads)

    def _near(self, classes: Array, mask: Array) -> RangeResult:
        """For each of these sorted classes, those in the mask that are within the radius."""
        searched = classes if self.can_match is None else classes[self.can_match[classes]]
        offsets, distances, others = self._search(self._segment, self._tables, mask, searched)
        if len(searched) < len(classes):
            offsets = offsets[np.searchsorted(searched, np.append(classes, self.n_classes))]
        return RangeResult(offsets, distances, others)

    def _search(self, segment: Segment, tables: Any, mask: Array, classes: Array) -> RangeResult:
        snapshot = _core.Snapshot(self.layout.schema, ((segment.native, mask),), segment.n_rows)
        queries, goal = self.codes[classes], Goal(radius=self.radius)
        return RangeResult(
            *_core.search_multi_index(
                snapshot, [tables], queries, goal, self.radius, self.n_threads
            )
        )

    def _blocks(
        self, mask: Array, skipped: Array | None = None
    ) -> Iterator[tuple[Array, RangeResult]]:
        """Runs of classes and their neighbours in the mask, which each run joins as it comes."""
        first, size = 0, FIRST_BLOCK
        while first < self.n_classes:
            classes = np.arange(first, min(first + size, self.n_classes))
            classes = classes if skipped is None else classes[~skipped[classes]]
            words = slice(first // 64, (first + size) // 64)
            mask[words] = self._segment.live[words]
            found = self._near(classes, mask)
            yield classes, found
            first += size
            fitting = size * BATCH_PAIRS // (1 + len(found.ids))
            size = max(64, min(2 * size, LARGEST_BLOCK, fitting) // 64 * 64)

    def _mask_of(self, chosen: Array) -> Array:
        mask, packed = self._new_mask().copy(), np.packbits(chosen, bitorder="little")
        mask.view(np.uint8)[: len(packed)] = packed
        return mask

    def _new_mask(self) -> Array:
        return np.zeros_like(self._segment.live) if self.n_classes else NO_IDS

    def _edges(self) -> Iterator[tuple[Array, Array, Array]]:
        """Pairs of distinct classes, each once."""
        for classes, (offsets, distances, others) in self._blocks(self._new_mask()):
            own = classes.repeat(np.diff(offsets))
            earlier = others < own
            yield others[earlier], own[earlier], distances[earlier]

    def _count_identical_pairs(self) -> int:
        sizes = self.sizes[self.sizes > 1].astype(np.uint64)
        return int((sizes * (sizes - np.uint64(1)) // np.uint64(2)).sum())

    def count(self) -> int:
        products = ((self.sizes[a] * self.sizes[b]).sum() for a, b, _ in self._edges())
        return self._count_identical_pairs() + sum(map(int, products))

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

        repeated = np.flatnonzero(self.sizes > 1)
        places = ragged_positions(starts, repeated)[0]
        later = starts[repeated + 1].repeat(self.sizes[repeated]) - places - 1
        yield from expand(places, places + 1, later, np.zeros(len(places), self.distance_type))
        for a, b, distances in self._edges():
            ends = self.sizes[b].cumsum()
            cuts = np.flatnonzero(np.diff(ends // BATCH_PAIRS)) + 1
            for part in np.split(np.arange(len(b)), cuts):
                edge = part.repeat(self.sizes[b[part]])
                places = ragged_positions(starts, b[part])[0]
                yield from expand(places, starts[a[edge]], self.sizes[a[edge]], distances[edge])

    def pairs(self) -> Pairs:
        _core.check_result_size(self._count_identical_pairs(), BYTES_PER_PAIR, TOO_MANY)
        if self.n_classes > LARGEST_BLOCK:  # a sample says early whether the rest can fit
            sample = np.linspace(0, self.n_classes - 1, 32).astype(np.int64)
            counts = np.diff(self._near(sample, self._segment.live).offsets)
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
        """The pairs within a crowd of near copies are too many to list, and add nothing.

        So crowds are found first. Then come the pairs with a class outside them, and last the pairs
        between crowds that are still apart.
        """
        parents = np.arange(self.n_classes, dtype=np.uint32)
        crowded = self._find_crowds(parents)
        for classes, found in self._blocks(self._mask_of(crowded), crowded):
            _link(parents, classes, found)
        members = np.flatnonzero(crowded)
        crowds = _roots(parents)[members]
        order = crowds.argsort(kind="stable")
        self._link_apart(
            parents, np.split(members[order], np.flatnonzero(np.diff(crowds[order])) + 1)
        )
        return Groups(self.ids, self.first_ids[_roots(parents)[self.classes]])

    def _find_crowds(self, parents: Array) -> Array:
        """Which classes a sample links to many others. Its rounds double, so that a crowd is met
        while they are small, and from then on is searched only from outside or for outsiders."""
        crowded = np.zeros(self.n_classes, bool)
        sample = np.random.default_rng(0).choice(
            self.n_classes, self.n_classes // SAMPLE_STEP, replace=False
        )
        for part in np.split(sample, 2 ** np.arange(2, len(sample).bit_length())):
            inside, outside = np.sort(part[crowded[part]]), np.sort(part[~crowded[part]])
            if len(inside):
                found = self._near(inside, self._mask_of(~crowded))
                _link(parents, inside, found)
                crowded[found.ids] = True
            if len(outside := outside[~crowded[outside]]):
                found = self._near(outside, self._segment.live)
                _link(parents, outside, found)
                counts = np.diff(found.offsets)
                crowded[found.ids[(counts >= CROWD).repeat(counts)]] = True
        return crowded

    def _link_apart(self, parents: Array, crowds: list[Array]) -> None:
        """Search one half of the crowds for the other, and so on within each half."""
        if len(crowds) < 2:
            return
        halves = crowds[: len(crowds) // 2], crowds[len(crowds) // 2 :]
        stored, asking = (np.sort(np.concatenate(half)) for half in halves)
        segment = Segment.build(self.layout, {"ids": stored, "codes": self.codes[stored]})
        workload = Workload.of(self.layout, self.codes[asking])
        tables = workload.tables(segment, self.radius, self.n_threads)
        for classes in np.split(asking, range(FIRST_BLOCK, len(asking), FIRST_BLOCK)):
            _link(parents, classes, self._search(segment, tables, segment.live, classes))
        for half in halves:
            self._link_apart(parents, half)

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


def _link(parents: Array, classes: Array, found: RangeResult) -> None:
    _core.join_components(parents, classes.repeat(np.diff(found.offsets)), found.ids)


def _roots(parents: Array) -> Array:
    while not np.array_equal(grandparents := parents[parents], parents):
        parents = grandparents
    return parents
