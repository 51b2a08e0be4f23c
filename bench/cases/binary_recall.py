"""BinaryIndex(recall=0.95) against Faiss's binary HNSW and IVF at recall@10, time a query"""

import json
import time
from collections.abc import Iterator
from functools import partial
from typing import Any

import faiss
import numpy as np

import bitkin
from bench import datasets
from bench.cases.vectors import tuned_to
from bench.harness import Bench, best_seconds, min_setting, one_by_one
from bench.vector_peers import Search, cached, list_counts
from bitkin._utils.matrices import Array

K, RECALL, N_SINGLE = 10, 0.95, 500
HNSW_DEGREE, HNSW_BUILD_WIDTH = 32, 100


class Truth:
    """Scores results by distance, so that ties cost nothing. Faiss does the brute force."""

    def __init__(self, data: datasets.Dataset) -> None:
        self.data, self.k = data, K
        self.kth = faiss.knn_hamming(data.queries, data.base, K)[0][:, -1:]

    def recall(self, ids: Array) -> float:
        distances = np.bitwise_count(self.data.base[ids] ^ self.data.queries[:, None]).sum(axis=2)
        return float(((distances <= self.kth) & (ids >= 0)).mean())


def codes(name: str) -> datasets.Dataset:
    """A set of float rows gives its signs."""
    if (data := datasets.load(name)).metric == "hamming":
        return data
    base, queries = (np.packbits(rows > 0, axis=1) for rows in (data.base, data.queries))
    return datasets.Dataset(f"{data.name}-signs", base, queries, "hamming")


def build_hnsw(base: Array, path: str) -> None:
    index = faiss.IndexBinaryHNSW(8 * base.shape[1], HNSW_DEGREE)
    index.hnsw.efConstruction = HNSW_BUILD_WIDTH
    index.add(base)
    faiss.write_index_binary(index, path)


def build_ivf(base: Array, n_lists: int, path: str) -> None:
    index = faiss.index_binary_factory(8 * base.shape[1], f"BIVF{n_lists}")
    index.train(base[: 40 * n_lists])
    index.add(base)
    faiss.write_index_binary(index, path)


def search_peer(index: Any, use_heap: bool, width: int, queries: Array) -> Any:
    if isinstance(index, faiss.IndexBinaryHNSW):
        index.hnsw.efSearch = width
    else:
        index.nprobe, index.use_heap = width, use_heap
    return index.search(queries, K)[1]


def peers(data: datasets.Dataset, truth: Truth) -> Iterator[tuple[str, Search]]:
    """Each at the smallest efSearch or nprobe that attains the recall, which is cached."""
    builds = {f"IVF{n}": partial(build_ivf, data.base, n) for n in list_counts(data, 1, 2, 4)}
    for name, build in (builds | {"HNSW": partial(build_hnsw, data.base)}).items():
        path = cached(data, f"binary-{name}", build)[0]
        index = faiss.read_index_binary(str(path))

        def is_enough(width: int, index: Any = index) -> bool:
            return truth.recall(search_peer(index, True, width, data.queries)) >= RECALL

        if not (setting := path.with_suffix(".json")).exists():
            setting.write_text(json.dumps(min_setting(is_enough, 16, 2048)))
        if width := json.loads(setting.read_text()):
            for use_heap in (True,) if name == "HNSW" else (True, False):
                search = partial(search_peer, index, use_heap, width)
                if truth.recall(search(data.queries)) >= RECALL:
                    yield f"Faiss {name}" + ("" if use_heap else ", counting"), search


def compare(bench: Bench, data: datasets.Dataset) -> None:
    truth: Any = Truth(data)
    queries, few, searches = data.queries, data.queries[:N_SINGLE], dict(peers(data, truth))
    index: Any = bitkin.BinaryIndex(8 * data.base.shape[1], recall=RECALL)
    start = time.perf_counter()
    index.add(data.base)
    seconds = time.perf_counter() - start
    tuned, recall = tuned_to(index, truth, RECALL)
    bench.row(
        {
            "set": data.name,
            "build and calibration": f"{seconds:.1f} s",
            "bytes a row beyond the code": f"{(index.nbytes - data.base.nbytes) / len(index):.1f}",
            "recall by default": f"{truth.recall(index.search(queries).ids):.3f}",
            "recall when tuned": f"{recall:.3f}",
        }
    )
    searches |= {"default": index.search, "tuned": tuned}
    for threads in bench.each_thread_count():
        modes = {"batch": ({name: partial(s, queries) for name, s in searches.items()}, queries)}
        singles: Any = {name: one_by_one(search, few) for name, search in searches.items()}
        for mode, (calls, asked) in (
            modes | ({"single": (singles, few)} if threads == 1 else {})
        ).items():
            times = best_seconds(calls, keep_all=True)
            for name, own in [(name, times.pop(name)) for name in ("default", "tuned")]:
                bench.report(f"{data.name}, {mode}, {name}", own, times, len(asked))


def run(bench: Bench) -> None:
    for name in bench.data("orb", "states"):
        compare(bench, codes(name))
