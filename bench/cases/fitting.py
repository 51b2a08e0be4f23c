"""Fitting learners, beside Faiss and the plain scikit-learn recipe"""

from functools import partial
from typing import Any

import faiss
import numpy as np
from scipy import sparse
from scipy.sparse.linalg import eigsh
from sklearn.neighbors import kneighbors_graph
from sklearn.svm import LinearSVC

import bitkin
from bench import datasets, labelled
from bench.harness import Bench
from bitkin.matrices import Array


def plain_self_taught(X: Any, n_bits: int) -> list[Any]:
    graph = kneighbors_graph(X, 25, mode="distance", metric="cosine")
    graph.data = 1 - graph.data
    graph = graph.maximum(graph.T)
    scales = sparse.diags(np.asarray(graph.sum(axis=1)).ravel() ** -0.5)
    vectors = scales @ eigsh(scales @ graph @ scales, n_bits + 1, which="LA")[1][:, :-1]
    return [LinearSVC().fit(X, bit) for bit in (vectors > np.median(vectors, axis=0)).T]


def faiss_itq(X: Array, n_bits: int) -> None:
    faiss.ITQTransform(X.shape[1], n_bits, True).train(X)


def run(bench: Bench) -> None:
    for name in bench.data("20newsgroups", "sift", "fashion", "wordnet"):
        with np.load(datasets.path_of(name)) as arrays:
            is_text = "indptr" in arrays
        if is_text:
            X = labelled.load(name).train
            for published in (False, True):
                ours = partial(bitkin.SelfTaughtHash(32, published=published).fit, X)
                label = f"SelfTaughtHash(32, published={published}), {name}"
                bench.race(label, ours, {"scikit-learn": partial(plain_self_taught, X, 32)})
        else:
            X = datasets.load(name).base
            for n_bits in (32, 128):
                peers = {"Faiss ITQTransform": partial(faiss_itq, X, n_bits)}
                bench.race(f"ITQ({n_bits}), {name}", partial(bitkin.ITQ(n_bits).fit, X), peers)
