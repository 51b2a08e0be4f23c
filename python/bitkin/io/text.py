"""A text file's bytes, lines and records."""

import codecs
import csv
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from bitkin.io.rows import Buffer, mapped

MAX_LINE_BYTES = 1 << 24
_LINE = re.compile(rb"[^\r\n]*+(?:\r\n|\r|\n)|[^\r\n]++")
_COMMENT = re.compile(rb"[\r\n][ \t]*+#")
_BLANKS = re.compile(r"[ \t]+")
_NOT_UTF8 = (
    "line {} is not UTF-8 text. Save the file as UTF-8, or name its encoding=NAME, such as cp1252 "
    "or utf-16; if binary, name its format=NAME"
)


class Record(NamedTuple):
    line: int
    start: int
    cells: list[str]


class Dialect(NamedTuple):
    delimiter: str  # a space stands for any run of blanks
    quoted: bool = False


def shown(cell: str) -> str:
    return repr(cell if len(cell) <= 70 else cell[:67] + "...")


class Text:
    """A buffer that holds UTF-8 text from `start` on."""

    def __init__(self, path: str, encoding: str | None) -> None:
        self.path = path
        self.buffer: Buffer = mapped(path)
        try:
            if encoding and codecs.lookup(encoding).name not in ("utf-8", "utf-8-sig"):
                self.buffer = str(self.buffer, encoding).encode()
        except LookupError as error:
            raise ValueError(str(error)) from None
        self.start = 3 * (self.buffer[:3] == codecs.BOM_UTF8)

    def for_arrow(self) -> Any:
        """The same bytes, in memory that Arrow owns. Arrow's threads release their input late,
        and releasing a Python buffer while Python exits aborts the process."""
        import pyarrow as pa

        if isinstance(self.buffer, bytes):
            (copy := pa.BufferOutputStream()).write(self.buffer)
            return copy.getvalue()
        with pa.memory_map(self.path) as file:
            return file.read_buffer()

    def decoded(self) -> str:
        try:
            return str(memoryview(self.buffer)[self.start :], "utf-8")
        except UnicodeDecodeError as error:
            line = self.buffer[: self.start + error.start].count(b"\n") + 1
            raise ValueError(_NOT_UTF8.format(line)) from None

    def lines(self, start: int = 0, first: int = 1) -> Iterator[tuple[int, int, str]]:
        """Each line's number, offset, and text with its ending."""
        for number, match in enumerate(_LINE.finditer(self.buffer, max(start, self.start)), first):
            if match.end() - match.start() > MAX_LINE_BYTES:
                raise ValueError(f"line {number} is over the limit of {MAX_LINE_BYTES >> 20} MiB")
            try:
                line = match[0].decode()
            except UnicodeDecodeError:
                line = "\0"
            if "\0" in line:
                raise ValueError(_NOT_UTF8.format(number))
            yield number, match.start(), line

    def records(self, dialect: Dialect, start: int = 0, first: int = 1) -> Iterator[Record]:
        """The records that are not blank, with their cells trimmed."""
        opening: list[tuple[int, int]] = []
        padded_quote = re.compile(rf'(?<!")" +(?=[{dialect.delimiter}\r\n]|\Z)')

        def lines() -> Iterator[str]:
            for number, offset, line in self.lines(start, first):
                opening.append((number, offset))
                yield padded_quote.sub('"', line) if dialect.quoted and '" ' in line else line

        rows: Iterator[list[str]]
        if dialect.delimiter == " ":
            rows = (_BLANKS.split(line.strip(" \t\r\n")) for line in lines())
        else:
            csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_BYTES))
            rows = csv.reader(
                lines(),
                delimiter=dialect.delimiter,
                quotechar='"' if dialect.quoted else None,
                quoting=csv.QUOTE_MINIMAL if dialect.quoted else csv.QUOTE_NONE,
                skipinitialspace=True,
                strict=True,
            )
        try:
            for row in rows:
                if any(cells := [cell.strip(" \t") for cell in row]):
                    yield Record(*opening[0], cells)
                opening.clear()
        except csv.Error as error:
            raise ValueError(f"line {opening[0][0]} has an unmatched quote: {error}") from None

    def has_comments(self, start: int, stop: int) -> bool:
        first = self.buffer.find(b"#", start, stop)
        return first >= 0 and bool(_COMMENT.search(self.buffer, max(first - 16, 0), stop))

    def is_strictly_quoted(self, start: int, delimiter: str) -> bool:
        """Whether every quote opens a cell, closes one or is doubled. Arrow does not check that,
        so a stray quote would swallow the lines up to the next one."""
        characters = np.frombuffer(self.buffer, np.uint8)[start:]
        is_edge = np.isin(np.arange(256), list(f'{delimiter}"\r\n'.encode()))
        n_quotes = 0
        for first in range(0, len(characters), 1 << 20):
            at = first + np.flatnonzero(characters[first : first + (1 << 20)] == ord('"'))
            at[n_quotes % 2 :: 2] -= 1
            at[1 - n_quotes % 2 :: 2] += 1
            if not is_edge[characters.take(at, mode="clip")].all():
                return False
            n_quotes += len(at)
        return n_quotes % 2 == 0
