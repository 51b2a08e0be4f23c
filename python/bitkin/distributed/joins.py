"""Pairs and groups across shards.

The shards search one another only to find which rows have any neighbour. The other rows are alone
in every grouping, so one worker can finish the job on these, and gives exactly one index's answer.
"""

from typing import Any, NamedTuple

import numpy as np

from bitkin import _core
from bitkin._utils.matrices import Array
from bitkin.distributed.shards import Shards
from bitkin.index.binary import BinaryIndex

BLOCK_QUERIES = 4096


class _Side(NamedTuple):
    codes: Array  # the shard's distinct ones
    places: Array  # of each row among them
    near: Array  # whether each code has a neighbour in its own shard


def _side(index: BinaryIndex, radius: float) -> _Side:
    ids, kept_ids = index.groups(radius, "components")
    rows_near = ids != kept_ids
    rows_near[np.searchsorted(ids, kept_ids[rows_near])] = True
    codes = index.state.data.codes()[1]
    places = _core.number_distinct(codes)
    firsts = np.unique(places, return_index=True)[1]
    return _Side(codes[firsts], places, rows_near[firsts])


def _like(index: BinaryIndex) -> BinaryIndex:
    return BinaryIndex(index.n_bits, index.metric)


def _near_each_other(
    index: BinaryIndex, radius: float, own: _Side, other: _Side
) -> tuple[Array, Array]:
    """Which codes of each of two shards have a neighbour in either.

    Two codes that each have one already are not compared, so a crowd costs no more than its size.
    """
    own_near, other_near = own.near.copy(), other.near.copy()
    for stored, asking in (np.ones_like(own.near), ~other.near), (~own.near, other.near):
        (table := _like(index)).add(own.codes[stored], np.flatnonzero(stored))
        queries = np.flatnonzero(asking)
        for block in np.split(queries, range(BLOCK_QUERIES, len(queries), BLOCK_QUERIES)):
            offsets, _, found = table.range_search(other.codes[block], radius)
            own_near[found] = other_near[block[np.diff(offsets) > 0]] = True
    return own_near, other_near


def _with_neighbours(
    index: BinaryIndex, sides: list[int], own: _Side, *marks: Any
) -> tuple[Array, Array]:
    near = own.near.copy()
    for side, both in zip(sides, marks, strict=True):
        near |= both[side]
    rows = near[own.places]
    return index.ids[rows], own.codes[own.places[rows]]


def _finish(index: BinaryIndex, verb: str, arguments: tuple[Any, ...], *parts: Any) -> Any:
    crowded = _like(index)
    for ids, codes in parts:
        crowded.add(codes, ids)
    return getattr(crowded, verb)(*arguments)


def join(shards: Shards, verb: str, radius: float, *arguments: Any) -> Any:
    """What `verb` gives for the rows that have neighbours."""
    numbers, start = range(len(shards)), shards.cluster.start
    # Each pair of shards is searched once, and the two take turns to do it.
    pairs = [(a, b) if (a + b) % 2 else (b, a) for a in numbers for b in range(a)]

    def work() -> Any:
        codes = start([shards.call(n, _side, radius) for n in numbers])
        marks = start(
            [
                shards.call(a, _near_each_other, radius, inputs=[codes[a], codes[b]])
                for a, b in pairs
            ]
        )
        calls = []
        for n in numbers:
            own = [at for at, pair in enumerate(pairs) if n in pair]
            sides = [pairs[at].index(n) for at in own]
            inputs = [codes[n], *(marks[at] for at in own)]
            calls.append(shards.call(n, _with_neighbours, sides, inputs=inputs))
        last = shards.call(0, _finish, verb, (radius, *arguments), inputs=start(calls))
        return shards.cluster.run([last])[0]

    return shards.surely(work)
