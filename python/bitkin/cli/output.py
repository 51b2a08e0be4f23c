"""Results as a table on a terminal, or as CSV, JSON Lines or Parquet."""

import csv
import io
import json
import os
import re
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from bitkin.file.archive import is_index
from bitkin.file.atomic import check_writable, replacing

# A column is an array of numbers, or a list of text, dicts and None.
type Batch = dict[str, Any]

SUFFIXES = {".csv": "csv", ".jsonl": "jsonl", ".ndjson": "jsonl", ".parquet": "parquet"}
STDOUT = ("-", "/dev/stdout", "/dev/fd/1", "/proc/self/fd/1")
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}+"
# What a spreadsheet would run, or rewrite as a number, date or truth value. A short whole number
# comes back as it was typed.
_NOT_KEPT_AS_TEXT = re.compile(
    rf"""\s*+[-=+@'\uff0b\uff0d\uff1d\uff20].*|[\t\r\n].*|true|false|\#[a-z/0]++[!?]?
    |(?!(?:0|[1-9]\d{{0,10}})\Z)(?=.*\d)(?:[-+\d\s.,/:%$€£()]|[ap]m|(?<=\d)[et](?=[-+\d])|{_MONTH})+""",
    re.IGNORECASE | re.DOTALL | re.VERBOSE,
)
_OTHER_DELIMITERS = re.compile(r"[;\t\r]")  # the csv module does not quote for these


def add_output_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("-o", "--output", metavar="FILE", help="a .csv, .jsonl or .parquet file")
    parser.add_argument(
        "--to",
        choices=["csv", "jsonl", "parquet", "table"],
        help="default: by the file's suffix, or else a table on a terminal and csv in a pipe",
    )


def check_not_an_input(output: str, inputs: Iterable[str | None]) -> None:
    for path in filter(None, inputs):
        if os.path.exists(output) and os.path.exists(path) and os.path.samefile(path, output):
            raise ValueError(f"{output} is also an input, which would be overwritten")


def check_output(arguments: Namespace, inputs: Iterable[str | None]) -> None:
    """Refuse a bad output path now, so that no work is wasted."""
    _format(arguments)
    if arguments.output and not is_stream(arguments.output):
        check_not_an_input(arguments.output, inputs)
        if is_index(arguments.output):
            raise ValueError(f"{arguments.output} is an index, which results must not replace")
        check_writable(arguments.output)


def is_stream(output: str) -> bool:
    """Whether it is standard output, a pipe or a device, which is written and never replaced."""
    special = os.path.exists(output) and not (os.path.isfile(output) or os.path.isdir(output))
    return special or output in STDOUT


def opened(output: str | None) -> AbstractContextManager[BinaryIO]:
    if not output or output in STDOUT:
        return nullcontext(sys.stdout.buffer)
    return open(output, "wb") if is_stream(output) else replacing(output)


def _format(arguments: Namespace) -> str:
    if arguments.to:
        return str(arguments.to)
    if not arguments.output or arguments.output in STDOUT:
        return "table" if sys.stdout.isatty() else "csv"
    suffix = Path(arguments.output).suffix.lower()
    if suffix not in SUFFIXES and not is_stream(arguments.output):
        raise ValueError(f"{arguments.output} must end in .csv, .jsonl or .parquet, or needs --to")
    return SUFFIXES.get(suffix, "csv")


def write(batches: Iterable[Batch], arguments: Namespace) -> None:
    """Write one or more batches of results. A file appears whole or not at all."""
    format = _format(arguments)
    batches = batches if format == "jsonl" else map(_with_dicts_as_text, batches)
    with opened(arguments.output) as file:
        if format == "parquet":
            _write_parquet(batches, file)
            return
        for number, batch in enumerate(batches):
            text = {"csv": _csv, "jsonl": _json, "table": _aligned}[format](batch, number == 0)
            file.write(text.encode(errors="backslashreplace"))


def _with_dicts_as_text(batch: Batch) -> Batch:
    def as_text(column: Any) -> Any:
        holds_dicts = isinstance(column, list) and column and isinstance(column[0], dict)
        return [json.dumps(item, ensure_ascii=False) for item in column] if holds_dicts else column

    return {heading: as_text(column) for heading, column in batch.items()}


def _values(column: Any) -> list[Any]:
    """A column as a list. A float32 keeps its shortest spelling, and NaN or infinity is None."""
    if isinstance(column, list):
        return column
    if column.dtype.kind == "f":
        column = np.where(np.isfinite(column), column.astype(str).astype(float), np.array(None))
    values: list[Any] = column.tolist()
    return values


def spreadsheet_cell(name: str) -> str:
    """Put an apostrophe, which marks text, before a name that a spreadsheet would change."""
    return "'" + name if _NOT_KEPT_AS_TEXT.fullmatch(name) else name


def _csv(batch: Batch, first: bool) -> str:
    names = {name for column in batch.values() if isinstance(column, list) for name in column}
    guarded = {name: name and spreadsheet_cell(name) for name in names}
    columns = [map(guarded.get, c) if isinstance(c, list) else _values(c) for c in batch.values()]
    quote_text = any(map(_OTHER_DELIMITERS.search, filter(None, names)))
    out = io.StringIO()
    quoting: Any = csv.QUOTE_NONNUMERIC if quote_text else csv.QUOTE_MINIMAL
    if first:
        csv.writer(out, lineterminator="\n").writerow(batch)
    csv.writer(out, lineterminator="\n", quoting=quoting).writerows(zip(*columns, strict=True))
    return out.getvalue()


def _json(batch: Batch, first: bool) -> str:
    rows = zip(*map(_values, batch.values()), strict=True)
    return "".join(json.dumps(dict(zip(batch, row, strict=True))) + "\n" for row in rows)


def _aligned(batch: Batch, first: bool) -> str:
    columns = []
    for heading, column in batch.items():
        cells = ["" if value is None else str(value) for value in _values(column)]
        cells = [cell if cell.isprintable() else repr(cell) for cell in cells]
        align = str.ljust if isinstance(column, list) else str.rjust
        width = max(map(len, [heading, *cells]))
        columns.append([align(cell, width) for cell in [heading] * first + cells])
    return "".join("  ".join(row).rstrip() + "\n" for row in zip(*columns, strict=True))


def _write_parquet(batches: Iterable[Batch], file: BinaryIO) -> None:
    import pyarrow as pa
    from pyarrow import parquet

    def array(column: Any) -> Any:
        if not isinstance(column, list):
            return pa.array(column, from_pandas=True)
        encoded = [name and name.encode(errors="backslashreplace") for name in column]
        return pa.array(encoded, pa.string())

    tables = (pa.table({key: array(column) for key, column in b.items()}) for b in batches)
    first = next(tables)
    with parquet.ParquetWriter(file, first.schema) as writer:
        writer.write_table(first)
        for table in tables:
            writer.write_table(table)
