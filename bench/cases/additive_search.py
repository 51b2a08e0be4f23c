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
from bitkin._utils.kmeans import kmeans
from bitkin._utils.matrices import Array
from bitkin.evaluation import recall_at_k

N_QUERIES, N_SINGLE, N_COPIES, SHORTLIST, MAX_PROBES = 2000, 500, 10, 100, 512
# By our code's bytes. Faiss's codes have 4 more, since our lists keep a row's number beside its id.
LIST_PEERS = {
    n_bytes: [
        f"OPQ{n_tables}_120,IVF{n_lists}_HNSW32,PQ{n_tables}x4{form}"
        for n_lists, form in ((4096, "fsr"), (16384, "fsr"), (16384, "fs"))
    ]
    for n_bytes, n_tables in ((8, 24), (16, 40))
}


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


def own_lists(rows: Array, n_bytes: int) -> Any:
    """The tables are trained for less long than by default, which favours the peer."""
    if not (path := datasets.HOME / f"lists-{n_bytes}.bitkin").exists():
        hasher = bitkin.AdditiveHash(8 * n_bytes, n_iter=300)
        hasher.fit(next(noisy_copies(rows[:: len(rows) // 100_000])))
        index = bitkin.HashIndex(hasher, lookup="buckets", store=None)
        for copy in noisy_copies(rows):
            index.add(copy)
        index.save(path)
    return bitkin.load(path)


def peer_lists(rows: Array, factory: str) -> Any:
    if not (path := datasets.HOME / f"lists-{factory}.faiss").exists():
        peer, sample = faiss.index_factory(rows.shape[1], factory), next(noisy_copies(rows[::2]))
        rotation, lists = peer.chain.at(0), faiss.extract_index_ivf(peer)
        rotation.train(sample[::25])
        # A quantiser that has its centroids is not trained again, and our k-means is far quicker.
        centroids = kmeans(rotation.apply(sample), lists.nlist, 10, np.random.default_rng(0))[0]
        lists.quantizer.add(centroids)
        peer.train(sample[::5])
        for copy in noisy_copies(rows):
            peer.add(copy)
        faiss.write_index(peer, str(path))
    return faiss.read_index(str(path))


def true_neighbours(data: datasets.Dataset) -> Array:
    if not (path := datasets.HOME / "lists-truth.npy").exists():
        best = faiss.ResultHeap(len(data.queries), 10)
        for number, copy in enumerate(noisy_copies(data.base)):
            distances, ids = faiss.knn(data.queries, copy, 10)
            best.add_result(distances, ids + number * len(copy))
        best.finalize()
        np.save(path, best.I)
    return np.asarray(np.load(path))


def set_probes(peer: Any, n_probes: int) -> Any:
    setting = f"nprobe={n_probes},quantizer_efSearch={max(16, n_probes)}"
    faiss.ParameterSpace().set_index_parameters(peer, setting)
    return peer


def lists(bench: Bench, data: datasets.Dataset, n_bytes: int) -> None:
    index, true, queries = own_lists(data.base, n_bytes), true_neighbours(data), data.queries
    target, searches = recall_at_k(index.search(queries, SHORTLIST).ids, true), {}
    row = {
        "rows": f"{len(index):,}",
        "bytes a row": f"{index.nbytes / len(index):.1f}",
        "share": f"{target:.3f}",
    }
    for name in LIST_PEERS[n_bytes]:
        peer = peer_lists(data.base, name)

        def attained(n_probes: int, peer: Any = peer) -> float:
            return recall_at_k(set_probes(peer, n_probes).search(queries, SHORTLIST)[1], true)

        n_probes = min_setting(lambda n: attained(n) >= target, 4, MAX_PROBES)
        row[name] = f"{attained(n_probes or MAX_PROBES):.3f} at nprobe {n_probes or MAX_PROBES}"
        if n_probes:
            searches[name] = partial(peer.search, k=SHORTLIST)
    bench.row(row)
    if searches:
        ours = partial(index.search, k=SHORTLIST)
        race(bench, f"lists, {n_bytes} bytes", ours, searches, queries)


def run(bench: Bench) -> None:
    data = datasets.load("sift", N_QUERIES)
    if bench.wants("scan"):
        scans(bench, data)
    for n_bytes in LIST_PEERS:
        if bench.wants(f"lists, {n_bytes} bytes"):
            lists(bench, data, n_bytes)
