"""Time and added memory to fit 32 bits given every row of a large set, and to score the codes"""

import time
import tracemalloc
from collections.abc import Callable
from functools import partial

import bitkin
from bench import datasets
from bench.cases.learners import LEARNERS
from bench.harness import Bench, duration
from bitkin.evaluation import hamming_ranking


def cost(call: Callable[[], object]) -> dict[str, str]:
    """Tracing slows Python, so the time comes from a run of its own."""
    start = time.perf_counter()
    call()
    seconds = time.perf_counter() - start
    tracemalloc.start()
    call()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return {"time": duration(seconds), "peak of arrays": f"{peak / 1e6:.0f} MB"}


def run(bench: Bench) -> None:
    for name in bench.data("sift"):
        data = datasets.load(name, n_queries=10_000)
        coarse = bitkin.ITQ(4).fit(data.base)  # its 16 buckets stand in for classes
        labels, query_labels = (coarse.transform(rows)[:, 0] for rows in (data.base, data.queries))
        calls: dict[str, Callable[[], object]] = {}
        for cls, arguments, supervised in LEARNERS:
            if "published" not in arguments:
                fit = partial(getattr(bitkin, cls)(32, **arguments).fit, data.base)
                calls[f"{cls} {arguments or ''}"] = fit
                if supervised:
                    calls[f"{cls} {arguments or ''} + labels"] = partial(fit, labels)
        hasher = bitkin.ITQ(32).fit(data.base)
        codes = hasher.transform(data.queries), hasher.transform(data.base)
        ranking = partial(hamming_ranking, *codes, query_labels, labels)
        calls[f"hamming_ranking, {len(data.queries):,} queries"] = ranking
        for threads in bench.each_thread_count():
            for label, call in calls.items():
                if bench.wants(label):
                    bench.row({data.name: label, "threads": threads, **cost(call)})
