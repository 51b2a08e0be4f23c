"""What a search asks for, what it returns, and ways to combine results."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bitkin._utils.matrices import Array, ragged_positions


class Neighbors(NamedTuple):
    """What `search` returns: a row for each query, ordered by (distance, id).

    Attributes
    ----------
    distances : ndarray of shape (n_queries, k)
        int32 for Hamming distances, and otherwise float32.
    ids : ndarray of int64, shape (n_queries, k)

    Notes
    -----
    A 1-D query gives 1-D arrays. If filters leave the queries different numbers of rows, both are
    1-D object arrays that hold an array for each query. Results are never padded.

    Examples
    --------
    >>> import bitkin
    >>> index = bitkin.BinaryIndex(64)
    >>> _ = index.add([0, 1, 3])
    >>> distances, ids = index.search([3], k=2)
    >>> distances.tolist(), ids.tolist()
    ([[0, 1]], [[2, 1]])
    """

    distances: Array
    ids: Array


class RangeResult(NamedTuple):
    """What `range_search` returns, laid out as Faiss's `(lims, D, I)` is.

    Attributes
    ----------
    offsets : ndarray of int64, shape (n_queries + 1,)
        Query i's results are at `offsets[i]:offsets[i + 1]`, ordered by (distance, id).
    distances : ndarray of shape (n_results,)
    ids : ndarray of int64, shape (n_results,)

    Examples
    --------
    >>> import bitkin
    >>> index = bitkin.BinaryIndex(64)
    >>> _ = index.add([0, 1, 3])
    >>> offsets, distances, ids = index.range_search([0, 3], radius=1)
    >>> ids[offsets[1] : offsets[2]].tolist()
    [2, 1]
    """

    offsets: Array
    distances: Array
    ids: Array


class Pairs(NamedTuple):
    """What `pairs` returns.

    Attributes
    ----------
    left, right : ndarray of int64, shape (n_pairs,)
        Ids, with left < right.
    distances : ndarray of shape (n_pairs,)

    Examples
    --------
    >>> import bitkin
    >>> index = bitkin.BinaryIndex(64)
    >>> _ = index.add([0, 1, 255])
    >>> [column.tolist() for column in index.pairs(radius=1)]
    [[0], [1], [1]]
    """

    left: Array
    right: Array
    distances: Array


class Groups(NamedTuple):
    """What `groups` returns.

    Attributes
    ----------
    ids : ndarray of int64, shape (n_rows,)
        Every id, in order.
    kept_ids : ndarray of int64, shape (n_rows,)
        The id that is kept in each one's place. The duplicates are where the two differ.

    Examples
    --------
    >>> import bitkin
    >>> index = bitkin.BinaryIndex(64)
    >>> _ = index.add([0, 1, 255])
    >>> ids, kept_ids = index.groups(radius=1)
    >>> ids[ids != kept_ids].tolist()
    [1]
    """

    ids: Array
    kept_ids: Array


type Results = Neighbors | RangeResult


class Goal(NamedTuple):
    """Each query's `k` nearest rows, or with no k, all of its rows within `radius`."""

    k: int | None = None
    radius: float = math.inf

    def results(self, arrays: tuple[Array, ...]) -> Results:
        """From the arrays that the core returns for this goal."""
        return RangeResult(*arrays) if self.k is None else Neighbors(*arrays)

    def no_results(self, n_queries: int, n_rows: int) -> Results:
        """For a search with no queries or no rows."""
        shape = (0,) if self.k is None else (n_queries, min(self.k, n_rows))
        empty = Neighbors(np.empty(shape, np.float32), np.empty(shape, np.int64))
        return RangeResult(np.zeros(n_queries + 1, np.int64), *empty) if self.k is None else empty


def as_rows(rows: Sequence[Array]) -> Array:
    """A 2-D array, or if the rows differ in length, an array of them."""
    if len({len(row) for row in rows}) == 1:
        return np.array(rows)
    return np.fromiter(rows, object, len(rows))


def concatenate_results(parts: Sequence[Results]) -> Results:
    """The results of consecutive blocks of queries, as one."""
    if len(parts) == 1:
        return parts[0]
    columns = [part.distances for part in parts], [part.ids for part in parts]
    if counts := [np.diff(part.offsets) for part in parts if isinstance(part, RangeResult)]:
        return RangeResult(np.concatenate([[0], *counts]).cumsum(), *map(np.concatenate, columns))
    if len({(part.ids.dtype, part.ids.shape[1:]) for part in parts}) > 1:
        return Neighbors(*(as_rows([row for part in c for row in part]) for c in columns))
    return Neighbors(*map(np.concatenate, columns))


def take_results(results: Results, queries: Array) -> Results:
    if isinstance(results, Neighbors):
        return Neighbors(results.distances[queries], results.ids[queries])
    at, offsets = ragged_positions(results.offsets, queries)
    return RangeResult(offsets, results.distances[at], results.ids[at])


def gather_results(groups: Sequence[Array], parts: Sequence[Results]) -> Results:
    """The results of groups of queries, in the order of the queries."""
    return take_results(concatenate_results(parts), np.concatenate(groups).argsort())


def replace_results(results: Results, queries: Array, better: Results) -> Results:
    """With other results for some of the queries. It may write to `results`."""
    if isinstance(results, Neighbors):
        results.distances[queries], results.ids[queries] = better.distances, better.ids
        return results
    order = np.arange(len(results.offsets) - 1)
    order[queries] = len(order) + np.arange(len(queries))
    return take_results(concatenate_results([results, better]), order)


def merge_ranges(parts: Sequence[RangeResult]) -> RangeResult:
    """The results of the same queries among different rows, as one."""
    # A part with no rows may not know the distances' type.
    parts = [part for part in parts if len(part.ids)] or parts
    queries = [np.arange(len(part.offsets) - 1).repeat(np.diff(part.offsets)) for part in parts]
    offsets, distances, ids = zip(*parts, strict=True)
    keys = [np.concatenate(column) for column in (ids, distances, queries)]
    order = np.lexsort(keys)
    return RangeResult(np.sum(offsets, axis=0), keys[1][order], keys[0][order])


def with_ties_included(radius: float) -> float:
    """A radius that holds the fraction which this one stands for.

    1 - 0.9 falls just short of 1/10, and a returned float32 distance may be further off.
    """
    may_be_returned = radius < 1 and float(np.float32(radius)) == radius
    return radius * (1 + 2**-24 * may_be_returned) + 1e-12
