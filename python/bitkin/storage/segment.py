"""A run of rows that never changes. Removing rows makes a new mask over the same arrays."""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from bitkin import _core
from bitkin._utils.matrices import Array
from bitkin._utils.memory import MIN_SPILLED_BYTES, for_scattered_reads
from bitkin.storage.code_lists import RowSlots
from bitkin.storage.columns import Columns, take
from bitkin.storage.layout import Layout

# Reading one row out of bit planes takes about as long as decoding this many in bulk.
ROW_READ_COST = 128
BUFFER_ROWS = 64  # up to this size, the last segment is rebuilt with each write's rows added


def full_mask(n_rows: int) -> Array:
    live = np.zeros(-(-n_rows // _core.TILE_ROWS) * _core.TILE_ROWS // 64, np.uint64)
    live[: n_rows // 64] = 2**64 - 1
    if n_rows % 64:
        live[n_rows // 64] = (1 << n_rows % 64) - 1
    return live


_shared_full_mask = lru_cache(_core.TILE_ROWS)(full_mask)


class Segment(NamedTuple):
    rows: Columns  # in order of id
    arranged: Columns  # the codes, as the layout holds them
    native: _core.Segment
    live: Array  # one bit a row, in whole tiles
    n_rows: int
    n_live: int
    nbytes: int
    # Structures that searches derive from the rows, each with an `nbytes`. They are never saved and
    # never change a result. Threads take no lock on them, and at worst build one twice.
    cache: dict[str, Any]

    @classmethod
    def of(cls, layout: Layout, rows: Columns, arranged: Columns) -> Segment:
        n_rows, columns = len(rows["ids"]), rows | arranged
        live = (_shared_full_mask if n_rows <= _core.TILE_ROWS else full_mask)(n_rows)
        nbytes = sum([column.nbytes for column in columns.values()], live.nbytes)
        if (vectors := rows.get("vectors")) is not None and vectors.nbytes >= MIN_SPILLED_BYTES:
            columns["scattered_vectors"] = for_scattered_reads(vectors)
        native = _core.Segment(layout.schema, columns)
        return cls(rows, arranged, native, live, n_rows, n_rows, nbytes, {})

    @classmethod
    def build(cls, layout: Layout, batch: Columns) -> Segment:
        """From rows in order of id, with any row-major codes in the column "codes"."""
        rows = dict(batch)
        codes = rows.pop("codes", None)
        segment = cls.of(layout, rows, layout.arrange(codes))
        if codes is not None and segment.n_rows < BUFFER_ROWS:  # the next write needs them again
            segment.cache["codes"] = codes.copy()
        return segment

    def with_codes(self, layout: Layout, codes: Array) -> Segment:
        """The stored rows are shared, not copied."""
        new = Segment.of(layout, self.rows, layout.arrange(codes))
        return new._replace(live=self.live, n_live=self.n_live)

    def live_rows(self) -> Array:
        return np.flatnonzero(np.unpackbits(self.live.view(np.uint8), bitorder="little"))

    def is_live(self, rows: Array) -> Array:
        return np.asarray(self.live[rows >> 6] >> (rows & 63).astype(np.uint64) & 1, bool)

    def without(self, rows: Array) -> Segment:
        """`rows` are distinct and live."""
        live = self.live.copy()
        np.bitwise_xor.at(live, rows >> 6, np.uint64(1) << (rows & 63).astype(np.uint64))
        return self._replace(live=live, n_live=self.n_live - len(rows))

    def codes(self, layout: Layout) -> Array:
        """Row-major, with those of removed rows."""
        if (codes := self.cache.get("codes")) is not None:
            return np.asarray(codes)
        return layout.read_codes(self.arranged, self.native)[: self.n_rows]

    def take_codes(self, layout: Layout, rows: Array) -> Array:
        if layout.arrangement == "planes" and len(rows) * ROW_READ_COST < self.n_rows:
            return self.native.rows_from_planes(rows)
        if layout.arrangement == "code_lists":
            known = self.cache.get("slots") or self.cache.setdefault(
                "slots", RowSlots.of(self.arranged)
            )
            return _core.read_code_lists(layout.schema, self.native, known.slots[rows])
        return self.codes(layout).take(rows, axis=0)

    def batch(self, layout: Layout) -> Columns:
        """The live rows, as `build` takes them."""
        columns = self.rows | {"codes": self.codes(layout)} if self.arranged else self.rows
        if self.n_live == self.n_rows:
            return columns
        return take(columns, self.live_rows(), for_segment=True)

    def compacted(self, layout: Layout) -> Segment:
        """Without its removed rows, and giving the same answers."""
        if self.n_live == self.n_rows:
            return self
        new = Segment.build(layout, self.batch(layout))
        # Inverted lists are probed in order of these bounds, which removed rows may have set.
        bounds = {name: self.arranged[name] for name in self.arranged.keys() & {"list_bounds"}}
        return Segment.of(layout, new.rows, new.arranged | bounds) if bounds else new
