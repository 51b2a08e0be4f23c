"""The rows that rescoring reads, as float32, float16 or 8 bits a value; dense or CSR."""

from typing import Any

import numpy as np

from bitkin import _core
from bitkin._utils.matrices import (
    Array,
    Csr,
    Matrix,
    first_beyond,
    row_blocks,
    take_rows,
    to_float32,
    unit_rows,
)
from bitkin._utils.memory import empty, pageable
from bitkin._utils.metrics import L2
from bitkin._utils.progress import with_progress
from bitkin.storage.columns import Columns
from bitkin.storage.layout import Layout

STORES = {"float32": np.float32, "float16": np.float16, "int8": np.uint8}
FLOAT16_MAX = 65504.0


def check_fits(X: Matrix) -> None:
    """For the float16 store."""
    if found := first_beyond(X, FLOAT16_MAX):
        raise ValueError(
            f"X has {found[1]:g} in row {found[0]}, which overflows float16; "
            "use store='float32' or 'int8'"
        )


def stored_columns(store: str, sparse: bool, unit: bool) -> set[str]:
    """The names of those that `store_rows` makes."""
    names = {"entries", "entry_columns", "entry_starts"} if sparse else {"vectors"}
    return names | ({"scales", "offsets"} if store == "int8" else {"scales"} if unit else set())


def store_rows(X: Matrix, store: str, layout: Layout) -> Columns:
    """New columns for checked rows. A stored value is raw * scale + offset + the layout's centre.

    Under cosine the stored rows have length 1, and a zero row has a scale and offset of zero.
    """
    unit, centre = layout.metric.unit_rows, layout.centre
    n_rows = X.shape[0]
    if isinstance(X, Csr):
        raw = empty(X.values.shape, STORES[store])
        columns = {
            "entries": raw,
            "entry_columns": X.columns.copy(),
            "entry_starts": X.starts.copy(),
        }
    else:
        as_bytes = store != "int8" and centre is None and _all_bytes(X)
        raw = pageable(X.shape, np.uint8 if as_bytes else STORES[store], [X])
        columns = {"vectors": raw}
    if unit or store == "int8":
        columns["scales"] = np.ones(n_rows, np.float32)
    if store == "int8":
        columns["offsets"] = np.ones(n_rows, np.float32)

    for block in with_progress(row_blocks(X), n_rows, "storing"):
        rows = to_float32(take_rows(X, block))
        if centre is not None:
            nonzero = _core.inverse_norms(rows) > 0
            rows = np.asarray(unit_rows(rows) if unit else rows) - centre
        at = slice(X.starts[block.start], X.starts[block.stop]) if isinstance(X, Csr) else block
        if store == "int8":
            raw[at], columns["scales"][block], columns["offsets"][block] = _quantize(rows)
        else:
            raw[at] = rows.values if isinstance(rows, Csr) else rows
        if unit:
            if centre is None:
                factors = _core.inverse_norms(
                    rows if store == "float32" else read_rows(columns, layout, block)
                )
            else:
                factors = nonzero
                np.maximum(columns["scales"][block], 1e-30, out=columns["scales"][block])
            for name in columns.keys() & {"scales", "offsets"}:
                columns[name][block] *= factors
    return columns


def _all_bytes(X: Array) -> bool:
    """Pixels and SIFT descriptors lose nothing as bytes, and rescoring then reads a quarter."""
    if X.dtype == np.uint8 or X.item(0) % 1:
        return bool(X.dtype == np.uint8)
    with np.errstate(invalid="ignore"):
        return all((X[block].astype(np.uint8) == X[block]).all() for block in row_blocks(X, 4096))


def _quantize(rows: Matrix) -> tuple[Array, Array, Array]:
    """256 even steps over each row's own range, so that no row is ever clipped."""
    values = rows.values if isinstance(rows, Csr) else rows

    def reduce(operation: np.ufunc, items: Array) -> Array:
        if not isinstance(rows, Csr):
            return np.asarray(operation.reduce(items, axis=1))
        result, filled = np.zeros(rows.shape[0], items.dtype), np.diff(rows.starts) > 0
        result[filled] = operation.reduceat(items, rows.starts[:-1][filled])
        return result

    def spread(per_row: Array) -> Array:
        return per_row.repeat(np.diff(rows.starts)) if isinstance(rows, Csr) else per_row[:, None]

    low = reduce(np.minimum, values)
    scale = (reduce(np.maximum, values) - low) / np.float32(255)
    # Bytes and counts, such as pixels and SIFT descriptors, are kept exactly.
    scale[(scale <= 1) & reduce(np.logical_and, values == np.rint(values))] = 1
    steps = (values - spread(low)) / spread(np.where(scale > 0, scale, np.float32(1)))
    return np.minimum(np.rint(steps, out=steps), 255, out=steps), scale, low


def raw_rows(columns: Columns, dim: int) -> Matrix:
    if "vectors" in columns:
        return columns["vectors"]
    starts = columns["entry_starts"]
    return Csr(columns["entries"], columns["entry_columns"], starts, (len(starts) - 1, dim))


def read_rows(columns: Columns, layout: Layout, block: slice = slice(None)) -> Matrix:
    """Stored rows as float32. The result may be a view of the store."""
    raw = take_rows(raw_rows(columns, layout.dim), block)
    part: dict[str, Any] = {k: columns[k][block] for k in columns.keys() & {"scales", "offsets"}}
    schema = _core.Schema(L2.native, 0, layout.dim)
    if not part:
        rows = to_float32(raw)
    elif isinstance(raw, Csr):
        part |= {"entries": raw.values, "entry_columns": raw.columns, "entry_starts": raw.starts}
        rows = raw._replace(values=_core.decode(schema, part, raw.shape[0]))
    else:
        rows = _core.decode(schema, part | {"vectors": raw}, len(raw)).reshape(raw.shape)
    if layout.centre is None:
        return rows
    nonzero = part["scales"][:, None] > 0 if layout.metric.unit_rows else True
    return np.asarray(np.asarray(rows) + layout.centre * nonzero)
