"""Small writes that wait to join the table together, which spares each of them a segment."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from bitkin.matrices import Array
from bitkin.storage.columns import Columns, name_columns
from bitkin.storage.table import Table
from bitkin.storage.tail import Tail, appended

SMALL_WRITE = 32  # rows
LAST_ID = 2**63 - 1  # what happens at the end of int64 is left to the table
MOST_WRITES, MOST_BYTES = 4096, 1 << 22

# A row's bytes, or None once it is removed; its name; and whether the table has a row of this id.
Entry: TypeAlias = tuple[bytes | None, str | None, bool]


class Queue:
    """Changed only under the index's queue lock, and only by runs of statements with no call in
    them, which neither a signal nor another thread can come between."""

    __slots__ = (
        "dtype",
        "entries",
        "n_added",
        "n_removed",
        "next_id",
        "room",
        "shape",
        "table",
        "tail",
    )

    def __init__(self, table: Table, dtype: Any, width: int, room: int) -> None:
        self.table, self.dtype, self.shape = table, np.dtype(dtype), (1, width)
        self.entries: dict[int, Entry] = {}
        self.tail: Tail | None = None
        self.next_id, self.n_added, self.n_removed = table.next_id, 0, 0
        self.room = min(room, MOST_WRITES, MOST_BYTES // (width * self.dtype.itemsize))

    def state_of(self, id: int) -> tuple[bool, bool]:
        """Whether the index has this id now, and whether the table does."""
        if (entry := self.entries.get(id)) is not None:
            return entry[0] is not None, entry[2]
        in_table = id < self.table.next_id and id in self.table.snapshot()
        return in_table, in_table

    def put_one(self, id: int, row: bytes, replace: bool) -> bool:
        """An id above all others needs no looking up."""
        if not self.next_id <= id < LAST_ID or self.room < 1:
            return self.put([id], [row], None, replace)
        self.entries[id] = row, None, False
        self.next_id, self.room, self.n_added = id + 1, self.room - 1, self.n_added + 1
        return True

    def put(
        self, ids: list[int], rows: list[bytes], names: list[Any] | None, replace: bool
    ) -> bool:
        """False, with nothing done, if there is no room or `add` meets an id that is taken."""
        new, n_replaced = {}, 0
        for at, id in enumerate(ids):
            held, in_table = self.state_of(id)
            if held and not replace:
                return False
            name = names[at] if names else self._name(id) if held else None
            new[id], n_replaced = (rows[at], name, in_table), n_replaced + held
        n_new, next_id = len(ids), max(self.next_id, max(ids) + 1)
        if n_new + n_replaced > self.room or len(new) < n_new or next_id > LAST_ID:
            return False
        self.entries |= new
        self.next_id, self.room = next_id, self.room - n_new - n_replaced
        self.n_added, self.n_removed = self.n_added + n_new, self.n_removed + n_replaced
        return True

    def remove(self, ids: list[int]) -> bool:
        """False, with nothing done, if there is no room or an id is unknown."""
        gone: dict[int, Entry] = {}
        for id in ids:
            held, in_table = self.state_of(id)
            if not held:
                return False
            gone[id] = None, None, in_table
        if (n_gone := len(gone)) > self.room:
            return False
        self.entries |= gone
        self.room, self.n_removed = self.room - n_gone, self.n_removed + n_gone
        return True

    def _name(self, id: int) -> str | None:
        if id in self.entries:
            return self.entries[id][1]
        return self.table.names(np.array([id]))[0] if self.table.has_names else None

    def applied(self, columns_of: Callable[[Array], Columns]) -> tuple[Table, Tail | None]:
        table, tail, entries = self.table, self.tail, self.entries
        if self.n_removed and (replaced := [id for id, entry in entries.items() if entry[2]]):
            table = table.without(np.array(replaced, np.int64))
        if ids := sorted([id for id, entry in entries.items() if entry[0] is not None]):
            rows, names, _ = zip(*map(entries.__getitem__, ids), strict=True)
            batch = columns_of(np.ndarray((len(ids), self.shape[1]), self.dtype, b"".join(rows)))
            batch["ids"] = np.array(ids, np.int64)
            if names.count(None) < len(names):
                batch |= name_columns(names)
            table, tail = appended(table, tail, batch)
        if table.next_id < self.next_id:
            table = Table(table.layout, table.segments, self.next_id)
        return table, tail
