"""What `bitkin dedup` needs from any kind of data."""

import re
import sys
from abc import ABC, abstractmethod
from argparse import Namespace
from typing import Any, ClassVar, NamedTuple

import numpy as np

from bitkin._utils.matrices import Array
from bitkin.cli.inputs import READING
from bitkin.index.base import Index
from bitkin.storage.dataset import NO_IDS

_MISSING = ["", "nan", "na", "n/a", "null", "none"]
_DATE = r"^\d{4}-\d\d-\d\d([ T].*)?$"
_NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"


class Preview(NamedTuple):
    """A record as the report shows it."""

    caption: str
    text: str | None = None
    jpeg: bytes | None = None


class Corpus(ABC):
    """The inputs' records, and after them those of --against, in one index."""

    noun: ClassVar[str]
    index: Index[Any]
    radius: float
    references: Array = NO_IDS  # the ids of the records of --against, which rise by one
    order: Array | None = None  # the inputs' ids, the best to keep first

    @property
    def has_names(self) -> bool:
        return self.index.has_names

    def names(self, ids: Array) -> list[str | None]:
        names: list[str | None] = self.index.names(ids)
        return names

    def notes(self) -> list[str]:
        """What the summary should add."""
        return []

    @abstractmethod
    def copy_without(self, dropped: Array, target: str) -> None:
        """Write the one input without these ids, to a path where nothing is yet."""

    def previews(self, ids: Array) -> list[Preview]:
        """Of ids in rising order."""
        raise NotImplementedError


def refuse_options(arguments: Namespace, allowed: str, noun: str) -> None:
    """Of the options that only some kinds of data take."""
    for option in {*READING.split(), "metric", "renumber", "ngram", "unit", "report"}:
        value = getattr(arguments, option)
        is_given = value if option == "renumber" else value is not None
        if is_given and option not in allowed.split():
            raise ValueError(f"--{option.replace('_', '-')} does not apply to {noun}")


def report_skipped(path: str, reason: str) -> None:
    line = f"skipped {path}: {reason}"
    print(line if line.isprintable() else repr(line)[1:-1], file=sys.stderr)


def highest_first(values: Array) -> Array:
    """Their places. Ties keep their order."""
    return np.argsort(-values.astype(np.float64), kind="stable")


def best_first(cells: Any, column: str) -> Array:
    """The places of an Arrow column of strings: the highest numbers or latest dates first, and
    missing values last."""
    import pyarrow as pa
    from pyarrow import compute

    cells = compute.utf8_trim_whitespace(cells)
    is_missing = compute.is_in(compute.utf8_lower(cells), pa.array(_MISSING, cells.type))
    cells = compute.if_else(is_missing, None, cells)
    if cells.null_count == len(cells) > 0:
        raise ValueError(f"the column {column!r} of --keep has no values")
    first = compute.drop_null(cells)[0].as_py() if len(cells) else "0"
    kinds = _NUMBER, _DATE, "^(?i:true|false)$"
    pattern = next((kind for kind in kinds if re.match(kind, first)), _NUMBER)
    fits = compute.match_substring_regex(cells, pattern).fill_null(True)
    if (row := compute.index(fits, False).as_py()) >= 0:
        raise ValueError(
            f"--keep {column} needs numbers such as 0.5, dates such as 2024-01-31, or true and "
            f"false, all of one kind, but row {row} has {cells[row].as_py()!r:.40}"
        )
    values = cells.cast(pa.float64()) if pattern == _NUMBER else compute.utf8_lower(cells)
    return np.asarray(compute.array_sort_indices(values.combine_chunks(), "descending"), np.int64)
