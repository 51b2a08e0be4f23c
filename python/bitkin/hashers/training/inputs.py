"""What a network reads: a few hundred principal components, of about unit size."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils.extmath import randomized_svd

from bitkin._utils.linalg import column_means, principal_axes, random_directions
from bitkin._utils.matrices import Array, as_matrix
from bitkin.codes.encoder import Encoder, activation, affine
from bitkin.hashers.training.linalg import (
    centred_scores,
    itq_rotation,
    mean_squared_distance,
    normalize_rows,
    used_columns,
)

# These were set by hand.
SAMPLE_ROWS = 20_000
MIN_AXES, MAX_AXES = 128, 256
KEPT_VARIANCE = 0.9  # Between those two widths, the axes stop once they hold this share.
MAX_WEIGHTS = 1 << 26  # Very wide sparse rows get fewer axes, to stay within this many weights.
ITQ_ROUNDS = 20


def fit_inputs(
    X: Any,
    rng: np.random.Generator,
    whitening: float = 0.0,
    more_to_come: bool = False,
    *,
    min_axes: int = MIN_AXES,
    keeps_lengths: bool = False,
) -> Encoder:
    """The map from rows to a network's inputs.

    `whitening` runs from 0, which keeps distances, to 1, which gives all axes one variance. Sparse
    rows lose their lengths, as under cosine, unless it `keeps_lengths`. With `more_to_come`, random
    axes make up for those that the rows so far do not span.
    """
    X = X[np.sort(rng.permutation(X.shape[0])[:SAMPLE_ROWS])]
    is_sparse = sparse.issparse(X)
    mean = np.zeros(X.shape[1], np.float32) if is_sparse else column_means(X)
    axes = _topic_axes(X, rng) if is_sparse else _dense_axes(X, mean, min_axes, rng)
    if more_to_come and axes.shape[1] < (width := min(MIN_AXES, X.shape[1])):
        extra = random_directions(X.shape[1], width - axes.shape[1], rng)
        axes = np.linalg.qr(np.hstack([axes, extra]))[0]
    if is_sparse and keeps_lengths:
        scales = _scales(scores := np.asarray(X @ axes), whitening)
        return Encoder([affine(axes * scales, bias=-column_means(scores) * scales)])
    if is_sparse:
        layers = [affine(axes), activation("unit", axes.shape[1])]
        scores = Encoder(layers).project(as_matrix(X))
        return Encoder([*layers, affine(np.diag(_scales(scores, whitening)), column_means(scores))])
    return Encoder([affine(axes * _scales(centred_scores(X, mean, axes), whitening), mean)])


def _dense_axes(X: Array, mean: Array, min_axes: int, rng: np.random.Generator) -> Array:
    axes = principal_axes(X, mean, max(min_axes, MAX_AXES), rng)
    kept = centred_scores(X, mean, axes).var(axis=0, dtype=np.float64).cumsum()
    wanted = KEPT_VARIANCE * mean_squared_distance(X) / 2
    return axes[:, : max(min_axes, 1 + int(np.searchsorted(kept, wanted)))]


def _topic_axes(X: Any, rng: np.random.Generator) -> Array:
    """The leading singular vectors, uncentred so that a row's length only scales its scores."""
    rows, widened = used_columns(normalize_rows(X))
    width = min(MAX_AXES, max(MAX_WEIGHTS // X.shape[1], 32), *rows.shape)
    return widened(randomized_svd(rows, width, n_iter=3, random_state=rng.integers(2**31))[2].T)


def _scales(scores: Array, whitening: float) -> Array:
    spread = mean_squared_distance(scores)
    if spread < 1e-60:
        return np.ones(scores.shape[1])
    variances = scores.var(axis=0, dtype=np.float64)
    gains = (variances / variances.max() + 1e-6) ** (-whitening / 2)
    return np.asarray(gains / np.sqrt(mean_squared_distance(scores * gains) / 2 / len(gains)))


def starting_hyperplanes(features: Array, n_bits: int, rng: np.random.Generator) -> Array:
    """ITQ's hyperplanes, giving values of about unit size. Distinct bits at the start stay so."""
    sample = features[:: -(-len(features) // SAMPLE_ROWS)]
    axes = principal_axes(sample, column_means(sample), n_bits, rng)
    if len(sample) <= n_bits:  # So few rows cannot show which axes matter.
        axes = np.eye(features.shape[1], dtype=np.float32)
    hyperplanes = axes @ itq_rotation(sample @ axes, n_bits, ITQ_ROUNDS, rng)
    return np.asarray(hyperplanes / max((sample @ hyperplanes).std(), 1e-3), np.float32)
