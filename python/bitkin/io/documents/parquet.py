"""A Parquet file, or a folder of its parts."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import pyarrow as pa
from pyarrow import parquet

from bitkin._utils.matrices import Array
from bitkin.io.documents.source import BATCH_BYTES, BATCH_ROWS, Batch, Source, changed_error


class Parquet(Source):
    def __init__(self, path: str, parts: list[str]) -> None:
        super().__init__(path)
        self._parts, self._schema = parts, parquet.read_schema(parts[0])
        self.headings = self._schema.names

    def _record_batches(self, columns: list[str] | None) -> Iterator[Any]:
        for part in self._parts:
            with parquet.ParquetFile(part, buffer_size=1 << 20, pre_buffer=False) as file:
                if missing := set(columns or self.headings) - set(file.schema_arrow.names):
                    raise ValueError(f"{part} lacks the column {min(missing)!r} of the first part")
                for number in range(file.num_row_groups):
                    group = file.metadata.row_group(number)
                    n_rows = BATCH_BYTES * group.num_rows // max(1, group.total_byte_size)
                    # A dictionary can make a group far smaller than its rows.
                    yield from file.iter_batches(
                        min(max(1, n_rows), BATCH_ROWS // 8), [number], columns
                    )

    def batches(self, columns: list[str]) -> Iterator[Batch]:
        kind = self._schema.field(columns[0]).type
        kind = kind.value_type if pa.types.is_dictionary(kind) else kind
        if kind not in (
            pa.string(),
            pa.large_string(),
            pa.string_view(),
            pa.binary(),
            pa.large_binary(),
        ):
            raise ValueError(f"the column {columns[0]!r} holds {kind}, which is not text")
        for batch in self._record_batches(list(dict.fromkeys(columns))):
            yield Batch(partial(_as_strings, batch, columns), batch.nbytes)

    def copy(self, is_kept: Array, target: str) -> None:
        first = 0
        with open(target, "xb") as file, parquet.ParquetWriter(file, self._schema) as writer:
            for batch in self._record_batches(None):
                if len(own := is_kept[first : first + len(batch)]) < len(batch):
                    raise changed_error()
                writer.write_batch(batch.filter(pa.array(own)))
                first += len(batch)
        if first != len(is_kept):
            raise changed_error()


def _as_strings(batch: Any, columns: list[str]) -> list[Any]:
    try:
        return [batch[name].cast(pa.large_string()) for name in columns]
    except pa.ArrowException as error:
        raise ValueError(f"one of the columns {columns} cannot be read as text: {error}") from None
