"""The features that learners fit their hyperplanes on."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from bitkin._utils.linalg import COVARIANCE_FEATURES, column_means, principal_axes
from bitkin._utils.matrices import Array, as_matrix
from bitkin.codes.encoder import Encoder, Layer, affine
from bitkin.hashers.training.kernels import KernelMap
from bitkin.hashers.training.linalg import centred_scores, normalize_rows, to_dense

# These were set by hand.
LINEAR_FEATURES = 128  # With no kernel, the features are this many principal components.
RIDGE = 1e-4  # Whitening does not amplify a variance below this share of the largest.


@dataclass(frozen=True)
class FeatureMap:
    """x -> (kernel values of x - centre) @ basis. The kernel and the basis are each optional."""

    kernel_map: KernelMap | None
    centre: Array
    basis: Array | None

    @classmethod
    def fit(
        cls, X: Any, kernel_map: KernelMap | None, whiten: bool, rng: np.random.Generator
    ) -> FeatureMap:
        values = X if kernel_map is None else kernel_map.values(as_matrix(X))
        centre = column_means(values)
        too_wide = kernel_map is None and (sparse.issparse(X) or X.shape[1] > COVARIANCE_FEATURES)
        if not (whiten or too_wide):
            return cls(kernel_map, centre, None)
        max_axes = LINEAR_FEATURES if kernel_map is None else values.shape[1]
        basis = principal_axes(values, centre, max_axes, rng)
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
        return np.asarray(normalize_rows(self.transform(X)))

    @cached_property
    def _change_of_basis(self) -> Encoder:
        assert self.basis is not None
        return Encoder([affine(self.basis, self.centre)])

    def layers(self, weights: Array, bias: ArrayLike = 0.0) -> list[Layer]:
        """The layers that compute features @ weights + bias."""
        folded = weights if self.basis is None else self.basis @ weights
        kernel = [] if self.kernel_map is None else self.kernel_map.layers
        return [*kernel, affine(folded, self.centre, bias)]
