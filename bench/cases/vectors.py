"""VectorIndex against every peer at its own best, queries a second at recall@10"""

import copy
import json
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

import bitkin
from bench import datasets
from bench.harness import Bench, Call, best_seconds, min_setting, one_by_one
from bench.vector_peers import PEERS, Config, Search
from bitkin._utils.matrices import Array

RECALLS = (0.9, 0.95, 0.99)
N_LONE = 300


def settled(
    config: Config, data: datasets.Dataset, truth: datasets.Truth
) -> dict[float, list[list[int]]]:
    """For each recall, the smallest search width at each rescoring depth. The result is cached."""
    path = config.cache.with_suffix(".json")
    if not path.exists():
        found: dict[str, list[list[int]]] = {}
        for depth in config.depths:

            def recall(width: int, depth: int = depth, seen: dict[int, float] = {}) -> float:  # noqa: B006
                if width not in seen:
                    seen[width] = truth.recall(config.search(width, depth, 0, data.queries))
                return seen[width]

            for target in RECALLS:
                width = min_setting(lambda n: recall(n) >= target, 16, config.max_width)  # noqa: B023
                if width is None:
                    break
                found.setdefault(str(target), []).append([width, depth])
        path.write_text(json.dumps(found))
    return {float(target): pairs for target, pairs in json.loads(path.read_text()).items()}


def contenders(
    configs: list[Config],
    data: datasets.Dataset,
    truth: datasets.Truth,
    target: float,
    threads: int,
) -> Iterator[Search]:
    """A peer's two quickest settings that attain the recall."""
    searches = [
        partial(config.search, width, depth, threads)
        for config in configs
        for width, depth in settled(config, data, truth).get(target, [])
    ]
    calls = {str(n): partial(search, data.queries[:500]) for n, search in enumerate(searches)}
    times = best_seconds(calls, rounds=1)
    return (searches[int(n)] for n in sorted(times, key=times.__getitem__)[:2])


def tuned_to(
    index: bitkin.VectorIndex, queries: Array, truth: datasets.Truth, target: float
) -> tuple[bitkin.VectorIndex, float]:
    """Like a peer, the index is set to just attain the recall on these queries, with no margin."""
    asked = target
    attained: list[tuple[bitkin.VectorIndex, float]] = []
    while len(attained) < 3:
        tuned = copy.copy(index)
        tuned.tune(asked)
        recall = truth.recall(tuned.search(queries).ids)
        if recall >= target:
            attained.append((tuned, recall))
        if 0 <= recall - target < 0.04 * (1 - target):
            break
        asked = 1 - (1 - asked) * 0.98 * (1 - target) / max(1 - recall, 0.2 * (1 - target))
    return min(attained, key=lambda pair: pair[1])


def ids_from(index: bitkin.VectorIndex, queries: Array) -> Array:
    return index.search(queries).ids


def compare(bench: Bench, data: datasets.Dataset) -> None:
    truth, queries = datasets.Truth(data), data.queries
    peers = {name: list(build(data)) for name, build in PEERS.items() if bench.wants(name)}
    for name, configs in peers.items():
        for config in configs:
            settled(config, data, truth)
        bench.row(
            {
                "set": data.name,
                "index": name,
                "quickest build": f"{min(c.build_seconds for c in configs):.1f} s",
            }
        )
    for store in ("int8", "float32"):
        index, start = bitkin.VectorIndex(data.metric, store=store), time.perf_counter()
        index.add(data.base)
        seconds = time.perf_counter() - start
        bench.row(
            {
                "set": data.name,
                "store": store,
                "build and calibration": f"{seconds:.1f} s",
                "memory": f"{index.nbytes / data.base.nbytes:.2f}x",
                "recall": f"{truth.recall(index.search(queries).ids):.3f}",
            }
        )

    curves: dict[str, list[tuple[float, float]]] = {}
    for target in RECALLS:
        tuned, recall = tuned_to(index, queries, truth, target)
        for threads in bench.each_thread_count():
            searches: dict[str, Search] = {"bitkin": partial(ids_from, tuned)}
            for name, configs in peers.items():
                searches |= {
                    f"{name}/{n}": s
                    for n, s in enumerate(contenders(configs, data, truth, target, threads))
                }
            modes: dict[str, tuple[dict[str, Call], int]] = {
                "batch": ({name: partial(s, queries) for name, s in searches.items()}, len(queries))
            }
            if threads == 1:
                modes["single"] = (
                    {name: one_by_one(s, queries[:N_LONE]) for name, s in searches.items()},
                    N_LONE,
                )
            for mode, (calls, count) in modes.items():
                rates = dict.fromkeys(["bitkin", *peers], 0.0)
                for name, seconds in best_seconds(calls, rounds=4, keep_all=True).items():
                    rates[name.split("/")[0]] = max(rates[name.split("/")[0]], count / seconds)
                cells = {name: f"{rate:,.0f}" if rate else "-" for name, rate in rates.items()}
                fastest = max(rate for name, rate in rates.items() if name != "bitkin")
                bench.row(
                    {
                        "set": data.name,
                        "target": target,
                        "our recall": f"{recall:.3f}",
                        "mode": mode,
                        "threads": threads,
                    }
                    | cells
                    | {"ratio": f"{rates['bitkin'] / fastest:.1f}x" if fastest else "-"}
                )
                if mode == "batch":
                    for name in filter(rates.__getitem__, rates):
                        curves.setdefault(f"{name}/{threads}", []).append(
                            (recall if name == "bitkin" else target, rates[name])
                        )
    plot(data.name, curves, bench.thread_counts)


def plot(name: str, curves: dict[str, list[tuple[float, float]]], thread_counts: list[int]) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(4 * len(thread_counts), 3.2), layout="constrained")
    panels = figure.subplots(1, len(thread_counts), sharey=True, squeeze=False)[0]
    colours = {index: f"C{n}" for n, index in enumerate(["bitkin", *PEERS])}
    for label, points in curves.items():
        index, threads = label.split("/")
        panels[thread_counts.index(int(threads))].semilogy(
            *np.transpose(points), "o-", color=colours[index], label=index
        )
    for panel, count in zip(panels, thread_counts, strict=True):
        panel.set(title=f"{name}, {count} thread{'s' * (count > 1)}", xlabel="recall@10")
        panel.grid(alpha=0.3, which="both")
    panels[0].set_ylabel("queries a second")
    handles, labels = panels[0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside right center", fontsize="small")
    Path("build").mkdir(exist_ok=True)
    figure.savefig(f"build/{name}.png", dpi=90)


def run(bench: Bench) -> None:
    for name in bench.data("fashion", "wordnet", "sift", "patches"):
        compare(bench, datasets.load(name))
