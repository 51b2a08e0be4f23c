"""Pairs and groups across shards.

The shards search one another only to find which rows have any neighbour. The other rows are alone
in every grouping, so one worker can finish the job on these, and gives exactly one index's answer.
"""

from typing import Any

import numpy as np

from bitkin import _core
from bitkin.distributed.shards import Shards
from bitkin.index.binary import BinaryIndex
from bitkin.matrices import Array

BLOCK_QUERIES = 4096


def _distinct(index: BinaryIndex) -> tuple[Array, Array]:
    """The distinct codes, and each row's place among them."""
    codes = index._state[0].codes()[1]
    places = _core.number_distinct(codes)
    distinct = np.empty((int(places.max(initial=0)) + (len(places) > 0), codes.shape[1]), np.uint8)
    distinct[places] = codes
    return distinct, places


def _like(index: BinaryIndex) -> BinaryIndex:
    return BinaryIndex(index.n_bits, index.metric)


def _near_each_other(
    index: BinaryIndex, radius: float, own: tuple[Array, Array], other: tuple[Array, Array]
) -> tuple[Array, Array]:
    """Which rows of each of two shards have a neighbour in the other."""
    (table := _like(index)).add(own[0])
    own_near, other_near = np.zeros(len(own[0]), bool), np.zeros(len(other[0]), bool)
    for at in range(0, len(other[0]), BLOCK_QUERIES):
        offsets, _, found = table.range_search(other[0][at : at + BLOCK_QUERIES], radius)
        own_near[found], other_near[at : at + BLOCK_QUERIES] = True, np.diff(offsets) > 0
    return own_near[own[1]], other_near[other[1]]


def _with_neighbours(
    index: BinaryIndex, radius: float, sides: list[int], *marks: Any
) -> tuple[Array, Array]:
    ids, kept_ids = index.groups(radius, "components")
    near = ids != kept_ids
    near[np.searchsorted(ids, kept_ids[near])] = True
    for side, both in zip(sides, marks, strict=True):
        near |= both[side]
    return ids[near], index.rows(ids[near])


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
        codes = start([shards.call(n, _distinct) for n in numbers] if pairs else [])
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
            calls.append(
                shards.call(n, _with_neighbours, radius, sides, inputs=[marks[at] for at in own])
            )
        last = shards.call(0, _finish, verb, (radius, *arguments), inputs=start(calls))
        return shards.cluster.run([last])[0]

    return shards.surely(work)
