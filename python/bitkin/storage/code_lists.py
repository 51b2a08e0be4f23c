"""The arrangement of whole codes in inverted lists. Row-major, a code ends in its list's number."""

from typing import NamedTuple

import numpy as np

from bitkin import _core
from bitkin._utils.matrices import Array
from bitkin.storage.columns import Columns

NUMBER = np.dtype("<u2")


class RowSlots(NamedTuple):
    """Where each row is in the lists, which a segment caches for reading rows by id."""

    slots: Array

    @classmethod
    def of(cls, arranged: Columns) -> RowSlots:
        slots = np.zeros_like(rows := arranged["code_list_rows"])
        slots[rows] = np.arange(len(rows), dtype=np.uint32)
        return cls(slots)

    @property
    def nbytes(self) -> int:
        return self.slots.nbytes


def with_list_numbers(codes: Array, lists: Array) -> Array:
    return np.concatenate([codes, lists.astype(NUMBER)[:, None].view(np.uint8)], axis=1)


def arrange(n_lists: int, codes: Array) -> Columns:
    lists = np.ascontiguousarray(codes[:, -NUMBER.itemsize :]).view(NUMBER)[:, 0]
    rows, starts = lists.argsort(kind="stable"), np.zeros(n_lists + 1, np.uint32)
    starts[1:] = np.bincount(lists, minlength=n_lists).cumsum()
    return {
        "code_list_starts": starts,
        "code_list_rows": rows.astype(np.uint32),
        "code_list_codes": _core.fill_code_lists(
            starts, codes[:, : -NUMBER.itemsize].take(rows, 0)
        ),
    }


def read(schema: _core.Schema, arranged: Columns, segment: _core.Segment) -> Array:
    sizes, slots = np.diff(arranged["code_list_starts"]), RowSlots.of(arranged).slots
    codes = _core.read_code_lists(schema, segment, np.arange(len(slots), dtype=np.uint32))
    return with_list_numbers(codes, np.arange(len(sizes), dtype=NUMBER).repeat(sizes)).take(
        slots, 0
    )
