"""Three spectral baselines: binarised LSI, Laplacian co-hashing and spectral hashing."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from bitkin._utils.linalg import (
    centred_scores,
    column_means,
    median_cuts,
    principal_axes,
    top_eigenpairs,
    used_columns,
    with_mixes,
)
from bitkin._utils.matrices import Array
from bitkin.codes.encoder import Encoder, affine, cosine
from bitkin.hashers.base import Hasher
from bitkin.hashers.linear import SAMPLE_ROWS
from bitkin.hashers.training.data import TrainingSet

RANK_TOLERANCE = 1e-12  # of the top squared singular value, in double precision
TAIL = 0.01  # of the rows, at each end of an axis


def _gram_product(X: Any) -> Callable[[Array], Array]:
    """v -> X'X v"""
    if sparse.issparse(X) or X.shape[1] > X.shape[0]:
        transposed = X.T.tocsr() if sparse.issparse(X) else X.T
        return lambda vectors: transposed @ (X @ vectors)
    gram = X.T @ X
    return lambda vectors: gram @ vectors


def _right_vectors(
    gram_product: Callable[[Array], Array], X: Any, most: int, rng: np.random.Generator
) -> Array:
    """V / S, for the leading singular values S that are not zero. There is always a column."""
    squares, vectors = top_eigenpairs(gram_product, X.shape[1], min(most, *X.shape), 1e-8, rng)
    kept = squares > RANK_TOLERANCE * abs(squares[0])
    return vectors[:, kept] / np.sqrt(squares[kept]) if kept.any() else vectors[:, :1]


class LSIHash(Hasher):
    """Binarised latent semantic indexing: the uncentred SVD, cut at each column's median."""

    def _fit(self, data: TrainingSet) -> Encoder:
        X, widened = used_columns(data.sample(SAMPLE_ROWS).astype(np.float64))
        axes = _right_vectors(_gram_product(X), X, self.n_bits, data.rng)
        weights, mean = with_mixes(axes, self.n_bits, data.rng), column_means(X)
        cuts = median_cuts(centred_scores(X, mean, weights))
        return Encoder([affine(widened(weights), widened(mean), -cuts)])


class LaplacianCoHash(Hasher):
    """Laplacian co-hashing (Zhang et al., 2010): the eigenmap of the graph of rows and features.

    The values are that graph's weights, so a column with negative values is first raised to zero.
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
    """Spectral hashing (Weiss et al., 2008): the slowest cosine waves along the principal axes.

    A wave spans its axis without the outliers at either end, or with `published` the whole range.
    """

    def __init__(self, n_bits: int = 64, *, published: bool = False, random_state: Any = 0) -> None:
        super().__init__(n_bits, random_state=random_state)
        self.published = published

    def _fit(self, data: TrainingSet) -> Encoder:
        X = data.sample(SAMPLE_ROWS)
        mean = column_means(X)
        axes = principal_axes(X, mean, self.n_bits, data.rng)
        scores = centred_scores(X, mean, axes)
        n_outliers = 0 if self.published else int(TAIL * len(scores))
        ordered = np.sort(scores, axis=0)  # far quicker than np.quantile
        low, high = ordered[n_outliers], ordered[-1 - n_outliers]
        spans = np.maximum(high - low, 1e-6 * np.abs(scores).max() or 1)
        frequencies = np.pi * np.arange(1, self.n_bits + 1)[:, None] / spans
        slowest = np.argsort(frequencies, axis=None, kind="stable")[: self.n_bits]
        frequency, axis = frequencies.ravel()[slowest], slowest % len(spans)
        waves = affine(axes[:, axis] * frequency, mean, -low[axis] * frequency)
        return Encoder([waves, cosine(self.n_bits)])
