"""The pairs of near-duplicate vectors, from the rows to the result, beside Faiss and semhash"""

import time
from collections.abc import Iterator
from typing import Any

import faiss
import numpy as np

import bitkin
from bench import datasets
from bench.harness import Bench, duration, min_setting
from bitkin._utils.matrices import Array

N_JUDGED, N_TIMED, RECALL = 2000, 20_000, 0.95
DUPLICATED = 0.1  # the radius gives this share of the rows a neighbour


def recall_of(found: Array, true: Array) -> float:
    return float(np.isin(true, found).mean())


def keys_of(index: Any, rows: Array, numbers: Array, square: float) -> Array:
    """The pairs of these rows that a Faiss index finds, each as one number."""
    limits, _, others = index.range_search(rows[numbers], square)
    own = numbers.repeat(np.diff(limits).astype(np.int64))
    return np.asarray(
        (np.minimum(own, others) * len(rows) + np.maximum(own, others))[own != others]
    )


def faiss_times(rows: Array, square: float, true: Array) -> Iterator[tuple[float, str]]:
    """Its search is timed on some of the rows, and scaled up. Either end may find a pair."""
    ends = np.unique([true // len(rows), true % len(rows)])
    for n_lists in (round(factor * len(rows) ** 0.5) for factor in (1, 3)):
        start, index = time.perf_counter(), faiss.index_factory(rows.shape[1], f"IVF{n_lists},Flat")
        index.train(rows[:: max(1, len(rows) // (40 * n_lists))])
        index.add(rows)
        build = time.perf_counter() - start

        def is_enough(n_probes: int, index: Any = index) -> bool:
            index.nprobe = n_probes
            return recall_of(keys_of(index, rows, ends, square), true) >= RECALL

        index.nprobe, start = min_setting(is_enough, 1, n_lists), time.perf_counter()
        index.range_search(rows[:N_TIMED], square)
        search = (time.perf_counter() - start) * len(rows) / N_TIMED
        yield build + search, f"IVF{n_lists}, nprobe {index.nprobe}"


def semhash_seconds(rows: Array, radius: float) -> float:
    from semhash import SemHash

    start, records = time.perf_counter(), list(map(str, range(len(rows))))
    SemHash.from_embeddings(rows, records, model=None).self_deduplicate(1 - radius)
    return time.perf_counter() - start


def run(bench: Bench) -> None:
    for name in bench.data("wordnet", "sift"):
        rows, metric = (data := datasets.load(name)).base, data.metric
        judged = np.random.default_rng(0).choice(len(rows), N_JUDGED, replace=False)
        (flat := faiss.IndexFlatL2(rows.shape[1])).add(rows)
        square = float(np.quantile(flat.search(rows[judged], 2)[0][:, 1], DUPLICATED))
        radius, true = (
            square / 2 if metric == "cosine" else square**0.5,
            keys_of(flat, rows, judged, square),
        )
        for threads in bench.each_thread_count():
            start, index = time.perf_counter(), bitkin.VectorIndex(metric)
            index.add(rows)
            left, right, _ = index.pairs(radius)
            own, (seconds, setting) = (
                time.perf_counter() - start,
                min(faiss_times(rows, square, true)),
            )
            theirs = (
                semhash_seconds(rows, radius)
                if metric == "cosine" and bench.names("semhash")
                else 0
            )
            bench.row(
                {
                    "set": name,
                    "threads": threads,
                    "radius": f"{radius:.3g}",
                    "pairs": f"{len(left):,}",
                    "recall": f"{recall_of(left * len(rows) + right, true):.3f}",
                    "bitkin": duration(own),
                    "Faiss": f"{setting}: {duration(seconds)}, {seconds / own:.1f}x",
                    "semhash": f"{duration(theirs)}, {theirs / own:.1f}x" if theirs else "-",
                }
            )
