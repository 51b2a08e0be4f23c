"""An approximate index's float rows, as a self-join takes them."""

from typing import Any

import numpy as np
import xxhash

from bitkin._utils.checks import check_radius
from bitkin._utils.matrices import Array, is_sparse
from bitkin._utils.metrics import JACCARD
from bitkin.search.joins.space import FilteredSpace, Space
from bitkin.search.results import RangeResult

BLOCK_VALUES = 1 << 22  # read out of the store at a time


def row_space(index: Any, order: Array | None, radius: float, n_threads: int) -> Space:
    """`index` must not change meanwhile."""
    data, model = index.state
    metric, ids = data.layout.metric, index.ids if order is None else order

    def search(queries: Array, allowed: Array) -> RangeResult:
        options = {"allow": allowed, "n_threads": n_threads or None}
        found: RangeResult = index.range_search(index.rows(queries), radius, **options)
        return found

    if metric.is_product:  # a row is not at 0 from its copies, so each is a class of its own
        return FilteredSpace(ids, np.ascontiguousarray(ids)[:, None].view(np.uint8), None, search)
    check_radius(radius)
    keys, is_zero = np.empty((len(ids), 16), np.uint8), np.empty(len(ids), bool)
    step = max(1, BLOCK_VALUES // max(1, model.row_values))
    for first in range(0, len(ids), step):
        block = slice(first, first + step)
        keys[block], is_zero[block] = _digests(index.rows(ids[block]))
    return FilteredSpace(ids, keys, is_zero & (metric.unit_rows or metric == JACCARD), search)


def _digests(rows: Any) -> tuple[Array, Array]:
    """Sixteen bytes for each row, and whether it is all zeros."""
    parts: Any = rows
    if is_sparse(rows):
        entries = np.column_stack([rows.indices.astype(np.int32), rows.data.view(np.int32)])
        parts, is_zero = np.split(entries, rows.indptr[1:-1]), (rows != 0).getnnz(axis=1) == 0
    else:
        is_zero = ~rows.any(axis=1)
    digests = b"".join(map(xxhash.xxh3_128_digest, parts))
    return np.frombuffer(digests, np.uint8).reshape(-1, 16), is_zero
