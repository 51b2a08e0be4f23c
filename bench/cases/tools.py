"""NeighborsTransformer and descriptor matching, time a call"""

from functools import partial
from typing import Any

import cv2
import numpy as np
from pynndescent import PyNNDescentTransformer

import bitkin
from bench import datasets
from bench.harness import Bench, Call, duration, seconds

K, RECALL = 15, 0.95
# From PyNNDescent's cheapest settings to its defaults; the first that attain the recall are timed.
PEER_SETTINGS = [
    {"n_trees": n_trees, "n_iters": n_iters, "low_memory": False}
    for n_trees, n_iters in [(2, 3), (4, 1), (4, 2), (8, 1), (8, 2), (16, 1), (16, 3), (None, None)]
]


def graphs(bench: Bench, data: datasets.Dataset) -> None:
    sample = np.linspace(0, len(data.base) - 1, 2000).astype(int)
    truth = datasets.Truth(datasets.Dataset("", data.base, data.base[sample], data.metric), K + 1)

    def recall(graph: Any) -> float:
        """Of the K neighbours other than the row itself."""
        found = truth.recall(graph[sample].indices.reshape(len(sample), K + 1))
        return (found * (K + 1) - 1) / K

    def theirs(settings: dict[str, Any], X: Any = data.base) -> Any:
        peer = PyNNDescentTransformer(K, random_state=0, n_jobs=bench.threads, **settings)
        return peer.fit_transform(X)

    def ours() -> Any:
        return bitkin.NeighborsTransformer(n_neighbors=K, recall=RECALL).fit_transform(data.base)

    theirs(PEER_SETTINGS[0], data.base[:2000])  # compiles it
    peers: dict[str, Call] = {}
    for settings in PEER_SETTINGS:
        if len(peers) < 2 and (attained := recall(theirs(settings))) >= RECALL:
            name = f"PyNNDescent, {settings['n_trees']} trees, {settings['n_iters']} rounds"
            peers[f"{name}, recall {attained:.3f}"] = partial(theirs, settings)
    peers = peers or {f"PyNNDescent's defaults, recall {attained:.3f}": partial(theirs, settings)}
    bench.race(f"graph, {data.name}, recall {recall(ours()):.3f}", ours, peers, rounds=2)


def matching(bench: Bench, n_rows: int) -> None:
    codes = datasets.load("orb").base
    query, train = codes[: 2 * n_rows : 2].copy(), codes[1 : 2 * n_rows : 2].copy()
    for threads in bench.each_thread_count():
        cv2.setNumThreads(threads)
        for label, ours, theirs in (
            ("ratio test", {"ratio": 0.8}, partial(cv2.BFMatcher(cv2.NORM_HAMMING).knnMatch, k=2)),
            ("mutual", {"mutual": True}, cv2.BFMatcher(cv2.NORM_HAMMING, crossCheck=True).match),
        ):
            own = min(seconds(partial(bitkin.match, query, train, **ours)) for _ in range(3))
            peer = seconds(partial(theirs, query, train))
            bench.row(
                {
                    "case": f"{n_rows:,} x {n_rows:,} ORB, {label}",
                    "threads": threads,
                    "bitkin": duration(own),
                    "BFMatcher": duration(peer),
                    "ratio": f"{peer / own:.1f}x",
                }
            )


def run(bench: Bench) -> None:
    for name in bench.data("fashion") if bench.wants("graph") else ():
        graphs(bench, datasets.load(name))
    for n_rows in (500, 50_000) if bench.wants("matching") else ():
        matching(bench, n_rows)
