"""Fitting one kind of stage's predictor to its examples."""

import numpy as np
from scipy.special import expit

from bench.predictors.traces import Examples
from bitkin import _core
from bitkin._utils.matrices import Array

N_STEPS, BATCH, RATE, DECAY = 40_000, 1024, 0.01, 3e-5
# Calibration cannot see queries unlike the rows, so their misses count for more.
LIKE_WEIGHT, UNLIKE_WEIGHT = 0.7, 1.4
PRODUCT_WEIGHT = 1.3  # under "ip", stored rows are as likely to be the harder queries
# The features that compare scores with distances, which only inverted lists have in one unit.
MIXED_FEATURES = range(26, 31)
# A shortlist's scores lack a constant of the query's, so this one says nothing about them.
LEVEL_FEATURE = 30


def unused_inputs(kind: str) -> list[int]:
    if kind in ("lists", "list_shortlist", "code_lists"):
        return [LEVEL_FEATURE] if kind == "list_shortlist" else []
    return list(MIXED_FEATURES)


def _weight(examples: Examples) -> float:
    if examples.inputs[..., _core.EVIDENCE_FEATURES].any():  # the first trait
        return PRODUCT_WEIGHT
    return UNLIKE_WEIGHT if examples.unlike else LIKE_WEIGHT


def log_odds(weights: Array, inputs: Array) -> Array:
    hidden = np.maximum(inputs @ weights[:-3] + weights[-3], 0)
    return np.asarray(hidden @ weights[-2] + weights[-1, 0])


def fit(examples: list[Examples], seed: int = 0) -> Array:
    """Weights as bitkin.search.stopping reads them, by Adam on the cross-entropy of the misses."""
    rng, n_hidden = np.random.default_rng(seed), _core.MissPredictor.HIDDEN
    inputs = np.concatenate([e.inputs.reshape(e.misses.size, -1) for e in examples])
    misses = (
        np.concatenate([e.misses.ravel() * _weight(e) for e in examples])
        .clip(max=1)
        .astype(np.float32)
    )
    usable = np.flatnonzero(inputs.any(axis=1))
    some = inputs[rng.choice(usable, 100_000)].astype(np.float32)
    mean, scale = some.mean(axis=0), 1 / np.maximum(some.std(axis=0), 0.1)
    scale[unused_inputs(examples[0].kind)] = 0

    weights = (0.15 * rng.standard_normal((len(mean) + 3, n_hidden))).astype(np.float32)
    weights[-1] = -3, *np.zeros(n_hidden - 1)
    first, second = np.zeros_like(weights), np.zeros_like(weights)
    for step in range(1, N_STEPS + 1):
        chosen = usable[rng.integers(len(usable), size=BATCH)]
        batch = (inputs[chosen] - mean) * scale
        hidden = np.maximum(batch @ weights[:-3] + weights[-3], 0)
        errors = (expit(hidden @ weights[-2] + weights[-1, 0]) - misses[chosen]) / BATCH
        back = errors[:, None] * weights[-2] * (hidden > 0)
        gradient = np.vstack([batch.T @ back, back.sum(axis=0), errors @ hidden, 0 * weights[-1]])
        gradient[:-1] += DECAY * weights[:-1]
        gradient[-1, 0] = errors.sum()
        first += 0.1 * (gradient - first)
        second += 0.002 * (gradient**2 - second)
        size = np.sqrt(second / (1 - 0.998**step)) + 1e-9
        weights -= RATE * (1 - step / N_STEPS) * first / (1 - 0.9**step) / size

    weights[:-3] *= scale[:, None]  # so that the core need not standardise its inputs
    weights[-3] -= mean @ weights[:-3]
    return weights
