"""Queries with known answers, to measure recall on: the user's, or rows held out of the index."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from bitkin.index.router import Router, Scope
from bitkin.matrices import Array, Matrix, take_rows

SPARE_DEPTH = 200  # true neighbours to find beyond the largest k, since some will be hidden
MIN_HIDDEN = 24  # rows around a displaced query; overlapping chunks span fewer
COPY_GAP = 0.15  # a step between neighbours of this share of their range ends a group of copies
MAX_HIDDEN_SHARE = 0.1  # of the rows at one time
DISPLACED_SHARE = 0.4  # of the held-out queries


class QueryGroup(NamedTuple):
    """Queries that search one scope."""

    scope: Scope
    queries: Matrix
    distances: Array  # of each one's true neighbours in that scope; NaN past those that are known

    def known_to(self, k: int, step: int) -> "QueryGroup":
        """Every `step`-th of the queries whose k-th neighbour is known."""
        known = np.flatnonzero(~np.isnan(self.distances[:, k - 1]))[::step]
        return QueryGroup(self.scope, take_rows(self.queries, known), self.distances[known, :k])


# Recall must hold for each stratum by itself.
Stratum = list[QueryGroup]


def recalls(found_distances: Array, true_distances: Array) -> Array:
    """Each query's recall, by distance, so that any of several tied rows is as good as another."""
    kth = true_distances[:, -1:]
    return np.asarray((found_distances <= kth + 1e-6 * np.abs(kth)).mean(axis=1))


def given_sample(router: Router, scope: Scope, queries: Matrix, max_k: int) -> list[Stratum]:
    return [[QueryGroup(scope, queries, router.exact(scope, queries, max_k)[0])]]


def held_out_sample(
    router: Router, scope: Scope, own_ids: Array, rows: Matrix, max_k: int
) -> list[Stratum]:
    """Two strata of stored rows as queries.

    The first hides only the rows themselves. A fresh query is like that unless rows come in copies,
    near copies or overlapping chunks, which make a stored row far too easy. So the second, the
    displaced queries, also hides every such relative.
    """
    distances, ids = router.exact(scope, rows, max_k + max_k // 8 + SPARE_DEPTH)
    n_hidden = np.zeros(len(ids), np.int64)
    displaced = np.arange(len(ids)) * DISPLACED_SHARE % 1 >= 1 - DISPLACED_SHARE - 1e-6
    n_hidden[displaced] = _relatives(distances[displaced])
    budget = max(1, int(MAX_HIDDEN_SHARE * len(scope.snapshot)))

    def groups(chosen: Array) -> Iterator[QueryGroup]:
        numbers = np.cumsum(n_hidden[chosen] + 1) // budget
        for some in np.split(chosen, np.flatnonzero(np.diff(numbers)) + 1):
            near = ids[some][np.arange(ids.shape[1]) < n_hidden[some, None]]
            hidden = np.concatenate([own_ids[some], near])
            visible = np.where(np.isin(ids[some], hidden), np.nan, distances[some])
            rest = scope._replace(snapshot=scope.snapshot.exclude(hidden))
            yield QueryGroup(rest, take_rows(rows, some), np.sort(visible, axis=1))

    strata = np.flatnonzero(~displaced), np.flatnonzero(displaced)
    return [list(groups(chosen)) for chosen in strata if len(chosen)]


def _relatives(distances: Array) -> Array:
    """How many of each row's nearest to hide: all before the last wide gap, and a minimum."""
    depth = distances.shape[1]
    steps = np.diff(distances[:, : depth * 3 // 4 + 1], axis=1)
    wide = steps > COPY_GAP * (distances[:, -1:] - distances[:, :1])
    before_gap = (wide * np.arange(1, wide.shape[1] + 1)).max(axis=1, initial=0)
    return np.asarray(np.maximum(before_gap, min(MIN_HIDDEN, depth // 8)))
