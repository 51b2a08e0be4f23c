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
    """What `match` returns: one entry for each match, in order of `query`.

    Attributes
    ----------
    query : ndarray of int64, shape (n_matches,)
        Row numbers among the query descriptors, as OpenCV's `queryIdx`.
    train : ndarray of int64, shape (n_matches,)
        Row numbers among the train descriptors, as OpenCV's `trainIdx`.
    distances : ndarray of float32, shape (n_matches,)
        Hamming or Euclidean distances.

    Examples
    --------
    >>> import bitkin
    >>> query, train, distances = bitkin.match([[0.0, 1.0]], [[5.0, 5.0], [0.0, 3.0]])
    >>> query.tolist(), train.tolist(), distances.tolist()
    ([0], [1], [2.0])
    """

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
    """Find each query descriptor's nearest train descriptor exactly, as OpenCV's `BFMatcher` does.

    Of several equally near, the first is taken.

    Parameters
    ----------
    query : array-like of shape (n_queries, width) or None
        Binary descriptors such as ORB's, in any form that `as_codes` accepts, or real ones such as
        SIFT's. None, which OpenCV returns for an image without features, has no matches.
    train : array-like of shape (n_train, width) or None
        The descriptors to search, of the same kind.
    ratio : float in (0, 1], optional
        Keep a match only if its distance is below this times that of the second nearest [1]_.
    mutual : bool, default=False
        Keep a match only if the query is also that train descriptor's nearest, as OpenCV's
        `crossCheck` does.
    metric : {"hamming", "l2"}, optional
        By default "l2" for floats, and otherwise "hamming". Pass "l2" for SIFT descriptors that
        are held as bytes.
    n_threads : int, optional
        By default, one for each CPU that the process may use.

    Returns
    -------
    Matches
        `query`, `train` and `distances`, each of shape (n_matches,).

    References
    ----------
    .. [1] D. G. Lowe, "Distinctive image features from scale-invariant keypoints", IJCV, 2004.

    Examples
    --------
    >>> import bitkin, numpy as np
    >>> train = np.random.default_rng(0).integers(0, 256, (500, 32), np.uint8)
    >>> found = bitkin.match(train[[40, 7]] ^ 1, train, ratio=0.8, mutual=True)
    >>> found.train.tolist(), found.distances.tolist()
    ([40, 7], [32.0, 32.0])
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
