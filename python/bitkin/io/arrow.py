"""Arrow columns, from a text table or Parquet, as a file's rows.

Buffers are read directly where it matters, because Arrow's own conversions import pandas.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from bitkin import _core, hexadecimal
from bitkin.codes import as_codes
from bitkin.io import cells
from bitkin.io.roles import Roles
from bitkin.io.rows import Rows
from bitkin.io.text import shown
from bitkin.matrices import Array

Place: TypeAlias = Callable[[int], str]  # names a row in an error


def values_of(array: Any, dtype: Any) -> Array:
    """A primitive array's values. Its nulls hold anything."""
    size = np.dtype(dtype).itemsize
    return np.frombuffer(array.buffers()[1] or b"", dtype, len(array), array.offset * size)


def texts_of(column: Any) -> list[hexadecimal.Texts]:
    parts = []
    for chunk in column.chunks:
        large = pa.types.is_large_string(chunk.type) or pa.types.is_large_binary(chunk.type)
        _, offsets, characters = chunk.buffers()
        starts = np.frombuffer(offsets, np.int64 if large else np.int32)
        starts = starts[chunk.offset : chunk.offset + len(chunk) + 1].astype(np.int64)
        parts.append(hexadecimal.Texts(np.frombuffer(characters or b"", np.uint8), starts))
    return parts


def strings_of(column: Any, trim: bool = False) -> list[str]:
    if not pa.types.is_string(column.type):
        column = column.cast(pa.large_string())
    strings: list[Any] = column.to_pylist()
    if column.null_count:
        strings = [string or "" for string in strings]
    if trim and any(map(_has_blank_ends, texts_of(column))):
        return [string.strip(" \t\r\n") for string in strings]
    return strings


def _has_blank_ends(texts: hexadecimal.Texts) -> bool:
    ends = np.concatenate([texts.starts[:-1], texts.starts[1:] - 1])
    return (
        len(texts.characters) > 0 and (texts.characters.take(ends, mode="clip") <= 32).any().item()
    )


def write_numbers(batch: Any, out: Array) -> None:
    """A batch of numeric columns as rows. A null becomes NaN."""
    out[:] = np.asarray(batch.to_tensor(null_to_nan=True, row_major=False))


def lists_of(column: Any, place: Place, first_row: int = 0, dim: int | None = None) -> Array:
    """A column with a whole vector in each cell, as a list or as its text."""
    import pyarrow.compute as pc

    if pa.types.is_string(column.type) or pa.types.is_large_string(column.type):
        closed = pc.match_substring_regex(column, r"[\])}]\s*$").fill_null(False).to_numpy()
        if not closed.all():
            raise ValueError(f"{place(first_row + int(closed.argmin()))} has no whole vector")
        bare = pc.replace_substring(pc.ascii_trim(column, "[](){} \t\r\n"), ",", " ")
        column = pc.ascii_split_whitespace(bare)
    lengths = pc.list_value_length(column).fill_null(0).to_numpy()
    dim = dim or int(np.median(lengths).round())
    if (wrong := lengths != dim).any() or dim == 0:
        row = int(wrong.argmax())
        raise ValueError(
            f"{place(first_row + row)} has {lengths[row]} values where the other rows have {dim}"
        )
    flat = pc.list_flatten(column)
    if not pa.types.is_primitive(flat.type):
        try:
            flat = flat.cast(pa.float32())
        except pa.ArrowInvalid:
            items = flat.to_pylist()
            at = next((at for at, item in enumerate(items) if not cells.is_number(item)), 0)
            raise ValueError(
                f"{place(first_row + at // dim)} has {shown(items[at])} in its vector, which is "
                "not a number"
            ) from None
    vectors: Array = flat.to_numpy().reshape(len(lengths), dim)
    return vectors


def first_bad_row(vectors: Array) -> int | None:
    if vectors.dtype.kind != "f" or vectors.size == 0:
        return None
    if vectors.dtype == np.float32 and vectors.flags.c_contiguous:
        try:
            _core.check_values(vectors)
            return None
        except _core.BadValue:
            pass
    finite = np.isfinite(vectors).all(axis=1)
    return None if finite.all() else int(finite.argmin())


def hashes_of(
    column: Any, n_bits: int | None, place: Place, only_hex: bool = False
) -> tuple[Array, int, Array | None]:
    """Codes, their bits, and if they were hex, the digits in each."""
    if pa.types.is_string(column.type) or pa.types.is_large_string(column.type):
        if only_hex or not _are_decimal(column, n_bits):
            codes, lengths = hexadecimal.decode(texts_of(column), n_bits, place)
            return codes, n_bits or 8 * codes.shape[1], lengths
        strings = strings_of(column, trim=True)
        for row, string in enumerate(strings):
            if not cells.is_integer(string) or not -(2**63) <= int(string[:22]) < 2**64:
                raise ValueError(f"{place(row)} has {shown(string)}, which is not a 64-bit hash")
        items: Any = list(map(int, strings))
    elif column.null_count:
        raise ValueError(f"{place(column.to_pylist().index(None))} has no hash")
    elif pa.types.is_integer(column.type):
        items = column.to_numpy().astype(np.uint64)
    else:
        items = column.to_pylist()
    codes = as_codes(items, n_bits=n_bits)
    return codes, n_bits or 8 * codes.shape[1], None


def _are_decimal(column: Any, n_bits: int | None) -> bool:
    """64-bit integers as a database writes them: signed, or too long to be 64 bits of hex."""
    first = strings_of(column.slice(0, 200), trim=True)
    if n_bits not in (None, 64) or not all(map(cells.is_integer, filter(None, first))):
        return False
    lengths = set(map(len, first))
    too_long = 16 < max(lengths) <= 20 and (n_bits or len(lengths) > 1 or max(lengths) % 2)
    return bool(too_long) or any(string.startswith("-") for string in first)


def with_other_columns(rows: Rows, roles: Roles, column: Callable[[int], Any], trim: bool) -> Rows:
    if roles.names is not None:
        names = column(roles.names)
        rows.read_names = lambda: strings_of(names, trim)
    if roles.ids is not None:
        rows.ids = _distinct_integers(column(roles.ids))
    if roles.labels is not None:
        labels = column(roles.labels)
        rows.labels = _integers(labels)
        if rows.labels is None:
            rows.labels = np.array(strings_of(labels, trim))
    return rows


def _integers(column: Any) -> Array | None:
    if column.null_count or len(column) == 0:
        return None
    try:
        if not pa.types.is_integer(column.type):
            import pyarrow.compute as pc

            column = pc.ascii_trim_whitespace(column.cast(pa.large_string()))
            if column[0].as_py().endswith(".0"):  # as pandas writes ids that were once floats
                column = pc.replace_substring_regex(column, r"^(-?\d{1,15})\.0$", r"\1")
            # 007 and 0x1F are names; as numbers they would lose their spelling.
            if not column.cast(pa.int64()).cast(column.type).equals(column):
                return None
        return np.concatenate([values_of(c, np.int64) for c in column.cast(pa.int64()).chunks])
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return None


def _distinct_integers(column: Any) -> Array | None:
    ids = _integers(column)
    return ids if ids is not None and np.diff(np.sort(ids)).all() else None
