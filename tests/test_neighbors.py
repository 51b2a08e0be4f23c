"""NeighborsTransformer in place of scikit-learn's own."""

import pickle

import numpy as np
import pytest
from scipy import sparse
from sklearn.cluster import DBSCAN
from sklearn.datasets import load_digits, make_blobs
from sklearn.manifold import TSNE, trustworthiness
from sklearn.metrics import adjusted_rand_score, pairwise_distances
from sklearn.neighbors import KNeighborsClassifier, KNeighborsTransformer
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

import truth
from bitkin import NeighborsTransformer


@parametrize_with_checks([NeighborsTransformer()])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("dim", [2, 30])
@pytest.mark.parametrize(
    ("settings", "form"),
    [
        ({}, np.asarray),
        ({}, lambda X: X + 1e7),
        ({"mode": "connectivity"}, np.float32),
        ({"p": 1, "algorithm": "brute"}, np.asarray),
        ({"metric": "sqeuclidean"}, np.asarray),
        ({"metric": "cosine"}, np.asarray),
        ({"algorithm": "brute"}, lambda X: sparse.csr_matrix(X * (X > -1))),
        ({"metric": "hamming"}, lambda X: X > 0),
        ({"metric": "jaccard"}, lambda X: (X > 0) | (X.max(axis=1, keepdims=True) == X)),
    ],
)
def test_graphs_equal_scikit_learns(rng, dim, settings, form):
    X, Q = (form(rng.standard_normal((n_rows, dim))) for n_rows in (300, 20))
    ours = NeighborsTransformer(**settings).fit(X)
    far = X.min() > 1e6  # where scikit-learn's brute force loses the differences
    theirs = KNeighborsTransformer(**settings, **{"algorithm": "kd_tree"} if far else {}).fit(X)
    for graph, true in (
        (ours.transform(Q), theirs.transform(Q)),
        (ours.transform(X), theirs.transform(X)),
    ):
        assert graph.shape == true.shape
        np.testing.assert_array_equal(graph.indptr, true.indptr)
        np.testing.assert_allclose(graph.data, true.data, rtol=1e-4, atol=2e-6)
    np.testing.assert_allclose(ours.kneighbors()[0], theirs.kneighbors()[0], rtol=1e-4, atol=2e-6)
    assert not (ours.kneighbors()[1] == np.arange(300)[:, None]).any()


def test_a_large_graph_keeps_its_recall_and_its_diagonal(rng):
    X = truth.clustered_rows(rng, 12_000, 48)
    graph = NeighborsTransformer(n_neighbors=15).fit_transform(X)
    true = KNeighborsTransformer(n_neighbors=15).fit(X).transform(X[:500])
    assert np.mean([np.isin(graph[i].indices, true[i].indices).mean() for i in range(500)]) > 0.94
    np.testing.assert_array_equal(graph.indices[::16], np.arange(len(X)))
    assert not graph.data[::16].any()


@pytest.mark.parametrize(("fitted_k", "asked_k"), [(1, 1), (1, 40), (5, 100), (60, 1), (60, 10)])
def test_recall_holds_at_another_k_and_after_pickling(rng, fitted_k, asked_k):
    X, Q = np.split(truth.clustered_rows(rng, 12_500, 48), [12_000])
    ours = pickle.loads(pickle.dumps(NeighborsTransformer(n_neighbors=fitted_k).fit(X)))
    kth = KNeighborsTransformer().fit(X).kneighbors(Q, asked_k)[0][:, -1:]
    assert (ours.kneighbors(Q, asked_k)[0] <= kth * 1.0001).mean() > 0.93


def test_before_dbscan():
    X, _ = make_blobs(12_000, 8, centers=12, random_state=0)
    found, true = (
        make_pipeline(graph(n_neighbors=30), DBSCAN(2, metric="precomputed")).fit_predict(X)
        for graph in (NeighborsTransformer, KNeighborsTransformer)
    )
    assert found.max() >= 10
    assert adjusted_rand_score(found, true) > 0.99


def test_before_tsne():
    X = load_digits().data[:300]
    tsne = TSNE(metric="precomputed", perplexity=10, init="random", max_iter=400, random_state=0)
    embedded = make_pipeline(NeighborsTransformer(n_neighbors=31), tsne).fit_transform(X)
    assert trustworthiness(X, embedded) > 0.95


def test_before_a_classifier():
    X, y = load_digits(return_X_y=True)
    model = make_pipeline(NeighborsTransformer(), KNeighborsClassifier(metric="precomputed"))
    predicted = model.fit(X[::2], y[::2]).predict(X[1::2])
    assert (predicted == KNeighborsClassifier().fit(X[::2], y[::2]).predict(X[1::2])).mean() > 0.995


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_matrix])
def test_empty_rows_are_at_jaccard_zero_from_each_other(rng, layout):
    X = rng.random((60, 16)) < 0.3
    X[[3, 20, 41]] = False
    expected = pairwise_distances(X, metric="jaccard")
    ours = NeighborsTransformer(metric="jaccard").fit(layout(X))
    distances, ids = ours.kneighbors(layout(X))
    np.testing.assert_allclose(distances, np.sort(expected)[:, :5], atol=1e-6)
    assert ids[20, :4].tolist() == np.flatnonzero(~X.any(axis=1)).tolist()
    np.testing.assert_allclose(ours.kneighbors()[0], np.sort(expected)[:, 1:6], atol=1e-6)
