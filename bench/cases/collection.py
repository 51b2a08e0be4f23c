"""Collection beside LanceDB, Chroma and zvec: loading, lone searches with fields, small writes"""

import time
from collections import defaultdict
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np

import bitkin
from bench import datasets
from bench.harness import Bench, duration, min_setting, using_threads
from bench.store_peers import STORES, K, Records, Span, Store
from bitkin._utils.matrices import Array

NUMBERS, SHARES, RECALL = 1_000_000, (0.5, 0.01, 0.0001), 0.95
N_QUERIES, MIN_QUERIES, N_WRITES, N_UPSERTS = 400, 5, 30, 100
PASS_SECONDS = 0.5  # a slow store gets fewer queries


class Task(NamedTuple):
    """Queries, each with its filter and the keys of its true neighbours."""

    queries: Array
    spans: list[Span]
    truths: list[set[str]]

    def run(
        self, store: Store, width: int, n_queries: int, writes: list[Records]
    ) -> tuple[float, float]:
        """The mean time of a search, and the recall. A write comes before each of the first."""
        seconds, n_found = 0.0, 0
        for at in range(n_queries):
            if writes:
                store.upsert(writes[at])
            start = time.perf_counter()
            keys = store.search(self.queries[at], self.spans[at], width)
            seconds += time.perf_counter() - start
            n_found += len(self.truths[at].intersection(keys))
        return seconds / n_queries, n_found / sum(map(len, self.truths[:n_queries]))

    def shifted(self, by: int) -> Task:
        """With filters that no store has seen. They match the same rows: numbers are GAP apart."""
        return self._replace(spans=[span and (span[0] - by, span[1]) for span in self.spans])


GAP = 1000  # between numbers


def make_records(data: datasets.Dataset, rng: np.random.Generator) -> Records:
    n_rows, vectors = len(data.base), data.base
    if data.name == "sift":  # whole bytes would favour us
        vectors = vectors + rng.random(vectors.shape, np.float32)
    numbers = GAP * rng.integers(1, NUMBERS + 1, n_rows)
    tenants = [f"tenant {number}" for number in rng.integers(100, size=n_rows)]
    return Records(
        [f"doc-{row}" for row in rng.permutation(n_rows)], vectors, numbers.tolist(), tenants
    )


def make_tasks(records: Records, queries: Array, rng: np.random.Generator) -> dict[str, Task]:
    vectors, numbers = records.vectors, np.array(records.numbers)
    scores = np.einsum("ij,ij->i", vectors, vectors) - 2 * queries @ vectors.T

    def task(spans: list[Span]) -> Task:
        truths = []
        for own, span in zip(scores, spans, strict=True):
            low, high = span or (0, np.inf)
            rows = np.flatnonzero((numbers >= low) & (numbers < high))
            best = rows[own[rows].argpartition(min(K, len(rows)) - 1)[:K]] if len(rows) else []
            truths.append({records.keys[row] for row in best})
        return Task(queries, spans, truths)

    tasks = {"no filter": task([None] * len(queries))}
    for share, kind in product(SHARES, ("new", "repeated")):
        size = round(share * NUMBERS)
        lows = rng.integers(1, NUMBERS - size, len(queries) if kind == "new" else 1).tolist()
        spans: list[Span] = [(GAP * low, GAP * (low + size)) for low in lows]
        tasks[f"{kind} filter, {100 * share:g}%"] = task(spans * (len(queries) // len(spans)))
    return tasks


def searches(store: Store, task: Task, is_new: bool) -> tuple[int, float, float]:
    """The smallest width that attains the recall, and its best time and its recall."""
    n_passes = 0

    def run(n_queries: int, width: int) -> tuple[float, float]:
        nonlocal n_passes
        n_passes += is_new
        return task.shifted(n_passes).run(store, width, n_queries, [])

    run(1, min(16, store.max_width))  # the first search of a field reads it
    seconds = run(2, min(16, store.max_width))[0]
    n_queries = min(N_QUERIES, max(MIN_QUERIES, int(PASS_SECONDS / seconds)))
    width = store.max_width
    if width > 1:
        width = min_setting(lambda w: run(n_queries, w)[1] >= RECALL, 16, width) or width
    return width, *min(run(n_queries, width) for _ in range(3 if seconds < 0.05 else 1))


def written_bytes() -> int:
    return int(Path("/proc/self/io").read_text().split("write_bytes:")[1].split()[0])


def measure(store: Store, records: Records, tasks: dict[str, Task]) -> dict[str, tuple[float, str]]:
    """For each job, its time and a note."""
    rng, start = np.random.default_rng(1), time.perf_counter()
    store.load(records)
    store.search(records.vectors[0], None, 1)
    results = {"load until searchable": (time.perf_counter() - start, "")}

    def rewrites(n: int) -> list[Records]:
        return [records.take(rng.choice(len(records.keys), 10, False).tolist()) for _ in range(n)]

    with using_threads(1):
        widths = {}
        for job, task in tasks.items():
            widths[job], seconds, recall = searches(store, task, job.startswith("new"))
            results[job] = seconds, f"{recall:.3f}"
        for job, task in tasks.items():
            if not job.startswith("new"):
                n = N_WRITES if results[job][0] < 0.05 else 2
                seconds, _ = task.run(store, widths[job], n, rewrites(n))
                results[f"{job}, after a write"] = seconds, ""
    batches, start = rewrites(N_UPSERTS), time.perf_counter()
    for batch in batches:
        store.upsert(batch)
        getattr(store, "sync", int)()  # zvec syncs only when asked
    return results | {"upsert of ten rows": ((time.perf_counter() - start) / N_UPSERTS, "")}


def long_run(bench: Bench, name: str, path: Path, records: Records) -> None:
    """Ten rows a write, half of them new, up to a third as many rows as it had."""
    rng, n_rows = np.random.default_rng(2), len(records.keys)
    start = time.perf_counter()
    with bitkin.Collection(path) as collection:
        collection.search(records.vectors[0])
        row = {"set": name, "open and search": duration(time.perf_counter() - start)}
        start = time.perf_counter()
        collection.search(records.vectors[0], where={"tenant": "tenant 0"})
        row["first filter on a field"] = duration(time.perf_counter() - start)
        n_writes, own_bytes, before, times = n_rows // 30, 0, written_bytes(), []
        for turn in range(n_writes):
            batch = records.take(np.unique(rng.integers(n_rows, size=10)).tolist())
            keys = [f"{key}-{turn}" if at % 2 else key for at, key in enumerate(batch.keys)]
            own_bytes += batch.vectors.nbytes + len("".join(keys + batch.tenants)) + 8 * len(keys)
            start = time.perf_counter()
            collection.upsert(keys, batch.vectors, batch.fields())
            times.append(time.perf_counter() - start)
    summary = (duration(float(f(times))) for f in (np.median, np.mean, np.max))
    row |= {"upserts": f"{n_writes:,}", "median, mean, longest": ", ".join(summary)}
    bench.row(
        row | {"bytes written over their own": f"{(written_bytes() - before) / own_bytes:.1f}x"}
    )


def run(bench: Bench) -> None:
    for name in bench.data("wordnet", "sift"):
        rng, data = np.random.default_rng(0), datasets.load(name, N_QUERIES)
        records = make_records(data, rng)
        tasks = make_tasks(records, data.queries, rng)
        table: dict[str, dict[str, tuple[float, str]]] = defaultdict(dict)
        with TemporaryDirectory(dir=datasets.HOME) as folder:
            for store, make in STORES.items():
                if store == "bitkin" or bench.names(store.split()[0]):
                    for job, result in measure(make(Path(folder, store)), records, tasks).items():
                        table[job][store] = result
                if store == "bitkin":  # before the peers' threads are there to write too
                    long_run(bench, name, Path(folder, store), records)
            for job, results in table.items():
                cells = {s: f"{duration(t)} {note}".strip() for s, (t, note) in results.items()}
                own = results.pop("bitkin")[0]
                best = min((seconds for seconds, _ in results.values()), default=np.nan)
                bench.row({"set": name, "job": job} | cells | {"ratio": f"{best / own:.1f}x"})
