"""A learned map as plain matrices, which the core applies. It needs no learning library."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from bitkin import _core
from bitkin.matrices import (
    Array,
    Matrix,
    bad_value_error,
    row_blocks,
    take_rows,
    to_float32,
)

# Saved files name these kinds and their arguments, so neither may change meaning.
LAYER_KINDS: dict[str, Callable[..., _core.Layer]] = {"affine": _core.affine}


class Layer(NamedTuple):
    """One step of an encoder: a kind in LAYER_KINDS, and the arguments that build it."""

    kind: str
    arguments: dict[str, Any]


def affine(weights: ArrayLike, centre: ArrayLike = 0.0, bias: ArrayLike = 0.0) -> Layer:
    """x -> (x - centre) @ weights + bias"""
    matrix = np.array(weights, np.float32, order="C")
    return Layer(
        "affine",
        {
            "weights": matrix,
            "centre": np.full(matrix.shape[0], centre, np.float32),
            "bias": np.full(matrix.shape[1], bias, np.float32),
        },
    )


class Encoder:
    """Layers applied in turn. A row gets the same values alone as in any batch."""

    def __init__(self, layers: Sequence[tuple[str, dict[str, Any]]]) -> None:
        self.layers = [Layer(*layer) for layer in layers]
        self.native = _core.Encoder([LAYER_KINDS[kind](**given) for kind, given in self.layers])
        self.n_features = self.native.n_inputs
        self.n_bits = self.native.n_outputs

    def __reduce__(self) -> tuple[Any, ...]:
        return Encoder, (self.layers,)

    def project(self, X: Matrix) -> Array:
        return self._apply(self.native.project, X)

    def encode(self, X: Matrix) -> Array:
        return self._apply(self.native.encode, X)

    @staticmethod
    def _apply(method: Callable[[Matrix], Array], X: Matrix) -> Array:
        try:
            if isinstance(X, tuple) or len(X) < 2 or (X.dtype == "f4" and X.flags.c_contiguous):
                return method(to_float32(X))
            return np.concatenate([method(to_float32(take_rows(X, b))) for b in row_blocks(X)])
        except _core.BadValue:
            raise bad_value_error(X) from None
