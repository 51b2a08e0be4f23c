"""A ShardedIndex on one and two workers of one thread each, time a query"""

from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np

import bitkin
from bench import datasets
from bench.harness import Bench, Call, best_seconds, duration
from bitkin.distributed import ShardedIndex


def compare(bench: Bench, label: str, empty: Any, rows: Any, queries: Any) -> None:
    clusters = {
        "1 worker": {"n_workers": 1},
        "2 shards": {"n_workers": 2},
        "2 replicas": {"n_workers": 2, "replicas": 2},
    }
    with ExitStack() as stack:
        indexes = {
            name: stack.enter_context(ShardedIndex(empty, **options))
            for name, options in clusters.items()
        }
        for index in indexes.values():
            index.add(rows)
        empty.add(rows)
        for mode, some in ("batch", queries), ("single", queries[:1]):
            calls: dict[str, Call] = {"no Dask": partial(empty.search, some, n_threads=1)}
            calls |= {name: partial(index.search, some) for name, index in indexes.items()}
            times = best_seconds(calls, rounds=5, keep_all=True)
            cells = {name: duration(seconds / len(some)) for name, seconds in times.items()}
            for name in "2 shards", "2 replicas":
                cells[name] += f", {times['1 worker'] / times[name]:.2f}x"
            bench.row({"case": f"{label}, {mode}", **cells})


def run(bench: Bench) -> None:
    if bench.wants(label := "BinaryIndex, orb"):
        orb = datasets.load("orb", 10_000)
        compare(bench, label, bitkin.BinaryIndex(256), orb.base, orb.queries)
    sift = datasets.load("sift", 10_000)
    queries = np.tile(sift.queries, (2, 1))
    if bench.wants(label := "VectorIndex, sift"):
        compare(bench, label, bitkin.VectorIndex(), sift.base, queries)
    if bench.wants(label := "VectorIndex, sorted sift"):
        order = bitkin.PCAHash(1).fit(sift.base).project(sift.base).ravel().argsort()
        compare(bench, label, bitkin.VectorIndex(), sift.base[order], queries)
