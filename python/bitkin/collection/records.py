"""The table of records. A record never changes: an upsert replaces it by one with a new id."""

from collections.abc import Iterator, Sequence
from itertools import count
from sqlite3 import Connection

from xxhash import xxh32_intdigest

from bitkin.collection import values, words
from bitkin.collection.batches import Batch
from bitkin.collection.database import Damage, select_among
from bitkin.collection.values import Fields

SCHEMA = """CREATE TABLE records (
    id INTEGER PRIMARY KEY, key TEXT NOT NULL UNIQUE, checksum INTEGER NOT NULL,
    fields BLOB NOT NULL, text_checksum INTEGER, text TEXT
)"""
BLOCK_ROWS = 1 << 14


# SQLite does not notice a changed byte within a value.
def _checksum(id: int, key: str, fields: bytes) -> int:
    return xxh32_intdigest(key.encode() + fields, id & 0xFFFFFFFF)


def _text_checksum(text: str | None) -> int | None:
    return None if text is None else xxh32_intdigest(text.encode())


def _verify(rows: list[tuple[int, str, bytes, int]]) -> None:
    try:
        is_sound = all(_checksum(id, key, fields) == own for id, key, fields, own in rows)
    except (TypeError, AttributeError):
        is_sound = False
    if not is_sound:
        raise Damage("a record fails its checksum")


def ids_of(connection: Connection, keys: Sequence[str]) -> dict[str, int]:
    """Of those keys that exist."""
    return dict(select_among(connection, "SELECT key, id FROM records WHERE key IN", keys))


def keys_of(connection: Connection, ids: list[int]) -> list[str]:
    blocks = (ids[first : first + BLOCK_ROWS] for first in range(0, len(ids), BLOCK_ROWS))
    return [key for block in blocks for key, _, _ in read(connection, block)]


def insert(connection: Connection, first_id: int, batch: Batch) -> None:
    keys, fields, texts, _ = batch
    checksums = map(_checksum, count(first_id), keys, fields)
    columns = [count(first_id), keys, checksums, fields]
    if texts.count(None) == len(texts):  # binding None is slow
        statement = "INSERT INTO records VALUES (?, ?, ?, ?, NULL, NULL)"
        connection.executemany(statement, zip(*columns, strict=False))
        return
    rows = zip(*columns, map(_text_checksum, texts), texts, strict=False)
    connection.executemany("INSERT INTO records VALUES (?, ?, ?, ?, ?, ?)", rows)
    words.add(connection, enumerate(texts, first_id))


def delete(connection: Connection, ids: list[int]) -> None:
    start = "SELECT id, text FROM records WHERE text IS NOT NULL AND id IN"
    words.remove(connection, select_among(connection, start, ids))
    connection.executemany("DELETE FROM records WHERE id = ?", zip(ids))


def read(connection: Connection, ids: list[int]) -> list[tuple[str, Fields, str | None]]:
    """Each one's key, fields and text. A repeated id gets a dict of its own."""
    start = "SELECT id, key, fields, checksum, text, text_checksum FROM records WHERE id IN"
    by_id = {row[0]: row for row in select_among(connection, start, ids)}
    try:
        rows = [by_id[id] for id in ids]
        is_sound = all(_text_checksum(row[4]) == row[5] for row in rows)
    except (KeyError, AttributeError):
        is_sound = False
    if not is_sound:
        raise Damage("a record is missing, or its text fails its checksum")
    _verify([row[:4] for row in rows])
    decoded = values.decode([row[2] for row in rows])
    return [(row[1], fields, row[4]) for row, fields in zip(rows, decoded, strict=True)]


def fields_between(
    connection: Connection, first: int, last: int
) -> Iterator[tuple[list[int], list[Fields]]]:
    """Blocks of ids, in order, and their fields."""
    statement = "SELECT id, key, fields, checksum FROM records WHERE id BETWEEN ? AND ?"
    statement += " ORDER BY id LIMIT ?"
    while rows := connection.execute(statement, (first, last, BLOCK_ROWS)).fetchall():
        _verify(rows)
        yield [row[0] for row in rows], values.decode([row[2] for row in rows])
        if len(rows) < BLOCK_ROWS:
            return
        first = max(first, rows[-1][0]) + 1
