"""Hashing by mutual information."""

from typing import Any

import numpy as np

from bitkin.arguments import check_choice, check_count
from bitkin.hashers.information import Bins, information_slopes
from bitkin.hashers.online import OnlineHasher
from bitkin.hashers.similarity import Similarity
from bitkin.matrices import Array

STEEPNESS = 5.0  # a relaxed bit is tanh(STEEPNESS * projection)
N_BINS = 16
REFERENCE_ROWS = 200  # that each arrival is compared with
BATCH_ROWS = 256
PAIR_MEMORY = 1000  # pairs after which the histograms of a stream of pairs have faded by 1 / e


class MIHash(OnlineHasher):
    """Hashing by mutual information (Cakir et al., 2017 and 2019).

    Raises the information that the Hamming distance from a row holds about similarity to it. With
    `mode="online"`, each arrival is compared with rows from a reservoir of earlier ones. With
    "batch", `fit` takes `n_iter` steps in which every row of a batch is compared with the rest.

    The default works on whitened RBF features, plants a similar row for each anchor, moves both
    ends of a pair, never pushes similar rows apart, and averages its weights. `published` has the
    papers' linear features, random batches and plain gradient steps.
    """

    pair_histograms_: Array

    _linear_as_published = True

    def __init__(
        self,
        n_bits: int = 64,
        *,
        mode: str = "online",
        kernel: Any = "auto",
        n_anchors: int = 300,
        gamma: float | None = None,
        step: float | None = None,
        batch_size: int | None = None,
        n_iter: int = 3000,
        reservoir_size: int = 1000,
        published: bool = False,
        random_state: Any = 0,
    ) -> None:
        super().__init__(n_bits, random_state=random_state)
        self.mode = mode
        self.kernel = kernel
        self.n_anchors = n_anchors
        self.gamma = gamma
        self.step = step
        self.batch_size = batch_size
        self.n_iter = n_iter
        self.reservoir_size = reservoir_size
        self.published = published

    def _check_arguments(self) -> None:
        super()._check_arguments()
        check_choice("mode", self.mode, ("online", "batch"))
        check_count("n_iter", self.n_iter)

    def _begin(self, rng: np.random.Generator) -> None:
        super()._begin(rng)
        self.pair_histograms_ = np.zeros((1, 2, N_BINS + 1))

    def _learn_rows(
        self, features: Array, similarity: Similarity, arrivals: Array, rng: np.random.Generator
    ) -> None:
        # The gradient of each bit shrinks as bits are added, so the default step grows.
        step = self._step(1.0 if self.published else 0.01 * self.n_bits)
        planted = self._planted(similarity, arrivals, rng)
        for batch in self._batches(len(arrivals)):
            others = rng.choice(len(features), min(REFERENCE_ROWS, len(features)), replace=False)
            others = np.concatenate([others, planted[batch][planted[batch] >= 0]])
            given = features, similarity, arrivals[batch], others
            self._advance(self.weights_ + step * self._gradient(*given, not self.published))

    def _learn_sample(
        self, features: Array, similarity: Similarity, rng: np.random.Generator
    ) -> None:
        if self.mode == "online":
            return super()._learn_sample(features, similarity, rng)
        size = self.batch_size or BATCH_ROWS
        n_drawn = min(size if self.published else (size + 1) // 2, len(features))
        first, second = np.zeros((2, *self.weights_.shape), np.float32)
        for count in range(1, self.n_iter + 1):
            rows = rng.choice(len(features), n_drawn, replace=False)
            planted = self._planted(similarity, rows, rng)
            rows = np.concatenate([rows, planted[planted >= 0]])
            gradient = self._gradient(features, similarity, rows, rows, True) / len(rows)
            if self.published:  # weight decay, and a rate that halves at each fifth of the way
                rate = self._step(0.1) / 2 ** (5 * (count - 1) // self.n_iter)
                self._advance(self.weights_ + rate * (gradient - 5e-4 * self.weights_))
            else:  # Adam
                first += 0.1 * (gradient - first)
                second += 0.01 * (gradient**2 - second)
                rate = self._step(0.01) * (1 - 0.99**count) ** 0.5 / (1 - 0.9**count)
                self._advance(self.weights_ + rate * first / (np.sqrt(second) + 1e-12))

    def _step_pairs(self, left: Array, right: Array, similar: Array) -> Array:
        """Pairs share no anchor, so one fading pair of histograms covers them all."""
        u, v = self._relaxed(left), self._relaxed(right)
        bins = Bins.of((u * v).sum(axis=1)[None], similar[None], self.n_bits, N_BINS)
        fading = np.exp(-len(similar) / PAIR_MEMORY)
        self.pair_histograms_ = fading * self.pair_histograms_ + bins.histograms()
        slopes = bins.slopes(self.pair_histograms_) * float(self.pair_histograms_.sum())
        slopes = self._monotone(slopes, similar).T
        gradient = _back(left, u, slopes * v) + _back(right, v, slopes * u)
        return np.asarray(self.weights_ + self._step(0.002 * self.n_bits) * gradient)

    def _planted(self, similarity: Similarity, rows: Array, rng: np.random.Generator) -> Array:
        """A similar row for each, or -1. Where similarity is rare, random rows would hold none."""
        return np.full(len(rows), -1) if self.published else similarity.similar_partners(rows, rng)

    def _monotone(self, slopes: Array, similar: Array) -> Array:
        """Information also rises if similar rows move far apart, which no search could use."""
        return slopes if self.published else slopes * ((slopes > 0) == similar)

    def _relaxed(self, features: Array) -> Array:
        return np.asarray(np.tanh(features @ self.weights_ * STEEPNESS))

    def _gradient(
        self,
        features: Array,
        similarity: Similarity,
        anchors: Array,
        others: Array,
        both_ends: bool,
    ) -> Array:
        """Of the information summed over the anchors, none of which is compared with itself."""
        left, right = features[anchors], features[others]
        u, v = self._relaxed(left), self._relaxed(right)
        similar, distinct = similarity.block(anchors, others), anchors[:, None] != others
        bins = Bins.of(u @ v.T, similar, self.n_bits, N_BINS, distinct)
        slopes = self._monotone(information_slopes(bins, normalized=not self.published), similar)
        gradient = _back(left, u, slopes @ v)
        return gradient + _back(right, v, slopes.T @ u) if both_ends else gradient


def _back(features: Array, relaxed: Array, slopes: Array) -> Array:
    """From a gradient in the relaxed codes to one in the weights."""
    return np.asarray(features.T @ (slopes * (1 - relaxed**2) * STEEPNESS))
