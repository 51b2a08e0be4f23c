"""Linear algebra that the hashers and the inverted file share. Dense rows need no SciPy."""

from typing import Any

import numpy as np

from bitkin import _core
from bitkin._utils.blas import reserve_blas, reserve_scipy_blas
from bitkin._utils.matrices import Array, is_sparse

BLOCK_ROWS = 2048
BYTES_PER_WEIGHT = 8  # A weight is held as a float32 in Python, and again in the core.
# Up to this width, PCA forms the covariance matrix, and beyond it iterates. It was set by hand.
COVARIANCE_FEATURES = 2048
# A variance below this share of the largest, about float32's precision, is taken for rounding.
RANK_TOLERANCE = 1e-7


def column_means(X: Any) -> Array:
    """The mean row as float32, summed in float64."""
    return np.asarray(X.mean(axis=0, dtype=np.float64), np.float32).ravel()


def mean_squares(X: Array, centre: Array | int = 0) -> Array:
    """Each column's mean squared difference from the centre, in float64."""
    sums = [np.square(block - centre, dtype=float).sum(axis=0) for block in split_rows(X, 128)]
    return np.asarray(np.sum(sums, axis=0) / len(X))


def check_weights(n_features: int, n: int) -> None:
    """Refuses weights that exceed memory, which the system may grant and then fail to supply."""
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


def principal_axes(X: Any, mean: Array, max_axes: int, rng: np.random.Generator) -> Array:
    """Up to `max_axes` columns, by falling variance: at least one, and none past the rank."""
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
            for block in split_rows(X):
                centred = block - mean
                centred *= scale
                scatter += centred.T @ centred
        variances, axes = np.linalg.eigh(scatter)
        variances, axes = variances[::-1][:max_axes], axes[:, ::-1][:, :max_axes]
    elif (X.max(axis=0) - X.min(axis=0)).max() == 0:
        return random_directions(n_features, 1, rng)
    else:
        reserve_scipy_blas()
        from sklearn.decomposition import PCA  # slow to import, and only very wide rows need it

        pca = PCA(
            min(max_axes, n_rows - 1, n_features - 1),
            svd_solver="arpack" if is_sparse(X) else "randomized",
            random_state=int(rng.integers(2**31)),
        ).fit(X)
        variances, axes = pca.explained_variance_, pca.components_.T
    axes = axes[:, : max(1, np.count_nonzero(variances > RANK_TOLERANCE * variances[0]))]
    return np.asarray(fix_signs(axes), np.float32)


def fix_signs(axes: Array) -> Array:
    """An eigenvector's sign is arbitrary; fixing it makes fits agree between LAPACK builds."""
    return np.asarray(axes * np.sign(axes[np.abs(axes).argmax(axis=0), np.arange(axes.shape[1])]))


def split_rows(X: Array, n_rows: int = BLOCK_ROWS) -> list[Array]:
    """Views of blocks of rows, whose small temporaries stay in cache and cost no page faults."""
    return [X[first : first + n_rows] for first in range(0, len(X), n_rows)]
