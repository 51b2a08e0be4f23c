"""All of an index's rows, as an immutable value.

Every change returns a new table that shares what did not change. An index publishes it by one
assignment, so a search needs no lock, and an error or Ctrl-C leaves the old table whole.
"""

from collections.abc import Callable, Iterator
from dataclasses import asdict
from typing import Any

import numpy as np

from bitkin import _core
from bitkin.matrices import Array
from bitkin.storage.columns import (
    Columns,
    check_shapes,
    concatenate,
    in_id_order,
    n_bytes,
    read_names,
    rows_named,
    take,
)
from bitkin.storage.layout import Layout
from bitkin.storage.segment import Segment

MAX_ROWS = 2**32 - 1
SMALL_BATCH = 64  # up to this many rows wait in the tail, which spares each add a segment
TAIL_BATCHES = 256
SEGMENT_BYTES = 1 << 30
MERGE_BYTES = 1 << 27  # merging copies this much at most, or an eighth of the index
NO_IDS = np.empty(0, np.int64)


class Table:
    __slots__ = (
        "_sealed",
        "_snapshot",
        "layout",
        "n_rows",
        "next_id",
        "segments",
        "tail",
        "tail_ids",
    )

    def __init__(
        self,
        layout: Layout,
        segments: tuple[Segment, ...] = (),
        next_id: int = 0,
        tail: tuple[Columns, ...] = (),
        tail_ids: Array = NO_IDS,
    ) -> None:
        self.layout = layout
        self.segments = segments
        self.next_id = next_id  # above every id ever used
        self.tail = tail
        self.tail_ids = tail_ids
        self.n_rows: int = sum([segment.n_live for segment in segments]) + len(tail_ids)
        self._sealed: Table | None = None
        self._snapshot: _core.Snapshot | None = None

    # Reading

    def sealed(self) -> "Table":
        """The same rows with the tail made a segment. Racing readers compute equal tables."""
        if not self.tail:
            return self
        if self._sealed is None:
            segment = Segment.build(self.layout, concatenate(self.tail))
            self._sealed = Table(self.layout, (*self.segments, segment), self.next_id)
        return self._sealed

    def snapshot(self) -> _core.Snapshot:
        return self.sealed()._segments_snapshot()

    def _segments_snapshot(self) -> _core.Snapshot:
        if self._snapshot is None:
            parts = tuple([(segment.native, segment.live) for segment in self.segments])
            n_live = self.n_rows - len(self.tail_ids)
            self._snapshot = _core.Snapshot(self.layout.schema, parts, n_live)
        return self._snapshot

    @property
    def nbytes(self) -> int:
        return sum(s.nbytes for s in self.segments) + sum(map(n_bytes, self.tail))

    def contains(self, ids: Array) -> Array:
        if self.tail and len(ids) <= SMALL_BATCH:
            in_tail = (ids[:, None] == self.tail_ids).any(axis=1)
            return (self._segments_snapshot().locate(ids) >= 0) | in_tail  # type: ignore[no-any-return]
        return self.snapshot().locate(ids) >= 0

    def ids(self) -> Array:
        parts = [segment.rows["ids"][segment.live_rows()] for segment in self.segments]
        return np.sort(np.concatenate([*parts, self.tail_ids]), kind="stable")

    def codes(self) -> tuple[Array, Array]:
        """Every id in order, and its row-major code."""
        batches: list[Columns] = [
            {"ids": NO_IDS, "codes": np.empty((0, -(-self.layout.n_bits // 8)), np.uint8)}
        ]
        batches += [
            s._replace(rows={"ids": s.rows["ids"]}).batch(self.layout)
            for s in self.sealed().segments
        ]
        columns = in_id_order(concatenate(batches[1:] or batches))
        return columns["ids"], columns["codes"]

    def _find(self, ids: Array) -> Iterator[tuple[int, Segment, Array, Array]]:
        """For each segment that holds some: its number, itself, their places in `ids`, its rows."""
        positions = self.snapshot().locate(ids)
        if (positions < 0).any():
            raise KeyError(f"id {ids[positions.argmin()]} is not in the index")
        for number, segment in enumerate(self.sealed().segments):
            places = np.flatnonzero((positions >= 0) & (positions < segment.n_rows))
            if len(places):
                yield number, segment, places, positions[places]
            positions = positions - segment.n_rows

    def take(self, ids: Array) -> Columns:
        """The rows with these ids, of which there is at least one, in order and without codes."""
        found = list(self._find(ids))
        rows = concatenate([take(segment.rows, rows) for _, segment, _, rows in found])
        if len(found) == 1:
            return rows
        return take(rows, np.concatenate([places for _, _, places, _ in found]).argsort())

    def take_codes(self, ids: Array) -> Array:
        codes = np.empty((len(ids), -(-self.layout.n_bits // 8)), np.uint8)
        for _, segment, places, rows in self._find(ids):
            codes[places] = segment.codes(self.layout)["codes"][rows]
        return codes

    def ids_named(self, names: list[str]) -> list[tuple[str | None, int]]:
        found: list[tuple[str | None, int]] = []
        for segment in self.sealed().segments:
            rows = rows_named(segment.rows, names)
            rows = rows[segment.is_live(rows)]
            ids = segment.rows["ids"][rows].tolist()
            found += zip(read_names(segment.rows, rows), ids, strict=True)
        return found

    def names(self, ids: Array) -> Array:
        names = np.empty(len(ids), object)
        for _, segment, places, rows in self._find(ids):
            names[places] = read_names(segment.rows, rows)
        return names

    @property
    def has_names(self) -> bool:
        return any("names" in segment.rows for segment in self.sealed().segments)

    # Changing

    def appended(self, batch: Columns) -> "Table":
        """With a batch of new ids in rising order. Only its "codes" may be the caller's memory."""
        ids = batch["ids"]
        if self.n_rows + len(ids) > MAX_ROWS:
            raise ValueError(f"an index holds at most {MAX_ROWS} rows")
        next_id = max(self.next_id, int(ids[-1]) + 1)
        if len(ids) > SMALL_BATCH:
            segments = (*self.sealed().segments, Segment.build(self.layout, batch))
            return Table(self.layout, self._tidy(segments), next_id)
        if "codes" in batch:
            batch["codes"] = batch["codes"].copy()
        if self._sealed is not None or len(self.tail) >= TAIL_BATCHES:
            return Table(self.layout, self._tidy(self.sealed().segments), next_id, (batch,), ids)
        tail_ids = np.concatenate((self.tail_ids, ids))
        return Table(self.layout, self.segments, next_id, (*self.tail, batch), tail_ids)

    def without(self, ids: Array) -> "Table":
        """`ids` are distinct. One that is unknown raises KeyError."""
        segments = list(self.sealed().segments)
        for number, segment, _, rows in self._find(ids):
            segments[number] = segment.without(rows)
        return Table(self.layout, self._tidy(tuple(segments)), self.next_id)

    def rearranged(self, layout: Layout) -> "Table":
        """With the same codes in another layout."""
        return self.recoded(layout, lambda segment: segment.codes(self.layout)["codes"])

    def recoded(self, layout: Layout, encode: Callable[[Segment], Array]) -> "Table":
        """With new codes for every row. The stored rows are shared, not copied."""
        segments = []
        for old in self.sealed().segments:
            new = Segment.of(layout, old.rows, layout.arrange(encode(old)))
            segments.append(new._replace(live=old.live, n_live=old.n_live))
        return Table(layout, tuple(segments), self.next_id)

    def _tidy(self, segments: tuple[Segment, ...]) -> tuple[Segment, ...]:
        """Reclaim removed rows, and merge so that sizes fall geometrically.

        A row is then copied O(log n) times, and a search visits O(log n) segments.
        """
        limit = min(SEGMENT_BYTES, max(MERGE_BYTES, sum([s.nbytes for s in segments]) // 8))
        groups: list[tuple[list[Segment], int, float]] = []
        for segment in segments:
            group, n_live, size = [segment], segment.n_live, segment.live_bytes
            while groups and groups[-1][1] <= 2 * n_live and groups[-1][2] + size <= limit:
                earlier = groups.pop()
                group, n_live, size = earlier[0] + group, earlier[1] + n_live, earlier[2] + size
            if n_live:
                groups.append((group, n_live, size))
        return tuple(
            group[0]
            if len(group) == 1 and n_live > 0.8 * group[0].n_rows
            else Segment.build(self.layout, concatenate([s.batch(self.layout) for s in group]))
            for group, n_live, _ in groups
        )

    # Saving

    def state(self) -> dict[str, Any]:
        """Removed rows are left out. Segments come lazily, so only one is ever copied at a time."""
        segments = (segment.compacted(self.layout) for segment in self.sealed().segments)
        return {
            "layout": asdict(self.layout),
            "next_id": self.next_id,
            "segments": ({"rows": s.rows, "arranged": s.arranged} for s in segments),
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Table":
        layout = Layout(**state["layout"])
        segments = []
        for saved in state["segments"]:
            check_shapes(saved["rows"])
            segments.append(Segment.of(layout, saved["rows"], saved["arranged"]))
            if segments[-1].rows["ids"][-1] >= state["next_id"]:
                raise ValueError("an id is above the id counter")
        return cls(layout, tuple(segments), int(state["next_id"]))
