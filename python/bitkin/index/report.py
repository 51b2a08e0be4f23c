"""What `tune` and `measure` tell the user."""

import time
from typing import Any, NamedTuple

from bitkin.index.model import Model
from bitkin.index.router import Scope
from bitkin.matrices import Array, Matrix
from bitkin.storage.table import Table


class TuneReport(NamedTuple):
    """What `tune` and `measure` found.

    Attributes
    ----------
    recall : float
        The share of the true neighbours that were found, by distance.
    settings : dict
        The index's shape, and the mean work of a query. "exact" is True if every query was
        searched exactly; otherwise "exact_share" is the share that were.
    seconds_per_query : float
        In one batch, on every thread.
    """

    recall: float
    settings: dict[str, Any]
    seconds_per_query: float


def timed_search(
    table: Table, model: Model, queries: Matrix, k: int, own_ids: Array | None = None
) -> tuple[Array, TuneReport]:
    """The distances found, and a report whose recall of 1 holds only if the search was exact.

    Queries that are stored rows would stop at once on finding themselves, so `own_ids` are hidden.
    """
    effort = model.effort(table, k)
    scope = Scope.whole(table)
    if effort is not None and own_ids is not None and table.n_rows > 2 * len(own_ids) + k:
        scope = scope._replace(snapshot=scope.snapshot.exclude(own_ids))
    start = time.perf_counter()
    settings: dict[str, Any] = {"exact": True, "candidates": table.n_rows}
    if effort is None:
        distances = model.router.exact(scope, queries, k)[0]
    else:
        (distances, _), work = model.searcher(scope).search(queries, k, effort)
        settings = model.router.describe(table.layout, k, work)
        settings["exact_share"] = float(work.exact.mean())
    return distances, TuneReport(1.0, settings, (time.perf_counter() - start) / len(distances))
