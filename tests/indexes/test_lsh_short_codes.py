"""The short codes that spare an LSHIndex most of its rescoring, and its write buffer."""

import pickle
from dataclasses import replace

import numpy as np
import pytest

import bitkin
import truth
from bitkin import LSHIndex, _core
from bitkin.search.results import Goal
from bitkin.search.router import Scope


def searcher_of(index, k=10):
    data, model = index.state
    return model.searcher(Scope.whole(data), k, model.recall)


def without_codes(searcher):
    return searcher._replace(router=replace(searcher.router, short_code=None))


def recall_of(index, Q, X, k=10, **options):
    exact = truth.distances(Q, X, index.p)
    if "allow" in options:
        exact[:, np.setdiff1d(np.arange(len(X)), options["allow"])] = np.inf
    distances, ids = index.search(Q, k, **options)
    found = np.take_along_axis(exact, ids, axis=1)
    np.testing.assert_allclose(distances, found, rtol=1e-3, atol=1e-4)
    return (found <= np.sort(exact, axis=1)[:, k - 1 : k] * (1 + 1e-6)).mean()


@pytest.fixture(scope="module", params=[0.5, 1, 2])
def built(request):
    n_centres = 30 if request.param < 1 else 1  # below p=1, hash tables need clusters to be of use
    X = truth.clustered_rows(np.random.default_rng(1), 6800, 40, n_centres, rank=8)
    index = LSHIndex(request.param)
    index.add(X[:6000])
    return index, X[:6000], X[6000:]


@pytest.mark.parametrize("dim", [1, 40, 128, 129, 700])
@pytest.mark.parametrize("p", [1, 2])
def test_codes_and_estimates_follow_their_formula(rng, dim, p):
    X, repeats = 40 * rng.standard_normal((50, dim), np.float32), rng.integers(1, 4, dim, "u4")
    short = _core.ShortCodes(repeats, 3.0, p)
    dithers = np.arange(1, repeats.sum() + 1) * (1 + 5**0.5) / 2 % 1
    nibbles = np.floor(np.repeat(X / 3.0 / repeats ** (1 / p), repeats, axis=1) + dithers) % 16
    codes = short.encode(X)
    assert np.array_equal(np.hstack([codes & 15, codes >> 4])[:, : len(dithers)], nibbles)
    gaps = np.minimum((nibbles - nibbles[0]) % 16, (nibbles[0] - nibbles) % 16)
    terms = np.minimum(127, 128 / 8**p * gaps**p)
    assert np.array_equal(short.estimate(codes[0], codes), terms.sum(axis=1))


@pytest.mark.parametrize("p", [0.3, 1, 1.2, 1.7, 2])
@pytest.mark.parametrize("scale", [0.01, 0.5, 1.5, 4, 1e9])
def test_a_row_is_nearly_always_within_the_limit_for_its_own_distance(rng, p, scale):
    shape = 300, 64
    kinds = [rng.standard_normal(shape), np.ones(shape), rng.standard_cauchy(shape)]
    X = (1000 * rng.standard_normal(shape)).astype(np.float32)
    short = _core.ShortCodes(rng.integers(1, 3, 64, "u4"), 1.0, p)
    for gaps in (*kinds, rng.random(shape) < 0.05):
        Y = (X + scale * gaps).astype(np.float32)
        lengths = (np.abs(Y - X, dtype=np.float64) ** p).sum(axis=1) ** (1 / p)
        rows = zip(short.encode(X), short.encode(Y), lengths, strict=True)
        within = [short.estimate(x, y[None])[0] <= short.limit(d, 2.5) for x, y, d in rows]
        assert np.mean(within) >= 0.98


@pytest.mark.parametrize("k", [1, 10, 100])
def test_codes_spare_rescoring_and_lose_nothing(built, k):
    index, X, Q = built
    searcher, Q = searcher_of(index, k), Q[: None if k == 1 else 200]
    results, stats = searcher.search(Q, Goal(k))
    plain, plain_stats = without_codes(searcher).search(Q, Goal(k))
    assert stats.exact.mean() < 0.1
    assert not plain_stats.candidates.any()
    assert 0 < stats.candidates.sum() < (0.9 if k == 100 else 0.7) * stats.rows.sum()
    assert (results.distances <= plain.distances[:, -1:]).mean() > 0.99
    assert recall_of(index, Q, X, k) >= 0.88


def test_recall_holds_for_filters_and_unlike_queries(built, rng):
    index, X, Q = built
    assert recall_of(index, Q[:200], X, allow=np.arange(0, len(X), 3)) >= 0.88
    for spread in (0.5, 30):
        unlike = (Q + spread * X.std() * rng.standard_normal(Q.shape)).astype(np.float32)
        assert recall_of(index, unlike[:100], X) >= 0.88


def test_late_rows_of_another_scale_and_duplicates_are_found(built, rng):
    index, X, Q = built
    index = pickle.loads(pickle.dumps(index))
    dense = X[0] + 1e-3 * rng.standard_normal((150, X.shape[1]), np.float32)
    late = np.vstack([dense[:100], 1e4 + 20 * X[:100], np.tile(Q[:10], (12, 1))])
    index.add(late)
    for queries in dense[100:], 1e4 + 20 * Q[:50], Q[:10]:
        assert recall_of(index, queries, np.vstack([X, late])) >= 0.88


def test_a_fixed_number_of_candidates_are_all_rescored(built):
    index, Q = built[0], built[2][:50]
    ids = index.search(Q, 200, candidates=200).ids
    assert all(len(set(row)) == 200 for row in ids)
    assert np.array_equal(index.search(Q, 5, candidates=200).ids, ids[:, :5])


def test_single_adds_wait_in_the_buffer_and_survive_saving(built, tmp_path):
    index, X, Q = built
    index = pickle.loads(pickle.dumps(index))
    ids = np.concatenate([index.add(row[None]) for row in Q[:150]])
    index.remove(ids[-1:])
    index.save(tmp_path / "index")
    loaded = bitkin.load(tmp_path / "index")
    for each in index, loaded:
        *coded, buffer = each.state.data.segments
        assert not buffer.arranged
        assert all("short_codes" in segment.arranged for segment in coded)
        for options in {}, {"candidates": 4000}:
            found = each.search(Q[:150], 1, **options).ids[:, 0]
            assert np.array_equal(found == ids, np.arange(150) < 149)
    assert np.array_equal(loaded.search(X[:50]).ids, index.search(X[:50]).ids)


def test_dominant_features_get_more_nibbles(rng):
    X = rng.standard_normal((3000, 64))
    X[:, :8] *= 10
    repeats = LSHIndex().fit(X)._router.short_code["repeats"]
    assert repeats[:8].min() > 1
    assert repeats[8:].max() == 1


def test_codes_are_left_off_where_they_would_not_help(rng):
    for X in rng.random((1000, 16)), np.ones((1000, 64)), rng.random((50, 5001)):
        assert LSHIndex().fit(X)._router.short_code is None
