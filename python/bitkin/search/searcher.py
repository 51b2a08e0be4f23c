"""An approximate search, with a retry or an exact search for the queries that it cannot finish."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bitkin._utils.matrices import Array, Matrix, take_rows
from bitkin.search.costs import Costs
from bitkin.search.results import (
    Goal,
    RangeResult,
    Results,
    gather_results,
    replace_results,
    take_results,
)
from bitkin.search.router import Router, Scope
from bitkin.search.stopping import Limits, SearchParams, SearchStats, stop_rules

SHORTLIST_GROWTH = 4
FIRST_RANGE_K, RANGE_K_GROWTH = 10, 4
RANGE_FILL = 0.8  # a range query is done if it finds at most this share of the k that it tried


class Searcher(NamedTuple):
    router: Router
    scope: Scope
    costs: Costs
    params: SearchParams | None  # None is exact search

    def search(self, queries: Matrix, goal: Goal) -> tuple[Results, SearchStats]:
        router, scope, costs, params = self
        stats = SearchStats.blank(queries.shape[0])
        if params is None:
            stats.exact[:] = 1
            return router.search_exact(scope, queries, goal), stats
        rules = stop_rules(router.stages(scope.data.layout), params, costs.max_probes)
        results = router.search(
            scope, queries, goal, Limits((*rules, stats.records), costs.max_rows)
        )
        if not np.count_nonzero(stats.records[:, :, 0]):
            return results, stats

        needs_exact = stats.exact > 0
        needs_retry = (stats.retries > 0) & ~needs_exact
        for chosen, next_params in (needs_exact, None), (needs_retry, self._retry_params(params)):
            if len(places := np.flatnonzero(chosen)):
                again = self._replace(params=next_params)
                better, later = again.search(take_rows(queries, places), goal)
                results = replace_results(results, places, better)
                later.retries[:] += stats.retries[places]
                stats.records[places] = later.records
        return results, stats

    def _retry_params(self, params: SearchParams) -> SearchParams | None:
        """With a longer shortlist, unless exact search is then the quicker."""
        shortlist = min(SHORTLIST_GROWTH * params.shortlist, len(self.scope.snapshot))
        cost = self.costs.total(0, 0, shortlist, shortlist / 2)
        if shortlist <= params.shortlist or cost > self.costs.exact:
            return None
        return params._replace(
            min_candidates=params.shortlist, shortlist=shortlist, n_retries=params.n_retries + 1
        )

    def nanoseconds(self, stats: SearchStats) -> Array:
        """Each query's modelled time."""
        assert self.params is not None
        shortlist = self.params.shortlist * float(SHORTLIST_GROWTH) ** stats.retries
        attempt = self.costs.total(stats.probes, stats.rows, shortlist, stats.candidates)
        return np.asarray(attempt * (1 + stats.retries / 2) + stats.exact * self.costs.exact)


def search_range(queries: Matrix, goal: Goal, searcher_for: Callable[[int], Searcher]) -> Results:
    """Each query is searched as for its nearest k, with k rising until those pass the radius."""
    waiting, k = np.arange(queries.shape[0]), FIRST_RANGE_K
    parts: list[Results] = []
    finished: list[Array] = []
    while len(waiting):
        results, stats = searcher_for(k).search(take_rows(queries, waiting), goal)
        assert isinstance(results, RangeResult)
        done = (np.diff(results.offsets) <= RANGE_FILL * k) | (stats.exact > 0)
        if done.all() and not parts:
            return results
        parts.append(take_results(results, np.flatnonzero(done)))
        finished.append(waiting[done])
        waiting, k = waiting[~done], RANGE_K_GROWTH * k
    return gather_results(finished, parts)
