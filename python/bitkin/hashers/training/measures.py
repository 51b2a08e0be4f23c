"""Measures of packed codes that training watches. `bitkin.evaluation` offers them to users."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import special

from bitkin._utils.matrices import Array, row_blocks

# These define "constant" and "repeated". They were set by hand, and docs/evaluation.md states them.
MIN_MINORITY = 0.01  # A bit is constant if under this share of the rows take its rarer value.
MAX_CORRELATION = 0.95  # A bit repeats another if their correlation is beyond this, either way.


class Collapse(NamedTuple):
    """What `diagnose_collapse` finds in a set of codes.

    Parameters
    ----------
    constant_bits : int
        The bits in which under 1% of the rows differ from the rest.
    repeated_bits : int
        The bits that copy or negate an earlier bit, with a correlation beyond 0.95.
    bucket_entropy : float
        The entropy of the whole codes, in bits.
    largest_bucket : float
        The share of the rows that have the commonest code.

    Examples
    --------
    >>> from bitkin import evaluation
    >>> codes = [[0, 0, 1], [0, 0, 1], [1, 1, 1], [1, 1, 1]]
    >>> evaluation.diagnose_collapse(codes).constant_bits
    1
    """

    constant_bits: int
    repeated_bits: int
    bucket_entropy: float
    largest_bucket: float


def _bit_blocks(codes: Array, n_bits: int) -> Iterator[Array]:
    return (np.unpackbits(codes[block], axis=1, count=n_bits) for block in row_blocks(codes))


def bit_balance(codes: Array, n_bits: int) -> Array:
    """The share of ones in each bit."""
    return np.asarray(sum(bits.sum(axis=0) for bits in _bit_blocks(codes, n_bits)) / len(codes))


def bit_correlation(codes: Array, n_bits: int) -> Array:
    """The Pearson correlation of every two bits. A constant bit has 0 with every other."""
    blocks = (bits.astype(np.float32) for bits in _bit_blocks(codes, n_bits))
    both = np.asarray(sum((bits.T @ bits).astype(np.float64) for bits in blocks)) / len(codes)
    ones = np.diag(both)
    deviations = np.sqrt(ones * (1 - ones))
    deviations[deviations == 0] = np.inf
    correlation = (both - np.outer(ones, ones)) / np.outer(deviations, deviations)
    np.fill_diagonal(correlation, 1)
    return np.asarray(correlation)


def bucket_shares(codes: Array, n_bits: int) -> Array:
    """The share of the rows in each bucket that the first `n_bits` key."""
    keys = np.concatenate([np.packbits(bits, axis=1) for bits in _bit_blocks(codes, n_bits)])
    _, sizes = np.unique(np.ascontiguousarray(keys).view(f"V{keys.shape[1]}"), return_counts=True)
    return np.asarray(sizes / len(keys))


def entropy(shares: Array) -> float:
    """The entropy of a distribution, in bits."""
    return float(special.entr(shares).sum() / np.log(2))


def collapse(codes: Array, n_bits: int) -> Collapse:
    varies = np.abs(bit_balance(codes, n_bits) - 0.5) <= 0.5 - MIN_MINORITY
    alike = np.abs(bit_correlation(codes, n_bits)[np.ix_(varies, varies)]) > MAX_CORRELATION
    n_repeated = np.tril(alike, -1).any(axis=1).sum()
    shares = bucket_shares(codes, n_bits)
    return Collapse(int((~varies).sum()), int(n_repeated), entropy(shares), float(shares.max()))


def mutual_information(relevant: Array, others: Array, normalized: bool) -> float:
    """The mean over queries of the information between Hamming distance and relevance.

    The arrays count each query's relevant rows, and its other rows, at each distance. The result is
    in nats, or if `normalized` a share of the entropy of relevance.
    """
    joint = np.stack([relevant, others]) / (relevant[0].sum() + others[0].sum())
    of_relevance = special.entr(joint.sum(axis=2)).sum(axis=0).mean()
    of_distance = special.entr(joint.sum(axis=0)).sum(axis=1).mean()
    information = of_relevance + of_distance - special.entr(joint).sum(axis=(0, 2)).mean()
    return max(0.0, float(information / ((of_relevance or 1) if normalized else 1)))
