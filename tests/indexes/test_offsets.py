"""An offset that all rows share costs no accuracy."""

import numpy as np
import pytest

import bitkin
import paths
import truth

MAKERS = {
    "exact": lambda: bitkin.VectorIndex(recall=1),
    "vector": bitkin.VectorIndex,
    "float16": lambda: bitkin.VectorIndex(store="float16"),
    "scan": lambda: bitkin.HashIndex(bitkin.ITQ(64, n_iter=5)),
    "lsh": lambda: bitkin.LSHIndex(recall=0.95),
}


@pytest.mark.parametrize("kind", MAKERS)
@pytest.mark.parametrize("start", ["add", "one row", "fit"])
def test_float64_rows_far_from_zero_give_the_neighbours_of_float64(rng, tmp_path, kind, start):
    X, Q = np.split(truth.clustered_rows(rng, 8300, 32).astype(float) + 1e8, [8000])
    index = MAKERS[kind]().fit(X) if start == "fit" else MAKERS[kind]()
    for part in np.split(X, [1, 2, 7999] if start == "one row" else [7999]):
        index.add(part)
    index.save(tmp_path / "index")
    index, exact = bitkin.load(tmp_path / "index"), truth.distances(Q, X, "l2")
    with paths.watched() as taken:
        distances, ids = index.search(Q)
    assert taken.routed_share > 0.8 or kind in ("exact", "scan")
    assert truth.recall(exact, ids) >= (1 if kind == "exact" else 0.935)
    error = 0.03 if kind == "float16" else 1e-4
    np.testing.assert_allclose(distances, np.take_along_axis(exact, ids, axis=1), atol=error)
    np.testing.assert_allclose(index.rows([0, 7999]), X[[0, 7999]], rtol=0, atol=error)
    assert index.measure(Q).recall > 0.935


def test_a_fitted_hasher_still_sees_the_users_own_coordinates(rng):
    X = truth.clustered_rows(rng, 3000, 16).astype(float) + 1e4
    hasher = bitkin.ITQ(32).fit(X)
    index = bitkin.HashIndex(hasher, order="hamming", rescore=False)
    index.add(X)
    expected = truth.distances(hasher.transform(X[:20]), hasher.transform(X), "hamming")
    np.testing.assert_array_equal(index.search(X[:20]).distances, truth.nearest(expected, 10)[0])


@pytest.mark.parametrize("metric", ["l2", "cosine", "ip"])
@pytest.mark.parametrize(("store", "offset"), [("int8", 100), ("float16", 300)])
@pytest.mark.parametrize("n_first", [1, 3000])
def test_one_loud_value_costs_a_small_store_nothing(rng, metric, store, offset, n_first):
    def recall(offset):
        X, Q = np.split(np.random.default_rng(1).standard_normal((3200, 48), "f4"), [3000])
        X[:, 5] += offset
        Q[:, 5] += 0 if metric == "ip" else offset
        index = bitkin.VectorIndex(metric, recall=1, store=store)
        index.add(X[:n_first])
        index.add(X[n_first:])
        distances, ids = index.search(Q)
        truth.assert_same(index.search(Q[3]), (distances[3], ids[3]))
        exact = truth.distances(Q, index.rows(index.ids), metric)
        np.testing.assert_allclose(distances, truth.nearest(exact, 10)[0], rtol=2e-3, atol=1e-6)
        return truth.recall(truth.distances(Q, X, metric), ids)

    assert recall(offset) > recall(0) - 0.01 > 0.97


@pytest.mark.parametrize("store", ["int8", "float16"])
def test_a_zero_row_stays_at_one_from_everything_beside_a_centre(rng, store):
    X = rng.standard_normal((300, 16)).astype(np.float32) + np.eye(16, dtype="f4")[0] * 100
    X[7] = 0
    index = bitkin.VectorIndex("cosine", store=store)
    index.add(X)
    assert not index.rows(7).any()
    distances, ids = index.search(-X[10:30], 1)
    assert (ids == 7).all()
    assert (distances == 1).all()


def test_ordinary_rows_are_stored_as_they_come(rng):
    X = rng.standard_normal((50, 8)) + 1
    for n_rows in 1, 50:
        index = bitkin.VectorIndex(store="float16")
        index.add(X[:n_rows])
        np.testing.assert_array_equal(
            index.rows(index.ids), X[:n_rows].astype("f2").astype("f4"), strict=True
        )
