"""JSON and JSON Lines, as tables."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any

import pyarrow as pa
from pyarrow import json as arrow_json

from bitkin.io import cells, columns, frames
from bitkin.io.other_columns import OtherColumns
from bitkin.io.roles import SAMPLE_ROWS
from bitkin.io.rows import Options, Rows
from bitkin.io.text import MAX_LINE_BYTES, Text

_BLANKS = re.compile(r"\s*")


def read_json(path: str, options: Options) -> Rows:
    text = Text(path, options.encoding)
    # Arrow would drop the keys that the first rows lack, and refuse values of mixed types.
    if (
        options.key is None
        and not options.other_columns
        and (rows := _read_objects(text, options)) is not None
    ):
        return rows
    values = list(_values(text.decoded()))
    if options.key is not None:
        if len(values) != 1 or not isinstance(values[0], dict) or options.key not in values[0]:
            raise ValueError(f"it is not one object with the key {options.key!r}")
        values = [values[0][options.key]]
    n_heading_rows = None if options.other_columns else SAMPLE_ROWS
    table = (
        _columns_of(values[0], n_heading_rows)
        if len(values) == 1
        else _columns_of_rows(values, n_heading_rows)
    )
    rows = frames.rows_of_table(_table(table), options)
    if rows.other_columns:
        kept = rows.other_columns.values
        rows.other_columns = OtherColumns(
            {k.strip(): v for k, v in table.items() if k.strip() in kept}
        )
    return rows


def _read_objects(text: Text, options: Options) -> Rows | None:
    """Parse JSON Lines with Arrow, if the columns in use keep the types of their first rows."""
    first: list[Any] = []
    with suppress(ValueError, RecursionError):
        lines = (line for _, _, line in text.lines() if line.strip())
        first = list(map(json.loads, islice(lines, SAMPLE_ROWS)))
    if len(first) < SAMPLE_ROWS or not all(isinstance(value, dict) for value in first):
        return None
    sample = _table(_columns_of_rows(first))
    roles = frames.roles_of(sample.to_batches()[0], options)
    used = sample.select([field.heading for field in roles.data + roles.others])
    try:
        table = arrow_json.read_json(
            pa.BufferReader(text.for_arrow()[text.start :]),
            arrow_json.ReadOptions(block_size=MAX_LINE_BYTES),
            arrow_json.ParseOptions(used.schema, unexpected_field_behavior="ignore"),
        )
    except pa.ArrowInvalid, pa.ArrowNotImplementedError:
        return None
    return frames.rows_of_table(table, options, roles)


def _values(text: str) -> Iterator[Any]:
    decoder, at = json.JSONDecoder(), 0
    while (at := _BLANKS.match(text, at).end()) < len(text):  # type: ignore[union-attr]
        try:
            value, at = decoder.raw_decode(text, at)
        except json.JSONDecodeError as error:
            raise ValueError(f"line {error.lineno} is cut short or not JSON: {error.msg}") from None
        except RecursionError:
            raise ValueError("its JSON is nested too deeply") from None
        yield value


def _is_rows(value: Any) -> bool:
    return isinstance(value, list) and any(isinstance(item, list | dict | str) for item in value)


def _columns_of(document: Any, n_heading_rows: int | None) -> dict[str, list[Any]]:
    """A list holds rows. An object holds a row, a list of rows, columns, or rows by name."""
    of_rows = partial(_columns_of_rows, n_heading_rows=n_heading_rows)
    if not isinstance(document, dict):
        return of_rows(document if _is_rows(document) or document == [] else [document])
    kinds = set(map(type, document.values()))
    headed = [v for k, v in document.items() if cells.heads_vectors(k) or cells.heads_hashes(k)]
    if headed and kinds == {dict}:  # as pandas writes, each column maps the index to its cells
        return {key: list(map(column.get, headed[0])) for key, column in document.items()}
    if headed and isinstance(headed[0], dict):
        return _columns_of(headed[0], n_heading_rows)
    tables = {
        key: value
        for key, value in document.items()
        if _is_rows(value) and isinstance(value[0], list | dict)
    }
    if len(tables) > 1 and not headed:
        raise ValueError(f"its lists are {', '.join(tables)[:200]}; choose one with key=NAME")
    rows: Any = next(iter(headed or tables.values()), None)
    if _is_rows(rows) and isinstance(rows[0], dict):
        return of_rows(rows)
    if _is_rows(rows):
        return {k: v for k, v in document.items() if isinstance(v, list) and len(v) == len(rows)}
    if headed or len(kinds) > 1:
        return of_rows([document])
    found = of_rows(list(document.values()))
    if kinds == {dict} and not any(map(_is_rows, found.values())):
        raise ValueError("its objects may be rows or columns; save it as a list of rows")
    return {"name": list(document)} | found


def _columns_of_rows(rows: list[Any], n_heading_rows: int | None = None) -> dict[str, list[Any]]:
    objects = [isinstance(row, dict) for row in rows]
    if not any(objects):
        return {"value": rows}
    if not all(objects):
        raise ValueError(f"row {objects.index(False)} is not an object, as other rows are")
    # A key that the first rows lack has no type, and so no role.
    keys = dict.fromkeys(key for row in rows[:n_heading_rows] for key in row)
    return {key: [row.get(key) for row in rows] for key in keys}


def _table(values: dict[str, list[Any]]) -> Any:
    return pa.table({key.strip(): _array(column) for key, column in values.items()})


def _array(values: list[Any]) -> Any:
    """Make an Arrow column. Mixed types become text, which is an error only if it is used."""
    try:
        array = pa.array(values)
    except pa.ArrowException, OverflowError, UnicodeError:
        texts = (v if isinstance(v, str | None) else json.dumps(v) for v in values)
        encoded = [text and text.encode(errors="backslashreplace") for text in texts]
        return pa.array(encoded, pa.large_string())
    if columns.is_list(array.type) and array.type.value_type == pa.float64():
        return array.cast(pa.list_(pa.float32()))
    return array
