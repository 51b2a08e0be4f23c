import numpy as np
import pytest

import truth
from bitkin import LSHIndex, _core
from bitkin.search.pstable import collisions
from bitkin.search.pstable.distance_model import DistanceModel, Settings, gamma_quantiles


@pytest.mark.parametrize(("p", "expected"), [(2, [0.3687, 0.8005]), (1, [0.2794, 0.6186])])
def test_collision_formulas(p, expected):
    np.testing.assert_allclose(
        collisions.collision_rate(p, np.array([1.0, 4.0])), expected, atol=1e-4
    )


@pytest.mark.parametrize("p", [0.3, 1, 1.5])
def test_the_sampler_is_stable(rng, p):
    values = collisions.draw(p, (200_000,), rng)
    for t in (0.5, 1, 2):
        assert np.cos(t * values).mean() == pytest.approx(np.exp(-(t**p)), abs=0.01)


@pytest.mark.parametrize("p", [0.5, 1, 1.5, 2])
@pytest.mark.parametrize("ratio", [1, 4])
def test_the_index_hashes_collide_at_the_formulas_rate(rng, p, ratio):
    pair = rng.standard_normal((2, 7)).astype(np.float32)
    width, agreed = ratio * truth.distances(pair, pair, p)[0, 1], []
    for seed in range(4):
        index = LSHIndex(p, n_tables=1024, n_hashes=1, width=width, random_state=seed).fit(pair)
        keys = index._router.encode(pair).view(np.uint32)[:, :1024]
        agreed.append(keys[0] == keys[1])
    assert np.mean(agreed) == pytest.approx(
        collisions.collision_rate(p, np.array(ratio)), abs=0.025
    )


@pytest.mark.parametrize(("p", "n_hashes", "n_probes", "ratio"), [(2, 18, 80, 3.2), (1, 12, 8, 7)])
def test_the_hit_rate_matches_a_simulation(rng, p, n_hashes, n_probes, ratio):
    keying, hits = _core.Keying(8, n_hashes, p), []
    for query in rng.random((150, 8 * n_hashes), np.float32):
        probed = {probe[1:] for probe in keying.first_probes(query, 8 * n_probes)}
        rows = (query + collisions.draw(p, (50, len(query)), rng) / ratio).astype(np.float32)
        hits += [not probed.isdisjoint(enumerate(keys)) for keys in keying.hash_keys(rows).tolist()]
    assert collisions.hit_rate(
        p, np.ones(1), Settings(8, n_hashes, ratio), n_probes
    ) == pytest.approx(np.mean(hits), abs=0.035)


def test_the_model_reproduces_the_published_example(monkeypatch):
    """The paper has an unstepped hash collide at the average rate, wherever its walls are."""
    monkeypatch.setattr(collisions, "table_hit_rates", collisions.table_hit_rates.__wrapped__)
    monkeypatch.setattr(
        collisions,
        "_stay_rates",
        lambda p, within: 0 * within + collisions.collision_rate(p, collisions.RATIOS),
    )
    pairs = np.sqrt(gamma_quantiles(np.array(3.28031), np.array(2.90649), 20_000))
    laws = np.array([[0.831193, -0.160539, 0.150609], [0.825921, -0.186676, 0.177095]])
    model = DistanceModel.from_power_laws(2, pairs, laws, 54387, 50, 2000)
    settings = Settings(n_tables=8, n_hashes=20, width=4.32)
    assert model.recall(settings, 20, 50) == pytest.approx(0.8053, abs=2e-4)
    assert model.share_scanned(settings, 20) == pytest.approx(0.0968, abs=2e-4)


@pytest.mark.parametrize("p", [0.5, 1, 2])
@pytest.mark.parametrize("two_scales", [False, True])
def test_predicted_recall_is_near_measured(rng, p, two_scales):
    X = truth.clustered_rows(rng, 8400, 24, rank=5)
    if two_scales:  # far from any gamma distribution
        X[::2] *= 0.05
    X, Q = X[:8000], X[8000:]
    index = LSHIndex(p, recall=0.8)
    index.add(X)
    exact, (distances, ids) = truth.distances(Q, X, p), index.search(Q)
    np.testing.assert_allclose(distances, np.take_along_axis(exact, ids, axis=1), rtol=1e-4)
    recall, predicted = truth.recall(exact, ids), index.predict()
    assert 0.78 < recall < 0.9
    assert predicted.recall == pytest.approx(recall, abs=0.05 if p >= 1 else 0.08)
    assert predicted.share_scanned < 0.6


def test_given_settings_are_kept_and_the_rest_chosen(rng):
    index = LSHIndex(n_tables=5, width=60)
    assert index.n_hashes is None
    index.add(truth.clustered_rows(rng, 5000, 24))
    settings = index.tune(0.7).settings
    assert (settings["n_tables"], settings["width"]) == (index.n_tables, index.width) == (5, 60)
    assert settings["n_hashes"] == index.n_hashes > 1


def test_empty_buckets_still_give_full_results(rng):
    X = truth.clustered_rows(rng, 3000, 16)
    index = LSHIndex(n_tables=2, n_hashes=32, width=1e-3)
    index.add(X)
    assert truth.recall(truth.distances(X[:9] + 1, X, "l2"), index.search(X[:9] + 1).ids) == 1
    assert all(len(set(row)) == 50 for row in index.search(X[:9] + 1, 50, candidates=60).ids)


def test_identical_rows(rng):
    index = LSHIndex(1)
    index.add(np.ones((3000, 8)))
    assert index.search(np.ones(8), 3).ids.tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    "given", [{"p": 0}, {"p": 2.1}, {"n_hashes": 33}, {"width": 0}, {"n_tables": 0}]
)
def test_bad_settings_are_named(given):
    with pytest.raises(ValueError, match=f"{next(iter(given))} must be"):
        LSHIndex(**given)


def test_distances_that_would_overflow_are_refused():
    with pytest.raises(ValueError, match="takes at most 12;"):
        LSHIndex(0.05).add(np.ones((3, 128)))
