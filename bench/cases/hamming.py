"""Exact Hamming top-k, time a query"""

from collections.abc import Callable
from functools import partial
from typing import Any

import faiss
import numpy as np

import bitkin
from bench import datasets
from bench.harness import Bench, one_by_one
from bitkin._utils.matrices import Array


def faiss_settings(codes: Array) -> dict[str, Callable[[Array, int], Any]]:
    """IndexBinaryFlat's search under each setting that can be its best."""
    index = faiss.IndexBinaryFlat(8 * codes.shape[1])
    index.add(codes)

    def search(use_heap: bool, batch: int, queries: Array, k: int) -> Any:
        index.use_heap, index.query_batch_size = use_heap, batch
        return index.search(queries, k)

    return {
        "Faiss flat, heap": partial(search, True, 32),
        "Faiss flat, heap, wide batch": partial(search, True, 512),
        "Faiss flat, counting": partial(search, False, 32),
    }


def compare(bench: Bench, label: str, n_bits: int, codes: Array, queries: Array, k: int) -> None:
    if not bench.wants(label):
        return
    index, peers = bitkin.BinaryIndex(n_bits), faiss_settings(codes)
    index.add(codes)
    for search in peers.values():
        np.testing.assert_array_equal(index.search(queries[:20], k)[0], search(queries[:20], k)[0])
    batch = {name: partial(search, queries, k) for name, search in peers.items()}
    bench.race(f"{label}, batch", partial(index.search, queries, k), batch, len(queries))
    if k == 10:
        few = queries[:32]
        single = {name: one_by_one(partial(search, k=k), few) for name, search in peers.items()}  # type: ignore[call-arg]
        bench.race(
            f"{label}, single", one_by_one(partial(index.search, k=k), few), single, len(few)
        )


def run(bench: Bench) -> None:
    for name in bench.data("orb"):
        data = datasets.load(name, 256)
        n_bits = 8 * data.base.shape[1]
        compare(bench, f"{data.name}, {n_bits} bits", n_bits, data.base, data.queries, 10)
        compare(bench, f"{data.name}, k=1000", n_bits, data.base, data.queries, 1000)
    sizes = [(10**6, n_bits, 10) for n_bits in (64, 256, 1024, 166, 881)]
    sizes += [(10**6, 64, 1000), (10**6, 1024, 1000)]
    sizes += [(n_rows, n_bits, 10) for n_rows in (10_000, 1000) for n_bits in (64, 256, 1024)]
    for n_rows, n_bits, k in sizes:
        label = f"{n_rows:,} x {n_bits} bits" + (f", k={k}" if k != 10 else "")
        codes, queries = (datasets.uniform_codes(n, n_bits, seed=n) for n in (n_rows, 256))
        compare(bench, label, n_bits, codes, queries, k)

    for n_bits in (64, 256, 1024):
        for metric in ("hamming", "tanimoto"):
            codes, index = datasets.uniform_codes(10**6, n_bits), bitkin.BinaryIndex(n_bits, metric)
            index.add(codes)
            bench.row({"memory": f"{metric}, {n_bits} bits", "bytes a row": index.nbytes / 10**6})
