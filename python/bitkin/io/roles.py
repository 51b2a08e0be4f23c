"""Which columns of a table hold its vectors or hashes, its names and its labels.

Headings and types decide, by the rules in docs/files.md.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from bitkin.io import cells
from bitkin.io.rows import Column, Options

Kind = Literal["numbers", "lists", "hashes"]
Type = Literal[
    "fraction",
    "whole",
    "list",  # of numbers, not all whole
    "whole list",
    "long hex",  # not a number, or too long for one
    "hex",  # so short that it may as well be a word
    "text",
    "bytes",
    "missing",
    "other",
]
NUMBERS, LISTS, HEX = ("whole", "fraction"), ("list", "whole list"), ("long hex", "hex")
SAMPLE_ROWS = 100


class Field(NamedTuple):
    position: int
    heading: str
    type: Type

    def __str__(self) -> str:
        return f"column {self.heading!r}" if self.heading else f"column {self.position}"

    @property
    def key(self) -> str:
        """The heading or position by which an argument of `read` names this column."""
        return self.heading if re.fullmatch(r"[\w.-]+", self.heading) else str(self.position)


class Roles(NamedTuple):
    kind: Kind
    data: list[Field]  # there are several only if each holds one number a row
    names: Field | None = None
    ids: Field | None = None
    labels: Field | None = None
    may_hold_ids: bool = False  # no heading or argument says that these numbers are data
    kept: tuple[Field, ...] = ()  # those beside the data, if they were asked for

    @property
    def others(self) -> list[Field]:
        return list(dict.fromkeys(filter(None, [self.names, self.ids, self.labels, *self.kept])))


def type_of(column: Sequence[str]) -> Type:
    """The type of most of the cells, so that a damaged one is an error and not a change of type."""
    filled = [cell for cell in column if not cells.is_missing(cell)]
    if not filled:
        return "missing"
    if cells.majority(cells.is_list, filled):
        return "list" if cells.majority(lambda cell: "." in cell, filled) else "whole list"
    if cells.majority(cells.is_long_hex, filled) and (
        not all(map(cells.is_number, filled))
        or cells.majority(lambda cell: len(cell) >= 16, filled)
    ):
        return "long hex"
    # A number with a stray delimiter, bracket or sign must not pass for a name.
    numbers = [number for cell in filled if cells.is_number(number := cell.strip(",;|()]}-"))]
    if 2 * len(numbers) >= len(filled):
        return "whole" if all(map(cells.is_whole, numbers)) else "fraction"
    return "hex" if all(len(cell) > 1 and cells.is_hex(cell) for cell in filled) else "text"


def choose_roles(fields: list[Field], options: Options) -> Roles:
    headed = any(field.heading for field in fields)
    given = options.names
    names = None if given is None or isinstance(given, bool) else find(fields, given)
    labels = None if options.labels is None else find(fields, options.labels)
    chosen = [] if options.columns is None else _find_all(fields, options.columns)
    for field in chosen:
        if field in (names, labels):
            raise ValueError(f"{field} cannot be both in columns= and the names or labels")
    taken = {names, labels, *chosen}
    free = [field for field in fields if field not in taken]
    aside: dict[str | None, list[Field]] = defaultdict(list)
    for field in free:
        role = _role_by_heading(field) if headed else None
        aside[None if given is False and role != "labels" else role].append(field)
    data = chosen or _data(aside[None], options, headed)
    kind = _kind(data, options)

    used = set(data)

    def first(found: list[Field]) -> Field | None:
        return next((f for f in found if f not in used and f.type not in (*LISTS, "other")), None)

    if names is None and given is not False:
        texts = [f for f in aside[None] + aside["labels"] if f.type in ("text", *HEX)]
        counters = [f for f in aside[None][:1] if f.type == "whole" and not headed]
        names = first(aside["names"] + aside["ids"] + texts + aside["row numbers"] + counters)
    ids = first([f for f in [*aside["ids"], names] if f and cells.heads_ids(f.heading)])
    labels = labels or first(aside["labels"])
    kept = _beside(used, fields) if options.other_columns else ()
    return Roles(kind, data, names, ids, labels, not chosen and given is not False, kept)


def _beside(data: set[Field], fields: list[Field]) -> tuple[Field, ...]:
    """Without those that have no heading, such as the row numbers that pandas writes."""
    kept = [f for f in fields if f not in data and not re.fullmatch(r"|Unnamed: \d+", f.heading)]
    for field in kept:
        find(kept, field.heading)  # refuses a repeated heading
    return tuple(kept)


def find(fields: list[Field], column: Column) -> Field:
    for fold in (str, str.lower):
        found = [f for f in fields if isinstance(column, str) and fold(f.heading) == fold(column)]
        if len(found) > 1:
            raise ValueError(f"several columns are headed {column!r}; give the position of one")
        if found:
            return found[0]
    if cells.is_integer(str(column)) and -len(fields) <= int(column) < len(fields):
        return fields[int(column)]
    raise ValueError(f"it has no column {column!r}; its columns are {_listed(fields)}")


def _find_all(fields: list[Field], columns: Column | Sequence[Column]) -> list[Field]:
    found: list[Field] = []
    for column in [columns] if isinstance(columns, str | int) else columns:
        if isinstance(column, str) and ":" in column and all(f.heading != column for f in fields):
            first, _, last = column.partition(":")
            start, end = find(fields, first or 0), find(fields, last or -1)
            found += fields[start.position : end.position + 1]
        else:
            found.append(find(fields, column))
    if not found or len(set(found)) < len(found):
        raise ValueError(f"columns={columns!r} must name at least one column, and none twice")
    return found


def _role_by_heading(field: Field) -> str | None:
    heading = field.heading
    if cells.heads_labels(heading):
        return "labels"
    if field.type in ("fraction", "missing"):
        return None
    if cells.heads_ids(heading):
        return "ids"
    if field.type in ("text", *HEX) and cells.heads_names(heading):
        return "names"
    if field.type == "whole" and cells.heads_a_name(heading):
        return "names"
    return "row numbers" if field.type == "whole" and cells.heads_row_numbers(heading) else None


def _data(free: list[Field], options: Options, headed: bool) -> list[Field]:
    found = next(filter(None, _candidates(free, options, headed)), None)
    if found is None:
        among = f" among {_listed(free)}" * bool(free)
        raise ValueError(f"no column holds vectors or hashes{among}; name one with columns=COLUMN")
    if len(found) > 1:
        choices = " or ".join(f"columns={span(columns)}" for columns in found[:4])
        raise ValueError(f"more than one set of columns may hold the data; pass {choices}")
    return found[0]


def _candidates(free: list[Field], options: Options, headed: bool) -> Iterator[list[list[Field]]]:
    """The sets of columns that each rule finds, strongest rule first."""

    def of(*types: str) -> list[Field]:
        return [field for field in loose if field.type in types]

    series = _series(free)
    in_series = {field for columns in series for field in columns}
    loose = [field for field in free if field not in in_series]
    mentioned = [f for f in loose if f.type not in NUMBERS and cells.mentions_vectors(f.heading)]
    yield [[f] for f in mentioned if f.type in LISTS or cells.heads_vectors(f.heading)] + [
        columns for columns in series if cells.mentions_vectors(columns[0].heading)
    ]

    # Beside a collection's vectors, a column headed "code" or "hash" is one more field.
    headed_hashes = [] if options.other_columns else list(filter(_is_headed_hashes, loose))
    single = [f for f in loose if f.type in LISTS or f in mentioned or f in headed_hashes]
    numbers = [field for field in of(*NUMBERS) if field not in single]
    has_fractions = len(of("fraction")) > 1
    if series:
        rivalled = len(numbers) >= len(in_series)
    else:
        rivalled = has_fractions and any(field.type != "list" for field in single)
    yield [*([field] for field in single), *series, *[numbers] * rivalled]

    hashes = of("long hex")
    if not hashes and len(numbers) <= bool(options.n_bits or options.format == "hex"):
        hashes = of("bytes") or of("hex") or numbers
    if hashes and not has_fractions:
        yield [*([field] for field in hashes), *[numbers] * (len(numbers) > 1)]

    if numbers and not headed:  # a column between two of numbers probably holds damaged numbers
        inside = range(max(numbers[0].position, 2), numbers[-1].position)
        numbers = [f for f in free if f.type in (*NUMBERS, "missing") or f.position in inside]
    just_one = len(numbers) == 1 < len(free) - len(of("other")) * (not headed)
    if options.names is not False and (just_one or (headed and of("whole"))):
        doubtful = of("whole") or numbers
        raise ValueError(
            f"{_listed(doubtful)} may not be coordinates. Name the columns that hold the data, "
            f"as with columns={span(of('fraction') if has_fractions else numbers)}"
        )
    yield [numbers] if numbers else []


def _is_headed_hashes(field: Field) -> bool:
    if field.type in ("whole", "bytes", *HEX):
        return cells.mentions_hashes(field.heading)
    return cells.heads_hashes(field.heading)


def _series(free: list[Field]) -> list[list[Field]]:
    """Sets of columns headed like x0, x1, ... or x, y, z, with numbers in at least one."""
    stems = defaultdict(list)
    for field in free:
        stem = re.sub(r"^[xyz]$", "0 axis", re.sub(r"\d+", "0", field.heading.lower()))
        if "0" in stem and not stem.startswith("unnamed"):
            stems[stem].append(field)
    return [s for s in stems.values() if len(s) > 1 and any(f.type in NUMBERS for f in s)]


def _kind(data: list[Field], options: Options) -> Kind:
    field = data[0]
    if len(data) > 1 or (field.type == "fraction" and not cells.heads_hashes(field.heading)):
        return "numbers"
    if field.type in LISTS:
        return "lists"
    is_hashes = options.n_bits or options.format == "hex" or _is_headed_hashes(field)
    if field.type in ("bytes", *HEX):
        unsure = field.type == "bytes" or cells.mentions_vectors(field.heading)
        if unsure and not (is_hashes or options.dtype):
            raise ValueError(
                f"{field} holds bytes, which may be numbers or codes; pass dtype=float32 or the "
                "like for numbers, or for codes pass n_bits"
            )
        return "hashes"
    return "hashes" if is_hashes else "numbers" if field.type == "whole" else "lists"


def span(columns: list[Field]) -> str:
    """The value of `columns=` that picks these columns."""
    runs: list[list[Field]] = []
    for field in columns:
        if runs and runs[-1][-1].position + 1 == field.position:
            runs[-1][1:] = [field]
        else:
            runs.append([field])
    return ",".join(":".join(field.key for field in run) for run in runs)


def _listed(fields: list[Field]) -> str:
    keys = [repr(field.heading) if field.heading else str(field.position) for field in fields]
    return ", ".join(keys if len(keys) <= 8 else [*keys[:6], "...", keys[-1]])
