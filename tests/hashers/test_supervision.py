"""Labels, graphs and own neighbours, and the learners that take them."""

import numpy as np
import pandas as pd
import pytest
from examples import hidden_classes, label_map, labelled_rows, slope_along
from scipy import linalg, sparse
from sklearn.metrics.pairwise import cosine_similarity, euclidean_distances

import bitkin
from bitkin.evaluation import hamming_ranking
from bitkin.hashers.ksh import Residual, greedy_hyperplanes, relaxed_loss
from bitkin.hashers.training.data import TrainingSet
from bitkin.hashers.training.graph import neighbor_graph
from bitkin.hashers.training.labels import as_labels
from bitkin.hashers.training.similarity import Similarity
from bitkin.hashers.training.supervision import sample_with_partners

LEARNERS = [
    bitkin.KSH,
    bitkin.BoostedSSC,
    bitkin.ForgivingHash,
    bitkin.OnlineKernelHash,
    bitkin.AdaptiveHash,
    bitkin.MIHash,
    bitkin.SelfTaughtHash,
]


def relation(kind, rng, n=60):
    """A Similarity, and the boolean matrix that it stands for."""
    if kind == "graph":
        truth = rng.random((n, n)) < 0.1
        return Similarity.from_graph(sparse.csr_matrix(truth)), truth
    y = rng.integers(5, size=n) if kind == "classes" else rng.random((n, 6)) < 0.2
    truth = y[:, None] == y if kind == "classes" else y @ y.T
    return Similarity.from_labels(as_labels(y, n)), truth


@pytest.mark.parametrize("kind", ["classes", "matrix", "graph"])
def test_similarity_answers_as_the_full_matrix_would(kind, rng):
    similarity, truth = relation(kind, rng)
    everyone, some = np.arange(60), np.arange(0, 60, 3)
    np.testing.assert_array_equal(similarity.block(some, everyone), truth[some])
    within = similarity.subset(some).block(everyone[:20], everyone[:20])
    np.testing.assert_array_equal(within, truth[np.ix_(some, some)])
    for row in some:
        np.testing.assert_array_equal(similarity.similar_to(row), np.flatnonzero(truth[row]))
    for balanced in (False, True):
        left, right, similar = similarity.pairs(np.tile(everyone, 9), rng, balanced)
        np.testing.assert_array_equal(similar, truth[left, right])
        assert (left != right).all()
        assert similar.mean() == pytest.approx(0.47 if balanced else truth.mean(), abs=0.08)


@pytest.mark.parametrize("metric", ["cosine", "l2"])
@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_matrix])
@pytest.mark.parametrize("n_rows", [50, 1003])
def test_the_graph_is_that_of_brute_force(metric, layout, n_rows, rng):
    X = rng.random((n_rows, 12), np.float32)
    squares = euclidean_distances(X.astype(float), squared=True)
    weights = cosine_similarity(X) if metric == "cosine" else np.exp(-squares / squares.mean())
    np.fill_diagonal(weights, 0)
    graph = neighbor_graph(layout(X), 7, metric, first=10)
    assert graph.nnz == 7 * (n_rows - 10)
    np.testing.assert_allclose(graph.data, weights[graph.nonzero()], atol=1e-4)
    best = np.sort(weights, axis=1)[10:, -7:]
    np.testing.assert_allclose(np.sort(graph.data.reshape(-1, 7)), best, atol=1e-4)


def test_no_edge_of_a_supervised_graph_crosses_classes(rng):
    X, y = rng.random((80, 4), np.float32), np.minimum(np.arange(80) // 3, 5)
    graph = neighbor_graph(X, 5, "l2", within=Similarity.from_labels(y))
    left, right = graph.nonzero()
    np.testing.assert_array_equal(y[left], y[right])
    np.testing.assert_array_equal(graph.getnnz(axis=1), np.where(y < 5, 2, 5))


def test_a_sample_of_many_small_classes_keeps_their_pairs(rng):
    y = np.arange(50_000) // 2
    data = TrainingSet(np.zeros((len(y), 1)), y, None, rng)
    rows = sample_with_partners(Similarity.from_labels(y), 500, data)
    assert len(np.unique(rows)) == 500
    assert len(np.unique(y[rows])) < 260


@pytest.mark.parametrize("cls", LEARNERS)
@pytest.mark.parametrize("form", ["classes", "text", "matrix", "graph"])
def test_every_form_of_supervision_teaches_what_distance_hides(cls, form, rng):
    X, y = hidden_classes(650)
    seen = y[:600]
    edges = (seen[:, None] == seen) & (rng.random((600, 600)) < 0.1)
    if cls in (bitkin.KSH, bitkin.SelfTaughtHash):  # these warn of one-way edges
        edges = edges | edges.T
    given = {
        "classes": {"y": seen},
        "text": {"y": pd.Series(list("abcd")).iloc[seen]},
        "matrix": {"y": sparse.csr_array(np.eye(4)[seen])},
        "graph": {"graph": sparse.coo_array(edges)},
    }[form]
    hasher = cls(16).fit(X[:600], **given)
    assert hasher.ranks_by_code
    assert label_map(hasher, X, y) > label_map(bitkin.ITQ(16).fit(X), X, y) + 0.15


@pytest.mark.parametrize("cls", LEARNERS[:-1])
def test_without_supervision_the_codes_keep_neighbours_near(cls, rng):
    X = rng.standard_normal((650, 6))
    hasher = cls(16).fit(X[:600])
    assert not hasher.ranks_by_code
    nearest = euclidean_distances(X[600:], X[:600]).argsort(axis=1)[:, :5]
    ranking = hamming_ranking(
        hasher.transform(X[600:]), hasher.transform(X[:600]), neighbors=nearest
    )
    assert ranking.recall_at_k(60) > 0.6  # chance is 0.1


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"y": np.arange(9) % 2}, "y has 9 rows"),
        ({"y": np.zeros(10)}, "only one class"),
        ({"y": np.arange(10)}, "No two rows share"),
        ({"y": np.arange(10) / 4}, "0.25 in row 1"),
        ({"y": [0, 1] * 4 + [0, np.nan]}, "nan in row 9"),
        ({"y": ["a", "b"] * 4 + [None, "a"]}, "None in row 8"),
        ({"y": [[0], [1, 2]] * 5}, "MultiLabelBinarizer"),
        ({"y": np.full((10, 2), 2)}, "only 0 and 1"),
        ({"graph": sparse.eye(9)}, r"shape \(10, 10\)"),
        ({"graph": sparse.eye(10)}, "no edge"),
        ({"graph": -sparse.eye(10, k=1)}, "-1 in row 0"),
        ({"graph": sparse.eye(10, k=1), "y": np.arange(10) % 2}, "not both"),
    ],
)
def test_bad_supervision_is_named_and_keeps_the_last_fit(given, message):
    X, y = hidden_classes(40)
    hasher = bitkin.KSH(4).fit(X, y)
    values = hasher.project(X)
    with pytest.raises(ValueError, match=message):
        hasher.fit(X[:10], **given)
    np.testing.assert_array_equal(hasher.project(X), values)
    assert hasher.ranks_by_code


@pytest.mark.parametrize("kind", ["classes", "graph"])
def test_the_relaxed_loss_of_ksh_and_its_gradient(kind, rng):
    similarity, truth = relation(kind, rng)
    features, hyperplane, direction = rng.normal(size=(60, 5)), *rng.normal(size=(2, 5))
    residual, bit = Residual(similarity, 4), rng.choice([-1, 1], 60)
    residual.subtract(bit)

    def loss(hyperplane):
        relaxed = np.tanh(features @ hyperplane / 2)
        return -relaxed @ (4 * (2 * truth - 1) - np.outer(bit, bit)) @ relaxed / 60**2

    value, gradient = relaxed_loss(hyperplane, features, residual)
    assert value == pytest.approx(loss(hyperplane))
    assert gradient @ direction == pytest.approx(slope_along(loss, hyperplane, direction), rel=1e-5)


@pytest.mark.parametrize("n_iter", [0, 20])
def test_no_ksh_bit_scores_below_its_spectral_start(n_iter, rng):
    similarity, truth = relation("classes", rng)
    features = rng.standard_normal((60, 12), np.float32)
    residual, gains = 6.0 * (2 * truth - 1), []
    for hyperplane in greedy_hyperplanes(features, similarity, 6, n_iter, rng).T:
        start = linalg.eigh(features.T @ residual @ features, features.T @ features)[1][:, -1]
        bit, start_bit = np.sign(features @ hyperplane), np.sign(features @ start)
        gains.append(bit @ residual @ bit - start_bit @ residual @ start_bit)
        residual -= np.outer(bit, bit)
    assert min(gains) >= 0
    assert (max(gains) > 0) == (n_iter > 0)


def test_boosted_ssc_first_cuts_the_column_that_matters_and_weighs_its_bits():
    X, y = hidden_classes(800)
    y = y // 2
    values = bitkin.BoostedSSC(4, published=True).fit(X, y).project(X)
    assert abs(np.corrcoef(values[:, 0], y)[0, 1]) > 0.9
    assert np.ptp(np.abs(values), axis=0).max() == 0
    assert abs(values[0, 0]) > 5 * abs(values[0, -1])


def test_a_forgiving_table_gives_each_class_a_code_of_its_own():
    X, y = labelled_rows(800)
    bits = bitkin.ForgivingHash(6, table_bits=3, published=True).fit(X, y).project(X) > 0
    for table in np.split(bits, 2, axis=1):
        counts = pd.crosstab(y, table @ [1, 2, 4]).to_numpy()
        assert len(set(counts.argmax(axis=1))) == 4
        assert counts.max(axis=1).sum() > 0.95 * len(y)
