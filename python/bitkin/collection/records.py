"""The table of records. A record never changes: an upsert replaces it by one with a new id."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice, repeat
from operator import add, and_
from sqlite3 import Connection
from typing import Any

from xxhash import xxh32_intdigest

from bitkin.collection import values, words
from bitkin.collection.batches import Batch
from bitkin.collection.database import MAX_PARAMETERS, Damage, select_among
from bitkin.collection.values import Fields

SCHEMA = """CREATE TABLE records (
    id INTEGER PRIMARY KEY, key TEXT NOT NULL, checksum INTEGER NOT NULL,
    fields BLOB NOT NULL, text_checksum INTEGER, text TEXT
)"""
KEY_INDEX = "CREATE UNIQUE INDEX keys ON records (key)"
BLOCK_ROWS = 1 << 12


# SQLite does not notice a changed byte within a value.
def _checksums(ids: Iterable[int], keys: Iterable[str], fields: Iterable[bytes]) -> Iterator[int]:
    contents = map(add, map(str.encode, keys), fields, strict=True)
    return map(xxh32_intdigest, contents, map(and_, ids, repeat(0xFFFFFFFF)), strict=True)


def _text_checksums(texts: Iterable[str | None]) -> list[int | None]:
    return [None if text is None else xxh32_intdigest(text.encode()) for text in texts]


def _verified(rows: list[Any]) -> list[Any]:
    """The columns of rows of ids, keys, fields and checksums, and perhaps texts and theirs."""
    ids, keys, fields, checksums, *texts = columns = list(zip(*rows, strict=True))
    with suppress(TypeError, AttributeError):
        has_sound_texts = not texts or tuple(_text_checksums(texts[0])) == texts[1]
        if has_sound_texts and tuple(_checksums(ids, keys, fields)) == checksums:
            return columns
    raise Damage("a record fails its checksum")


def ids_of(connection: Connection, keys: Sequence[str]) -> dict[str, int]:
    """Of those keys that exist."""
    return dict(select_among(connection, "SELECT key, id FROM records WHERE key IN", keys))


def keys_of(connection: Connection, ids: list[int]) -> list[str]:
    blocks = (ids[first : first + BLOCK_ROWS] for first in range(0, len(ids), BLOCK_ROWS))
    return [key for block in blocks for key in read(connection, block)[0]]


def insert(connection: Connection, first_id: int, batch: Batch, n_before: int) -> None:
    keys, fields, texts, _ = batch
    ids, has_texts = range(first_id, first_id + len(keys)), texts.count(None) < len(texts)
    columns: list[Iterable[Any]] = [ids, keys, _checksums(ids, keys, fields), fields]
    columns += [_text_checksums(texts), texts] if has_texts else []  # binding None is slow
    row = "(?,?,?,?,?,?)" if has_texts else "(?,?,?,?,NULL,NULL)"
    # Sorting all keys afresh is several times as fast as inserting each in its place.
    if reindexes := len(keys) > max(BLOCK_ROWS, n_before):
        connection.execute("DROP INDEX keys")
    parameters = chain.from_iterable(zip(*columns, strict=True))
    while some := list(islice(parameters, MAX_PARAMETERS // len(columns) * len(columns))):
        rows = ",".join([row] * (len(some) // len(columns)))
        connection.execute(f"INSERT INTO records VALUES {rows}", some)
    if reindexes:
        connection.execute(KEY_INDEX)
    if has_texts:
        words.add(connection, zip(ids, texts, strict=True))


def delete(connection: Connection, ids: list[int]) -> None:
    start = "SELECT id, text FROM records WHERE text IS NOT NULL AND id IN"
    for first in range(0, len(ids), BLOCK_ROWS):
        words.remove(connection, select_among(connection, start, ids[first : first + BLOCK_ROWS]))
    connection.executemany("DELETE FROM records WHERE id = ?", zip(ids))


def read(
    connection: Connection, ids: list[int]
) -> tuple[Sequence[str], list[Fields], Sequence[Any]]:
    """Their keys, fields and texts. A repeated id gets a dict of its own."""
    if not ids:
        return [], [], []
    start = "SELECT id, key, fields, checksum, text, text_checksum FROM records WHERE id IN"
    by_id = {row[0]: row for row in select_among(connection, start, ids)}
    try:
        _, keys, fields, _, texts, _ = _verified(list(map(by_id.__getitem__, ids)))
    except KeyError:
        raise Damage("a vector has no record") from None
    return keys, values.decode(fields), texts


def fields_between(
    connection: Connection, first: int, last: int
) -> Iterator[tuple[Sequence[int], list[Fields]]]:
    """Blocks of ids, in order, and their fields."""
    statement = "SELECT id, key, fields, checksum FROM records WHERE id BETWEEN ? AND ?"
    statement += " ORDER BY id LIMIT ?"
    while rows := connection.execute(statement, (first, last, BLOCK_ROWS)).fetchall():
        ids, _, fields, _ = _verified(rows)
        yield ids, values.decode(fields)
        if len(rows) < BLOCK_ROWS:
            return
        first = max(first, ids[-1]) + 1
