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
    with ExitStack() as stack:
        indexes = {
            f"{n} worker(s)": stack.enter_context(ShardedIndex(empty, n_workers=n)) for n in (1, 2)
        }
        for index in indexes.values():
            index.add(rows)
        empty.add(rows)
        for mode, some in ("batch", queries), ("lone", queries[:1]):
            calls: dict[str, Call] = {
                name: partial(index.search, some) for name, index in indexes.items()
            }
            calls["in process"] = partial(empty.search, some, n_threads=1)
            times = best_seconds(calls, rounds=4, keep_all=True)
            one, two, _ = times.values()
            cells = {name: duration(seconds / len(some)) for name, seconds in times.items()}
            bench.row({"case": f"{label}, {mode}", **cells, "two over one": f"{one / two:.2f}x"})


def run(bench: Bench) -> None:
    orb, sift = datasets.load("orb", 10_000), datasets.load("sift", 10_000)
    compare(bench, "BinaryIndex, orb", bitkin.BinaryIndex(256), orb.base, orb.queries)
    compare(
        bench, "VectorIndex, sift", bitkin.VectorIndex(), sift.base, np.tile(sift.queries, (2, 1))
    )
