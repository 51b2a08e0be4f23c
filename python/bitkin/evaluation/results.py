"""Scores of the ids that a search returned."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bitkin._utils.checks import check_count
from bitkin._utils.matrices import Array


def _first_ids(ids: Any, k: int | None, name: str) -> Array:
    array = np.atleast_2d(ids)
    if array.dtype.kind not in "iu" or array.ndim != 2 or array.size == 0:
        raise ValueError(
            f"{name} must be integer ids of shape (queries, k), "
            f"not {array.dtype} of shape {array.shape}"
        )
    return np.asarray(array if k is None else array[:, : check_count("k", k)])


def _hits(found: Array, wanted: Sequence[Any] | Array) -> Array:
    if len(found) != len(wanted):
        raise ValueError(f"found has {len(found)} queries, but the truth has {len(wanted)}")
    return np.array([len(np.intersect1d(*ids)) for ids in zip(found, wanted, strict=True)])


def recall_at_k(found: ArrayLike, truth: ArrayLike, k: int | None = None) -> float:
    """The share of each query's true k nearest ids that are among the first k found.

    It compares ids, so a row that ties with the k-th true neighbour counts as a miss.

    Parameters
    ----------
    found : array-like of int, shape (n_queries, n_found)
        The ids that a search returned, best first. One query's may be 1-D.
    truth : array-like of int, shape (n_queries, n_true)
        The true neighbours' ids, nearest first.
    k : int, optional
        By default, the number of ids found for each query.

    Returns
    -------
    float
        The mean over the queries.

    Examples
    --------
    >>> from bitkin import evaluation
    >>> evaluation.recall_at_k([[7, 3], [4, 5]], [[3, 7], [4, 9]])
    0.75
    """
    ids = _first_ids(found, k, "found")
    nearest = _first_ids(truth, k or ids.shape[1], "truth")
    return float(_hits(ids, nearest).mean() / nearest.shape[1])


def precision_at_k(
    found: ArrayLike, relevant: Sequence[Any] | Array, k: int | None = None
) -> float:
    """The share of the first k ids found that are relevant.

    Parameters
    ----------
    found : array-like of int, shape (n_queries, n_found)
        The ids that a search returned, best first. One query's may be 1-D.
    relevant : sequence of n_queries collections of int
        The relevant ids of each query. They may differ in length.
    k : int, optional
        By default, the number of ids found for each query.

    Returns
    -------
    float
        The mean over the queries.

    Examples
    --------
    >>> from bitkin import evaluation
    >>> evaluation.precision_at_k([[7, 3], [4, 5]], [{1, 3, 7}, {5}])
    0.75
    """
    ids = _first_ids(found, k, "found")
    wanted = [relevant] if np.ndim(found) == 1 else relevant
    return float(_hits(ids, [list(each) for each in wanted]).mean() / ids.shape[1])
