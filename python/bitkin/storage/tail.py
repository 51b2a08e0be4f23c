"""Room after a table's newest rows, so that a search after each add does not set off merges."""

from typing import NamedTuple

from bitkin.matrices import Array
from bitkin.storage.columns import RAGGED, STARTS, Columns, empty, n_bytes
from bitkin.storage.segment import Segment
from bitkin.storage.table import Table

GROWTH = 128  # a tail has room for this many times its first batch
MOST_BYTES = 1 << 19


class Tail(NamedTuple):
    """Its segment views the start of its buffers. Rows are only ever written past that, so tables
    that searches hold do not change. A tail therefore has one owner."""

    buffers: Columns
    segment: Segment

    def written(self, table: Table, batch: Columns) -> Columns | None:
        """Its rows and then the batch's, if it still ends the table and the batch can follow it."""
        n_rows, buffers = self.segment.n_rows, self.buffers
        if not table.segments or table.segments[-1] is not self.segment:
            return None
        if batch.keys() != buffers.keys() or batch["ids"][0] <= buffers["ids"][n_rows - 1]:
            return None
        return _write(buffers, n_rows, batch)


def appended(table: Table, tail: Tail | None, batch: Columns) -> tuple[Table, Tail | None]:
    """Like `Table.appended`, with the tail to pass in next time."""
    if tail and (rows := tail.written(table, batch)):
        buffers, earlier = tail.buffers, table.segments[:-1]
    elif len(batch["ids"]) <= GROWTH // 4 and (growth := MOST_BYTES // n_bytes(batch)) >= 4:
        buffers = {name: _room_for(column, min(growth, GROWTH)) for name, column in batch.items()}
        rows, earlier = _write(buffers, 0, batch), table.tidied().segments
    else:
        return table.appended(batch), None
    assert rows is not None
    segment = Segment.in_order(table.layout, rows)
    return table.ending_in(segment, earlier), Tail(buffers, segment)


def _room_for(column: Array, growth: int) -> Array:
    return empty((growth * len(column), *column.shape[1:]), column.dtype)


def _write(buffers: Columns, n_rows: int, batch: Columns) -> Columns | None:
    """None if a column has no room, or is of a type that its buffer cannot hold."""
    rows = {}
    for name, column in batch.items():
        buffer, first = buffers[name], n_rows
        if name in RAGGED:
            first = n_rows and buffers[RAGGED[name]][n_rows]
        elif name in STARTS and n_rows:
            column, first = column[1:] + buffer[n_rows], n_rows + 1
        last = first + len(column)
        if last > len(buffer) or column.dtype != buffer.dtype:
            return None
        buffer[first:last] = column
        rows[name] = buffer[:last]
    return rows
