"""Mutual information between a relaxed Hamming distance and similarity, with its gradient."""

from typing import NamedTuple

import numpy as np
from scipy import special

from bitkin._utils.matrices import Array
from bitkin.hashers.training.batches import Batch

FLOOR = 1e-3  # An empty bin counts as this share of a pair, which keeps its logarithm finite.


class Bins(NamedTuple):
    """Where pairs fall in an array of histograms (anchors, dissimilar or similar, nodes)."""

    lower: Array  # The flat position of the node below each pair.
    upper_share: Array  # The share of each pair that goes to the node above.
    counted: Array | None
    shape: tuple[int, int, int]
    per_agreement: float  # The nodes that a pair moves by for one more unit of agreement.

    @classmethod
    def of(
        cls,
        agreements: Array,
        similar: Array,
        n_bits: int,
        n_bins: int,
        counted: Array | None = None,
    ) -> Bins:
        """Each row of `agreements` holds the inner products of one anchor's relaxed code."""
        per_agreement = -n_bins / (2 * n_bits)
        position = np.clip(agreements * per_agreement + n_bins / 2, 0, n_bins * (1 - 1e-6))
        below = np.floor(position)
        histogram = 2 * np.arange(len(agreements))[:, None] + similar
        lower = histogram * (n_bins + 1) + below.astype(np.intp)
        return cls(lower, position - below, counted, (len(lower), 2, n_bins + 1), per_agreement)

    def histograms(self) -> Array:
        size, lower = int(np.prod(self.shape)), self.lower.ravel()
        counts: Array
        if self.counted is None:
            counts, upper = np.bincount(lower, None, size), self.upper_share
        else:
            counts = np.bincount(lower, self.counted.ravel(), size)
            upper = self.upper_share * self.counted
        moved = np.bincount(lower, upper.ravel(), size)
        counts = counts - moved
        counts[1:] += moved[:-1]
        return np.asarray(np.maximum(counts, 0).reshape(self.shape))

    def slopes(self, histograms: Array) -> Array:
        """The gradient of each anchor's information in its agreements."""
        kinds = histograms.sum(axis=2, keepdims=True)
        total = np.maximum(kinds.sum(axis=1, keepdims=True), FLOOR)
        smoothed = histograms + FLOOR * np.maximum(kinds, FLOOR) / total
        ratios = np.log(smoothed / smoothed.sum(axis=1, keepdims=True))
        informative = (kinds > 0).all(axis=1, keepdims=True)
        steps = np.diff(ratios, append=0) * (informative * self.per_agreement / total)
        slopes = steps.astype(self.upper_share.dtype).ravel().take(self.lower)
        return np.asarray(slopes if self.counted is None else slopes * self.counted)


def information_slopes(bins: Bins, normalized: bool) -> Array:
    """The gradient of each anchor's information, in nats or as a share of the most it could be.

    The share keeps its scale whether half of all rows are similar or one in a thousand.
    """
    histograms = bins.histograms()
    slopes = bins.slopes(histograms)
    if normalized:
        slopes /= np.maximum(_entropies(histograms.sum(axis=2)), FLOOR)[:, None]
    return slopes


def monotone(slopes: Array, similar: Array) -> Array:
    """Information also rises if similar rows move far apart, which no search could use."""
    return np.asarray(slopes * ((slopes > 0) == similar))


def information_loss(
    queries: Array, rows: Array, batch: Batch, *, n_bins: int
) -> tuple[float, Array, Array]:
    """The share of the uncertainty about similarity that distance leaves, and monotone slopes."""
    anchors = np.unique(batch.left)
    similar, distinct = batch.similar()[anchors], anchors[:, None] != np.arange(len(rows))
    bins = Bins.of(queries[anchors] @ rows.T, similar, rows.shape[1], n_bins, distinct)
    histograms = bins.histograms()
    entropies = np.maximum(_entropies(histograms.sum(axis=2)), FLOOR)
    left = _entropies(histograms.reshape(len(anchors), -1)) - _entropies(histograms.sum(axis=1))
    slopes = monotone(bins.slopes(histograms), similar)
    slopes /= (-len(anchors) * entropies).astype(slopes.dtype)[:, None]
    of_queries = np.zeros_like(queries)
    of_queries[anchors] = slopes @ rows
    return float((left / entropies).mean()), of_queries, slopes.T @ queries[anchors]


def _entropies(counts: Array) -> Array:
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), FLOOR)
    return np.asarray(special.entr(shares).sum(axis=1))
