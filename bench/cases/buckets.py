"""Generate-to-probe buckets at recall@10 of 0.9, time a query"""

from functools import partial
from typing import Any

import faiss
import numpy as np

import bitkin
from bench import datasets
from bench.cases.hash_scan import FaissScan, faiss_rescore
from bench.harness import Bench, Call, min_setting, one_by_one
from bitkin._utils.matrices import Array

RECALL = 0.9


def multi_hash_search(
    hasher: Any, index: Any, base: Array, candidates: int, queries: Array
) -> Array:
    return faiss_rescore(base, queries, index.search(hasher.transform(queries), candidates)[1])


def faiss_peers(data: datasets.Dataset, truth: datasets.Truth) -> dict[str, Any]:
    """Faiss's hashing indexes, each with the fewest candidates that attain the recall."""
    searches = {}
    for hasher in (bitkin.ITQ(128), bitkin.ITQ(256), bitkin.SimHash(512)):
        # IndexLSH is this very scan over its own rotation's codes; ITQ's do better.
        name, scan = (
            f"{type(hasher).__name__}({hasher.n_bits})",
            FaissScan(hasher.fit(data.base), data.base),
        )
        searches[f"Faiss flat on {name}"] = lambda n, rows, scan=scan: scan.search(n, False, rows)
        for n_tables, key_bits, flips in (
            (8, 16, 1),
            (16, 16, 0),
            (16, 16, 1),
            (21, 12, 0),
            (12, 20, 1),
        ):
            if n_tables * key_bits <= hasher.n_bits and isinstance(hasher, bitkin.ITQ):
                index = faiss.IndexBinaryMultiHash(hasher.n_bits, n_tables, key_bits)
                index.nflip = flips
                index.add(hasher.transform(data.base))
                label = f"Faiss multi-hash {n_tables}x{key_bits}, {flips} flips, on {name}"
                searches[label] = partial(multi_hash_search, hasher, index, data.base)

    def is_enough(search: Any, n: int) -> bool:
        return truth.recall(search(n, data.queries[:200])) >= RECALL

    needed = {name: min_setting(partial(is_enough, s), 512, 4096) for name, s in searches.items()}
    return {name: partial(searches[name], n) for name, n in needed.items() if n}


def compare_orders(bench: Bench, data: datasets.Dataset, truth: datasets.Truth) -> None:
    """One table, every row visited is rescored, and only the order differs."""
    hasher = bitkin.ITQ(round(np.log2(len(data.base) / 10))).fit(data.base)
    calls: dict[str, Call] = {}
    for order in ("qd", "hamming"):
        index = bitkin.HashIndex(hasher, data.metric, lookup="buckets", order=order, recall=RECALL)
        index.add(data.base)
        rows = index.tune(RECALL).settings["candidates"]
        calls[order] = partial(index.search, data.queries)
        recall = truth.recall(index.search(data.queries).ids)
        bench.row(
            {"set": data.name, "order": order, "rows visited": rows, "recall": f"{recall:.3f}"}
        )
    bench.race(
        f"{data.name}, order", calls["qd"], {"Hamming order": calls["hamming"]}, len(data.queries)
    )


def run(bench: Bench) -> None:
    for name in bench.data("sift"):
        data = datasets.load(name, 500)
        truth, queries = datasets.Truth(data), data.queries
        if bench.wants("order"):
            compare_orders(bench, data, truth)
        index = bitkin.HashIndex(bitkin.PCAHash(96), data.metric, lookup="buckets", recall=RECALL)
        index.add(data.base)
        settings, recall = index.tune(RECALL).settings, truth.recall(index.search(queries).ids)
        bench.row({"set": data.name, "PCAHash(96)": settings, "recall": f"{recall:.3f}"})
        peers = faiss_peers(data, truth)
        batch = {name: partial(search, queries) for name, search in peers.items()}
        bench.race(f"{data.name}, batch", partial(index.search, queries), batch, len(queries))
        single = {name: one_by_one(search, queries[:100]) for name, search in peers.items()}
        bench.race(f"{data.name}, single", one_by_one(index.search, queries[:100]), single, 100)
