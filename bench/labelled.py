"""Labelled data sets, and the score that learners are compared by on each."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import TfidfTransformer

from bench.datasets import path_of
from bitkin._utils.matrices import Array
from bitkin.evaluation import hamming_ranking

DENSE_TRAINING_ROWS = 20_000
DENSE_QUERIES = 1000


@dataclass
class Labelled:
    name: str
    train: Any
    train_labels: Array
    base: Any
    base_labels: Array
    queries: Any
    query_labels: Array

    def score(self, hasher: Any) -> float:
        """Precision@100 for text, and otherwise mAP over the whole ranking."""
        codes = hasher.transform(self.queries), hasher.transform(self.base)
        ranking = hamming_ranking(*codes, self.query_labels, self.base_labels)
        if sparse.issparse(self.base):
            return ranking.precision_at_k(100)
        return ranking.mean_average_precision()


def load(name: str) -> Labelled:
    """Dense `base` and `queries` with their labels, or CSR term counts with `is_train`."""
    path = path_of(name)
    with np.load(path) as arrays:
        if "base" in arrays:
            base = arrays["base"], arrays["base_labels"]
            train = base[0][:DENSE_TRAINING_ROWS], base[1][:DENSE_TRAINING_ROWS]
            queries = arrays["queries"][:DENSE_QUERIES], arrays["query_labels"][:DENSE_QUERIES]
            return Labelled(path.stem, *train, *base, *queries)
        entries = arrays["data"].astype(np.float32), arrays["indices"], arrays["indptr"]
        counts = sparse.csr_matrix(entries, tuple(arrays["shape"]))
        labels, is_train = arrays["labels"], arrays["is_train"]
    rows = TfidfTransformer(sublinear_tf=True).fit(counts[is_train]).transform(counts)
    train = rows[is_train], labels[is_train]
    return Labelled(path.stem, *train, *train, rows[~is_train], labels[~is_train])
