"""The shards' results as one, ordered by (distance, id)."""

from collections.abc import Sequence

import numpy as np

from bitkin.index.results import Found, Neighbors, RangeResult, as_rows
from bitkin.matrices import Array


def _joined(parts: Sequence[Found]) -> tuple[Array, Array]:
    """An empty shard may not know the distances' type."""
    filled = [part for part in parts if part[-1].size] or parts
    distances, ids = (np.concatenate([part[at] for part in filled], axis=-1) for at in (-2, -1))
    return distances, ids


def nearest(parts: Sequence[Found], k: int) -> Neighbors:
    if len(parts) == 1:
        return Neighbors(*parts[0])
    if any(part[1].dtype == object for part in parts):  # filters left some query under k rows
        each = [nearest([(d[q], ids[q]) for d, ids in parts], k) for q in range(len(parts[0][1]))]
        return Neighbors(*map(as_rows, zip(*each, strict=True)))
    distances, ids = _joined(parts)
    order = np.lexsort((ids, distances))[..., :k]
    return Neighbors(np.take_along_axis(distances, order, -1), np.take_along_axis(ids, order, -1))


def within(parts: Sequence[Found]) -> RangeResult:
    distances, ids = _joined(parts)
    queries = np.concatenate(
        [np.arange(len(part[0]) - 1).repeat(np.diff(part[0])) for part in parts]
    )
    order = np.lexsort((ids, distances, queries))
    return RangeResult(np.sum([part[0] for part in parts], axis=0), distances[order], ids[order])
