"""VectorIndex against the fastest of its peers, each at its own best, at equal recall"""

import copy
import json
import math
import sys
import time
from collections.abc import Iterator
from functools import partial
from itertools import product

import numpy as np

import bitkin
from bench import datasets
from bench.harness import Bench, best_seconds, duration, min_setting, one_by_one
from bench.vector_peers import PEERS, Config, Search, Setting
from bitkin._utils.matrices import Array

SETS = (
    "sift",
    "wordnet",
    "fashion",
    "states",
    "headwords",
    "attention",
    "vocabulary",
    "factors",
    "views",
)
RECALLS, KS = (0.95, 0.99), (10, 100)
N_QUERIES, N_SINGLE = 1000, 300
SLOWEST_CONTENDER = 2  # a setting that takes this many times the best so far is not tuned further


class TooSlow(Exception):
    pass


def smallest_width(
    config: Config, truth: datasets.Truth, depth: float, target: float, limit: float
) -> tuple[int, float] | None:
    """The width that gives the recall, and a batch's CPU time with it, if under `limit`."""
    seconds = {}

    def is_enough(width: int) -> bool:
        search, start = config.searcher(Setting(truth.k, width, depth)), time.process_time()
        ids = search(truth.data.queries)
        seconds[width] = time.process_time() - start
        if not (enough := truth.recall(np.asarray(ids)) >= target) and seconds[width] > limit:
            raise TooSlow
        return enough

    try:
        width = min_setting(is_enough, min(16, config.max_width), config.max_width)
    except TooSlow:
        return None
    except RuntimeError as error:  # zvec refuses its largest settings
        print(
            f"{config.cache.name}, depth {depth}, past {max(seconds, default=0)}: {error}",
            file=sys.stderr,
        )
        return None
    return None if width is None else (width, seconds[width])


def contenders(
    peers: dict[str, list[Config]], truth: datasets.Truth, target: float
) -> Iterator[tuple[str, Config, Setting]]:
    """Each peer's two quickest settings that give the recall. The tuning is cached."""
    best = math.inf
    found: list[tuple[str, float, int, float, Config]] = []
    for name, configs in peers.items():
        own: list[tuple[float, int, float, Config]] = []
        for config in configs:
            path = config.cache.with_suffix(f".{truth.data.name}-{truth.k}-{target}.json")
            if not path.exists():
                tuned = []
                for depth in config.depths:
                    if pair := smallest_width(
                        config, truth, depth, target, SLOWEST_CONTENDER * best
                    ):
                        tuned.append([pair[1], pair[0], depth])
                        best = min(best, pair[1])
                path.write_text(json.dumps(tuned))
            own += [(t, width, depth, config) for t, width, depth in json.loads(path.read_text())]
        own.sort(key=lambda entry: entry[0])
        best = min([best, *(entry[0] for entry in own)])
        found += [(name, *entry) for entry in own[:2]]
    for name, seconds, width, depth, config in found:
        if seconds <= SLOWEST_CONTENDER * best:
            yield name, config, Setting(truth.k, width, depth)


def tuned_to(
    index: bitkin.VectorIndex, truth: datasets.Truth, target: float
) -> tuple[Search, float]:
    """Like a peer, the index is set to just give the recall on these queries, with no margin."""
    queries, k, index = truth.data.queries, truth.k, copy.copy(index)
    index.tune(target, k, queries)
    recalls: dict[float, float] = {}

    def asked(step: int) -> float:
        return 1 - (1 - target) * 200 / (step + 50)

    def is_enough(step: int) -> bool:
        recalls[step] = truth.recall(index.search(queries, k, recall=asked(step)).ids)
        return recalls[step] >= target

    step = min_setting(is_enough, 128, 1 << 20)
    assert step is not None
    recall = asked(step)
    return lambda Q: index.search(Q, k, recall=recall).ids, recalls[step]


def build(
    bench: Bench, data: datasets.Dataset, peers: dict[str, list[Config]]
) -> bitkin.VectorIndex:
    """Build times are CPU times, over all threads."""
    row, truth = {"set": data.name}, datasets.Truth(data)
    for store in ("int8", "float32"):
        index, start = bitkin.VectorIndex(data.metric, store=store), time.process_time()
        index.add(data.base)
        row["build"] = duration(time.process_time() - start)
        recall = truth.recall(index.search(data.queries).ids)
        row[f"{store}: memory, recall"] = f"{index.nbytes / data.base.nbytes:.2f}x, {recall:.3f}"
    quickest = min((config.build_seconds for config in peers.get("SymphonyQG", [])), default=0)
    bench.row(row | {"SymphonyQG's build": duration(quickest) if quickest else "-"})
    return index


def race(searches: dict[str, Search], queries: Array, is_single: bool) -> str:
    n_queries = N_SINGLE if is_single else len(queries)
    wrap = one_by_one if is_single else partial
    calls = {name: wrap(search, queries[:n_queries]) for name, search in searches.items()}
    times = {name: t / n_queries for name, t in best_seconds(calls, rounds=4).items()}
    own = times.pop("bitkin")
    if not times:
        return duration(own)
    peer = min(times, key=times.__getitem__)
    return (
        f"{duration(own)}; {peer.split('/')[0]} {duration(times[peer])}; {times[peer] / own:.1f}x"
    )


def compare(bench: Bench, data: datasets.Dataset) -> None:
    peers = {name: list(configs(data)) for name, configs in PEERS.items() if bench.names(name)}
    index = build(bench, data, peers)
    for k, target in product(KS, RECALLS):
        truth = datasets.Truth(data, k)
        ours, recall = tuned_to(index, truth, target)
        settings = list(contenders(peers, truth, target))
        for threads in bench.each_thread_count():
            searches = {
                f"{name}/{n}": config.searcher(setting._replace(threads=threads))
                for n, (name, config, setting) in enumerate(settings)
            }
            row: dict[str, object] = {
                "set": data.name,
                "k": k,
                "target": target,
                "our recall": f"{recall:.3f}",
            }
            for mode in "batch", "single":
                row[mode] = race({"bitkin": ours} | searches, data.queries, mode == "single")
            bench.row(row | {"threads": threads})


def run(bench: Bench) -> None:
    for name in bench.data(*SETS):
        compare(bench, datasets.load(name, N_QUERIES))
