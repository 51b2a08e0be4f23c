"""VectorIndex under filters: a single query's time beside an unfiltered one's, and its recall"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

import bitkin
from bench import datasets
from bench.harness import Bench, best_seconds, duration, one_by_one, using_threads
from bitkin._utils.matrices import Array

N_QUERIES, N_DENIED = 500, 1000
N_FIRST_QUERIES = 20  # each of these makes a subset of its own
N_WARMING_PASSES = 3  # by the end of these, a subset has compacted its codes


def id_sets(data: datasets.Dataset, rng: np.random.Generator) -> Iterator[tuple[str, Array]]:
    n_rows = len(data.base)
    for share in (0.5, 0.05, 0.01, 0.001):
        yield f"{100 * share:g}%", np.sort(rng.choice(n_rows, int(share * n_rows), replace=False))
    # The rows around one row are far from most queries.
    distances = np.einsum("ij,ij->i", data.base, data.base) - 2 * (data.base @ data.base[0])
    yield "one region, 5%", np.sort(distances.argsort()[: n_rows // 20])


def recall(data: datasets.Dataset, ids: Array, found: Array) -> float:
    """`ids` are the eligible ones, in order."""
    assert np.isin(found, ids).all()
    eligible = datasets.Dataset(data.name, data.base[ids], data.queries, data.metric)
    return datasets.Truth(eligible).recall(ids.searchsorted(found))


def run(bench: Bench) -> None:
    for name in bench.data("wordnet", "sift"):
        data, rng = datasets.load(name, N_QUERIES), np.random.default_rng(0)
        index = bitkin.VectorIndex(data.metric)
        index.add(data.base)
        for label, ids in id_sets(data, rng):
            if bench.wants(label):
                first = partial(search_new_subset, index, ids)
                report(bench, data, index, f"subset, {label}", ids, index.subset(ids).search, first)
        denied = rng.choice(len(index), N_DENIED, replace=False)
        for form, deny in ("an array", denied), ("a list", denied.tolist()):
            if bench.wants(label := f"deny, {N_DENIED:,} ids in {form}"):
                search, ids = partial(index.search, deny=deny), np.setdiff1d(index.ids, denied)
                report(bench, data, index, label, ids, search, search)


def search_new_subset(index: bitkin.VectorIndex, ids: Array, query: Array) -> object:
    return index.subset(ids).search(query)


def report(
    bench: Bench,
    data: datasets.Dataset,
    index: bitkin.VectorIndex,
    label: str,
    ids: Array,
    search: Any,
    search_first: Any,
) -> None:
    for _ in range(N_WARMING_PASSES):
        found = search(data.queries).ids
    calls = {
        "unfiltered": one_by_one(index.search, data.queries),
        "filtered": one_by_one(search, data.queries),
        "first": one_by_one(search_first, data.queries[:N_FIRST_QUERIES]),
    }
    with using_threads(1):
        times = best_seconds(calls, keep_all=True)
    bench.row(
        {
            "set": data.name,
            "filter": label,
            "recall": f"{recall(data, ids, found):.3f}",
            "single query": duration(times["filtered"] / len(found)),
            "unfiltered": duration(times["unfiltered"] / len(found)),
            "ratio": f"{times['filtered'] / times['unfiltered']:.2f}x",
            "making the filter, and its first query": duration(times["first"] / N_FIRST_QUERIES),
        }
    )
