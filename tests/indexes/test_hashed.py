import pickle

import numpy as np
import pytest
from scipy import sparse

import bitkin
import truth
from bitkin import ITQ, HashIndex, SimHash

METRICS = ["l2", "cosine", "ip"]


class Cubes(bitkin.Hasher):
    """A map that the core cannot apply, with queries projected differently from rows."""

    def _fit(self, data):
        self.weights_ = data.rng.standard_normal((data.n_features, self.n_bits))

    def project(self, X):
        return (np.asarray(X) @ self.weights_) ** 3

    def project_queries(self, X):
        return self.project(X) + 5


def filled(X, hasher, *arguments, **settings):
    index = HashIndex(hasher, *arguments, **settings)
    index.add(X)
    return index


def code_distances(hasher, Q, X, order):
    values = hasher.project_queries(Q)
    if order == "hamming":
        return truth.distances(np.packbits(values > 0, axis=1), hasher.transform(X), "hamming")
    return truth.quantization_distances(values, hasher.transform(X))


@pytest.mark.parametrize("order", ["qd", "hamming"])
@pytest.mark.parametrize("hasher", [ITQ(5), bitkin.PCAHash(67), SimHash(1100), Cubes(24)], ids=repr)
def test_codes_alone_rank_by_code_distance(rng, order, hasher):
    X, Q = truth.clustered_rows(rng, 5000, 24), truth.clustered_rows(rng, 11, 24)
    hasher.fit(X)
    index, exact = filled(X, hasher, order=order, store=None), code_distances(hasher, Q, X, order)
    for k in (1, 10, 400):
        distances, ids = index.search(Q, k)
        np.testing.assert_allclose(distances, truth.nearest(exact, k)[0], rtol=1e-5)
        np.testing.assert_allclose(distances, np.take_along_axis(exact, ids, axis=1), rtol=1e-5)
        truth.assert_same(index.search(Q[4], k), (distances[4], ids[4]))
    radius = np.quantile(exact, 0.1) * 1.001 + 1e-6
    np.testing.assert_array_equal(
        index.range_search(Q, radius).offsets, truth.within(exact, radius)[0]
    )


@pytest.mark.parametrize("order", ["qd", "hamming"])
@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_candidates_are_the_first_rows_in_code_order(rng, order, metric, convert):
    X, Q = truth.clustered_rows(rng, 3000, 37), truth.clustered_rows(rng, 9, 37)
    hasher = ITQ(16).fit(X)
    first = truth.nearest(code_distances(hasher, Q, X, order), 60)[1]
    exact = np.full((len(Q), len(X)), np.inf)
    np.put_along_axis(exact, first, np.take_along_axis(truth.distances(Q, X, metric), first, 1), 1)
    index = filled(convert(X), hasher, metric, order=order)
    truth.assert_same(index.search(convert(Q), 5, candidates=60), truth.nearest(exact, 5))
    assert index.search(Q, 30, candidates=2).ids.shape == (9, 30)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("store", ["float32", "float16", "int8"])
@pytest.mark.parametrize("dim", [1, 3, 16, 45, 200])
@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_distances_refer_to_the_stored_values(rng, metric, store, dim, convert):
    X = truth.clustered_rows(rng, 120, dim) * (rng.random((120, dim)) < 0.7)
    X[100:] *= 50  # later rows must not be clipped
    X[5] = 0
    index = filled(convert(X[:100]), SimHash(8), metric, store=store)
    index.add(convert(X[100:]))
    stored = X.astype(np.float16) if store == "float16" else X
    for Q in (X[:9], X[7:8]):
        exact = truth.distances(Q, stored, metric)
        distances, ids = index.search(Q, 120)
        error = np.abs(distances - np.take_along_axis(exact, ids, axis=1))
        lengths, longest = np.linalg.norm(X, axis=1)[ids], np.linalg.norm(Q, axis=1).max()
        scale = {"l2": lengths + longest, "cosine": 1, "ip": lengths * longest}[metric]
        assert (error <= (0.01 if store == "int8" else 2e-6) * scale).all()
        truth.assert_same(index.search(Q, 4), (distances[:, :4], ids[:, :4]))


@pytest.mark.parametrize("metric", ["l2", "cosine"])
@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_a_row_finds_itself_and_its_twins_at_zero(rng, metric, convert):
    X = convert(np.tile(truth.clustered_rows(rng, 2000, 50) + 1000, (3, 1)))
    index = filled(X, ITQ(32), metric)
    for result in (index.search(X[:20], 3), index.search(X[:20], 3, candidates=900)):
        np.testing.assert_array_equal(result.ids, np.arange(20)[:, None] + [0, 2000, 4000])
        assert not result.distances.any()
    assert index.range_search(X[:20], 0).offsets[-1] == 60


def test_float16_overflow_is_refused(rng):
    X = truth.clustered_rows(rng, 20, 4)
    X[13, 2] = 70_000
    with pytest.raises(ValueError, match="row 13, which overflows float16"):
        filled(X, SimHash(8), store="float16")


def test_wide_sparse_rows_stay_sparse(rng):
    X = sparse.random_array((400, 300_000), density=1e-4, format="csr", rng=rng)
    index = filled(X, SimHash(16), "cosine")
    assert index.nbytes < 20 * X.nnz
    assert index.search(X[:5], 1, candidates=20).ids.ravel().tolist() == [0, 1, 2, 3, 4]


def test_a_fitted_hasher_is_copied_and_never_refitted(rng):
    X = truth.clustered_rows(rng, 3000, 16)
    hasher = ITQ(16).fit(X[:50])
    codes, index = hasher.transform(X), HashIndex(hasher)
    hasher.fit(-X)
    for part in np.split(X, 6):
        index.add(part)
    np.testing.assert_array_equal(index.hasher.transform(X), codes)


def test_an_unfitted_hasher_is_refitted_as_the_rows_drift(rng):
    index = filled(truth.clustered_rows(rng, 300, 16) + 500, ITQ(16))
    X = truth.clustered_rows(rng, 3000, 16)
    index.remove(range(300))
    index.add(X)
    assert np.abs(np.unpackbits(index.hasher.transform(X), axis=1).mean(axis=0) - 0.5).max() < 0.2


def test_fit_re_encodes_the_stored_rows(rng):
    X = truth.clustered_rows(rng, 800, 16)
    index = filled(X, ITQ(16).fit(X + 30), rescore=False)
    index.remove([0])
    assert index.fit(X) is index
    expected = filled(X, ITQ(16).fit(X), rescore=False).search(X[:9], allow=range(1, 800))
    truth.assert_same(index.search(X[:9]), expected)


def test_codes_alone_refuse_what_needs_the_rows(rng):
    X = truth.clustered_rows(rng, 400, 16)
    with pytest.raises(ValueError, match="call fit before add"):
        filled(X, ITQ(16), store=None)
    with pytest.raises(ValueError, match="rescore=True needs the rows"):
        HashIndex(ITQ(16), store=None, rescore=True)
    index = HashIndex(ITQ(16), store=None).fit(X)
    index.add(X)
    assert index.nbytes < 12 * len(X)
    with pytest.raises(ValueError, match="cannot be re-encoded"):
        index.fit(X)
    with pytest.raises(ValueError, match="limited by the codes"):
        index.tune(0.9)


def test_a_users_hasher_is_handed_back_at_load(rng, tmp_path):
    X, path = truth.clustered_rows(rng, 600, 16), tmp_path / "index"
    index = filled(X, Cubes(16), rescore=False)
    index.save(path)
    with pytest.raises(ValueError, match=r"load\(path, hasher=\.\.\.\)"):
        bitkin.load(path)
    with pytest.raises(ValueError, match="does not give the codes"):
        bitkin.load(path, hasher=Cubes(16, random_state=1).fit(X))
    for other in (bitkin.load(path, hasher=index.hasher), pickle.loads(pickle.dumps(index))):
        truth.assert_same(other.search(X[:5]), index.search(X[:5]))


@pytest.mark.parametrize(
    "settings",
    [{"metric": "L2"}, {"order": "q"}, {"store": "f16"}, {"recall": 95}, {"lookup": "x"}],
)
def test_a_misspelled_setting_is_an_error(settings):
    with pytest.raises(ValueError, match=f"{next(iter(settings))} must be"):
        HashIndex(ITQ(8), **settings)


@pytest.mark.parametrize("metric", ["l2", "cosine", "ip"])
@pytest.mark.parametrize("store", ["float32", "int8"])
def test_sparse_search_by_column_gives_the_same_answers_as_by_row(rng, monkeypatch, metric, store):
    X = sparse.random(40_300, 300, 0.02, "csr", random_state=0, data_rvs=rng.standard_normal)
    Q, index = X[::1000], bitkin.HashIndex(bitkin.SimHash(1), metric, recall=1, store=store)
    for part in X[:40_000], X[40_000:40_290], X[40_290:]:
        index.add(part)
    index.remove(np.arange(0, 40_300, 9))
    radius = float(np.median(index.search(Q[:1], 300).distances))

    def answers():
        searches = [(Q, 10, None), (Q[:1], 700, None), (Q, 10, np.arange(20_000))]
        found = [index.search(queries, k, allow=allow) for queries, k, allow in searches]
        return [*found, index.range_search(Q, radius)]

    with monkeypatch.context() as patch:
        patch.setattr("bitkin.search.exact.postings.MIN_ROWS", 10**9)
        by_row, size = answers(), index.nbytes
    for found, expected in zip(answers(), by_row, strict=True):
        for ours, theirs in zip(found, expected, strict=True):
            np.testing.assert_array_equal(ours, theirs)
    assert index.nbytes > size
