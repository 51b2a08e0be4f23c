"""The steps of an index's verbs that a ShardedIndex runs one by one, so that its shards agree."""

from collections.abc import Callable
from typing import Any

from bitkin._utils.matrices import Matrix, MatrixLike
from bitkin.index.approximate import ApproximateIndex
from bitkin.index.base import Index
from bitkin.storage.dataset import State


def update(index: Index[Any], change: Callable[..., State[Any]], *arguments: Any) -> None:
    """Publish `change(state, *arguments)`, in turn with other writers."""
    with index._lock:
        index._state = change(index._state, *arguments)


def accept(index: Index[Any], X: MatrixLike) -> Matrix:
    """Check rows as `add` does, and let them fix the shape of an index that has had none."""
    with index._lock:
        state, rows = index._accept(index._state, X)
        index._state = state if rows.shape[0] else index._state
    return rows


def checked_queries(index: Index[Any], Q: MatrixLike) -> Matrix:
    return index._queries(index.state, Q)[1]


def check_values(index: Index[Any], queries: Matrix) -> None:
    index._check_values(queries)


def queries_to_measure(index: ApproximateIndex, queries: MatrixLike) -> Matrix:
    """Check the index and the queries as `measure` does."""
    return index._sample_queries(index._measurable_state("measure"), queries)


def fit(index: ApproximateIndex, X: MatrixLike, y: Any, n_rows: int | None) -> None:
    """Like `index.fit`, for an index that is to have `n_rows`."""
    index._fit(X, y, n_rows)


def check_can_reencode(index: ApproximateIndex) -> None:
    index._check_can_reencode()
