"""Pairs and groups of float rows, and the order in which any join keeps rows."""

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse.csgraph import connected_components

import bitkin
import truth
from bitkin.index.joining import across

INDEXES = {
    "l2": (bitkin.VectorIndex, "l2", 2.5),
    "cosine": (lambda: bitkin.VectorIndex("cosine"), "cosine", 0.002),
    "ip": (lambda: bitkin.VectorIndex("ip"), "ip", -6500),
    "scan": (lambda: bitkin.HashIndex(bitkin.ITQ(64, n_iter=5)), "l2", 2.5),
    "lsh": (lambda: bitkin.LSHIndex(recall=0.95), "l2", 2.5),
}


def with_copies(rng, n_rows, dim=32):
    X = truth.clustered_rows(rng, n_rows, dim)
    for noise in 0, 0.2, 0.4:
        copies = X[rng.integers(n_rows, size=n_rows // 8)]
        X[rng.integers(n_rows, size=len(copies))] = copies + noise * rng.standard_normal(
            copies.shape
        )
    X[rng.integers(n_rows, size=5)] = 0
    return X


def greedy(exact, radius, order):
    kept_for, kept = np.arange(len(exact)), []
    for row in order:
        if kept and exact[row, kept].min() <= radius:
            kept_for[row] = kept[exact[row, kept].argmin()]
        else:
            kept.append(row)
    return kept_for


@pytest.mark.parametrize("kind", INDEXES)
def test_an_approximate_index_finds_its_recall_of_the_pairs_and_no_other(rng, kind):
    new, metric, radius = INDEXES[kind]
    X, index = with_copies(rng, 6000), new()
    index.add(X, np.arange(6000) * 2)
    assert index.is_trained
    exact = truth.distances(X, X, metric)
    radius = np.quantile(exact[::20], 2e-4) if metric == "ip" else radius
    left, right, distances = index.pairs(radius)
    assert (left < right).all()
    assert (distances <= np.float32(radius)).all()
    np.testing.assert_allclose(distances, exact[left // 2, right // 2], 1e-5, 1e-5)
    assert len(left) == index.count_pairs(radius) >= 0.95 * np.triu(exact <= radius, 1).sum() > 1000
    kept = index.groups(radius).kept_ids // 2
    assert np.array_equal(kept[kept], kept)
    assert (exact[np.arange(6000), kept] <= radius + 1e-5 * abs(radius))[
        kept != np.arange(6000)
    ].all()


@pytest.mark.parametrize("kind", ["dense", "sparse", "codes"])
def test_exact_groups_follow_the_order(rng, kind):
    X, metric, radius = with_copies(rng, 900), "cosine", 0.004
    index = bitkin.VectorIndex(metric, recall=1)
    if kind == "sparse":
        X, index = (
            sparse.csr_matrix(X * (X > 1)),
            bitkin.HashIndex(bitkin.SimHash(8), metric, recall=1),
        )
    if kind == "codes":
        X, index, metric, radius = (
            truth.clustered_codes(rng, 900, 64),
            bitkin.BinaryIndex(64),
            "hamming",
            4,
        )
    index.add(X)
    exact, given = truth.distances(X, X, metric), rng.permutation(900)[:600]
    order = np.concatenate([given, np.setdiff1d(np.arange(900), given)])
    ids, kept_ids = index.groups(radius, order=given)
    assert np.array_equal(ids, np.arange(900))
    assert np.array_equal(kept_ids, greedy(exact, radius, order))
    labels = connected_components(exact <= radius)[1]
    firsts = order[np.unique(labels[order], return_index=True)[1]]
    assert np.array_equal(index.groups(radius, "components", order=given).kept_ids, firsts[labels])

    left, right, distances = across(index, np.arange(600, 900), radius)
    assert np.array_equal(right, np.flatnonzero(exact[:600, 600:].min(axis=1) <= radius))
    assert np.array_equal(left, 600 + exact[right, 600:].argmin(axis=1))
    np.testing.assert_allclose(distances, exact[left, right], atol=1e-6)


def test_a_bad_order_or_an_index_that_ranks_by_code_is_refused(rng):
    index = bitkin.VectorIndex()
    assert index.groups(1).ids.shape == index.pairs(1).left.shape == (0,)
    index.add(np.eye(3))
    with pytest.raises(KeyError, match="id 5 of order"):
        index.groups(1, order=[0, 5])
    with pytest.raises(ValueError, match="id 1 twice"):
        index.groups(1, order=[1, 1])
    with pytest.raises(ValueError, match="at least 0"):
        index.pairs(-1)
    with pytest.raises(ValueError, match="ranks by code"):
        bitkin.HashIndex(bitkin.SimHash(8), rescore=False).pairs(1)


@pytest.mark.parametrize("is_sparse", [False, True])
def test_minhash_searches_rows_as_sets(rng, tmp_path, is_sparse):
    topics = rng.random((150, 400)) < 0.08
    X = (
        topics[rng.integers(150, size=12_100)] ^ (rng.random((12_100, 400)) < 0.02)
    ) * rng.integers(1, 9, 400)
    X[[0, 200]] = 0
    index = bitkin.HashIndex(bitkin.MinHash(256), metric="jaccard")
    index.add(sparse.csr_matrix(X[100:]) if is_sparse else X[100:])
    index.save(tmp_path / "sets")
    index = bitkin.load(tmp_path / "sets")
    exact = truth.distances(
        *(np.packbits(part > 0, axis=1) for part in (X[:100], X[100:])), "tanimoto"
    )
    distances, ids = index.search(X[:100])
    np.testing.assert_allclose(distances, np.take_along_axis(exact, ids, 1), atol=1e-6)
    assert truth.recall(exact, ids) > 0.93
    assert not index.measure(X[:100]).settings.get("exact")
    for _ in range(20):  # exact search takes to postings once they are repaid
        assert np.array_equal(index.search(X[:100], recall=1).ids, truth.nearest(exact, 10)[1])
    assert "postings" in index.state.data.segments[0].cache


def test_minhash_bits_agree_by_the_formula():
    rows = np.arange(100) < np.array([[100], [80], [20]])
    bits = np.unpackbits(bitkin.MinHash(8192).fit_transform(rows), axis=1)
    np.testing.assert_allclose((bits[0] == bits[1:]).mean(axis=1), [0.9, 0.6], atol=0.02)
