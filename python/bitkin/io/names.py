"""A file of names for the rows of another: one a line, or a column of a table."""

import csv
import io
from pathlib import Path

from bitkin.io import cells
from bitkin.io.roles import Field, find
from bitkin.io.rows import Column
from bitkin.io.text import Text


def read_names(path: str, n_rows: int, column: Column | None, encoding: str | None) -> list[str]:
    """Read the names. The row count decides if there is a header, and if blank lines are names."""
    lines = io.StringIO(Text(path, encoding).decoded(), newline=None).readlines()
    table = [[line] for line in lines]
    if column is not None or Path(path).suffix.lower() in (".csv", ".tsv"):
        delimiter = next((mark for mark in "\t;," if mark in "".join(lines[:1])), "\t")
        try:
            parsed = list(csv.reader(lines, delimiter=delimiter, skipinitialspace=True))
        except csv.Error as error:
            raise ValueError(f"it is not a table: {error}") from None
        # If the rows differ in width, the delimiters are part of the names.
        if len({len(row) for row in parsed if "".join(row).strip()}) == 1:
            table = [row or [""] for row in parsed]
    table = [[cell.strip() for cell in row] for row in table]
    while table and not any(table[-1]):
        table.pop()
    filled = list(filter(any, table))
    table = table if len(table) == n_rows else filled

    first = table[0] if table else [""]
    tests = cells.heads_names, cells.heads_text, cells.heads_ids, cells.heads_labels
    headed = [j for test in tests for j, heading in enumerate(first) if test(heading)]
    if len(table) == n_rows + 1:
        has_header = bool(headed or first[1:] or column is not None)
    else:  # a list of words may well start with "name"
        has_header = bool(headed and first[1:] and " " not in first[headed[0]])
    if len(table) - has_header != n_rows:
        raise ValueError(f"it has {len(table) - has_header:,} names, but there are {n_rows:,} rows")
    j = headed[0] if headed and has_header else 0
    if column is not None:
        j = find(
            [Field(j, cell * has_header, "text") for j, cell in enumerate(first)], column
        ).position
    return ["".join(row[j : j + 1]) for row in table[has_header:]]
