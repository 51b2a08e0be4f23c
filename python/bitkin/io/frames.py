"""Tables whose columns have types: Parquet files and folders, and Arrow's own files."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from bitkin.io import columns
from bitkin.io.roles import SAMPLE_ROWS, Field, Roles, Type, choose_roles, type_of
from bitkin.io.rows import Options, Rows

BATCH_ROWS = 20_000  # not a power of two, whose stride makes columns slow to turn into rows


@contextmanager
def _damage_as_value_error(format: str) -> Iterator[None]:
    try:
        yield
    except (OSError, pa.ArrowException) as error:
        raise ValueError(f"it is damaged, cut short, or not {format}: {error}") from None


def read_parquet(path: str, options: Options) -> Rows:
    from pyarrow import parquet

    def batches_of(part: Path, names: list[str] | None, n_rows: int) -> Iterator[Any]:
        with parquet.ParquetFile(part, memory_map=True, pre_buffer=False) as file:
            yield from file.iter_batches(n_rows, columns=names)

    def batches(fields: list[Field]) -> Iterator[Any]:
        names = [field.heading for field in fields]
        for part in parts:
            if name := next((n for n in names if types[part].get(n) != types[parts[0]][n]), None):
                raise ValueError(f"{part.name} and {parts[0].name} differ in column {name!r}")
            yield from (batch.select(names) for batch in batches_of(part, names, BATCH_ROWS))

    with _damage_as_value_error("Parquet"):
        counts = {part: parquet.read_metadata(part).num_rows for part in _parts(path)}
        if not (parts := [part for part, count in counts.items() if count]):
            raise ValueError("it has no rows")
        types = {part: {f.name: f.type for f in parquet.read_schema(part)} for part in parts}
        roles = roles_of(next(batches_of(parts[0], None, SAMPLE_ROWS)), options)
        return columns.rows_of(columns.Source(sum(counts.values()), batches), roles, options)


def _parts(path: str) -> list[Path]:
    """A folder's Parquet files, with part-2 before part-10."""
    if not os.path.isdir(path):
        return [Path(path)]
    found = [
        part
        for part in Path(path).rglob("*")
        if part.suffix.lower() in (".parquet", ".parq", ".pq")
        and part.is_file()
        and not any(name[0] in "._" for name in part.relative_to(path).parts)
    ]
    if not found:
        raise ValueError("it is a folder with no .parquet files in it; name the files to read")
    if any(Path(path, name).exists() for name in ("_delta_log", "metadata/version-hint.text")):
        raise ValueError("it is a Delta or Iceberg table, whose files hold deleted rows too")
    return sorted(found, key=lambda part: re.sub(r"\d+", lambda n: n[0].zfill(20), str(part)))


def read_arrow(path: str, options: Options) -> Rows:
    with _damage_as_value_error("Arrow"), pa.memory_map(path) as file:
        is_stream = file.read_at(6, 0) != b"ARROW1"
        table = (pa.ipc.open_stream if is_stream else pa.ipc.open_file)(file).read_all()
        return rows_of_table(table, options)


def rows_of_table(table: Any, options: Options, roles: Roles | None = None) -> Rows:
    def batches(fields: list[Field]) -> Any:
        chosen = table.select([field.heading for field in fields])
        chosen.validate(full=True)  # Arrow does not check the offsets in its files
        return chosen.to_batches(BATCH_ROWS)

    if not table.num_rows:
        raise ValueError("it has no rows")
    if roles is None:
        (sample := table.slice(0, SAMPLE_ROWS)).validate(full=True)
        roles = roles_of(sample.combine_chunks().to_batches()[0], options)
    return columns.rows_of(columns.Source(table.num_rows, batches), roles, options)


def roles_of(sample: Any, options: Options) -> Roles:
    """Choose the columns' roles from a batch of the first rows."""
    types = (_type_of(columns.plain(array)) for array in sample.columns)
    fields = map(Field, range(sample.num_columns), sample.schema.names, types, strict=True)
    roles = choose_roles(list(fields), options)
    for field in roles.data + roles.others:
        if len(sample.schema.get_all_field_indices(field.heading)) > 1:
            raise ValueError(f"several columns are headed {field.heading!r}")
    return roles


def _type_of(array: Any) -> Type:
    values = array.type
    while columns.is_list(values):
        values = values.value_type
    if columns.is_list(array.type):
        whole = columns.is_numeric(values) and not pa.types.is_floating(values)
        return "whole list" if whole else "list" if columns.is_numeric(values) else "other"
    if array.null_count == len(array):
        return "missing"
    if columns.is_bytes(values):
        return "bytes"
    if pa.types.is_floating(values) or pa.types.is_decimal(values):
        numbers = array.cast(pa.float64()).to_numpy(zero_copy_only=False)
        return "missing" if np.isnan(numbers).all() else "fraction"
    if pa.types.is_boolean(values):
        return "whole"
    if columns.is_text(values) or pa.types.is_integer(values):
        texts = array.cast(pa.large_string()).cast(pa.large_binary()).drop_null().to_pylist()
        return type_of([text.decode(errors="replace").strip() for text in texts])
    return "other"
