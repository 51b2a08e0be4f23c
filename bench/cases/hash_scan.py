"""HashIndex(ITQ(128)) scanning to recall@10 of 0.95, time a query"""

from functools import partial
from typing import Any

import faiss
import numpy as np

import bitkin
from bench import datasets
from bench.harness import Bench, min_setting, one_by_one, seconds
from bitkin._utils.matrices import Array

RECALL = 0.95


def faiss_rescore(base: Array, queries: Array, candidates: Array, k: int = 10) -> Array:
    """The best k of each query's candidates by L2, in Faiss's own loop. -1 is skipped."""
    candidates = np.ascontiguousarray(candidates, np.int64)
    distances, pointer = np.empty(candidates.shape, np.float32), faiss.swig_ptr
    arrays = [pointer(array) for array in (distances, queries, base, candidates)]
    faiss.fvec_L2sqr_by_idx(*arrays, base.shape[1], *candidates.shape)
    return np.take_along_axis(candidates, faiss.kmin(distances, k)[1], axis=1)


class FaissScan:
    """IndexBinaryFlat on the same codes, then exact rescoring."""

    def __init__(self, hasher: Any, base: Array) -> None:
        self.hasher, self.base = hasher, base
        self.index = faiss.IndexBinaryFlat(hasher.n_bits)
        self.index.add(hasher.transform(base))

    def search(self, candidates: int, use_heap: bool, queries: Array) -> Array:
        self.index.use_heap = use_heap
        found = self.index.search(self.hasher.transform(queries), candidates)[1]
        return faiss_rescore(self.base, queries, found)


def compare(bench: Bench, data: datasets.Dataset) -> None:
    truth, queries = datasets.Truth(data), data.queries
    hasher = bitkin.ITQ(128).fit(data.base)
    index, peer = bitkin.HashIndex(hasher, data.metric, recall=RECALL), FaissScan(hasher, data.base)
    build = seconds(lambda: len(index) or index.add(data.base))
    recall = truth.recall(index.search(queries).ids)

    # The peer needs no safety margin, only the lower of the target and our recall.
    def is_enough(n: int) -> bool:
        return truth.recall(peer.search(n, False, queries)) >= min(recall, RECALL)

    needed = min_setting(is_enough, 1024, len(data.base)) or len(data.base)
    bench.row(
        {
            "set": data.name,
            "recall": f"{recall:.3f}",
            "add": f"{build:.1f} s",
            "Faiss rescores": needed,
        }
    )
    peers = {
        f"Faiss flat, {name}": partial(peer.search, needed, use_heap)
        for name, use_heap in (("heap", True), ("counting", False))
    }
    batch = {name: partial(search, queries) for name, search in peers.items()}
    bench.race(f"{data.name}, batch", partial(index.search, queries), batch, len(queries))
    single = {name: one_by_one(search, queries[:100]) for name, search in peers.items()}
    bench.race(f"{data.name}, single", one_by_one(index.search, queries[:100]), single, 100)


def run(bench: Bench) -> None:
    for name in bench.data("sift"):
        compare(bench, datasets.load(name, 1000))
