"""The functions that a ShardedIndex sends to its workers, to run on one shard."""

import copy
from dataclasses import replace
from typing import Any

import numpy as np
from distributed import get_worker

from bitkin import _core
from bitkin._utils.checks import check_count
from bitkin._utils.matrices import Array
from bitkin.distributed import partitioning
from bitkin.index import conversion, forgetting, shard
from bitkin.index.approximate import ApproximateIndex
from bitkin.index.base import Index
from bitkin.index.factory import load
from bitkin.index.forgetting import EVERYTHING, NOTHING, Removed
from bitkin.storage import names
from bitkin.storage.dataset import State
from bitkin.tuning.maintenance import retrained, with_router
from bitkin.tuning.model import Model, ModelState
from bitkin.tuning.report import timed_search

# A shard trains again if more than this share of its inverted lists are empty. It was set by hand.
MAX_EMPTY_LISTS = 0.02

# Changes. Each returns the shard's next index and a result, as `worker.Change` describes.


def start(_: None, index: Index[Any]) -> tuple[Index[Any], None]:
    return copy.copy(index), None


def start_from_file(
    _: None, path: str, mmap: bool, own_code: dict[str, Any]
) -> tuple[Index[Any], None]:
    return load(path, mmap, **own_code), None


def upsert(index: Index[Any], ids: Array, names: Any, rows: Any) -> tuple[Index[Any], None]:
    """Store rows that the client sent, and whose ids it has checked against every shard."""
    index.upsert(rows, ids, names=names)
    return index, None


def add_from_source(
    index: Index[Any], label: str, ids: Array | range, names: Any, source: Any
) -> tuple[Index[Any], str]:
    """Add the rows of a file or Dask block, and return their digest. Errors start with `label`."""
    rows, own_names = partitioning.read_source(source)
    if isinstance(ids, range):
        ids = np.arange(ids.start, ids.stop)
    try:
        index.add(rows, ids, names=own_names if names is None else names)
    except (ValueError, TypeError) as error:
        raise type(error)(f"{label}: {error}") from None
    return index, partitioning.digest(rows, own_names)


def remove(index: Index[Any], ids: Array) -> tuple[Index[Any], None]:
    index.remove(ids)
    return index, None


class ShardSubset:
    """A subset that can go to another worker, as its index and its ids."""

    def __init__(self, index: Index[Any], ids: Array) -> None:
        self._arguments, self._subset = (index, ids), index.subset(ids)
        self.search, self.range_search = self._subset.search, self._subset.range_search

    def __len__(self) -> int:
        return len(self._subset)

    def __reduce__(self) -> tuple[Any, ...]:
        return ShardSubset, self._arguments


def subset(index: Index[Any], ids: Array) -> tuple[Any, None]:
    return ShardSubset(index, ids[own_positions(index, ids)]), None


def forget(index: Index[Any], removed: Removed) -> tuple[Index[Any], None]:
    shard.update(index, forgetting.forget, removed)
    return index, None


def forget_old_rows(index: Index[Any], has_gaps: bool) -> tuple[Index[Any], None]:
    """Drop the copies of removed rows that a hasher saved by release 0.1 may hold.

    A shard cannot see which rows the others still have, so after any removal it drops every copy.
    """
    shard.update(index, forgetting.forget_in_hasher, EVERYTHING if has_gaps else NOTHING, True)
    return index, None


def adopt_model(index: ApproximateIndex, trained: ApproximateIndex) -> tuple[Index[Any], None]:
    """Encode the shard's rows by what an empty index of the same settings has learned."""
    shard.check_can_reencode(index)
    shard.update(index, _with_model, trained.state.model)
    return index, None


def _with_model(state: ModelState, trained: Model) -> ModelState:
    data, model = state
    origin = (model if model.row_values else trained).router.origin
    if not (trained.router.traits.restores_origin or np.all(origin == trained.router.origin)):
        return state  # the model holds only for another origin, so the shard will train by itself
    router = replace(trained.router, origin=origin)
    return with_router(data, model, router, trained.until_training // 2)


def retrain_if_unbalanced(index: ApproximateIndex) -> tuple[Index[Any], None]:
    """Sorted rows leave each shard with only a part of what the shared centroids describe.

    Its empty inverted lists then waste probes, and the other lists are too long.
    """
    shard.update(index, _balanced)
    return index, None


def _balanced(state: ModelState) -> ModelState:
    data, model = state
    starts = {"list_starts", "code_list_starts"}
    sizes = [
        np.diff(s.arranged[name]) for s in data.segments for name in starts & s.arranged.keys()
    ]
    is_unbalanced = sizes and (np.sum(sizes, axis=0) == 0).mean() > MAX_EMPTY_LISTS
    return retrained(data, model) if is_unbalanced and model.can_train(data.n_rows) else state


def tune(index: ApproximateIndex, recall: float, k: int, queries: Any) -> tuple[Index[Any], Any]:
    """An empty shard has nothing to report, and keeps the target for the rows to come."""
    if len(index):
        return index, index.tune(recall, k, queries)
    shard.update(index, lambda s: State(s.data, s.model._replace(recall=recall, tuned_k=k)))
    return index, None


# Reads, which leave the shard as it is.


def train(empty: ApproximateIndex, y: Any, n_rows: int | None, *parts: Any) -> ApproximateIndex:
    """A copy of the empty index, trained on the rows in `parts` for a shard of `n_rows`."""
    empty = copy.copy(empty)
    shard.fit(empty, partitioning.stacked(parts), y, n_rows)
    return empty


def search(index: Index[Any], verb: str, Q: Any, options: dict[str, Any]) -> Any:
    options = {"n_threads": get_worker().state.nthreads} | options
    return getattr(index, verb)(Q, **options)


def search_settings(index: ApproximateIndex, queries: Any, k: int) -> dict[str, Any] | None:
    """The `settings` that `measure` reports, without its exact search. An empty shard has none."""
    if not len(index):
        return None
    rows = conversion.for_core(index.state.model, shard.queries_to_measure(index, queries))
    k = min(check_count("k", k), len(index))
    _core.check_result_size(rows.shape[0] * k, 48, "use a smaller k, or fewer queries")
    return timed_search(index.state, rows, k)[1].settings


def own_positions(index: Index[Any], ids: Array) -> Array:
    """The positions in `ids` of those that this shard holds."""
    return np.flatnonzero(index.state.data.contains(ids))


def look_up(index: Index[Any], verb: str, ids: Array) -> tuple[Array, Any]:
    """The positions of this shard's ids, and what `names` or `rows` gives for them."""
    positions = own_positions(index, ids)
    return positions, getattr(index, verb)(ids[positions]) if len(positions) else None


def ids_named(index: Index[Any], wanted: list[str]) -> list[tuple[str, int]]:
    return names.ids_named(index.state.data.segments, wanted)


def may_copy_rows(index: Index[Any]) -> bool:
    return forgetting.may_copy_rows(index.state.model)


def sketch_rows(index: ApproximateIndex, ids: Array) -> Removed:
    """What any model needs to recognise its copies of this shard's rows among `ids`."""
    return Removed.of(index.state, ids[own_positions(index, ids)])
