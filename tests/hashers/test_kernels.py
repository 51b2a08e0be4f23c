import numpy as np
import pytest
from scipy import sparse
from sklearn.metrics import pairwise
from sklearn.preprocessing import KernelCenterer

import bitkin
from bitkin import KLSH
from bitkin._utils.matrices import as_matrix
from bitkin.codes.encoder import Encoder, cosine, kernel, stumps
from bitkin.hashers.training.anchors import choose_anchors

GAMMA = 0.3
FORMULAS = {
    "rbf": lambda A, B: pairwise.rbf_kernel(A, B, GAMMA),
    "polynomial": lambda A, B: pairwise.polynomial_kernel(A, B, 3, GAMMA, 1),
    "chi2": lambda A, B: pairwise.chi2_kernel(A, B, GAMMA),
    "intersection": lambda A, B: GAMMA * np.minimum(A[:, None], B).sum(axis=2),
}
LAYOUTS = [np.asarray, sparse.csr_array]


def histograms(n_rows, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.random((n_rows, 19)) * (rng.random((n_rows, 19)) < 0.5)
    X[0] = 0
    return X.astype(np.float32).astype(float)


@pytest.mark.parametrize("name", FORMULAS)
@pytest.mark.parametrize("anchor_layout", LAYOUTS)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_kernel_layers_match_their_formulas(name, anchor_layout, layout):
    X, anchors = histograms(101), histograms(70, 1)
    encoder = Encoder([kernel(name, GAMMA, 3, 1.0, as_matrix(anchor_layout(anchors)))])
    values = encoder.project(as_matrix(layout(X)))
    np.testing.assert_allclose(values, FORMULAS[name](X, anchors), rtol=1e-5, atol=1e-6)
    np.testing.assert_array_equal(encoder.project(as_matrix(layout(X[53:54]))), values[53:54])


@pytest.mark.parametrize("name", [*FORMULAS, "callable"])
@pytest.mark.parametrize("query_layout", LAYOUTS)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_kernel_distances_are_those_of_the_feature_space(name, query_layout, layout):
    X = histograms(80)
    formula = FORMULAS.get(name, FORMULAS["chi2"])
    hasher = KLSH(8, kernel=formula if name == "callable" else name, gamma=GAMMA).fit(X)
    gram = formula(X, X)
    expected = np.sqrt(np.maximum(np.diag(gram)[:5, None] + np.diag(gram) - 2 * gram[:5], 0))
    distances = hasher.kernel_distances(query_layout(X[:5]), layout(X))
    assert distances.dtype == np.float32
    np.testing.assert_allclose(distances, expected, atol=1e-6, rtol=1e-6)
    assert hasher.kernel_distances(X[:5], X[:0]).shape == (5, 0)


@pytest.mark.parametrize("name", FORMULAS)
@pytest.mark.parametrize("published", [False, True])
def test_klsh_bits_differ_at_the_centred_kernel_angle(name, published):
    X = histograms(200)
    gram = KernelCenterer().fit_transform(FORMULAS[name](X, X))
    angles = np.arccos(np.clip(gram / np.sqrt(np.outer(np.diag(gram), np.diag(gram))), -1, 1))
    hasher = KLSH(4096, kernel=name, gamma=GAMMA, published=published).fit(X)
    signs = np.sign(hasher.project(X))
    error = np.abs((1 - signs @ signs.T / 4096) / 2 - angles / np.pi).mean()
    assert error < (0.08 if published else 0.015)  # a sum of 30 anchors is only roughly Gaussian
    weights = hasher.encoder_.layers[-1].arguments["weights"]
    assert np.abs(weights.sum(axis=0)).max() < 1e-4 * np.abs(weights).max()


@pytest.mark.parametrize("name", FORMULAS)
def test_the_default_gamma_follows_the_scale(name):
    X = histograms(100)
    small, large = (
        KLSH(8, kernel=name).fit(X * s).kernel_distances(X * s, X * s) for s in (1, 255)
    )
    np.testing.assert_allclose(small, large, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_stray_row_does_not_set_the_bandwidth(layout):
    X = histograms(300)
    clean, strayed = (KLSH(8).fit(layout(rows)) for rows in (X, np.vstack([X, X[1] * 1e4])))
    assert clean.kernel_map_.gamma == pytest.approx(1 / X.var(axis=0).sum())
    assert strayed.kernel_map_.gamma == pytest.approx(clean.kernel_map_.gamma)


def test_a_median_bias_halves_every_bit():
    codes = KLSH(16, bias="median", n_anchors=30).fit_transform(histograms(400) ** 4)
    np.testing.assert_array_equal(np.unpackbits(codes, axis=1).sum(axis=0), 200)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_anchors_are_rows_or_lie_nearer_to_the_rows(layout, rng):
    X = histograms(500)
    rows, centroids = (choose_anchors(layout(X), 20, how, rng) for how in ("uniform", "kmeans"))
    assert sparse.issparse(centroids) == (layout is sparse.csr_array)
    to_rows, to_centroids = (pairwise.euclidean_distances(X, a) for a in (rows, centroids))
    assert to_rows.min(axis=0).max() < 1e-6
    assert to_centroids.min(axis=1).mean() < 0.9 * to_rows.min(axis=1).mean()


@pytest.mark.parametrize("cls", [KLSH, bitkin.KSH, bitkin.MIHash, bitkin.SelfTaughtHash])
def test_a_callable_kernel_is_handed_back_at_load(cls, tmp_path):
    X = histograms(60)
    index = bitkin.HashIndex(cls(8, kernel=FORMULAS["rbf"]).fit(X))
    index.add(X)
    index.save(tmp_path / "index")
    with pytest.raises(ValueError, match="kernel="):
        bitkin.load(tmp_path / "index")
    loaded = bitkin.load(tmp_path / "index", kernel=FORMULAS["rbf"])
    np.testing.assert_array_equal(loaded.search(X), index.search(X))


def test_a_callable_gives_the_values_of_the_kernel_that_it_copies():
    X = histograms(60)
    own, built_in = (KLSH(8, kernel=k, gamma=GAMMA).fit(X) for k in (FORMULAS["rbf"], "rbf"))
    np.testing.assert_allclose(own.project(X), built_in.project(X), atol=1e-3)


@pytest.mark.parametrize("name", ["chi2", "intersection"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_histogram_kernels_name_a_negative_row(name, layout):
    X = histograms(60)
    hasher = KLSH(8, kernel=name).fit(X)
    X[41, 2] = -1
    for call in (hasher.fit, hasher.transform, lambda rows: hasher.kernel_distances(X[:1], rows)):
        with pytest.raises(ValueError, match="negative value in row 41"):
            call(layout(X))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"kernel": "rfb"}, "kernel must be one of"),
        ({"kernel": None}, "needs a kernel"),
        ({"kernel": lambda A, B: 1.0}, "every pair of rows"),
        ({"kernel": lambda A, B: A @ B.T * np.nan}, "returned NaN"),
        ({"gamma": -1}, "gamma must be positive"),
        ({"degree": 0}, "degree must be from 1"),
        ({"n_anchors": 10**6}, "n_anchors must be from 1"),
        ({"anchors": "random"}, "anchors must be one of"),
        ({"bias": "mode"}, "bias must be one of"),
    ],
)
def test_bad_kernel_arguments_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        KLSH(8, **arguments).fit(histograms(20))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_cosine_and_stump_layers(layout):
    X = histograms(50)
    waves = Encoder([cosine(19)]).project(as_matrix(layout(X)))
    np.testing.assert_allclose(waves, np.cos(X), atol=1e-6)
    votes = Encoder([stumps(19, [18, 0], [0.5, -1], [2, 3])]).project(as_matrix(layout(X)))
    np.testing.assert_array_equal(votes, np.where(X[:, [18, 0]] > [0.5, -1], 1, -1) * [2, 3])


def test_layers_refuse_arguments_that_do_not_fit():
    dense = kernel("rbf", 1.0, 1, 0.0, histograms(5))
    listed = kernel("rbf", 1.0, 1, 0.0, as_matrix(sparse.csr_array(histograms(5))))
    stump = stumps(19, [18], [0.5], 1)
    for (kind, arguments), change in [
        (dense, {"name": "sigmoid"}),
        (dense, {"degree": 10**6}),
        (dense, {"gamma": float("nan")}),
        (dense, {"anchors": np.empty((0, 19), np.float32)}),
        (listed, {"n_inputs": 3}),
        (listed, {"starts": listed.arguments["starts"][::-1].copy()}),
        (stump, {"n_inputs": 18}),
        (stump, {"votes": np.ones(2, np.float32)}),
        (cosine(3), {"width": 0}),
    ]:
        with pytest.raises(ValueError, match=r"kernel|sparse|stump|shape|width"):
            Encoder([(kind, arguments | change)])
