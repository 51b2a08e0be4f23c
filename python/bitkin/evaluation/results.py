"""Scores of the ids that a search returned."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from bitkin._utils.checks import check_count
from bitkin._utils.matrices import Array


def _first_ids(ids: Any, k: int | None, name: str) -> Array:
    array = np.atleast_2d(ids)
    if array.dtype.kind not in "iu" or array.ndim != 2 or array.size == 0:
        raise ValueError(
            f"{name} must be integer ids of shape (queries, k), "
            f"not {array.dtype} of shape {array.shape}"
        )
    return array if k is None else array[:, : check_count("k", k)]


def _hits(found: Array, wanted: Sequence[Any] | Array) -> Array:
    if len(found) != len(wanted):
        raise ValueError(f"found has {len(found)} queries, but the truth has {len(wanted)}")
    return np.array([len(np.intersect1d(*ids)) for ids in zip(found, wanted, strict=True)])


def recall_at_k(found: Any, truth: Any, k: int | None = None) -> float:
    """The share of each query's true k nearest ids that are among the first k found.

    `truth` lists ids from the nearest on. By default k is the number of ids found.
    """
    ids = _first_ids(found, k, "found")
    nearest = _first_ids(truth, k or ids.shape[1], "truth")
    return float(_hits(ids, nearest).mean() / nearest.shape[1])


def precision_at_k(found: Any, relevant: Sequence[Any] | Array, k: int | None = None) -> float:
    """The share of the first k ids found that are relevant.

    `relevant` has a collection of ids for each query, and these may differ in length.
    """
    ids = _first_ids(found, k, "found")
    wanted = [relevant] if np.ndim(found) == 1 else relevant
    return float(_hits(ids, [list(each) for each in wanted]).mean() / ids.shape[1])
