"""From labels, a graph or the rows alone to a sample and the similarity within it."""

import warnings
from typing import Any

import numpy as np

from bitkin._utils.matrices import Array
from bitkin.hashers.base import Hasher
from bitkin.hashers.training.data import TrainingSet
from bitkin.hashers.training.graph import (
    is_searchable,
    natural_metric,
    nearest_edges,
    neighbor_graph,
)
from bitkin.hashers.training.labels import as_labels
from bitkin.hashers.training.similarity import Similarity, as_graph

# These were set by hand.
NEIGHBOR_ROWS = 10_000  # With no labels, the neighbours within a sample of this size stand in.
NEIGHBOR_SHARE, MIN_NEIGHBORS = 0.01, 5  # A row's neighbours are this share, or this many.
PARTNERS = 3  # Each row of a supervised sample brings this many rows that are similar to it.
COMPARED_ROWS = 30_000  # Where every pair of rows must be compared, a sample has at most this many.


class LearnsSimilarity(Hasher):
    """A hasher that learns what `y` or `graph` calls similar, or else the rows' own neighbours."""

    @property
    def reads_labels(self) -> bool:
        return True

    def _similar_rows(
        self, data: TrainingSet, max_rows: int, n_neighbors: int | None = None
    ) -> tuple[Any, Similarity]:
        """Up to `max_rows` rows, and which of them are similar.

        With no supervision, that is each row's `n_neighbors` nearest, or else its nearest 1%.
        """
        given = given_similarity(data)
        max_rows = data.affordable(max_rows)
        if given is not None:
            rows = sample_with_partners(given, max_rows, data)
            return data.rows(rows), given.subset(rows)
        if n_neighbors is None:
            X = data.sample(min(max_rows, NEIGHBOR_ROWS))
            return X, own_neighbors(X)
        X = data.sample(max_rows if is_searchable(data.matrix) else min(max_rows, COMPARED_ROWS))
        k = max(min(n_neighbors, X.shape[0] // 3), 1)
        return X, Similarity.from_graph(nearest_edges(X, k))


def whitening_for(data: TrainingSet) -> float:
    """The rows' own neighbours need their distances kept. Labels may turn on a faint column."""
    return 0.5 if data.y is not None else 0.25 if data.graph is not None else 0.0


def warn_if_directed(hasher: Hasher, similarity: Similarity) -> None:
    """Warns of one-way edges, for the methods that cannot tell an edge from its reverse."""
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
    k = max(round(NEIGHBOR_SHARE * n_rows), min(MIN_NEIGHBORS, n_rows // 3), 1)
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


def sample_with_partners(similarity: Similarity, max_rows: int, data: TrainingSet) -> Array:
    """Up to `max_rows` row numbers. Random rows alone would lose small classes and edges."""
    if data.n_rows <= max_rows:
        return np.arange(data.n_rows)
    related = np.flatnonzero(np.diff(similarity.wants.indptr))
    seeds = data.rng.permutation(related)[:max_rows]
    partners = [similarity.similar_partners(seeds, data.rng) for _ in range(PARTNERS)]
    drawn = np.concatenate([np.column_stack([seeds, *partners]).ravel(), data.choose(max_rows)])
    drawn = drawn[drawn >= 0]
    _, firsts = np.unique(drawn, return_index=True)
    return np.sort(drawn[np.sort(firsts)[:max_rows]])
