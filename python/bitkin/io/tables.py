"""Delimited text: CSV, TSV, GloVe and lists of hashes.

Arrow parses the rows. What it refuses is gone through line by line, which either names the fault
or tidies away something harmless, such as a line of blanks.
"""

import csv
import io
import math
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import csv as arrow_csv

from bitkin.io import arrow, cells
from bitkin.io.cells import MINUS_SIGN
from bitkin.io.roles import Roles, Sample, choose_roles
from bitkin.io.rows import Options, Rows
from bitkin.io.shape import Shape, find_shape, is_comment
from bitkin.io.text import MAX_LINE_BYTES, Dialect, Record, Text, shown
from bitkin.matrices import Array

FLOAT32_MAX = float(np.finfo(np.float32).max)
TIDY_ROWS = 4096


def read_table(path: str, options: Options) -> Rows:
    text = Text(path, options.encoding)
    shape = find_shape(text, options)
    if options.format == "glove":
        roles = Roles("numbers", list(range(1, shape.width)), 0, None, None)
        return Body(text, shape, roles, options).read()
    rows = shape.fitting(shape.sample) or [shape.fitted(shape.sample[0])]
    place = f"from line {shape.sample[0].line} on"
    sample = Sample(shape.header, [list(column) for column in zip(*rows, strict=True)], place)
    return Body(text, shape, choose_roles(sample, options), options).read()


class Body:
    """The rows of a table whose shape and roles are known."""

    def __init__(
        self, text: Text, shape: Shape, roles: Roles, options: Options, only_hex: bool = False
    ) -> None:
        self.only_hex = only_hex or options.format == "hex"
        self.text, self.shape, self.roles, self.n_bits = text, shape, roles, options.n_bits
        self.numbers = roles.data if roles.kind == "numbers" else []
        self.decimal = options.decimal or self._decimal_mark()
        self.first = shape.sample[0]
        if not roles.data:
            raise ValueError(f"line {self.first.line} has no numbers")

    def read(self) -> Rows:
        self.text.check_last_line(self.first.start)
        rows = self._as_it_stands()
        if rows is None:
            tidy = pa.concat_tables(
                self._parsed(piece, Dialect(",", quoted=True), self.shape.width)
                for piece in self._tidied()
            )
            rows = self._rows_of(tidy)
        if self.numbers:
            self._refuse_totals(rows.data)
        if self.numbers and self.shape.dialect.delimiter == " " and self.roles.names == 0:
            rows.metric = None if self.shape.header else "cosine"  # word vectors
        if self.numbers and self.shape.header:
            rows.conventions["columns"] = [self.shape.header[j] for j in self.numbers]
        return rows

    def _refuse_totals(self, vectors: Array) -> None:
        tail = self.text.buffer[-64 * self.shape.width :]
        last_line = tail.rstrip(b" \t\r\n,;").rpartition(b"\n")[2]
        named = len(vectors) > 2 and re.search(rb"(?i)\b(?:totals?|sum)\b", last_line)
        if named and np.allclose(vectors[-1], vectors[:-1].sum(axis=0, dtype=float), 1e-3, 1e-2):
            raise ValueError(f"{self._place(len(vectors) - 1)} is a row of totals; delete it")

    def _as_it_stands(self) -> Rows | None:
        buffer, dialect, start = self.text.buffer, self.shape.dialect, self.first.start
        whole_line = next(self.text.lines(start))[2]
        line, table = whole_line.rstrip("\r\n"), None
        spaced = dialect.delimiter == " "
        quoted = dialect.quoted and buffer.find(b'"', start) >= 0
        if spaced and ("\t" in line or line.startswith(" ")):
            return None
        if (
            quoted
            and re.compile(rb'[ \t]"').search(buffer, start, start + 4096)
            and dialect.delimiter != "\t"
        ):
            return None  # Arrow would keep the quotes of a cell that follows a space
        width = self.shape.width + (spaced and line.endswith(" "))
        try:
            body = pa.py_buffer(buffer).slice(start)
            if self.shape.width == 1 and self.roles.kind == "hashes" and not quoted:
                table = _even_lines(body, len(whole_line))
            table = table or self._parsed(body, dialect._replace(quoted=quoted), width)
            if quoted and not self._has_a_row_a_line(table):
                return None  # perhaps a stray quote has swallowed some lines
            return self._rows_of(table, tidy=False)
        except ValueError:
            return None

    def _has_a_row_a_line(self, table: Any) -> bool:
        data = np.frombuffer(self.text.buffer, np.uint8)[self.first.start :]
        tail = data[-4096:].tobytes()
        data = data[: len(data) - len(tail) + len(tail.rstrip())]
        steps = range(0, len(data), 1 << 20)
        n_lines = 1 + sum(np.count_nonzero(data[at : at + (1 << 20)] == 10) for at in steps)
        last_line = tail.rstrip().rpartition(b"\n")[2]
        return bool(n_lines == table.num_rows) and (
            len(last_line) > 4000 or last_line.count(b'"') % 2 == 0
        )

    def _parsed(self, body: Any, dialect: Dialect, width: int) -> Any:
        roles = self.roles
        others = {*roles.data, roles.names, roles.ids, roles.labels} - {None}
        types = dict.fromkeys(map(str, others), pa.string())
        types |= dict.fromkeys(map(str, self.numbers), pa.float32())
        # A cell past the last column must be empty, or the row is ragged.
        types |= dict.fromkeys(map(str, range(self.shape.width, width)), pa.null())
        line_bytes = (self.shape.sample[-1].start - self.first.start) // len(self.shape.sample)
        block = min(max(1 << 20, 1024 * line_bytes), 2 * MAX_LINE_BYTES)
        return arrow_csv.read_csv(
            pa.BufferReader(body),
            arrow_csv.ReadOptions(
                column_names=list(map(str, range(width))),
                block_size=block if body.size > 2 * block else max(block, body.size),
            ),
            arrow_csv.ParseOptions(
                delimiter=dialect.delimiter,
                quote_char=dialect.quoted and '"',
                newlines_in_values=dialect.quoted,
            ),
            arrow_csv.ConvertOptions(
                column_types=types,
                include_columns=list(types),
                null_values=[""],
                check_utf8=len(others) > 1 or roles.kind != "hashes",  # hex is checked anyway
                decimal_point=self.decimal,
            ),
        )

    def _rows_of(self, table: Any, tidy: bool = True) -> Rows:
        """Until the rows are tidied, a fault may be harmless, so its line is not looked for."""
        place = self._place if tidy else str
        if self.roles.kind == "hashes":
            column = table[str(self.roles.data[0])]
            codes, n_bits, lengths = arrow.hashes_of(column, self.n_bits, place, self.only_hex)
            unended = not self.text.buffer[-1:].isspace()
            if (
                unended
                and lengths is not None
                and len(lengths) > 1
                and lengths[-1] < lengths[:-1].min()
            ):
                raise ValueError("the last hash is short, with no newline: the file is cut short")
            rows = Rows(codes, n_bits=n_bits, conventions={"hex order": "plain"})
        else:
            if self.roles.kind == "lists":
                vectors = arrow.lists_of(table[str(self.roles.data[0])], place)
            else:
                vectors = self._vectors(table)
            if (row := arrow.first_bad_row(vectors)) is not None:
                raise ValueError(f"{place(row)} has a value that is missing or not finite")
            rows = Rows(vectors)
        trim = self.shape.dialect.delimiter != " "
        return arrow.with_other_columns(rows, self.roles, lambda j: table[str(j)], trim)

    def _vectors(self, table: Any) -> Array:
        vectors, at = np.empty((table.num_rows, len(self.numbers)), np.float32), 0
        for batch in table.select(list(map(str, self.numbers))).to_batches():
            arrow.write_numbers(batch, vectors[at : (at := at + len(batch))])
        return vectors

    def _records(self) -> Iterator[Record]:
        records = self.text.records(self.shape.dialect, self.first.start, self.first.line)
        if self.roles.kind != "hashes":
            return records
        # A path may start with #, so a comment is a line with no hash in its place.
        j = self.roles.data[0]
        return (
            r for r in records if not is_comment(r) or cells.is_hex("".join(r.cells[j : j + 1]))
        )

    def _place(self, row: int) -> str:
        return f"line {next(islice(self._records(), row, None)).line}"

    def _tidied(self) -> Iterator[Any]:
        """The records as plain CSV, in pieces."""
        records = self._records()
        while batch := list(islice(records, TIDY_ROWS)):
            out = io.StringIO()
            csv.writer(out, quoting=csv.QUOTE_ALL).writerows(map(self._checked, batch))
            yield pa.py_buffer(out.getvalue().encode())

    def _checked(self, record: Record) -> list[str]:
        row = self.shape.fitted(record)
        numbers = "\n".join([row[j] for j in self.numbers])
        if MINUS_SIGN in numbers:
            for j in self.numbers:
                row[j] = row[j].replace(MINUS_SIGN, "-")
            numbers = numbers.replace(MINUS_SIGN, "-")
        if self.numbers and not self._are_numbers(numbers):
            j = next(j for j in self.numbers if not self._are_numbers(row[j]))
            heading = f" ({self.shape.header[j]!r})" if self.shape.header else ""
            raise ValueError(
                f"line {record.line}, column {j}{heading} "
                + (f"has {shown(row[j])}, which is not a usable number" if row[j] else "is empty")
                + (f". If that column names the rows, pass names={j}" if j == 0 and row[j] else "")
            )
        return row

    def _are_numbers(self, lines: str) -> bool:
        if not lines.isascii() or "_" in lines or (self.decimal == "," and "." in lines):
            return False
        try:
            values = list(map(float, lines.replace(self.decimal, ".").split("\n")))
        except ValueError:
            return False
        return math.isfinite(sum(values)) and max(map(abs, values)) <= FLOAT32_MAX

    def _decimal_mark(self) -> str:
        marked = [
            (record.line, cell)
            for record in self.shape.sample
            for j in self.numbers[:16]
            if j < len(record.cells)
            and re.search("[.,]", cell := record.cells[j])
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


def _even_lines(body: Any, length: int) -> Any:
    """A list whose lines are all one length is a column already, so it needs no parsing."""
    characters = np.frombuffer(body, np.uint8)
    if body.size % length or (characters[length - 1 :: length] != ord("\n")).any():
        return None
    starts = pa.py_buffer(np.arange(0, body.size + 1, length))
    lines = pa.LargeStringArray.from_buffers(body.size // length, starts, body)
    return pa.Table.from_arrays([lines], ["0"])
