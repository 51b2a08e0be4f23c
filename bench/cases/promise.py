"""VectorIndex's recall on fresh queries, at a target of 0.95"""

from dataclasses import replace

import numpy as np

import bitkin
from bench import datasets
from bench.harness import Bench
from bitkin.matrices import Array


def recall(
    index: bitkin.VectorIndex, data: datasets.Dataset, k: int = 10, among: Array | None = None
) -> str:
    """`among` is the sorted ids that may be returned."""
    ids = index.search(
        data.queries, k, allow=None if among is None or len(among) == len(index) else among
    ).ids
    if among is not None:
        data, ids = replace(data, base=data.base[among]), np.searchsorted(among, ids)
    return f"{datasets.Truth(data, k).recall(ids):.3f}"


def streamed(data: datasets.Dataset, order: Array) -> bitkin.VectorIndex:
    index = bitkin.VectorIndex(data.metric)
    for ids in np.array_split(order, len(order) // 500):
        index.add(data.base[ids], ids)
    return index


def run(bench: Bench) -> None:
    for name in bench.data("fashion", "wordnet", "sift"):
        data, rng = datasets.load(name), np.random.default_rng(0)
        n_rows, index = len(data.base), bitkin.VectorIndex(data.metric)
        index.add(data.base)
        # Ten classes that any set has: the nearest of ten random rows.
        seeds = data.base[rng.choice(n_rows, 10)]
        classes = (data.base @ seeds.T - np.square(seeds).sum(axis=1) / 2).argmax(axis=1)
        half, few = (
            np.sort(rng.choice(n_rows, n_rows // part, replace=False)) for part in (2, 1000)
        )
        row = {"set": data.name} | {f"k={k}": recall(index, data, k) for k in (1, 10, 100)}
        row["50% allowed"], row["0.1% allowed"] = (
            recall(index, data, among=half),
            recall(index, data, among=few),
        )
        row["one class allowed"] = recall(
            index, data, among=np.flatnonzero(classes == np.bincount(classes).argmax())
        )
        index.remove(np.setdiff1d(np.arange(n_rows), half))
        row["half removed"] = recall(index, data, among=half)
        row["batches of 500"] = recall(streamed(data, np.arange(n_rows)), data)
        row["those, by class"] = recall(streamed(data, classes.argsort(kind="stable")), data)
        bench.row(row)
