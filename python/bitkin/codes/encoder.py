"""A learned map as plain matrices, which the core applies. It needs no learning library."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from bitkin import _core
from bitkin._utils.checks import check_count
from bitkin._utils.matrices import (
    Array,
    Csr,
    Matrix,
    aligned,
    bad_value_error,
    row_blocks,
    take_rows,
    to_float32,
)


def _sparse_kernel(
    values: Array, columns: Array, starts: Array, n_inputs: int, **function: Any
) -> _core.Layer:
    shape = check_count("anchors", len(starts) - 1), check_count("n_inputs", n_inputs)
    return _core.kernel(anchors=Csr(values, columns, starts, shape), **function)


# Saved files name these kinds and their arguments, so neither may change meaning.
LAYER_KINDS: dict[str, Callable[..., _core.Layer]] = {
    "affine": _core.affine,
    "cosine": partial(_core.activation, "cosine"),
    "activation": _core.activation,
    "beam_search": _core.beam_search,
    "columns": _core.columns,
    "convolution": _core.convolution,
    "spheres": _core.spheres,
    "stumps": _core.stumps,
    "kernel": _core.kernel,
    "sparse_kernel": _sparse_kernel,
}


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


def cosine(width: int) -> Layer:
    """x -> cos(x)"""
    return Layer("cosine", {"width": int(width)})


def activation(name: str, width: int) -> Layer:
    """x -> f(x), for "relu", "tanh" or "sigmoid". "unit" scales each row to length one."""
    return Layer("activation", {"name": name, "width": int(width)})


def columns(n_inputs: int, features: ArrayLike, centre: float = 0.0, scale: float = 1.0) -> Layer:
    """x -> (x[features] - centre) * scale"""
    chosen = {"n_inputs": int(n_inputs), "features": np.array(features, np.int32)}
    return Layer("columns", {**chosen, "centre": float(centre), "scale": float(scale)})


def spheres(centres: Array, radii: ArrayLike) -> Layer:
    """x -> |x - centre| - radius, for each row of `centres`"""
    matrix = np.array(centres.T, np.float32, order="C")
    return Layer("spheres", {"centres": matrix, "radii": np.array(radii, np.float32)})


def beam_search(
    codewords: Array,
    offsets: ArrayLike,
    penalties: ArrayLike,
    usual_errors: ArrayLike,
    demotion: float,
    levels: ArrayLike,
    width: int,
) -> Layer:
    """x -> the bits, as 1 and -1, of a codeword from each run of 256 whose sum is near x"""
    arrays = {
        "codewords": codewords,
        "offsets": offsets,
        "penalties": penalties,
        "usual_errors": usual_errors,
        "levels": levels,
    }
    arguments = {name: np.array(array, np.float32, order="C") for name, array in arrays.items()}
    return Layer("beam_search", {**arguments, "demotion": float(demotion), "width": int(width)})


def convolution(height: int, width: int, filters: Array, bias: ArrayLike) -> Layer:
    """(3, 3, channels, n) filters over a (height, width, channels) row, ReLU, and 2 x 2 maxima."""
    weights = np.array(filters.reshape(-1, filters.shape[-1]), np.float32, order="C")
    shape = {"height": int(height), "width": int(width)}
    return Layer("convolution", {**shape, "weights": weights, "bias": np.array(bias, np.float32)})


def stumps(n_inputs: int, features: ArrayLike, thresholds: ArrayLike, votes: ArrayLike) -> Layer:
    """x -> votes where x[features] > thresholds, and -votes elsewhere"""
    return Layer(
        "stumps",
        {
            "n_inputs": int(n_inputs),
            "features": np.array(features, np.int32),
            "thresholds": np.array(thresholds, np.float32),
            "votes": np.full(np.shape(features), votes, np.float32),
        },
    )


def kernel(name: str, gamma: float, degree: int, coef0: float, anchors: Matrix) -> Layer:
    """x -> k(x, anchor) for each anchor"""
    function = {"name": name, "gamma": gamma, "degree": degree, "coef0": coef0}
    anchors = to_float32(anchors)
    if not isinstance(anchors, Csr):
        return Layer("kernel", {**function, "anchors": anchors})
    lists = {"values": anchors.values, "columns": anchors.columns, "starts": anchors.starts}
    return Layer("sparse_kernel", {**function, **lists, "n_inputs": int(anchors.shape[1])})


def check_not_negative(X: Matrix, name: str = "X") -> None:
    """Refuse negative values, as the chi-squared and intersection kernels are for histograms."""
    for block in row_blocks(X):
        part = take_rows(X, block)
        if isinstance(part, Csr):
            rows = np.searchsorted(part.starts, np.flatnonzero(part.values < 0), "right") - 1
        else:
            rows = np.flatnonzero((part < 0).any(axis=1))
        if len(rows):
            raise ValueError(
                f"{name} has a negative value in row {block.start + rows[0]}, but the chi2 and "
                "intersection kernels are for histograms; use kernel='rbf'"
            ) from None


class Encoder:
    """Layers applied in turn. A row gets the same values alone as in any batch."""

    def __init__(self, layers: Sequence[tuple[str, dict[str, Any]]]) -> None:
        self.layers = [Layer(kind, aligned(given)) for kind, given in layers]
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
        except _core.NegativeValue:
            check_not_negative(X)
            raise
