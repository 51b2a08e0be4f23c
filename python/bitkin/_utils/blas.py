"""Keeping OpenBLAS from ending the process near a limit on address space.

It maps a buffer on its first product, and one for each thread as it loads. If that fails, it exits
or hangs. So we check for room, which raises MemoryError, and then have it take its share at once.
"""

import mmap
import os
import sys
from functools import cache

import numpy as np

MEGABYTE = 1 << 20
SCIPY_LIBRARIES = 128 * MEGABYTE
SQUARE = 256  # a smaller product needs no buffer


def _buffer_bytes() -> int:
    """With a thread's stack. The builds in NumPy's and SciPy's wheels take less than others."""
    name = np.show_config("dicts")["Build Dependencies"]["blas"]["name"]
    return (40 if name == "scipy-openblas" else 136) * MEGABYTE


def _check_room(n_bytes: int) -> None:
    try:
        mmap.mmap(-1, n_bytes, mmap.MAP_PRIVATE, mmap.PROT_READ).close()
    except OSError:
        raise MemoryError(
            f"linear algebra needs {n_bytes // MEGABYTE} MiB more of address space; "
            "raise the limit (ulimit -v)"
        ) from None


@cache
def reserve_blas() -> None:
    """Call this before NumPy's first matrix product."""
    square = np.ones((SQUARE, SQUARE), np.float32)
    _check_room(_buffer_bytes())
    square @ square


@cache
def reserve_scipy_blas() -> None:
    """Likewise, and also before importing or using SciPy, which brings an OpenBLAS of its own."""
    reserve_blas()
    if "scipy.linalg" not in sys.modules:
        _check_room(SCIPY_LIBRARIES + _buffer_bytes() * min(os.cpu_count() or 1, 64))
    from scipy.linalg.blas import sgemm

    square = np.ones((SQUARE, SQUARE), np.float32)
    _check_room(_buffer_bytes())
    sgemm(1, square, square)
