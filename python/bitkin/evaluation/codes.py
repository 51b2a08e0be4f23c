"""How well a set of codes uses its bits."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from bitkin._utils.checks import check_count
from bitkin._utils.matrices import Array, row_blocks

RAREST = 0.01  # a bit is constant if fewer rows than this share take its other value
SAME_BIT = 0.95  # and repeats another if their correlation is beyond this, either way


class Collapse(NamedTuple):
    constant_bits: int
    repeated_bits: int  # that copy or negate an earlier bit
    bucket_entropy: float  # of whole codes
    largest_bucket: float  # the share of the rows that have the commonest code


def are_unpacked(codes: Array) -> bool:
    """Whether each value is a bit: a boolean, 0 or 1, or -1 or 1.

    Bytes are packed unless their largest is 1, since a packed byte would then waste 7 bits of 8.
    """
    if codes.dtype == np.uint8:
        return bool(codes.max() == 1)
    return codes.dtype.kind in "biuf" and any(np.isin(codes, (low, 1)).all() for low in (0, -1))


def as_rows(codes: Any, name: str = "codes") -> Array:
    array = np.asarray(codes)
    if array.ndim != 2 or array.size == 0 or not (array.dtype == np.uint8 or are_unpacked(array)):
        raise ValueError(
            f"{name} must be rows of packed uint8, as transform and bitkin.as_codes return, or of "
            f"bits (0 and 1, or -1 and 1), not {array.dtype} of shape {array.shape}"
        )
    return array


def _packed(codes: Any, n_bits: int | None) -> tuple[Array, int]:
    array = as_rows(codes)
    most = 8 * array.shape[1]
    # More bits than columns says that bytes are packed, whatever their values.
    if (array.dtype != np.uint8 or (n_bits or 0) <= array.shape[1]) and are_unpacked(array):
        array, most = np.packbits(array > 0, axis=1), array.shape[1]
    return array, most if n_bits is None else check_count("n_bits", n_bits, max_value=most)


def _bit_blocks(codes: Array, n_bits: int) -> Iterator[Array]:
    return (np.unpackbits(codes[block], axis=1, count=n_bits) for block in row_blocks(codes))


def bit_balance(codes: Any, n_bits: int | None = None) -> Array:
    """The share of ones in each bit; 0.5 is best. `n_bits` leaves out the padding."""
    packed, n_bits = _packed(codes, n_bits)
    return np.asarray(sum(bits.sum(axis=0) for bits in _bit_blocks(packed, n_bits)) / len(packed))


def bit_correlation(codes: Any, n_bits: int | None = None) -> Array:
    """The matrix of Pearson correlations between bits. A constant bit has 0 with every other."""
    packed, n_bits = _packed(codes, n_bits)
    blocks = (bits.astype(np.float32) for bits in _bit_blocks(packed, n_bits))
    both = np.asarray(sum((bits.T @ bits).astype(np.float64) for bits in blocks)) / len(packed)
    ones = np.diag(both)
    deviations = np.sqrt(ones * (1 - ones))
    deviations[deviations == 0] = np.inf
    correlation = (both - np.outer(ones, ones)) / np.outer(deviations, deviations)
    np.fill_diagonal(correlation, 1)
    return np.asarray(correlation)


def bucket_entropy(codes: Any, n_bits: int | None = None) -> float:
    """The entropy, in bits, of the buckets that the first `n_bits` key; by default, whole codes.

    It is at most the number of bits, and at most log2 of the number of rows.
    """
    return _entropy(_bucket_shares(*_packed(codes, n_bits)))


def diagnose_collapse(codes: Any, n_bits: int | None = None) -> Collapse:
    """The signs that a learner has wasted bits, or put most rows in a few buckets."""
    varies = np.abs(bit_balance(codes, n_bits) - 0.5) <= 0.5 - RAREST
    alike = np.abs(bit_correlation(codes, n_bits)[np.ix_(varies, varies)]) > SAME_BIT
    n_repeated = np.tril(alike, -1).any(axis=1).sum()
    shares = _bucket_shares(*_packed(codes, n_bits))
    return Collapse(int((~varies).sum()), int(n_repeated), _entropy(shares), float(shares.max()))


def _bucket_shares(codes: Array, n_bits: int) -> Array:
    keys = np.concatenate([np.packbits(bits, axis=1) for bits in _bit_blocks(codes, n_bits)])
    _, sizes = np.unique(np.ascontiguousarray(keys).view(f"V{keys.shape[1]}"), return_counts=True)
    return np.asarray(sizes / len(keys))


def _entropy(shares: Array) -> float:
    return float(special.entr(shares).sum() / np.log(2))
