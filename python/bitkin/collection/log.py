"""The table that says which vectors a collection has: a checkpoint, and the changes since."""

from sqlite3 import Connection
from typing import Any, NamedTuple, Self

import msgpack
import numpy as np
from xxhash import xxh32_intdigest

from bitkin._utils.matrices import Array
from bitkin.collection.database import Damage, patiently
from bitkin.collection.values import Kinds, merged_kinds
from bitkin.file.serialization import Tree
from bitkin.storage.dataset import NO_IDS

SCHEMA = """CREATE TABLE log (
    version INTEGER PRIMARY KEY, checksum INTEGER NOT NULL, entry BLOB NOT NULL
)"""
NO_ROWS = np.empty((0, 1), np.float32)
# Replaying takes about as long as reading so many values: for an entry, a row and a removal.
ENTRY_COST, MIN_ROW_COST, REMOVAL_COST = 1024, 128, 16


class Change(NamedTuple):
    """New rows take the next ids. Removed ids may be among those."""

    rows: Any = NO_ROWS
    removed: Array = NO_IDS
    kinds: Any = {}  # noqa: RUF012

    @classmethod
    def of(cls, entry: Tree) -> Self:
        rows = np.frombuffer(entry["rows"], entry["dtype"]).reshape(-1, entry["width"])
        return cls(rows, np.frombuffer(entry["removed"], "<i8"), entry["kinds"])

    @classmethod
    def joined(cls, changes: list[Self]) -> Self:
        if len(changes) == 1:
            return changes[0]
        kinds: Kinds = {}
        for change in changes:
            kinds = merged_kinds(kinds, change.kinds)
        rows = [change.rows for change in changes if len(change.rows)] or [NO_ROWS]
        return cls(np.concatenate(rows), np.concatenate([c.removed for c in changes]), kinds)

    def entry(self, dtype: str) -> Tree:
        return {
            "rows": np.asarray(self.rows, dtype).tobytes(),
            "dtype": dtype,
            "width": self.rows.shape[1],
            "removed": self.removed.tobytes(),
            "kinds": listed_kinds(self.kinds),
        }

    @property
    def cost(self) -> int:
        n_rows, width = self.rows.shape
        return int(
            ENTRY_COST + n_rows * max(width, MIN_ROW_COST) + len(self.removed) * REMOVAL_COST
        )


def listed_kinds(kinds: Any) -> dict[str, list[str]]:
    return {name: sorted(kinds[name]) for name in sorted(kinds)}


def since(connection: Connection, version: int) -> list[tuple[int, Tree]]:
    """As a transaction's first statement, this fixes what the others see."""
    statement = "SELECT version, checksum, entry FROM log WHERE version > ? ORDER BY version"
    entries = []
    for number, checksum, entry in patiently(connection, statement, (version,)):
        if not isinstance(entry, bytes) or xxh32_intdigest(entry, number & 0xFFFFFFFF) != checksum:
            raise Damage("an entry of the log fails its checksum")
        entries.append((number, msgpack.unpackb(entry, unicode_errors="surrogatepass")))
    return entries


def append(connection: Connection, version: int, tree: Tree) -> None:
    entry = msgpack.packb(tree, unicode_errors="surrogatepass")
    checksum = xxh32_intdigest(entry, version & 0xFFFFFFFF)
    connection.execute("INSERT INTO log VALUES (?, ?, ?)", (version, checksum, entry))


def restart(connection: Connection, version: int, tree: Tree) -> None:
    connection.execute("DELETE FROM log")
    append(connection, version, tree)
