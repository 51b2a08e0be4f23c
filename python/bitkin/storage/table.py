"""All of an index's rows, as an immutable value.

Every change returns a new table that shares what did not change. An index publishes it by one
assignment, so a search waits for no writer, and an error or Ctrl-C leaves the old table whole.
"""

from collections.abc import Callable, Iterator
from dataclasses import asdict
from typing import Any

import numpy as np

from bitkin import _core
from bitkin.arguments import check_count
from bitkin.matrices import Array
from bitkin.storage.columns import Columns, check_shapes, concatenate, in_id_order, read_names, take
from bitkin.storage.layout import Layout
from bitkin.storage.segment import Segment

MAX_ROWS = 2**32 - 1
SEGMENT_BYTES = 1 << 30
MERGE_BYTES = 1 << 27  # merging copies this much at most, or an eighth of the index
NO_IDS = np.empty(0, np.int64)


def too_many_rows() -> ValueError:
    return ValueError(f"an index holds at most {MAX_ROWS:,} rows; a ShardedIndex holds more")


class Table:
    __slots__ = ("_snapshot", "layout", "n_rows", "next_id", "segments")

    def __init__(
        self, layout: Layout, segments: tuple[Segment, ...] = (), next_id: int = 0
    ) -> None:
        self.layout = layout
        self.segments = segments
        self.next_id = next_id  # above every id ever used
        self.n_rows: int = sum([segment.n_live for segment in segments])
        self._snapshot: _core.Snapshot | None = None

    # Reading

    def snapshot(self) -> _core.Snapshot:
        if self._snapshot is None:
            parts = tuple([(segment.native, segment.live) for segment in self.segments])
            self._snapshot = _core.Snapshot(self.layout.schema, parts, self.n_rows)
        return self._snapshot

    @property
    def nbytes(self) -> int:
        return sum(segment.nbytes for segment in self.segments)

    def contains(self, ids: Array) -> Array:
        return self.snapshot().locate(ids) >= 0

    def ids(self) -> Array:
        parts = [segment.rows["ids"][segment.live_rows()] for segment in self.segments]
        return np.sort(np.concatenate([NO_IDS, *parts]), kind="stable")

    def codes(self) -> tuple[Array, Array]:
        """Every id in order, and its row-major code."""
        batches: list[Columns] = [
            {"ids": NO_IDS, "codes": np.empty((0, -(-self.layout.n_bits // 8)), np.uint8)}
        ]
        batches += [
            s._replace(rows={"ids": s.rows["ids"]}).batch(self.layout) for s in self.segments
        ]
        columns = in_id_order(concatenate(batches[1:] or batches))
        return columns["ids"], columns["codes"]

    def _find(self, ids: Array) -> Iterator[tuple[int, Segment, Array, Array]]:
        """For each segment that holds some: its number, itself, their places in `ids`, its rows."""
        positions = self.snapshot().locate(ids)
        if (positions < 0).any():
            raise KeyError(f"id {ids[positions.argmin()]} is not in the index")
        for number, segment in enumerate(self.segments):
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
            codes[places] = segment.take_codes(self.layout, rows)
        return codes

    def names(self, ids: Array) -> Array:
        names = np.empty(len(ids), object)
        for _, segment, places, rows in self._find(ids):
            names[places] = read_names(segment.rows, rows)
        return names

    @property
    def has_names(self) -> bool:
        return any("names" in segment.rows for segment in self.segments)

    # Changing

    def appended(self, batch: Columns) -> "Table":
        """With a batch of new ids in rising order. Only its "codes" may be the caller's memory."""
        if self.n_rows + len(batch["ids"]) > MAX_ROWS:
            raise too_many_rows()
        return self.ending_in(Segment.in_order(self.layout, batch), self.segments).tidied()

    def ending_in(self, newest: Segment, earlier: tuple[Segment, ...]) -> "Table":
        """With these segments in place of its own, and the id counter past the newest's ids."""
        next_id = max(self.next_id, newest.rows["ids"].item(-1) + 1)
        return Table(self.layout, (*earlier, newest), next_id)

    def without(self, ids: Array) -> "Table":
        """`ids` are distinct. One that is unknown raises KeyError."""
        segments = list(self.segments)
        for number, segment, _, rows in self._find(ids):
            segments[number] = segment.without(rows)
        return Table(self.layout, tuple(segments), self.next_id).tidied()

    def rearranged(self, layout: Layout) -> "Table":
        """With the same codes in another layout."""
        return self.recoded(layout, lambda segment: segment.codes(self.layout)["codes"])

    def recoded(self, layout: Layout, encode: Callable[[Segment], Array]) -> "Table":
        """With new codes for every row. The stored rows are shared, not copied."""
        segments = []
        for old in self.segments:
            new = Segment.of(layout, old.rows, layout.arrange(encode(old)))
            segments.append(new._replace(live=old.live, n_live=old.n_live))
        return Table(layout, tuple(segments), self.next_id)

    def tidied(self) -> "Table":
        """Reclaim removed rows, and merge so that sizes fall geometrically.

        A row is then copied O(log n) times, and a search visits O(log n) segments.
        """
        limit = min(SEGMENT_BYTES, max(MERGE_BYTES, self.nbytes // 8))
        groups: list[tuple[list[Segment], int, float]] = []
        for segment in self.segments:
            group, n_live, size = [segment], segment.n_live, segment.live_bytes
            while groups and groups[-1][1] <= 2 * n_live and groups[-1][2] + size <= limit:
                earlier = groups.pop()
                group, n_live, size = earlier[0] + group, earlier[1] + n_live, earlier[2] + size
            if n_live:
                groups.append((group, n_live, size))
        segments = tuple(
            group[0]
            if len(group) == 1 and n_live > 0.8 * group[0].n_rows
            else Segment.build(self.layout, concatenate([s.batch(self.layout) for s in group]))
            for group, n_live, _ in groups
        )
        return Table(self.layout, segments, self.next_id)

    # Saving

    def state(self) -> dict[str, Any]:
        """Removed rows are left out. Segments come lazily, so only one is ever copied at a time."""
        segments = (segment.compacted(self.layout) for segment in self.segments)
        return {
            "layout": asdict(self.layout),
            "next_id": self.next_id,
            "segments": ({"rows": s.rows, "arranged": s.arranged} for s in segments),
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Table":
        layout = Layout(**state["layout"])
        layout.schema  # noqa: B018  (refuses impossible settings, even with no rows)
        segments = []
        for saved in state["segments"]:
            check_shapes(saved["rows"])
            segments.append(Segment.of(layout, saved["rows"], saved["arranged"]))
            if segments[-1].rows["ids"][-1] >= state["next_id"]:
                raise ValueError("an id is above the id counter")
        table = cls(layout, tuple(segments), check_count("next_id", state["next_id"], 0, 2**63))
        for number, segment in enumerate(segments[1:], 1):
            earlier, ids = cls(layout, tuple(segments[:number])), segment.rows["ids"]
            if (
                any(s.rows["ids"][-1] >= ids[0] for s in earlier.segments)
                and earlier.contains(ids).any()
            ):
                raise ValueError("an id is repeated")
        return table

    def check_columns(self, stored: set[str]) -> None:
        """Refuse segments from a file that do not hold their ids, these columns and their codes."""
        for segment in self.segments:
            own = segment.rows.keys() - (
                {"names", "name_starts"} if "names" in segment.rows else set()
            )
            if own != {"ids", *stored} or not self.layout.fits(segment.arranged):
                raise ValueError("a segment has the wrong columns")
