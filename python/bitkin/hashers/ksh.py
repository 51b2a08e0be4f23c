"""Supervised hashing with kernels."""

import numpy as np
from scipy import linalg, optimize

from bitkin._utils.checks import check_count
from bitkin._utils.matrices import Array
from bitkin.codes.encoder import Encoder
from bitkin.hashers.base import Seed
from bitkin.hashers.training.data import TrainingSet
from bitkin.hashers.training.kernel_hasher import KernelHasher
from bitkin.hashers.training.kernels import Kernel
from bitkin.hashers.training.linalg import top_eigenpairs
from bitkin.hashers.training.similarity import Similarity
from bitkin.hashers.training.supervision import LearnsSimilarity, warn_if_directed

RIDGE = 1e-6  # This share of the top eigenvalue of K'K is added to each; set by hand.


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


def relaxed_loss(hyperplane: Array, features: Array, residual: Residual) -> tuple[float, Array]:
    """-y'Ry / rows^2 for y = tanh(features @ hyperplane / 2), and its gradient."""
    relaxed = np.tanh(features @ (hyperplane / 2).astype(features.dtype))
    pull = residual @ relaxed / len(features) ** 2
    return -float(relaxed @ pull), -(pull * (1 - relaxed**2) @ features).astype(np.float64)


def greedy_hyperplanes(
    features: Array, similarity: Similarity, n_bits: int, n_iter: int, rng: np.random.Generator
) -> Array:
    """One hyperplane after another, each fitting what those before it left of the similarity."""
    residual = Residual(similarity, n_bits)
    moments, axes = linalg.eigh((features.T @ features).astype(float) / len(features), driver="evd")
    # In this basis K'K is the identity, so K'RKa = lambda K'Ka is an ordinary eigenproblem.
    basis = axes / np.sqrt(np.maximum(moments, 0) + (RIDGE * moments[-1] or 1))
    features = features @ basis.astype(np.float32)
    scatter = (features.T @ (residual @ features)).astype(float)
    hyperplanes = np.empty((len(basis), n_bits))
    for bit in range(n_bits):
        candidates = [top_eigenpairs(scatter.dot, len(basis), 1, 1e-8, rng)[1][:, 0]]
        if n_iter:
            options = {"maxiter": n_iter, "gtol": 0}
            given = relaxed_loss, candidates[0], (features, residual), "L-BFGS-B"
            candidates.append(optimize.minimize(*given, jac=True, options=options).x)
        signs = np.where(features @ np.array(candidates, np.float32).T > 0, 1, -1).astype("f4")
        best = (signs * (residual @ signs)).sum(axis=0).argmax()
        hyperplanes[:, bit] = candidates[best]
        residual.subtract(signs[:, best])
        explained = signs[:, best] @ features
        scatter -= np.outer(explained, explained)
    return np.asarray(basis @ hyperplanes)


class KSH(KernelHasher, LearnsSimilarity):
    """Supervised hashing with kernels: fits the inner products of codes to the rows' similarity.

    It learns a bit at a time [1]_, from a spectral start. Its objective is symmetric, so it warns
    of a directed `graph`.

    Parameters
    ----------
    n_bits : int, default=64
        The code's length. It may exceed the number of features.
    kernel : str, callable or None, default="rbf"
        "rbf", "chi2", "intersection", "polynomial" or "linear". A callable takes two matrices, and
        returns the value of every pair of their rows. None puts the hyperplanes over the rows
        themselves.
    n_anchors : int, default=300
        The number of anchors that each row is compared with, up to 10,000.
    gamma : float, optional
        The kernel's coefficient. By default it follows the scale of the data.
    n_iter : int, default=50
        The maximum number of L-BFGS steps for each bit. With 0, it keeps the spectral start.
    max_samples : int, default=20000
        The maximum number of rows that it learns from.
    published : bool, default=False
        Whether to use the paper's random anchors and centred kernel values, in place of k-means
        anchors and whitened values.
    random_state : int, numpy.random.Generator or None, default=0
        Seeds the sampling and the training.

    Attributes
    ----------
    encoder_ : Encoder
        The learned map, as matrices that the core applies.
    n_features_in_ : int
        The width of the rows that it was fitted on.
    supervised_ : bool
        Whether it was told what is similar, so that `HashIndex` ranks by code.
    kernel_map_ : KernelMap or None
        The fitted kernel, with its `anchors` and `gamma`.

    References
    ----------
    .. [1] W. Liu, J. Wang, R. Ji, Y. Jiang and S. Chang, "Supervised hashing with kernels", CVPR,
       2012.

    Examples
    --------
    >>> import bitkin
    >>> from sklearn.datasets import load_digits
    >>> X, y = load_digits(return_X_y=True)
    >>> hasher = bitkin.KSH(16, n_anchors=50).fit(X[:500], y[:500])
    >>> hasher.transform(X).shape
    (1797, 2)
    """

    def __init__(
        self,
        n_bits: int = 64,
        *,
        kernel: Kernel | None = "rbf",
        n_anchors: int = 300,
        gamma: float | None = None,
        n_iter: int = 50,
        max_samples: int = 20_000,
        published: bool = False,
        random_state: Seed = 0,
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
        hyperplanes = greedy_hyperplanes(features, similarity, self.n_bits, n_iter, data.rng)
        return Encoder(feature_map.layers(hyperplanes))
