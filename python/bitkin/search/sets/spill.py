"""Sets whose members wait in a temporary file, so that a corpus need not fit in memory."""

from collections.abc import Iterable
from typing import BinaryIO

import numpy as np

from bitkin._utils.checks import MAX_ROWS
from bitkin.search.sets.rows import SET_LAYOUT, SetRows
from bitkin.storage.columns import Columns
from bitkin.storage.dataset import Dataset, too_many_rows
from bitkin.storage.segment import Segment


def spilled(batches: Iterable[SetRows], file: BinaryIO) -> Dataset:
    """The rows, numbered from 0, for searching only and only while the empty `file` stays open."""
    # A bytearray grows in place, where joining arrays would need their memory twice.
    sketches, digests, starts, end = bytearray(), bytearray(), bytearray(8), 0
    for batch in batches:
        columns = batch.columns
        file.write(columns["members"].data)
        sketches += columns["sketches"].tobytes()
        digests += columns["digests"].tobytes()
        starts += (end + columns["member_starts"][1:]).tobytes()
        end += len(columns["members"])
        if len(starts) // 8 - 1 > MAX_ROWS:
            raise too_many_rows()
    file.flush()
    if not (n_rows := len(starts) // 8 - 1):
        return Dataset(SET_LAYOUT)
    rows: Columns = {
        "ids": np.arange(n_rows),
        "member_file": np.array([file.fileno()], np.int32),
        "member_starts": np.frombuffer(starts, np.int64),
        "sketches": np.frombuffer(sketches, np.uint8).reshape(n_rows, -1),
        "digests": np.frombuffer(digests, np.uint8).reshape(n_rows, -1),
    }
    return Dataset(SET_LAYOUT, (Segment.of(SET_LAYOUT, rows, {}),), n_rows)
