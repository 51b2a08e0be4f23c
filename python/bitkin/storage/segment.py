"""A run of rows that never changes. Removing rows makes a new mask over the same arrays."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from bitkin import _core
from bitkin.matrices import Array
from bitkin.storage.columns import Columns, in_id_order, n_bytes, take
from bitkin.storage.layout import Layout

PICKING_COST = 128  # of one row out of bit planes, in rows decoded in bulk


def _all_live(n_rows: int) -> Array:
    live = np.zeros(-(-n_rows // _core.TILE_ROWS) * _core.TILE_ROWS // 64, np.uint64)
    live[: n_rows // 64] = 2**64 - 1
    if n_rows % 64:
        live[n_rows // 64] = (1 << n_rows % 64) - 1
    return live


_all_live_shared = lru_cache(_core.TILE_ROWS)(_all_live)


class Segment(NamedTuple):
    rows: Columns  # in order of id
    arranged: Columns  # the codes, as the layout holds them
    native: _core.Segment
    live: Array  # one bit a row, in whole tiles
    n_rows: int
    n_live: int
    nbytes: int

    @classmethod
    def of(cls, layout: Layout, rows: Columns, arranged: Columns) -> "Segment":
        n_rows = len(rows["ids"])
        live = (_all_live_shared if n_rows <= _core.TILE_ROWS else _all_live)(n_rows)
        columns = rows | arranged
        native = _core.Segment(layout.schema, columns)
        return cls(rows, arranged, native, live, n_rows, n_rows, n_bytes(columns) + live.nbytes)

    @classmethod
    def build(cls, layout: Layout, batch: Columns) -> "Segment":
        """From rows in any order, with their row-major codes in the column "codes"."""
        return cls.in_order(layout, in_id_order(batch))

    @classmethod
    def in_order(cls, layout: Layout, batch: Columns) -> "Segment":
        rows = dict(batch)
        arranged = layout.arrange(rows.pop("codes", None))
        return cls.of(layout, rows, arranged)

    @property
    def live_bytes(self) -> float:
        return self.nbytes * self.n_live / self.n_rows

    def live_rows(self) -> Array:
        return np.flatnonzero(np.unpackbits(self.live.view(np.uint8), bitorder="little"))

    def is_live(self, rows: Array) -> Array:
        return np.asarray(self.live[rows >> 6] >> (rows & 63).astype(np.uint64) & 1, bool)

    def without(self, rows: Array) -> "Segment":
        """`rows` are distinct and live."""
        live = self.live.copy()
        np.bitwise_xor.at(live, rows >> 6, np.uint64(1) << (rows & 63).astype(np.uint64))
        return self._replace(live=live, n_live=self.n_live - len(rows))

    def codes(self, layout: Layout) -> Columns:
        return layout.read_codes(self.arranged, self.native, self.n_rows)

    def take_codes(self, layout: Layout, rows: Array) -> Array:
        if layout.arrangement == "planes" and len(rows) * PICKING_COST < self.n_rows:
            return self.native.rows_from_planes(rows)
        return self.codes(layout)["codes"].take(rows, axis=0)

    def batch(self, layout: Layout) -> Columns:
        """The live rows, as `build` takes them."""
        columns = self.rows | self.codes(layout)
        return columns if self.n_live == self.n_rows else take(columns, self.live_rows())

    def compacted(self, layout: Layout) -> "Segment":
        """Without its removed rows, and giving the same answers."""
        if self.n_live == self.n_rows:
            return self
        new = Segment.build(layout, self.batch(layout))
        # Cells are probed in order of these bounds, which removed rows may have set.
        bounds = {name: self.arranged[name] for name in self.arranged.keys() & {"cell_bounds"}}
        return Segment.of(layout, new.rows, new.arranged | bounds) if bounds else new
