"""Files of arrays: NumPy's, HDF5, safetensors and MATLAB's."""

import json
import math
import os
import tokenize
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.lib.npyio import NpzFile

from bitkin._utils.extras import require
from bitkin._utils.matrices import Array, as_array, is_sparse
from bitkin.io import cells
from bitkin.io.rows import Options, Rows, make_codes

DATA_KEYS = ("train", "base", "X", "data", "vectors", "embeddings", "codes")
COMPANIONS = ("names", "ids", "labels", "y")
# These are ann-benchmarks' and VIBE's names. Any other is passed on, for an index to refuse.
HDF5_METRICS = {
    "euclidean": "l2",
    "angular": "cosine",
    "normalized": "cosine",
    "dot": "ip",
    "jaccard": "tanimoto",
}
DAMAGE: tuple[type[Exception], ...] = (zipfile.BadZipFile, tokenize.TokenError, SyntaxError)
DAMAGE += (OSError, KeyError, TypeError, OverflowError, RuntimeError)
type Shapes = dict[str, tuple[int, ...]]  # () for whatever is not numbers
type Load = Callable[[str], Any]


@contextmanager
def _damage_as_value_error(*more: type[Exception]) -> Iterator[None]:
    try:
        yield
    except DAMAGE + more as error:
        raise ValueError(f"the file is damaged or cut short: {error}") from None


def _numbers(array: Any) -> Any:
    if array.dtype.kind not in "fiub" or array.ndim == 0:
        raise ValueError(f"it holds {array.dtype} of shape {array.shape}, not rows of numbers")
    return array


def _npy_header(file: Any) -> Any:
    npy = np.lib.format
    is_first = npy.read_magic(file) == (1, 0)
    return (npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0)(file)


def read_npy(path: str, options: Options) -> Rows:
    with _damage_as_value_error(), open(path, "rb") as file:
        shape, fortran_order, dtype = _npy_header(file)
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


def _data_key(shapes: Shapes, options: Options) -> str:
    """The array that `key` names; else the only one, or the one with a usual name, or the only
    matrix of numbers."""
    others = [key for key in shapes if key not in (*COMPANIONS, options.names, options.labels)]
    rules = [
        others,
        [key for key in others if key in DATA_KEYS or cells.heads_vectors(key)],
        [key for key in others if sum(length > 1 for length in shapes[key]) > 1],
    ]
    for found in rules if options.key is None else [[options.key]]:
        if len(found) == 1 and found[0] in shapes:
            return found[0]
    raise ValueError(f"its arrays are {', '.join(shapes) or 'none'}; choose one with key=NAME")


def _with_companions(data: Any, shapes: Shapes, load: Load, options: Options) -> Rows:
    """Attach names, ids and labels. By default they go with the main array, not its queries."""
    n_rows, is_main = _numbers(data).shape[0], options.key in (None, *DATA_KEYS)

    def column(given: Any, *usual: str) -> Any:
        if given is False:
            return None
        if given is not None and given not in shapes:
            raise ValueError(f"it has no array {given!r}; its arrays are {', '.join(shapes)}")
        for key in (
            [key for key in usual if is_main and key in shapes] if given is None else [given]
        ):
            array = np.asarray(load(key))
            array = array.reshape(-1) if array.shape in ((n_rows, 1), (1, n_rows)) else array
            if array.shape[:1] == (n_rows,):
                return array
            if given is not None:
                raise ValueError(
                    f"{key!r} has the shape {array.shape}, but there are {n_rows:,} rows"
                )
        return None

    rows, ids = Rows(data, labels=column(options.labels, "labels", "y")), column(None, "ids")
    if ids is not None and ids.dtype.kind in "iu" and ids.ndim == 1:
        rows.ids = ids
    if (names := column(options.names, "names", "ids")) is not None:
        rows.read_names = lambda: list(map(_text, names.tolist()))
    return rows


def _text(value: Any) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def read_npz(path: str, options: Options) -> Rows:
    def shape_of(member: str) -> tuple[int, ...]:
        with archive.open(member) as file:
            shape, _, dtype = _npy_header(file)
        return tuple(shape) if dtype.kind in "fiub" else ()

    def load(key: str) -> Any:
        try:
            return arrays[key]
        except ValueError as error:
            raise ValueError(f"its array {key!r} is pickled or damaged: {error}") from None

    with _damage_as_value_error(), open(path, "rb") as file, NpzFile(file) as arrays:
        archive: Any = arrays.zip
        members = archive.namelist()
        if "manifest.json" in members:
            raise ValueError("it is a saved index, which bitkin.load opens")
        shapes = {member[:-4]: shape_of(member) for member in members if member.endswith(".npy")}
        if not shapes:
            raise ValueError("it is a ZIP archive with no arrays in it; unpack it first")
        if options.key is not None or not {"data", "shape"} <= set(shapes):
            return _with_companions(load(_data_key(shapes, options)), shapes, load, options)
        from scipy import sparse

        if "format" in shapes:
            matrix = sparse.load_npz(path)
        else:
            parts = arrays["data"], arrays["indices"], arrays["indptr"]
            matrix = sparse.csr_matrix(parts, tuple(arrays["shape"]))
        return _with_companions(_checked_csr(matrix), shapes, load, options)


def _checked_csr(matrix: Any) -> Any:
    if hasattr(matrix, "check_format"):
        matrix.check_format(full_check=True)
    return matrix.tocsr()


def read_hdf5(path: str, options: Options) -> Rows:
    h5py = require("h5py", "io", "reading HDF5")

    def load(key: str) -> Any:
        dataset = datasets[key]
        if file.userblock_size and "MATLAB_class" in dataset.attrs:
            return dataset[()].T
        start = dataset.id.get_offset()  # None unless it lies in one uncompressed run
        if start is None or not shapes[key] or file.userblock_size:
            return np.asarray(dataset[()])
        return np.memmap(path, dataset.dtype, "r", start, dataset.shape)

    with _damage_as_value_error(), h5py.File(path, "r") as file:
        found: dict[str, Any] = {}
        file.visititems(found.__setitem__)
        datasets = {k: v for k, v in found.items() if isinstance(v, h5py.Dataset) and k[0] != "#"}
        if any("pandas_type" in group.attrs for group in found.values()):
            raise ValueError("it is a pandas HDF store; save the frame as Parquet")
        shapes = {k: v.shape or () if v.dtype.kind in "fiub" else () for k, v in datasets.items()}
        key = _data_key(shapes, options)
        data, dimension = load(key), int(file.attrs.get("dimension", 0))
        if f"size_{key}" in shapes and data.ndim == 1:
            data = _sets(data, load(f"size_{key}"), dimension)
        rows = _with_companions(data, shapes, load, options)
        if key.endswith(("neighbors", "distances")):
            return rows
        distance = _text(file.attrs.get("distance", "")).lower()
        rows.metric = HDF5_METRICS.get(distance, distance) or None
        if (
            rows.metric == "hamming"
            and data.dtype.kind in "iu"
            and dimension > data.shape[-1] * (data.ndim - 1)
        ):
            make_codes(rows, dimension)
        return rows


def _sets(members: Array, sizes: Array, dimension: int) -> Any:
    """Read ann-benchmarks' sets, which it stores end to end, with their sizes in another array."""
    from scipy import sparse

    if sizes.sum() != len(members) or members.dtype.kind not in "iu":
        raise ValueError(
            f"its sets should have {sizes.sum():,} whole numbers, not {len(members):,}"
        )
    parts = np.ones(len(members), bool), np.array(members), np.append(0, sizes.cumsum())
    width = max(dimension, int(members.max(initial=0)) + 1)
    return _checked_csr(sparse.csr_matrix(parts, (len(sizes), width)))


def read_safetensors(path: str, options: Options) -> Rows:
    safetensors = require("safetensors", "io", "reading safetensors")
    require("ml_dtypes", "io", "reading safetensors")  # it gives NumPy bfloat16

    def load(key: str) -> Array:
        if not shapes[key] or 0 in shapes[key]:
            return as_array(file.get_tensor(key))
        with open(path, "rb") as raw:  # the library has checked the offsets, but would copy
            header = json.loads(raw.read(int.from_bytes(raw.read(8), "little")))
            start, dtype = (
                raw.tell() + header[key]["data_offsets"][0],
                file.get_slice(key)[:1].dtype,
            )
            return as_array(np.memmap(raw, dtype, "r", start, shapes[key]))

    damage = _damage_as_value_error(safetensors.SafetensorError, AttributeError)
    with damage, safetensors.safe_open(path, "np") as file:
        keys = file.keys()
        shapes = {key: tuple(file.get_slice(key).get_shape()) for key in keys}
        return _with_companions(load(_data_key(shapes, options)), shapes, load, options)


def read_mat(path: str, options: Options) -> Rows:
    from scipy import io

    def load(key: str) -> Any:
        if kinds[key] in ("char", "cell"):
            texts = io.loadmat(file, variable_names=[key], squeeze_me=True)[key]
            return np.strings.rstrip(np.atleast_1d(texts).astype(str))
        array = io.loadmat(file, variable_names=[key], spmatrix=False)[key]
        if is_sparse(array):
            return _checked_csr(array)
        # MATLAB saves whole numbers in the smallest type that holds them.
        narrowed = kinds[key] in ("double", "single") and array.dtype.kind in "iu"
        return array.astype(kinds[key]) if narrowed else array

    with _damage_as_value_error(io.matlab.MatReadError, IndexError), open(path, "rb") as file:
        if io.matlab.matfile_version(file)[0] == 2:
            return read_hdf5(path, options)
        kinds, shapes = {}, {}
        for key, shape, kind in io.whosmat(file):
            kinds[key], shapes[key] = kind, () if kind in ("char", "cell", "struct") else shape
        return _with_companions(load(_data_key(shapes, options)), shapes, load, options)
