"""Brute force in NumPy, and data for it: what the indexes are checked against."""

import pickle

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist


def random_codes(rng, n_rows, n_bits, density=0.5):
    return np.packbits(rng.random((n_rows, n_bits)) < density, axis=1)


def clustered_codes(rng, n_rows, n_bits, n_centres=20, noise=0.04, density=0.5):
    """Near and exact duplicates, as real hashes have."""
    centres = rng.random((n_centres, n_bits)) < density
    flips = rng.random((n_rows, n_bits)) < noise * rng.integers(3, size=(n_rows, 1))
    return np.packbits(centres[rng.integers(n_centres, size=n_rows)] ^ flips, axis=1)


def clustered_rows(rng, n_rows, dim, n_centres=30, rank=12):
    """Rows near a low-dimensional surface, off the origin, as embeddings are."""
    shape = np.random.default_rng(dim)
    centres, basis = (
        2 * shape.standard_normal((n_centres, rank)),
        shape.standard_normal((rank, dim)),
    )
    points = centres[rng.integers(n_centres, size=n_rows)] + rng.standard_normal((n_rows, rank))
    return (points @ basis + 0.3 * rng.standard_normal((n_rows, dim)) + 2).astype(np.float32)


def distances(Q, X, metric):
    if metric in ("hamming", "tanimoto"):
        a, b = (np.unpackbits(codes, axis=1).astype(np.float32) for codes in (Q, X))
        both = (a @ b.T).astype(np.int64)
        either = a.sum(axis=1, dtype=np.int64)[:, None] + b.sum(axis=1, dtype=np.int64) - both
        if metric == "hamming":
            return either - both
        return np.where(either > 0, (either - both) / np.maximum(either, 1), 1)
    Q, X = (np.asarray(M.toarray() if sparse.issparse(M) else M, np.float64) for M in (Q, X))
    if metric == "l2":
        return cdist(Q, X)
    if metric == "ip":
        return -Q @ X.T
    if metric == "cosine":
        lengths = np.outer(np.linalg.norm(Q, axis=1), np.linalg.norm(X, axis=1))
        return 1 - Q @ X.T / np.where(lengths > 0, lengths, 1)
    return cdist(Q, X, "cityblock") if metric == 1 else cdist(Q, X, "minkowski", p=metric)


def quantization_distances(projections, codes):
    bits = np.unpackbits(codes, axis=1)[:, : projections.shape[1]].astype(np.float64)
    return np.maximum(projections, 0) @ (1 - bits).T + np.maximum(-projections, 0) @ bits.T


def nearest(table, k, ids=None):
    """Each row's k smallest entries and their ids, ordered by (float32 distance, id)."""
    ids = np.arange(table.shape[1]) if ids is None else np.asarray(ids)
    order = np.lexsort((np.broadcast_to(ids, table.shape), table.astype(np.float32)), axis=1)[:, :k]
    return np.take_along_axis(table, order, axis=1), ids[order]


def within(table, radius, ids=None):
    values, found = nearest(table, table.shape[1], ids)
    inside = values <= radius
    return np.concatenate([[0], inside.sum(axis=1).cumsum()]), values[inside], found[inside]


def recall(table, found):
    """By distance, so that ties cost nothing. `found` holds columns of the table."""
    kth = np.partition(table, found.shape[1] - 1, axis=1)[:, found.shape[1] - 1, None]
    return (np.take_along_axis(table, found, axis=1) <= kth + 1e-6 * np.abs(kth)).mean()


def assert_same(result, expected, atol=1e-6):
    """The ids, and any offsets, are equal; the distances are equal up to float32 rounding."""
    assert len(result) == len(expected)
    np.testing.assert_array_equal(result[-1], expected[-1])
    np.testing.assert_allclose(result[-2], expected[-2], rtol=1e-5, atol=atol)
    if len(result) == 3:
        np.testing.assert_array_equal(result[0], expected[0])


def unaligned(value):
    """A copy whose arrays start at odd addresses, as Dask may deliver them."""
    buffers = []
    pickled = pickle.dumps(value, 5, buffer_callback=buffers.append)
    moved = [memoryview(bytearray(1) + buffer.raw())[1:] for buffer in buffers]
    return pickle.loads(pickled, buffers=moved)


def rows_in(contents, X):
    """How many of these float32 rows, as they are or at length 1, some bytes hold."""
    values = np.concatenate(
        [np.frombuffer(contents, "f4", (len(contents) - at) // 4, at) for at in range(4)]
    )
    values = values[np.isfinite(values)]
    order = values.argsort()
    ordered, found = values[order], np.zeros(len(X), bool)
    for rows in X, X / np.linalg.norm(X, axis=1, keepdims=True):
        slack = 1e-6 * np.abs(rows[:, 0])
        ends = ordered.searchsorted([rows[:, 0] - slack, rows[:, 0] + slack])
        for number, (row, first, last) in enumerate(zip(rows, *ends, strict=True)):
            copies = values.take(order[first:last, None] + np.arange(len(row)), mode="clip")
            found[number] |= np.isclose(copies, row, 1e-5, 0).all(axis=1).any()
    return found.sum()
