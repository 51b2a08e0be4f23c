"""The learners inside a HashIndex: saving, kernel distances, and learning from a stream."""

import pickle

import numpy as np
import pytest
from scipy import sparse

import bitkin
import truth
from bitkin import KLSH, HashIndex, MIHash
from learners import TRAINABLE, brief


def labelled(rng, n_rows):
    y = rng.integers(5, size=n_rows)
    centres = np.random.default_rng(1).standard_normal((5, 24))
    return (centres[y] + 1.3 * rng.standard_normal((n_rows, 24))).astype(np.float32), y


@pytest.mark.parametrize("name", TRAINABLE)
def test_every_hasher_is_saved_inside_its_index(rng, tmp_path, name):
    X, y = labelled(rng, 300)
    index = HashIndex(getattr(bitkin, name)(12, **brief(name))).fit(X, y)
    index.add(X)
    index.save(tmp_path / "index")
    loaded = bitkin.load(tmp_path / "index", mmap=True)
    truth.assert_same(loaded.search(X[:9], candidates=30), index.search(X[:9], candidates=30))
    np.testing.assert_array_equal(loaded.hasher.transform(X), index.hasher.transform(X))
    assert len(loaded.fit(X[:200], y[:200])) == 300


def test_a_hasher_that_learned_labels_ranks_by_code_unless_told(rng):
    X, y = labelled(rng, 600)
    hasher = bitkin.KSH(16).fit(X, y)
    by_code, rescored = (
        HashIndex(hasher, order="hamming"),
        HashIndex(hasher, rescore=True, recall=1),
    )
    by_code.add(X)
    rescored.add(X)
    codes = hasher.transform(X)
    truth.assert_same(
        by_code.search(X[:9]), truth.nearest(truth.distances(codes[:9], codes, "hamming"), 10)
    )
    truth.assert_same(rescored.search(X[:9]), truth.nearest(truth.distances(X[:9], X, "l2"), 10))


def cubic(A, B):
    products = A @ B.T
    return (
        1 + np.asarray(products.toarray() if sparse.issparse(products) else products, float)
    ) ** 3


@pytest.mark.parametrize("lookup", ["scan", "buckets"])
def test_rescoring_by_a_users_kernel(rng, tmp_path, lookup):
    X = truth.clustered_rows(rng, 1520, 16, rank=4) / 10
    X, Q = X[:1500], X[1500:]
    exact = np.sqrt(np.diag(cubic(Q, Q))[:, None] + np.diag(cubic(X, X)) - 2 * cubic(Q, X))
    index = HashIndex(KLSH(32, kernel=cubic).fit(X), "kernel", lookup=lookup, recall=0.9)
    index.add(X)
    distances, ids = index.search(Q)
    np.testing.assert_allclose(distances, np.take_along_axis(exact, ids, axis=1), rtol=1e-3)
    assert truth.recall(exact, ids) > 0.88
    assert truth.recall(exact, index.search(Q, candidates=1500).ids) == 1
    assert truth.recall(exact, index.search(Q, candidates=200).ids) > 0.8
    assert set(index.search(Q[0], allow=[3, 5]).ids) == {3, 5}
    radius = np.quantile(exact, 0.01)
    assert 0.8 * 300 < len(index.range_search(Q, radius).ids) <= 301

    index.save(tmp_path / "index")
    with pytest.raises(ValueError, match=r"kernel=\.\.\."):
        bitkin.load(tmp_path / "index")
    truth.assert_same(bitkin.load(tmp_path / "index", kernel=cubic).search(Q), (distances, ids))


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_rescoring_by_intersection_from_the_first_row(rng, convert):
    X, index = rng.random((60, 9)), HashIndex(KLSH(16, kernel="intersection"), "kernel")
    with pytest.raises(ValueError, match="negative value in row 3"):
        index.add(convert(X * np.where(np.arange(60) == 3, -1, 1)[:, None]))
    for rows in np.split(X, [1, 2, 30]):
        index.add(convert(rows))
    np.testing.assert_array_equal(
        index.search(convert(X[:5])).ids, truth.nearest(truth.distances(X[:5], X, 1), 10)[1]
    )
    with pytest.raises(ValueError, match="needs a kernel hasher"):
        HashIndex(bitkin.ITQ(8), "kernel")


@pytest.mark.parametrize("learner", [MIHash, bitkin.OnlineKernelHash, bitkin.AdaptiveHash])
def test_a_live_index_improves_and_never_mixes_models(rng, learner):
    (X, y), (stream, labels) = labelled(rng, 500), labelled(rng, 3000)
    index, models, precisions = HashIndex(learner(16), order="hamming", rescore=False), set(), []
    index.add(X)
    for rows in np.split(np.arange(3000), 30):
        assert index.partial_fit(stream[rows], labels[rows]) is index
        codes, found = index.hasher.transform(X), index.search(X[:100], 20)
        truth.assert_same(found, truth.nearest(truth.distances(codes[:100], codes, "hamming"), 20))
        models.add(codes.tobytes())
        precisions.append((y[found.ids] == y[:100, None]).mean())
    assert len(index) == 500
    assert 1 < len(models) < 15
    assert precisions[-1] > max(precisions[0] + 0.04, 0.82)


def test_a_live_index_goes_on_after_loading_and_after_bad_input(rng, tmp_path):
    X, y = labelled(rng, 1500)
    index = HashIndex(MIHash(16), "cosine").partial_fit(X[:200], y[:200])
    index.add(X)
    index.save(tmp_path / "index")
    with pytest.raises(ValueError, match="y has"):
        index.partial_fit(X[:50], y[:49])
    copies = [bitkin.load(tmp_path / "index", mmap=True), pickle.loads(pickle.dumps(index))]
    expected = index.partial_fit(X[200:], y[200:]).search(X[:9])
    for other in copies:
        truth.assert_same(other.partial_fit(X[200:], y[200:]).search(X[:9]), expected)
    truth.assert_same(index.partial_fit(-X, y, threshold=np.inf).search(X[:9]), expected)
    with pytest.raises(TypeError, match="no partial_fit"):
        HashIndex(bitkin.ITQ(8)).partial_fit(X)
