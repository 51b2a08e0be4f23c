"""An approximate search, seen through for every query: retried, or at last made exact."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bitkin.index.results import Found, gather_results, replace_results, take_ranges
from bitkin.index.router import Costs, Router, Scope
from bitkin.index.stopping import Effort, Work, stop_rules
from bitkin.matrices import Array, Matrix, take_rows

SHORTLIST_GROWTH = 4
FIRST_RANGE_K, RANGE_K_GROWTH = 10, 4
RANGE_FILL = 0.8  # a range query is done if it finds at most this share of the k that it tried


class Searcher(NamedTuple):
    router: Router
    scope: Scope
    costs: Costs

    def search(self, queries: Matrix, goal: float, effort: Effort | None) -> tuple[Found, Work]:
        """An effort of None is exact search."""
        router, scope, costs = self
        work = Work.blank(queries.shape[0])
        if effort is None:
            work.exact[:] = 1
            return router.exact(scope, queries, goal), work
        rules = stop_rules(router.stages(scope.table.layout), effort, costs.max_probes)
        found = router.search(scope, queries, goal, (*rules, work.records), costs.max_rows)
        if not np.count_nonzero(work.records[:, :, 0]):
            return found, work

        needs_exact = work.exact > 0
        needs_retry = (work.retries > 0) & ~needs_exact
        for chosen, next_effort in (needs_exact, None), (needs_retry, self._longer(effort)):
            if len(places := np.flatnonzero(chosen)):
                better, later = self.search(take_rows(queries, places), goal, next_effort)
                found = replace_results(found, places, better)
                later.retries[:] += work.retries[places]
                work.records[places] = later.records
        return found, work

    def _longer(self, effort: Effort) -> Effort | None:
        shortlist = min(SHORTLIST_GROWTH * effort.shortlist, len(self.scope.snapshot))
        cost = self.costs.of(0, 0, shortlist, shortlist / 2)
        if shortlist <= effort.shortlist or cost > self.costs.exact:
            return None
        return effort._replace(
            min_candidates=effort.shortlist, shortlist=shortlist, n_retries=effort.n_retries + 1
        )

    def nanoseconds(self, work: Work, effort: Effort) -> Array:
        """Each query's modelled time."""
        shortlist = effort.shortlist * float(SHORTLIST_GROWTH) ** work.retries
        attempt = self.costs.of(work.probes, work.rows, shortlist, work.candidates)
        return np.asarray(attempt * (1 + work.retries / 2) + work.exact * self.costs.exact)


def within(
    queries: Matrix, radius: float, planned: Callable[[int], tuple[Searcher, Effort | None]]
) -> Found:
    """Each query is searched as for its nearest k, until those reach beyond the radius."""
    waiting, k = np.arange(queries.shape[0]), FIRST_RANGE_K
    parts: list[Found] = []
    finished: list[Array] = []
    while len(waiting):
        searcher, effort = planned(k)
        found, work = searcher.search(take_rows(queries, waiting), radius, effort)
        done = (np.diff(found[0]) <= RANGE_FILL * k) | (work.exact > 0)
        if done.all() and not parts:
            return found
        parts.append(take_ranges(found, np.flatnonzero(done)))
        finished.append(waiting[done])
        waiting, k = waiting[~done], RANGE_K_GROWTH * k
    return gather_results(finished, parts)
