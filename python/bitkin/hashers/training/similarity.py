"""Which rows are similar, however the user said so, and the one sampler of pairs."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from bitkin._utils.matrices import Array, ragged_positions
from bitkin.hashers.training.labels import Labels, label_matrix
from bitkin.hashers.training.linalg import normalize_rows

DRAWS = 8  # A row gets this many tries at drawing a suitable partner; set by hand.


class Pairs(NamedTuple):
    left: Array
    right: Array
    similar: Array


class Similarity:
    """A directed relation: j is similar to i if row i of `wants` meets row j of `has`.

    For labels both are the label matrix. For a graph, `wants` is the graph and each row has only
    itself. Either way, memory grows with the input and not with the number of similar pairs.
    """

    def __init__(self, wants: Any, has: Any) -> None:
        self.wants = wants
        self.has = has
        self.n_rows: int = has.shape[0]

    @classmethod
    def from_labels(cls, labels: Labels) -> Similarity:
        matrix = label_matrix(labels)
        return cls(matrix, matrix)

    @classmethod
    def from_graph(cls, graph: Any) -> Similarity:
        edges = (graph > 0).astype(np.float32)
        return cls(edges, sparse.identity(graph.shape[1], np.float32, "csr"))

    @cached_property
    def holders(self) -> Any:
        """For each column, the rows that have it."""
        return self.has.T.tocsr()

    @cached_property
    def _classes(self) -> Array | None:
        one_each = self.wants is self.has and (np.diff(self.has.indptr) == 1).all()
        return self.has.indices if one_each else None

    @cached_property
    def density(self) -> float:
        """About what share of all rows are similar to a row that has any."""
        counts = self.wants @ np.diff(self.holders.indptr)
        return min(float(counts[counts > 0].mean()) / self.n_rows, 1.0) if counts.any() else 1.0

    @cached_property
    def asymmetry(self) -> float:
        """The share of the edges between two rows that have no reverse."""
        if self.wants is self.has:
            return 0.0
        n_edges = self.wants.nnz - np.count_nonzero(self.wants.diagonal())
        return float((self.wants > self.wants.T).nnz / max(n_edges, 1))

    def subset(self, rows: Array) -> Similarity:
        has = self.has[rows]
        if self.wants is self.has:
            return Similarity(has, has)
        return Similarity.from_graph(self.wants[rows] @ has.T)

    def block(self, rows: Array, others: Array) -> Array:
        """Entry (i, j) says whether others[j] is similar to rows[i]."""
        if self._classes is not None:
            return np.asarray(self._classes[rows, None] == self._classes[others])
        return np.asarray((self.wants[rows] @ self.has[others].T).toarray() > 0)

    def edges_among(self, rows: Array) -> tuple[Array, Array]:
        """Each i and other j for which rows[j] is similar to rows[i], in order of i."""
        if self.wants is self.has:
            left, right = np.divmod(np.flatnonzero(self.block(rows, rows)), len(rows))
        else:
            places, starts = ragged_positions(self.wants.indptr, rows)
            position = np.full(self.n_rows, -1, np.int32)
            position[rows] = np.arange(len(rows))
            right = position[self.wants.indices[places]]
            left = np.arange(len(rows)).repeat(np.diff(starts))[right >= 0]
            right = right[right >= 0]
        return left[left != right], right[left != right]

    def holds(self, left: Array, right: Array) -> Array:
        """Whether right[i] is similar to left[i]."""
        if self._classes is not None:
            return np.asarray(self._classes[left] == self._classes[right])
        return np.asarray(self.wants[left].multiply(self.has[right]).getnnz(axis=1) > 0)

    def similar_to(self, row: int) -> Array:
        """Every row that is similar to this one, in order."""
        starts, holders = self.holders.indptr, self.holders.indices
        columns = self.wants.indices[self.wants.indptr[row] : self.wants.indptr[row + 1]]
        if len(columns) == 1:
            return np.asarray(holders[starts[columns[0]] : starts[columns[0] + 1]])
        return np.unique(self.holders[columns].indices)

    def symmetric_product(self, values: Array) -> Array:
        """(S + S') / 2 @ values. With several labels a row, S is the cosine of the label rows."""
        if self.wants is self.has:
            labels, transposed = self._unit_labels
            return np.asarray(labels @ (transposed @ values))
        return np.asarray(self._undirected @ values)

    @cached_property
    def _unit_labels(self) -> tuple[Any, Any]:
        labels = normalize_rows(self.has)
        return labels, labels.T.tocsr()

    @cached_property
    def _undirected(self) -> Any:
        return ((self.wants + self.wants.T) / 2).tocsr()

    def similar_partners(self, rows: Array, rng: np.random.Generator) -> Array:
        """For each row another that is similar to it, or -1 if none turned up."""
        partners = np.full(len(rows), -1)
        waiting = np.arange(len(rows))
        for _ in range(DRAWS):
            drawn = _draw(self.holders, _draw(self.wants, rows[waiting], rng), rng)
            partners[waiting] = np.where(drawn == rows[waiting], -1, drawn)
            waiting = waiting[partners[waiting] < 0]
            if not len(waiting):
                break
        return partners

    def dissimilar_partners(self, rows: Array, rng: np.random.Generator) -> Array:
        """For each row another that is not similar to it, or -1 if none turned up."""
        partners = np.full(len(rows), -1)
        waiting = np.arange(len(rows))
        for _ in range(DRAWS):
            drawn = rng.integers(self.n_rows, size=len(waiting))
            refused = (drawn == rows[waiting]) | self.holds(rows[waiting], drawn)
            partners[waiting] = np.where(refused, -1, drawn)
            waiting = waiting[refused]
            if not len(waiting):
                break
        return partners

    def pairs(self, rows: Array, rng: np.random.Generator, balanced: bool = True) -> Pairs:
        """Partners for some rows, in their order: one of each kind, or else one at random."""
        if balanced:
            partners = self.similar_partners(rows, rng), self.dissimilar_partners(rows, rng)
            left, right = np.repeat(rows, 2), np.column_stack(partners).ravel()
            similar = np.tile([True, False], len(rows))
        else:
            left, right = rows, rng.integers(self.n_rows, size=len(rows))
            similar = self.holds(left, right)
        kept = (right >= 0) & (right != left)
        return Pairs(left[kept], right[kept], similar[kept])


def _draw(matrix: Any, rows: Array, rng: np.random.Generator) -> Array:
    """A random column from each of some CSR rows; -1 for an empty row, and for row -1."""
    first = matrix.indptr[rows]
    lengths = np.where(rows < 0, 0, matrix.indptr[rows + 1] - first)
    drawn = np.full(len(rows), -1)
    filled = lengths > 0
    drawn[filled] = matrix.indices[first[filled] + rng.integers(lengths[filled])]
    return drawn


def as_graph(graph: Any, shape: tuple[int, int], name: str = "graph") -> Any:
    """A user's graph as a float CSR matrix of positive weights."""
    if np.shape(graph) != shape:
        raise ValueError(f"{name} must be a sparse matrix of shape {shape}, not {np.shape(graph)}")
    matrix = sparse.csr_matrix(graph, dtype=np.float32, copy=True)
    bad = np.flatnonzero(~np.isfinite(matrix.data) | (matrix.data < 0))
    if len(bad):
        row = np.searchsorted(matrix.indptr, bad[0], "right") - 1
        raise ValueError(
            f"{name} has {matrix.data[bad[0]]:g} in row {row}; similar rows take a positive "
            "weight, and all others are left out"
        )
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    return matrix
