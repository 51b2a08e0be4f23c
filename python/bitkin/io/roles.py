"""Which columns of a table hold its vectors or hashes, its names and its labels."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise
from typing import Literal, NamedTuple

from bitkin.io import cells
from bitkin.io.rows import Column, Options

Kind = Literal["numbers", "lists", "hashes"]


class Roles(NamedTuple):
    kind: Kind
    data: list[int]  # several only for numbers
    names: int | None
    ids: int | None
    labels: int | None


class Sample:
    """A table's headings, if it has any, and its first cells as text, column by column."""

    def __init__(self, header: list[str] | None, columns: list[list[str]], place: str) -> None:
        self.header, self.columns, self.place = header, columns, place
        self.headings = header or [""] * len(columns)

    def label(self, j: int) -> str:
        return f"column {j}" + (f" ({self.headings[j]!r})" if self.headings[j] else "")

    def position(self, column: Column) -> int:
        for headings in (self.headings, [heading.lower() for heading in self.headings]):
            if column in headings:
                return headings.index(str(column))
        width = len(self.columns)
        if cells.is_integer(str(column)) and -width <= int(column) < width:
            return int(column) % width
        known = ", ".join(self.headings[:8]) if self.header else f"0 to {len(self.columns) - 1}"
        more = ", ..." * bool(self.header and len(self.header) > 8)
        raise ValueError(f"it has no column {column!r}; its columns are {known}{more}")

    def positions(self, columns: Column | Sequence[Column]) -> list[int]:
        found: list[int] = []
        for column in [columns] if isinstance(columns, str | int) else columns:
            if isinstance(column, str) and ":" in column and column not in self.headings:
                first, _, last = column.partition(":")
                found += range(self.position(first or 0), self.position(last or -1) + 1)
            else:
                found.append(self.position(column))
        if not found or len(set(found)) < len(found):
            raise ValueError(f"columns={columns!r} must name at least one column, and none twice")
        return found

    @cached_property
    def series(self) -> set[int]:
        """The columns headed like x0, x1, ... or x, y, z, if those are at least half of all."""
        stems = [
            "xyz" if heading.lower() in ("x", "y", "z") else re.sub(r"\d+", "0", heading)
            for heading in self.header or []
        ]
        counts = Counter(stem for stem in stems if "0" in stem or stem == "xyz")
        chosen = {stem for stem, count in counts.items() if count > 1}
        return {j for j, stem in enumerate(stems) if stem in chosen}

    def holds_numbers(self, j: int) -> bool:
        """A column in a series does even if most of its cells are damaged."""
        column = self.columns[j]
        if j not in self.series:
            return cells.most(cells.is_number, column)
        return any(map(cells.is_number, column)) or not any(column)

    def values(self, j: int) -> list[float]:
        return [cells.value_of(cell) for cell in self.columns[j] if cells.is_number(cell)]

    def is_whole(self, j: int) -> bool:
        found = (cell for cell in self.columns[j] if cells.is_number(cell))
        return all(cells.value_of(cell).is_integer() for cell in found)

    def is_distinct(self, j: int) -> bool:
        return len(set(self.columns[j])) == len(self.columns[j])


def choose_roles(sample: Sample, options: Options) -> Roles:
    given = options.names
    names = None if given is None or isinstance(given, bool) else sample.position(given)
    labels = None if options.labels is None else sample.position(options.labels)
    chosen = None if options.columns is None else sample.positions(options.columns)
    free = [
        j
        for j, column in enumerate(sample.columns)
        if j not in (names, labels) and (any(column) or j in sample.series)
    ]
    aside: dict[str, list[int]] = {role: [] for role in ("names", "ids", "row numbers", "labels")}
    for j in free if sample.header else ():
        if j not in (chosen or sample.series) and (role := _role_by_heading(sample, j)):
            aside[role] += [j] if given is not False or role == "labels" else []
    if labels is None and aside["labels"]:
        labels = aside["labels"][0]
    others = [j for j in free if not any(j in columns for columns in aside.values())]
    kind, data = _data_columns(sample, chosen or others, options)
    if chosen is None and kind == "numbers" and given is not False:
        _refuse_doubtful(sample, data)

    if names is None and given is not False:
        left = [j for j in others if j not in data]
        words = [
            j for j in left + aside["labels"] if not cells.most(cells.is_number, sample.columns[j])
        ]
        numbers = [j for j in left if sample.is_whole(j) and sample.is_distinct(j)]
        ranked = aside["names"] + aside["ids"] + words + aside["row numbers"]
        names = next(iter(ranked + (numbers if sample.header is None else [])), None)
    ids = next(
        (
            j
            for j in [*aside["ids"], names]
            if j is not None and cells.heads_ids(sample.headings[j])
        ),
        None,
    )
    return Roles(kind, data, names, ids, labels)


def _role_by_heading(sample: Sample, j: int) -> str | None:
    heading, column = sample.headings[j], sample.columns[j]
    if cells.heads_labels(heading):
        return "labels"
    if cells.heads_hashes(heading) or cells.most(cells.is_list, column) or not sample.is_whole(j):
        return None
    if cells.heads_ids(heading):
        return "ids"
    if cells.heads_names(heading):
        return "names"
    return "row numbers" if cells.heads_row_numbers(heading) and sample.is_distinct(j) else None


def _one(sample: Sample, found: list[int], what: str) -> list[int]:
    if len(found) > 1:
        raise ValueError(
            f"{sample.place}, {sample.label(found[0])} and {sample.label(found[1])} may each hold "
            f"the {what}; choose with columns=COLUMN"
        )
    return found


def _data_columns(sample: Sample, free: list[int], options: Options) -> tuple[Kind, list[int]]:
    columns, headings = sample.columns, sample.headings
    numbers = [j for j in free if sample.holds_numbers(j)]
    others = sorted(set(free) - set(numbers))
    if lists := [j for j in others if cells.most(cells.is_list, columns[j])]:
        return "lists", _one(
            sample, [j for j in lists if cells.heads_vectors(headings[j])] or lists, "vectors"
        )

    def may_be_hashes(j: int) -> bool:
        if not cells.most(lambda cell: cells.is_hex(cell) or cells.is_integer(cell), columns[j]):
            return False
        alone = len(free) == 1 and (options.format == "hex" or options.n_bits or j not in numbers)
        return bool(
            alone
            or not numbers
            or cells.heads_hashes(headings[j])
            or cells.most(lambda cell: cells.is_long_hex(cell.lstrip("-")), columns[j])
        )

    # Beside many numbers, hex is an id such as an MD5 sum.
    edges = free if len(numbers) < 9 else [j for j in free if cells.heads_hashes(headings[j])]
    hashes = [j for j in edges if may_be_hashes(j)]
    headed = [j for j in hashes if cells.heads_hashes(headings[j])]
    rest = [j for j in numbers if j not in (headed or hashes)]
    vector_like = len(rest) > 1 and (
        any(j in sample.series for j in rest) or not all(map(sample.is_whole, rest))
    )
    if headed and vector_like:
        _one(sample, [headed[0], rest[0]], "data")
    if headed:
        return "hashes", _one(sample, headed, "hashes")
    lettered = [j for j in hashes if j not in numbers]
    long = [j for j in hashes if cells.most(lambda cell: len(cell) >= 16, columns[j])]
    few_numbers = not vector_like and (len(rest) <= 2 or sample.header)
    if hashes and few_numbers and (lettered or long or len(numbers) == 1):
        return "hashes", _one(sample, sorted({*lettered, *long}) or hashes, "hashes")
    if options.columns is not None:
        return "numbers", free
    if not numbers:
        raise ValueError(f"{sample.place}, no column holds numbers or hashes")
    # A column of words between numbers is more likely one of numbers that went wrong.
    inside = [j for j in free if numbers[0] < j < numbers[-1]] if sample.header is None else []
    return "numbers", sorted({*numbers, *(j for j in inside if j > 1)})


def _refuse_doubtful(sample: Sample, data: list[int]) -> None:
    """Raise for a column of numbers that may well be ids or classes."""
    loose = [j for j in data if j not in sample.series]
    whole = {j for j in data if sample.is_whole(j)}
    for j in loose:
        outside_series = len(loose) <= len(data) - len(loose)
        if outside_series or (j in whole and _may_be_ids(sample, j, data, whole)):
            examples = ", ".join(sample.columns[j][:3])
            raise ValueError(
                f"{sample.place}, {sample.label(j)} holds {examples}, which may be ids, labels or "
                f"coordinates. Pass names={j} or labels={j}, or names=False to make it a "
                "coordinate, or list the coordinates with columns=FIRST:LAST"
            )


def _may_be_ids(sample: Sample, j: int, data: list[int], whole: set[int]) -> bool:
    column, values, distinct = sample.columns[j], sample.values(j), sample.is_distinct(j)
    if any(re.fullmatch(r"0\d+|-?\d{12,}", cell) for cell in column):
        return True
    at_edge = j in (*data[:2], data[-1])
    if 2 * len(whole) <= len(data) or len(data) == 1:  # among fractions
        varies = len(set(values)) > 1 or len(values) == 1
        classes = at_edge and varies and sample.header is None and len(whole) <= 2 < len(data) - 1
        return classes or (distinct and (at_edge or len(values) > 4))
    if not (distinct and (at_edge or (sample.header and len(data) < 32))):
        return False
    rest = [other for other in data if other != j][:32]
    steps = _steps(values)
    if len(values) >= (3 if steps == {1} else 5) and min(steps) > 0:
        return not all(min(_steps(sample.values(other)), default=0) > 0 for other in rest)
    largest = max((abs(value) for other in rest for value in sample.values(other)), default=0)
    only_distinct = len(values) >= 8 and not any(map(sample.is_distinct, rest))
    return only_distinct or (len(values) > 1 and min(values) > 10 * largest and min(values) >= 100)


def _steps(values: list[float]) -> set[float]:
    return {b - a for a, b in pairwise(values)}
