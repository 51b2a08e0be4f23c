"""A text file's bytes, lines and records."""

import codecs
import csv
import re
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from bitkin.io.rows import Buffer, mapped

MAX_LINE_BYTES = 1 << 24
_LINE = re.compile(rb"[^\r\n]*+(?:\r\n|\r|\n)|[^\r\n]++")
_BLANKS = re.compile(r"[ \t]+")
_LAST_CELL = re.compile(rb"[^\s,;|]*+\Z")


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
    """UTF-8 from `start` on."""

    def __init__(self, path: str, encoding: str) -> None:
        self.buffer: Buffer = mapped(path)
        try:
            if codecs.lookup(encoding).name not in ("utf-8", "utf-8-sig"):
                self.buffer = str(self.buffer, encoding).encode()
        except LookupError as error:
            raise ValueError(str(error)) from None
        self.start = 3 * (self.buffer[:3] == codecs.BOM_UTF8)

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
                raise ValueError(
                    f"line {number} is not UTF-8 text. Save the file as UTF-8, or name its "
                    "encoding=NAME, such as cp1252 or utf-16; if binary, name its format=NAME"
                )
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

    def check_last_line(self, start: int) -> None:
        """Without a final newline, a file may have been cut inside its last value."""
        if self.buffer[-1:].isspace():
            return
        last = self._last_cell(self.buffer[max(start, len(self.buffer) - 256) :])
        matches = islice(_LINE.finditer(self.buffer, start), 200)
        whole = [m[0].rstrip() for m in matches if m.end() < len(self.buffer) and m[0].strip()]
        lengths = [len(self._last_cell(line)) for line in whole]
        enough = len(lengths) >= (8 if len(set(lengths)) == 1 else 50)
        if enough and 0 < len(last) < min(lengths):
            raise ValueError(
                f"the last line ends in {shown(last.decode(errors='replace'))} with no newline, "
                "which is shorter than on the other lines: the file seems cut short. If it is "
                "whole, end it with a newline"
            )

    @staticmethod
    def _last_cell(line: bytes) -> bytes:
        match = _LAST_CELL.search(line[-256:])
        return match[0].lstrip(b"-") if match else b""
