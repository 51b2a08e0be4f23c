"""Every change to a shard since it was last saved, from which it can be built again."""

import os
import tempfile
from collections.abc import Iterator
from typing import Any, NamedTuple

import cloudpickle

from bitkin.distributed.worker import Change

REPLAY_BYTES = 1 << 25


class Entry(NamedTuple):
    """A list from the newest change back, so that adding to it copies nothing."""

    start: int
    size: int
    block: Any
    digest: str | None
    before: "Entry | None"


class Journal:
    """The changes themselves lie in a temporary file, so that the client does not hold the rows."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile(prefix="bitkin-journal-")  # noqa: SIM115

    def append(self, before: Entry | None, change: Change) -> Entry:
        start = self._file.seek(0, os.SEEK_END)
        cloudpickle.dump(change[:2], self._file, protocol=5)
        self._file.flush()
        return Entry(start, self._file.tell() - start, change.block, change.digest, before)

    def batches(self, newest: Entry | None) -> Iterator[list[Change]]:
        """Oldest first, in runs of bounded size."""
        entries = []
        while newest is not None:
            entries.append(newest)
            newest = newest.before
        batch, size = [], 0
        for entry in reversed(entries):
            self._file.seek(entry.start)
            function, arguments = cloudpickle.load(self._file)
            batch.append(Change(function, arguments, entry.block, entry.digest))
            size += entry.size
            if size > REPLAY_BYTES or entry.block is not None or entry is entries[0]:
                yield batch
                batch, size = [], 0

    def close(self) -> None:
        self._file.close()
