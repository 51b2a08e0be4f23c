"""The index that suits some rows, for callers that leave the choice to bitkin."""

from typing import Any

from bitkin.index.approximate import ApproximateIndex
from bitkin.index.hashed import HashIndex
from bitkin.index.vector import CellRouter, VectorIndex

RANDOM_BITS = 256
RANDOM_WEIGHTS = 1 << 24  # hashed text can have millions of features


def index_for(
    X: Any, metric: str, recall: float, store: str = "float32", random_state: int | None = 0
) -> ApproximateIndex:
    """An empty index. Sparse rows stay sparse."""
    if not hasattr(X, "tocsr") and X.shape[-1] <= CellRouter.most_features:
        return VectorIndex(metric, recall=recall, store=store, random_state=random_state)
    from bitkin.hashers import SimHash

    n_bits = 1 if recall == 1 else max(1, min(RANDOM_BITS, RANDOM_WEIGHTS // X.shape[-1]))
    return HashIndex(SimHash(n_bits, random_state=random_state), metric, recall=recall, store=store)
