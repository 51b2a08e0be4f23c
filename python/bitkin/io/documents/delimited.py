"""CSV and TSV with a header, and plain text with a record on each line."""

import codecs
import csv
import io
from collections.abc import Generator, Iterator
from contextlib import closing
from itertools import chain, islice

from bitkin.io.documents.source import Batch, StreamSource, in_batches, not_text_error, unpacked

BOM = "\ufeff"
DELIMITERS = ",;\t|"
MAX_TITLE_LINES = 20  # above the header
MAX_CELL = 2**31 - 1


class Lines(StreamSource):
    """Each line that is not blank is a record, with the one column ""."""

    def __init__(self, path: str, encoding: str | None) -> None:
        super().__init__(path)
        self.headings, self.encoding = [""], encoding
        try:
            name = codecs.lookup(encoding or "utf-8").name
        except LookupError as error:
            raise ValueError(str(error)) from None
        # A byte order mark is read as a character, so that a copy keeps it and its byte order.
        with unpacked(path) as file:
            order = "be" if file.peek(2).startswith(codecs.BOM_UTF16_BE) else "le"
        self._codec = {"utf-8-sig": "utf-8", "utf-16": f"utf-16-{order}"}.get(name, name)

    def _lines(self) -> Generator[str]:
        """With their endings. The first is any byte order mark, or else empty."""
        number = 1
        with unpacked(self.path) as file, io.TextIOWrapper(file, self._codec, newline="") as lines:
            try:
                first = next(lines, "")
                if "\0" in first:  # as in UTF-16
                    raise UnicodeError
                yield BOM * first.startswith(BOM)
                for number, line in enumerate(chain([first.removeprefix(BOM)], lines), 1):  # noqa: B007
                    yield line
            except UnicodeError:
                raise not_text_error(number, self.encoding) from None

    def _records(self) -> Iterator[tuple[str, list[str] | None]]:
        """Each piece of the text, and its cells if it is a record."""
        return ((line, [line] if line.strip(f"{BOM} \t\r\n") else None) for line in self._lines())

    def pieces(self) -> Iterator[tuple[bytes, bool]]:
        return ((text.encode(self._codec), cells is not None) for text, cells in self._records())

    def batches(self, columns: list[str]) -> Iterator[Batch]:
        places = list(map(self.headings.index, columns))
        return in_batches(
            ([cells[place] for place in places], len(text))
            for text, cells in self._records()
            if cells
        )


class Delimited(Lines):
    def __init__(self, path: str, encoding: str | None, text_column: str) -> None:
        super().__init__(path, encoding)
        csv.field_size_limit(MAX_CELL)
        with closing(self._lines()) as lines:
            top = list(islice(lines, 1, 2 + MAX_TITLE_LINES))
        splits = [
            (
                number,
                delimiter,
                [
                    cell.strip()
                    for cell in next(
                        csv.reader([line], delimiter=delimiter, skipinitialspace=True), []
                    )
                ],
            )
            for number, line in enumerate(top, 1)
            for delimiter in DELIMITERS
        ]
        # The header is the first line that has the column, split into the most cells.
        self._header_line, self._delimiter, self.headings = min(
            splits or [(0, ",", [])],
            key=lambda s: (
                s[0] if text_column.lower() in map(str.lower, s[2]) else len(top) + s[0],
                -len(s[2]),
            ),
        )

    def _records(self) -> Iterator[tuple[str, list[str] | None]]:
        lines, width = self._lines(), len(self.headings)
        yield "".join(islice(lines, 1 + self._header_line)), None
        taken: list[str] = []
        line = self._header_line + 1

        def taking() -> Iterator[str]:
            for each in lines:
                taken.append(each)
                yield each

        try:
            for cells in csv.reader(
                taking(), delimiter=self._delimiter, skipinitialspace=True, strict=True
            ):
                is_blank = not any(map(str.strip, cells))
                if not is_blank and any(map(str.strip, cells[width:])):
                    raise ValueError(
                        f"line {line} has {len(cells)} cells under {width} headings; quote any "
                        f"text that holds {self._delimiter!r}"
                    )
                if not is_blank and any(self.headings[len(cells) :]):
                    raise ValueError(f"line {line} has {len(cells)} cells under {width} headings")
                yield "".join(taken), None if is_blank else cells
                line += len(taken)
                taken.clear()
        except csv.Error as error:
            raise ValueError(f"line {line} has an unmatched quote: {error}") from None
