"""Learned neighbours: the share of the true top 10 in the first 100 rows by Hamming rank"""

import time
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse

import bitkin
from bench import datasets
from bench.harness import Bench, min_setting
from bitkin._utils.matrices import Array
from bitkin.evaluation import diagnose_collapse, graph_asymmetry, hamming_ranking

MAX_ROWS, N_QUERIES, SHORTLIST, BUCKET_RECALL = 110_000, 2000, 100, 0.9

# A table's name, its code lengths, and its hashers.
TABLES: list[tuple[str, tuple[int, ...], list[tuple[str, dict[str, Any]]]]] = [
    ("lengths", (16, 32, 64, 128), [("ITQ", {}), ("NeighborHash", {})]),
    (
        "stages",
        (32,),
        [
            ("SphereHash", {}),
            ("SphereHash", {"repulsion": 0}),
            ("SphereHash", {"published": True}),
            ("SphereHash", {"published": True, "repulsion": 0}),
            ("MIHash", {"kernel": None}),
            ("MIHash", {}),
            ("MIHash", {"kernel": None, "hidden": 512}),
            ("TripletHash", {}),
        ],
    ),
]


def rows_visited(hasher: Any, data: datasets.Dataset, truth: datasets.Truth) -> int | None:
    """In one table of buckets, by quantization distance, with every visited row rescored."""
    index = bitkin.HashIndex(hasher, data.metric, lookup="buckets")
    index.add(data.base)

    def is_enough(n: int) -> bool:
        return truth.recall(index.search(data.queries, candidates=n).ids) >= BUCKET_RECALL

    return min_setting(is_enough, 512, len(data.base))


def own_neighbors(bench: Bench, data: datasets.Dataset) -> None:
    truth, exact = datasets.Truth(data), bitkin.VectorIndex(recall=1)
    exact.add(data.base)
    true_ids = exact.search(data.queries).ids
    for table, lengths, hashers in TABLES:
        for n_bits, (name, arguments) in ((n, each) for n in lengths for each in hashers):
            given = "".join(f", {key}={value!r}" for key, value in arguments.items())
            if not bench.wants(f"{table}: {(label := f'{name}({n_bits}{given})')}"):
                continue
            start = time.perf_counter()
            hasher = getattr(bitkin, name)(n_bits, **arguments).fit(data.base)
            seconds, codes = time.perf_counter() - start, hasher.transform(data.base)
            ranking = hamming_ranking(
                hasher.transform_queries(data.queries), codes, neighbors=true_ids
            )
            health = diagnose_collapse(codes, n_bits)
            bench.row(
                {
                    data.name: f"`{label}`",
                    "share": f"{ranking.recall_at_k(SHORTLIST):.3f}",
                    "fit": f"{seconds:.1f} s",
                    "constant bits": health.constant_bits,
                    "repeated bits": health.repeated_bits,
                    "bucket entropy": f"{health.bucket_entropy:.1f}",
                    "rows visited": rows_visited(hasher, data, truth),
                }
            )


def edges(pairs: Array, shape: tuple[int, int]) -> Any:
    return sparse.csr_matrix((np.ones(len(pairs)), tuple(pairs.T)), shape)


def hypernyms(name: str) -> Iterator[tuple[str, float]]:
    """The queries are in no training edge, and their general terms are among the rows."""
    with np.load(datasets.path_of(name)) as arrays:
        if "hypernyms" not in arrays:
            return
        base, queries, pairs = arrays["base"], arrays["queries"], arrays["hypernyms"]
    specific, general = (pairs - len(queries)).T
    known = np.column_stack([specific, general])[(specific >= 0) & (general >= 0)]
    graph = edges(known, (len(base), len(base)))
    held_out = np.column_stack([pairs[:, 0], general])[(specific < 0) & (general >= 0)]
    wanted = edges(held_out, (len(queries), len(base)))
    asking = np.flatnonzero(wanted.getnnz(axis=1))
    queries, wanted = queries[asking], wanted[asking]
    yield f"(asymmetry of the graph; {len(asking):,} queries)", graph_asymmetry(graph)

    def share(index: Any) -> float:
        index.add(base)
        found = wanted[np.arange(len(queries))[:, None], index.search(queries, SHORTLIST).ids]
        return float((found.getnnz(axis=1) / wanted.getnnz(axis=1)).mean())

    yield "exact cosine", share(bitkin.VectorIndex("cosine", recall=1))
    for n_encoders in (1, 2):
        hasher = bitkin.NeighborHash(64, n_encoders=n_encoders).fit(base, graph=graph)
        for order in ("hamming", "qd"):
            yield f"{n_encoders} encoder(s), {order}", share(bitkin.HashIndex(hasher, order=order))


def run(bench: Bench) -> None:
    for name in bench.data("fashion", "sift", "wordnet"):
        data = datasets.load(name, N_QUERIES)
        if len(data.base) > MAX_ROWS:
            data.base = data.base[:100_000]
        for _ in bench.each_thread_count():
            own_neighbors(bench, data)
            for label, share in hypernyms(name) if bench.wants("hypernyms") else ():
                bench.row({f"{name}'s hypernyms": label, "share": f"{share:.3f}"})
