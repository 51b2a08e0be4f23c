"""What `tune` and `measure` tell the user."""

import time
from typing import Any, NamedTuple

from bitkin._utils.matrices import Array, Matrix
from bitkin.search.results import Goal
from bitkin.search.router import Scope
from bitkin.search.searcher import Searcher
from bitkin.tuning.model import ModelState


class TuneReport(NamedTuple):
    """What `tune` and `measure` return.

    Attributes
    ----------
    recall : float
        The share of the true neighbours that were found, by distance.
    settings : dict
        The index's shape, and the mean work of a query. "exact" is True if every query was
        searched exactly; otherwise "exact_share" is the share that were.
    seconds_per_query : float
        In one batch, on every thread.

    Examples
    --------
    >>> import bitkin
    >>> index = bitkin.VectorIndex()
    >>> _ = index.add([[0.0, 0.0], [1.0, 0.0]])
    >>> report = index.measure([[0.5, 0.5]])
    >>> report.recall, report.settings
    (1.0, {'exact': True, 'candidates': 2})
    """

    recall: float
    settings: dict[str, Any]
    seconds_per_query: float


def timed_search(
    state: ModelState, queries: Matrix, k: int, own_ids: Array | None = None
) -> tuple[Array, TuneReport]:
    """The distances found, and a report whose recall of 1 holds only if the search was exact.

    Queries that are stored rows would stop at once on finding themselves, so `own_ids` are hidden.
    """
    (data, model), scope = state, Scope.whole(state.data)
    params = model.searcher(scope, k, model.recall).params
    if params and own_ids is not None and data.n_rows > 2 * len(own_ids) + k:
        scope = scope.excluding(own_ids)
    searcher = Searcher(model.router, scope, model.costs(data, len(scope.snapshot)), params)
    start = time.perf_counter()
    results, stats = searcher.search(queries, Goal(k))
    seconds = (time.perf_counter() - start) / queries.shape[0]
    settings: dict[str, Any] = {"exact": True, "candidates": data.n_rows}
    if params:
        settings = model.router.describe(data.layout, k, stats)
        settings["exact_share"] = float(stats.exact.mean())
    return results.distances, TuneReport(1.0, settings, seconds)
