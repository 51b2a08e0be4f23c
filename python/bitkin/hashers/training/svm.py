"""One linear SVM for each bit, solved together so that they share every pass over the rows."""

from typing import Any

import numpy as np
from scipy import sparse

from bitkin._utils.matrices import Array
from bitkin.hashers.training.linalg import used_columns

# These were set by hand. The tests compare the solution with scikit-learn's.
MAX_STEPS = 300
LINE_STEPS = 2  # Each line search takes this many Newton steps.


def fit_svms(
    X: Any, bits: Array, C: float, intercept: bool, tolerance: float = 1e-2
) -> tuple[Array, Array]:
    """The weights and biases that minimise |w|^2 / 2 + C * (sum of squared hinge losses).

    This is LIBLINEAR's default problem, with the bias as one more weight. It runs nonlinear
    conjugate gradients until each gradient falls to `tolerance` of where it began.
    """
    rows, widened = used_columns(X)
    if not intercept:
        return widened(_minimise(rows, bits, C, tolerance)), np.zeros(bits.shape[1], np.float32)
    ones = np.ones((X.shape[0], 1), np.float32)
    rows = sparse.hstack([rows, ones], "csr") if sparse.issparse(X) else np.hstack([rows, ones])
    solution = _minimise(rows, bits, C, tolerance)
    return widened(solution[:-1]), solution[-1]


def _minimise(X: Any, bits: Array, C: float, tolerance: float) -> Array:
    transposed = X.T.tocsr() if sparse.issparse(X) else X.T
    signs = np.where(bits, np.float32(1), np.float32(-1))
    weights = np.zeros((X.shape[1], bits.shape[1]), np.float32)
    slack = np.ones_like(signs)
    gradient = transposed @ (-2 * C * signs)
    direction, size = -gradient, _dots(gradient, gradient)
    goal = tolerance**2 * size
    for _ in range(MAX_STEPS):
        if (size <= goal).all():
            break
        gain = signs * (X @ direction)
        step = _line_minimum(slack, gain, _dots(weights, direction), _dots(direction, direction), C)
        weights += step * direction
        slack -= step * gain
        previous, gradient = gradient, transposed @ (-2 * C * signs * np.maximum(slack, 0))
        gradient += weights
        previous_size, size = size, _dots(gradient, gradient)
        direction *= _ratio(np.maximum(size - _dots(gradient, previous), 0), previous_size)
        direction -= gradient
    return weights


def _line_minimum(slack: Array, gain: Array, slope: Array, curvature: Array, C: float) -> Array:
    """Newton's method along each direction, where the objective is piecewise quadratic."""
    step = np.zeros_like(slope)
    for _ in range(LINE_STEPS):
        left = slack - step * gain
        active = gain * (left > 0)
        derivative = slope + step * curvature - 2 * C * _dots(active, left)
        step -= _ratio(derivative, curvature + 2 * C * _dots(active, active))
    return step


def _dots(left: Array, right: Array) -> Array:
    return np.asarray(np.einsum("ij,ij->j", left, right))


def _ratio(top: Array, bottom: Array) -> Array:
    return np.asarray(np.divide(top, bottom, out=np.zeros_like(top), where=bottom > 0))
