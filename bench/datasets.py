"""Benchmark data, and recall against brute force."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import bitkin
from bitkin._utils.matrices import Array
from bitkin.cli.demo import patches

HOME = Path(os.environ.get("BITKIN_DATA", Path.home() / ".cache" / "bitkin-data"))
INNER_PRODUCT_SETS = ("attention", "vocabulary", "factors")


@dataclass
class Dataset:
    name: str
    base: Array
    queries: Array
    metric: str


def path_of(name: str) -> Path:
    path = Path(name) if Path(name).is_file() else HOME / f"{name}.npz"
    if not path.is_file():
        raise SystemExit(f"no data set {name}: {path} is missing (see docs/benchmarks.md)")
    return path


def load(name: str, n_queries: int = 2000) -> Dataset:
    """An .npz file with `base` and `queries`, or an ann-benchmarks HDF5 file.

    Cosine sets come with rows of length 1, so that peers can search them by L2.
    """
    if name == "patches":  # the demo's
        queries = np.random.default_rng(0).permutation(patches(first=1, step=6))[:n_queries]
        return Dataset(name, patches(first=0, step=2), queries, "l2")
    path = path_of(name)
    if path.suffix == ".npz":
        with np.load(path) as arrays:
            base, queries = np.ascontiguousarray(arrays["base"]), arrays["queries"][:n_queries]
        metric = "hamming" if base.dtype == np.uint8 else "l2"
        if path.stem in INNER_PRODUCT_SETS:
            metric = "ip"
        elif metric == "l2" and np.allclose(np.linalg.norm(base[:1000], axis=1), 1, atol=1e-3):
            metric = "cosine"
    else:
        train = bitkin.read(path)
        base, queries = (
            np.array(train.data),
            np.array(bitkin.read(path, key="test").data[:n_queries]),
        )
        metric = train.metric or "l2"
        if metric == "hamming":
            base, queries = (np.packbits(rows.astype(bool), axis=1) for rows in (base, queries))
        else:
            base, queries = base.astype(np.float32), queries.astype(np.float32)
    if metric == "cosine":
        for rows in (base, queries):
            rows /= np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-30)
    return Dataset(path.stem, base, queries, metric)


class Truth:
    """Scores results by distance, so that ties cost nothing. Faiss does the brute force."""

    def __init__(self, data: Dataset, k: int = 10, p: float = 2) -> None:
        import faiss

        self.data, self.k, self.p = data, k, p
        metric = faiss.METRIC_L2 if p == 2 else faiss.METRIC_L1
        if data.metric == "ip":
            metric = faiss.METRIC_INNER_PRODUCT
        ids = faiss.knn(data.queries, data.base, min(2 * k, len(data.base)), metric=metric)[1]
        self.kth = np.sort(self._distances(ids), axis=1)[:, k - 1, None]

    def _distances(self, ids: Array) -> Array:
        def block(first: int) -> Any:
            rows = self.data.base[ids[first : first + 32]]
            queries = self.data.queries[first : first + len(rows), None]
            if self.data.metric == "ip":
                return -(rows * queries).sum(axis=2)
            return np.linalg.norm(rows - queries, self.p, axis=2)

        return np.concatenate([block(first) for first in range(0, len(ids), 32)])

    def recall(self, ids: Array) -> float:
        """Of the first len(ids) queries. Padding of -1 counts as a miss."""
        ids, kth = np.asarray(ids, np.int64), self.kth[: len(ids)]
        real = (ids >= 0) & (ids < len(self.data.base))
        near = self._distances(np.where(real, ids, 0)) <= kth + 1e-6 * np.abs(kth)
        return float((near & real).sum() / (len(ids) * self.k))


def uniform_codes(n_rows: int, n_bits: int, seed: int = 0) -> Array:
    codes = np.random.default_rng(seed).integers(0, 256, (n_rows, -(-n_bits // 8)), np.uint8)
    codes[:, -1] &= 0xFF << -n_bits % 8 & 0xFF
    return codes


def fingerprints(n_rows: int, n_bits: int, seed: int = 0) -> Array:
    """Synthetic, with the density of Morgan fingerprints (about 50 ones).

    A row joins 3 to 8 fragments of 12 bits, and both fragments and bits have long-tailed
    frequencies, so rows have near neighbours and a few bits are very common.
    """
    library, rng = np.random.default_rng(0), np.random.default_rng(seed + 1)
    bits = library.permutation(n_bits)[(n_bits * library.random((20_000, 12)) ** 3).astype(int)]
    fragments = np.zeros((len(bits), n_bits), bool)
    np.put_along_axis(fragments, bits, True, axis=1)
    packed = np.packbits(fragments, axis=1)
    codes, sizes = np.zeros((n_rows, packed.shape[1]), np.uint8), rng.integers(3, 9, n_rows)
    for slot in range(8):
        chosen = (len(packed) ** rng.random(n_rows) ** 2).astype(int) - 1
        codes |= packed[chosen] * (slot < sizes)[:, None]
    return codes


def small_patches(n_rows: int) -> Dataset:
    """5 x 5 patches of the sample photographs and their mirror images."""
    from sklearn.datasets import load_sample_images

    photos = np.stack(load_sample_images().images)
    windows = np.lib.stride_tricks.sliding_window_view(
        np.concatenate([photos, photos[:, :, ::-1]]), (5, 5), axis=(1, 2)
    )
    chosen = np.random.default_rng(0).permutation(np.prod(windows.shape[:3]))[: n_rows + 1000]
    rows = windows[np.unravel_index(chosen, windows.shape[:3])].reshape(-1, 75).astype(np.float32)
    rows -= rows.mean(axis=1, keepdims=True)
    return Dataset("small patches", rows[1000:], rows[:1000], "l2")


def sign_codes(rows: Array, n_bits: int) -> Array:
    hyperplanes = np.random.default_rng(0).standard_normal((rows.shape[1], n_bits), np.float32)
    return np.packbits(rows @ hyperplanes > 0, axis=1)


def documents(n_rows: int, seed: int = 0) -> Any:
    """Synthetic unit TF-IDF rows: 40 draws from long-tailed topics over 50,000 terms."""
    from scipy import sparse
    from sklearn.preprocessing import normalize

    rng = np.random.default_rng(seed)
    ranks = (50_000 ** rng.random((n_rows, 40), np.float32)).astype(np.int32) - 1
    shifts = 97 * rng.integers(500, size=(n_rows, 1), dtype=np.int32) * (ranks > 20)
    starts = np.arange(0, ranks.size + 1, 40)
    parts = np.log(2 + ranks, dtype=np.float32).ravel(), ((ranks + shifts) % 50_000).ravel(), starts
    matrix = sparse.csr_matrix(parts, (n_rows, 50_000))
    matrix.sum_duplicates()
    return normalize(matrix)
