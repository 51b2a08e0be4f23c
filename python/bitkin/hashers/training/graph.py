"""Nearest-neighbour graphs."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from bitkin._utils.linalg import column_means
from bitkin._utils.matrices import Array, as_matrix, to_float32
from bitkin.codes import encoder
from bitkin.hashers.training.linalg import mean_squared_distance, normalize_rows, squared_lengths
from bitkin.hashers.training.similarity import Similarity
from bitkin.search.ivf.router import MAX_FEATURES, IvfRouter
from bitkin.search.results import Goal
from bitkin.search.router import Scope
from bitkin.storage.dataset import Dataset
from bitkin.storage.vectors import store_rows
from bitkin.tuning.maintenance import maintained
from bitkin.tuning.model import Model

# These were set by hand.
BLOCK_SCORES = 1 << 21  # About this many pairs of rows are scored at a time.
EXACT_ROWS = 10_000  # Up to this many rows, a graph is exact. Beyond, it has SEARCH_RECALL.
SEARCH_RECALL = 0.9
GROUP = 16  # This many scores share one maximum in the first round of selection.


def natural_metric(X: Any) -> str:
    """Sparse rows are mostly counts, whose lengths say little about their content."""
    return "cosine" if sparse.issparse(X) else "l2"


def dot_products(X: Any) -> Callable[[Any], Array]:
    """rows -> rows @ X.T as an array. For sparse rows the core is several times SciPy's speed."""
    if not sparse.issparse(X):
        return lambda rows: rows @ X.T
    products = encoder.Encoder([encoder.kernel("polynomial", 1.0, 1, 0.0, as_matrix(X))])
    return lambda rows: products.project(as_matrix(rows))


def largest_columns(scores: Array, k: int) -> Array:
    """The columns of each row's k largest scores, in no order."""
    n_rows, n_columns = scores.shape
    n_groups = n_columns // GROUP
    if n_groups < 4 * k:
        return np.argpartition(scores, -k, axis=1)[:, -k:]
    # The k best scores lie in the k groups with the best maxima, or past the last whole group.
    maxima = scores[:, : n_groups * GROUP].reshape(n_rows, GROUP, n_groups).max(axis=1)
    groups = np.argpartition(maxima, -k, axis=1)[:, -k:]
    members = (groups[:, :, None] + n_groups * np.arange(GROUP)).reshape(n_rows, -1)
    columns = np.hstack([members, np.tile(np.arange(n_groups * GROUP, n_columns), (n_rows, 1))])
    candidates = scores.ravel().take(columns + n_columns * np.arange(n_rows)[:, None])
    best = np.argpartition(candidates, -k, axis=1)[:, -k:]
    return np.take_along_axis(columns, best, 1)


def neighbor_graph(
    X: Any, k: int, metric: str, *, first: int = 0, within: Similarity | None = None
) -> Any:
    """The directed graph from each row to its k nearest others, found exactly, as CSR.

    Under "cosine" an edge weighs the cosine, and under "l2" exp(-d^2 / v), where v is the mean
    squared distance of all pairs. Edges with no positive weight are left out. Rows before `first`
    get no edges of their own, and `within` confines edges to similar rows.
    """
    n_rows = X.shape[0]
    k = min(k, n_rows - 1)
    if k == 0:
        return sparse.csr_matrix((n_rows, n_rows), dtype=np.float32)
    if metric == "cosine":
        X = normalize_rows(X)
    else:
        X = X if sparse.issparse(X) else X - column_means(X)
        spread = mean_squared_distance(X)
        X = X * np.float32(spread**-0.5 if spread > 0 else 1)
        halves = (squared_lengths(X) / 2).astype(np.float32)
    products = dot_products(X)
    columns, weights = [], []
    step = max(256, BLOCK_SCORES // n_rows)
    for start in range(first, n_rows, step):
        rows = np.arange(start, min(start + step, n_rows))
        scores = products(X[start : start + step])
        if metric == "l2":
            scores -= halves
        if within is not None:
            scores[~within.block(rows, np.arange(n_rows))] = -np.inf
        scores[rows - start, rows] = -np.inf
        columns.append(largest_columns(scores, k))
        best = np.take_along_axis(scores, columns[-1], 1)
        if metric == "l2":  # The floor keeps the edges of outliers.
            heat = np.exp(np.clip(2 * (best - halves[rows, None]), -20, 0))
            best = np.where(np.isfinite(best), heat, 0)
        weights.append(np.maximum(best, 0))
    starts = k * np.maximum(np.arange(n_rows + 1) - first, 0)
    entries = np.concatenate(weights).ravel(), np.concatenate(columns).ravel(), starts
    graph = sparse.csr_matrix(entries, (n_rows, n_rows))
    graph.eliminate_zeros()
    graph.sort_indices()
    return graph


def is_searchable(X: Any) -> bool:
    """Whether `nearest_edges` can avoid comparing every pair of these rows."""
    return isinstance(X, np.ndarray) and X.shape[1] <= MAX_FEATURES


def approximate_neighbors(
    X: Array, k: int, recall: float, queries: Array | None = None, metric: str = "l2"
) -> Array:
    """The numbers of each query's or row's k nearest rows, by the search that VectorIndex uses."""
    (n_rows, dim), router = X.shape, IvfRouter(metric, random_state=0)
    layout = router.layout(dim, n_rows)
    data = Dataset(layout).appended({"ids": np.arange(n_rows)} | store_rows(X, "float32", layout))
    model = Model(router, "float32", recall, sparse=False, row_values=dim)
    data, model = maintained(data, model)
    searcher = model.searcher(Scope.whole(data), k, recall)
    return searcher.search(to_float32(X if queries is None else queries), Goal(k))[0].ids


def nearest_rows(queries: Any, X: Any, k: int, metric: str) -> Array:
    """Nearest first, under "l2" or "ip". For many queries of many rows, it is approximate."""
    if is_searchable(X):
        is_few = min(X.shape[0], queries.shape[0]) <= EXACT_ROWS
        return approximate_neighbors(X, k, 1 if is_few else SEARCH_RECALL, queries, metric)
    products, found = dot_products(X), []
    halves = (squared_lengths(X) / 2).astype(np.float32) * (metric == "l2")
    for start in range(0, queries.shape[0], step := max(256, BLOCK_SCORES // X.shape[0])):
        best = largest_columns(scores := products(queries[start : start + step]) - halves, k)
        order = np.argsort(-np.take_along_axis(scores, best, 1), axis=1)
        found.append(np.take_along_axis(best, order, 1))
    return np.concatenate(found)


def nearest_others(found: Array, k: int) -> Array:
    """The first k of each row's results but itself. A row with many duplicates may miss itself."""
    is_own = found == np.arange(len(found))[:, None]
    return np.take_along_axis(found, is_own.argsort(axis=1, kind="stable")[:, :k], 1)


def nearest_edges(X: Any, k: int) -> Any:
    """Like `neighbor_graph`, with weights that mean nothing. Among many rows, it is approximate."""
    n_rows = X.shape[0]
    if n_rows <= max(EXACT_ROWS, 10 * k) or not is_searchable(X):
        return neighbor_graph(X, k, natural_metric(X))
    found = nearest_others(approximate_neighbors(X, k + 1, SEARCH_RECALL), k)
    entries = np.ones(n_rows * k, np.float32), found.ravel(), k * np.arange(n_rows + 1)
    return sparse.csr_matrix(entries, (n_rows, n_rows))
