"""Index and search patches of two photographs, and compare with brute force."""

import time
from argparse import ArgumentParser, Namespace

import numpy as np

import bitkin
from bitkin._utils.matrices import Array

EXAMPLE = "  bitkin demo"
PATCH, K, N_QUERIES = 8, 10, 1000


def patches(first: int, step: int) -> Array:
    """Colour patches of scikit-learn's sample photographs, each less its own mean brightness."""
    from sklearn.datasets import load_sample_images

    windows = np.lib.stride_tricks.sliding_window_view(
        np.stack(load_sample_images().images), (PATCH, PATCH), axis=(1, 2)
    )
    rows = windows[:, first::step, first::step].reshape(-1, 3 * PATCH**2).astype(np.float32)
    return np.asarray(rows - rows.mean(axis=1, keepdims=True))


def brute_force(rows: Array, queries: Array) -> Array:
    half_norms = np.einsum("ij,ij->i", rows, rows) / 2
    blocks = np.array_split(queries, len(queries) // 100)
    return np.concatenate(
        [np.argpartition(half_norms - q @ rows.T, K)[:, :K].copy() for q in blocks]
    )


def add_arguments(parser: ArgumentParser) -> None:
    """The demo takes no arguments."""


def run(arguments: Namespace) -> None:
    rows = patches(first=0, step=2)
    queries = np.random.default_rng(0).permutation(patches(first=1, step=6))[:N_QUERIES]
    print(f"data     {len(rows):,} photograph patches of {rows.shape[1]} values", flush=True)

    start = time.perf_counter()
    index = bitkin.VectorIndex()
    index.add(rows)
    print(f"index    {index!r}, built in {time.perf_counter() - start:.1f} s", flush=True)

    start = time.perf_counter()
    distances, _ = index.search(queries, K)
    seconds = time.perf_counter() - start

    start = time.perf_counter()
    true_ids = brute_force(rows, queries)
    brute_seconds = time.perf_counter() - start

    kth = np.linalg.norm(rows[true_ids] - queries[:, None], axis=2).max(axis=1, keepdims=True)
    print(f"recall   {(distances <= kth * (1 + 1e-5)).mean():.3f} of the true {K} nearest")
    print(
        f"speed    {N_QUERIES / seconds:,.0f} queries/s on the {bitkin.simd()} kernels, "
        f"{brute_seconds / seconds:.0f}x brute force in NumPy"
    )
    print(f"memory   {index.nbytes / 1e6:.0f} MB, {index.nbytes / rows.nbytes:.2f}x the raw rows")
