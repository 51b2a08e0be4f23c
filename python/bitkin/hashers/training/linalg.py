"""Linear algebra that only the learners need, on arrays and SciPy's sparse matrices alike."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from bitkin._utils.linalg import (
    check_weights,
    column_means,
    fix_signs,
    random_directions,
    split_rows,
)
from bitkin._utils.matrices import Array, is_sparse

# These three were set by hand.
# A row is an outlier if its squared distance from the mean exceeds this times the 99th percentile.
OUTLIER_FACTOR = 25
TIE_TOLERANCE = 1e-6  # Values that differ by less than this share of the largest are tied.
DENSE_EIGENPROBLEM = 200  # Up to this size, every eigenvector is found at once, with no iteration.


def precision_for(tolerance: float) -> type[np.floating[Any]]:
    return np.float32 if tolerance > 1e-4 else np.float64


def top_eigenpairs(
    product: Callable[[Array], Array], size: int, n: int, tolerance: float, rng: np.random.Generator
) -> tuple[Array, Array]:
    """The n largest eigenvalues of a symmetric matrix known by its product, and their vectors."""
    if size <= max(DENSE_EIGENPROBLEM, 4 * n):
        values, vectors = np.linalg.eigh(product(np.eye(size)))
    else:
        from scipy.sparse.linalg import LinearOperator, eigsh

        dtype = precision_for(tolerance)
        operator = LinearOperator((size, size), lambda v: product(v.reshape(-1, 1)), dtype=dtype)
        start = rng.standard_normal(size).astype(dtype)
        if not product(start[:, None]).any():
            return np.zeros(n), np.eye(size, n)
        values, vectors = eigsh(operator, n, which="LA", v0=start, tol=tolerance)
    return values[::-1][:n], fix_signs(vectors[:, ::-1][:, :n])


def with_mixes(columns: Array, n: int, rng: np.random.Generator) -> Array:
    """The columns, then random mixes of them, up to n in all."""
    n_columns = columns.shape[1]
    mixes: Array = columns @ random_directions(n_columns, n - n_columns, rng)
    return np.hstack([columns, mixes])


def median_cuts(values: Array) -> Array:
    """For each column a threshold that halves it as evenly as can be, and splits no tie."""
    ordered = np.sort(values, axis=0)
    if len(ordered) == 1:
        return np.asarray(ordered[0])
    is_gap = np.diff(ordered, axis=0) > TIE_TOLERANCE * np.abs(ordered).max(axis=0)
    off_centre = np.abs(np.arange(1, len(ordered)) - len(ordered) / 2)[:, None]
    at = np.where(is_gap, off_centre, np.inf).argmin(axis=0), np.arange(values.shape[1])
    middles = (ordered[:-1][at] + ordered[1:][at]) / 2
    return np.asarray(np.where(is_gap[at], middles, ordered[-1]))


def centred_scores(X: Any, mean: Array, axes: Array) -> Array:
    if is_sparse(X):
        return np.asarray(X @ axes - mean @ axes)
    return np.concatenate([(block - mean) @ axes for block in split_rows(X)])


def itq_rotation(scores: Array, n_bits: int, n_iter: int, rng: np.random.Generator) -> Array:
    """The (columns x n_bits) rotation that brings centred scores nearest to their own signs."""
    rotation = random_directions(n_bits, scores.shape[1], rng).T
    for _ in range(n_iter):
        agreement = np.zeros_like(rotation)
        for block in split_rows(scores):
            signs = (block @ rotation > 0).astype(block.dtype)
            signs -= 0.5
            agreement += block.T @ signs
        left, _, right = np.linalg.svd(agreement, full_matrices=False)
        rotation = left @ right
    return rotation


def squared_lengths(X: Any) -> Array:
    if is_sparse(X):
        return np.asarray(X.astype(np.float64).power(2).sum(axis=1)).ravel()
    return np.asarray(np.einsum("ij,ij->i", X, X), np.float64)


def mean_squared_distance(X: Any) -> float:
    """The mean over all pairs of rows, without outliers, which alone would set the scale."""
    squares = _squared_deviations(X)
    usual = squares <= OUTLIER_FACTOR * np.quantile(squares, 0.99, method="lower")
    return 2 * float((squares if usual.all() else _squared_deviations(X[usual])).mean())


def _squared_deviations(X: Any) -> Array:
    """Each row's squared distance from the mean."""
    mean = column_means(X)
    if not is_sparse(X):
        return squared_lengths(X - mean)
    wide = mean.astype(np.float64)
    return np.asarray(np.maximum(squared_lengths(X) - 2 * (X @ wide) + wide @ wide, 0))


def used_columns(X: Any) -> tuple[Any, Callable[[Array], Array]]:
    """X without the empty columns that hashed features leave, and a way to put zeros in their place
    in an array with a row for each column."""
    if not (is_sparse(X) and X.nnz):
        return X, np.asarray
    used = np.flatnonzero(np.bincount(X.indices))

    def widened(narrow: Array) -> Array:
        check_weights(X.shape[1], narrow[0].size)
        wide = np.zeros((X.shape[1], *narrow.shape[1:]), np.float32)
        wide[used] = narrow
        return wide

    return X[:, used], widened


def to_dense(X: Any) -> Array:
    return np.asarray(X.toarray() if is_sparse(X) else X)


def normalize_rows(X: Any) -> Any:
    """Rows scaled to length one, in their own dtype and layout. Zero rows stay zero.

    `matrices.unit_rows` does this for stored rows, in the core and in float32 only.
    """
    lengths = np.sqrt(squared_lengths(X))
    scales = (1 / np.where(lengths > 0, lengths, 1)).astype(X.dtype)
    if not is_sparse(X):
        return X * scales[:, None]
    values = X.data * np.repeat(scales, np.diff(X.indptr))
    return sparse.csr_matrix((values, X.indices.copy(), X.indptr.copy()), X.shape)
