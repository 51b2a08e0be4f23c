"""Kernels, and the one map from rows to kernel values."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from bitkin import _core
from bitkin._utils.checks import check_choice, check_count, check_number, check_positive
from bitkin._utils.matrices import (
    Array,
    Csr,
    Matrix,
    MatrixLike,
    as_matrix,
    check_values,
    checked_blocks,
    to_float32,
    to_library,
)
from bitkin.codes import encoder
from bitkin.hashers.training.anchors import choose_anchors
from bitkin.hashers.training.linalg import (
    mean_squared_distance,
    squared_lengths,
    to_dense,
)
from bitkin.hashers.training.reservoir import stack_rows

# A kernel is a name, or a function of two matrices that gives the value of every pair of rows.
type Kernel = str | Callable[[Any, Any], MatrixLike]

NAMES = ("rbf", "polynomial", "poly", "linear", "chi2", "intersection")
FOR_HISTOGRAMS = ("chi2", "intersection")

# These were set by hand.
SYNTHETIC_ROWS = 3000  # New anchors are fitted on at least this many mixes of the old ones.
RIDGE = 1e-5  # That fit's ridge is this share of the mean variance of the kernel values.
DIAGONAL_ROWS = 64  # A callable's k(x, x) is read off square blocks of this many rows.


def check_kernel(kernel: Any, gamma: Any, degree: Any, coef0: Any) -> None:
    if not callable(kernel):
        check_choice("kernel", kernel, NAMES)
    if gamma is not None:
        check_positive("gamma", gamma)
    check_count("degree", degree, max_value=_core.MAX_DEGREE)
    if not 0 <= check_number("coef0", coef0) < 1e38:
        raise ValueError(f"coef0 must be finite and not negative, not {coef0}")


@dataclass(frozen=True)
class KernelMap:
    """x -> k(x, anchor) for each anchor. The core computes it, unless `kernel` is a callable."""

    kernel: Any
    gamma: float
    degree: int
    coef0: float
    anchors: Any
    blended: bool = False  # Whether no anchor is a copy of a row.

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
    ) -> KernelMap:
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
        """The first layers of an encoder. A callable has none: its encoder is fed `values`."""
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

    def moved(self, centre: Array, examples: Any) -> tuple[KernelMap, Array, Array]:
        """A map on new anchors, and the centre and matrix with which its values, so centred and
        multiplied, come nearest to this map's values less `centre`.

        They are learned from rows like the old anchors, and from any real `examples`, which alone
        might cover only a part of what the map was fitted on.
        """
        X = (
            self._synthetic_rows()
            if examples is None
            else stack_rows(self._synthetic_rows(), examples)
        )
        anchors = choose_anchors(X, self.anchors.shape[0], "kmeans", np.random.default_rng(0))
        new, rows = replace(self, anchors=anchors, blended=True), as_matrix(X)
        inputs, targets = new.values(rows).astype(float), self.values(rows) - centre
        means = inputs.mean(axis=0)
        inputs -= means
        gram = inputs.T @ inputs
        ridge = (RIDGE * gram.diagonal().mean() or 1) * np.eye(len(gram))
        matrix = np.linalg.solve(gram + ridge, inputs.T @ targets)
        means -= np.linalg.lstsq(matrix.T, targets.mean(axis=0), rcond=1e-3)[
            0
        ]  # This is the intercept.
        return new, means.astype(np.float32), matrix.astype(np.float32)

    def _synthetic_rows(self) -> Any:
        """Mixes of anchors. The shares sum to 1, as do their squares, which keeps the mean and the
        covariance. A user's kernel may not be defined that far out, so it gets plain means."""
        n_anchors = self.anchors.shape[0]
        picks = np.random.default_rng(0).integers(
            n_anchors, size=(3, max(3 * n_anchors, SYNTHETIC_ROWS))
        )
        shares = (1, 1, 1) if callable(self.kernel) else (2, 2, -1)
        rows: Any = sum(self.anchors[at] * (n / 3) for at, n in zip(picks, shares, strict=True))
        return (rows + abs(rows)) / 2 if self.kernel in FOR_HISTOGRAMS else rows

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
        except _core.BadValue, _core.NegativeValue:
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
        # The kernel gets rows in the layout that it was fitted on.
        convert = _to_csr if sparse.issparse(self.anchors) else to_dense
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
    # No chi-squared distance exceeds the two rows' masses, so this small gamma seldom saturates.
    rows = to_float32(as_matrix(X[:: max(1, X.shape[0] // 128)]))
    distances = _core.kernel_distances("chi2", 1e-6 / mass, 1, 0.0, rows, rows)
    return float(np.square(distances, dtype=float).mean()) / 2 * mass / 1e-6
