"""The pairs and groups of any space of rows, from searches of a block of its classes at a time."""

from collections.abc import Iterator

import numpy as np

from bitkin import _core
from bitkin._utils.matrices import Array, ragged_positions
from bitkin._utils.progress import progress_bar
from bitkin.search.joins.space import Space, set_bits
from bitkin.search.results import Groups, Pairs, RangeResult
from bitkin.storage.dataset import NO_IDS
from bitkin.storage.segment import full_mask

BATCH_PAIRS = 1 << 20
FIRST_BLOCK, MIN_BLOCK = 256, 64
N_SCOUTS = 32  # so many of a block's classes are searched first, to estimate its results
BYTES_PER_PAIR = 56  # the peak memory of `pairs`, which holds each in a batch, joined and sorted
CROWD = 256  # a class with this many neighbours is in a crowd, whose pairs are not listed
SAMPLE_STEP = 64  # one class in this many is asked whether it stands in a crowd
MAX_WASTED = 16  # neighbours a class, past which `kept` first finds those that cannot be kept
MIN_CROWD_SHARE = 0.25  # if it finds this share of a block so, it begins the next in the same way
TOO_MANY = "stream them with iter_pairs, or use count_pairs or groups"


class SelfJoin:
    """`pairs` and `batches` need the space's rows in order of id."""

    def __init__(self, space: Space) -> None:
        self.space, self.ids, self.classes = space, space.ids, space.classes
        self.n_classes, self._near = space.n_classes, space.near

    def _blocks(
        self, mask: Array, skipped: Array | None = None, keeps: bool = False
    ) -> Iterator[tuple[Array, RangeResult]]:
        """Runs of classes and their neighbours in the mask, which each run joins as it comes.

        With `keeps`, a class that has a neighbour in the mask already need not join it.
        """
        first, size, in_crowd = 0, FIRST_BLOCK, False
        with progress_bar("comparing", self.n_classes) as advance:
            while first < self.n_classes:
                block = np.arange(first, min(first + size, self.n_classes))
                classes = block if skipped is None else block[~skipped[block]]
                words = slice(first // 64, (first + size) // 64)
                before = mask[words].copy()
                joining = np.ones(len(block), bool)
                if in_crowd:
                    joining = np.diff(self._near(classes, mask).offsets) == 0
                set_bits(mask, first, joining)
                n_results = self._estimate(classes, mask)
                if keeps and not in_crowd and n_results > MAX_WASTED * len(classes):
                    mask[words], in_crowd = before, True
                    continue
                if n_results > 2 * BATCH_PAIRS and size > MIN_BLOCK:
                    mask[words], size = before, max(MIN_BLOCK, size // 256 * 64)
                    continue
                yield classes, self._near(classes, mask)
                advance(len(block))
                first, in_crowd = first + size, float(joining.mean()) < 1 - MIN_CROWD_SHARE
                size = min(2 * size, self.space.max_block) if n_results < BATCH_PAIRS / 2 else size

    def _estimate(self, classes: Array, mask: Array) -> float:
        """How many results a search would give. So few classes cannot give too many."""
        if len(classes) <= MIN_BLOCK:
            return 0
        scouts = classes[:: len(classes) // min(N_SCOUTS, len(classes) // 16)]
        return len(self._near(scouts, mask).ids) * len(classes) / len(scouts)

    def _new_mask(self) -> Array:
        return np.zeros_like(full_mask(self.n_classes))

    def _edges(self) -> Iterator[tuple[Array, Array, Array]]:
        """Pairs of distinct classes, each once."""
        for classes, (offsets, distances, others) in self._blocks(self._new_mask()):
            own = classes.repeat(np.diff(offsets))
            earlier = others < own
            yield others[earlier], own[earlier], distances[earlier]

    def _count_identical_pairs(self) -> int:
        sizes = self.space.sizes[self.space.sizes > 1].astype(np.uint64)
        return int((sizes * (sizes - np.uint64(1)) // np.uint64(2)).sum())

    def count(self) -> int:
        products = ((self.space.sizes[a] * self.space.sizes[b]).sum() for a, b, _ in self._edges())
        return self._count_identical_pairs() + sum(map(int, products))

    def batches(self) -> Iterator[Pairs]:
        members = self.ids[self.classes.argsort(kind="stable")]
        starts = np.concatenate([[0], self.space.sizes.cumsum()])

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

        repeated = np.flatnonzero(self.space.sizes > 1)
        places = ragged_positions(starts, repeated)[0]
        later = starts[repeated + 1].repeat(self.space.sizes[repeated]) - places - 1
        yield from expand(
            places, places + 1, later, np.zeros(len(places), self.space.distance_type)
        )
        for a, b, distances in self._edges():
            ends = self.space.sizes[b].cumsum()
            cuts = np.flatnonzero(np.diff(ends // BATCH_PAIRS)) + 1
            for part in np.split(np.arange(len(b)), cuts):
                edge = part.repeat(self.space.sizes[b[part]])
                places = ragged_positions(starts, b[part])[0]
                yield from expand(
                    places, starts[a[edge]], self.space.sizes[a[edge]], distances[edge]
                )

    def pairs(self) -> Pairs:
        _core.check_result_size(self._count_identical_pairs(), BYTES_PER_PAIR, TOO_MANY)
        if self.n_classes > Space.max_block:  # a sample says early whether the rest can fit
            sample = np.linspace(0, self.n_classes - 1, 32).astype(np.int64)
            counts = np.diff(self._near(sample, full_mask(self.n_classes)).offsets)
            _core.check_result_size(
                np.median(counts) * self.n_classes / 8, BYTES_PER_PAIR, TOO_MANY
            )
        parts, total = [Pairs(NO_IDS, NO_IDS, np.empty(0, self.space.distance_type))], 0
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
        for classes, found in self._blocks(self.space.mask_of(crowded), crowded):
            _link(parents, classes, found)
        members = np.flatnonzero(crowded)
        crowds = _roots(parents)[members]
        order = crowds.argsort(kind="stable")
        self._link_apart(
            parents, np.split(members[order], np.flatnonzero(np.diff(crowds[order])) + 1)
        )
        return self._groups(self.space.firsts[_roots(parents)[self.classes]])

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
                found = self._near(inside, self.space.mask_of(~crowded))
                _link(parents, inside, found)
                crowded[found.ids] = True
            if len(outside := outside[~crowded[outside]]):
                found = self._near(outside, full_mask(self.n_classes))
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
        near = self.space.among(stored, asking)
        for classes in np.split(asking, range(FIRST_BLOCK, len(asking), FIRST_BLOCK)):
            _link(parents, classes, near(classes))
        for half in halves:
            self._link_apart(parents, half)

    def kept(self, joins_nearest: bool = True) -> Groups:
        """In order, each row joins a kept row within the radius, or is kept. It joins the nearest,
        or else the first."""
        owners, mask = np.arange(self.n_classes, dtype=np.uint32), self._new_mask()
        for classes, (offsets, _, others) in self._blocks(mask, keeps=True):
            if not joins_nearest:
                others = others[np.lexsort((others, classes.repeat(np.diff(offsets))))]
            _core.join_kept(owners, int(classes[0]), offsets, others)
            set_bits(mask, classes[0], owners[classes] == classes)
        kept = self.space.firsts[owners[self.classes]]

        # By the time that a dropped row comes again, a nearer row may have been kept.
        dropped = (owners != np.arange(self.n_classes, dtype=np.uint32)) & (self.space.sizes > 1)
        if joins_nearest and len(rows := np.flatnonzero(dropped[self.classes])):
            again = np.flatnonzero(dropped)
            offsets, _, others = self._near(again, mask)
            query = np.searchsorted(again, self.classes[rows])
            at, end = offsets[query], offsets[query + 1]
            while (has_more := at < end).any():  # an approximate search may find none in time
                rows, at, end = rows[has_more], at[has_more], end[has_more]
                in_time = (nearest := self.space.firsts[others[at]]) < rows
                kept[rows[in_time]] = nearest[in_time]
                at = np.where(in_time, end, at + 1)
        return self._groups(kept)

    def neighbour_counts(self) -> Array:
        """For each row, how many others are within the radius."""
        sizes = self.space.sizes
        counts = sizes - 1
        for a, b, _ in self._edges():
            np.add.at(counts, a, sizes[b])
            np.add.at(counts, b, sizes[a])
        return np.asarray(counts[self.classes])

    def across(self, n_references: int) -> Pairs:
        """For each later row that has one, its nearest among the first rows, which is `left`."""
        firsts = self.space.firsts
        n_known = int(firsts.searchsorted(n_references))
        nearest, gaps = (
            np.arange(self.n_classes),
            np.zeros(self.n_classes, self.space.distance_type),
        )
        mask, first = self.space.mask_of(nearest < n_known), n_known
        while n_known and first < self.n_classes:
            classes = np.arange(first, min(first + self.space.max_block, self.n_classes))
            crowding = self._estimate(classes, mask) / BATCH_PAIRS
            classes = classes[: max(1, int(len(classes) / max(1, crowding)))]
            offsets, distances, others = self._near(classes, mask)
            at = offsets[:-1][has_any := np.diff(offsets) > 0]
            nearest[classes[has_any]], gaps[classes[has_any]] = others[at], distances[at]
            first += len(classes)
        rows = n_references + np.flatnonzero(nearest[self.classes[n_references:]] < n_known)
        own = self.classes[rows]
        return Pairs(self.ids[firsts[nearest[own]]], self.ids[rows], gaps[own])

    def _groups(self, kept: Array) -> Groups:
        """From the place of the row that is kept for each."""
        is_sorted = (self.ids[1:] > self.ids[:-1]).all()
        order = slice(None) if is_sorted else self.ids.argsort()
        return Groups(self.ids[order], self.ids[kept[order]])


def _link(parents: Array, classes: Array, found: RangeResult) -> None:
    _core.join_components(parents, classes.repeat(np.diff(found.offsets)), found.ids)


def _roots(parents: Array) -> Array:
    while not np.array_equal(grandparents := parents[parents], parents):
        parents = grandparents
    return parents
