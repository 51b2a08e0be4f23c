"""AdditiveHash's searches beside Faiss's, with codes alone: a scan of 1M rows, and lists of 10M"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import faiss
import numpy as np

import bitkin
from bench import datasets
from bench.cases.quantizers import residual_quantizer
from bench.harness import Bench, min_setting, one_by_one
from bitkin._utils.matrices import Array
from bitkin.evaluation import recall_at_k

N_QUERIES, N_SINGLE, N_COPIES, SHORTLIST, LIST_BYTES = 500, 50, 10, 100, 8
# It takes 12 bytes a row and an id, as our lists do, and ranks its lists by a graph.
LIST_PEERS = ("OPQ24_96,IVF4096_HNSW32,PQ24x4fsr",)


def race(bench: Bench, label: str, ours: Any, peers: dict[str, Any], queries: Array) -> None:
    few = queries[:N_SINGLE]
    for mode, wrap, asked in ("batch", partial, queries), ("single", one_by_one, few):
        calls = {name: wrap(search, asked) for name, search in peers.items()}
        bench.race(f"{label}, {mode}", wrap(ours, asked), calls, len(asked), 2)


def scans(bench: Bench, data: datasets.Dataset) -> None:
    """Both sides learn little, since a scan takes the same time however good its codes are."""
    sample, queries = data.base[:20_000], data.queries[:100]
    for n_bytes in 4, 8, 16:
        index = bitkin.HashIndex(
            bitkin.AdditiveHash(8 * n_bytes, n_iter=50).fit(sample), store=None
        )
        index.add(data.base)
        residual = residual_quantizer("sift", n_bytes, 1, faiss.AdditiveQuantizer.ST_norm_float)
        peers = {"RQ, with norms": residual}
        for name in f"PQ{n_bytes}np", f"PQ{2 * n_bytes}x4fs":
            peers[name] = faiss.index_factory(sample.shape[1], name)
            peers[name].train(sample)
        for peer in peers.values():
            peer.add(data.base)
        searches = {name: partial(peer.search, k=10) for name, peer in peers.items()}
        coarse = {name: searches.pop(name) for name in list(searches)[-1:]}
        race(bench, f"scan, {n_bytes} bytes", index.search, searches, queries)
        race(bench, f"scan, {n_bytes} bytes, beside 4-bit tables", index.search, coarse, queries)


def noisy_copies(rows: Array) -> Iterator[Array]:
    for seed in range(N_COPIES):
        yield rows + 12 * np.random.default_rng(seed).standard_normal(rows.shape, np.float32)


def lists(bench: Bench, data: datasets.Dataset) -> None:
    paths = {name: datasets.HOME / f"lists-{name}" for name in ("bitkin", *LIST_PEERS, "truth.npy")}
    for name, path in paths.items():
        if path.exists():
            continue
        sample = next(noisy_copies(data.base[:160_000]))
        if name == "truth.npy":
            best = faiss.ResultHeap(len(data.queries), 10)
            for copy, rows in enumerate(noisy_copies(data.base)):
                distances, ids = faiss.knn(data.queries, rows, 10)
                best.add_result(distances, ids + copy * len(rows))
            best.finalize()
            np.save(path, best.I)
        elif name == "bitkin":
            hasher = bitkin.AdditiveHash(8 * LIST_BYTES, n_iter=300).fit(sample[:100_000])
            own = bitkin.HashIndex(hasher, lookup="buckets", store=None)
            for rows in noisy_copies(data.base):
                own.add(rows)
            own.save(path)
        else:
            peer = faiss.index_factory(sample.shape[1], name)
            peer.train(sample)
            for rows in noisy_copies(data.base):
                peer.add(rows)
            faiss.write_index(peer, str(path))

    index, true, queries = bitkin.load(paths["bitkin"]), np.load(paths["truth.npy"]), data.queries
    target, searches = recall_at_k(index.search(queries, SHORTLIST).ids, true), {}
    row = {
        "rows": f"{len(index):,}",
        "bytes a row": f"{index.nbytes / len(index):.1f}",
        "share": f"{target:.3f}",
    }
    for name in LIST_PEERS:
        peer = faiss.read_index(str(paths[name]))

        def attained(n_probes: int, peer: Any = peer) -> float:
            setting = f"nprobe={n_probes},quantizer_efSearch={max(16, 2 * n_probes)}"
            faiss.ParameterSpace().set_index_parameters(peer, setting)
            return recall_at_k(peer.search(queries, SHORTLIST)[1], true)

        n_probes = min_setting(lambda n: attained(n) >= target, 4, 256)
        row[name] = f"{attained(n_probes or 256):.3f} at nprobe {n_probes or 256}"
        if n_probes:
            searches[name] = partial(peer.search, k=SHORTLIST)
    bench.row(row)
    if searches:
        race(bench, "lists", partial(index.search, k=SHORTLIST), searches, queries)


def run(bench: Bench) -> None:
    data = datasets.load("sift", N_QUERIES)
    for label, measure in ("scan", scans), ("lists", lists):
        if bench.wants(label):
            measure(bench, data)
