"""Linear algebra that the hashers and VectorIndex's cells share. Dense rows need no SciPy."""

from collections.abc import Callable
from typing import Any

import numpy as np

from bitkin import _core
from bitkin._utils.blas import reserve_blas, reserve_scipy_blas
from bitkin._utils.matrices import Array, is_sparse

BLOCK_ROWS = 2048
BYTES_PER_WEIGHT = 8  # a float here, and one in the core
COVARIANCE_FEATURES = 2048  # up to here, forming the covariance matrix beats iterating
RANK_TOLERANCE = 1e-7  # of the top variance; float32 rounding leaves less than this
OUTLYING = 25  # times the squared offset that 99% of the rows are within
TIE_TOLERANCE = 1e-6  # of the largest magnitude
DENSE_EIGENPROBLEM = 200  # up to this size, finding every eigenvector beats iterating


def column_means(X: Any) -> Array:
    return np.asarray(X.mean(axis=0, dtype=np.float64), np.float32).ravel()


def mean_squares(X: Array, centre: Array | int = 0) -> Array:
    """Of each column's offsets from the centre, in float64."""
    sums = [np.square(block - centre, dtype=float).sum(axis=0) for block in _blocks(X, 128)]
    return np.asarray(np.sum(sums, axis=0) / len(X))


def check_weights(n_features: int, n: int) -> None:
    """The system may grant such an array, and then kill the process that fills it."""
    remedy = f"these are {n:,} weights for each of {n_features:,} features, so use fewer of either"
    _core.check_result_size(n_features * n, BYTES_PER_WEIGHT, remedy)


def random_directions(n_features: int, n: int, rng: np.random.Generator) -> Array:
    """n uniformly random unit columns; each run of n_features of them is orthogonal."""
    check_weights(n_features, n)
    directions = rng.standard_normal((n_features, n), np.float32)
    for first in range(0, n, n_features):
        run = directions[:, first : first + n_features]
        q, r = np.linalg.qr(run)
        run[:] = q * np.copysign(1, np.diag(r))
    return directions


def principal_axes(X: Any, mean: Array, most: int, rng: np.random.Generator) -> Array:
    """Up to `most` columns, by falling variance. There is always one, but none past the rank."""
    reserve_blas()
    n_rows, n_features = X.shape
    if n_features <= COVARIANCE_FEATURES:
        if is_sparse(X):
            wide = X.astype(np.float64)
            exact_mean = np.asarray(wide.mean(axis=0)).ravel()
            scatter = (wide.T @ wide).toarray() - n_rows * np.outer(exact_mean, exact_mean)
        else:
            scale = np.float32(1 / max(X.max(), -X.min(), 1e-30))  # keeps the squares in range
            scatter = np.zeros((n_features, n_features))
            for block in _blocks(X):
                centred = block - mean
                centred *= scale
                scatter += centred.T @ centred
        variances, axes = np.linalg.eigh(scatter)
        variances, axes = variances[::-1][:most], axes[:, ::-1][:, :most]
    elif (X.max(axis=0) - X.min(axis=0)).max() == 0:
        return random_directions(n_features, 1, rng)
    else:
        reserve_scipy_blas()
        from sklearn.decomposition import PCA  # slow to import, and only very wide rows need it

        pca = PCA(
            min(most, n_rows - 1, n_features - 1),
            svd_solver="arpack" if is_sparse(X) else "randomized",
            random_state=int(rng.integers(2**31)),
        ).fit(X)
        variances, axes = pca.explained_variance_, pca.components_.T
    axes = axes[:, : max(1, np.count_nonzero(variances > RANK_TOLERANCE * variances[0]))]
    return np.asarray(fix_signs(axes), np.float32)


def fix_signs(axes: Array) -> Array:
    """An eigenvector's sign is arbitrary; fixing it makes fits agree between LAPACK builds."""
    return np.asarray(axes * np.sign(axes[np.abs(axes).argmax(axis=0), np.arange(axes.shape[1])]))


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


def _blocks(X: Array, n_rows: int = BLOCK_ROWS) -> list[Array]:
    """Small temporaries stay in cache, and cost no page faults."""
    return [X[first : first + n_rows] for first in range(0, len(X), n_rows)]


def centred_scores(X: Any, mean: Array, axes: Array) -> Array:
    if is_sparse(X):
        return np.asarray(X @ axes - mean @ axes)
    return np.concatenate([(block - mean) @ axes for block in _blocks(X)])


def itq_rotation(scores: Array, n_bits: int, n_iter: int, rng: np.random.Generator) -> Array:
    """The (columns x n_bits) rotation that brings centred scores nearest to their own signs."""
    rotation = random_directions(n_bits, scores.shape[1], rng).T
    for _ in range(n_iter):
        agreement = np.zeros_like(rotation)
        for block in _blocks(scores):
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
    """Over all pairs of rows, but for a few so far out that they alone would set the scale."""
    squares = _squared_offsets(X)
    usual = squares <= OUTLYING * np.quantile(squares, 0.99, method="lower")
    return 2 * float((squares if usual.all() else _squared_offsets(X[usual])).mean())


def _squared_offsets(X: Any) -> Array:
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


def unit_rows(X: Any) -> Any:
    """Rows scaled to length one; zero rows stay zero."""
    lengths = np.sqrt(squared_lengths(X))
    scales = (1 / np.where(lengths > 0, lengths, 1)).astype(X.dtype)
    if not is_sparse(X):
        return X * scales[:, None]
    from scipy import sparse

    values = X.data * np.repeat(scales, np.diff(X.indptr))
    return sparse.csr_matrix((values, X.indices.copy(), X.indptr.copy()), X.shape)
