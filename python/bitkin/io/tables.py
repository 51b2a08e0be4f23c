"""Delimited text: CSV, TSV, GloVe and lists of hashes.

Arrow parses the rows. A piece that it refuses is read line by line, which either names the fault
or passes over something harmless, such as a line of blanks.
"""

import re
from collections.abc import Iterator
from itertools import islice, takewhile
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import csv as arrow_csv

from bitkin._utils.matrices import Array
from bitkin.io import cells, columns
from bitkin.io.roles import Field, Roles, choose_roles, type_of
from bitkin.io.rows import Options, Rows
from bitkin.io.shape import Shape, find_shape, is_comment
from bitkin.io.text import MAX_LINE_BYTES, Record, Text, shown

BLOCK_BYTES, BLOCK_ROWS = 1 << 21, 1 << 10
PIECE_BLOCKS = 8


def read_table(path: str, options: Options) -> Rows:
    text = Text(path, options.encoding)
    shape = find_shape(text, options)
    if options.format == "glove":
        return read_words(text, shape, options)
    sample = zip(*shape.fitting(shape.sample) or [shape.fitted(shape.sample[0])], strict=True)
    headings, fields = shape.header or [""] * shape.width, []
    for j, (heading, column) in enumerate(zip(headings, sample, strict=True)):
        type = type_of(column)
        if type == "missing" and not heading and not any(column):
            type = "other"  # a trailing delimiter leaves an empty column
        elif type == "whole" and shape.width == 1 and all(map(cells.is_long_hex, column)):
            type = "long hex"
        fields.append(Field(j, heading, type))
    roles = choose_roles(fields, options)
    rows = Body(text, shape, roles, options).read(only_hex=options.format == "hex")
    if shape.dialect.delimiter == " " and not shape.header and not rows.n_bits:
        rows.metric = "cosine" if roles.names == fields[0] else None  # rows of word vectors
    return rows


def read_words(text: Text, shape: Shape, options: Options) -> Rows:
    """Rows of a word and its vector."""
    if shape.width < 2:
        raise ValueError(f"line {shape.sample[0].line} has no numbers")
    data = [Field(j, "", "fraction") for j in range(1, shape.width)]
    rows = Body(text, shape, Roles("numbers", data, Field(0, "", "text")), options).read()
    rows.metric = "cosine"
    return rows


def _are_even(column: Any) -> bool:
    """Whether all cells are as long as the first without its padding, and none is a comment."""
    length = len(column[0].as_buffer().to_pybytes().strip())
    return length > 0 and all(
        (np.diff(starts) == length).all()
        and ord("#") not in characters[starts[0] : starts[-1] : length]
        for characters, starts in columns.texts_of(column)
    )


class Body:
    """The rows of a table whose shape and roles are known."""

    def __init__(self, text: Text, shape: Shape, roles: Roles, options: Options) -> None:
        self.text, self.shape, self.roles, self.options = text, shape, roles, options
        self.numbers = roles.data if roles.kind == "numbers" else []
        self.texts = roles.others if self.numbers else roles.data + roles.others
        self.decimal = options.decimal or self._decimal_mark()
        self.first, self.contents = shape.sample[0], text.for_arrow()
        types = {str(field.position): pa.float32() for field in self.numbers}
        self.types = types | {str(field.position): pa.string() for field in self.texts}
        line_bytes = (shape.sample[-1].start - self.first.start) // len(shape.sample)
        self.block = min(max(BLOCK_BYTES, BLOCK_ROWS * line_bytes), 2 * MAX_LINE_BYTES)

    def read(self, only_hex: bool = False) -> Rows:
        table = pa.concat_tables(self._pieces())

        def batches(fields: list[Field]) -> Any:
            return table.select([str(field.position) for field in fields]).to_batches()

        source = columns.Source(table.num_rows, batches, self._place, columns.trimmed)
        rows = columns.rows_of(source, self.roles, self.options, only_hex)
        if rows.other_columns:
            rows.other_columns = rows.other_columns._replace(decimal=self.decimal)
        if self.numbers:
            self._refuse_totals(rows.data)
        return rows

    def _refuse_totals(self, vectors: Array) -> None:
        tail = self.text.buffer[-64 * self.shape.width :]
        last_line = tail.rstrip(b" \t\r\n,;").rpartition(b"\n")[2]
        named = len(vectors) > 2 and re.search(rb"(?i)\b(?:totals?|sum)\b", last_line)
        if named and np.allclose(vectors[-1], vectors[:-1].sum(axis=0, dtype=float), 1e-3, 1e-2):
            raise ValueError(f"{self._place(len(vectors) - 1)} is a row of totals; delete it")

    def _pieces(self) -> Iterator[Any]:
        """Tables of successive rows. A quoted cell may span lines, so quotes make it one piece."""
        buffer, dialect, start = self.text.buffer, self.shape.dialect, self.first.start
        quoted = dialect.quoted and buffer.find(b'"', start) >= 0
        size = len(buffer) if quoted else PIECE_BLOCKS * self.block
        plain = not quoted or self.text.is_strictly_quoted(start, dialect.delimiter)
        counted, line = start, self.first.line
        while start < len(buffer):
            stop = buffer.find(b"\n", start + size) + 1 or len(buffer)
            if plain and (table := self._parsed(start, stop, quoted)) is not None:
                yield table
            else:
                counted, line = start, line + buffer[counted:start].count(b"\n")
                records = self._records(start, line, stop)
                while batch := list(islice(records, BLOCK_ROWS)):
                    yield self._table_of(batch)
            start = stop

    def _parsed(self, start: int, stop: int, quoted: bool) -> Any:
        """Arrow's table, or None if it fails or may have taken a blank or a comment for a row."""
        delimiter, width = self.shape.dialect.delimiter, self.shape.width
        line = next(self.text.lines(start))[2].rstrip("\r\n")
        trailing = [str(width)] * (delimiter == " " and line.endswith(" "))  # as in word2vec
        types = self.types | dict.fromkeys(trailing, pa.null())
        only_hashes = self.roles.kind == "hashes" and len(types) == 1  # decoding checks them
        try:
            table = arrow_csv.read_csv(
                pa.BufferReader(self.contents[start:stop]),
                arrow_csv.ReadOptions(
                    column_names=[*map(str, range(width)), *trailing], block_size=self.block
                ),
                arrow_csv.ParseOptions(
                    delimiter=delimiter, quote_char=quoted and '"', newlines_in_values=quoted
                ),
                arrow_csv.ConvertOptions(
                    column_types=types,
                    include_columns=list(types),
                    null_values=[""],
                    check_utf8=not only_hashes,
                    decimal_point=self.decimal,
                ),
            ).select(list(self.types))
        except pa.ArrowInvalid:
            return None
        if self.numbers:
            return None if any(column.null_count for column in table.columns) else table
        data = table.column(0)
        if not len(data) or _are_even(data):
            return table
        data = columns.trimmed(data)
        blank = not all(np.diff(texts.starts).all() for texts in columns.texts_of(data))
        commented = self.roles.kind == "hashes" and self.text.has_comments(start, stop)
        return None if blank or commented else table.set_column(0, table.field(0), data)

    def _records(self, start: int, line: int, stop: int) -> Iterator[Record]:
        records = self.text.records(self.shape.dialect, start, line)
        records = takewhile(lambda record: record.start < stop, records)
        if self.roles.kind != "hashes":
            return records
        # A path may start with #, so a comment is a line with no hash in its place.
        j = self.roles.data[0].position
        return (
            r for r in records if not is_comment(r) or cells.is_hex("".join(r.cells[j : j + 1]))
        )

    def _place(self, row: int) -> str:
        records = self._records(self.first.start, self.first.line, len(self.text.buffer))
        return f"line {next(islice(records, row, None)).line}"

    def _table_of(self, records: list[Record]) -> Any:
        rows = list(map(self.shape.fitted, records))
        arrays = [pa.array([row[f.position] for row in rows], pa.string()) for f in self.texts]
        if self.numbers:
            values = np.array(list(map(self._values, records, rows, strict=True)))
            with np.errstate(over="ignore"):  # what overflows is refused as infinite
                arrays[:0] = map(pa.array, np.array(values.T, np.float32, order="C"))
        return pa.table(arrays, list(self.types))

    def _values(self, record: Record, row: list[str]) -> list[float]:
        if (values := self._floats([row[field.position] for field in self.numbers])) is not None:
            return values
        field = next(f for f in self.numbers if self._floats([row[f.position]]) is None)
        cell = row[field.position]
        hint = ". If that column names the rows, pass names=0" * (field.position == 0)
        fault = f"has {shown(cell)}, which is not a number{hint}" if cell else "is empty"
        raise ValueError(f"line {record.line}, {field} {fault}")

    def _floats(self, texts: list[str]) -> list[float] | None:
        joined = "\0".join(texts).replace(cells.MINUS_SIGN, "-")
        if not joined.isascii() or "_" in joined or (self.decimal == "," and "." in joined):
            return None
        try:
            return list(map(float, joined.replace(self.decimal, ".").split("\0")))
        except ValueError:
            return None

    def _decimal_mark(self) -> str:
        marked = [
            (record.line, cell)
            for record in self.shape.sample
            for field in self.numbers[:16]
            if field.position < len(record.cells)
            and re.search("[.,]", cell := record.cells[field.position])
            and cells.is_number(cell)
        ]
        commas = sum("," in cell for _, cell in marked)
        mark = "," if 2 * commas > len(marked) else "."
        may_be_thousands = marked and all(
            re.fullmatch(r"-?[1-9]\d{0,2}[.,]\d{3}", c) for _, c in marked
        )
        if may_be_thousands and (mark == ",") != (self.shape.dialect.delimiter == ";"):
            raise ValueError(
                f"line {marked[0][0]} has {marked[0][1]}, whose mark may set off decimals or "
                f"thousands; if decimals, pass decimal={mark}"
            )
        return mark
