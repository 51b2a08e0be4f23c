"""Encoding rows with a linear hasher, time a call"""

from functools import partial
from typing import Any

import faiss
import numpy as np

import bitkin
from bench import datasets
from bench.harness import Bench
from bitkin._utils.matrices import Array


def numpy_codes(rows: Array, weights: Array, thresholds: Array) -> Any:
    return np.packbits(rows @ weights > thresholds, axis=1)


def run(bench: Bench) -> None:
    for name in bench.data("sift", "fashion"):
        data = datasets.load(name)
        sample, dim = data.base[:20_000], data.base.shape[1]
        for n_bits in (32, 128, 256):
            hasher = bitkin.SimHash(n_bits).fit(sample)
            weights = np.random.default_rng(0).standard_normal((dim, n_bits), np.float32)
            thresholds = sample.mean(axis=0) @ weights
            lsh = faiss.IndexLSH(dim, n_bits)
            for rows in (data.base[:1], data.base):
                peers = {
                    "NumPy": partial(numpy_codes, rows, weights, thresholds),
                    "Faiss IndexLSH": partial(lsh.sa_encode, rows),
                }
                label = f"{data.name}, {len(rows):,} x {dim} to {n_bits} bits"
                bench.race(label, partial(hasher.transform, rows), peers)
