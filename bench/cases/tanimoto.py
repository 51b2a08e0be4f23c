"""Exact Tanimoto search of 1M synthetic fingerprints, time a query"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np
from FPSim2.FPSim2lib import GenericSearch
from rdkit import DataStructs
from usearch.index import MetricKind, search

import bitkin
from bench import datasets
from bench.harness import Bench, Call, one_by_one
from bitkin._utils.matrices import Array

N_ROWS, N_QUERIES, THRESHOLD = 1_000_000, 64, 0.7


def fpsim2_rows(codes: Array) -> Array:
    """FPSim2's table: the id, the words, and the count of ones."""
    words = codes.view(np.uint64)
    ones = np.bitwise_count(words).sum(axis=1, dtype=np.uint64)
    return np.column_stack([np.arange(len(codes), dtype=np.uint64), words, ones])


class FPSim2:
    """FPSim2's C++ search and its bound on the count of ones, without its Python engine."""

    def __init__(self, codes: Array) -> None:
        rows = fpsim2_rows(codes)
        self.rows = rows[rows[:, -1].argsort(kind="stable")]
        self.ones = self.rows[:, -1].astype(np.float64)

    def search(self, query: Array, threshold: float, k: int) -> Any:
        row = fpsim2_rows(query[None])[0]
        start = np.searchsorted(self.ones, row[-1] * threshold - 1e-6)
        end = (
            np.searchsorted(self.ones, row[-1] / threshold + 1e-6) if threshold else len(self.ones)
        )
        return GenericSearch(row, self.rows, threshold, k, 0, start, end)


def compare(bench: Bench, n_bits: int) -> None:
    codes = datasets.fingerprints(N_ROWS, n_bits)
    queries = datasets.fingerprints(N_QUERIES, n_bits, seed=1)
    index, fpsim2 = bitkin.BinaryIndex(n_bits, "tanimoto"), FPSim2(codes)
    index.add(codes)
    molecules = [DataStructs.CreateFromBinaryText(row.tobytes()) for row in codes]
    pool = ThreadPoolExecutor(max(bench.thread_counts))

    def spread(search_one: Callable[[Array], Any]) -> Call:
        return lambda: list((pool.map if bench.threads > 1 else map)(search_one, queries))

    def usearch(rows: Array) -> Any:
        return search(codes, rows, 10, MetricKind.Tanimoto, exact=True, threads=bench.threads)

    def rdkit(query: Array) -> Any:
        molecule = DataStructs.CreateFromBinaryText(query.tobytes())
        return np.array(DataStructs.BulkTanimotoSimilarity(molecule, molecules))

    top, near = (
        partial(fpsim2.search, threshold=0, k=10),
        partial(fpsim2.search, threshold=THRESHOLD, k=0),
    )
    ours_near = partial(index.range_search, radius=1 - THRESHOLD)
    for query in queries[:3]:
        distances = index.search(query).distances
        np.testing.assert_allclose(distances, 1 - top(query)["coeff"], atol=1e-6)
        np.testing.assert_allclose(distances, usearch(query[None]).distances.ravel(), atol=1e-6)
        assert len(ours_near(query).ids) == (rdkit(query) >= THRESHOLD).sum()

    peers: dict[str, Call] = {"FPSim2": spread(top), "USearch": partial(usearch, queries)}
    bench.race(f"{n_bits} bits, top 10, batch", partial(index.search, queries), peers, N_QUERIES)
    label = f"{n_bits} bits, similarity {THRESHOLD}"
    bench.race(f"{label}, batch", partial(ours_near, queries), {"FPSim2": spread(near)}, N_QUERIES)

    few = queries[:16]
    peers = {"FPSim2": lambda: list(map(top, few)), "RDKit": lambda: list(map(rdkit, few))}
    single = peers | {"USearch": one_by_one(usearch, few)}
    bench.race(f"{n_bits} bits, top 10, single", one_by_one(index.search, few), single, len(few))
    single = peers | {"FPSim2": lambda: list(map(near, few))}
    bench.race(f"{label}, single", one_by_one(ours_near, few), single, len(few))


def run(bench: Bench) -> None:
    for n_bits in (1024, 2048):
        if bench.wants(f"{n_bits} bits"):
            compare(bench, n_bits)
