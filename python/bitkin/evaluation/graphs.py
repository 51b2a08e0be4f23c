"""Measures of a relation itself."""

from typing import Any, cast

import numpy as np

from bitkin._utils.matrices import MatrixLike
from bitkin.hashers.training.similarity import Similarity, as_graph


def graph_asymmetry(graph: MatrixLike) -> float:
    """The share of a graph's edges that have no reverse.

    Parameters
    ----------
    graph : array-like or sparse matrix of shape (n_rows, n_rows)
        A positive entry (i, j) is an edge from i to j. Weights and self-loops do not count.

    Returns
    -------
    float
        0 for classes, and 1 for a hierarchy.

    Examples
    --------
    >>> from bitkin import evaluation
    >>> evaluation.graph_asymmetry([[0, 1, 1], [1, 0, 1], [0, 0, 0]])
    0.5
    """
    shape = np.shape(cast(Any, graph))
    if len(shape) != 2 or shape[0] != shape[1]:
        raise ValueError(f"graph must be a square matrix, not of shape {shape}")
    return Similarity.from_graph(as_graph(graph, (shape[0], shape[1]))).asymmetry
