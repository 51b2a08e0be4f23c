"""How a segment arranges its rows' codes for searching."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bitkin import _core
from bitkin._utils.matrices import Array
from bitkin._utils.memory import empty, pageable
from bitkin._utils.metrics import CODE_METRICS, Metric
from bitkin.storage import code_lists
from bitkin.storage.columns import Columns


@dataclass(frozen=True)
class Layout:
    """What all of an index's segments share. With no arrangement, rows have no codes."""

    metric: Metric
    dim: int = 0
    n_bits: int = 0
    arrangement: str | None = None
    n_tables: int = 0
    key_bits: int = 0
    n_lists: int = 0
    p: float = 2.0  # of the metric "lp"
    centre: Array | None = field(default=None, compare=False)  # see storage.offsets

    @cached_property
    def schema(self) -> _core.Schema:
        sizes = self.n_bits, self.dim, self.n_tables, self.key_bits, self.n_lists
        return _core.Schema(self.metric.native, *sizes, self.p, self.centre, self.metric.weights)

    @cached_property
    def width(self) -> int:
        """Of a row as users give it: its values, or a code's bytes."""
        return -(-self.n_bits // 8) if self.metric.name in CODE_METRICS else self.dim

    def bare(self, codes: Array) -> Array:
        """Row-major codes, without the list numbers that end those of "code_lists"."""
        return np.ascontiguousarray(codes[:, : -(-self.n_bits // 8)])

    def arrange(self, codes: Array | None) -> Columns:
        """New arrays that hold these row-major codes."""
        if self.arrangement is None or codes is None:
            return {}
        return ARRANGEMENTS[self.arrangement].arrange(self, codes)

    def read_codes(self, arranged: Columns, segment: _core.Segment) -> Array:
        """Row-major codes, perhaps with padding rows at the end."""
        return ARRANGEMENTS[self.arrangement or ""].read(self, arranged, segment)


class Arrangement(NamedTuple):
    arrange: Callable[[Layout, Array], Columns]
    read: Callable[[Layout, Columns, _core.Segment], Array]


def _blocks_from_codes(layout: Layout, codes: Array) -> Columns:
    n_full, n_left = divmod(len(codes), _core.BLOCK_ROWS)
    blocks = empty((n_full + (n_left > 0), codes.shape[1], _core.BLOCK_ROWS), np.uint8)
    by_row = blocks.transpose(0, 2, 1)
    by_row[:n_full] = codes[: len(codes) - n_left].reshape(by_row[:n_full].shape)
    by_row[n_full:] = 0
    by_row[n_full:, :n_left] = codes[len(codes) - n_left :]
    return {"blocks": blocks}


def _codes_from_blocks(layout: Layout, arranged: Columns, segment: _core.Segment) -> Array:
    blocks = arranged["blocks"]
    return np.ascontiguousarray(blocks.transpose(0, 2, 1)).reshape(-1, blocks.shape[1])


def _buckets_from_codes(layout: Layout, codes: Array) -> Columns:
    """Each table has the whole codes in its own order, so that a bucket is read in one run."""
    tables = _core.tables_from_codes(layout.schema, codes)
    rows = tables["table_rows"]
    blocks = empty(
        (len(rows), -(-len(codes) // _core.BLOCK_ROWS), codes.shape[1], _core.BLOCK_ROWS), np.uint8
    )
    for table, order in enumerate(rows):
        blocks[table] = _blocks_from_codes(layout, codes.take(order, axis=0))["blocks"]
    return tables | {"table_codes": blocks}


def _codes_from_buckets(layout: Layout, arranged: Columns, segment: _core.Segment) -> Array:
    rows = arranged["table_rows"][0]
    by_slot = _codes_from_blocks(layout, {"blocks": arranged["table_codes"][0]}, segment)
    codes: Array = np.zeros_like(by_slot)
    codes[rows] = by_slot[: len(rows)]
    return codes


def _keys_from_codes(layout: Layout, codes: Array) -> Columns:
    """These codes are each table's 32-bit key, and then any short code."""
    tables: Columns = _core.tables_from_codes(layout.schema, codes)
    if (short := codes[:, 4 * layout.n_tables :]).shape[1]:
        tables["short_codes"] = empty(short.shape, np.uint8)
        tables["short_codes"][:] = short
    return tables


def _codes_from_keys(layout: Layout, arranged: Columns, segment: _core.Segment) -> Array:
    keys = np.zeros(arranged["table_rows"].shape[::-1], ">u4")
    np.put_along_axis(keys.T, arranged["table_rows"], arranged["table_keys"], axis=1)
    short = [arranged["short_codes"]] if "short_codes" in arranged else []
    return np.hstack([keys.view(np.uint8), *short])


ARRANGEMENTS = {
    "planes": Arrangement(
        lambda layout, codes: _core.planes_from_codes(layout.schema, codes),
        lambda layout, arranged, segment: segment.codes_from_planes(),
    ),
    "blocks": Arrangement(_blocks_from_codes, _codes_from_blocks),
    "code_lists": Arrangement(
        lambda layout, codes: code_lists.arrange(layout.n_lists, codes),
        lambda layout, arranged, segment: code_lists.read(layout.schema, arranged, segment),
    ),
    "lists": Arrangement(
        lambda layout, codes: _core.lists_from_codes(layout.schema, codes, pageable),
        lambda layout, arranged, segment: _core.codes_from_lists(layout.schema, segment, pageable),
    ),
    "buckets": Arrangement(_buckets_from_codes, _codes_from_buckets),
    "keys": Arrangement(_keys_from_codes, _codes_from_keys),
}
