"""Rows that the hashers' tests share."""

import numpy as np

from bitkin.evaluation import mean_average_precision


def labelled_rows(n_rows=300, n_features=20):
    rng = np.random.default_rng(0)
    y = rng.integers(4, size=n_rows)
    X = 2 * rng.standard_normal((4, n_features))[y] + rng.standard_normal((n_rows, n_features))
    return X.astype(np.float32), y


def hidden_classes(n_rows=1500):
    """Four classes in two faint columns, beside louder ones that mean nothing."""
    rng = np.random.default_rng(0)
    y = rng.integers(4, size=n_rows)
    signal = np.array([[1, 1], [1, -1], [-1, 1], [-1, -1]])[y] + rng.normal(0, 0.2, (n_rows, 2))
    return np.hstack([signal, rng.normal(0, 2, (n_rows, 6))]).astype(np.float32), y


def label_map(hasher, X, y):
    """Of the last 50 rows against the others."""
    codes = hasher.transform(X)
    return mean_average_precision(codes[-50:], codes[:-50], y[-50:], y[:-50])


def slope_along(function, at, direction, step=1e-6):
    return (function(at + step * direction) - function(at - step * direction)) / (2 * step)
