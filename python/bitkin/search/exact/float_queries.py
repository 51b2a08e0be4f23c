"""Float queries against codes that are the signs of embeddings.

The scan by quantization distance reads byte blocks, which a segment gets on its first such query.
"""

from typing import Any

import numpy as np

from bitkin import _core
from bitkin._utils.matrices import Array, as_array, as_matrix, check_values, row_blocks, to_float32
from bitkin._utils.metrics import HAMMING
from bitkin.search.results import Goal, Results, concatenate_results
from bitkin.search.router import Scope
from bitkin.storage.layout import Layout


def are_floats(Q: Any) -> bool:
    if isinstance(Q, np.ndarray) and Q.dtype.kind == "u":
        return False
    while isinstance(Q, list | tuple) and Q:
        Q = Q[0]
    if not hasattr(Q, "__array__"):
        return isinstance(Q, float)
    array = as_array(Q)
    return array.dtype.kind == "f" and array.shape != (0,)


def checked(layout: Layout, Q: Any) -> tuple[Array, bool]:
    """Checked 2-D queries, and whether Q was a single 1-D query."""
    Q = as_array(Q)
    if layout.metric != HAMMING or Q.ndim == 0 or Q.shape[-1] != layout.n_bits:
        raise TypeError(
            f"{Q.dtype} values of shape {Q.shape} are not codes, and a float query needs a Hamming "
            f"index and one value for each of its {layout.n_bits} bits"
        )
    queries = as_matrix(Q[None] if Q.ndim == 1 else Q, "Q")
    check_values(queries, "Q")
    if Q.size and Q.min() == 0 and Q.max() == 1 and ((Q == 0) | (Q == 1)).all():
        raise TypeError("Q holds only zeros and ones, as floats; if they are bits, pass Q > 0")
    return np.asarray(to_float32(queries)), Q.ndim == 1


def search(scope: Scope, queries: Array, goal: Goal) -> Results:
    def scan(block: Array) -> Results:
        snapshot, n_threads = scope.snapshot, scope.n_threads
        return goal.results(
            _core.search_hashed(snapshot, block, block, False, goal, None, None, n_threads)
        )

    return concatenate_results([scan(queries[at]) for at in row_blocks(queries)] or [scan(queries)])
