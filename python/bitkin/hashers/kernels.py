"""Kernels, their anchors, and the one map from rows to kernel values."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from bitkin import _core, encoder
from bitkin.arguments import check_choice, check_count, check_number, check_positive
from bitkin.hashers.graph import dot_products
from bitkin.linalg import (
    column_means,
    mean_squared_distance,
    squared_lengths,
    to_dense,
    unit_rows,
)
from bitkin.matrices import (
    Array,
    Csr,
    Matrix,
    as_matrix,
    check_values,
    checked_blocks,
    to_float32,
    to_library,
)

NAMES = ("rbf", "polynomial", "poly", "linear", "chi2", "intersection")
FOR_HISTOGRAMS = ("chi2", "intersection")
KMEANS_ROUNDS = 4
CENTRE_VALUES = 1000  # the most that a sparse k-means centre keeps
DIAGONAL_ROWS = 64  # a callable's k(x, x) is read off square blocks of this size


def check_kernel(kernel: Any, gamma: Any, degree: Any, coef0: Any) -> None:
    if not callable(kernel):
        check_choice("kernel", kernel, NAMES)
    if gamma is not None:
        check_positive("gamma", gamma)
    check_count("degree", degree, most=_core.MAX_DEGREE)
    if not 0 <= check_number("coef0", coef0) < 1e38:
        raise ValueError(f"coef0 must be finite and not negative, not {coef0}")


def choose_anchors(X: Any, most: int, method: str, rng: np.random.Generator) -> Any:
    """Random rows, or with "kmeans" the centres that a few of Lloyd's rounds move them to."""
    n_rows = X.shape[0]
    anchors = X[np.sort(rng.choice(n_rows, min(most, n_rows), replace=False))]
    if method == "uniform" or n_rows <= most:
        return anchors
    is_sparse = sparse.issparse(X)
    rows = X if is_sparse else X - column_means(X)
    for _ in range(KMEANS_ROUNDS):
        # Between sparse rows and Euclidean centres, the shortest centre would take every row.
        if is_sparse:
            scores = dot_products(unit_rows(anchors))(rows)
        else:
            centres = anchors - (X[0] - rows[0])
            scores = rows @ centres.T - (squared_lengths(centres) / 2).astype(np.float32)
        _, nearest, sizes = np.unique(scores.argmax(1), return_inverse=True, return_counts=True)
        shares = (1 / sizes[nearest]).astype(np.float32)
        anchors = sparse.csr_matrix((shares, (nearest, np.arange(n_rows)))) @ X
    return _largest_values(anchors) if is_sparse else anchors


def _largest_values(centres: Any) -> Any:
    for values in np.split(centres.data, centres.indptr[1:-1]):
        values[np.argsort(np.abs(values))[:-CENTRE_VALUES]] = 0
    centres.eliminate_zeros()
    centres.sort_indices()
    return centres


@dataclass(frozen=True)
class KernelMap:
    """x -> k(x, anchor) for each anchor. The core computes it, unless `kernel` is a callable."""

    kernel: Any
    gamma: float
    degree: int
    coef0: float
    anchors: Any

    @classmethod
    def scaled_to(
        cls,
        X: Any,
        anchors: Any,
        kernel: Any,
        gamma: Any,
        degree: int,
        coef0: float,
        sharpness: float,
    ) -> "KernelMap":
        """A map whose gamma, unless given, makes it blind to the scale of the rows X."""
        if kernel == "linear":
            degree, coef0 = 1, 0.0
        if kernel in ("linear", "poly"):
            kernel = "polynomial"
        if gamma is None:
            typical = 0.0 if callable(kernel) else _typical_sum(kernel, X)
            steepness = sharpness if kernel in ("rbf", "chi2") else 1
            gamma = steepness / typical if typical > 1e-36 else 1.0
        return cls(kernel, float(gamma), int(degree), float(coef0), anchors)

    @property
    def layers(self) -> list[encoder.Layer]:
        """What an encoder starts with. For a callable that is nothing: it is fed `values`."""
        if callable(self.kernel):
            return []
        return [encoder.kernel(*self._function, as_matrix(self.anchors))]

    @property
    def _function(self) -> tuple[str, float, int, float]:
        return self.kernel, self.gamma, self.degree, self.coef0

    @cached_property
    def _encoder(self) -> encoder.Encoder:
        return encoder.Encoder(self.layers)

    def values(self, X: Matrix) -> Array:
        if not callable(self.kernel):
            return self._encoder.project(X)
        values = np.empty((X.shape[0], self.anchors.shape[0]), np.float32)
        for block, rows in checked_blocks(X):
            values[block] = self._call(to_library(rows), self.anchors)
        return values

    def distances(self, Q: Matrix, X: Matrix) -> Array:
        if isinstance(Q, Csr) != isinstance(X, Csr):
            Q, X = (M if isinstance(M, Csr) else as_matrix(_to_csr(M)) for M in (Q, X))
        Q, X = to_float32(Q), to_float32(X)
        if callable(self.kernel):
            check_values(Q, "Q")
            check_values(X)
            queries, rows = to_library(Q), to_library(X)
            own = self._diagonal(queries)[:, None] + self._diagonal(rows)
            squares = np.maximum(own - 2 * self._call(queries, rows), 0)
            return np.asarray(np.sqrt(squares), np.float32)
        try:
            return _core.kernel_distances(*self._function, Q, X)
        except (_core.BadValue, _core.NegativeValue):
            for check in (check_values, encoder.check_not_negative):
                check(Q, "Q")
                check(X, "X")
            raise

    def _diagonal(self, X: Any) -> Array:
        blocks = (X[first : first + DIAGONAL_ROWS] for first in range(0, X.shape[0], DIAGONAL_ROWS))
        return np.concatenate([np.empty(0), *(np.diag(self._call(rows, rows)) for rows in blocks)])

    def _call(self, A: Any, B: Any) -> Array:
        shape = A.shape[0], B.shape[0]
        if 0 in shape:
            return np.empty(shape)
        convert = _to_csr if sparse.issparse(self.anchors) else to_dense  # as it was fitted
        values = np.asarray(
            to_dense(self.kernel(*(convert(M).astype(float) for M in (A, B)))), float
        )
        if values.shape != shape:
            raise ValueError(
                f"kernel(A, B) must return a value for every pair of rows, here of shape {shape}, "
                f"not {values.shape}"
            )
        if not (np.abs(values) <= _core.MAX_MAGNITUDE).all():
            raise ValueError(f"kernel returned NaN or a value beyond {_core.MAX_MAGNITUDE:.0e}")
        return values


def _to_csr(X: Any) -> Any:
    return sparse.csr_matrix(X.astype(np.float32))


def _typical_sum(kernel: str, X: Any) -> float:
    """The usual size of the sum over coordinates that the kernel is a function of."""
    if kernel == "polynomial":
        return float(squared_lengths(X).mean())
    if kernel == "rbf":
        return mean_squared_distance(X)
    mass = float(X.sum(dtype=np.float64) / X.shape[0])
    if kernel == "intersection" or mass < 1e-36:
        return mass
    # No chi-squared distance exceeds the two rows' masses, so this probe seldom saturates.
    rows = as_matrix(X[:: max(1, X.shape[0] // 128)])
    probe = _core.kernel_distances("chi2", 1e-6 / mass, 1, 0.0, rows, rows)
    return float(np.square(probe, dtype=float).mean()) / 2 * mass / 1e-6
