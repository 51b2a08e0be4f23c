"""Finding the table in a text file: its delimiter, its header and its first row.

A damaged row must never pass for a header or a title, and be dropped. So any doubtful line counts
as a row, and parsing then names it.
"""

import re
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from bitkin.io import cells
from bitkin.io.roles import SAMPLE_ROWS
from bitkin.io.rows import Options
from bitkin.io.text import Dialect, Record, Text, shown

type Test = Callable[[str], bool]

DIALECTS = [
    Dialect(",", quoted=True),
    Dialect("\t", quoted=True),
    Dialect("\t"),
    Dialect(";", quoted=True),
    Dialect("|", quoted=True),
    Dialect(" "),
]
DIALECT_LINES, DIALECT_CELLS = 40, 8
MIN_SAMPLE_ROWS, SAMPLE_CELLS = 12, 1500
MAX_TITLE_LINES = 1000
MAX_COLUMNS = 1 << 16


class Shape(NamedTuple):
    dialect: Dialect
    width: int
    header: list[str] | None = None
    sample: tuple[Record, ...] = ()  # the first rows

    def fitted(self, record: Record) -> list[str]:
        """A record's cells, or an error if it is ragged."""
        row = record.cells
        if self.dialect.delimiter == " " and 1 < self.width < len(row):  # a name with spaces
            n_words = len(row) - self.width + 1
            if self.width == 2 and cells.is_long_hex(row[0]) and not cells.is_long_hex(row[-1]):
                return [row[0], " ".join(row[1:])]
            ends_in_hash = self.width == 2 and cells.is_long_hex(row[-1])
            if not cells.is_datum(row[0]) and (
                ends_in_hash or not cells.is_datum(row[n_words - 1])
            ):
                return [" ".join(row[:n_words]), *row[n_words:]]
        if len(row) < self.width or any(row[self.width :]):
            raise ValueError(
                f"line {record.line} has {len(row)} cell(s) where {self.width} were expected: the "
                f"file is ragged or cut short. The line starts {shown(row[0])}"
            )
        return row[: self.width]

    def fitting(self, records: tuple[Record, ...] | list[Record]) -> list[list[str]]:
        rows = []
        for record in records:
            with suppress(ValueError):
                rows += [] if is_comment(record) else [self.fitted(record)]
        return rows


def is_comment(record: Record) -> bool:
    """Whether a record is a comment. A leading "#" is not enough, as a name may start with one."""
    first, *rest = record.cells
    return first.startswith("#") and not (
        any(rest) and all(map(cells.is_datum, filter(None, rest)))
    )


def find_shape(text: Text, options: Options) -> Shape:
    dialect = Dialect(" ") if options.format == "glove" else _dialect(text)
    records = _head(text, dialect)
    # Short hashes look like words, so they count as data only in a file of one column, or of no
    # other data.
    last = [record.cells for record in records[-3:]]
    plain = any(any(row[1:]) and any(map(cells.is_datum_or_list, row)) for row in last)
    is_datum = cells.is_datum_or_list if plain else cells.is_datum_or_short_hex
    rows = [r for r in records if any(map(is_datum, r.cells)) and not is_comment(r)]
    if not rows and len(records) > 1:  # the headings can still name the bad column in an error
        return Shape(dialect, len(records[0].cells), records[0].cells, tuple(records[1:]))
    if not rows:
        raise ValueError("it has no rows of numbers or hashes")
    shape = Shape(dialect, _width(rows, dialect))
    tests = _tests(shape.fitting(rows), is_datum)

    def is_row(record: Record) -> bool:
        found = shape.fitting([record])
        return bool(found) and 2 * sum(test(found[0][j]) for j, test in tests.items()) > len(tests)

    first = next((at for at, record in enumerate(records) if is_row(record)), None)
    if first is None:
        raise ValueError(f"line {rows[0].line} and the lines after it are not alike")
    above = [r for r in records[:first] if not re.fullmatch(r"[-=+| ]*|sep=.?", "".join(r.cells))]
    header, doubtful = _split_header(above, shape, tests, options.header is not False)
    body = doubtful + records[first:]
    if header is None and _numbers_head_columns(body, options.header):
        header, body = body[0].cells, body[1:]
    if not body:
        raise ValueError("it has a header and no rows")
    if header is None:
        return shape._replace(sample=tuple(body))
    width = max(shape.width, len("\0".join(header).rstrip("\0").split("\0")))
    return Shape(dialect, width, (header + [""] * width)[:width], tuple(body))


def _dialect(text: Text) -> Dialect:
    """Choose the dialect that reveals a heading of vectors, or else the one that puts most of the
    first lines' characters in cells that hold data."""
    lines = [line for _, _, line in islice(text.lines(), DIALECT_LINES)]
    scores: dict[Dialect, float] = {}
    failure = None
    for dialect in DIALECTS:
        if dialect != DIALECTS[0] and not any(dialect.delimiter in line for line in lines):
            continue
        try:
            records = list(islice(text.records(dialect), DIALECT_LINES))
        except ValueError as error:
            failure = failure or error
            continue
        if dialect.delimiter != " " and len(records) > 1 and _names_data(*records[:2]):
            return dialect
        rows = [list(filter(None, record.cells[:DIALECT_CELLS])) for record in records]
        found = [cell for row in rows for cell in row]
        held = sum(len(cell) for cell in found if cells.is_datum_or_short_hex(cell))
        held += sum(
            len(cell) for row in rows if row[1:] for cell in row if cells.is_bare_list(cell)
        )
        # Blanks also separate the words of names, and the values in a list.
        weight = 0.8 if dialect.delimiter == " " else 1
        scores[dialect] = held and weight * held / sum(map(len, found))
    if failure and not any(scores.values()):
        raise failure
    return max(scores, key=scores.__getitem__)


def _names_data(header: Record, row: Record) -> bool:
    is_split = len(row.cells) > 1 or cells.is_list(row.cells[0])
    is_header = len(header.cells) == len(row.cells) and all(header.cells[1:])
    return is_split and is_header and any(map(cells.mentions_vectors, header.cells))


def _head(text: Text, dialect: Dialect) -> list[Record]:
    """The first records: any titles and header, and a sample of the rows."""
    records, n_rows = [], 0
    for record in islice(text.records(dialect), MAX_TITLE_LINES + SAMPLE_ROWS):
        if len(record.cells) > MAX_COLUMNS:
            raise ValueError(f"line {record.line} has over {MAX_COLUMNS:,} columns, the limit")
        records.append(record)
        n_rows += any(map(cells.is_datum_or_list, record.cells)) and not is_comment(record)
        if n_rows >= min(SAMPLE_ROWS, max(MIN_SAMPLE_ROWS, SAMPLE_CELLS // len(record.cells))):
            break
    return records


def _width(rows: list[Record], dialect: Dialect) -> int:
    if dialect.delimiter == " " and all(
        sum(map(cells.is_long_hex, row.cells)) == 1 and not any(map(cells.is_fraction, row.cells))
        for row in rows[-8:]
    ):
        return min(2, max(len(row.cells) for row in rows[-8:]))  # a hash, and perhaps a name
    votes = Counter[int]()
    for row in rows:  # a title with a number in it is outvoted even by one row
        votes[len(row.cells)] += 2 if cells.is_datum(row.cells[-1] or row.cells[0]) else 1
    return votes.most_common(1)[0][0]


def _tests(rows: list[list[str]], is_datum: Test) -> dict[int, Test]:
    """The columns that hold data, each with a test of its cells."""
    tests = {}
    for j, column in enumerate(zip(*rows[len(rows) > 1 :][-8:], strict=True)):
        if 2 * sum(map(is_datum, column)) > len(column):
            long = len(column[-1]) >= 16 and all(map(cells.is_long_hex, column))
            tests[j] = cells.is_long_hex if long else is_datum
    return tests


def _split_header(
    above: list[Record], shape: Shape, tests: dict[int, Test], allowed: bool
) -> tuple[list[str] | None, list[Record]]:
    """Among the lines above the first valid row, find any header and any damaged rows."""
    headers = [allowed and _as_header(record, shape, tests) for record in above]
    at = max((at for at, header in enumerate(headers) if header), default=-1)
    while at > 0 and shape.width > 1 and above[at - 1].line + 1 == above[at].line:
        if not headers[at - 1] or not all(above[at - 1].cells) or is_comment(above[at - 1]):
            break
        at -= 1  # of two headers in a run, the second may be a row with no numbers

    def is_title(record: Record) -> bool:
        filled = [cell for cell in record.cells if cell]
        if cells.is_near_hash(filled[0]) or cells.is_near_hash(filled[-1]):
            return False
        if record.line < above[at].line and at >= 0:
            return True
        has_words = len(filled) > 1 if shape.dialect.delimiter == " " else " " in filled[0]
        has_data = any(test(cell) for test in set(tests.values()) for cell in filled)
        return at < 0 and has_words and not has_data

    doubtful = [r for n, r in enumerate(above) if n != at and not (is_comment(r) or is_title(r))]
    return (headers[at] or None) if at >= 0 else None, doubtful


def _as_header(record: Record, shape: Shape, tests: dict[int, Test]) -> list[str] | None:
    row = [record.cells[0].lstrip("# "), *record.cells[1:]]
    spaced = shape.dialect.delimiter == " "
    if spaced and not row[0]:
        row = row[1:]
    if len(row) == shape.width - 1 > 1 and max(tests) == len(row):
        row = ["", *row]  # R gives its row names no heading
    loose = spaced or is_comment(record) or shape.width == 1  # if so, a long line is only a title
    if len(row) <= max(tests) or (loose and len(row) != shape.width):
        return None
    if any(cells.is_fraction(cell.strip("()-")) for cell in row):
        return None
    headings = [row[j] for j in tests]
    if any(cells.is_datum_or_list(cell) or cells.is_near_hash(cell) for cell in headings):
        return None
    return row if 2 * sum(map(cells.is_missing, headings)) <= len(headings) else None


def _numbers_head_columns(body: list[Record], header: bool | None) -> bool:
    """Whether the first row is a header after all, as pandas writes for unnamed columns."""
    if header is not None:
        return header
    row = body[0].cells
    numbers = [cell for cell in row if cells.is_datum(cell)]
    if len(numbers) < 2 or not re.fullmatch(r"[0-9]{1,5}", numbers[0]):
        return False
    if numbers != [str(int(numbers[0]) + n) for n in range(len(numbers))]:
        return False
    tests = cells.heads_ids, cells.heads_names, cells.heads_row_numbers, cells.heads_labels
    if any(test(cell) for cell in (row[0], row[-1] or "0") for test in tests):
        return True
    if numbers[0] != "0":
        return False
    if len(numbers) >= 4 and cells.majority(
        cells.is_fraction, [c for r in body[1:] for c in r.cells]
    ):
        return True
    raise ValueError(
        f"line {body[0].line} counts 0, 1, ... and may be a header or a row; "
        "pass header=True or header=False"
    )
