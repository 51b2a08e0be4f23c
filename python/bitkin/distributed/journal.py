"""Every change to a shard since it was last saved, from which it can be built again."""

import os
import tempfile
import weakref
from collections.abc import Iterator
from typing import Any, NamedTuple

import cloudpickle

from bitkin.distributed.worker import Change

REPLAY_BYTES = 1 << 25  # a rebuild sends a worker about this much at a time


class Entry(NamedTuple):
    """Where one change lies in the journal. Entries link backwards, so appending copies nothing."""

    start: int
    size: int
    block: Any
    digest: str | None
    before: Entry | None


class Journal:
    """The changes themselves lie in a temporary file, so that the client does not hold the rows."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile(prefix="bitkin-journal-")  # noqa: SIM115
        # After a save the index starts a new journal, and this one lives on while subsets need it.
        self.close = weakref.finalize(self, self._file.close)

    def append(self, before: Entry | None, change: Change) -> Entry:
        start = self._file.seek(0, os.SEEK_END)
        cloudpickle.dump((change.function, change.arguments), self._file, protocol=5)
        self._file.flush()
        return Entry(start, self._file.tell() - start, change.block, change.digest, before)

    def batches(self, newest: Entry | None) -> Iterator[list[Change]]:
        """The changes up to `newest`, oldest first, in batches of bounded size."""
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
