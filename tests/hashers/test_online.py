"""The online learners' steps, their streams, and the trigger check."""

import copy
import pickle

import numpy as np
import pytest
from examples import hidden_classes, label_map, slope_along
from scipy import sparse
from sklearn.metrics import mutual_info_score

from bitkin import ITQ, AdaptiveHash, MIHash, OnlineKernelHash
from bitkin.file import archive
from bitkin.hashers.live import LiveModel
from bitkin.hashers.mihash import N_BINS, STEEPNESS
from bitkin.hashers.pair_learners import squared_loss_slopes
from bitkin.hashers.state import hasher_state, restore_hasher
from bitkin.hashers.training.information import Bins
from bitkin.hashers.training.linalg import normalize_rows
from bitkin.hashers.training.reservoir import Reservoir
from bitkin.hashers.training.similarity import Similarity

each_learner = pytest.mark.parametrize("cls", [OnlineKernelHash, AdaptiveHash, MIHash])


def small(cls, **arguments):
    return cls(16, n_anchors=60, reservoir_size=200, **arguments)


def with_weights(hasher, rng):
    hasher.weights_ = normalize_rows(rng.standard_normal((hasher.n_bits, 10))).T
    return hasher


def through_a_file(state, path):
    archive.write(path, state)
    with open(path, "rb") as file:
        return archive.read(file, True, {})


@pytest.mark.parametrize("similar", [True, False])
def test_an_unclipped_okh_step_leaves_the_margin_at_the_root_of_the_loss(similar, rng):
    hasher = with_weights(OnlineKernelHash(16, near=0.1, far=0.9, step=1e9), rng)
    pair = normalize_rows(rng.standard_normal((2, 10)))
    before = pair @ hasher.weights_
    distance = np.count_nonzero(before[0] * before[1] < 0)
    excess = distance - 1.6 if similar else 14.4 - distance
    offending = np.flatnonzero((before[0] * before[1] < 0) == similar)
    bits = offending[np.abs(before).min(axis=0)[offending].argsort()][: int(np.ceil(excess))]
    flipped = np.abs(before).argmin(axis=0)[bits], bits
    after = pair @ hasher._step_pairs(pair[:1], pair[1:], np.array([similar]))
    assert (-2 * np.sign(before[flipped]) * after[flipped]).sum() == pytest.approx(excess**0.5)


@pytest.mark.parametrize("similar", [True, False])
def test_an_adaptive_step_descends_the_loss_in_only_the_worst_bits(similar, rng):
    hasher = AdaptiveHash(8, near=0.2, far=0.8, step=1e-3, published=True)
    hasher.weights_ = weights = np.linalg.qr(rng.standard_normal((10, 8)))[0]  # so no penalty
    pair = normalize_rows(rng.standard_normal((2, 10)))
    u, v = pair @ weights

    def loss(values):
        relaxed = np.tanh(values / 2)
        return (relaxed[0] @ relaxed[1] - (8 if similar else -8)) ** 2

    slopes = np.vstack(squared_loss_slopes(u[None], v[None], np.array([similar])))
    direction = rng.standard_normal((2, 8))
    assert (slopes * direction).sum() == pytest.approx(slope_along(loss, pair @ weights, direction))

    offending = np.flatnonzero((u * v < 0) == similar)
    n_worst = int(np.ceil(len(offending) - 1.6))
    worst = offending[np.argsort(-np.maximum(abs(u), abs(v))[offending])][:n_worst]
    stepped = hasher._step_pairs(pair[:1], pair[1:], np.array([similar]))
    assert set(np.flatnonzero(np.abs(stepped - weights).max(axis=0) > 1e-9)) == set(worst) != set()
    assert loss(pair @ stepped) < loss(pair @ weights)


@pytest.mark.parametrize("cls", [OnlineKernelHash, AdaptiveHash])
def test_satisfied_pairs_change_nothing(cls, rng):
    hasher, row = with_weights(cls(16), rng), normalize_rows(rng.standard_normal((1, 10)))
    stepped = hasher._step_pairs(np.vstack([row, row]), np.vstack([row, -row]), np.arange(2) == 0)
    np.testing.assert_array_equal(stepped, hasher.weights_)


def test_hard_codes_fall_on_the_nodes(rng):
    distances, similar = rng.integers(9, size=(1, 200)), rng.random((1, 200)) < 0.3
    histograms = Bins.of(8.0 - 2 * distances, similar, 8, 8).histograms()[0]
    expected = [np.bincount(distances[similar == kind], minlength=9) for kind in (False, True)]
    np.testing.assert_allclose(histograms, expected, atol=1e-3)


def test_the_mihash_gradient_is_that_of_the_information(rng):
    hasher = with_weights(MIHash(8, published=True), rng)
    features, y = normalize_rows(rng.standard_normal((150, 10))), rng.integers(3, size=150)
    y[0] = 9  # an anchor with no similar row is skipped

    def information(weights):
        relaxed = np.tanh(STEEPNESS * features @ weights)
        nodes = (8 - relaxed @ relaxed.T) / 2 * N_BINS / 8
        shares = np.maximum(1 - np.abs(nodes[:, :, None] - np.arange(N_BINS + 1)), 0)
        shares[np.diag_indices(150)] = 0
        tables = [
            [share[y == label].sum(0), share[y != label].sum(0)]
            for share, label in zip(shares, y, strict=True)
        ]
        return sum(mutual_info_score(None, None, contingency=np.array(t) * 1e6) for t in tables[1:])

    rows, direction = np.arange(150), rng.standard_normal((10, 8))
    gradient = hasher._gradient(features, Similarity.from_labels(y), rows, rows, True)
    expected = slope_along(information, hasher.weights_, gradient + direction / 10, 1e-5)
    assert (gradient * (gradient + direction / 10)).sum() == pytest.approx(expected, rel=0.02)


def test_the_reservoir_is_uniform_and_keeps_labels_with_their_rows(rng):
    counts = np.zeros(100)
    for _ in range(400):
        reservoir = Reservoir(10)
        for batch in np.split(np.arange(100), [1, 7, 40]):
            reservoir, _ = reservoir.added(batch[:, None], batch, rng)
        np.testing.assert_array_equal(reservoir.rows[:, 0], reservoir.labels)
        counts[reservoir.labels] += 1
    np.testing.assert_allclose(counts.reshape(10, 10).mean(axis=1) / 400, 0.1, atol=0.02)


@each_learner
@pytest.mark.parametrize("stream", ["batches", "single rows", "class order", "sparse", "pairs"])
def test_a_stream_teaches_what_distance_hides(cls, stream, rng):
    X, y = hidden_classes(3050)
    hasher = small(cls)
    order = np.argsort(y[:3000]) if stream == "class order" else np.arange(3000)
    starts = [*range(1, 60)] if stream == "single rows" else []
    for rows in np.split(order, [*starts, *range(100, 3000, 100)]):
        if stream == "pairs":
            left, right = np.tile(rows, 4), rng.integers(3000, size=400)
            hasher.partial_fit_pairs(X[left], X[right], np.where(y[left] == y[right], 1, -1))
        else:
            hasher.partial_fit(
                sparse.csr_array(X[rows]) if stream == "sparse" else X[rows], y[rows]
            )
    assert hasher.ranks_by_code
    least = label_map(ITQ(16).fit(X), X, y) + 0.15 if stream == "class order" else 0.8
    assert label_map(hasher, X, y) > least


@each_learner
def test_features_follow_a_stream_that_moves_away(cls):
    X, y = hidden_classes(4050)
    X[500:] += 100
    hasher = small(cls)
    for rows in np.split(np.arange(4000), 40):
        hasher.partial_fit(X[rows], y[rows])
    assert hasher.kernel_map_.anchors.mean() > 50


@each_learner
@pytest.mark.parametrize("labels", ["classes", "text", "matrix", "none"])
@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
def test_a_saved_learner_goes_on_as_it_would_have(cls, labels, layout, tmp_path):
    X, y = hidden_classes(500)
    y = {"classes": y, "text": y.astype(str), "matrix": np.eye(4)[y], "none": None}[labels]
    first, second = ((layout(X[s]), None if y is None else y[s]) for s in np.s_[:300, 300:])
    hasher = small(cls).partial_fit(*first)
    saved = restore_hasher(through_a_file(hasher_state(hasher), tmp_path / "state"))
    for other in (saved, pickle.loads(pickle.dumps(hasher))):
        expected = copy.deepcopy(hasher).partial_fit(*second).project(X)
        np.testing.assert_array_equal(other.partial_fit(*second).project(X), expected)


@each_learner
def test_fit_starts_anew_and_partial_fit_goes_on_from_it(cls):
    X, y = hidden_classes(450)
    hasher = small(cls).partial_fit(X[:9, :3]).fit(X[:400], y[:400])
    np.testing.assert_array_equal(hasher.project(X), small(cls).fit(X[:400], y[:400]).project(X))
    before = label_map(hasher, X, y)
    assert label_map(hasher.partial_fit(X[:10], y[:10]), X, y) == pytest.approx(before, abs=0.03)


def test_a_caller_may_refill_its_batch():
    X, y = hidden_classes(100)
    batch = X[:50].copy()
    hasher = small(MIHash).partial_fit(batch, y[:50])
    batch[:] = 0
    np.testing.assert_array_equal(hasher.reservoir_.rows, X[:50])


def test_a_bad_batch_is_named_and_changes_nothing():
    X, y = hidden_classes(1200)
    hasher, live = small(MIHash).partial_fit(X[:100], y[:100]), LiveModel(small(MIHash))
    live.observe(X[:100], y[:100])
    before = pickle.dumps((hasher_state(hasher), live.state()))
    broken = X.copy()
    broken[1100, 0] = np.inf
    for batch, message in [
        ((broken, y), "infinity in row 1100"),
        ((X[:, :3], y), "3 features"),
        ((X, y[:5]), "y has 5 rows"),
        ((X[:0], y[:0]), "0 rows"),
        ((X, y.astype(str)), "one form"),
        ((X,), "with every batch"),
    ]:
        for learn in (hasher.partial_fit, live.observe):
            with pytest.raises(ValueError, match=message):
                learn(*batch)
    for similar, message in ([1, 0], "each of 3 pairs"), ([1, 0, 2], "true or 1"):
        with pytest.raises(ValueError, match=message):
            hasher.partial_fit_pairs(X[:3], X[3:6], similar)
    assert pickle.dumps((hasher_state(hasher), live.state())) == before


def published_models(live, X, y, first=0, last=60):
    parts = [slice(100 * i, 100 * i + 100) for i in range(first, last)]
    return [m for part in parts if (m := live.observe(X[part], None if y is None else y[part]))]


@each_learner
def test_the_trigger_publishes_seldom_and_loses_little(cls):
    """Over several seeds, since one stream's course turns on how BLAS rounds."""
    X, y = hidden_classes(6050)
    counts, losses = [], []
    for seed in range(3):
        latest = small(cls, random_state=seed)
        models = published_models(LiveModel(latest), X, y)
        for rows in np.split(np.arange(6000), 60):
            latest.partial_fit(X[rows], y[rows])
        counts.append(len(models))
        losses.append(label_map(latest, X, y) - label_map(models[-1], X, y))
    assert 2 <= np.median(counts) <= 12
    assert np.mean(losses) < 0.03


@each_learner
def test_with_no_threshold_every_check_publishes_the_learner(cls):
    X, y = hidden_classes(1000)
    hasher = small(cls)
    models = published_models(LiveModel(hasher, -np.inf), X, y, last=10)
    for model, rows in zip(models, np.split(np.arange(1000), 10), strict=True):
        hasher.partial_fit(X[rows], y[rows])
        np.testing.assert_array_equal(model.project(X), hasher.project(X))


def test_an_infinite_threshold_publishes_only_a_first_model():
    X, y = hidden_classes(1000)
    hasher = small(MIHash)
    (first,) = published_models(LiveModel(hasher, np.inf), X, y, last=10)
    assert not hasattr(hasher, "n_features_in_")
    np.testing.assert_array_equal(first.project(X), hasher.partial_fit(X[:100], y[:100]).project(X))
    assert published_models(LiveModel(first, np.inf), X, y, last=10) == []
    with pytest.raises(TypeError, match="ITQ has no partial_fit"):
        LiveModel(ITQ())


@pytest.mark.parametrize("labelled", [True, False])
def test_a_saved_live_model_goes_on_as_it_would_have(labelled, tmp_path):
    X, y = hidden_classes(1500)
    y = y if labelled else None
    live = LiveModel(small(MIHash), 0, eager=True)
    published_models(live, X, y, last=5)
    saved = LiveModel.from_state(through_a_file(live.state(), tmp_path / "state"))
    ours, theirs = ([m.project(X) for m in published_models(v, X, y, 5, 15)] for v in (live, saved))
    assert ours
    np.testing.assert_array_equal(ours, theirs)
