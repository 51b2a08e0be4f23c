"""The steps of a sharded index's verbs that run on a shard."""

import copy
from typing import Any

import numpy as np
from distributed import get_worker

from bitkin.distributed.pieces import stacked
from bitkin.index.approximate import ApproximateIndex
from bitkin.index.base import Index
from bitkin.index.hashed import HashIndex
from bitkin.index.loading import load
from bitkin.index.model import planned, relearned
from bitkin.index.removal import Removed
from bitkin.matrices import Array
from bitkin.storage import names


def start(_: None, empty: Index[Any]) -> tuple[Index[Any], None]:
    return copy.copy(empty), None


def start_from(_: None, path: str, mmap: bool, own_code: dict[str, Any]) -> tuple[Index[Any], None]:
    return load(path, mmap, **own_code), None


def remove(index: Index[Any], ids: Array) -> tuple[Index[Any], None]:
    index.remove(ids)
    return index, None


def may_copy_rows(index: Index[Any]) -> bool:
    return index._may_copy_rows(index._state)


def about_to_go(index: ApproximateIndex, ids: Array) -> Removed:
    return index._removed(index._state, ids[held(index, ids)])


def forget(index: Index[Any], removed: Removed) -> tuple[Index[Any], None]:
    index._state = index._forgetting(index._state, removed)
    return index, None


def catch_up(index: HashIndex, has_gaps: bool) -> tuple[Index[Any], None]:
    index._catch_up(has_gaps)
    return index, None


def learn(empty: ApproximateIndex, y: Any, n_rows: int | None, *parts: Any) -> ApproximateIndex:
    empty = copy.copy(empty)
    empty._fit_for(n_rows, stacked(parts), y)
    return empty


def adopt(index: ApproximateIndex, fitted: ApproximateIndex) -> tuple[Index[Any], None]:
    index._adopt(fitted)
    return index, None


def settle(index: ApproximateIndex) -> tuple[Index[Any], None]:
    """Rows that came sorted leave each shard only a part of what the shared model describes."""
    table, model = index._state
    if model.can_learn(table.n_rows) and not model.router.suits(table):
        index._state = planned(*relearned(table, model))
    return index, None


def tune(index: ApproximateIndex, recall: float, k: int, queries: Any) -> tuple[Index[Any], Any]:
    if len(index):
        return index, index.tune(recall, k, queries)
    table, model = index._state
    index._state = table, model._replace(recall=recall, tuned_k=k)
    return index, None


def measure(index: ApproximateIndex, queries: Any, k: int) -> Any:
    return index.measure(queries, k).settings if len(index) else None


def search(index: Index[Any], verb: str, Q: Any, goal: float, options: dict[str, Any]) -> Any:
    if options.get("n_threads") is None:
        options = options | {"n_threads": get_worker().state.nthreads}
    return tuple(getattr(index, verb)(Q, goal, **options))


def held(index: Index[Any], ids: Array) -> Array:
    """Where in `ids` this shard's own are."""
    return np.flatnonzero(index._state[0].contains(ids))


def look_up(index: Index[Any], verb: str, ids: Array) -> tuple[Array, Any]:
    places = held(index, ids)
    return places, getattr(index, verb)(ids[places]) if len(places) else None


def ids_named(index: Index[Any], wanted: list[str]) -> list[tuple[str, int]]:
    return names.ids_named(index._state[0].segments, wanted)
