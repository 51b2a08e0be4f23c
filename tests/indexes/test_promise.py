"""The recall of queries that are harder than the stored rows, by distance against brute force."""

import copy
from functools import cache

import numpy as np
import pytest
from scipy import sparse

import bitkin
import paths
import truth

N_ROWS, N_QUERIES, DIM = 30_000, 600, 64
# Each index, and the least recall that it may give for a target of 0.95.
INDEXES = {
    "vector": (bitkin.VectorIndex, 0.935),
    "scan": (lambda metric: bitkin.HashIndex(bitkin.ITQ(256, n_iter=5), metric), 0.92),
    "buckets": (
        lambda metric: bitkin.HashIndex(bitkin.PCAHash(64), metric, lookup="buckets"),
        0.92,
    ),
    "lsh": (lambda metric: bitkin.LSHIndex(recall=0.95), 0.92),
}


def rows_and_queries(rng, n_rows=N_ROWS):
    return np.split(truth.clustered_rows(rng, n_rows + N_QUERIES, DIM, 60, 16), [n_rows])


def noise(rng, X, size):
    return (size * rng.standard_normal(X.shape)).astype(np.float32)


def copies(n, size):
    def make(rng):
        X, Q = rows_and_queries(rng, N_ROWS // n)
        X = X.repeat(n, axis=0)
        return [X + noise(rng, X, size)], Q

    return make


def chunks(rng):
    X, Q = rows_and_queries(rng)
    return [(X[:-2] + X[1:-1] + X[2:]) / 3**0.5], (Q[1:] + Q[:-1] + 2) / 2**0.5


def unlike(rng):
    X, Q = rows_and_queries(rng)
    return [X], Q * (np.arange(DIM) < 40) + noise(rng, Q, 3)


def late_topic(rng):
    """Too few rows to set off learning, in directions that the others barely use."""
    X, Q = rows_and_queries(rng)
    return [X[:-1500], X[-1500:, ::-1] + 6], Q[:, ::-1] + 6


def late_tenant(rng):
    """Like the other rows but for a value that they all leave at zero."""
    X, Q = rows_and_queries(rng)
    X[:, -1], X[-1500:, -1], Q[:, -1] = 0, 40, 40
    return [X[:-1500], X[-1500:]], Q


def dense_cluster(rng):
    X, Q = rows_and_queries(rng)
    X[-1200:] = X[0] + X[-1200:] / 30
    return [X], X[0] + Q / 30


CASES = {
    "twice": copies(2, 0),
    "near copies": copies(12, 0.5),
    "chunks": chunks,
    "unlike": unlike,
    "late topic": late_topic,
    "late tenant": late_tenant,
    "dense cluster": dense_cluster,
}
# Hash codes tell these rows apart so badly that many such queries rightly end in exact search.
MAY_BE_EXACT = {"late topic", "late tenant", "dense cluster", "unlike"}
# The known shortfalls of docs/recall.md, and the least recall that they may fall to.
SHORTFALLS = {("late tenant", "scan"): 0.85, ("late tenant", "buckets"): 0.87}


@cache
def case_of(name):
    batches, Q = CASES[name](np.random.default_rng(0))
    return batches, Q, truth.distances(Q, np.concatenate(batches), "l2").astype(np.float32)


def filled(index, batches):
    for batch in batches:
        index.add(batch)
    return index


@pytest.mark.parametrize("kind", INDEXES)
@pytest.mark.parametrize("case", CASES)
def test_hard_queries_keep_the_recall(case, kind):
    (make, least), (batches, Q, exact) = INDEXES[kind], case_of(case)
    index = filled(make("l2"), batches)
    least = SHORTFALLS.get((case, kind), least)
    # Brute force is quicker than p-stable tables that must reach past a row's copies.
    may_be_exact = (case in MAY_BE_EXACT and kind != "vector") or (case, kind) == (
        "near copies",
        "lsh",
    )
    with paths.routed(0 if may_be_exact else 0.5):
        for k in (1, 10):
            assert truth.recall(exact, index.search(Q, k).ids) > least
        radius = float(np.median(np.partition(exact, 9)[:, 9]))
        assert len(index.range_search(Q, radius).ids) > least * (exact <= radius).sum()
    assert truth.recall(exact[:100], index.search(Q[:100], 300).ids) > least
    assert truth.recall(exact, index.search(Q, recall=0.99).ids) > (0.98 if least > 0.93 else 0.96)


@pytest.mark.parametrize("kind", INDEXES)
def test_rows_already_seen_are_denied_without_losing_recall(rng, kind):
    # Among half as many rows, BLAS's rounding decides whether a retry is priced above exact search.
    (make, least), (X, Q) = INDEXES[kind], rows_and_queries(rng, 2 * N_ROWS)
    index, exact = filled(make("l2"), [X]), truth.distances(Q[:300], X, "l2")
    seen = exact.argsort(axis=1)[:, :100]
    np.put_along_axis(exact, seen, np.inf, axis=1)
    with paths.routed(0.6):
        assert truth.recall(exact, index.search(Q[:300], deny=seen).ids) > least


def test_a_k_that_was_not_measured_keeps_the_recall_beyond_the_nearest_cluster(rng):
    centres = rng.standard_normal((200, DIM))[rng.integers(200, size=60_300)]
    rows = (centres + rng.standard_normal(centres.shape)) / np.linspace(1, 17, DIM) ** 0.5
    X, Q = np.split(rows.astype(np.float32), [60_000])
    index, exact = filled(bitkin.VectorIndex(), [X]), truth.distances(Q, X, "l2")
    with paths.routed():
        for k in (30, 200, 300):
            assert truth.recall(exact, index.search(Q, k).ids) > 0.935


@pytest.mark.parametrize("turned", [False, True])
def test_a_few_longer_rows_win_under_ip_as_soon_as_they_are_added(rng, turned):
    X, Q = (rows - 2 for rows in rows_and_queries(rng))
    long, Q = (4 * X[-200:, ::-1], Q[:, ::-1]) if turned else (4 * X[-200:], Q)
    index = filled(bitkin.VectorIndex("ip"), [X[:-200], long])
    exact = truth.distances(Q, np.concatenate([X[:-200], long]), "ip")
    with paths.routed():
        ids = index.search(Q).ids
    assert truth.recall(exact, ids) > 0.935
    assert (ids >= N_ROWS - 200).mean() > 0.9


def test_longer_rows_in_most_cells_do_not_hide_the_other_cells_under_ip(rng):
    X, Q = np.split(truth.clustered_rows(rng, 40_100, 200, 600, 60) - 2, [40_000])
    X += noise(rng, X, X.std())
    X[-500:] *= 3
    index = filled(bitkin.VectorIndex("ip"), [X[:-500], X[-500:]])
    with paths.routed():
        assert truth.recall(truth.distances(Q, X, "ip"), index.search(Q, 300).ids) > 0.935


@pytest.mark.parametrize("n_odd", [20, 400])
def test_rows_that_only_might_win_under_ip_cost_other_queries_no_recall(rng, n_odd):
    X, Q = (rows - 2 for rows in rows_and_queries(rng))
    X[:, -2:], Q[:, -2:] = 0, (30, 0)
    X[-n_odd:, -1] = 60
    index = filled(bitkin.VectorIndex("ip"), [X[:-n_odd], X[-n_odd:]])
    with paths.routed():
        assert truth.recall(truth.distances(Q, X, "ip"), index.search(Q).ids) > 0.935


@pytest.mark.parametrize(("shift", "learns"), [(0, False), (30, True)])
def test_new_rows_set_off_learning_only_if_they_fit_badly(rng, shift, learns):
    X, Q = rows_and_queries(rng)
    index = filled(bitkin.VectorIndex(), [X[:-4000]])
    before = index.state.model.router
    index.add(X[-4000:] + shift)
    assert (index.state.model.router is not before) == learns
    assert index.measure(Q + shift).settings["candidates"] < 100


@pytest.mark.parametrize("kind", INDEXES)
@pytest.mark.parametrize("case", ["twice", "near copies"])
def test_tune_reports_no_recall_that_fresh_queries_miss(case, kind):
    batches, Q, exact = case_of(case)
    index = filled(INDEXES[kind][0]("l2"), batches)
    for k in (1, 10):
        report = index.tune(0.9, k)
        assert "exact" not in report.settings or kind == "lsh"
        # Each figure has a standard error of about 0.01, and buckets fall a little short here.
        slack = 0.04 if (case, kind) == ("near copies", "buckets") else 0.025
        assert 0.9 <= report.recall < truth.recall(exact, index.search(Q, k).ids) + slack


def test_a_later_tune_keeps_the_sample_and_measure_changes_nothing(tmp_path):
    batches, Q, exact = case_of("unlike")
    index = filled(bitkin.VectorIndex(), batches)
    index.tune(0.8, queries=Q[:400])
    again, report = copy.copy(index), index.tune(0.9)
    assert report[:2] == again.tune(0.9, queries=Q[:400])[:2]

    index.save(tmp_path / "before")
    measured = index.measure(Q, k=5)
    assert measured.recall == pytest.approx(truth.recall(exact, index.search(Q, 5).ids), abs=1e-3)
    assert measured.seconds_per_query > 0 == measured.settings["exact_share"]
    index.save(tmp_path / "after")
    assert (tmp_path / "before").read_bytes() == (tmp_path / "after").read_bytes()


@pytest.mark.parametrize("kind", INDEXES)
def test_a_call_sets_its_own_recall(rng, kind):
    X, Q = rows_and_queries(rng)
    index, exact = filled(INDEXES[kind][0]("l2"), [X]), truth.distances(Q, X, "l2")
    before = index.search(Q)
    with paths.routed():
        low, high = (truth.recall(exact, index.search(Q, recall=r).ids) for r in (0.6, 0.99))
    assert 0.6 < low < truth.recall(exact, before.ids) < high
    with paths.exact():
        truth.assert_same(index.search(Q, recall=1), truth.nearest(exact, 10))
        assert len(index.range_search(Q, 20, recall=1).ids) == (exact <= 20).sum()
    truth.assert_same(index.search(Q), before)
    with pytest.raises(ValueError, match="at most 1, not 95"):
        index.search(Q, recall=95)


def test_a_recall_is_refused_where_it_cannot_apply(rng):
    X = truth.clustered_rows(rng, 500, 8)
    by_code = filled(bitkin.HashIndex(bitkin.ITQ(8), rescore=False), [X])
    for call in lambda: by_code.search(X, recall=0.9), lambda: by_code.measure(X):
        with pytest.raises(ValueError, match="limited by the codes"):
            call()
    with pytest.raises(ValueError, match="cannot go with recall"):
        filled(bitkin.LSHIndex(), [X]).search(X, recall=0.9, candidates=20)
    with pytest.raises(ValueError, match="add rows before measure"):
        bitkin.VectorIndex().measure(X)


@pytest.mark.parametrize("kind", INDEXES)
def test_retried_queries_get_one_answer_in_any_batch_thread_and_order(kind):
    batches, Q, _ = case_of("late topic")
    Q = np.concatenate([Q[:60], case_of("unlike")[1][:60]])
    index = filled(INDEXES[kind][0]("l2"), batches)
    with paths.routed(0.3) as taken:
        distances, ids = index.search(Q, n_threads=1)
    assert taken.n_retried > 0 or kind == "lsh"  # it has no shortlist
    truth.assert_same(index.search(Q[::-1], n_threads=2), (distances[::-1], ids[::-1]))
    for q in range(0, len(Q), 3):
        truth.assert_same(index.search(Q[q]), (distances[q], ids[q]))


@pytest.mark.parametrize("metric", ["l2", "cosine"])
@pytest.mark.parametrize("whole", [False, True])
def test_every_stored_row_finds_itself(rng, metric, whole):
    """Codes describe none of the noise, whose size varies, so estimates rank some rows badly."""
    X = truth.clustered_rows(rng, 20_000, 300, rank=6)
    X += noise(rng, X, rng.lognormal(-0.5, 0.8, (len(X), 1)))
    X = np.clip(np.rint(6 * X + 100), 0, 255) if whole else X
    index = filled(bitkin.VectorIndex(metric, recall=0.7), [X[:15_000], X[15_000:]])
    with paths.routed(0.99):
        for Q in X, index.rows(index.ids):
            np.testing.assert_array_equal(index.search(Q, 1).ids[:, 0], np.arange(len(X)))


def test_sparse_rows_keep_the_recall_among_copies(rng):
    X, Q = (np.maximum(rows - 6, 0) for rows in rows_and_queries(rng, 20_000))
    X = X.repeat(3, axis=0)
    index = filled(bitkin.HashIndex(bitkin.ITQ(128, n_iter=5), "cosine"), [sparse.csr_array(X)])
    with paths.routed(0.6):
        ids = index.search(sparse.csr_array(Q), 3).ids
    assert truth.recall(truth.distances(Q, X, "cosine"), ids) > 0.92
