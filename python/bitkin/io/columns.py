"""Arrow columns, from a table of any format, as a file's rows.

Buffers are read directly where it matters, because Arrow's own conversions import pandas.
"""

import functools
import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from bitkin import _core
from bitkin._utils.matrices import Array
from bitkin.codes import hexadecimal
from bitkin.codes.convert import as_codes
from bitkin.io import cells
from bitkin.io.other_columns import OtherColumns
from bitkin.io.roles import Field, Roles, span
from bitkin.io.rows import Options, Rows
from bitkin.io.text import shown

MIN_DISTINCT_IDS = 20  # fewer values may well all differ by chance
type Place = Callable[[int], str]  # names a row in an error


class Source(NamedTuple):
    """A table. `batches` gives some of its columns a run of rows at a time, to save memory."""

    n_rows: int
    batches: Callable[[list[Field]], Iterable[Any]]
    place: Place = "row {}".format
    trim: Callable[[Any], Any] = lambda column: column  # applied to names, ids and labels

    def column(self, field: Field) -> Any:
        return pa.chunked_array([plain(batch.column(0)) for batch in self.batches([field])])


def rows_of(source: Source, roles: Roles, options: Options, only_hex: bool = False) -> Rows:
    if source.n_rows == 0:
        raise ValueError("it has no rows")
    if options.dtype and roles.kind != "hashes":
        raise ValueError(f"dtype= is for a column of bytes, unlike {roles.data[0]}")
    if options.decimal and roles.kind == "hashes":
        raise ValueError(f"decimal= is for numbers, unlike {roles.data[0]}")

    def place(row: int) -> str:
        return source.place(row) + (f", {roles.data[0]}" if len(roles.data) == 1 else "")

    if roles.kind == "hashes":
        rows = _hashes(source.column(roles.data[0]), options.n_bits, place, only_hex)
        if options.dtype:
            rows = Rows(rows.data.view(options.dtype))
    else:
        rows = Rows(_vectors(source, roles, place, options.decimal))
    if (row := _first_bad_row(rows.data)) is not None:
        raise ValueError(f"{place(row)} has a value that is missing or not finite")
    if roles.kind == "numbers" and any(field.heading for field in roles.data):
        rows.conventions["columns"] = [field.heading for field in roles.data]
    elif roles.kind == "numbers" and roles.may_hold_ids:
        _refuse_ids(rows.data, roles.data)

    others, trim = {field: source.column(field) for field in roles.others}, source.trim
    if named_by := roles.names:
        _as_text((names := others[named_by])[:1], named_by)  # raises now if the type is wrong
        rows.read_names = lambda: _strings(trim(_as_text(names, named_by)))
    if roles.ids:
        ids = _integers(trim(others[roles.ids]))
        rows.ids = ids if ids is not None and np.diff(np.sort(ids)).all() else None
    if roles.kept:
        rows.other_columns = OtherColumns({f.heading: _values(trim(others[f])) for f in roles.kept})
    if roles.labels:
        rows.labels = _integers(labels := trim(others[roles.labels]))
        if rows.labels is None:
            rows.labels = np.array(_strings(_as_text(labels, roles.labels)))
    return rows


def _refuse_ids(vectors: Array, fields: list[Field]) -> None:
    """Refuse a first or last column that has no heading and may hold ids or labels."""
    if len(fields) < 2:
        return
    has_fractions = any(field.type == "fraction" for field in fields)
    for at, option in (0, "names"), (-1, "labels"):
        values = vectors[:, at]
        if not values.any() or (values % 1).any():
            continue
        counts = len(values) > 2 and (np.diff(values) == 1).all()
        distinct = len(values) >= MIN_DISTINCT_IDS and np.diff(np.sort(values)).all()
        if has_fractions or (at == 0 and (counts or distinct)):
            raise ValueError(
                f"{fields[at]} holds whole numbers, which may be ids or labels. If so, pass "
                f"{option}={fields[at].key}; if they are coordinates, pass columns={span(fields)}"
            )


def is_text(type: Any) -> bool:
    return bool(pa.types.is_string(type) or pa.types.is_large_string(type))


def is_bytes(type: Any) -> bool:
    tests = pa.types.is_binary, pa.types.is_large_binary, pa.types.is_fixed_size_binary
    return any(test(type) for test in tests)


def is_list(type: Any) -> bool:
    tests = pa.types.is_list, pa.types.is_large_list, pa.types.is_fixed_size_list
    return any(test(type) for test in tests)


def plain(array: Any) -> Any:
    """Unwrap a column's values from any dictionary, view, extension type or struct."""
    if pa.types.is_struct(array.type):
        found = [j for j, field in enumerate(array.type) if cells.heads_vectors(field.name)]
        return plain(array.flatten()[found[0]]) if len(found) == 1 else array
    if isinstance(array, pa.ExtensionArray):
        return plain(array.storage)
    if pa.types.is_dictionary(array.type):
        return plain(array.dictionary).take(array.indices)
    if pa.types.is_string_view(array.type):
        return pa.array(array.to_pylist(), pa.large_string())
    if pa.types.is_binary_view(array.type):
        return pa.array(array.to_pylist(), pa.large_binary())
    return array


def trimmed(texts: Any) -> Any:
    import pyarrow.compute as pc

    return pc.ascii_trim_whitespace(texts)


def texts_of(column: Any) -> list[hexadecimal.Texts]:
    parts = []
    for chunk in column.chunks:
        _, offsets, characters = chunk.buffers()
        starts = np.frombuffer(offsets, np.int32 if pa.types.is_string(chunk.type) else np.int64)
        starts = starts[chunk.offset : chunk.offset + len(chunk) + 1].astype(np.int64)
        parts.append(hexadecimal.Texts(np.frombuffer(characters or b"", np.uint8), starts))
    return parts


def _as_text(column: Any, field: Field) -> Any:
    """A column as strings. Bytes that are not UTF-8, such as UUIDs, become their hex."""
    try:
        return column if is_text(column.type) else column.cast(pa.large_string())
    except pa.ArrowInvalid, pa.ArrowNotImplementedError:
        if not is_bytes(column.type):
            raise ValueError(f"{field} holds {column.type}, not a name or class a row") from None
        return pa.array([(item or b"").hex() for item in column.to_pylist()], pa.large_string())


def _values(column: Any) -> list[Any]:
    """As a collection's fields can hold them."""
    if pa.types.is_timestamp(column.type):  # Python has no nanoseconds
        column = column.cast(pa.timestamp("us", column.type.tz), safe=False)
    values: list[Any] = column.to_pylist()
    if pa.types.is_time(column.type) or pa.types.is_duration(column.type):
        return [None if value is None else str(value) for value in values]
    return values


def _strings(column: Any) -> list[str]:
    strings: list[Any] = column.to_pylist()
    return [string or "" for string in strings] if column.null_count else strings


def _integers(column: Any) -> Array | None:
    if column.null_count:
        return None
    try:
        if not pa.types.is_integer(column.type):
            import pyarrow.compute as pc

            column = column.cast(pa.large_string())
            if column[0].as_py().endswith(".0"):  # as pandas writes ids that were once floats
                column = pc.replace_substring_regex(column, r"^(-?\d{1,15})\.0$", r"\1")
            # 007 and 0x1F are names; as numbers they would lose their spelling.
            if not column.cast(pa.int64()).cast(column.type).equals(column):
                return None
        chunks = column.cast(pa.int64()).chunks
    except pa.ArrowInvalid, pa.ArrowNotImplementedError:
        return None
    return np.concatenate([np.from_dlpack(chunk) for chunk in chunks])


def _vectors(source: Source, roles: Roles, place: Place, decimal: str | None) -> Array:
    vectors, at = None, 0
    for batch in filter(len, source.batches(roles.data)):
        if roles.kind == "lists":
            dim = None if vectors is None else vectors.shape[1]
            values = _lists(plain(batch.column(0)), place, at, dim, decimal)
        else:
            values = _numbers(batch, roles.data, source.place, at)
        if vectors is None:
            vectors = np.empty((source.n_rows, values.shape[1]), values.dtype)
        vectors[at : (at := at + len(values))] = values
    if vectors is None or at != source.n_rows:
        raise ValueError(f"it promises {source.n_rows:,} rows, but holds {at:,}")
    return vectors


def _floats(array: Any, place: Place) -> Any:
    """Numbers of any type, or their text, as float32."""
    try:
        return array.cast(pa.float32(), safe=False)
    except pa.ArrowInvalid, pa.ArrowNotImplementedError:
        items = array.to_pylist()
    wrong = (
        at for at, item in enumerate(items) if not cells.is_number(str(item).replace(",", "?"))
    )
    at = next(wrong, 0)
    raise ValueError(f"{place(at)} has {shown(str(items[at]))}, which is not a number")


def _numbers(batch: Any, fields: list[Field], place: Place, first_row: int) -> Array:
    """A batch's columns of numbers as one matrix, in which a null becomes NaN."""

    def floats(array: Any, field: Field) -> Any:
        return _floats(plain(array), lambda row: f"{place(first_row + row)}, {field}")

    if set(batch.schema.types) != {pa.float32()}:
        batch = pa.record_batch(
            list(map(floats, batch.columns, fields, strict=True)), batch.schema.names
        )
    return np.asarray(batch.to_tensor(null_to_nan=True, row_major=False))


def _lists(array: Any, place: Place, first_row: int, dim: int | None, decimal: str | None) -> Array:
    """A column with a whole vector in each cell, as a list or as its text."""
    import pyarrow.compute as pc

    def refuse(wrong: Any, fault: Callable[[int], str]) -> None:
        if wrong.any():
            raise ValueError(f"{place(first_row + (row := int(wrong.argmax())))} {fault(row)}")

    if is_text(array.type):
        array = _split(array, decimal)
    if not is_list(array.type):
        raise ValueError(f"{place(first_row)} holds {array.type}, not a vector")
    while True:
        lengths = pc.list_value_length(array).fill_null(0).to_numpy()
        refuse(lengths == 0, lambda _: "has no whole vector")
        array = plain(array.flatten())
        if not is_list(array.type):
            break
        refuse(lengths != 1, lambda _: "has several vectors; give each a row of its own")
    width = dim or math.ceil(np.median(lengths))
    refuse(lengths != width, lambda row: f"has {lengths[row]} values where others have {width}")
    if array.null_count or not is_numeric(array.type):
        array = trimmed(array) if is_text(array.type) else array
        array = _floats(array, lambda at: place(first_row + at // width))
    vectors: Array = array.to_numpy(zero_copy_only=False).reshape(len(lengths), width)
    if array.null_count:
        refuse(np.isnan(vectors).any(axis=1), lambda _: "has a value that is missing")
    return vectors


def is_numeric(type: Any) -> bool:
    return bool(pa.types.is_integer(type) or pa.types.is_floating(type) or type == pa.bool_())


def _split(texts: Any, decimal: str | None) -> Any:
    """Lists of the values' texts. One that is cut short before its closing bracket is null."""
    import pyarrow.compute as pc

    def marked(test: Any, marks: str) -> Any:
        return functools.reduce(pc.or_, [test(texts, mark) for mark in marks])

    texts = trimmed(texts)
    cut = pc.and_not(marked(pc.starts_with, "[({"), marked(pc.ends_with, "])}"))
    if pc.match_substring(texts, "(").true_count:
        cut = pc.invert(marked(pc.ends_with, "])}"))
        texts = pc.replace_substring_regex(texts, rf"(?i){cells.CALL}|\)|,\s*\w+=[^,)]*", "")
    texts = pc.ascii_trim(texts, "[](){},;| \t\r\n")
    if cut.true_count:
        texts = pc.if_else(cut, None, texts)
    if pc.string_is_ascii(texts).false_count:
        texts = pc.replace_substring(texts, cells.MINUS_SIGN, "-")
    example = next(filter(None, (text.as_py() for text in texts)), "")
    separator = next((mark for mark in "|;," if mark in example and mark != decimal), None)
    if separator != "," and decimal != "." and "," in example:
        texts = pc.replace_substring(texts, ",", ".")
    return pc.split_pattern(texts, separator) if separator else pc.ascii_split_whitespace(texts)


def _first_bad_row(vectors: Array) -> int | None:
    if vectors.dtype.kind != "f":
        return None
    if vectors.dtype == np.float32 and _core.all_within(vectors, _core.MAX_MAGNITUDE):
        return None
    finite = np.isfinite(vectors).all(axis=1)
    return None if finite.all() else int(finite.argmin())


def _hashes(column: Any, n_bits: int | None, place: Place, only_hex: bool) -> Rows:
    if column.null_count:
        raise ValueError(f"{place(column.to_pylist().index(None))} has no hash")
    if is_text(column.type) and (only_hex or not _are_decimal(column, n_bits)):
        if not only_hex and (bits := hexadecimal.decode_bits(texts_of(column), n_bits)):
            return Rows(bits[0], n_bits=bits[1])
        codes, n_bits = hexadecimal.decode(texts_of(column), n_bits, place)
        return Rows(codes, n_bits=n_bits, conventions={"hex order": "plain"})
    if is_text(column.type):
        strings = _strings(column)
        for row, string in enumerate(strings):
            if not cells.is_integer(string) or not -(2**63) <= int(string[:22]) < 2**64:
                raise ValueError(f"{place(row)} has {shown(string)}, which is not a 64-bit hash")
        codes = as_codes(np.array([int(string) % 2**64 for string in strings], np.uint64))
    elif pa.types.is_integer(column.type) and (n_bits or 64) <= 64:
        codes = as_codes(column.to_numpy().astype(np.uint64), n_bits=n_bits)
    elif is_bytes(column.type):
        parts = texts_of(column.cast(pa.large_binary()))
        lengths = np.concatenate([np.diff(starts) for _, starts in parts])
        if (row := int((lengths != lengths[0]).argmax())) or not lengths[0]:
            raise ValueError(f"{place(row)} has {lengths[row]} bytes, unlike the other rows")
        joined = np.concatenate([values[starts[0] : starts[-1]] for values, starts in parts])
        codes = as_codes(joined.reshape(len(lengths), -1), "bytes", n_bits=n_bits)
    else:
        bits_wanted = f" of {n_bits} bits" * bool(n_bits)
        raise ValueError(f"{place(0)} holds {column.type}, not hashes{bits_wanted}")
    return Rows(codes, n_bits=n_bits or 8 * codes.shape[1])


def _are_decimal(column: Any, n_bits: int | None) -> bool:
    """64-bit integers as a database writes them: signed, or too long to be 64 bits of hex."""
    first = _strings(column.slice(0, 200))
    if n_bits not in (None, 64) or not all(map(cells.is_integer, filter(None, first))):
        return False
    lengths = set(map(len, first))
    too_long = 16 < max(lengths) <= 20 and (n_bits or len(lengths) > 1 or max(lengths) % 2)
    only_bits = not "".join(first).strip("01")
    return bool(too_long and not only_bits) or any(string.startswith("-") for string in first)
