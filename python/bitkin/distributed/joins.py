"""Pairs and groups across shards.

The shards search one another only to find which rows have any neighbour. The other rows are alone
in every grouping, so one index of the rows with neighbours gives the whole answer.
"""

import copy
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from bitkin import _core
from bitkin._utils.matrices import Array
from bitkin.distributed.shards import Shards
from bitkin.index.base import Index
from bitkin.index.binary import BinaryIndex
from bitkin.search.results import Groups

BLOCK_QUERIES = 4096  # a shard's codes are searched for this many at a time, to bound the results
# The search for rows with a neighbour may cause this share of the misses that the recall allows.
MISS_SHARE = 0.2


def groups(
    radius: float, method: str, order: Array | None, n_threads: int | None, index: Index[Any]
) -> Groups:
    """`order` may list ids that the index lacks."""
    order = None if order is None else order[np.isin(order, index.ids)]
    return index.groups(radius, method, order=order, n_threads=n_threads)


def ids_with_neighbours(index: Index[Any], radius: float, n_threads: int | None) -> Array:
    ids, kept_ids = index.groups(radius, "components", n_threads=n_threads)
    return np.union1d(ids[ids != kept_ids], kept_ids[ids != kept_ids])


def gather(
    sharded: Any, empty: Index[Any], known: Array, radius: float, n_threads: int | None
) -> Index[Any]:
    """One index of the vectors or sets that have a neighbour. The `known` ids have one in their own
    shard and are not searched for, so many near-duplicates of one row take linear time."""
    found, unknown = [known], np.setdiff1d(sharded.ids, known)
    options = {"n_threads": n_threads, "recall": 1 - MISS_SHARE * (1 - (recall := sharded.recall))}
    for first in range(0, len(unknown), BLOCK_QUERIES):
        ids = unknown[first : first + BLOCK_QUERIES]
        offsets, _, others = sharded.range_search(sharded.rows(ids), radius, **options)
        own = ids.repeat(np.diff(offsets))
        found += own[own != others], others[own != others]
    gathered: Any = copy.copy(empty)
    if len(ids := np.unique(np.concatenate(found))):
        gathered.add(sharded.rows(ids), ids)
        if gathered.recall != recall:
            gathered.tune(recall)
    return gathered  # type: ignore[no-any-return]


class _DistinctCodes(NamedTuple):
    """One shard's codes, each of them once."""

    codes: Array
    of_row: Array  # for each row in order of id, its position in `codes`
    near: Array  # whether each code has a neighbour in its own shard


def _distinct_codes(index: BinaryIndex, radius: float, n_threads: int | None) -> _DistinctCodes:
    ids, codes = index.state.data.codes()
    rows_near = np.isin(ids, ids_with_neighbours(index, radius, n_threads))
    of_row = _core.number_distinct(codes)
    firsts = np.unique(of_row, return_index=True)[1]
    return _DistinctCodes(codes[firsts], of_row, rows_near[firsts])


def _near_each_other(
    index: BinaryIndex,
    radius: float,
    n_threads: int | None,
    own: _DistinctCodes,
    other: _DistinctCodes,
) -> tuple[Array, Array]:
    """Which codes of each of two shards have a neighbour in either.

    Two codes that each have one already are not compared, so many near-duplicates of one code take
    linear time.
    """
    own_near, other_near = own.near.copy(), other.near.copy()
    for is_stored, is_query in (np.ones_like(own.near), ~other.near), (~own.near, other.near):
        stored = BinaryIndex(index.n_bits, index.metric)
        stored.add(own.codes[is_stored], np.flatnonzero(is_stored))
        queries = np.flatnonzero(is_query)
        for block in np.split(queries, range(BLOCK_QUERIES, len(queries), BLOCK_QUERIES)):
            offsets, _, found = stored.range_search(other.codes[block], radius, n_threads=n_threads)
            own_near[found] = other_near[block[np.diff(offsets) > 0]] = True
    return own_near, other_near


def _rows_with_neighbours(
    index: BinaryIndex, sides: list[int], own: _DistinctCodes, *marks: tuple[Array, Array]
) -> tuple[Array, Array]:
    """Their ids and codes. `sides` says which of each pair of marks is this shard's."""
    near = own.near.copy()
    for side, both in zip(sides, marks, strict=True):
        near |= both[side]
    rows = near[own.of_row]
    return index.ids[rows], own.codes[own.of_row[rows]]


def _finish[T](index: BinaryIndex, finish: Callable[[BinaryIndex], T], *parts: Any) -> T:
    gathered = BinaryIndex(index.n_bits, index.metric)
    for ids, codes in parts:
        gathered.add(codes, ids)
    return finish(gathered)


def join[T](
    shards: Shards, radius: float, n_threads: int | None, finish: Callable[[BinaryIndex], T]
) -> T:
    """Run `finish` on one worker, on an index of all the rows that have a neighbour."""
    numbers, start = range(len(shards)), shards.cluster.start
    # Each pair of shards is searched once, on its first shard. The order alternates to share work.
    pairs = [(a, b) if (a + b) % 2 else (b, a) for a in numbers for b in range(a)]

    def work() -> T:
        codes = start([shards.call(n, _distinct_codes, radius, n_threads) for n in numbers])
        marks = start(
            [
                shards.call(a, _near_each_other, radius, n_threads, inputs=[codes[a], codes[b]])
                for a, b in pairs
            ]
        )
        calls = []
        for n in numbers:
            own = [at for at, pair in enumerate(pairs) if n in pair]
            sides = [pairs[at].index(n) for at in own]
            inputs = [codes[n], *(marks[at] for at in own)]
            calls.append(shards.call(n, _rows_with_neighbours, sides, inputs=inputs))
        result: T = shards.cluster.run([shards.call(0, _finish, finish, inputs=start(calls))])[0]
        return result

    return shards.with_retries(work)
