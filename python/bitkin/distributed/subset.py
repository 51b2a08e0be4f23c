"""A subset of a ShardedIndex, which its workers hold beside the shards."""

import threading
import weakref
from typing import Any, NoReturn

from bitkin._utils.matrices import Array, MatrixLike
from bitkin.distributed import searching, tasks
from bitkin.distributed.shards import Shards
from bitkin.distributed.worker import Change
from bitkin.index.base import Index
from bitkin.search.results import Neighbors, RangeResult


class ShardedSubset:
    """Some rows of a ShardedIndex, as they were when its `subset` method made this.

    It has the methods of `Subset`. The workers free it when it is dropped or its index is closed.
    """

    __slots__ = ("__weakref__", "_empty", "_lock", "_shards")

    def __init__(
        self, shards: Shards, empty: Index[Any], lock: threading.RLock, ids: Array
    ) -> None:
        self._shards = shards.branch(Change(tasks.subset, (ids,)))
        self._empty, self._lock = empty, lock
        weakref.finalize(self, self._shards.close)

    def __len__(self) -> int:
        return sum(shard.n_rows for shard in self._shards.primaries)

    def __repr__(self) -> str:
        return f"<Subset of {len(self):,} rows of a ShardedIndex>"

    def __reduce__(self) -> NoReturn:
        raise TypeError("a subset cannot be pickled or copied; keep its ids, and call subset again")

    def search(self, Q: MatrixLike, k: int = 10, **options: Any) -> Neighbors:
        """As `ShardedIndex.search`, among these rows."""
        with self._lock:
            return searching.search(self._shards, self._empty, Q, k, **options)

    def range_search(self, Q: MatrixLike, radius: float, **options: Any) -> RangeResult:
        """As `ShardedIndex.range_search`, among these rows."""
        with self._lock:
            return searching.range_search(self._shards, self._empty, Q, radius, **options)
