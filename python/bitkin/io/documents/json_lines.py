"""JSON Lines. Arrow parses a batch, and one that it refuses is read line by line, which either
names the fault or passes over something harmless, such as mixed ids or a very long line."""

import codecs
import json
from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import json as arrow_json

from bitkin.io.documents.source import BATCH_BYTES, Batch, StreamSource, strings, unpacked

SAMPLE_RECORDS = 100  # these give the headings and their types
ARROW_TYPES = {int: pa.int64(), float: pa.float64(), bool: pa.bool_()}


class JsonLines(StreamSource):
    def __init__(self, path: str) -> None:
        super().__init__(path)
        records = (
            _record(text, line) for line, (text, is_record) in enumerate(self.pieces()) if is_record
        )
        self._first: dict[str, Any] = {}  # each key's first value
        for record in islice(records, SAMPLE_RECORDS):
            self._first |= {k: v for k, v in record.items() if self._first.get(k) is None}
        self.headings = list(self._first)

    def pieces(self) -> Iterator[tuple[bytes, bool]]:
        with unpacked(self.path) as file:
            yield file.read(3 * file.peek(3).startswith(codecs.BOM_UTF8)), False
            yield from ((line, not line.isspace()) for line in file)

    def batches(self, columns: list[str]) -> Iterator[Batch]:
        types = {name: ARROW_TYPES.get(type(self._first.get(name))) for name in columns}
        schema = pa.schema(
            {name: (name != columns[0] and own) or pa.large_string() for name, own in types.items()}
        )
        with unpacked(self.path) as file:
            file.read(3 * file.peek(3).startswith(codecs.BOM_UTF8))
            line = 1
            while lines := file.read(BATCH_BYTES) + file.readline():
                n_lines = 1 + int(
                    np.count_nonzero(np.frombuffer(lines, np.uint8)[:-1] == ord("\n"))
                )
                yield Batch(partial(_read, lines, line, n_lines, columns, schema), len(lines))
                line += n_lines


def _read(
    lines: bytes, first_line: int, n_lines: int, columns: list[str], schema: Any
) -> list[Any]:
    # Arrow's threads release their input late, and a Python buffer must not outlive Python.
    (copy := pa.BufferOutputStream()).write(lines)
    try:
        table = arrow_json.read_json(
            pa.BufferReader(copy.getvalue()),
            arrow_json.ReadOptions(use_threads=False, block_size=min(len(lines) + 1, 2**31 - 1)),
            arrow_json.ParseOptions(schema, unexpected_field_behavior="ignore"),
        )
        table.validate(full=True)  # this checks that the text is UTF-8
        if table.num_rows == n_lines or table.num_rows == sum(
            map(bool, map(bytes.strip, lines.split(b"\n")))
        ):
            return [table[name].cast(pa.large_string()).combine_chunks() for name in columns]
    except pa.ArrowException:
        pass
    numbered = [
        (line, text) for line, text in enumerate(lines.split(b"\n"), first_line) if text.strip()
    ]
    records = [_record(text, line) for line, text in numbered]
    for (line, _), record in zip(numbered, records, strict=True):
        if not isinstance(value := record.get(columns[0]), str | None):
            raise ValueError(
                f"line {line} has {value!r:.40} under {columns[0]!r}, which is not text"
            )
    return [strings(_cell(record.get(name)) for record in records) for name in columns]


def _cell(value: Any) -> str | None:
    return value if isinstance(value, str | None) else json.dumps(value)


def _record(text: bytes, line: int) -> dict[str, Any]:
    try:
        record = json.loads(text.decode(), strict=False)
    except UnicodeDecodeError:
        raise ValueError(f"line {line} is not UTF-8 text; save the file as UTF-8") from None
    except (ValueError, RecursionError) as error:
        record = error
    if not isinstance(record, dict):
        why = f" ({getattr(record, 'msg', record)})" if isinstance(record, Exception) else ""
        raise ValueError(
            f"line {line} is not one whole JSON object{why}; JSON Lines has an object on each line"
        )
    return record
