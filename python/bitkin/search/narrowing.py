"""Making searches under a narrow filter cheap.

Skipping the inverted lists that have no eligible row changes results, and is cheap, so it is done
as the filter is made. Compacting the codes takes longer and changes no result, so it waits until
there are enough queries to repay it.
"""

import math

import numpy as np

from bitkin import _core
from bitkin._utils.matrices import Array
from bitkin.search import costs
from bitkin.storage.dataset import Dataset
from bitkin.storage.segment import Segment

# The constants in this file were set by hand, against the `filters` case of `bench`.
MAX_LISTED_SHARE = 0.75  # a filter that leaves more of the rows has little to skip or compact
MAX_COPIED_SHARE = 0.125  # of other arrangements, whose compaction copies the stored rows too
MIN_ROWS_TO_SKIP = 512  # fewer are nearly always searched exactly


def skipping_empty_lists(data: Dataset, snapshot: _core.Snapshot) -> _core.Snapshot:
    """`snapshot` is the dataset's own, under a filter."""
    return _skipping(data, snapshot, len(data.snapshot))


def _skipping(data: Dataset, snapshot: _core.Snapshot, n_before: int) -> _core.Snapshot:
    is_narrow = MIN_ROWS_TO_SKIP <= len(snapshot) <= MAX_LISTED_SHARE * n_before
    if not (is_narrow and data.layout.arrangement == "lists"):
        return snapshot
    return snapshot.skipping_empty_lists([_row_lists(s) for s in data.segments if s.arranged])


def within(data: Dataset, segments: tuple[Segment, ...]) -> Dataset:
    """Like `Dataset.narrowed`, from some of its segments under narrower masks."""
    new = Dataset(data.layout, segments, data.next_id)
    new.n_rows, new.snapshot = data.n_rows, _skipping(new, new.snapshot, data.n_rows)
    return new


def _row_lists(segment: Segment) -> Array:
    """Each row's inverted list."""
    if (known := segment.cache.get("row_lists")) is None:
        starts = segment.arranged["list_starts"]
        rows = segment.arranged["list_rows"][: starts[-1]]
        lists = np.arange(len(starts) - 1, dtype=np.uint32).repeat(np.diff(starts))
        known = np.zeros(segment.n_rows, np.uint32)
        known[rows] = lists
        # Padding names row 0 too, but only the real one comes first in its list.
        firsts = starts[:-1][np.diff(starts) > 0]
        known[0] = lists[firsts[rows[firsts].argmin()]]
        segment.cache["row_lists"] = known
    return np.asarray(known)


def queries_to_repay(data: Dataset, snapshot: _core.Snapshot) -> float:
    """How many queries under this filter save the time that `compacted` takes."""
    layout, n_eligible, n_before = data.layout, len(snapshot), len(data.snapshot)
    if layout.arrangement == "lists" and 0 < n_eligible <= MAX_LISTED_SHARE * n_before:
        return costs.list_compaction_queries(n_before, n_eligible, layout.n_bits, layout.dim)
    is_copied = layout.arrangement in ("planes", "blocks", "code_lists")
    if is_copied and 0 < n_eligible <= MAX_COPIED_SHARE * n_before:
        return costs.SCAN_COMPACTION_QUERIES
    return math.inf


def compacted(data: Dataset, snapshot: _core.Snapshot) -> Dataset:
    """The eligible rows, with codes that hold no others."""
    if data.layout.arrangement == "lists":
        return data.narrowed(snapshot.with_compact_lists())
    segments = [s.compacted(data.layout) for s in data.narrowed(snapshot).segments if s.n_live]
    copied = Dataset(data.layout, tuple(segments), data.next_id)
    copied.n_rows = data.n_rows
    return copied
