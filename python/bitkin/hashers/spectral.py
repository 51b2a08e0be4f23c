"""Three spectral baselines: binarised LSI, Laplacian co-hashing and spectral hashing."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from bitkin._utils.linalg import column_means, principal_axes
from bitkin._utils.matrices import Array
from bitkin.codes.encoder import Encoder, affine, cosine
from bitkin.hashers.base import Hasher, Seed
from bitkin.hashers.linear import SAMPLE_ROWS
from bitkin.hashers.training.data import TrainingSet
from bitkin.hashers.training.linalg import (
    centred_scores,
    median_cuts,
    top_eigenpairs,
    used_columns,
    with_mixes,
)

# A squared singular value below this share of the largest is taken for float64 rounding.
RANK_TOLERANCE = 1e-12
TAIL = 0.01  # SpectralHash ignores this share of the rows at each end of an axis; set by hand.


def _gram_product(X: Any) -> Callable[[Array], Array]:
    """v -> X'X v"""
    if sparse.issparse(X) or X.shape[1] > X.shape[0]:
        transposed = X.T.tocsr() if sparse.issparse(X) else X.T
        return lambda vectors: transposed @ (X @ vectors)
    gram = X.T @ X
    return lambda vectors: gram @ vectors


def _right_vectors(
    gram_product: Callable[[Array], Array], X: Any, max_vectors: int, rng: np.random.Generator
) -> Array:
    """V / S, for the leading singular values S that are not zero. There is always a column."""
    squares, vectors = top_eigenpairs(
        gram_product, X.shape[1], min(max_vectors, *X.shape), 1e-8, rng
    )
    kept = squares > RANK_TOLERANCE * abs(squares[0])
    return vectors[:, kept] / np.sqrt(squares[kept]) if kept.any() else vectors[:, :1]


class LSIHash(Hasher):
    """Binarised latent semantic indexing: the uncentred SVD [1]_, cut at each column's median.

    Parameters
    ----------
    n_bits : int, default=64
        The code's length. It may exceed the number of features.
    random_state : int, numpy.random.Generator or None, default=0
        Seeds the sampling and the training.

    Attributes
    ----------
    encoder_ : Encoder
        The learned map, as matrices that the core applies.
    n_features_in_ : int
        The width of the rows that it was fitted on.

    References
    ----------
    .. [1] S. Deerwester, S. Dumais, G. Furnas, T. Landauer and R. Harshman, "Indexing by latent
       semantic analysis", JASIS, 1990.

    Examples
    --------
    >>> import bitkin
    >>> from sklearn.datasets import load_digits
    >>> X, y = load_digits(return_X_y=True)
    >>> hasher = bitkin.LSIHash(16).fit(X)
    >>> hasher.transform(X).shape
    (1797, 2)
    """

    def _fit(self, data: TrainingSet) -> Encoder:
        X, widened = used_columns(data.sample(SAMPLE_ROWS).astype(np.float64))
        axes = _right_vectors(_gram_product(X), X, self.n_bits, data.rng)
        weights, mean = with_mixes(axes, self.n_bits, data.rng), column_means(X)
        cuts = median_cuts(centred_scores(X, mean, weights))
        return Encoder([affine(widened(weights), widened(mean), -cuts)])


class LaplacianCoHash(Hasher):
    """Laplacian co-hashing: the eigenmap of the graph of rows and features, cut at medians.

    The values of X are that bipartite graph's weights [1]_, so a column with negative values is
    first raised to zero.

    Parameters
    ----------
    n_bits : int, default=64
        The code's length. It may exceed the number of features.
    random_state : int, numpy.random.Generator or None, default=0
        Seeds the sampling and the training.

    Attributes
    ----------
    encoder_ : Encoder
        The learned map, as matrices that the core applies.
    n_features_in_ : int
        The width of the rows that it was fitted on.

    References
    ----------
    .. [1] D. Zhang, J. Wang, D. Cai and J. Lu, "Laplacian co-hashing of terms and documents", ECIR,
       2010.

    Examples
    --------
    >>> import bitkin
    >>> from sklearn.datasets import load_digits
    >>> X, y = load_digits(return_X_y=True)
    >>> hasher = bitkin.LaplacianCoHash(16).fit(X)
    >>> hasher.transform(X).shape
    (1797, 2)
    """

    def _fit(self, data: TrainingSet) -> Encoder:
        X, widened = used_columns(data.sample(SAMPLE_ROWS).astype(np.float64))
        lowest = X.min(axis=0).toarray().ravel() if sparse.issparse(X) else X.min(axis=0)
        floor = np.minimum(lowest, 0)
        row_sums = np.asarray(X.sum(axis=1)).ravel() - floor.sum()
        column_sums = np.asarray(X.sum(axis=0)).ravel() - X.shape[0] * floor
        row_scales, column_scales = _inverse_root(row_sums), _inverse_root(column_sums)[:, None]

        # With R = (X - floor) / sqrt(row sums), this is R'R less its constant first solution. The
        # floor enters as a correction of rank two, so that sparse rows stay sparse.
        uncorrected = _gram_product(sparse.diags(row_scales) @ X)
        weighted = X.T @ row_scales**2 - floor * np.square(row_scales).sum() / 2
        constant = column_sums / np.sqrt(column_sums.sum() or 1)
        left, right = np.array([[weighted, floor, constant], [floor, weighted, constant]])

        def gram_product(vectors: Array) -> Array:
            scaled = column_scales * vectors
            return np.asarray(column_scales * (uncorrected(scaled) - left.T @ (right @ scaled)))

        axes = column_scales * _right_vectors(gram_product, X, self.n_bits, data.rng)
        axes = with_mixes(axes, self.n_bits, data.rng)
        cuts = median_cuts(centred_scores(X, floor, axes) * row_scales[:, None] ** 2)
        # x . axis / sum(x) > cut is the same as x . (axis - cut) > 0.
        return Encoder([affine(widened(axes) - cuts, widened(floor))])


def _inverse_root(sums: Array) -> Array:
    return np.asarray(np.where(sums > 1e-12 * sums.max(), sums, np.inf) ** -0.5)


class SpectralHash(Hasher):
    """Spectral hashing: the signs of the slowest cosine waves along the principal axes [1]_.

    Parameters
    ----------
    n_bits : int, default=64
        The code's length. It may exceed the number of features.
    published : bool, default=False
        Whether a wave spans its axis's whole range, as in the paper, or only the middle 98% of the
        rows, which outliers cannot stretch.
    random_state : int, numpy.random.Generator or None, default=0
        Seeds the sampling and the training.

    Attributes
    ----------
    encoder_ : Encoder
        The learned map, as matrices that the core applies.
    n_features_in_ : int
        The width of the rows that it was fitted on.

    References
    ----------
    .. [1] Y. Weiss, A. Torralba and R. Fergus, "Spectral hashing", NIPS, 2008.

    Examples
    --------
    >>> import bitkin
    >>> from sklearn.datasets import load_digits
    >>> X, y = load_digits(return_X_y=True)
    >>> hasher = bitkin.SpectralHash(16).fit(X)
    >>> hasher.transform(X).shape
    (1797, 2)
    """

    def __init__(
        self, n_bits: int = 64, *, published: bool = False, random_state: Seed = 0
    ) -> None:
        super().__init__(n_bits, random_state=random_state)
        self.published = published

    def _fit(self, data: TrainingSet) -> Encoder:
        X = data.sample(SAMPLE_ROWS)
        mean = column_means(X)
        axes = principal_axes(X, mean, self.n_bits, data.rng)
        scores = centred_scores(X, mean, axes)
        n_outliers = 0 if self.published else int(TAIL * len(scores))
        ordered = np.sort(scores, axis=0)  # Sorting is far quicker than np.quantile.
        low, high = ordered[n_outliers], ordered[-1 - n_outliers]
        spans = np.maximum(high - low, 1e-6 * np.abs(scores).max() or 1)
        frequencies = np.pi * np.arange(1, self.n_bits + 1)[:, None] / spans
        slowest = np.argsort(frequencies, axis=None, kind="stable")[: self.n_bits]
        frequency, axis = frequencies.ravel()[slowest], slowest % len(spans)
        waves = affine(axes[:, axis] * frequency, mean, -low[axis] * frequency)
        return Encoder([waves, cosine(self.n_bits)])
