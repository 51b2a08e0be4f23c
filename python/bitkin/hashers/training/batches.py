"""Batches in which similar rows meet. Among random rows, neighbours almost never do."""

from typing import Any, NamedTuple

import numpy as np

from bitkin._utils.matrices import Array
from bitkin.hashers.training.similarity import Similarity

# A smaller share of similar pairs is taken for neighbours, and a larger for classes; set by hand.
RARE = 0.01


class Batch(NamedTuple):
    """Distinct rows, and every edge among them: rows[right[i]] is similar to rows[left[i]].

    So any member with an edge serves as an anchor, and its own anchor may be one of its negatives.
    `left` is in order.
    A weighted sum over the rows is an unbiased estimate of the mean over the whole set.
    """

    rows: Array
    left: Array
    right: Array
    weights: Array

    def similar(self) -> Array:
        """The edges as a square mask."""
        mask = np.zeros((len(self.rows), len(self.rows)), bool)
        mask[self.left, self.right] = True
        return mask

    def max_edges(self) -> int:
        """The largest number of edges from one row."""
        return int(np.bincount(self.left).max(initial=0))


class PlantedBatches:
    """Draws `n_anchors` rows, and for each `n_similar` similar rows and `n_near` near negatives.

    A near negative is two edges away. The far negatives are `n_far` random rows, and all that the
    other anchors bring.
    """

    def __init__(
        self,
        similarity: Similarity,
        n_anchors: int,
        n_similar: int = 1,
        n_near: int = 0,
        n_far: int = 0,
    ) -> None:
        self.similarity = similarity
        self.n_anchors, self.n_similar, self.n_near, self.n_far = (
            n_anchors,
            n_similar,
            n_near,
            n_far,
        )
        has_edge = np.diff(similarity.wants.indptr) > 0
        self._related = np.flatnonzero(has_edge)
        as_anchor = has_edge / max(len(self._related), 1)
        as_similar = self._after_one_edge(as_anchor)
        planted = n_similar * as_similar + n_near * self._after_one_edge(as_similar)
        expected = n_anchors * (as_anchor + planted) + n_far / similarity.n_rows
        chances = np.maximum(-np.expm1(-expected), 1e-9)
        self._weights = (1 / (chances * similarity.n_rows)).astype(np.float32)

    def _after_one_edge(self, chances: Array) -> Array:
        return _spread(self.similarity.holders, _spread(self.similarity.wants, chances))

    def draw(self, rng: np.random.Generator) -> Batch:
        partners = self.similarity.similar_partners
        anchors = rng.choice(self._related, self.n_anchors if len(self._related) else 0)
        drawn = [anchors, rng.integers(self.similarity.n_rows, size=self.n_far)]
        drawn.append(partners(anchors.repeat(self.n_similar), rng))
        if self.n_near:
            drawn.append(partners(partners(anchors.repeat(self.n_near), rng), rng))
        rows = np.unique(np.concatenate(drawn))
        rows = rows[rows >= 0]
        return Batch(rows, *self.similarity.edges_among(rows), self._weights[rows])


def _spread(matrix: Any, chances: Array) -> Array:
    """The chance of each column, if a row is drawn by `chances` and then one of its entries."""
    return np.asarray((chances / np.maximum(np.diff(matrix.indptr), 1)) @ matrix)
