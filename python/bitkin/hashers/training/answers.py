"""From rows, labels, a graph or sample queries to queries and the rows that should answer them."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from bitkin._utils.matrices import Array, take_rows, to_float32, to_library
from bitkin.hashers.training.data import TrainingSet
from bitkin.hashers.training.graph import nearest_others, nearest_rows
from bitkin.hashers.training.linalg import normalize_rows, to_dense
from bitkin.hashers.training.similarity import Similarity, as_graph
from bitkin.hashers.training.supervision import (
    COMPARED_ROWS,
    given_similarity,
    sample_with_partners,
)
from bitkin.hashers.training.tables import Answers

MAX_ANSWERS = 16  # of one query that are kept to learn from


class Relation(NamedTuple):
    """Under cosine, its rows and queries have length 1."""

    rows: Any
    answers: Answers


def _sampled_answers(
    similarity: Similarity, asking: Array, rng: np.random.Generator
) -> tuple[Array, bool]:
    """Up to MAX_ANSWERS for each query, and whether those are all."""
    graph = similarity.wants
    counts = np.diff(graph.indptr)[asking]
    if similarity.wants is similarity.has or counts.max(initial=0) > MAX_ANSWERS:
        drawn = similarity.similar_partners(asking.repeat(MAX_ANSWERS), rng)
        return drawn.reshape(-1, MAX_ANSWERS), False
    is_filled = np.arange(counts.max(initial=1)) < counts[:, None]
    rows = np.full(is_filled.shape, -1)
    rows[is_filled] = graph[asking].indices
    return rows, True


def _given(
    similarity: Similarity, queries: Any, are_rows: bool, rng: np.random.Generator
) -> Answers:
    asking = np.flatnonzero(np.diff(similarity.wants.indptr))
    rows, are_all = _sampled_answers(similarity, asking, rng)
    holds = None if are_all else lambda left, right: similarity.holds(asking[left], right)
    return Answers(
        queries[asking], rows, asking if are_rows else np.full(len(asking), -1), False, holds
    )


def _neighbours(X: Any, queries: Any, metric: str, k: int) -> Answers:
    """Sample queries are repeated, up to as many as the rows."""
    n_rows, k = X.shape[0], max(1, min(k, X.shape[0] // 3))
    own = np.arange(n_rows)
    found = nearest_others(nearest_rows(X, X, min(k + 1, n_rows), metric), k)
    if queries is None:
        return Answers(X, found, own)
    again = np.arange(min(n_rows, 10 * queries.shape[0])) % queries.shape[0]
    stack = sparse.vstack if sparse.issparse(X) else np.vstack
    return Answers(
        stack([X, queries[again]]),
        np.vstack([found, nearest_rows(queries, X, k, metric)[again]]),
        np.append(own, np.full(len(again), -1)),
    )


def relation_of(data: TrainingSet, metric: str, k: int, max_rows: int) -> Relation:
    """Of up to `max_rows` rows, and as many queries."""
    max_rows, rng = data.affordable(max_rows), data.rng
    is_dense = isinstance(data.matrix, np.ndarray)

    def scaled(rows: Any) -> Any:
        return normalize_rows(rows) if metric == "cosine" else rows

    queries = None
    if data.queries is not None:
        asked = rng.permutation(data.queries.shape[0])[:max_rows]
        queries = to_library(to_float32(take_rows(data.queries, asked)))
        queries = scaled(to_dense(queries) if is_dense else sparse.csr_matrix(queries))
        if data.graph is not None:
            graph = as_graph(data.graph, (data.queries.shape[0], data.n_rows))[asked] > 0
            if not graph.nnz:
                raise ValueError("graph has no edge, so there is nothing to learn")
            is_answer = np.bincount(graph.indices, minlength=data.n_rows) > 0
            rows = np.sort(np.argsort(rng.random(data.n_rows) - is_answer)[:max_rows])
            answers = _given(Similarity.from_graph(graph[:, rows]), queries, False, rng)
            return Relation(scaled(data.rows(rows)), answers)
    if (similarity := given_similarity(data)) is not None:
        X = scaled(data.rows(rows := sample_with_partners(similarity, max_rows, data)))
        return Relation(X, _given(similarity.subset(rows), X, True, rng))
    X = scaled(data.sample(max_rows if is_dense else min(max_rows, COMPARED_ROWS)))
    return Relation(X, _neighbours(X, queries, "ip" if metric == "ip" else "l2", k))
