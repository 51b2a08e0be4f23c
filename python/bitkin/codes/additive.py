"""Codes whose bytes name entries of lookup tables, marked so that nothing reads them as bits."""

from typing import Any

import numpy as np

from bitkin import _core
from bitkin._utils.matrices import Array, Csr

WHY_NOT_BITS = (
    "each byte of an AdditiveHash code names an entry of a lookup table, so Hamming distance "
    "between such codes means nothing"
)


class AdditiveCodes(np.ndarray[Any, np.dtype[np.uint8]]):
    """An array of uint8 whose slices and copies keep the mark. Arithmetic gives plain arrays."""

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else array.view(np.ndarray)


def table_entries(codes: Array) -> Array:
    """Where each byte's entry is, with the tables end to end."""
    return codes + _core.CODEWORDS * np.arange(codes.shape[1], dtype=np.int32)


def one_hot(codes: Array) -> Csr:
    """A column for each entry of the tables."""
    (n_rows, n_bytes), columns = codes.shape, table_entries(codes).ravel()
    starts, shape = n_bytes * np.arange(n_rows + 1), (n_rows, _core.CODEWORDS * n_bytes)
    return Csr(np.ones(len(columns), np.float32), columns, starts, shape)


def check_are_bits(codes: object) -> None:
    first = codes[0] if isinstance(codes, list | tuple) and codes else codes
    if isinstance(first, AdditiveCodes):
        raise TypeError(f"{WHY_NOT_BITS}; search them with HashIndex(hasher, store=None)")
