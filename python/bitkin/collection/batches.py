"""Checks of the keys, fields and texts that users pass."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple

from bitkin.collection import values
from bitkin.collection.values import Fields
from bitkin.collection.where import CONNECTIVES

type KeysLike = str | Iterable[str]
type FieldsLike = Any  # a dict for each row, a dict of columns, or a table

BLOCK_ROWS = 1 << 14  # a table becomes Python's values this many rows at a time


class Batch(NamedTuple):
    """The records of one write, as they are stored."""

    keys: list[str]
    fields: list[bytes]
    texts: list[str | None]
    kinds: dict[str, set[str]]

    @classmethod
    def of(cls, keys: KeysLike, n_rows: int, fields: FieldsLike, texts: Any) -> Batch:
        """One key, and so one record, may come without lists."""
        if isinstance(keys, str) and isinstance(fields, Mapping):
            fields = [fields]
        if isinstance(keys, set | frozenset):
            raise TypeError("keys must be in the order of the vectors, and a set has no order")
        names = as_keys(keys)
        strings = [None] * n_rows if texts is None else _strings(texts, "texts", str | None)
        blobs, kinds = _encoded([{}] * n_rows if fields is None else fields)
        for name, given in ("keys", names), ("texts", strings), ("rows of fields", blobs):
            if len(given) != n_rows:
                raise ValueError(f"there are {len(given)} {name}, but {n_rows} vectors")
        if len(set(names)) < n_rows:
            seen: dict[str, int] = {}
            row, key = next((r, k) for r, k in enumerate(names) if seen.setdefault(k, r) != r)
            raise ValueError(f"the key {key!r} is repeated, in rows {seen[key]} and {row}")
        return cls(names, blobs, strings, kinds)


def as_keys(keys: KeysLike) -> list[str]:
    return _strings(keys, "keys", str)


def _listed(column: Any) -> list[Any]:
    """The values of an Arrow, NumPy, pandas or Polars column, or of any iterable."""
    for method in "to_pylist", "to_list":
        if hasattr(column, method):
            return list(getattr(column, method)())
    return list(column)


def _strings(given: Any, name: str, allowed: Any) -> list[Any]:
    is_many = isinstance(given, Iterable) and not isinstance(given, str | bytes)
    items = _listed(given) if is_many else [given]
    if set(map(type, items)) <= {str} and all(map(str.isascii, items)):
        return items
    for row, item in enumerate(items):
        if not isinstance(item, str):
            if not (isinstance(None, allowed) and values.comparable(item) is None):
                raise TypeError(
                    f"{name} must be text, but row {row} has {item!r}; convert it with str"
                )
            items[row] = None
            continue
        try:
            items[row] = item.encode().decode()
        except UnicodeEncodeError as error:
            raise ValueError(f"row {row} of {name} is not valid Unicode: {error.reason}") from None
    return items


def _blocks(fields: FieldsLike) -> Iterator[list[Any]]:
    """Lists of a dict for each row."""
    if isinstance(fields, Mapping):
        fields = _rows_of_columns(fields)
    elif (names := getattr(fields, "column_names", getattr(fields, "columns", None))) is not None:
        if len(set(names)) < len(names):
            raise ValueError("the table of fields has several columns of one name")
        for first in range(0, len(fields), BLOCK_ROWS):
            block = (fields.iloc if hasattr(fields, "iloc") else fields)[first : first + BLOCK_ROWS]
            columns = {name: block[name] for name in names}
            yield _rows_of_columns(columns) if columns else [{}] * len(block)
        return
    rows = fields if isinstance(fields, Sequence) else _listed(fields)
    yield from (list(rows[first : first + BLOCK_ROWS]) for first in range(0, len(rows), BLOCK_ROWS))


def _rows_of_columns(columns: Mapping[str, Any]) -> list[Fields]:
    for name, column in columns.items():
        if isinstance(column, str | bytes | Mapping) or not isinstance(column, Iterable):
            raise TypeError(
                f"a dict of fields holds columns, but {name!r} is one value; give a list with a "
                "dict for each row"
            )
    lists = list(map(_listed, columns.values()))
    if len(set(map(len, lists))) > 1:
        raise ValueError("the columns of fields differ in length")
    return [dict(zip(columns, row, strict=False)) for row in zip(*lists, strict=False)]


def _encoded(fields: FieldsLike) -> tuple[list[bytes], dict[str, set[str]]]:
    blobs: list[bytes] = []
    types: set[tuple[Any, type]] = set()
    for block in _blocks(fields):
        if set(map(type, block)) != {dict}:
            block = [_as_dict(record, row) for row, record in enumerate(block, len(blobs))]
        given = chain.from_iterable(map(dict.values, block))
        types.update(zip(chain.from_iterable(block), map(type, given), strict=True))
        is_nested = any(values.kind_of(cls) in (values.LIST, values.OTHER) for _, cls in types)
        blobs += values.encode(block, len(blobs), is_nested)
    kinds: dict[str, set[str]] = {}
    for name, cls in types:
        if not isinstance(name, str):
            raise TypeError(f"fields' names must be text, not {name!r}")
        if name in CONNECTIVES:
            raise ValueError(f"a field cannot be named {name}, which is an operator of filters")
        kinds.setdefault(name, set()).update(filter(None, [values.kind_of(cls)]))
    return blobs, kinds


def _as_dict(record: Any, row: int) -> Fields:
    if not isinstance(record, Mapping | None):
        raise TypeError(f"fields must have a dict for each row, but row {row} has {record!r}")
    return dict(record or {})
