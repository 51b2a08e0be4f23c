"""The steps of a write that a ShardedIndex runs one by one, so that all of its shards agree."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from bitkin._utils.matrices import Matrix, MatrixLike
from bitkin.index.approximate import ApproximateIndex
from bitkin.index.base import Index
from bitkin.storage.dataset import State
from bitkin.tuning.maintenance import with_router


def update(index: Index[Any], change: Callable[..., State[Any]], *arguments: Any) -> None:
    """Publish `change(state, *arguments)`, in turn with other writers."""
    with index._lock:
        index._state = change(index._state, *arguments)


def accept(index: Index[Any], X: MatrixLike) -> Matrix:
    """Check rows as `add` does, and let them settle the shape of an index that has had none."""
    with index._lock:
        state, rows = index._accept(index._state, X)
        index._state = state if rows.shape[0] else index._state
    return rows


def checked_queries(index: Index[Any], Q: MatrixLike) -> Matrix:
    return index._queries(index.state, Q)[1]


def fit(index: ApproximateIndex, X: MatrixLike, y: Any, n_rows: int | None) -> None:
    """Like `index.fit`, for an index that is to have `n_rows`."""
    index._fit(X, y, n_rows)


def adopt(index: ApproximateIndex, trained: ApproximateIndex) -> None:
    """Take up what an empty index of the same settings has learned.

    If that holds only for another origin than this index's, the index later trains by itself.
    """
    with index._lock:
        index._check_can_reencode()
        (data, model), theirs = index._state, trained.state.model
        origin = (model if model.row_values else theirs).router.origin
        if theirs.router.traits.restores_origin or np.all(origin == theirs.router.origin):
            router = replace(theirs.router, origin=origin)
            index._state = with_router(data, model, router, theirs.until_training // 2)
