"""Exact search of 1M synthetic fingerprints, time a query; and Butina's clusters of real ones"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from FPSim2.FPSim2lib import GenericSearch, SubstructureScreenout, TverskySearch
from rdkit import Chem, DataStructs, RDConfig, rdBase
from rdkit.Chem.rdFingerprintGenerator import GetMorganGenerator
from rdkit.ML.Cluster import Butina
from usearch.index import MetricKind, search

import bitkin
from bench import datasets
from bench.harness import Bench, Call, one_by_one
from bitkin._utils.matrices import Array

N_ROWS, N_QUERIES, THRESHOLD = 1_000_000, 64, 0.7
TVERSKY, BUTINA_RADIUS = (0.9, 0.1), 0.351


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

    def weighted(self, query: Array, name: str) -> Any:
        """By Dice's or Tversky's similarity, or the substructure screen."""
        row, ones = fpsim2_rows(query[None])[0], np.arange(1, 8 * len(query) + 1)
        alpha, beta = {"Dice": (0.5, 0.5), "Tversky": TVERSKY, "screen": (1, 0)}[name]
        common = np.minimum(ones, float(row[-1]))
        best = common / (common + alpha * (row[-1] - common) + beta * (ones - common))
        possible = ones[best >= (1 if name == "screen" else THRESHOLD) - 1e-6]
        bounds = np.searchsorted(self.ones, [possible[0], possible[-1] + 1]).tolist()
        if name == "Dice":
            return GenericSearch(row, self.rows, THRESHOLD, 0, 1, *bounds)
        if name == "Tversky":
            return TverskySearch(row, self.rows, THRESHOLD, *TVERSKY, *bounds)
        return SubstructureScreenout(row, self.rows, *bounds)


def compare_weighted(bench: Bench, n_bits: int) -> None:
    """The screen's queries are stored rows with half of their ones cleared."""
    codes = datasets.fingerprints(N_ROWS, n_bits)
    queries, fpsim2 = datasets.fingerprints(N_QUERIES, n_bits, seed=1), FPSim2(codes)
    index = bitkin.BinaryIndex(n_bits, "dice")
    index.add(codes)
    parts = codes[:N_QUERIES] & datasets.uniform_codes(N_QUERIES, n_bits)
    near = partial(index.range_search, radius=1 - THRESHOLD)
    searches: dict[str, Any] = {
        "Dice": near,
        "Tversky": partial(near, tversky=TVERSKY),
        "screen": index.supersets,
    }
    with ThreadPoolExecutor(max(bench.thread_counts)) as pool:
        for name, ours in searches.items():
            asked, theirs = (
                parts if name == "screen" else queries,
                partial(fpsim2.weighted, name=name),
            )
            # FPSim2 compares in float32, and so may leave out a row at the very threshold.
            assert (
                0
                <= len(ours(asked).ids) - sum(map(len, map(theirs, asked)))
                <= 0.05 * len(ours(asked).ids)
            )
            batch = {"FPSim2": partial(lambda f, Q: list(pool.map(f, Q)), theirs, asked)}
            bench.race(f"{n_bits} bits, {name}, batch", partial(ours, asked), batch, N_QUERIES)
            single = {"FPSim2": partial(lambda f, Q: list(map(f, Q)), theirs, asked)}
            bench.race(f"{n_bits} bits, {name}, single", one_by_one(ours, asked), single, N_QUERIES)


def compare_butina(bench: Bench) -> None:
    """From the fingerprints of the National Cancer Institute's compounds that come with RDKit."""
    lines = Path(RDConfig.RDDataDir, "NCI", "first_5K.smi").read_text().splitlines()
    with rdBase.BlockLogs():
        molecules = list(filter(None, (Chem.MolFromSmiles(line.split()[0]) for line in lines)))
    rows = list(GetMorganGenerator(radius=2, fpSize=2048).GetFingerprints(molecules))

    def ours() -> Any:
        index = bitkin.BinaryIndex(2048, "tanimoto")
        index.add(rows)
        return index.groups(BUTINA_RADIUS, "butina")

    def theirs() -> Any:
        bulk = partial(DataStructs.BulkTanimotoSimilarity, returnDistance=True)
        lower = np.concatenate([bulk(rows[n], rows[:n]) for n in range(1, len(rows))])
        return Butina.ClusterData(lower, len(rows), BUTINA_RADIUS, isDistData=True)

    assert set(ours().kept_ids) == {cluster[0] for cluster in theirs()}
    bench.race(f"Butina, {len(rows):,} molecules", ours, {"RDKit": theirs})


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
        if bench.wants(f"{n_bits} bits, top 10, similarity"):
            compare(bench, n_bits)
        if bench.wants(f"{n_bits} bits, "):
            compare_weighted(bench, n_bits)
    if bench.wants("Butina, "):
        compare_butina(bench)
