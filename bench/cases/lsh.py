"""LSHIndex on up to 100,000 rows: its model against measurement, and its time beside a scan"""

import time
from dataclasses import replace
from functools import partial

import faiss

import bitkin
from bench import datasets
from bench.harness import Bench, Call, best_seconds, one_by_one
from bitkin._utils.matrices import Array

N_ROWS, N_QUERIES, N_JUDGED = 100_000, 1000, 300
# Faiss's scan takes the same time for each query, except that under L2 a large batch uses BLAS.
N_SINGLE, N_SCANNED = 200, 16


def run(bench: Bench) -> None:
    races = []
    for name in bench.data("sift", "states", "fashion", "wordnet", "patches"):
        data = datasets.load(name, N_QUERIES)
        data = replace(data, base=data.base[:N_ROWS].astype("float32"))
        queries = data.queries[:N_JUDGED]
        for p in (1, 2):
            if not bench.wants(label := f"{data.name}, p={p}"):
                continue
            index, start = bitkin.LSHIndex(p), time.perf_counter()
            index.add(data.base)
            seconds, predicted = time.perf_counter() - start, index.predict()
            truth = datasets.Truth(replace(data, queries=queries), p=p)
            bench.row(
                {
                    "set": data.name,
                    "p": p,
                    "predicted": f"{predicted.recall:.3f}",
                    "measured": f"{truth.recall(index.search(queries).ids):.3f}",
                    "predicted share of rows": f"{predicted.share_scanned:.1%}",
                    "tuning and building": f"{seconds:.1f} s",
                }
            )
            for threads in bench.each_thread_count():
                times = time_each_query(index, data, p)
                races += [(f"{label}, {way}", threads, times) for way in ("single", "batch")]
    for label, bench.threads, times in races:
        way = label.split()[-1]
        bench.report(label, times[way], {"Faiss flat": times[f"Faiss {way}"]})


def time_each_query(index: bitkin.LSHIndex, data: datasets.Dataset, p: int) -> dict[str, float]:
    flat = faiss.IndexFlat(data.base.shape[1], faiss.METRIC_L1 if p == 1 else faiss.METRIC_L2)
    flat.add(data.base)
    scan, queries = partial(flat.search, k=10), data.queries
    few, single = queries[:N_SCANNED], queries[:N_SINGLE]
    scanned = few if p == 1 else queries
    calls: dict[str, tuple[Call, Array]] = {
        "single": (one_by_one(index.search, single), single),
        "batch": (partial(index.search, queries), queries),
        "Faiss single": (one_by_one(scan, few), few),
        "Faiss batch": (partial(scan, scanned), scanned),
    }
    times = best_seconds({way: call for way, (call, _) in calls.items()}, rounds=2)
    return {way: times[way] / len(asked) for way, (_, asked) in calls.items()}
