"""Exact radius search, joins and groups"""

import subprocess
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import faiss
import numpy as np
import pynear

import bitkin
from bench import datasets
from bench.harness import Bench, best_seconds, duration, one_by_one
from bitkin._utils.matrices import Array

Search = Callable[[Array], Any]

GROUPS = """
import time, numpy as np, bitkin
rng = np.random.default_rng(0)
hashes = rng.integers(0, 2**64, 10_000_000, np.uint64)
hashes[:1_000_000] = 0
hashes[1_000_000:2_000_000] = hashes[-1_000_000:] ^ 1 << rng.integers(0, 64, 1_000_000, np.uint64)
rng.shuffle(hashes)
index = bitkin.BinaryIndex(64)
index.add(hashes)
start = time.perf_counter()
ids, kept_ids = index.groups(3, "{method}")
seconds = time.perf_counter() - start
status = open("/proc/self/status").read().split("VmHWM:")[1]
print(f"{{seconds:.1f}}", (ids == kept_ids).sum(), int(status.split()[0]) // 1000)
"""


def faiss_searches(codes: Array, radius: int, table_counts: list[int]) -> dict[str, Search]:
    """Faiss's radius is exclusive. Each multi-hash index flips just enough bits to be exact."""
    n_bits = 8 * codes.shape[1]
    indexes = {"Faiss flat": faiss.IndexBinaryFlat(n_bits)}
    for n_tables in table_counts:
        index = faiss.IndexBinaryMultiHash(n_bits, n_tables, min(n_bits // n_tables, 32))
        index.nflip = radius // n_tables
        indexes[f"Faiss multi-hash, {n_tables} tables"] = index
    for index in indexes.values():
        index.add(codes)
    return {name: partial(index.range_search, thresh=radius + 1) for name, index in indexes.items()}


def compare_radius(
    bench: Bench, codes: Array, queries: Array, radius: int, tables: list[int]
) -> None:
    n_bits = 8 * codes.shape[1]
    label = f"{n_bits} bits, radius {radius}"
    if not bench.wants(label):
        return
    index, peers = bitkin.BinaryIndex(n_bits), faiss_searches(codes, radius, tables)
    index.add(codes)
    ours = partial(index.range_search, radius=radius)
    for search in peers.values():
        np.testing.assert_array_equal(ours(queries[:100]).offsets, search(queries[:100])[0])
    batch = {name: partial(search, queries) for name, search in peers.items()}
    bench.race(
        f"{label}, batch, before tables",
        partial(fresh_search, index, queries, radius),
        batch,
        len(queries),
    )
    ours(codes[:100_000])  # enough queries that the index builds its tables
    bench.race(f"{label}, batch", partial(ours, queries), batch, len(queries))
    single = {name: one_by_one(search, queries[:100]) for name, search in peers.items()}
    bench.race(f"{label}, single", one_by_one(ours, queries[:100]), single, 100)


def compare_pynear(bench: Bench, codes: Array, queries: Array, radius: int, n_tables: int) -> None:
    """pynear has no radius search, only the nearest k within a radius: a smaller task."""
    index, peer = bitkin.BinaryIndex(8 * codes.shape[1]), pynear.MIHBinaryIndex(n_tables)
    index.add(codes)
    index.range_search(codes[:100_000], radius)
    peer.set(codes)
    peers = {"pynear, nearest 10": partial(peer.searchKNN_arrays, queries, 10, radius)}
    label = f"{index.n_bits} bits, radius {radius}, batch"
    bench.race(label, partial(index.range_search, queries, radius), peers, len(queries))


def fresh_search(index: bitkin.BinaryIndex, queries: Array, radius: int) -> Any:
    """The scan that serves an index until tables have become worth building."""
    return bitkin._core.search_codes(index.state.data.snapshot, queries, (None, radius), 0)


def compare_pairs(bench: Bench, codes: Array, radius: int) -> None:
    """Faiss has no self-join, so it searches for every row. That is timed on one row in 200."""
    index, sample = bitkin.BinaryIndex(8 * codes.shape[1]), codes[::200].copy()
    index.add(codes)
    peers = faiss_searches(codes, radius, [6, 9, 17])
    for threads in bench.each_thread_count():
        times = best_seconds({name: partial(search, sample) for name, search in peers.items()}, 2)
        peer = min(times, key=times.__getitem__)
        own = best_seconds({"bitkin": partial(index.pairs, radius)}, 2)["bitkin"]
        bench.row(
            {
                "pairs": f"radius {radius}, {index.count_pairs(radius):,} pairs",
                "threads": threads,
                "bitkin": duration(own),
                "fastest peer": peer,
                "peer, without building": duration(200 * times[peer]),
                "ratio": f"{200 * times[peer] / own:.1f}x",
            }
        )


def run(bench: Bench) -> None:
    for name in bench.data("orb"):
        data = datasets.load(name, 500)
        compare_radius(bench, data.base, data.queries, 31, [8, 11, 16])
        compare_radius(bench, data.base[:, :8].copy(), data.queries[:, :8].copy(), 6, [2, 3, 4])
        if bench.wants("radius"):
            compare_pynear(bench, data.base, data.queries[:100], 31, 16)
            compare_pynear(bench, data.base[:, :8].copy(), data.queries[:, :8].copy(), 6, 4)
        if bench.wants("pairs"):
            compare_pairs(bench, data.base, 16)
    for method in ("keep", "components") if bench.wants("groups") else ():
        output = subprocess.check_output(
            [sys.executable, "-c", GROUPS.format(method=method)], text=True
        )
        seconds, n_groups, peak = output.split()
        bench.row(
            {
                "groups of 10M hashes": method,
                "time": f"{seconds} s",
                "groups": n_groups,
                "peak memory": f"{peak} MB",
            }
        )
