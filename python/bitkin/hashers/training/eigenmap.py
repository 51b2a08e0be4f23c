"""Laplacian eigenmaps of graphs, connected or not."""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from bitkin._utils.linalg import random_directions
from bitkin._utils.matrices import Array
from bitkin.hashers.training.linalg import normalize_rows, precision_for, top_eigenpairs

# These were set by hand.
HUB_DAMPING = 0.75  # An edge is divided by the degrees of its two ends, each to this power.
# This share of the largest eigenvalue is added to each, to bound the distance between components.
MIN_ROUGHNESS = 1e-3
ROUGH_TOLERANCE = 1e-2  # A commute map needs the leading subspace, and not each vector in it.


def _degrees(graph: Any) -> Array:
    return np.asarray(graph.sum(axis=1, dtype=np.float64)).ravel()


def _scaled(graph: Any, scales: Array) -> Any:
    graph = graph.tocsr()
    weights = graph.data * np.repeat(scales, np.diff(graph.indptr)) * scales[graph.indices]
    return sparse.csr_matrix((weights, graph.indices, graph.indptr), graph.shape)


def eigenmap(graph: Any, n: int, tolerance: float, rng: np.random.Generator) -> tuple[Array, Array]:
    """Up to n of the lowest non-constant solutions of (D - W) v = value D v, for a symmetric W.

    Each further component of the graph adds a solution with value 0, which iterative solvers miss.
    So those are written down, as random mixes of the components, and deflated. They get no more of
    the n columns than the rows outside the largest component deserve.
    """
    n_rows = graph.shape[0]
    if n_rows == 1:
        return np.zeros(1), np.zeros((1, 1))
    graph = graph / (graph.max() or 1)
    graph = graph + sparse.diags((_degrees(graph) == 0).astype(float))  # Isolated rows get loops.
    degrees = _degrees(graph)
    n_parts, part = connected_components(graph, directed=False)
    volumes = np.bincount(part, degrees)

    n_flat = min(n_parts - 1, int(np.ceil(n * (1 - np.bincount(part).max() / n_rows))))
    levels = random_directions(n_parts, n_flat, rng).astype(float)
    constant = np.sqrt(volumes / volumes.sum())
    levels, _ = np.linalg.qr(np.column_stack([constant, levels]))
    flat = (levels[:, 1:] / np.sqrt(volumes)[:, None])[part]

    n_smooth = min(n - n_flat, n_rows - n_parts)
    if n_smooth == 0:
        return np.zeros(n_flat), flat
    dtype = precision_for(tolerance)
    affinity = _scaled(graph, degrees**-0.5).astype(dtype)
    entries = np.sqrt(degrees / volumes[part]), part, np.arange(n_rows + 1)
    null = sparse.csr_matrix(entries, dtype=dtype)
    null_rows = null.T.tocsr()

    def deflated(vectors: Array) -> Array:
        return np.asarray(affinity @ vectors - 3 * (null @ (null_rows @ vectors)))

    values, vectors = top_eigenpairs(deflated, n_rows, n_smooth, tolerance, rng)
    smooth = vectors / np.sqrt(degrees)[:, None]
    return np.concatenate([np.zeros(n_flat), 1 - values]), np.hstack([flat, smooth])


def damp_hubs(graph: Any) -> Any:
    """The undirected graph with less weight on rows that many call near, and a mean degree of 1."""
    graph = graph + graph.T
    degrees = _degrees(graph)
    graph = _scaled(graph, np.where(degrees > 0, degrees, 1) ** -HUB_DAMPING)
    return graph / (_degrees(graph).mean() or 1)


def commute_map(graph: Any, n: int, rng: np.random.Generator) -> Array:
    """An eigenmap weighted so that distance follows a random walk's commute time, as unit rows."""
    values, vectors = eigenmap(graph, n, ROUGH_TOLERANCE, rng)
    roughness = np.maximum(values, 0) / max(values[-1], 1e-12)
    return np.asarray(normalize_rows(vectors / np.sqrt(roughness + MIN_ROUGHNESS)), np.float32)
