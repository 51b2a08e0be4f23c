"""Files of named arrays: NumPy's and HDF5."""

import math
import os
import tokenize
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.lib.npyio import NpzFile

from bitkin.extras import require
from bitkin.io.rows import Options, Rows
from bitkin.matrices import Array

DATA_KEYS = ("train", "base", "X", "data", "vectors", "embeddings", "codes")
HDF5_METRICS = {"euclidean": "l2", "angular": "cosine", "dot": "ip", "hamming": "hamming"}


@contextmanager
def _damage_as_value_error() -> Iterator[None]:
    try:
        yield
    except (
        zipfile.BadZipFile,
        tokenize.TokenError,
        SyntaxError,
        OSError,
        KeyError,
        TypeError,
        OverflowError,
        RuntimeError,
    ) as error:
        raise ValueError(f"the file is damaged or cut short: {error}") from None


def _numbers(array: Array) -> Array:
    if array.dtype.kind not in "fiub" or array.ndim == 0:
        raise ValueError(f"it holds {array.dtype} of shape {array.shape}, not rows of numbers")
    return array


def read_npy(path: str, options: Options) -> Rows:
    with _damage_as_value_error(), open(path, "rb") as file:
        npy = np.lib.format
        version = npy.read_magic(file)
        read_header = npy.read_array_header_1_0 if version == (1, 0) else npy.read_array_header_2_0
        shape, fortran_order, dtype = read_header(file)
        if dtype.hasobject:
            raise ValueError("it holds pickled Python objects; save a plain array of numbers")
        _check_size(os.path.getsize(path) - file.tell(), shape, dtype)
        order: Any = "F" if fortran_order else "C"
        return Rows(_numbers(np.memmap(file, dtype, "r", file.tell(), shape, order)))


def _check_size(n_bytes: int, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
    if n_bytes != (expected := math.prod(shape) * dtype.itemsize):
        cause = "is cut short" if n_bytes < expected else "holds more than that one array"
        raise ValueError(
            f"its header promises {dtype} of shape {shape}, but {n_bytes:,} bytes follow where "
            f"that takes {expected:,}: the file {cause}"
        )


def _data_key(keys: list[str], wanted: str | None) -> str:
    if wanted is None:
        others = [key for key in keys if key not in ("names", "ids", "labels", "y")]
        known = others if len(others) == 1 else [key for key in DATA_KEYS if key in keys]
        if len(known) == 1:
            return known[0]
    elif wanted in keys:
        return wanted
    raise ValueError(f"its arrays are {', '.join(keys) or 'none'}; choose one with key=NAME")


def _with_companions(data: Any, arrays: Mapping[str, Any], first: bool) -> Rows:
    """Names, ids and labels belong to a file's main array, and never to its queries."""

    def column(*keys: str) -> Any:
        found = (np.asarray(arrays[key]) for key in keys if first and key in arrays)
        return next((array for array in found if array.shape[:1] == data.shape[:1]), None)

    rows, names, ids = Rows(data, labels=column("labels", "y")), column("names"), column("ids")
    if ids is not None and ids.dtype.kind in "iu" and ids.ndim == 1:
        rows.ids = ids
    names = ids if names is None else names
    if names is not None:
        rows.read_names = lambda: [
            name.decode() if isinstance(name, bytes) else str(name) for name in names.tolist()
        ]
    return rows


def read_npz(path: str, options: Options) -> Rows:
    with _damage_as_value_error(), open(path, "rb") as file, NpzFile(file) as arrays:
        if "manifest.json" in arrays:
            raise ValueError("it is a saved index, which bitkin.load opens")
        if "xl/workbook.xml" in arrays:
            raise ValueError("it is an Excel workbook; save the sheet as CSV")
        if options.key is None and {"data", "shape"} <= set(arrays):
            from scipy import sparse

            if "format" in arrays:
                matrix = sparse.load_npz(path)
            else:
                parts = arrays["data"], arrays["indices"], arrays["indptr"]
                matrix = sparse.csr_matrix(parts, tuple(arrays["shape"]))
            if hasattr(matrix, "check_format"):
                matrix.check_format(full_check=True)
            return _with_companions(matrix.tocsr(), arrays, first=True)
        key = _data_key(list(arrays), options.key)
        data = _numbers(np.asarray(arrays[key]))
        return _with_companions(data, arrays, options.key is None or key in DATA_KEYS)


def read_hdf5(path: str, options: Options) -> Rows:
    h5py = require("h5py", "io", "reading HDF5")
    with _damage_as_value_error(), h5py.File(path, "r") as file:
        arrays: dict[str, Any] = {}
        file.visititems(lambda k, v: arrays.update({k: v}) if isinstance(v, h5py.Dataset) else None)
        key = _data_key(list(arrays), options.key)
        dataset = _numbers(arrays[key])
        start = arrays[key].id.get_offset()  # None unless it lies in one uncompressed run
        data = (
            dataset[:]
            if start is None
            else np.memmap(path, dataset.dtype, "r", start, dataset.shape)
        )
        rows = _with_companions(data, arrays, options.key is None or key in DATA_KEYS)
        distance = file.attrs.get("distance", "")
        rows.metric = HDF5_METRICS.get(
            distance.decode() if isinstance(distance, bytes) else distance
        )
        return rows
