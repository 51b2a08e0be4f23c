"""Matching two images' descriptors."""

from typing import Any, NamedTuple

import numpy as np

from bitkin._utils.checks import check_choice, check_number
from bitkin._utils.matrices import Array, MatrixLike
from bitkin.codes.convert import as_codes
from bitkin.index.base import Index
from bitkin.index.binary import BinaryIndex
from bitkin.index.vector import VectorIndex


class Matches(NamedTuple):
    """Row numbers in the two sets, in order of `query`."""

    query: Array
    train: Array
    distances: Array


def match(
    query: MatrixLike | None,
    train: MatrixLike | None,
    *,
    ratio: float | None = None,
    mutual: bool = False,
    metric: str | None = None,
    n_threads: int | None = None,
) -> Matches:
    """Each query descriptor's nearest train descriptor, exactly; of several, the first.

    ratio: keep a match only if its distance is below this times that of the second nearest.
    mutual: keep a match only if the query is also that train descriptor's nearest.
    metric: "l2" for floats and "hamming" for anything else, unless given.

    None, which OpenCV returns for an image without features, has no matches.
    """
    check_choice("metric", metric, (None, "hamming", "l2"))
    if ratio is not None and not 0 < check_number("ratio", ratio) <= 1:
        raise ValueError(f"ratio must be above 0 and at most 1, not {ratio}")
    sets: list[Any] = [() if X is None else X for X in (query, train)]
    if len(sets[0]) == 0 or len(sets[1]) < 1 + (ratio is not None):
        return Matches(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0, np.float32))
    binary = metric == "hamming" or (metric is None and np.asarray(sets[1][:1]).dtype.kind != "f")
    queries, trains = (as_codes(X) if binary else np.atleast_2d(X) for X in sets)

    def nearest(rows: Array, among: Array, k: int) -> tuple[Array, Array]:
        index: Index[Any] = BinaryIndex(8 * among.shape[1]) if binary else VectorIndex(recall=1)
        index.add(among)
        return index.search(rows, k, n_threads=n_threads)

    distances, ids = nearest(queries, trains, 1 if ratio is None else 2)
    kept = np.arange(len(queries))
    if ratio is not None:
        kept = np.flatnonzero(distances[:, 0] < ratio * distances[:, -1].astype(np.float64))
    if mutual:
        wanted, places = np.unique(ids[kept, 0], return_inverse=True)
        kept = kept[nearest(trains[wanted], queries, 1)[1][places, 0] == kept]
    return Matches(kept, ids[kept, 0], distances[kept, 0].astype(np.float32))
