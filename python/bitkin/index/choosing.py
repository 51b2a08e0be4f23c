"""The index that suits some rows, for callers that leave the choice to bitkin."""

from typing import Any

from bitkin.index.approximate import ApproximateIndex
from bitkin.index.hashed import HashIndex
from bitkin.index.vector import CellRouter, GraphRouter, VectorIndex
from bitkin.matrices import is_sparse

RANDOM_BITS = 256
RANDOM_WEIGHTS = 1 << 24  # hashed text can have millions of features


def index_for(
    X: Any, metric: str, recall: float, store: str = "float32", random_state: int | None = 0
) -> ApproximateIndex:
    """An empty index. Sparse rows stay sparse."""
    if not is_sparse(X) and X.shape[-1] <= CellRouter.most_features:
        return VectorIndex(metric, recall=recall, store=store, random_state=random_state)
    from bitkin.hashers import SimHash

    n_bits = 1 if recall == 1 else max(1, min(RANDOM_BITS, RANDOM_WEIGHTS // X.shape[-1]))
    return HashIndex(SimHash(n_bits, random_state=random_state), metric, recall=recall, store=store)


def graph_index_for(
    X: Any, metric: str, recall: float, k: int, random_state: int | None
) -> ApproximateIndex:
    """An empty index that will serve about one query a row, at this k."""
    index = index_for(X, metric, recall, random_state=random_state)
    if isinstance(index, VectorIndex):
        table, model = index._state
        index._state = table, model._replace(router=GraphRouter(metric, random_state), tuned_k=k)
    return index
