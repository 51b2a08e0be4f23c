"""Self-taught hashing and its spectral baselines."""

import tracemalloc

import numpy as np
import pytest
from examples import label_map, labelled_rows
from scipy import linalg, sparse
from sklearn.datasets import make_circles
from sklearn.svm import LinearSVC

from bitkin import LaplacianCoHash, LSIHash, SelfTaughtHash, SpectralHash
from bitkin.hashers.training.eigenmap import eigenmap
from bitkin.hashers.training.graph import neighbor_graph
from bitkin.hashers.training.linalg import median_cuts
from bitkin.hashers.training.svm import fit_svms

both_forms = pytest.mark.parametrize("published", [False, True])
LAYOUTS = [np.asarray, sparse.csr_matrix]


def assert_same_bits(bits, expected):
    """Up to each column's sign."""
    agreement = (bits == expected).mean(axis=0)
    assert np.maximum(agreement, 1 - agreement).min() >= 0.99


def halves(vectors):
    return vectors > np.median(vectors, axis=0)


@pytest.mark.parametrize("n_parts", [1, 5])
def test_the_eigenmap_solves_the_generalised_problem(n_parts, rng):
    parts = [neighbor_graph(rng.random((400 // n_parts, 3), "f"), 8, "l2") for _ in range(n_parts)]
    graph = sparse.block_diag(parts, "csr", float)
    graph = graph.maximum(graph.T)
    values, vectors = eigenmap(graph, 9, 1e-8, rng)
    degrees = np.diag(graph.toarray().sum(axis=1))
    laplacian = degrees - graph.toarray()
    np.testing.assert_allclose(values, linalg.eigvalsh(laplacian, degrees)[1:10], atol=1e-8)
    np.testing.assert_allclose(laplacian @ vectors, degrees @ vectors * values, atol=1e-6)
    assert np.linalg.matrix_rank(np.column_stack([vectors, np.ones(400)])) == 10


def test_published_training_codes_halve_the_eigenvectors(rng):
    X = rng.random((300, 10))
    cosines = X @ X.T / np.outer(*[np.linalg.norm(X, axis=1)] * 2) - np.eye(300)
    graph = cosines * (cosines >= np.sort(cosines, axis=1)[:, [-25]])
    graph = np.maximum(graph, graph.T)
    degrees = np.diag(graph.sum(axis=1))
    hasher = SelfTaughtHash(8, weights="cosine", published=True).fit(X)
    bits = np.unpackbits(hasher.training_codes_, axis=1)
    assert_same_bits(bits, halves(linalg.eigh(degrees - graph, degrees)[1][:, 1:9]))
    np.testing.assert_array_equal(bits.sum(axis=0), 150)


def test_median_cuts_split_no_tie():
    values = np.array([[0, 1e-12, -1e-12, 0, 5], [-5, 0, 1e-12, 0, 0], [2, 2, 2, 2, 2]]).T
    np.testing.assert_array_equal((values > median_cuts(values)).sum(axis=0), [1, 4, 0])


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("C", "intercept"), [(0.1, False), (5.0, True)])
def test_the_svms_are_liblinears(layout, C, intercept, rng):
    X = (rng.standard_normal((300, 15)) * (rng.random(15) < 0.8) / 4).astype(np.float32)
    bits = X @ rng.standard_normal((15, 3)) + rng.normal(0.3, 0.3, (300, 3)) > 0
    weights, biases = fit_svms(layout(X), bits, C, intercept, tolerance=1e-5)
    for bit, column in enumerate(bits.T):
        peer = LinearSVC(C=C, fit_intercept=intercept, tol=1e-8).fit(X, column)
        np.testing.assert_allclose(weights[:, bit], peer.coef_[0], atol=2e-3)
        np.testing.assert_allclose(biases[bit], peer.intercept_, atol=2e-3)


@both_forms
@pytest.mark.parametrize("n_bits", [1, 32])
def test_only_the_kernel_form_separates_concentric_rings(published, n_bits):
    X, y = make_circles(1050, noise=0.03, factor=0.4, random_state=0)
    kernel, linear = (
        label_map(
            SelfTaughtHash(n_bits, kernel=k, n_anchors=200, published=published).fit(X[:-50]), X, y
        )
        for k in ("rbf", None)
    )
    assert kernel > (0.7 if published and n_bits > 1 else 0.97)
    assert linear < kernel - 0.15


@both_forms
def test_components_and_duplicates_keep_their_rows_together(published, rng):
    X, y = labelled_rows(400)
    X = np.vstack([np.repeat(rng.normal(0, 9, (6, 20)), 30, axis=0), X])
    hasher = SelfTaughtHash(4, published=published).fit(X)
    assert len(np.unique(hasher.transform(X[:30]))) == 1
    assert label_map(hasher, X[180:], y) > 0.6


@both_forms
def test_more_classes_than_bits_get_different_codes(published, rng):
    y = np.repeat(np.arange(60), [100] * 20 + [5] * 40)
    hasher = SelfTaughtHash(16, published=published).fit(rng.random((len(y), 5)), y)
    assert len(np.unique(np.column_stack([y, hasher.training_codes_]), axis=0)) == 60
    assert len(np.unique(hasher.training_codes_, axis=0)) >= 57


def test_past_the_sample_training_codes_still_cover_every_row():
    X, y = labelled_rows(2000)
    hasher = SelfTaughtHash(8, max_samples=300).fit(X)
    assert hasher.training_codes_.shape == (2000, 1)
    assert (hasher.training_codes_ == hasher.transform(X)).mean() > 0.9
    assert label_map(hasher, X, y) > 0.9


def test_sparse_rows_stay_sparse(rng):
    X = sparse.random(500, 200_000, 2e-4, "csr", np.float32, rng)
    tracemalloc.start()
    for kernel in (None, "rbf"):
        SelfTaughtHash(4, kernel=kernel, n_anchors=100).fit(X).transform(X)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 30e6  # dense rows would take 400 MB, and dense anchors 80 MB


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("n_features", [30, 400])
def test_lsi_halves_the_left_singular_vectors(layout, n_features, rng):
    X = rng.random((200, n_features)) ** 4
    bits = LSIHash(6).fit(layout(X)).project(X) > 0
    assert_same_bits(bits, halves(np.linalg.svd(X)[0][:, :6]))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("n_features", [30, 400])
@pytest.mark.parametrize("shift", [0, 0.3])
def test_co_hashing_halves_the_bipartite_eigenmap(layout, n_features, shift, rng):
    weights = rng.random((200, n_features)) ** 4
    weights -= weights.min(axis=0)
    rows, columns = weights.sum(axis=1, keepdims=True), weights.sum(axis=0)
    left = np.linalg.svd(weights / np.sqrt(rows * columns))[0]
    bits = LaplacianCoHash(6).fit(layout(weights - shift)).project(weights - shift) > 0
    assert_same_bits(bits, halves(left[:, 1:7] / np.sqrt(rows)))


def test_spectral_hashing_takes_the_slowest_waves():
    X = np.mgrid[0:7:30j, 0:3:30j].reshape(2, -1).T
    expected = np.cos(np.pi * X[:, [0, 0, 1, 0, 0, 1]] * [1 / 7, 2 / 7, 1 / 3, 3 / 7, 4 / 7, 2 / 3])
    np.testing.assert_allclose(
        SpectralHash(6, published=True).fit(X).project(X), expected, atol=1e-4
    )


def test_an_outlier_does_not_stretch_the_default_waves(rng):
    X = np.vstack([rng.random((999, 1)), [[100]]])
    assert (SpectralHash(1).fit(X).project(X) > 0).mean() == pytest.approx(0.5, abs=0.05)
