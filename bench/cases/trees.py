"""Exact trees beside VectorIndex as the dimension grows, time a query for the top 10"""

import time
from functools import partial

import numpy as np
from rtree import index as rtree
from scipy.spatial import KDTree

import bitkin
from bench import datasets
from bench.harness import Bench, Call, best_seconds, duration, one_by_one
from bitkin._utils.matrices import Array

N_ROWS, K = 100_000, 10


def compare(bench: Bench, rows: Array, queries: Array) -> None:
    dim, builds = rows.shape[1], [time.perf_counter()]
    (index := bitkin.VectorIndex()).add(rows)
    builds.append(time.perf_counter())
    tree = KDTree(rows)
    builds.append(time.perf_counter())
    boxes = np.arange(len(rows)), rows.astype(float), rows.astype(float)
    rectangles = rtree.Index(boxes, properties=rtree.Property(dimension=dim))
    builds.append(time.perf_counter())

    few, some = queries[:10].astype(float), queries[: 1000 if dim <= 8 else 100]
    calls: dict[str, tuple[Call, int]] = {
        "bitkin": (partial(index.search, queries, K), len(queries)),
        "bitkin, single": (one_by_one(partial(index.search, k=K), some), len(some)),
        "KD-tree": (partial(tree.query, some, K, workers=bench.threads), len(some)),
        "KD-tree, single": (one_by_one(partial(tree.query, k=K), some), len(some)),
        "Rtree": (partial(rectangles.nearest_v, few, few, num_results=K, strict=True), len(few)),
    }
    times = best_seconds({name: call for name, (call, _) in calls.items()}, rounds=2)
    kth = tree.query(some, K)[0][:, -1:]
    bench.row(
        {
            "dimensions": dim,
            "threads": bench.threads,
            "recall": f"{(index.search(some, K).distances <= kth * (1 + 1e-5)).mean():.3f}",
            **{name: duration(times[name] / count) for name, (_, count) in calls.items()},
            "builds": ", ".join(map(duration, np.diff(builds))),
        }
    )


def run(bench: Bench) -> None:
    for name in bench.data("sift"):
        data = datasets.load(name, 1000)
        rows = data.base[:: max(1, len(data.base) // N_ROWS)]
        axes = np.linalg.eigh(np.cov(rows.T))[1][:, ::-1].astype(np.float32)
        for dim in (2, 4, 8, 16, 32, 64, 128):
            for _ in bench.each_thread_count() if dim <= len(axes) else ():
                compare(bench, rows @ axes[:, :dim], data.queries @ axes[:, :dim])
