"""Indexes and hashers side by side, on the user's own rows."""

import inspect
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from bitkin._utils.matrices import Array, MatrixLike, as_matrix, to_float32
from bitkin.evaluation.hamming import hamming_ranking
from bitkin.evaluation.results import recall_at_k
from bitkin.index.approximate import ApproximateIndex
from bitkin.index.base import Index
from bitkin.index.binary import BinaryIndex
from bitkin.index.conversion import for_core
from bitkin.index.factory import index_for
from bitkin.index.hashed import HashIndex
from bitkin.search.results import Goal
from bitkin.search.router import Scope

RECALLS = (0.8, 0.9, 0.95, 0.99)
SHORTLIST = 100


class Trial(NamedTuple):
    """One index measured at one target recall, as `compare` yields it.

    Parameters
    ----------
    index_name : str
    target : float
        The recall asked for: 1 for exact search, and NaN for an index that ranks by code.
    recall : float
        The recall measured.
    queries_per_second : float
        With all the queries in one batch.
    build_seconds : float
        The time to fit the index and add the rows.
    megabytes : float
        The index's `nbytes`, in millions.
    true_in_first_100 : float, optional
        For a `HashIndex`: the share of the true neighbours in the first 100 rows by Hamming rank.
    label_map : float, optional
        For a `HashIndex`, given both sets of labels: the mAP of its codes by Hamming rank.

    Examples
    --------
    >>> import bitkin, numpy as np
    >>> from bitkin import evaluation
    >>> X = np.random.default_rng(0).random((1000, 8))
    >>> indexes = {"ITQ": bitkin.HashIndex(bitkin.ITQ(16))}
    >>> trials = list(evaluation.compare(indexes, X[20:], X[:20], recalls=[0.9]))
    >>> trials[0].index_name, trials[0].recall
    ('exact', 1.0)
    """

    index_name: str
    target: float
    recall: float
    queries_per_second: float
    build_seconds: float
    megabytes: float
    true_in_first_100: float | None = None
    label_map: float | None = None


def compare(
    indexes: Mapping[str, Index[Any]],
    X: MatrixLike,
    queries: MatrixLike,
    *,
    k: int = 10,
    recalls: Sequence[float] = RECALLS,
    labels: Array | None = None,
    query_labels: Array | None = None,
) -> Iterator[Trial]:
    """Fill some indexes with the same rows, and measure each one's recall, speed and size.

    Parameters
    ----------
    indexes : mapping of str to index
        Empty indexes of one metric, by name. They are filled and tuned.
    X : array-like or sparse matrix of shape (n_rows, n_features)
    queries : array-like or sparse matrix of shape (n_queries, n_features)
    k : int, default=10
        The neighbours that each query asks for.
    recalls : sequence of float, default=(0.8, 0.9, 0.95, 0.99)
        The targets to tune each index to.
    labels : ndarray of shape (n_rows,) or (n_rows, n_labels), optional
        They teach every unfitted hasher that can learn from them.
    query_labels : ndarray of shape (n_queries,) or (n_queries, n_labels), optional
        With `labels`, they give the label mAP.

    Yields
    ------
    Trial
        One for exact search, and then one for each index at each recall. An index that ranks by
        code has no recall to aim at, so it gets one trial.

    Examples
    --------
    >>> import bitkin, numpy as np
    >>> from bitkin import evaluation
    >>> X = np.random.default_rng(0).random((1000, 8))
    >>> indexes = {"ITQ": bitkin.HashIndex(bitkin.ITQ(16))}
    >>> trials = list(evaluation.compare(indexes, X[20:], X[:20], recalls=[0.9]))
    >>> [(trial.index_name, trial.target) for trial in trials]
    [('exact', 1.0), ('ITQ', 0.9)]
    """
    first: Any = next(iter(indexes.values()))
    approximate = isinstance(first, ApproximateIndex)
    metric = getattr(first, "metric", "l2")
    named: dict[str, Any] = {}
    if approximate:
        of_codes = isinstance(first, BinaryIndex)
        named["exact"] = BinaryIndex(first.n_bits) if of_codes else index_for(X, metric, recall=1)
    truth = None
    for name, index in (named | dict(indexes)).items():
        start = time.perf_counter()
        if isinstance(index, HashIndex) and labels is not None and _wants_labels(index):
            index.fit(X, labels)
        index.add(X)
        built = time.perf_counter() - start
        quality: tuple[float | None, ...] = ()
        if truth is not None and isinstance(index, HashIndex) and index.is_trained:
            quality = _code_quality(index, X, queries, truth[1], labels, query_labels)
        by_code = isinstance(index, HashIndex) and not index.state.model.router.traits.rescores
        tunable = isinstance(index, ApproximateIndex) and truth is not None and not by_code
        for target in recalls if tunable else [np.nan if by_code else 1.0]:
            if isinstance(index, ApproximateIndex) and tunable:
                index.tune(target, k)
            start = time.perf_counter()
            found = index.search(queries, k)
            speed = len(found.ids) / (time.perf_counter() - start)
            truth = truth or found
            kth = truth[0][:, -1:]
            as_near = found[0] <= kth + 1e-5 * np.abs(kth)
            recall = recall_at_k(found[1], truth[1]) if by_code else float(as_near.mean())
            yield Trial(name, target, recall, speed, built, index.nbytes / 1e6, *quality)


def _wants_labels(index: HashIndex) -> bool:
    hasher = index.hasher
    if index.is_trained or not getattr(hasher, "reads_labels", True):
        return False
    return len(inspect.signature(hasher.fit).parameters) > 1


def _code_quality(
    index: HashIndex, X: Any, queries: Any, true_ids: Array, labels: Any, query_labels: Any
) -> tuple[float, float | None]:
    router: Any = index.state.model.router
    if router.hasher.has_tables:  # such codes have no Hamming ranking, so their own stands in
        data, by_code = index.state.data, replace(router, rescore=False, recall=1.0)
        rows = for_core(index.state.model, as_matrix(queries))
        found = by_code.search_exact(Scope.whole(data), rows, Goal(min(SHORTLIST, X.shape[0]))).ids
        return recall_at_k(found, true_ids, max(SHORTLIST, true_ids.shape[1])), None
    projected = router.project_queries(to_float32(as_matrix(queries)))
    codes = np.packbits(projected > 0, axis=1), index.state.data.codes()[1]
    shortlisted = hamming_ranking(*codes, neighbors=true_ids).recall_at_k(
        min(SHORTLIST, X.shape[0])
    )
    if labels is None or query_labels is None:
        return shortlisted, None
    return shortlisted, hamming_ranking(*codes, query_labels, labels).mean_average_precision()
