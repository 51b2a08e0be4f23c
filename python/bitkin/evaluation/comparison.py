"""Indexes and hashers side by side, on the user's own rows."""

import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from bitkin.evaluation.hamming import hamming_ranking
from bitkin.index.approximate import ApproximateIndex
from bitkin.index.base import Index
from bitkin.index.choosing import index_for
from bitkin.index.hashed import HashIndex
from bitkin.matrices import Array, MatrixLike

RECALLS = (0.8, 0.9, 0.95, 0.99)
SHORTLIST = 100


class Trial(NamedTuple):
    """One index at one target. The last two score a hasher's codes alone, by Hamming rank."""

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
    """Fill each empty index with X, and measure it at each recall, after exact search.

    The indexes share one metric. `labels` teach the hashers that need them, and with
    `query_labels` give the label mAP.
    """
    first: Any = next(iter(indexes.values()))
    approximate = isinstance(first, ApproximateIndex)
    metric = getattr(first, "metric", "l2")
    named = {"exact": index_for(X, metric, recall=1)} if approximate else {}
    truth = None
    for name, index in (named | dict(indexes)).items():
        start = time.perf_counter()
        if isinstance(index, HashIndex) and getattr(index.hasher, "needs_labels", False):
            index.fit(X, labels)
        index.add(X)
        built = time.perf_counter() - start
        quality: tuple[float | None, ...] = ()
        if truth is not None and isinstance(index, HashIndex) and index.is_trained:
            quality = _code_quality(index, X, queries, truth[1], labels, query_labels)
        tunable = isinstance(index, ApproximateIndex) and truth is not None
        for target in recalls if tunable else [1.0]:
            if isinstance(index, ApproximateIndex) and tunable:
                index.tune(target, k)
            start = time.perf_counter()
            found = index.search(queries, k)
            speed = queries.shape[0] / (time.perf_counter() - start)
            truth = truth or found
            kth = truth[0][:, -1:]
            recall = float((found[0] <= kth + 1e-5 * np.abs(kth)).mean())
            yield Trial(name, target, recall, speed, built, index.nbytes / 1e6, *quality)


def _code_quality(
    index: HashIndex, X: Any, queries: Any, true_ids: Array, labels: Any, query_labels: Any
) -> tuple[float, float | None]:
    from sklearn.preprocessing import normalize

    hasher = index.hasher
    if index.metric == "cosine":
        X, queries = normalize(X), normalize(queries)
    codes = hasher.transform_queries(queries), hasher.transform(X)
    shortlisted = hamming_ranking(*codes, neighbors=true_ids).recall_at_k(
        min(SHORTLIST, X.shape[0])
    )
    if labels is None or query_labels is None:
        return shortlisted, None
    return shortlisted, hamming_ranking(*codes, query_labels, labels).mean_average_precision()
