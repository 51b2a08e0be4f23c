"""Results as a table on a terminal, or as CSV, JSON Lines or Parquet."""

import json
import os
import re
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias

import numpy as np

from bitkin.storage.archive import is_index
from bitkin.storage.atomic import check_writable, replacing

Batch: TypeAlias = dict[str, Any]  # a column is an array of numbers, or a list of text and None

SUFFIXES = {".csv": "csv", ".jsonl": "jsonl", ".ndjson": "jsonl", ".parquet": "parquet"}
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}"
# What a spreadsheet would run, or rewrite as a number, date or truth value. A short whole number
# comes back as it was typed.
_NOT_KEPT_AS_TEXT = re.compile(
    rf"""\s*+[-=+@'\uff0b\uff0d\uff1d\uff20].*|[\t\r\n].*|true|false|\#[a-z/0]++[!?]?
    |(?!(?:0|[1-9]\d{{0,10}})\Z)(?=.*\d)(?:[-+\d\s.,/:%$€£()]|[ap]m|(?<=\d)[et](?=[-+\d])|{_MONTH})++""",
    re.IGNORECASE | re.DOTALL | re.VERBOSE,
)
_NEEDS_QUOTES = re.compile(r'[",;\t\r\n]')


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
    """Before the work, not after it."""
    _format(arguments)
    if arguments.output:
        check_not_an_input(arguments.output, inputs)
        if is_index(arguments.output):
            raise ValueError(f"{arguments.output} is an index, which results must not replace")
        check_writable(arguments.output)


def _format(arguments: Namespace) -> str:
    if arguments.to or not arguments.output:
        return str(arguments.to or ("table" if sys.stdout.isatty() else "csv"))
    if (suffix := Path(arguments.output).suffix.lower()) not in SUFFIXES:
        raise ValueError(f"{arguments.output} must end in .csv, .jsonl or .parquet, or needs --to")
    return SUFFIXES[suffix]


def write(batches: Iterable[Batch], arguments: Namespace) -> None:
    """There is at least one batch. A file appears whole or not at all."""
    format = _format(arguments)
    with (
        replacing(arguments.output) if arguments.output else nullcontext(sys.stdout.buffer) as file
    ):
        if format == "parquet":
            _write_parquet(batches, file)
            return
        for number, batch in enumerate(batches):
            lines = {"csv": _csv, "jsonl": _json, "table": _aligned}[format](batch, number == 0)
            file.write("\n".join([*lines, ""]).encode(errors="backslashreplace"))


def _cells(batch: Batch, text: Callable[[Any], str], nothing: str) -> list[list[str]]:
    def cells(column: Any) -> list[str]:
        if isinstance(column, list):
            shown = {name: nothing if name is None else text(name) for name in set(column)}
            return list(map(shown.__getitem__, column))
        if column.dtype.kind != "f":
            return list(map(str, column.tolist()))
        finite: list[str] = np.where(np.isfinite(column), column.astype(str), nothing).tolist()
        return finite

    return list(map(cells, batch.values()))


def spreadsheet_cell(name: str) -> str:
    """An apostrophe is a spreadsheet's mark for text. Dropping one from the front undoes it."""
    if _NOT_KEPT_AS_TEXT.fullmatch(name):
        name = "'" + name
    return '"' + name.replace('"', '""') + '"' if _NEEDS_QUOTES.search(name) else name


def _csv(batch: Batch, first: bool) -> Iterator[str]:
    if first:
        yield ",".join(batch)
    yield from map(",".join, zip(*_cells(batch, spreadsheet_cell, ""), strict=True))


def _json(batch: Batch, first: bool) -> Iterator[str]:
    line = "{" + ", ".join(f'"{heading}": %s' for heading in batch) + "}"
    return map(line.__mod__, zip(*_cells(batch, json.dumps, "null"), strict=True))


def _aligned(batch: Batch, first: bool) -> Iterator[str]:
    cells = _cells(batch, lambda name: name if name.isprintable() else repr(name), "")
    columns = []
    for (heading, values), column in zip(batch.items(), cells, strict=True):
        align, width = (
            str.ljust if isinstance(values, list) else str.rjust,
            max(map(len, [heading, *column])),
        )
        columns.append([align(cell, width) for cell in [heading] * first + column])
    return ("  ".join(row).rstrip() for row in zip(*columns, strict=True))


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
