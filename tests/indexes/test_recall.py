"""Recall on queries that the index never saw, against brute force."""

import numpy as np
import pytest

import bitkin
import paths
import truth

N_ROWS, DIM = 20_000, 96
MAKERS = {
    "scan": lambda **given: bitkin.HashIndex(bitkin.ITQ(128, n_iter=5), **given),
    "scan-hamming": lambda **given: bitkin.HashIndex(bitkin.SimHash(256), order="hamming", **given),
    "vector": bitkin.VectorIndex,
    "buckets": lambda **given: bitkin.HashIndex(
        bitkin.ITQ(64, n_iter=5), lookup="buckets", **given
    ),
    "lsh": lambda metric="l2", **given: (
        bitkin.LSHIndex(**given) if metric == "l2" else pytest.skip("it has only l_p")
    ),
}


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(1)
    X, Q = truth.clustered_rows(rng, N_ROWS, DIM), truth.clustered_rows(rng, 600, DIM)
    return X, Q, truth.distances(Q, X, "l2")


@pytest.fixture(params=MAKERS)
def make(request):
    return MAKERS[request.param]


def test_recall_holds_for_any_k_filter_and_radius(make, data):
    X, Q, exact = data
    index = make(recall=0.9)
    index.add(X)
    with paths.routed():
        assert 0.88 < truth.recall(exact, index.search(Q).ids) < 0.97
        for k in (1, 5, 100):
            assert truth.recall(exact, index.search(Q, k).ids) > 0.88
    assert truth.recall(exact, index.search(Q, 400).ids) > 0.88
    for allow in (np.arange(0, N_ROWS, 2), np.arange(0, N_ROWS, 1000), np.flatnonzero(X[:, 0] > 2)):
        with paths.exact() if len(allow) < 100 else paths.routed(0.5):
            found = np.searchsorted(allow, index.search(Q, allow=allow).ids)
        assert truth.recall(exact[:, allow], found) > 0.88
    for share in (2e-4, 5e-3):
        radius = np.quantile(exact[:100], share)
        with paths.routed(0.5):
            result = index.range_search(Q, radius)
        queries = np.repeat(np.arange(len(Q)), np.diff(result.offsets))
        np.testing.assert_allclose(result.distances, exact[queries, result.ids], rtol=1e-5)
        assert result.distances.max() <= np.float32(radius)
        assert len(result.ids) > 0.88 * (exact <= radius).sum()


def test_recall_holds_as_sorted_rows_trickle_in_and_half_leave(make, data):
    X, Q, exact = data
    index, order = make(recall=0.9), X[:, 0].argsort()
    for ids in np.array_split(order, 400):
        index.add(X[ids], ids)
    with paths.routed():
        assert truth.recall(exact, index.search(Q).ids) > 0.88
        index.remove(range(N_ROWS // 2, N_ROWS))
        assert truth.recall(exact[:, : N_ROWS // 2], index.search(Q).ids) > 0.88


@pytest.mark.parametrize("metric", ["cosine", "ip"])
def test_recall_holds_when_lengths_vary(make, data, metric):
    X, Q, _ = data
    X = X * np.random.default_rng(2).lognormal(0, 0.4, (N_ROWS, 1))
    index = make(metric=metric, recall=0.9)
    index.add(X)
    with paths.routed(0.8 if metric == "cosine" or make is bitkin.VectorIndex else 0):
        assert truth.recall(truth.distances(Q, X, metric), index.search(Q).ids) > 0.88


def test_tune_reports_what_it_reaches_and_is_saved(make, data, tmp_path):
    X, Q, exact = data
    index = make()
    index.add(X)
    cheap, dear = index.tune(0.6), index.tune(0.98, k=20)
    assert 0.6 <= cheap.recall < 0.7
    assert dear.recall >= 0.98
    assert cheap.settings != dear.settings
    assert dear.seconds_per_query > 0
    assert truth.recall(exact, index.search(Q, 20).ids) > 0.97

    noisy = Q + 4 * np.random.default_rng(3).standard_normal(Q.shape)
    index.tune(0.9, queries=noisy[:300])
    index.save(tmp_path / "index")
    loaded = bitkin.load(tmp_path / "index")
    truth.assert_same(loaded.search(noisy), index.search(noisy))
    assert (
        truth.recall(truth.distances(noisy[300:], X, "l2"), loaded.search(noisy[300:]).ids) > 0.87
    )
    assert index.tune(1).recall == 1


def test_one_seed_gives_one_answer_for_any_batch_and_thread_count(make, data):
    X, Q, _ = data
    first, second = make(recall=0.7), make(recall=0.7)
    first.add(X)
    second.add(X)
    distances, ids = first.search(Q, n_threads=1)
    truth.assert_same(second.search(Q, n_threads=2), (distances, ids))
    truth.assert_same(second.search(Q[:7]), (distances[:7], ids[:7]))
    for q in range(20):
        truth.assert_same(second.search(Q[q]), (distances[q], ids[q]))
    assert not first.search(X[:500], 1).distances.any()


def test_tune_names_bad_input(make, data):
    index = make()
    with pytest.raises(ValueError, match="empty"):
        index.tune(0.9)
    index.add(data[0][:1])
    with pytest.raises(ValueError, match=r"at most 1, not 1\.5"):
        index.tune(1.5)
    assert index.tune(0.9).recall == 1


def test_recall_holds_between_calibrated_ks_where_k_outgrows_a_cluster():
    centres, rng = np.random.default_rng(1).standard_normal((200, 64)), np.random.default_rng(8)
    rows = centres[rng.integers(200, size=60_300)]
    rows = (rows + rng.standard_normal(rows.shape)) / np.sqrt(1 + np.arange(64) / 4)
    X, Q = np.split(rows.astype(np.float32), [60_000])
    (index := bitkin.VectorIndex()).add(X)
    exact = np.square(X).sum(axis=1) - 2 * Q @ X.T
    for k in 400, 500:
        with paths.routed(0.5):
            ids = index.search(Q, k).ids
        kth = np.partition(exact, k - 1)[:, k - 1 : k]
        assert (np.take_along_axis(exact, ids, 1) <= kth + 1e-4).mean() > 0.953
