"""The features that learners fit their hyperplanes on, and the base of the kernel hashers."""

import copy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from bitkin._utils.checks import check_count
from bitkin._utils.linalg import (
    COVARIANCE_FEATURES,
    centred_scores,
    column_means,
    principal_axes,
    to_dense,
    unit_rows,
)
from bitkin._utils.matrices import Array, Matrix, MatrixLike, as_matrix
from bitkin.codes.encoder import Encoder, Layer, affine, check_not_negative
from bitkin.hashers.base import Hasher
from bitkin.hashers.kernels import FOR_HISTOGRAMS, KernelMap, check_kernel, choose_anchors
from bitkin.hashers.reservoir import Examples, RowTest
from bitkin.hashers.training.data import TrainingSet

MAX_ANCHORS = 10_000  # whitening takes the cube of this in time
MAP_ROWS = 4096  # enough to place the default anchors and to estimate their covariance
LINEAR_FEATURES = 128
RIDGE = 1e-4  # of the top variance: whitening does not raise what is fainter than this

# An RBF kernel is exp(-sharpness * d^2 / mean d^2).
PUBLISHED_SHARPNESS = 0.5
SHARPNESS = 2.0


@dataclass(frozen=True)
class FeatureMap:
    """x -> (kernel values of x - centre) @ basis. The kernel and the basis are each optional."""

    kernel_map: KernelMap | None
    centre: Array
    basis: Array | None

    @classmethod
    def fit(
        cls, X: Any, kernel_map: KernelMap | None, whiten: bool, rng: np.random.Generator
    ) -> "FeatureMap":
        values = X if kernel_map is None else kernel_map.values(as_matrix(X))
        centre = column_means(values)
        too_wide = kernel_map is None and (sparse.issparse(X) or X.shape[1] > COVARIANCE_FEATURES)
        if not (whiten or too_wide):
            return cls(kernel_map, centre, None)
        most = LINEAR_FEATURES if kernel_map is None else values.shape[1]
        basis = principal_axes(values, centre, most, rng)
        variances = centred_scores(values, centre, basis).var(axis=0, dtype=np.float64)
        if whiten and variances.max() > 1e-60:
            basis = (basis / np.sqrt(variances + RIDGE * variances.max())).astype(np.float32)
        return cls(kernel_map, centre, basis)

    @property
    def width(self) -> int:
        return len(self.centre) if self.basis is None else int(self.basis.shape[1])

    def transform(self, X: Any) -> Array:
        """The features of float32 rows, dense or SciPy CSR."""
        values = X if self.kernel_map is None else self.kernel_map.values(as_matrix(X))
        if self.basis is not None:
            return self._change_of_basis.project(as_matrix(values))
        return np.asarray(to_dense(values) - self.centre)

    def unit_transform(self, X: Any) -> Array:
        """Features of length one. A hyperplane through the origin cannot tell the difference."""
        return np.asarray(unit_rows(self.transform(X)))

    @cached_property
    def _change_of_basis(self) -> Encoder:
        assert self.basis is not None
        return Encoder([affine(self.basis, self.centre)])

    def layers(self, weights: Array, bias: ArrayLike = 0.0) -> list[Layer]:
        """The layers that compute features @ weights + bias."""
        folded = weights if self.basis is None else self.basis @ weights
        kernel = [] if self.kernel_map is None else self.kernel_map.layers
        return [*kernel, affine(folded, self.centre, bias)]


class KernelHasher(Hasher):
    """A hasher whose bits are hyperplanes over the kernel values of a row against some anchors.

    `kernel` is "rbf", "polynomial", "linear", "chi2", "intersection", or a callable that takes two
    matrices and returns the value of every pair of rows. Most subclasses also take None, for
    hyperplanes over the rows themselves. `gamma` follows the scale of the data unless it is given.
    """

    kernel: Any
    n_anchors: int
    gamma: float | None
    degree = 3
    coef0 = 1.0
    published: bool
    kernel_map_: KernelMap | None

    _linear_as_published = False

    @property
    def _kernel(self) -> Any:
        if self.kernel != "auto":
            return self.kernel
        return None if self.published and self._linear_as_published else "rbf"

    def project(self, X: MatrixLike) -> Array:
        """The (rows, n_bits) float32 values whose signs are the code."""
        matrix = self._checked(X)
        assert self.encoder_ is not None
        if self.kernel_map_ is not None and callable(self.kernel_map_.kernel):
            matrix = self.kernel_map_.values(matrix)
        return self.encoder_.project(matrix)

    def native_encoder(self) -> Encoder | None:
        kernel_map = getattr(self, "kernel_map_", None)
        if kernel_map is not None and callable(kernel_map.kernel):
            return None
        inherited = type(self).project is KernelHasher.project
        return getattr(self, "encoder_", None) if inherited else None

    def kernel_distances(self, Q: MatrixLike, X: MatrixLike) -> Array:
        """sqrt(k(q, q) + k(x, x) - 2 k(q, x)) under the fitted kernel, as (len(Q), len(X))."""
        queries, rows = self._checked(Q), self._checked(X)
        if self.kernel_map_ is None:
            raise ValueError(f"This {type(self).__name__} was fitted with kernel=None")
        return self.kernel_map_.distances(queries, rows)

    def forgetting(self, is_removed: RowTest, examples: Examples = None) -> Self:
        """A hasher that holds no copy of some rows. An index calls this when it removes rows.

        If any anchor is such a row, all give way to k-means centres, and the weights follow so that
        codes keep their meaning.

        Parameters
        ----------
        is_removed : callable
            Takes dense or sparse rows, and returns a boolean for each.
        examples : callable, optional
            Returns some rows that remain, which help to place new anchors.

        Returns
        -------
        Hasher
            A new one, or this one if it holds none of the rows.

        Examples
        --------
        >>> import bitkin, numpy as np
        >>> X = np.random.default_rng(0).random((50, 4), np.float32)
        >>> hasher = bitkin.KLSH(8).fit(X).forgetting(lambda rows: (rows == X[0]).all(axis=1))
        >>> X[0, 0] in hasher.kernel_map_.anchors
        False
        """
        old = getattr(self, "kernel_map_", None)
        if old is None or old.blended or not is_removed(old.anchors).any():
            return self
        hasher = copy.copy(self)
        hasher._move_anchors(old, examples and examples())
        return hasher

    def _move_anchors(self, old: KernelMap, examples: Any) -> FeatureMap:
        """Returns the map that now stands in for the old centred kernel values."""
        assert self.encoder_ is not None
        (_, first), *rest = self.encoder_.layers[len(old.layers) :]
        self.kernel_map_, centre, matrix = old.moved(first["centre"], examples)
        planes = affine(matrix @ first["weights"], centre, first["bias"])
        self.encoder_ = Encoder([*self.kernel_map_.layers, planes, *rest])
        return FeatureMap(self.kernel_map_, centre, matrix)

    def _check_kernel(self, X: Matrix) -> None:
        check_count("n_anchors", self.n_anchors, max_value=MAX_ANCHORS)
        if self._kernel is not None:
            check_kernel(self._kernel, self.gamma, self.degree, self.coef0)
        if self.kernel in FOR_HISTOGRAMS:
            check_not_negative(X)

    def _map_sample(self, data: TrainingSet) -> Any:
        self._check_kernel(data.matrix)
        return data.sample(max(MAP_ROWS, 4 * self.n_anchors))

    def _fit_kernel_map(
        self, X: Any, rng: np.random.Generator, anchors: str | None = None
    ) -> KernelMap | None:
        self.kernel_map_ = None
        if self._kernel is not None:
            # A user's kernel may have no meaning for the mean of some rows.
            usual = "uniform" if self.published or callable(self.kernel) else "kmeans"
            method = anchors or usual
            chosen = choose_anchors(X, self.n_anchors, method, rng)
            blended = method == "kmeans" and X.shape[0] > self.n_anchors
            function = self._kernel, self.gamma, self.degree, self.coef0
            sharpness = PUBLISHED_SHARPNESS if self.published else SHARPNESS
            kernel_map = KernelMap.scaled_to(X, chosen, *function, sharpness)
            self.kernel_map_ = replace(kernel_map, blended=blended)
        return self.kernel_map_

    def _fit_features(self, X: Any, rng: np.random.Generator) -> FeatureMap:
        return FeatureMap.fit(X, self._fit_kernel_map(X, rng), not self.published, rng)
