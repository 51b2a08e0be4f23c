"""The steps of a sharded index's verbs that run on a shard."""

import copy
from typing import Any

import numpy as np
from distributed import get_worker

from bitkin._utils.matrices import Array
from bitkin.distributed.pieces import stacked
from bitkin.index import forgetting, shard
from bitkin.index.approximate import ApproximateIndex
from bitkin.index.base import Index
from bitkin.index.factory import load
from bitkin.index.forgetting import EVERYTHING, NOTHING, Removed
from bitkin.storage import names
from bitkin.storage.dataset import State
from bitkin.tuning.maintenance import retrained
from bitkin.tuning.model import ModelState

MAX_EMPTY_LISTS = 0.02


def start(_: None, empty: Index[Any]) -> tuple[Index[Any], None]:
    return copy.copy(empty), None


def start_from(_: None, path: str, mmap: bool, own_code: dict[str, Any]) -> tuple[Index[Any], None]:
    return load(path, mmap, **own_code), None


def remove(index: Index[Any], ids: Array) -> tuple[Index[Any], None]:
    index.remove(ids)
    return index, None


def may_copy_rows(index: Index[Any]) -> bool:
    return forgetting.may_copy_rows(index.state.model)


def about_to_go(index: ApproximateIndex, ids: Array) -> Removed:
    return Removed.of(index.state, ids[held(index, ids)])


def forget(index: Index[Any], removed: Removed) -> tuple[Index[Any], None]:
    shard.update(index, forgetting.forget, removed)
    return index, None


def catch_up(index: Index[Any], has_gaps: bool) -> tuple[Index[Any], None]:
    """Forget what release 0.1 may have left. A shard cannot see which rows the others have."""
    shard.update(index, forgetting.forget_in_hasher, EVERYTHING if has_gaps else NOTHING, True)
    return index, None


def learn(empty: ApproximateIndex, y: Any, n_rows: int | None, *parts: Any) -> ApproximateIndex:
    empty = copy.copy(empty)
    shard.fit(empty, stacked(parts), y, n_rows)
    return empty


def adopt(index: ApproximateIndex, fitted: ApproximateIndex) -> tuple[Index[Any], None]:
    shard.adopt(index, fitted)
    return index, None


def _balanced(state: ModelState) -> ModelState:
    """Empty inverted lists take up probes, and leave the others crowded."""
    data, model = state
    sizes = [
        np.diff(s.arranged["list_starts"]) for s in data.segments if "list_starts" in s.arranged
    ]
    is_unbalanced = sizes and (np.sum(sizes, axis=0) == 0).mean() > MAX_EMPTY_LISTS
    return retrained(data, model) if is_unbalanced and model.can_train(data.n_rows) else state


def settle(index: ApproximateIndex) -> tuple[Index[Any], None]:
    """Rows that came sorted leave each shard only a part of what the shared model describes."""
    shard.update(index, _balanced)
    return index, None


def tune(index: ApproximateIndex, recall: float, k: int, queries: Any) -> tuple[Index[Any], Any]:
    if len(index):
        return index, index.tune(recall, k, queries)
    shard.update(index, lambda s: State(s.data, s.model._replace(recall=recall, tuned_k=k)))
    return index, None


def measure(index: ApproximateIndex, queries: Any, k: int) -> Any:
    return index.measure(queries, k).settings if len(index) else None


def search(index: Index[Any], verb: str, Q: Any, goal: float, options: dict[str, Any]) -> Any:
    if options.get("n_threads") is None:
        options = options | {"n_threads": get_worker().state.nthreads}
    return getattr(index, verb)(Q, goal, **options)


def held(index: Index[Any], ids: Array) -> Array:
    """Where in `ids` this shard's own are."""
    return np.flatnonzero(index.state.data.contains(ids))


def look_up(index: Index[Any], verb: str, ids: Array) -> tuple[Array, Any]:
    places = held(index, ids)
    return places, getattr(index, verb)(ids[places]) if len(places) else None


def ids_named(index: Index[Any], wanted: list[str]) -> list[tuple[str, int]]:
    return names.ids_named(index.state.data.segments, wanted)
