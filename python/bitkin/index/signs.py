"""Float queries against codes that are the signs of embeddings.

The scan by quantization distance reads byte blocks, which a segment gets on its first such query.
Like multi-index tables they are a cache, and are never saved.
"""

from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from bitkin import _core
from bitkin.index.results import Found, join_results
from bitkin.matrices import Array, as_array, as_matrix, check_values, row_blocks, to_float32
from bitkin.storage.layout import Layout
from bitkin.storage.segment import Segment
from bitkin.storage.table import Table

_in_blocks: WeakKeyDictionary[_core.Segment, Segment] = WeakKeyDictionary()


def are_floats(Q: Any) -> bool:
    while isinstance(Q, list | tuple) and Q:
        Q = Q[0]
    if not hasattr(Q, "__array__"):
        return isinstance(Q, float)
    array = as_array(Q)
    return array.dtype.kind == "f" and array.shape != (0,)


def float_queries(layout: Layout, Q: Any) -> tuple[Array, bool]:
    """Checked 2-D queries, and whether Q was a lone query."""
    Q = as_array(Q)
    if layout.metric != "hamming" or Q.ndim == 0 or Q.shape[-1] != layout.n_bits:
        raise TypeError(
            f"{Q.dtype} values of shape {Q.shape} are not codes, and a float query needs a Hamming "
            f"index and one value for each of its {layout.n_bits} bits"
        )
    queries = as_matrix(Q[None] if Q.ndim == 1 else Q, "Q")
    check_values(queries, "Q")
    if Q.size and Q.min() == 0 and Q.max() == 1 and ((Q == 0) | (Q == 1)).all():
        raise TypeError("Q holds only zeros and ones, as floats; if they are bits, pass Q > 0")
    return np.asarray(to_float32(queries)), Q.ndim == 1


def in_blocks(table: Table) -> Table:
    layout = replace(table.layout, arrangement="blocks")
    segments = []
    for old in table.segments:
        if (new := _in_blocks.get(old.native)) is None:
            arranged = layout.arrange(old.codes(table.layout)["codes"])
            new = _in_blocks[old.native] = Segment.of(layout, {"ids": old.rows["ids"]}, arranged)
        segments.append(new._replace(live=old.live, n_live=old.n_live))
    return Table(layout, tuple(segments), table.next_id)


def cached_bytes(table: Table) -> int:
    cached = (_in_blocks.get(segment.native) for segment in table.segments)
    return sum(segment.arranged["blocks"].nbytes for segment in cached if segment)


def search(snapshot: _core.Snapshot, queries: Array, goal: float, n_threads: int) -> Found:
    parts = [queries[block] for block in row_blocks(queries)] or [queries]
    return join_results(
        [_core.search_hashed(snapshot, q, q, False, goal, None, None, n_threads) for q in parts]
    )
