"""Random hyperplanes in the feature space of a kernel."""

from typing import Any

import numpy as np
from scipy import linalg

from bitkin._utils.checks import check_choice
from bitkin._utils.linalg import column_means, fix_signs, median_cuts, random_directions
from bitkin._utils.matrices import Array, as_matrix
from bitkin.codes.encoder import Encoder, affine
from bitkin.hashers.features import KernelHasher
from bitkin.hashers.training.data import TrainingSet

NOISE = 1e-6  # of the top eigenvalue: what float32 kernel values leave in the null space
MARKED_ANCHORS = 30


class KLSH(KernelHasher):
    """Kernelized LSH (Kulis and Grauman, 2009): bits differ at the rate kernel angle / pi.

    `anchors` is "kmeans" or "uniform", and `bias` cuts each bit at the "mean" or the "median".
    The hyperplanes are orthogonal in feature space. `published` builds each from a random subset of
    uniform anchors instead.
    """

    def __init__(
        self,
        n_bits: int = 64,
        *,
        kernel: Any = "rbf",
        n_anchors: int = 300,
        anchors: str | None = None,
        bias: str = "mean",
        gamma: float | None = None,
        degree: int = 3,
        coef0: float = 1.0,
        published: bool = False,
        random_state: Any = 0,
    ) -> None:
        super().__init__(n_bits, random_state=random_state)
        self.kernel = kernel
        self.n_anchors = n_anchors
        self.anchors = anchors
        self.bias = bias
        self.gamma = gamma
        self.degree = degree
        self.coef0 = coef0
        self.published = published

    def _fit(self, data: TrainingSet) -> Encoder:
        check_choice("anchors", self.anchors, (None, "kmeans", "uniform"))
        check_choice("bias", self.bias, ("mean", "median"))
        X = self._map_sample(data)
        kernel_map = self._fit_kernel_map(X, data.rng, self.anchors)
        if kernel_map is None:
            raise ValueError("KLSH needs a kernel; SimHash is its linear form")
        gram = kernel_map.values(as_matrix(kernel_map.anchors))
        weights = self._hyperplanes(gram.astype(np.float64), data.rng)
        values = kernel_map.values(as_matrix(X))
        centre = column_means(values)
        cuts = median_cuts((values - centre) @ weights) if self.bias == "median" else 0.0
        return Encoder([*kernel_map.layers, affine(weights, centre, -cuts)])

    def _hyperplanes(self, gram: Array, rng: np.random.Generator) -> Array:
        """Weights on the anchors that stand for random directions in their centred span."""
        n_anchors = len(gram)
        centred = gram - gram.mean(axis=0) - gram.mean(axis=1, keepdims=True) + gram.mean()
        spreads, axes = linalg.eigh(centred, driver="evd")
        kept = spreads > NOISE * max(spreads[-1], np.abs(gram).max())
        if not kept.any():
            return np.ones((n_anchors, self.n_bits))
        spreads, axes = spreads[kept], fix_signs(axes[:, kept])
        if self.published:
            n_marked = min(max(n_anchors // 4, 1), MARKED_ANCHORS)
            marks = rng.random((n_anchors, self.n_bits)).argsort(axis=0) < n_marked
            directions = axes.T @ marks
        else:
            directions = random_directions(len(spreads), self.n_bits, rng)
        return np.asarray(axes / np.sqrt(spreads) @ directions)
