"""The base class of the hashers that take a kernel."""

import copy
from dataclasses import replace
from typing import Any, Self

import numpy as np

from bitkin._utils.checks import check_count
from bitkin._utils.matrices import Array, Matrix, MatrixLike
from bitkin.codes.encoder import Encoder, affine, check_not_negative
from bitkin.hashers.base import Hasher
from bitkin.hashers.training.anchors import choose_anchors
from bitkin.hashers.training.data import TrainingSet
from bitkin.hashers.training.features import FeatureMap
from bitkin.hashers.training.kernels import FOR_HISTOGRAMS, KernelMap, check_kernel
from bitkin.hashers.training.reservoir import Examples, RowTest

MAX_ANCHORS = 10_000  # Whitening takes time in the cube of the number of anchors.
MAP_ROWS = 4096  # This many rows place the anchors and estimate their covariance; set by hand.

# An RBF kernel is exp(-sharpness * d^2 / mean d^2). The published value is that of the KSH authors'
# code, and the default was set by hand on rows held out of the training sets of docs/learners.md.
PUBLISHED_SHARPNESS = 0.5
SHARPNESS = 2.0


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
        """The distances in the fitted kernel's feature space.

        Parameters
        ----------
        Q : array-like or sparse matrix of shape (n_queries, n_features)
        X : array-like or sparse matrix of shape (n_rows, n_features)

        Returns
        -------
        ndarray of float32, shape (n_queries, n_rows)
            ``sqrt(k(q, q) + k(x, x) - 2 k(q, x))`` for each query q and row x.

        Examples
        --------
        >>> import bitkin, numpy as np
        >>> X = np.random.default_rng(0).random((100, 8))
        >>> bitkin.KLSH(8).fit(X).kernel_distances(X[:3], X).argmin(axis=1)
        array([0, 1, 2])
        """
        queries, rows = self._checked(Q), self._checked(X)
        if self.kernel_map_ is None:
            raise ValueError(f"This {type(self).__name__} was fitted with kernel=None")
        return self.kernel_map_.distances(queries, rows)

    def forgetting(self, is_removed: RowTest, examples: Examples = None) -> Self:
        """A hasher that holds no copy of some rows. An index calls this when it removes rows.

        If any anchor is such a row, all give way to k-means centroids, and the weights follow so
        that codes keep their meaning. The rows also leave an online learner's reservoir.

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
        hyperplanes = affine(matrix @ first["weights"], centre, first["bias"])
        self.encoder_ = Encoder([*self.kernel_map_.layers, hyperplanes, *rest])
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
