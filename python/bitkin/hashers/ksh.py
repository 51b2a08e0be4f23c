"""Supervised hashing with kernels."""

from typing import Any

import numpy as np
from scipy import linalg, optimize

from bitkin._utils.checks import check_count
from bitkin._utils.linalg import top_eigenpairs
from bitkin._utils.matrices import Array
from bitkin.codes.encoder import Encoder
from bitkin.hashers.features import KernelHasher
from bitkin.hashers.supervision import LearnsSimilarity, warn_if_directed
from bitkin.hashers.training.data import TrainingSet
from bitkin.hashers.training.similarity import Similarity

RIDGE = 1e-6  # of the top eigenvalue of K'K


class Residual:
    """R = n_bits * S - H H', for the +-1 similarity S and the bits H so far. It is never formed."""

    def __init__(self, similarity: Similarity, n_bits: int) -> None:
        self.similarity = similarity
        self.bits = np.empty((n_bits, similarity.n_rows), np.float32)
        self.n_fitted = 0

    def __matmul__(self, values: Array) -> Array:
        target = 2 * self.similarity.symmetric_product(values) - values.sum(axis=0)
        fitted = self.bits[: self.n_fitted]
        return np.asarray(len(self.bits) * target - fitted.T @ (fitted @ values))

    def subtract(self, bit: Array) -> None:
        self.bits[self.n_fitted] = bit
        self.n_fitted += 1


def relaxed_loss(plane: Array, features: Array, residual: Residual) -> tuple[float, Array]:
    """-y'Ry / rows^2 for y = tanh(features @ plane / 2), and its gradient."""
    relaxed = np.tanh(features @ (plane / 2).astype(features.dtype))
    pull = residual @ relaxed / len(features) ** 2
    return -float(relaxed @ pull), -(pull * (1 - relaxed**2) @ features).astype(np.float64)


def greedy_planes(
    features: Array, similarity: Similarity, n_bits: int, n_iter: int, rng: np.random.Generator
) -> Array:
    """One hyperplane after another, each fitting what those before it left of the similarity."""
    residual = Residual(similarity, n_bits)
    moments, axes = linalg.eigh((features.T @ features).astype(float) / len(features), driver="evd")
    # In this basis K'K is the identity, so K'RKa = lambda K'Ka is an ordinary eigenproblem.
    basis = axes / np.sqrt(np.maximum(moments, 0) + (RIDGE * moments[-1] or 1))
    features = features @ basis.astype(np.float32)
    scatter = (features.T @ (residual @ features)).astype(float)
    planes = np.empty((len(basis), n_bits))
    for bit in range(n_bits):
        candidates = [top_eigenpairs(scatter.dot, len(basis), 1, 1e-8, rng)[1][:, 0]]
        if n_iter:
            options = {"maxiter": n_iter, "gtol": 0}
            given = relaxed_loss, candidates[0], (features, residual), "L-BFGS-B"
            candidates.append(optimize.minimize(*given, jac=True, options=options).x)
        signs = np.where(features @ np.array(candidates, np.float32).T > 0, 1, -1).astype("f4")
        best = (signs * (residual @ signs)).sum(axis=0).argmax()
        planes[:, bit] = candidates[best]
        residual.subtract(signs[:, best])
        explained = signs[:, best] @ features
        scatter -= np.outer(explained, explained)
    return np.asarray(basis @ planes)


class KSH(KernelHasher, LearnsSimilarity):
    """Supervised hashing with kernels (Liu et al., 2012).

    Fits the inner products of codes to the similarity of up to `max_samples` rows, a bit at a time:
    a spectral start, then up to `n_iter` steps on a smooth relaxation. `published` uses the paper's
    features in place of whitened ones.
    """

    def __init__(
        self,
        n_bits: int = 64,
        *,
        kernel: Any = "rbf",
        n_anchors: int = 300,
        gamma: float | None = None,
        n_iter: int = 50,
        max_samples: int = 20_000,
        published: bool = False,
        random_state: Any = 0,
    ) -> None:
        super().__init__(n_bits, random_state=random_state)
        self.kernel = kernel
        self.n_anchors = n_anchors
        self.gamma = gamma
        self.n_iter = n_iter
        self.max_samples = max_samples
        self.published = published

    def _fit(self, data: TrainingSet) -> Encoder:
        n_iter = check_count("n_iter", self.n_iter, min_value=0)
        X, similarity = self._similar_rows(data, check_count("max_samples", self.max_samples, 2))
        if data.graph is not None:
            warn_if_directed(self, similarity)
        feature_map = self._fit_features(self._map_sample(data), data.rng)
        features = (feature_map.transform if self.published else feature_map.unit_transform)(X)
        planes = greedy_planes(features, similarity, self.n_bits, n_iter, data.rng)
        return Encoder(feature_map.layers(planes))
