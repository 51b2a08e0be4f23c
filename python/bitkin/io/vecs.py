"""The raw arrays of search benchmarks: TEXMEX's .fvecs family and DiskANN's .fbin family."""

import os
from typing import Any

import numpy as np

from bitkin.io.rows import Options, Rows

TYPES: dict[str | None, np.dtype[Any]] = {
    **dict.fromkeys(["fvecs", "fbin"], np.dtype("<f4")),
    **dict.fromkeys(["ivecs", "ibin"], np.dtype("<i4")),
    **dict.fromkeys(["bvecs", "u8bin"], np.dtype("u1")),
    "i8bin": np.dtype("i1"),
}
CHECKED_ROWS = 1 << 20


def read_vecs(path: str, options: Options) -> Rows:
    """Read a TEXMEX file, in which each row is preceded by its length."""
    dtype, raw = TYPES[options.format], np.memmap(path, np.uint8, "r")
    dim = int.from_bytes(raw[:4].tobytes(), "little")
    row_bytes = 4 + dim * dtype.itemsize
    if dim == 0 or len(raw) % row_bytes:
        raise ValueError(
            f"its first row has {dim:,} values, but its {len(raw):,} bytes are not a whole number "
            f"of such rows: the file is cut short, ragged, or not {options.format}"
        )
    rows = raw.reshape(-1, row_bytes)
    lengths = rows[:, :4].view("<u4")[:, 0]
    for first in range(0, len(rows), CHECKED_ROWS):
        if (wrong := lengths[first : first + CHECKED_ROWS] != dim).any():
            row = first + int(wrong.argmax())
            raise ValueError(f"row {row} has {lengths[row]} values, but row 0 has {dim}")
    return Rows(rows[:, 4:].view(dtype), metric="l2")


def read_bin(path: str, options: Options) -> Rows:
    """Read a DiskANN file, which starts with the number of rows and their length."""
    dtype, raw = TYPES[options.format], np.memmap(path, np.uint8, "r")
    n_rows, dim = _shape(path)
    if dim == 0 or len(raw) != 8 + n_rows * dim * dtype.itemsize:
        raise ValueError(
            f"its header promises {n_rows:,} rows of {dim:,} values, but it has {len(raw):,} "
            f"bytes: the file is cut short, or not {options.format}"
        )
    # Float files exist for several metrics. Bytes get L2, so that they are not taken for codes.
    metric = "l2" if dtype.itemsize == 1 else None
    return Rows(raw[8:].view(dtype).reshape(n_rows, dim), metric=metric)


def _shape(path: str) -> tuple[int, int]:
    with open(path, "rb") as file:
        return int.from_bytes(file.read(4), "little"), int.from_bytes(file.read(4), "little")


def is_ground_truth(path: str) -> bool:
    n_queries, k = _shape(path)
    return os.path.getsize(path) == 8 + 8 * n_queries * k > 8


def read_ground_truth(path: str, options: Options) -> Rows:
    """Read big-ann's ground truth: the number of queries and k, all ids, then all distances."""
    if not is_ground_truth(path):
        raise ValueError("its size does not fit its header: it is cut short, or not ground truth")
    ids, distances = np.memmap(path, "<i4", "r", 8, (2, *_shape(path)))
    return Rows(ids, distances=distances.view("<f4"))
