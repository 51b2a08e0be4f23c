"""k-means by Lloyd's algorithm, for the inverted file's centroids and the kernels' anchors."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from bitkin import _core
from bitkin._utils.matrices import Array

# Points are scored in 8 bits if the median point's root-mean-square gap from its centroid is over
# this share of its largest value, which is about five steps of the rounding.
MIN_INT8_GAP = 0.04

# These three were set by hand.
SMALL_CLUSTER = 1 / 8  # A cluster below this share of the mean size is restarted.
RESTART_STEP = 0.2  # It starts this far along the way from a large cluster's centroid to a member.
SETTLING_ROUNDS = 2  # No cluster is restarted in this many last rounds.


def suits_int8(points: Array, centroids: Array) -> bool:
    """Whether rounding points to 7 bits moves them far less than they lie from their centroids."""
    points = points[:: len(points) // 500 + 1].copy()
    nearest = centroids[_core.nearest_centroids(centroids, False, points)]
    gaps = np.sqrt(np.square(points - nearest).mean(axis=1))
    return bool(np.median(gaps / (np.abs(points).max(axis=1) + 1e-30)) > MIN_INT8_GAP)


def kmeans(points: Array, k: int, n_rounds: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """Exactly k centroids of dense float32 points, found by the core, and each point's cluster."""
    start = points[rng.choice(len(points), k, replace=False)]
    int8 = suits_int8(points, start)

    def nearest(centroids: Array) -> Array:
        return _core.nearest_centroids(centroids, int8, points)

    def means(clusters: Array, sizes: Array) -> Array:
        sums = _core.cluster_sums(points, clusters, k)
        return np.asarray(sums / np.maximum(1, sizes[:, None]), np.float32)

    return lloyd(start, nearest, means, n_rounds, partial(_restart_small_clusters, points, rng))


def lloyd(
    centroids: Any,
    nearest: Callable[[Any], Array],
    means: Callable[[Array, Array], Any],
    n_rounds: int,
    restart: Callable[[Array, Array, Array], None] | None = None,
) -> tuple[Any, Array]:
    """The centroids after some rounds of Lloyd's algorithm, and each point's cluster.

    The caller holds the points, which may be dense or sparse. `nearest(centroids)` gives each
    point's cluster, and `means(clusters, sizes)` each cluster's mean. Empty clusters are dropped,
    unless there is a `restart(centroids, clusters, sizes)` to move their centroids.
    """
    for turn in range(n_rounds):
        clusters = nearest(centroids)
        if restart is None:
            _, clusters, sizes = np.unique(clusters, return_inverse=True, return_counts=True)
            centroids = means(clusters, sizes)
        else:
            sizes = np.bincount(clusters, minlength=len(centroids))
            centroids = np.where(sizes[:, None] > 0, means(clusters, sizes), centroids)
            if turn < n_rounds - SETTLING_ROUNDS:
                restart(centroids, clusters, sizes)
    return centroids, clusters


def _restart_small_clusters(
    points: Array, rng: np.random.Generator, centroids: Array, clusters: Array, sizes: Array
) -> None:
    """Moves the centroids of nearly empty clusters, in place, into large ones, to split those."""
    small = np.flatnonzero(sizes < len(points) / len(sizes) * SMALL_CLUSTER)
    weights = np.square(sizes[clusters], dtype=float)
    seeds = rng.choice(len(points), len(small), p=weights / weights.sum())
    large = centroids[clusters[seeds]]
    centroids[small] = large + RESTART_STEP * (points[seeds] - large)
