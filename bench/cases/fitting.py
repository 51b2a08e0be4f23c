"""Fitting learners, beside Faiss and the plain scikit-learn recipe"""

from collections.abc import Callable
from functools import partial
from typing import Any

import faiss
import numpy as np
from scipy import sparse
from scipy.sparse.linalg import eigsh
from sklearn.decomposition import PCA, TruncatedSVD
from sklearn.kernel_approximation import Nystroem
from sklearn.neighbors import kneighbors_graph
from sklearn.svm import LinearSVC

import bitkin
from bench import datasets, labelled
from bench.harness import Bench, Call
from bitkin._utils.matrices import Array


def plain_self_taught(X: Any, n_bits: int) -> list[Any]:
    graph = kneighbors_graph(X, 25, mode="distance", metric="cosine")
    graph.data = 1 - graph.data
    graph = graph.maximum(graph.T)
    scales = sparse.diags(np.asarray(graph.sum(axis=1)).ravel() ** -0.5)
    vectors = scales @ eigsh(scales @ graph @ scales, n_bits + 1, which="LA")[1][:, :-1]
    return [LinearSVC().fit(X, bit) for bit in (vectors > np.median(vectors, axis=0)).T]


def faiss_itq(X: Array, n_bits: int) -> None:
    faiss.ITQTransform(X.shape[1], n_bits, True).train(X)


def plain_klsh(X: Array, n_bits: int) -> Any:
    """KLSH by scikit-learn's Nystroem. The mean comes from a sample, as ours does."""
    features = Nystroem(n_components=300, random_state=0).fit(X).transform(X[:5000])
    return features.mean(axis=0) @ np.random.default_rng(0).standard_normal((300, n_bits))


# What each hasher's fit comes to in other libraries, given the rows and the number of bits.
PEERS: dict[str, dict[str, Callable[[Array, int], Any]]] = {
    "SimHash": {
        "NumPy": lambda X, n: (X.mean(0), np.random.default_rng(0).normal(size=(X.shape[1], n))),
        "Faiss IndexLSH": lambda X, n: faiss.IndexLSH(X.shape[1], n, True, True).train(X),
    },
    "PCAHash": {
        "Faiss PCAMatrix": lambda X, n: faiss.PCAMatrix(X.shape[1], n).train(X),
        "scikit-learn": lambda X, n: PCA(n).fit(X),
    },
    "ITQ": {"Faiss ITQTransform": faiss_itq},
    "LSIHash": {"scikit-learn": lambda X, n: np.median(TruncatedSVD(n).fit_transform(X), axis=0)},
    "SpectralHash": {"scikit-learn": lambda X, n: np.ptp(PCA(n).fit_transform(X), axis=0)},
    "KLSH": {"scikit-learn": plain_klsh},
}


def at_three_sizes(bench: Bench) -> None:
    rows = datasets.small_patches(1_000_000).base
    for name, peers in PEERS.items():
        for X in rows[:1000], rows[:100_000], rows:
            fits: dict[str, Call] = {peer: partial(fit, X, 32) for peer, fit in peers.items()}
            bench.race(
                f"sizes: {name}, {len(X):,}", partial(getattr(bitkin, name)(32).fit, X), fits
            )


def run(bench: Bench) -> None:
    at_three_sizes(bench)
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
