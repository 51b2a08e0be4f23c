"""Searching every shard, of an index or of a subset."""

import threading
from dataclasses import dataclass
from typing import Any

from bitkin._utils.matrices import MatrixLike
from bitkin.distributed import partitioning, tasks
from bitkin.distributed.merging import merge_neighbors
from bitkin.distributed.shards import Shards
from bitkin.index.base import Index
from bitkin.index.filters import Filter
from bitkin.search.results import Neighbors, RangeResult, concatenate_results, merge_ranges


@dataclass(frozen=True, eq=False)
class SearchedShards:
    shards: Shards
    empty: Index[Any]  # checks the queries
    lock: threading.RLock

    def search(self, Q: MatrixLike, k: int, **options: Any) -> Neighbors:
        answers = self._ask("search", Q, options, k=k)
        return Neighbors(*concatenate_results([merge_neighbors(parts, k) for parts in answers]))

    def range_search(self, Q: MatrixLike, radius: float, **options: Any) -> RangeResult:
        answers = self._ask("range_search", Q, options, radius=radius)
        return RangeResult(*concatenate_results([merge_ranges(parts) for parts in answers]))

    def supersets(self, Q: MatrixLike, **options: Any) -> RangeResult:
        answers = self._ask("supersets", Q, options)
        return RangeResult(*concatenate_results([merge_ranges(parts) for parts in answers]))

    def _ask(
        self, verb: str, Q: MatrixLike, options: dict[str, Any], **goal: float
    ) -> list[list[Any]]:
        """For each replica's run of the queries, every shard's results."""
        filter = Filter.of(options.get("allow"), options.get("deny"))
        # Only the options that were given are passed on, so a shard refuses those that it lacks.
        given = {name: value for name, value in options.items() if value is not None} | goal
        with self.lock:
            runs = partitioning.query_runs(self.empty, Q, filter, self.shards.n_replicas)
            questions = [(verb, run, given | own._asdict()) for run, own in runs]
            return self.shards.ask_replicas(tasks.search, questions)
