"""Recall at default settings, on queries that the index never saw"""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import bitkin
from bench.hard_cases import CASES, Case
from bench.harness import Bench, best_seconds, duration, min_setting, using_threads
from bitkin._utils.matrices import Array
from bitkin.tuning.query_sample import recalls

KS = (1, 10, 100, 1000)
N_QUERIES = {1: 2000, 10: 2000, 100: 500, 1000: 200}
N_STORED = 1000  # rows that the peers are set on
HASH_INDEXES: dict[str, Callable[[str], Any]] = {
    "scan": lambda metric: bitkin.HashIndex(bitkin.ITQ(128, n_iter=10), metric),
    "buckets": lambda metric: bitkin.HashIndex(bitkin.PCAHash(96), metric, lookup="buckets"),
    "LSH": lambda metric: bitkin.LSHIndex(recall=0.95),
}


class Scorer:
    """Against exact search, which the tests hold to NumPy's."""

    def __init__(self, case: Case) -> None:
        self.case, self.exact = case, bitkin.VectorIndex(case.metric, recall=1)
        self.exact.add(case.rows)
        self.true = self.search(self.exact, KS[-1], len(case.queries))

    def options(self, n: int) -> dict[str, Any]:
        return {"deny": None if self.case.deny is None else self.case.deny[:n]}

    def search(self, index: Any, k: int, n: int, **options: Any) -> Array:
        return np.asarray(index.search(self.case.queries[:n], k, **self.options(n), **options)[0])

    def recall(self, index: Any, k: int, fewer: int = 1, **options: Any) -> float:
        found = self.search(index, k, N_QUERIES[k] // fewer, **options)
        return float(recalls(found, self.true[: len(found), :k]).mean())

    def range_recall(self, index: Any, n: int) -> float:
        """At the radius that holds a median query's 10 nearest."""
        radius, queries = float(np.median(self.true[:, 9])), self.case.queries[:n]
        found, true = (
            i.range_search(queries, radius, **self.options(n)) for i in (index, self.exact)
        )
        return len(found.ids) / len(true.ids)

    def recall_of_ids(self, ids: Array) -> float:
        """For a peer's results, with -1 where it found none."""
        found = self.exact.search(self.case.queries[: len(ids)], ids.shape[1], allow=ids)
        kths = self.true[:, ids.shape[1] - 1]
        pairs = zip(found.distances, kths, strict=False)
        return float(sum((row <= kth + 1e-6 * abs(kth)).sum() for row, kth in pairs) / ids.size)


def filled(index: Any, case: Case) -> Any:
    for batch in case.batches:
        index.add(batch)
    return index


def time_over_tuned(index: Any, scorer: Scorer, ks: tuple[int, ...]) -> list[tuple[float, float]]:
    """A query's time, and its ratio to that of the index tuned on these very queries."""
    tuned = copy.copy(index)
    tuned.tune(index.recall, queries=scorer.case.queries)
    results = []
    with using_threads(1):
        for k in ks:
            n = min(N_QUERIES[k], len(scorer.true))
            calls = {str(id(i)): partial(scorer.search, i, k, n) for i in (index, tuned)}
            own, best = best_seconds(calls, rounds=2).values()
            results.append((own / n, own / best))
    return results


def vector_row(scorer: Scorer) -> dict[str, str]:
    index = filled(bitkin.VectorIndex(scorer.case.metric), scorer.case)
    times = time_over_tuned(index, scorer, KS)
    return {f"k={k}": f"{scorer.recall(index, k):.3f}" for k in KS} | {
        "radius": f"{scorer.range_recall(index, 500):.3f}",
        "worst at 0.99": f"{min(scorer.recall(index, k, recall=0.99) for k in KS):.3f}",
        "time at k=10": duration(times[1][0]),
        "over tuned, each k": ", ".join(f"{ratio:.1f}x" for _, ratio in times),
    }


def hash_row(scorer: Scorer) -> dict[str, str]:
    row = dict.fromkeys(HASH_INDEXES, "-")
    unit = np.allclose(np.linalg.norm(scorer.case.rows[::100], axis=1), 1, atol=1e-3)
    for name, make in HASH_INDEXES.items():
        own = scorer
        if name == "LSH" and scorer.case.metric != "l2":
            if not unit:
                continue
            own = Scorer(scorer.case._replace(metric="l2"))
        index = filled(make(own.case.metric), own.case)
        found = [own.recall(index, k, fewer=2 if k == 1 else 5) for k in KS]
        row[name] = ", ".join(f"{r:.3f}" for r in [*found, own.range_recall(index, 100)])
    return row


def faiss_row(scorer: Scorer) -> dict[str, str]:
    """Each gets the smallest setting that attains 0.95 on stored rows, as a user would set it."""
    import faiss

    case, row = scorer.case, {}
    rows, first = case.rows, case.batches[0]
    if case.metric == "cosine":
        rows, first = (x / np.linalg.norm(x, axis=1, keepdims=True) for x in (rows, first))
    metric = faiss.METRIC_L2 if case.metric == "l2" else faiss.METRIC_INNER_PRODUCT
    own = np.random.default_rng(0).choice(len(first), N_STORED, replace=False)
    known = faiss.knn(first[own], first, 11, metric=metric)[0]
    sign, n_seen = (
        (1 if case.metric == "l2" else -1),
        0 if case.deny is None else case.deny.shape[1],
    )
    for name, knob in (f"IVF{round(len(first) ** 0.5)},Flat", "nprobe"), ("HNSW16", "efSearch"):
        index = faiss.index_factory(rows.shape[1], name, metric)
        index.train(first)
        index.add(first)
        set_width = partial(faiss.ParameterSpace().set_index_parameter, index, knob)

        def is_enough(k: int, width: int) -> bool:
            set_width(width)  # noqa: B023
            found = sign * index.search(first[own], k + 1)[0][:, 1:]  # noqa: B023
            kth = sign * known[:, k : k + 1]
            return bool((found <= kth + 1e-4 * np.abs(known[:, -1:])).mean() >= 0.95)

        widths = {k: min_setting(partial(is_enough, k), 1, 1024) or 1024 for k in (1, 10)}
        index.add(rows[len(first) :])
        attained = []
        for k, width in widths.items():
            set_width(width)
            ids = index.search(case.queries[:1000], k + n_seen)[1]
            if case.deny is not None:
                seen = np.array([np.isin(*pair) for pair in zip(ids, case.deny, strict=False)])
                ids = np.take_along_axis(
                    np.where(seen, -1, ids), seen.argsort(axis=1, kind="stable")[:, :k], 1
                )
            attained.append(f"{scorer.recall_of_ids(ids):.3f}")
        row[name[:4].rstrip("0123456789") + ", k=1 and 10"] = ", ".join(attained)
    return row


def run(bench: Bench) -> None:
    for label, measure in (
        ("VectorIndex", vector_row),
        ("HashIndex", hash_row),
        ("Faiss", faiss_row),
    ):
        for name in bench.data(*CASES) if bench.wants(label) else ():
            case = CASES[name](np.random.default_rng(0))
            bench.row({"case": name} | measure(Scorer(case)))
