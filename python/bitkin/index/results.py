"""What searches return."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bitkin.matrices import Array, ragged_positions


class Neighbors(NamedTuple):
    """One row a query, ordered by (distance, id)."""

    distances: Array
    ids: Array


class RangeResult(NamedTuple):
    """Query i's results are at `offsets[i]:offsets[i + 1]`, ordered by (distance, id)."""

    offsets: Array
    distances: Array
    ids: Array


def join_results(parts: Sequence[tuple[Array, ...]]) -> tuple[Array, ...]:
    """The results of consecutive blocks of queries, of either kind, as one."""
    if len(parts) == 1:
        return parts[0]
    distances, ids = (np.concatenate([part[column] for part in parts]) for column in (-2, -1))
    if len(parts[0]) == 2:
        return distances, ids
    return np.cumsum(np.concatenate([[0], *(np.diff(part[0]) for part in parts)])), distances, ids


def take_ranges(result: tuple[Array, ...], queries: Array) -> tuple[Array, ...]:
    at, offsets = ragged_positions(result[0], queries)
    return offsets, result[1][at], result[2][at]
