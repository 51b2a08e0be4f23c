"""Fields' values: how they are stored, and how filters compare them."""

from collections.abc import Mapping, Sequence
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from functools import cache
from numbers import Real
from typing import Any

import msgpack
import numpy as np

type Fields = dict[str, Any]
type Kinds = Mapping[str, frozenset[str]]  # of the values that each field has ever had
# Texts and numbers stand for themselves. The others carry their kind, so that True is not 1.
type Comparable = str | int | float | tuple[str, int] | None

BOOLEAN, NUMBER, TEXT, DATE, LIST, OTHER = "booleans", "numbers", "text", "dates", "lists", "other"
ORDERED_KINDS = BOOLEAN, NUMBER, TEXT, DATE
_TYPES: dict[str, Any] = {
    BOOLEAN: bool | np.bool_,
    NUMBER: Real | Decimal,
    TEXT: str,
    DATE: date | np.datetime64,
    LIST: list | tuple | np.ndarray,
}
# MessagePack's extension codes, which are part of the format. Each holds the value's `str`.
_EXTENSIONS: dict[int, tuple[type, Any]] = {
    1: (datetime, datetime.fromisoformat),
    2: (date, date.fromisoformat),
    3: (Decimal, Decimal),
}
_TEXT_ERRORS = "surrogatepass"  # paths that the system could not decode must come back the same
_EPOCH, _MICROSECOND = datetime(1970, 1, 1, tzinfo=UTC), timedelta(microseconds=1)


@cache
def kind_of(cls: type) -> str | None:
    """None for the types of a missing value, which include those of pandas."""
    if cls.__name__ in ("NoneType", "NAType", "NaTType"):
        return None
    return next((kind for kind, types in _TYPES.items() if issubclass(cls, types)), OTHER)


def _plain(value: Any) -> Any:
    """NumPy's values as Python's."""
    if not isinstance(value, np.generic | np.ndarray):
        return value
    return (value.astype("M8[us]") if value.dtype == "M8[ns]" else value).tolist()


def _storable(value: Any) -> Any:
    if kind_of(type(value := _plain(value))) is None:  # type: ignore[arg-type]
        return None
    for code, (cls, _) in _EXTENSIONS.items():
        if isinstance(value, cls):
            return msgpack.ExtType(code, str(value).encode())
    if isinstance(value, int) and not -(2**63) <= value < 2**64:
        raise ValueError("an integer of over 64 bits cannot be stored; convert it with str")
    if not isinstance(value, int | float | list | str):
        raise TypeError(
            f"a {type(value).__name__} cannot be stored; fields hold text, numbers, booleans, "
            "dates, bytes, None, and lists and dicts of those"
        )
    return value


def encode(records: list[Fields], first_row: int, is_nested: bool) -> list[bytes]:
    pack = msgpack.Packer(default=_storable, unicode_errors=_TEXT_ERRORS).pack
    try:
        blobs = list(map(pack, records))
        if is_nested:
            decode(blobs)  # a dict with tuples for keys can be written, and not read
        return blobs
    except TypeError, ValueError:
        for row, record in enumerate(records, first_row):
            for name, value in record.items():
                try:
                    decode([pack(value)])
                except (TypeError, ValueError) as error:
                    raise type(error)(f"the field {name!r} of row {row}: {error}") from None
        raise


def decode(blobs: Sequence[bytes]) -> list[Fields]:
    records: list[Fields] = msgpack.unpackb(
        b"".join([b"\xdd", len(blobs).to_bytes(4), *blobs]),  # the header makes them one array
        ext_hook=lambda code, text: _EXTENSIONS[code][1](text.decode()),
        unicode_errors=_TEXT_ERRORS,
        strict_map_key=False,
    )
    return records


def comparable(value: Any) -> Comparable:
    """NaN is missing. A date is its midnight, and a time with no zone is in UTC."""
    kind = kind_of(type(value := _plain(value)))  # type: ignore[arg-type]
    if kind == TEXT:
        return str.__str__(value)
    if kind == NUMBER:
        number = int(value) if isinstance(value, int) else float(value)
        return number if number == number else None
    if kind == DATE:
        time = value if isinstance(value, datetime) else datetime(*value.timetuple()[:3])
        return DATE, (time.replace(tzinfo=time.tzinfo or UTC) - _EPOCH) // _MICROSECOND
    return None if kind is None else (kind, int(kind == BOOLEAN and value))


def compared_kind(value: Comparable) -> str:
    return value[0] if isinstance(value, tuple) else TEXT if isinstance(value, str) else NUMBER


def merged_kinds(old: Kinds, new: Mapping[str, Any]) -> Kinds:
    joined = {name: frozenset(kinds).union(old.get(name, ())) for name, kinds in new.items()}
    return {**old, **joined} if joined else old
