"""Measures of a relation itself."""

from typing import Any

import numpy as np

from bitkin.hashers.training.similarity import Similarity, as_graph


def graph_asymmetry(graph: Any) -> float:
    """The share of a square graph's edges that have no reverse: 0 for classes, 1 for a hierarchy.

    Weights and self-loops do not count.
    """
    shape = np.shape(graph)
    if len(shape) != 2 or shape[0] != shape[1]:
        raise ValueError(f"graph must be a square matrix, not of shape {shape}")
    return Similarity.from_graph(as_graph(graph, (shape[0], shape[1]))).asymmetry
