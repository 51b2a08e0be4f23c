"""Exact search of codes by Tversky's similarity, whose weights each call chooses."""

from typing import Any

import numpy as np

from bitkin import _core
from bitkin._utils.checks import check_number, check_radius
from bitkin._utils.matrices import Array
from bitkin.search.results import Goal, Results, replace_results, with_ties_included
from bitkin.search.router import Scope

SUPERSETS = 1.0, 0.0  # under these weights, the rows that hold a query are at 0 from it
SCREEN = "screen"  # in place of weights, asks for just those rows
MAX_WEIGHT = 1000


def check_weights(given: Any) -> tuple[float, float]:
    if np.shape(given) != (2,):
        raise TypeError(f"tversky must be two weights, such as (0.9, 0.1), not {given!r}")
    alpha, beta = (check_number("a weight of tversky", weight) for weight in given)
    if not (0 <= alpha <= MAX_WEIGHT and 0 <= beta <= MAX_WEIGHT and alpha + beta > 0):
        raise ValueError(
            f"tversky's weights must be from 0 to {MAX_WEIGHT}, and not both 0: {given!r}"
        )
    return alpha, beta


def search(scope: Scope, queries: Array, goal: Goal, weights: Any) -> Results:
    def scan(codes: Array, goal: Goal, weights: tuple[float, float]) -> Results:
        arrays = _core.search_codes(scope.snapshot, codes, goal, scope.n_threads, weights)
        return goal.results(arrays)

    if weights is not SCREEN:
        return scan(
            queries, goal._replace(radius=with_ties_included(check_radius(goal.radius))), weights
        )
    found = scan(queries, goal, SUPERSETS)
    # Every row holds a query of zeros, though Tversky's 0 / 0 puts them all at 1.
    if len(blank := np.flatnonzero(~queries.any(axis=1))):
        found = replace_results(found, blank, scan(queries[blank], Goal(radius=1), SUPERSETS))
        found.distances[:] = 0
    return found
