"""Checks of the ids and names that users pass."""

import struct
from collections.abc import Callable, Iterable
from contextlib import suppress
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bitkin._utils.checks import check_choice
from bitkin._utils.matrices import Array, aligned

MAX_ID = 2**63 - 1

type IdsLike = ArrayLike | Iterable[int] | Iterable[Iterable[int]]
type NamesLike = str | Iterable[str | None] | None


def as_ids(ids: Any, name: str = "ids") -> Array:
    """An int64 array of any shape, which may be the caller's own."""
    if not hasattr(ids, "__array__"):
        if type(ids) is not list:
            is_many = isinstance(ids, Iterable) and not isinstance(ids, str | bytes)
            ids = list(ids) if is_many else [ids]
        # For a long list, the checks below take longer than a filtered search. This refuses all
        # that they do, except for bools, which come out as 0 or 1.
        with suppress(struct.error, TypeError):
            packed = np.frombuffer(struct.Struct(f"{len(ids)}q").pack(*ids), np.int64)
            if packed.view(np.uint64).min(initial=2) > 1 or set(map(type, ids)) == {int}:
                return packed
        # NumPy would turn a bool among integers into 1, and mixed signs of large ones into floats.
        ids = np.array(ids, object)
    array = np.asarray(ids)
    if array.dtype == object:
        kinds = set(map(type, array.flat))
        wrong = {kind for kind in kinds if kind is bool or not issubclass(kind, Integral)}
        if wrong:
            raise _not_integers(name, next(item for item in array.flat if type(item) in wrong))
    elif array.dtype.kind not in "iu" and array.size:
        raise _not_integers(name, array.flat[0].item())
    if array.dtype in (object, np.uint64) and array.size:
        for extreme in (int(array.min()), int(array.max())):
            if not -MAX_ID - 1 <= extreme <= MAX_ID:
                raise ValueError(f"{name} has {extreme}, which is outside the range of int64")
    return np.asarray(aligned(np.ascontiguousarray(array, np.int64)))


def _not_integers(name: str, value: object) -> TypeError:
    hints = {bool: "; for a mask, pass np.flatnonzero(mask)", str: "; text labels go in names="}
    return TypeError(f"{name} must be integers, not {value!r}{hints.get(type(value), '')}")


def new_ids(given: IdsLike | None, n_rows: int, next_id: int) -> tuple[Array, Array | None]:
    """A new array of the rows' ids, and the order that sorts them unless they are sorted."""
    if given is None:
        if next_id + n_rows - 1 > MAX_ID:
            raise ValueError("the id counter has reached the end of int64; pass ids")
        return np.arange(next_id, next_id + n_rows, dtype=np.int64), None
    array = as_ids(given).copy()
    if array.shape != (n_rows,):
        raise ValueError(f"ids has shape {array.shape}, but there are {n_rows} rows")
    if n_rows < 2 or (array[1:] > array[:-1]).all():
        return array, None
    order = array.argsort(kind="stable")
    repeats = np.flatnonzero(np.diff(array[order]) == 0)
    if len(repeats):
        first, second = order[repeats[0] : repeats[0] + 2]
        raise ValueError(f"id {array[first]} is repeated, in rows {first} and {second}")
    return array, order


def is_id(value: object) -> bool:
    is_integer = isinstance(value, int | Integral) and not isinstance(value, bool)
    return is_integer and -MAX_ID - 1 <= int(value) <= MAX_ID  # type: ignore[call-overload]


def id_taken_error(ids: Array, taken: Array) -> ValueError:
    return ValueError(
        f"id {ids[taken][0]} (row {taken.argmax()}) is already in the index; "
        "to replace its row, use upsert"
    )


def ids_by_name(
    names: Any, every: bool, find: Callable[[list[str]], Iterable[tuple[str, int]]]
) -> Any:
    """What `ids_of` returns, from the (name, id) pairs that `find` gives."""
    wanted = [names] if isinstance(names, str) else list(names)
    check_choice("all", every, (True, False))
    found: dict[str, list[int]] = {}
    for name, id in find(check_names(wanted, len(wanted)).tolist()):
        found.setdefault(name, []).append(id)
    try:
        answers = [np.sort(found[name]) if every else min(found[name]) for name in wanted]
    except KeyError as error:
        raise KeyError(f"no row is named {error}") from None
    if isinstance(names, str):
        return answers[0]
    return answers if every else np.array(answers, np.int64)


def check_names(names: Any, n_rows: int) -> Array:
    items = [names] if isinstance(names, str) else list(names)
    if len(items) != n_rows:
        raise ValueError(f"there are {len(items)} names, but {n_rows} rows")
    for row, item in enumerate(items):
        if item is not None and not isinstance(item, str):
            raise TypeError(f"names must be text, but row {row} has {item!r}; convert it with str")
    return np.array(items, object)
