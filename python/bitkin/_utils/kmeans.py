"""k-means by Lloyd's algorithm, with the core assigning the points."""

import numpy as np

from bitkin import _core
from bitkin._utils.matrices import Array

# Points are scored in 8 bits if the median point's root-mean-square gap from its centroid is over
# this share of its largest value, which is about five steps of the rounding.
MIN_INT8_GAP = 0.04


def suits_int8(points: Array, centroids: Array) -> bool:
    """Whether rounding points to 7 bits moves them far less than they lie from their centroids."""
    points = points[:: len(points) // 500 + 1].copy()
    nearest = centroids[_core.nearest_centroids(centroids, False, points)]
    gaps = np.sqrt(np.square(points - nearest).mean(axis=1))
    return bool(np.median(gaps / (np.abs(points).max(axis=1) + 1e-30)) > MIN_INT8_GAP)


def kmeans(points: Array, k: int, n_rounds: int, rng: "np.random.Generator") -> tuple[Array, Array]:
    """The centroids, and each point's cluster."""
    n_points = len(points)
    centroids = points[rng.choice(n_points, k, replace=False)]
    int8 = suits_int8(points, centroids)
    for turn in range(n_rounds):
        clusters = _core.nearest_centroids(centroids, int8, points)
        sizes = np.bincount(clusters, minlength=k)
        means = _core.cluster_sums(points, clusters, k) / np.maximum(1, sizes[:, None])
        centroids = np.where(sizes[:, None] > 0, means, centroids).astype(np.float32)
        if turn < n_rounds - 2:  # clusters that are nearly empty start again inside large ones
            small = np.flatnonzero(sizes < n_points / k / 8)
            weights = np.square(sizes[clusters], dtype=float)
            seeds = rng.choice(n_points, len(small), p=weights / weights.sum())
            large = centroids[clusters[seeds]]
            centroids[small] = large + 0.2 * (points[seeds] - large)
    return centroids, clusters
