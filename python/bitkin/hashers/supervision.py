"""From labels, a graph or the rows alone to a sample and the similarity within it."""

from typing import Any

import numpy as np

from bitkin.hashers.base import Hasher
from bitkin.hashers.graph import natural_metric, neighbor_graph
from bitkin.hashers.labels import as_labels
from bitkin.hashers.similarity import Similarity, as_graph
from bitkin.hashers.training import TrainingSet
from bitkin.matrices import Array

NEIGHBOR_ROWS = 10_000  # the sample whose own neighbours stand in for labels
NEIGHBOR_SHARE = 0.01
LEAST_NEIGHBORS = 5
PARTNERS = 3


class LearnsSimilarity(Hasher):
    """A hasher that learns what `y` or `graph` calls similar, or else the rows' own neighbours."""

    supervised_: bool

    @property
    def ranks_by_code(self) -> bool:
        return bool(getattr(self, "supervised_", False))

    def _similar_rows(self, data: TrainingSet, most: int) -> tuple[Any, Similarity]:
        """Up to `most` rows, and which of them are similar."""
        given = given_similarity(data)
        self.supervised_ = given is not None
        if given is None:
            X = data.sample(min(most, NEIGHBOR_ROWS))
            return X, own_neighbors(X)
        rows = sample_with_partners(given, most, data)
        return data.rows(rows), given.subset(rows)


def own_neighbors(X: Any, first: int = 0) -> Similarity:
    """Each row from `first` on calls the nearest hundredth of the rows similar."""
    n_rows = X.shape[0]
    k = max(round(NEIGHBOR_SHARE * n_rows), min(LEAST_NEIGHBORS, n_rows // 3), 1)
    return Similarity.from_graph(neighbor_graph(X, k, natural_metric(X), first=first))


def given_similarity(data: TrainingSet) -> Similarity | None:
    """What `y` or `graph` says, which must tell some pairs from others."""
    if data.graph is not None:
        if data.y is not None:
            raise ValueError("Pass y or graph, not both")
        graph = as_graph(data.graph, (data.n_rows, data.n_rows))
        if graph.nnz == np.count_nonzero(graph.diagonal()):
            raise ValueError("graph has no edge between two rows, so there is nothing to learn")
        return Similarity.from_graph(graph)
    if data.y is None:
        return None
    similarity = Similarity.from_labels(as_labels(data.y, data.n_rows))
    sizes = np.diff(similarity.holders.indptr)
    if np.isin(sizes, (0, data.n_rows)).all() and sizes.any():
        raise ValueError("y has only one class, so no pair of rows is dissimilar")
    if not (sizes > 1).any():
        raise ValueError("No two rows share a label in y, so no pair of rows is similar")
    return similarity


def sample_with_partners(similarity: Similarity, most: int, data: TrainingSet) -> Array:
    """Up to `most` row numbers. Random rows alone would lose small classes and a graph's edges."""
    if data.n_rows <= most:
        return np.arange(data.n_rows)
    related = np.flatnonzero(np.diff(similarity.wants.indptr))
    seeds = data.rng.permutation(related)[:most]
    partners = [similarity.similar_partners(seeds, data.rng) for _ in range(PARTNERS)]
    drawn = np.concatenate([np.column_stack([seeds, *partners]).ravel(), data.choose(most)])
    drawn = drawn[drawn >= 0]
    _, firsts = np.unique(drawn, return_index=True)
    return np.sort(drawn[np.sort(firsts)[:most]])
