"""The rows that a self-join runs over, and how it searches them."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from bitkin import _core
from bitkin._utils.matrices import Array
from bitkin.search.results import RangeResult
from bitkin.storage.segment import full_mask


class Space(ABC):
    """Rows in order of priority. Identical rows collapse into one class, so that a million copies
    cost no more than one. Classes are numbered in order of their first row.

    A mask has a bit for each class, in the words of a segment's mask.
    """

    distance_type: Any = np.float32
    max_block = 8192  # the most classes to search at a time

    def __init__(self, ids: Array, keys: Array, is_blank: Array | None = None) -> None:
        """Rows are identical if their `keys` are. A blank row is far even from its copies."""
        self.ids, self.classes = ids, _core.number_distinct(np.ascontiguousarray(keys))
        is_first = np.ones(len(ids), bool)
        is_first[1:] = self.classes[1:] > np.maximum.accumulate(self.classes)[:-1]
        if is_blank is not None and is_blank.any():
            firsts = np.flatnonzero(is_first)[self.classes]
            firsts[is_blank] = np.flatnonzero(is_blank)
            is_first |= is_blank
            self.classes = (is_first.cumsum() - 1)[firsts]
        self.firsts = np.flatnonzero(is_first)  # the place of each class's first row
        self.n_classes = len(self.firsts)

    @cached_property
    def sizes(self) -> Array:
        return np.bincount(self.classes, minlength=self.n_classes)

    def mask_of(self, is_chosen: Array) -> Array:
        mask = np.zeros_like(full_mask(self.n_classes))
        set_bits(mask, 0, is_chosen)
        return mask

    @abstractmethod
    def near(self, classes: Array, mask: Array) -> RangeResult:
        """For each of these sorted classes, those in the mask that are within the radius, in order
        of (distance, class)."""

    def among(self, stored: Array, asking: Array) -> Callable[[Array], RangeResult]:
        """Like `near`, for many searches of the same few classes by some of those `asking`."""
        mask = self.mask_of(np.bincount(stored, minlength=self.n_classes) > 0)
        return lambda classes: self.near(classes, mask)


class FilteredSpace(Space):
    """Searches an index for its own rows, under a filter that allows each class's first row."""

    def __init__(
        self,
        ids: Array,
        keys: Array,
        is_blank: Array | None,
        search: Callable[[Array, Array], RangeResult],
    ) -> None:
        """`search` takes the ids of the queries, and those that it may return."""
        super().__init__(ids, keys, is_blank)
        self._search, self._first_ids = search, ids[self.firsts]
        is_sorted = (self._first_ids[1:] > self._first_ids[:-1]).all()
        self._by_id = None if is_sorted else self._first_ids.argsort()
        # Each search makes a filter over all the rows, so their number must not grow with them.
        self.max_block = max(Space.max_block, self.n_classes // 2048 * 64)

    def near(self, classes: Array, mask: Array) -> RangeResult:
        is_allowed = np.unpackbits(mask.view(np.uint8), count=self.n_classes, bitorder="little")
        allowed = self._first_ids[is_allowed.view(bool)]
        offsets, distances, ids = self._search(self._first_ids[classes], allowed)
        if self._by_id is None:
            return RangeResult(offsets, distances, self._first_ids.searchsorted(ids))
        found = self._by_id[self._first_ids.searchsorted(ids, sorter=self._by_id)]
        order = np.lexsort((found, distances, classes.repeat(np.diff(offsets))))
        return RangeResult(offsets, distances[order], found[order])


def set_bits(mask: Array, first: int, values: Array) -> None:
    """`first` is a multiple of 8, and any rest of the last byte is cleared."""
    packed = np.packbits(values, bitorder="little")
    mask.view(np.uint8)[first // 8 :][: len(packed)] = packed
