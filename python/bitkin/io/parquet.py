"""Parquet tables, whose columns take their roles as a CSV file's do."""

from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from bitkin.io import arrow, cells
from bitkin.io.roles import Roles, Sample, choose_roles
from bitkin.io.rows import Options, Rows
from bitkin.matrices import BLOCK_VALUES, Array

SAMPLE_ROWS = 32


def read_parquet(path: str, options: Options) -> Rows:
    try:
        with parquet.ParquetFile(path, memory_map=True, pre_buffer=False) as file:
            return _read(file, options)
    except (OSError, pa.ArrowException) as error:
        raise ValueError(f"it is damaged, cut short, or not Parquet: {error}") from None


def _read(file: Any, options: Options) -> Rows:
    header = file.schema_arrow.names
    first = next(file.iter_batches(SAMPLE_ROWS), None)
    if first is None:
        raise ValueError("it has no rows")
    columns = [[_as_cell(value) for value in column.to_pylist()] for column in first.columns]
    roles = choose_roles(Sample(header, columns, "in its first rows"), options)
    wanted = {
        roles.names,
        roles.ids,
        roles.labels,
        roles.data[0] if roles.kind == "hashes" else None,
    }
    table = file.read([header[j] for j in wanted if j is not None])

    def column(j: int) -> Any:
        values = table[header[j]]
        return (
            values.cast(values.type.value_type) if pa.types.is_dictionary(values.type) else values
        )

    if roles.kind == "hashes":
        codes, n_bits, _ = arrow.hashes_of(column(roles.data[0]), options.n_bits, _place)
        rows = Rows(codes, n_bits=n_bits)
    else:
        rows = Rows(_vectors(file, roles, first))
        if roles.kind == "numbers":
            rows.conventions["columns"] = [header[j] for j in roles.data]
    return arrow.with_other_columns(rows, roles, column, trim=False)


def _place(row: int) -> str:
    return f"row {row}"


def _as_cell(value: Any) -> str:
    """Enough of a value for its column's role to be told."""
    if isinstance(value, list):
        return "[0]" if all(isinstance(item, int | float | None) for item in value[:1]) else "list"
    if isinstance(value, bytes):
        return f"0x{value.hex()}"
    if isinstance(value, bool):
        return str(int(value))
    return "" if value is None else str(value)


def _vectors(file: Any, roles: Roles, first: Any) -> Array:
    """Read a batch at a time, so that the rows are held only once."""
    names = [file.schema_arrow.names[j] for j in roles.data]
    dim, dtype = len(names), np.dtype(np.float32)
    if roles.kind == "lists":
        example = arrow.lists_of(pa.chunked_array([first[names[0]]]), _place)
        dim, dtype = example.shape[1], example.dtype
    vectors, at = np.empty((file.metadata.num_rows, dim), dtype), 0
    for batch in file.iter_batches(max(1, BLOCK_VALUES // dim), columns=names):
        out = vectors[at : at + len(batch)]
        if roles.kind == "lists":
            values = arrow.lists_of(pa.chunked_array(batch.columns), _place, at, dim)
            if (row := arrow.first_bad_row(values)) is None:
                out[:] = values
        else:
            arrow.write_numbers(_as_floats(batch.select(names), at), out)
            row = arrow.first_bad_row(out)
        if row is not None:
            raise ValueError(f"row {at + row} has a value that is missing or not finite")
        at += len(batch)
    if at != len(vectors):
        raise ValueError(f"it promises {len(vectors):,} rows, but holds {at:,}")
    return vectors


def _as_floats(batch: Any, first_row: int) -> Any:
    for name, column in zip(batch.schema.names, batch.columns, strict=True):
        if pa.types.is_string(column.type) or pa.types.is_large_string(column.type):
            for row, cell in enumerate(column.to_pylist(), first_row):
                if not cells.is_number(cell or ""):
                    raise ValueError(f"row {row}, column {name!r} has {cell!r}, not a number")
    return batch.cast(pa.schema([(name, pa.float32()) for name in batch.schema.names]), safe=False)
