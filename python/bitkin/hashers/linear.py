"""Unsupervised hashers whose bits are hyperplanes through the data's mean."""

from typing import Any

from bitkin._utils.checks import check_choice, check_count
from bitkin._utils.linalg import (
    centred_scores,
    column_means,
    itq_rotation,
    principal_axes,
    random_directions,
    with_mixes,
)
from bitkin.codes.encoder import Encoder, affine
from bitkin.hashers.base import Hasher
from bitkin.hashers.training.data import TrainingSet

SAMPLE_ROWS = 32_768


class SimHash(Hasher):
    """Random hyperplanes (Charikar, 2002): two rows differ in a bit with probability angle / pi.

    With `center`, the planes pass through the data's mean and angles are measured there. Without
    it, data that lies to one side of the origin gets nearly constant bits.
    """

    def __init__(self, n_bits: int = 64, *, center: bool = True, random_state: Any = 0) -> None:
        super().__init__(n_bits, random_state=random_state)
        self.center = center

    def _fit(self, data: TrainingSet) -> Encoder:
        check_choice("center", self.center, (True, False))
        directions = random_directions(data.n_features, self.n_bits, data.rng)
        centre = column_means(data.sample(SAMPLE_ROWS)) if self.center else 0.0
        return Encoder([affine(directions, centre)])


class PCAHash(Hasher):
    """The signs of the principal components. Bits past the data's rank are random mixes of them."""

    def _fit(self, data: TrainingSet) -> Encoder:
        X = data.sample(SAMPLE_ROWS)
        mean = column_means(X)
        axes = principal_axes(X, mean, self.n_bits, data.rng)
        return Encoder([affine(with_mixes(axes, self.n_bits, data.rng), mean)])


class ITQ(Hasher):
    """Iterative quantization (Gong and Lazebnik, 2011).

    The principal components, rotated over `n_iter` rounds so that taking signs loses least.
    """

    def __init__(self, n_bits: int = 64, *, n_iter: int = 50, random_state: Any = 0) -> None:
        super().__init__(n_bits, random_state=random_state)
        self.n_iter = n_iter

    def _fit(self, data: TrainingSet) -> Encoder:
        n_iter = check_count("n_iter", self.n_iter, min_value=0)
        X = data.sample(SAMPLE_ROWS)
        mean = column_means(X)
        axes = principal_axes(X, mean, self.n_bits, data.rng)
        rotation = itq_rotation(centred_scores(X, mean, axes), self.n_bits, n_iter, data.rng)
        return Encoder([affine(axes @ rotation, mean)])
