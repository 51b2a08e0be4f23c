"""All of an index's rows, as an immutable value.

Every change returns a new dataset that shares what did not change. An index publishes it by one
assignment, so a search waits for no writer, and an error or Ctrl-C leaves the old dataset whole.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bitkin import _core
from bitkin._utils.checks import MAX_ROWS
from bitkin._utils.matrices import Array
from bitkin.storage.columns import Columns, concatenate, in_id_order, read_names, take
from bitkin.storage.layout import Layout
from bitkin.storage.segment import BUFFER_ROWS, Segment

SEGMENT_BYTES = 1 << 30
MERGE_BYTES = 1 << 27  # one merge copies at most this much, or an eighth of the index
MIN_LIVE_SHARE = 0.8  # at or below this, a segment is copied without its removed rows
NO_IDS = np.empty(0, np.int64)


def too_many_rows() -> ValueError:
    return ValueError(f"an index holds at most {MAX_ROWS:,} rows; a ShardedIndex holds more")


class Dataset:
    __slots__ = ("layout", "n_rows", "next_id", "segments", "snapshot")

    def __init__(
        self, layout: Layout, segments: tuple[Segment, ...] = (), next_id: int = 0
    ) -> None:
        self.layout, self.segments = layout, segments
        self.next_id = next_id  # above every id ever used
        self.n_rows: int = sum([segment.n_live for segment in segments])
        parts = tuple([(segment.native, segment.live) for segment in segments])
        self.snapshot = _core.Snapshot(layout.schema, parts, self.n_rows)

    # Reading

    @property
    def nbytes(self) -> int:
        return sum([segment.nbytes for segment in self.segments])

    @property
    def has_names(self) -> bool:
        return any("names" in segment.rows for segment in self.segments)

    def contains(self, ids: Array) -> Array:
        return self.snapshot.locate(ids) >= 0

    def ids_by_age(self) -> Array:
        return np.concatenate([NO_IDS, *(s.rows["ids"][s.live_rows()] for s in self.segments)])

    def ids(self) -> Array:
        return np.sort(self.ids_by_age(), kind="stable")

    def codes(self) -> tuple[Array, Array]:
        """Every id in order, and its row-major code."""
        batches = [
            s._replace(rows={"ids": s.rows["ids"]}).batch(self.layout) for s in self.segments
        ]
        empty: Columns = {"ids": NO_IDS, "codes": self.take_codes(NO_IDS)}
        columns = in_id_order(concatenate(batches or [empty]))
        return columns["ids"], self.layout.bare(columns["codes"])

    def locate(self, ids: Array) -> Iterator[tuple[int, Segment, Array, Array]]:
        """For each segment that holds some: its number, itself, their places in `ids`, its rows."""
        positions = self.snapshot.locate(ids)
        if (first := positions.min(initial=MAX_ROWS)) < 0:
            raise KeyError(f"id {ids[positions.argmin()]} is not in the index")
        first, last, end = int(first), int(positions.max(initial=-1)), 0
        for number, segment in enumerate(self.segments):
            start, end = end, end + segment.n_rows
            if first < end and start <= last:
                places = np.flatnonzero((positions >= start) & (positions < end))
                if len(places):
                    yield number, segment, places, positions[places] - start

    def take(self, ids: Array) -> Columns:
        """The rows with these ids, of which there is at least one, in order and without codes."""
        found = list(self.locate(ids))
        rows = concatenate([take(segment.rows, rows) for _, segment, _, rows in found])
        if len(found) == 1:
            return rows
        return take(rows, np.concatenate([places for _, _, places, _ in found]).argsort())

    def take_codes(self, ids: Array) -> Array:
        codes = np.empty((len(ids), -(-self.layout.n_bits // 8)), np.uint8)
        for _, segment, places, rows in self.locate(ids):
            codes[places] = segment.take_codes(self.layout, rows)
        return codes

    def names(self, ids: Array) -> Array:
        names = np.empty(len(ids), object)
        for _, segment, places, rows in self.locate(ids):
            names[places] = read_names(segment.rows, rows)
        return names

    def rearranged(self, arrangement: str) -> Dataset:
        """For searching the same codes in another arrangement, which each segment then caches."""
        layout, segments = replace(self.layout, arrangement=arrangement), []
        for old in self.segments:
            if (new := old.cache.get(arrangement)) is None:
                new = old.with_codes(layout, self.layout.bare(old.codes(self.layout)))
                new = old.cache[arrangement] = new._replace(nbytes=new.arranged[arrangement].nbytes)
            segments.append(new._replace(live=old.live, n_live=old.n_live, cache=old.cache))
        return Dataset(layout, tuple(segments), self.next_id)

    def narrowed(self, snapshot: _core.Snapshot) -> Dataset:
        """Under a filter of its snapshot, for searching only.

        `n_rows` stays that of the index, since a search's parameters follow from it.
        """
        new = Dataset.__new__(Dataset)
        new.layout, new.n_rows, new.next_id = self.layout, self.n_rows, self.next_id
        new.snapshot = snapshot
        new.segments = tuple(
            segment._replace(live=live, n_live=n_live)
            for segment, (live, n_live) in zip(self.segments, snapshot.masks(), strict=True)
        )
        return new

    # Changing

    def appended(self, batch: Columns) -> Dataset:
        """With a batch of new ids in rising order. Only its "codes" may be the caller's memory."""
        layout, segments, ids = self.layout, self.segments, batch["ids"]
        if self.n_rows + len(ids) > MAX_ROWS:
            raise too_many_rows()
        next_id = max(self.next_id, ids.item(-1) + 1)
        has_room = segments and segments[-1].n_rows + len(ids) <= BUFFER_ROWS
        if has_room and bool(segments[-1].arranged) == ("codes" in batch):
            batch = concatenate([segments[-1].batch(layout), batch])
            buffer = Segment.build(
                layout, batch if ids.item(0) >= self.next_id else in_id_order(batch)
            )
            return Dataset(layout, (*segments[:-1], buffer), next_id)
        return self.compacted((*segments, Segment.build(layout, batch)), next_id)

    def without(self, ids: Array) -> Dataset:
        """`ids` are distinct. One that is unknown raises KeyError."""
        return self.compacted(self.segments_without(ids), self.next_id)

    def segments_without(self, ids: Array) -> tuple[Segment, ...]:
        """The same segments, under new masks."""
        segments = list(self.segments)
        for number, segment, _, rows in self.locate(ids):
            segments[number] = segment.without(rows)
        return tuple(segments)

    def reencoded(self, layout: Layout, encode: Callable[[Segment], Array]) -> Dataset:
        segments = tuple(segment.with_codes(layout, encode(segment)) for segment in self.segments)
        return Dataset(layout, segments, self.next_id)

    def compacted(self, segments: tuple[Segment, ...], next_id: int) -> Dataset:
        """With these segments in place of its own, merged so that their sizes fall geometrically.

        A row is then copied O(log n) times, and a search visits O(log n) segments.
        """
        layout, total = self.layout, sum([segment.nbytes for segment in segments])
        limit = min(SEGMENT_BYTES, max(MERGE_BYTES, total // 8))
        groups: list[tuple[list[Segment], int, float]] = []
        for segment in segments:
            group, n_live = [segment], segment.n_live
            size = segment.nbytes * n_live / segment.n_rows
            while groups and groups[-1][1] <= 2 * n_live and groups[-1][2] + size <= limit:
                if layout.arrangement and not segment.arranged:
                    break  # a write buffer without codes cannot join segments that have them
                earlier = groups.pop()
                group, n_live, size = earlier[0] + group, earlier[1] + n_live, earlier[2] + size
            if n_live:
                groups.append((group, n_live, size))
        merged = [
            group[0]
            if len(group) == 1 and n_live > MIN_LIVE_SHARE * group[0].n_rows
            else _merged(layout, group)
            for group, n_live, _ in groups
        ]
        return Dataset(layout, tuple(merged), next_id)


def _merged(layout: Layout, segments: list[Segment]) -> Segment:
    rows = concatenate([segment.batch(layout) for segment in segments], for_segment=True)
    return Segment.build(layout, in_id_order(rows))


class State[ModelT](NamedTuple):
    """Everything that an index holds: its rows, and the model that encoded them."""

    data: Dataset
    model: ModelT
