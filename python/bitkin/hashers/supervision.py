"""From labels, a graph or the rows alone to a sample and the similarity within it."""

import warnings
from typing import Any

import numpy as np

from bitkin._utils.matrices import Array
from bitkin.hashers.base import Hasher
from bitkin.hashers.graph import is_searchable, natural_metric, nearest_edges, neighbor_graph
from bitkin.hashers.training.data import TrainingSet
from bitkin.hashers.training.labels import as_labels
from bitkin.hashers.training.similarity import Similarity, as_graph

NEIGHBOR_ROWS = 10_000  # the sample whose own neighbours stand in for labels
NEIGHBOR_SHARE = 0.01
LEAST_NEIGHBORS = 5
PARTNERS = 3
COMPARED_ROWS = 30_000  # the most whose every pair is compared


class LearnsSimilarity(Hasher):
    """A hasher that learns what `y` or `graph` calls similar, or else the rows' own neighbours."""

    @property
    def reads_labels(self) -> bool:
        return True

    def _similar_rows(
        self, data: TrainingSet, most: int, n_neighbors: int | None = None
    ) -> tuple[Any, Similarity]:
        """Up to `most` rows, and which of them are similar.

        With no supervision, that is each row's `n_neighbors` nearest, or else its nearest 1%.
        """
        given = given_similarity(data)
        most = data.affordable(most)
        if given is not None:
            rows = sample_with_partners(given, most, data)
            return data.rows(rows), given.subset(rows)
        if n_neighbors is None:
            X = data.sample(min(most, NEIGHBOR_ROWS))
            return X, own_neighbors(X)
        X = data.sample(most if is_searchable(data.matrix) else min(most, COMPARED_ROWS))
        k = max(min(n_neighbors, X.shape[0] // 3), 1)
        return X, Similarity.from_graph(nearest_edges(X, k))


def whitening_for(data: TrainingSet) -> float:
    """The rows' own neighbours need their distances kept. Labels may turn on a faint column."""
    return 0.5 if data.y is not None else 0.25 if data.graph is not None else 0.0


def warn_if_directed(hasher: Hasher, similarity: Similarity) -> None:
    """For the methods that cannot tell an edge from its reverse."""
    if similarity.asymmetry > 0:
        warnings.warn(
            f"{similarity.asymmetry:.1%} of graph's edges are one-way, but "
            f"{type(hasher).__name__} has a symmetric objective and will ignore their direction. "
            "Use NeighborHash or MIHash to learn it, or pass graph + graph.T",
            stacklevel=4,
        )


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
