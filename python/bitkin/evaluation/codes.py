"""How well a set of codes uses its bits."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bitkin._utils.checks import check_count
from bitkin._utils.matrices import Array
from bitkin.codes.additive import check_are_bits
from bitkin.hashers.training import measures
from bitkin.hashers.training.measures import Collapse as Collapse


def are_unpacked(codes: Array) -> bool:
    """Whether each value is a bit: a boolean, 0 or 1, or -1 or 1.

    Bytes are packed unless their largest is 1, since a packed byte would then waste 7 bits of 8.
    """
    if codes.dtype == np.uint8:
        return bool(codes.max() == 1)
    return codes.dtype.kind in "biuf" and any(np.isin(codes, (low, 1)).all() for low in (0, -1))


def as_rows(codes: Any, name: str = "codes") -> Array:
    check_are_bits(codes)
    array = np.asarray(codes)
    if array.ndim != 2 or array.size == 0 or not (array.dtype == np.uint8 or are_unpacked(array)):
        raise ValueError(
            f"{name} must be rows of packed uint8, as transform and bitkin.as_codes return, or of "
            f"bits (0 and 1, or -1 and 1), not {array.dtype} of shape {array.shape}"
        )
    return array


def _packed(codes: Any, n_bits: int | None) -> tuple[Array, int]:
    array = as_rows(codes)
    max_bits = 8 * array.shape[1]
    # More bits than columns says that bytes are packed, whatever their values.
    if (array.dtype != np.uint8 or (n_bits or 0) <= array.shape[1]) and are_unpacked(array):
        array, max_bits = np.packbits(array > 0, axis=1), array.shape[1]
    return array, max_bits if n_bits is None else check_count("n_bits", n_bits, max_value=max_bits)


def bit_balance(codes: ArrayLike, n_bits: int | None = None) -> Array:
    """The share of ones in each bit; 0.5 is best.

    Parameters
    ----------
    codes : array-like of shape (n_rows, n_bytes) or (n_rows, n_bits)
        Packed uint8, or a column for each bit: booleans, 0 and 1, or -1 and 1.
    n_bits : int, optional
        How many of the first bits to read, which leaves out a last byte's padding.

    Returns
    -------
    ndarray of shape (n_bits,)

    Examples
    --------
    >>> from bitkin import evaluation
    >>> codes = [[0, 0, 1], [0, 0, 1], [1, 1, 1], [1, 1, 1]]
    >>> evaluation.bit_balance(codes)
    array([0.5, 0.5, 1. ])
    """
    return measures.bit_balance(*_packed(codes, n_bits))


def bit_correlation(codes: ArrayLike, n_bits: int | None = None) -> Array:
    """The Pearson correlation of every two bits.

    Parameters
    ----------
    codes : array-like of shape (n_rows, n_bytes) or (n_rows, n_bits)
        Packed uint8, or a column for each bit: booleans, 0 and 1, or -1 and 1.
    n_bits : int, optional
        How many of the first bits to read, which leaves out a last byte's padding.

    Returns
    -------
    ndarray of shape (n_bits, n_bits)
        A constant bit has 0 with every other.

    Examples
    --------
    >>> from bitkin import evaluation
    >>> codes = [[0, 0, 1], [0, 0, 1], [1, 1, 1], [1, 1, 1]]
    >>> evaluation.bit_correlation(codes)[0]
    array([1., 1., 0.])
    """
    return measures.bit_correlation(*_packed(codes, n_bits))


def bucket_entropy(codes: ArrayLike, n_bits: int | None = None) -> float:
    """The entropy of the buckets that the codes put the rows in.

    Parameters
    ----------
    codes : array-like of shape (n_rows, n_bytes) or (n_rows, n_bits)
        Packed uint8, or a column for each bit: booleans, 0 and 1, or -1 and 1.
    n_bits : int, optional
        How many of the first bits key a bucket. By default, all do.

    Returns
    -------
    float
        In bits. It is at most `n_bits`, and at most log2 of the number of rows.

    Examples
    --------
    >>> from bitkin import evaluation
    >>> codes = [[0, 0, 1], [0, 0, 1], [1, 1, 1], [1, 1, 1]]
    >>> evaluation.bucket_entropy(codes)
    1.0
    """
    return measures.entropy(measures.bucket_shares(*_packed(codes, n_bits)))


def diagnose_collapse(codes: ArrayLike, n_bits: int | None = None) -> Collapse:
    """The signs that a learner has wasted bits, or put most rows in a few buckets.

    Parameters
    ----------
    codes : array-like of shape (n_rows, n_bytes) or (n_rows, n_bits)
        Packed uint8, or a column for each bit: booleans, 0 and 1, or -1 and 1.
    n_bits : int, optional
        How many of the first bits to read, which leaves out a last byte's padding.

    Returns
    -------
    Collapse

    Examples
    --------
    >>> from bitkin import evaluation
    >>> codes = [[0, 0, 1], [0, 0, 1], [1, 1, 1], [1, 1, 1]]
    >>> evaluation.diagnose_collapse(codes)
    Collapse(constant_bits=1, repeated_bits=1, bucket_entropy=1.0, largest_bucket=0.5)
    """
    return measures.collapse(*_packed(codes, n_bits))
