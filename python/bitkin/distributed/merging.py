"""Merging the shards' nearest neighbours into one result."""

from collections.abc import Sequence

import numpy as np

from bitkin.search.results import Neighbors, as_rows


def merge_neighbors(parts: Sequence[Neighbors], k: int) -> Neighbors:
    """The k nearest of the same queries' results among different rows, by (distance, id)."""
    if len(parts) == 1:
        return parts[0]
    # Filters can leave the queries different numbers of rows, so each is then merged alone.
    if any(part.ids.dtype == object for part in parts):
        queries = range(len(parts[0].ids))
        each = [merge_neighbors([Neighbors(d[q], ids[q]) for d, ids in parts], k) for q in queries]
        return Neighbors(*map(as_rows, zip(*each, strict=True)))
    # An empty shard may not know the distances' type.
    filled = [part for part in parts if part.ids.size] or parts
    distances, ids = (np.concatenate(column, axis=-1) for column in zip(*filled, strict=True))
    order = np.lexsort((ids, distances))[..., :k]
    return Neighbors(np.take_along_axis(distances, order, -1), np.take_along_axis(ids, order, -1))
