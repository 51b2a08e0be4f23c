"""Choosing the anchors, or landmarks, that a kernel compares each row with."""

from typing import Any

import numpy as np
from scipy import sparse

from bitkin._utils.kmeans import lloyd
from bitkin._utils.linalg import column_means
from bitkin._utils.matrices import Array
from bitkin.hashers.training.graph import dot_products
from bitkin.hashers.training.linalg import (
    mean_squared_distance,
    normalize_rows,
    squared_lengths,
    to_dense,
)

# These were set by hand.
KMEANS_ROUNDS = 4
MAX_CENTROID_VALUES = 1000  # A sparse centroid keeps only this many of its largest values.
BLENDED_ANCHORS = 4  # An anchor that equals a row is replaced by the mean of this many others.
DUPLICATE_TOLERANCE = 1e-8  # Rows within this share of the mean squared distance are duplicates.


def choose_anchors(X: Any, max_anchors: int, method: str, rng: np.random.Generator) -> Any:
    """Random rows, or with "kmeans" the centroids that a few of Lloyd's rounds move them to.

    No such centroid is a copy of a row, which an index would have to forget with the row.
    """
    n_rows = X.shape[0]
    anchors = X[np.sort(rng.choice(n_rows, min(max_anchors, n_rows), replace=False))]
    if method == "uniform" or n_rows <= max_anchors:
        return anchors
    anchors, clusters = _centroids(X, anchors)
    _, firsts, sizes = np.unique(clusters, return_index=True, return_counts=True)
    rounding = DUPLICATE_TOLERANCE * mean_squared_distance(X)
    spreads = np.bincount(clusters, squared_lengths(X - X[firsts[clusters]])) / sizes
    anchors = _blend(anchors, spreads <= rounding, rounding)
    return _largest_values(anchors) if sparse.issparse(X) else anchors


def _centroids(X: Any, start: Any) -> tuple[Any, Array]:
    """k-means on dense or sparse rows: the centroids, and each row's cluster."""
    rows = X if sparse.issparse(X) else X - column_means(X)

    def nearest(centroids: Any) -> Array:
        if sparse.issparse(X):  # Under L2, the shortest centroid would take every sparse row.
            scores = dot_products(normalize_rows(centroids))(rows)
        else:  # Far from the origin, float32 would lose the distances between uncentred rows.
            centred = centroids - (X[0] - rows[0])
            scores = rows @ centred.T - (squared_lengths(centred) / 2).astype(np.float32)
        return np.asarray(scores.argmax(axis=1))

    def means(clusters: Array, sizes: Array) -> Any:
        shares = (1 / sizes[clusters]).astype(np.float32)
        return sparse.csr_matrix((shares, (clusters, np.arange(len(clusters))))) @ X

    return lloyd(start, nearest, means, KMEANS_ROUNDS)


def _blend(anchors: Any, chosen: Array, rounding: float) -> Any:
    """The anchors, with each chosen one replaced by the mean of a few others that are near it."""
    if not chosen.any():
        return anchors
    wide = anchors.astype(float)
    wide = wide if sparse.issparse(wide) else wide - wide[0]
    lengths = squared_lengths(wide)
    squares = lengths[:, None] + lengths - 2 * to_dense(wide @ wide.T)
    same = (squares <= rounding) | np.eye(len(squares), dtype=bool)
    repeats = np.tril(same, -1).any(axis=1)
    squares[same | repeats] = np.inf
    n_others = min(BLENDED_ANCHORS, int((~repeats).sum()) - 1)
    shares = np.diag(~chosen).astype(np.float32)
    if n_others > 1:  # The mean of one would be a copy, so such an anchor goes to the origin.
        nearest = squares[chosen].argsort(axis=1, kind="stable")[:, :n_others]
        shares[np.flatnonzero(chosen)[:, None], nearest] = 1 / n_others
    blended = sparse.csr_matrix(shares) @ anchors
    return blended.sorted_indices() if sparse.issparse(blended) else blended


def _largest_values(centroids: Any) -> Any:
    for values in np.split(centroids.data, centroids.indptr[1:-1]):
        values[np.argsort(np.abs(values))[:-MAX_CENTROID_VALUES]] = 0
    centroids.eliminate_zeros()
    centroids.sort_indices()
    return centroids
