"""Measuring how much effort a recall takes, on the index's own rows or the user's queries."""

import bisect
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from bitkin import _core
from bitkin.arguments import check_count
from bitkin.index.results import Found
from bitkin.matrices import Array, Matrix, take_rows
from bitkin.storage.table import MAX_ROWS

Effort: TypeAlias = tuple[int, ...]  # a router's settings; the last is the rows to rescore
Search: TypeAlias = Callable[[Matrix, int], Found]

KS = (1, 3, 10, 30, 100)
N_QUERIES = 1000
STANDARD_ERRORS = 1.5  # the margin that keeps recall on target for queries not yet seen
TRACED_RESULTS = 1 << 22  # held at a time
# Rows without structure need very many candidates. Fewer queries then serve, with a wider margin.
MOST_TRACED, FEWEST_QUERIES = 1 << 23, 200


@dataclass(frozen=True)
class Plan:
    """The effort that reached the target at each of some k, when the index had `n_rows`.

    A k above those listed is searched exactly, unless `extends` says that effort may be scaled.
    """

    n_rows: int = 0
    ks: list[int] = field(default_factory=list)
    efforts: list[list[int]] = field(default_factory=list)
    extends: bool = False

    def effort(self, k: int, n_rows: int) -> Effort | None:
        at = bisect.bisect_left(self.ks, k)
        scale = max(1.0, n_rows / max(self.n_rows, 1))
        values: Any
        if at == len(self.ks):
            if not self.extends:
                return None
            values, scale = self.efforts[-1], scale * k / self.ks[-1]  # real needs grow more slowly
        elif self.ks[at] == k or at == 0:
            values = self.efforts[at]
        else:
            share = np.log(k / self.ks[at - 1]) / np.log(self.ks[at] / self.ks[at - 1])
            low, high = self.efforts[at - 1], self.efforts[at]
            values = [1 + a * (b / a) ** share for a, b in zip(low, high, strict=True)]
        return tuple([int(value * scale) for value in values])

    @classmethod
    def from_state(cls, saved: dict[str, Any], effort_length: int) -> "Plan":
        plan = cls(**saved)
        check_count("the plan's rows", plan.n_rows, least=0, most=MAX_ROWS)
        for k, effort in zip(plan.ks, plan.efforts, strict=True):
            for value in k, *effort:
                check_count("an effort", value, most=1 << 48)
        in_order = plan.ks == sorted(set(plan.ks)) and (plan.ks or not plan.extends)
        if not in_order or any(len(effort) != effort_length for effort in plan.efforts):
            raise ValueError("the plan is impossible")
        return plan

    @classmethod
    def of(cls, probe: "Probe", efforts: dict[int, Effort]) -> "Plan":
        """From the efforts that were found. The first k without one ends the plan."""
        ks = []
        for k in probe.ks:
            if k not in efforts:
                break
            ks.append(k)
        return cls(probe.n_rows, ks, [list(map(int, efforts[k])) for k in ks], ks == probe.ks)


class Probe:
    """Sample queries with their true neighbours. A row used as a query does not count itself.

    Recall is scored by distance, so any of several tied rows is as good as another.
    """

    def __init__(
        self,
        queries: Matrix,
        own_ids: Array | None,
        n_rows: int,
        ks: set[int],
        exact: Search,
        row_values: int,
    ) -> None:
        self.queries, self.own_ids, self.n_rows = queries, own_ids, n_rows
        self.n_queries, self.row_values = queries.shape[0], row_values
        self.n_own = int(own_ids is not None)
        self.ks = sorted({max(1, min(k, n_rows - self.n_own)) for k in ks})
        self.distances, self.ids = self.results(exact, self.ks[-1])

    def results(
        self, search: Search, n: int, block: slice | Array = slice(None)
    ) -> tuple[Array, Array]:
        """The first n results of some queries, leaving out each one's own row."""
        distances, ids = search(take_rows(self.queries, block), n + self.n_own)
        if self.own_ids is None or ids.shape[1] == 1:
            return distances, ids
        own = ids == self.own_ids[block, None]
        own[:, -1] = True  # without its own row, a query gives up its last
        others = np.arange(ids.shape[1]) != own.argmax(axis=1)[:, None]
        return distances[others].reshape(len(ids), -1), ids[others].reshape(len(ids), -1)

    def positions(self, snapshot: _core.Snapshot) -> Array:
        """Where the true neighbours are in a snapshot."""
        return snapshot.locate(np.ascontiguousarray(self.ids).reshape(-1)).reshape(self.ids.shape)

    def spared(self, effort: Effort | None) -> Effort | None:
        """The effort, with the one candidate more that a row used as a query spends on itself."""
        return effort and (*effort[:-1], effort[-1] + self.n_own)

    def is_true(self, distances: Array, k: int, block: slice | Array = slice(None)) -> Array:
        kth = self.distances[block, k - 1 : k]
        return distances <= kth + 1e-6 * np.abs(kth)

    def recalls(self, search: Search, k: int) -> Array:
        """Each query's recall."""
        return self.is_true(self.results(search, k)[0], k).mean(axis=1)  # type: ignore[no-any-return]

    def ranks(self, trace: Search, n: int, ks: list[int]) -> dict[int, Array]:
        """For each k, after how many of the first n candidates each true neighbour is in hand.

        `trace` gives true distances in the order of the candidates. A miss ranks at infinity.
        """
        stride = max(1, min(self.n_queries * n // MOST_TRACED, self.n_queries // FEWEST_QUERIES))
        used, step = np.arange(0, self.n_queries, stride), max(1, TRACED_RESULTS // n)
        ranks = {k: np.full((len(used), k), np.inf) for k in ks}
        for first in range(0, len(used), step):
            block = used[first : first + step]
            distances, _ = self.results(trace, n, block)
            for k in ks:
                queries, places = np.nonzero(self.is_true(distances, k, block))
                nth = np.arange(len(queries)) - np.searchsorted(queries, queries)
                ranks[k][first + queries[nth < k], nth[nth < k]] = places[nth < k] + 1
        return ranks

    def candidates_needed(
        self, trace: Search, recall: float, most: int, ks: list[int], first: int = 0
    ) -> dict[int, int]:
        """For each k that can, the fewest candidates that reach the recall."""
        needed: dict[int, int] = {}
        n = min(most, first or 200 + 20 * ks[-1])
        while n > 0:
            missing = [k for k in ks if k not in needed]
            for k, ranks in self.ranks(trace, n, missing).items():
                if (count := least_rank(ranks, recall)) is not None:
                    needed[k] = max(k, count)
            if len(needed) == len(ks) or n == most:
                break
            n = min(most, 4 * n)
        return needed


def assured(recalls: Array) -> float:
    """The mean of the queries' recalls, less its sampling error."""
    return float(recalls.mean() - STANDARD_ERRORS * recalls.std() / np.sqrt(len(recalls)))


def least_rank(ranks: Array, recall: float) -> int | None:
    """The least cut-off that assures the recall, given each query's neighbours' ranks."""
    cuts = np.unique(ranks[np.isfinite(ranks)])
    at = bisect.bisect_left(
        cuts, True, key=lambda cut: assured((ranks <= cut).mean(axis=1)) >= recall
    )
    return int(cuts[at]) if at < len(cuts) else None
