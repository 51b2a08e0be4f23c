"""Users' rows, dense or sparse, as the float32 matrices that the core reads."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

from bitkin import _core
from bitkin._utils.memory import pageable


class SparseMatrix(Protocol):
    """Any of SciPy's, without importing it."""

    def tocsr(self) -> Any: ...


type Array = NDArray[Any]
# An array, a list or column of rows, a DataFrame, a tensor or a sparse matrix.
type MatrixLike = ArrayLike | Sequence[Any] | SparseMatrix

MAX_FEATURES = 2**31 - 1
BLOCK_VALUES = 1 << 22  # converted at a time, so that a memmap is never copied whole


def aligned(value: Any) -> Any:
    """An array, or dicts and sequences of them, as the core can read it. Dask and other users of
    pickle's protocol 5 hand over arrays that start at any byte."""
    if isinstance(value, np.ndarray):
        return value if value.flags.aligned else value.copy("K")
    if isinstance(value, dict):
        return {key: aligned(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return getattr(value, "_make", type(value))(map(aligned, value))
    return value


class Csr(NamedTuple):
    """Sparse rows with sorted, distinct columns. Using them does not import SciPy."""

    values: Array
    columns: Array
    starts: Array
    shape: tuple[int, int]

    @classmethod
    def from_scipy(cls, matrix: Any) -> Csr:
        csr = matrix.tocsr()
        if not csr.has_canonical_format:
            csr = csr.copy()
            csr.sum_duplicates()
        values = np.ascontiguousarray(csr.data[: csr.nnz])
        columns = np.ascontiguousarray(csr.indices[: csr.nnz], np.int32)
        starts = np.ascontiguousarray(csr.indptr, np.int64)
        return cls(values, aligned(columns), aligned(starts), csr.shape)

    def to_dense(self) -> Array:
        dense = np.zeros(self.shape, self.values.dtype)
        dense[np.arange(self.shape[0]).repeat(np.diff(self.starts)), self.columns] = self.values
        return dense

    def to_scipy(self) -> Any:
        from scipy.sparse import csr_matrix

        return csr_matrix((self.values, self.columns, self.starts), shape=self.shape)


type Matrix = Array | Csr


def is_sparse(X: MatrixLike) -> bool:
    """Whether X is SciPy's, without importing SciPy."""
    return hasattr(X, "tocsr")


def as_array(X: Any) -> Array:
    """X as NumPy holds it, with a column of vectors as its rows and bfloat16 as float32."""
    if hasattr(X, "detach") and str(X.dtype) == "torch.bfloat16":
        X = X.detach().float()
    array: Array = np.asanyarray(X)
    if array.dtype == object and array.shape[1:] in ((), (1,)):
        column = array.reshape(-1)
        if any(isinstance(item, np.ndarray | list | tuple) for item in column):
            array = _stacked(column)
    if array.dtype.kind == "V" and array.dtype.name == "bfloat16":
        return array.astype(np.float32)
    return array


def _stacked(column: Array) -> Array:
    lengths = [len(item) if hasattr(item, "__len__") else 0 for item in column]
    usual = np.bincount(lengths)[1:].argmax() + 1 if any(lengths) else 0
    if len(wrong := np.flatnonzero(np.not_equal(lengths, usual))):
        row = wrong[0]
        raise ValueError(f"row {row} has {lengths[row]} values where the other rows have {usual}")
    return np.array(column.tolist())


def _as_numbers(X: Any, name: str) -> Any:
    """An array, or X itself if it is sparse."""
    if (type(X) is np.ndarray and X.dtype.kind in "fiub") or isinstance(X, Csr) or is_sparse(X):
        return X
    if isinstance(X, np.ma.MaskedArray) and np.ma.is_masked(X):
        raise ValueError(f"{name} has masked values; fill them or drop their rows")
    try:
        array = np.asarray(as_array(X))
        return array.astype(np.float64) if array.dtype == object else array
    except (TypeError, ValueError) as error:
        raise type(error)(f"{name} must be rows of numbers, all one length: {error}") from None


def as_batch(X: MatrixLike, n_features: int, name: str = "X") -> tuple[Matrix, bool]:
    """Like `as_matrix`, and whether X was one 1-D row. `[]` is no rows of `n_features`."""
    rows = _as_numbers(X, name)
    if isinstance(rows, np.ndarray) and rows.shape in ((0,), (0, 0), (0, 1)):
        return np.empty((0, max(n_features, 1)), np.float32), False
    is_single = len(rows.shape) == 1
    return as_matrix(rows.reshape(1, -1) if is_single else rows, name), is_single


def as_matrix(X: MatrixLike, name: str = "X") -> Matrix:
    """X as real 2-D rows. Arrays of NumPy's own types are neither copied nor read."""
    if isinstance(rows := _as_numbers(X, name), Csr):
        return rows
    if rows.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {name} is {rows.dtype}")
    if rows.dtype.kind not in "fiub":
        raise TypeError(f"{name} must hold numbers, not {rows.dtype}")
    if len(shape := rows.shape) != 2:
        raise ValueError(
            f"{name} must be 2-D (rows, features), not of shape {shape}. "
            f"Reshape your data: one row is {name}.reshape(1, -1)"
        )
    if shape[1] == 0:
        raise ValueError(
            f"{name} has 0 feature(s) (shape={shape}) while a minimum of 1 is required."
        )
    if shape[1] > MAX_FEATURES:
        raise ValueError(f"{name} has {shape[1]} features; the limit is {MAX_FEATURES}")
    return rows if isinstance(rows, np.ndarray) else Csr.from_scipy(rows)


def check_features(X: Matrix, n_features: int, owner: str, name: str = "X") -> None:
    if X.shape[1] != n_features:
        raise ValueError(
            f"{name} has {X.shape[1]} features, but {owner} is expecting {n_features} features "
            "as input"
        )


def ragged_positions(starts: Array, rows: Array) -> tuple[Array, Array]:
    """Where the items of some variable-length rows are, and those rows' own starts."""
    first = starts[rows]
    lengths = starts[rows + 1] - first
    new_starts = np.concatenate([[0], np.cumsum(lengths)])
    return np.repeat(first - new_starts[:-1], lengths) + np.arange(new_starts[-1]), new_starts


def take_rows(X: Matrix, rows: Array | slice) -> Matrix:
    if not isinstance(X, Csr):
        return X[rows]
    at: Array | slice
    if isinstance(rows, slice):
        first, last, _ = rows.indices(X.shape[0])
        at, starts = slice(X.starts[first], X.starts[last]), X.starts[first : last + 1]
        starts = starts - starts[0]
    else:
        at, starts = ragged_positions(X.starts, rows)
    return Csr(X.values[at], X.columns[at], starts, (len(starts) - 1, X.shape[1]))


def as_sets(X: Matrix, name: str = "X") -> Csr:
    """Checked rows, with a one for each value that is not zero."""
    from scipy.sparse import csr_matrix

    check_values(X, name)
    return Csr.from_scipy(csr_matrix(to_library(X) != 0, dtype=np.float32))


def to_float32(X: Matrix) -> Matrix:
    """X in the core's type and order, copied only if it must be. Values are not checked."""
    if isinstance(X, Csr):
        return Csr(np.asarray(to_float32(X.values)), *X[1:])
    if X.dtype == np.float32 and X.flags.c_contiguous and X.flags.aligned:
        return X
    with np.errstate(over="ignore"):  # what overflows is refused as infinite
        return np.array(X, np.float32, order="C")


def to_library(X: Matrix) -> Any:
    """X as NumPy and SciPy know it."""
    return X.to_scipy() if isinstance(X, Csr) else X


def unit_rows(rows: Matrix) -> Matrix:
    """Float32 rows scaled to length 1; a zero row stays zero."""
    factors = _core.inverse_norms(rows)
    if isinstance(rows, Csr):
        return rows._replace(values=rows.values * np.repeat(factors, np.diff(rows.starts)))
    return np.asarray(np.multiply(rows, factors[:, None], out=pageable(rows.shape, np.float32)))


def dense_sample(X: Matrix, max_rows: int, rng: np.random.Generator) -> Array:
    """Up to `max_rows` random rows, in order, as dense float32."""
    if X.shape[0] > max_rows:
        X = take_rows(X, np.sort(rng.choice(X.shape[0], max_rows, replace=False)))
    X = to_float32(X)
    return X.to_dense() if isinstance(X, Csr) else X


def row_blocks(X: Matrix, max_rows: int = 1 << 18, dense: bool = False) -> list[slice]:
    """Slices of bounded size; with `dense`, bounded even once sparse rows are filled in."""
    n_rows, row_values = X.shape
    if isinstance(X, Csr) and not dense:
        row_values = len(X.values) // max(n_rows, 1) + 1
    step = min(max_rows, BLOCK_VALUES // row_values) or 1
    if 0 < n_rows <= step:
        return [slice(0, n_rows)]
    return [slice(first, min(first + step, n_rows)) for first in range(0, n_rows, step)]


def by_blocks(
    shape: tuple[int, ...], dtype: Any, read: Callable[[slice], Any], sources: Sequence[Array] = ()
) -> Array:
    """A matrix that may be larger than memory, from a function that gives a block of its rows."""
    out = pageable(shape, dtype, sources)
    for block in row_blocks(out, 4096):
        out[block] = read(block)
    return out


def first_beyond(X: Matrix, limit: float) -> tuple[int, float] | None:
    """The row and value of the first entry that is NaN or larger in magnitude than `limit`."""
    for block in row_blocks(X):
        part = take_rows(X, block)
        values = part.values if isinstance(part, Csr) else part.reshape(-1)
        bad = np.flatnonzero(~(np.abs(values.astype(np.float64)) <= limit))
        if len(bad):
            if isinstance(part, Csr):
                row = np.searchsorted(part.starts, bad[0], "right") - 1
            else:
                row = bad[0] // X.shape[1]
            return block.start + int(row), float(values[bad[0]])
    return None


def bad_value_error(X: Matrix, name: str = "X") -> ValueError:
    """The error for rows that the core refused, naming the first of them."""
    row, value = first_beyond(X, _core.MAX_MAGNITUDE) or (0, np.nan)
    if np.isfinite(value):
        return ValueError(
            f"{name} has {value:g} in row {row}, beyond the limit of {_core.MAX_MAGNITUDE:.0e}; "
            "scale the data down"
        )
    kind = "NaN" if np.isnan(value) else "infinity"
    return ValueError(f"{name} has {kind} in row {row}; drop that row or fill in the value")


def checked_blocks(X: Matrix, name: str = "X") -> Iterator[tuple[slice, Matrix]]:
    """X in float32 blocks whose values are known to be usable."""
    for block in row_blocks(X):
        rows = to_float32(take_rows(X, block))
        try:
            _core.check_values(rows)
        except _core.BadValue:
            raise bad_value_error(X, name) from None
        yield block, rows


def check_values(X: Matrix, name: str = "X") -> None:
    for _ in checked_blocks(X, name):
        pass
