"""What searches return."""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from bitkin.matrices import Array, ragged_positions

# From the core: (distances, ids) for a k, and (offsets, distances, ids) for a radius.
Found: TypeAlias = tuple[Array, ...]


class Neighbors(NamedTuple):
    """One row a query, ordered by (distance, id).

    If filters leave the queries different numbers of rows, both are 1-D arrays of such rows.
    """

    distances: Array
    ids: Array


class RangeResult(NamedTuple):
    """Query i's results are at `offsets[i]:offsets[i + 1]`, ordered by (distance, id)."""

    offsets: Array
    distances: Array
    ids: Array


def no_results(n_queries: int, width: int | None) -> Found:
    """For no queries or no rows. A width of None means a range search."""
    shape = (0,) if width is None else (n_queries, width)
    nothing = np.empty(shape, np.float32), np.empty(shape, np.int64)
    return (np.zeros(n_queries + 1, np.int64), *nothing) if width is None else nothing


def join_results(parts: Sequence[Found]) -> Found:
    """The results of consecutive blocks of queries, of either kind, as one."""
    if len(parts) == 1:
        return parts[0]
    if len(parts[0]) == 2 and len({(part[1].dtype, part[1].shape[1:]) for part in parts}) > 1:
        return tuple(as_rows([row for part in parts for row in part[at]]) for at in (0, 1))
    distances, ids = (np.concatenate([part[column] for part in parts]) for column in (-2, -1))
    if len(parts[0]) == 2:
        return distances, ids
    return np.cumsum(np.concatenate([[0], *(np.diff(part[0]) for part in parts)])), distances, ids


def as_rows(rows: Sequence[Array]) -> Array:
    """A 2-D array, or if the rows differ in length, an array of them. None is ever padded."""
    if len({len(row) for row in rows}) == 1:
        return np.array(rows)
    return np.fromiter(rows, object, len(rows))


def gather_results(groups: Sequence[Sequence[int] | Array], parts: Sequence[Found]) -> Found:
    """The results of groups of queries, of either kind, in the order of the queries."""
    order, joined = np.concatenate(groups).argsort(), join_results(parts)
    return take_ranges(joined, order) if len(joined) == 3 else (joined[0][order], joined[1][order])


def replace_results(results: Found, queries: Array, better: Found) -> Found:
    """With other results, of either kind, for some of the queries. It may write to `results`."""
    if len(results) == 2:
        results[0][queries], results[1][queries] = better
        return results
    order = np.arange(len(results[0]) - 1)
    order[queries] = len(order) + np.arange(len(queries))
    return take_ranges(join_results([results, better]), order)


def take_ranges(result: Found, queries: Array) -> Found:
    at, offsets = ragged_positions(result[0], queries)
    return offsets, result[1][at], result[2][at]
