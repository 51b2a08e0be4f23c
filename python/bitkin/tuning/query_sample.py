"""Queries with known answers, to measure recall on: the user's, or rows held out of the index."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from bitkin._utils.matrices import Array, Matrix, take_rows
from bitkin._utils.metrics import Metric
from bitkin.search.results import Goal
from bitkin.search.router import Router, Scope

SPARE_DEPTH = 200  # true neighbours to find beyond the largest k, since some will be hidden
DISPLACEMENT = 24  # the nearest rows hidden from a displaced query; overlapping chunks span fewer
# A row's copies lie within this share of its furthest known neighbour's distance, and end in a step
# of at least this share.
COPY_DISTANCE, COPY_GAP = 0.45, 0.15
MAX_HIDDEN_SHARE = 0.1  # of the rows at one time
BLOCK_QUERIES = 100  # np.isin takes several times its input's memory


class QueryGroup(NamedTuple):
    """Queries that search one scope."""

    scope: Scope
    queries: Matrix
    distances: Array  # of each one's true neighbours in that scope; NaN past those that are known

    def known_to(self, k: int, step: int) -> QueryGroup:
        """Every `step`-th of the queries whose k-th neighbour is known."""
        known = np.flatnonzero(~np.isnan(self.distances[:, k - 1]))[::step]
        return QueryGroup(self.scope, take_rows(self.queries, known), self.distances[known, :k])


class QuerySample(NamedTuple):
    typical: list[QueryGroup]  # the user's queries, or stored rows without their copies
    # Stored rows with their nearest neighbours hidden too, as a filter may hide them.
    displaced: list[QueryGroup]
    is_given: bool


def recalls(found_distances: Array, true_distances: Array) -> Array:
    """Each query's recall, by distance, so that any of several tied rows is as good as another."""
    kth = true_distances[:, -1:]
    return np.asarray((found_distances <= kth + 1e-6 * np.abs(kth)).mean(axis=1))


def query_sample(
    router: Router, scope: Scope, own_ids: Array, rows: Matrix, given: Matrix | None, max_k: int
) -> QuerySample:
    """From these stored rows, and the user's queries if there are any."""
    distances, ids = router.search_exact(scope, rows, Goal(max_k + max_k // 8 + SPARE_DEPTH))[-2:]
    n_copies = _copies(distances, ids == own_ids[:, None], scope.data.layout.metric)
    budget = max(1, int(MAX_HIDDEN_SHARE * len(scope.snapshot)))

    def groups(n_hidden: Array) -> Iterator[QueryGroup]:
        numbers = np.cumsum(n_hidden + 1) // budget
        for some in np.split(np.arange(len(ids)), np.flatnonzero(np.diff(numbers)) + 1):
            near = ids[some][np.arange(ids.shape[1]) < n_hidden[some, None]]
            hidden = np.concatenate([own_ids[some], near])
            rest, visible = (
                scope.excluding(hidden),
                distances[some].astype(np.result_type(distances, "f4")),
            )
            for block in np.array_split(np.arange(len(some)), len(some) // BLOCK_QUERIES + 1):
                is_hidden = np.isin(ids[some[block]], hidden)
                visible[block] = np.sort(np.where(is_hidden, np.nan, visible[block]), axis=1)
            yield QueryGroup(rest, take_rows(rows, some), visible)

    displaced = list(groups(np.maximum(n_copies, min(DISPLACEMENT, ids.shape[1] // 8))))
    if given is None:
        return QuerySample(list(groups(n_copies)), displaced, False)
    typical = QueryGroup(scope, given, router.search_exact(scope, given, Goal(max_k)).distances)
    return QuerySample([typical], displaced, True)


def _copies(distances: Array, is_own: Array, metric: Metric) -> Array:
    """How many of each row's nearest are itself, its copies and its near copies."""
    gaps = np.abs(distances - np.where(is_own, distances, 0).sum(axis=1, keepdims=True))
    gaps = np.sqrt(gaps) if metric.is_squared else gaps
    near, furthest = gaps[:, : gaps.shape[1] * 3 // 4 + 1], gaps[:, -1:]
    ends_copies = (near[:, :-1] < COPY_DISTANCE * furthest) & (np.diff(near) > COPY_GAP * furthest)
    counts = (ends_copies * np.arange(1, near.shape[1])).max(axis=1, initial=0)
    # Under "ip" other rows may come before a row itself, and are no copies of it.
    has_copies = is_own.any(axis=1) & (near[:, 0] < COPY_DISTANCE * furthest[:, 0])
    return np.asarray(np.where(has_copies, counts, 0))
