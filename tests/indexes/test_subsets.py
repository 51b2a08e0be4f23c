"""`subset`, and the lists that a filter skips or compacts. test_contract.py has the basics."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np
import pytest
from kinds import every_kind

import bitkin
import paths
import truth
from bitkin.search import narrowing
from bitkin.search.results import Goal
from bitkin.search.router import Scope

N_ROWS = 40_000


@pytest.fixture
def compactions(monkeypatch):
    """The eligible rows of each compaction so far."""
    sizes, plain = [], narrowing.compacted

    def compacted(data, snapshot):
        sizes.append(len(snapshot))
        return plain(data, snapshot)

    monkeypatch.setattr(narrowing, "compacted", compacted)
    return sizes


def due_after(monkeypatch, n_queries):
    plain = narrowing.queries_to_repay
    monkeypatch.setattr(
        narrowing,
        "queries_to_repay",
        lambda *given: n_queries if plain(*given) < np.inf else np.inf,
    )


def assert_equal(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)


def in_segments(index, X):
    """Three segments, the last of them a write buffer, with every 97th row removed."""
    n_rows = X.shape[0]
    for first, end in pairwise([0, n_rows * 4 // 5, n_rows - 20, n_rows]):
        index.add(X[first:end])
    index.remove(np.arange(1, n_rows, 97))
    assert len(index.state.data.segments) == 3
    return index


@pytest.fixture(scope="module", params=["l2", "cosine", "ip"])
def large(request):
    Q, X = np.split(truth.clustered_rows(np.random.default_rng(1), N_ROWS + 200, 96), [200])
    index = in_segments(bitkin.VectorIndex(request.param), X)
    return index, X, Q, truth.distances(Q, X, request.param)


def chosen_ids(name, X):
    if isinstance(name, float):
        return np.flatnonzero(np.random.default_rng(2).random(len(X)) < name)
    near = truth.distances(X[:1], X, "l2")[0].argsort()[: len(X) // 10]
    return near if name == "region" else np.union1d(near, np.arange(5, len(X), 800))


@every_kind
def test_compacting_changes_no_answer(kind, rng, monkeypatch, compactions):
    X, Q = kind.rows(rng, 6000), kind.rows(rng, 9)
    index, exact = in_segments(kind.make(), X), truth.distances(Q, X, kind.metric)
    due_after(monkeypatch, 40)
    for ids in np.arange(0, 6000, 9), np.arange(5000, 5700), np.arange(5985, 6000):
        subset, left = index.subset(ids), np.intersect1d(ids, index.ids)
        radius = np.sort(exact[:, left], axis=None)[30]
        for _ in range(3):
            found = subset.search(Q, 5)
            truth.assert_same(found, truth.nearest(exact[:, left], 5, left))
            found = subset.range_search(Q, radius)
            truth.assert_same(found, truth.within(exact[:, left], radius, left))
            found = subset.search(Q, 5, deny=left[::2])
            truth.assert_same(found, truth.nearest(exact[:, left[1::2]], 5, left[1::2]))
    compacts = index.state.data.layout.arrangement in ("lists", "planes", "blocks", "code_lists")
    assert len(compactions) >= 3 if compacts else not compactions


@pytest.mark.parametrize("name", [0.5, 0.05, "region", "region and strays"])
def test_recall_holds_and_no_answer_depends_on_earlier_searches(
    large, name, monkeypatch, compactions
):
    index, X, Q, exact = large
    ids = np.intersect1d(chosen_ids(name, X), index.ids)
    due_after(monkeypatch, 700)
    subset, denied = index.subset(ids), ids[::50]
    with paths.routed():
        before = [subset.search(Q, k, deny=deny) for k, deny in ((10, None), (3, denied))]
    assert truth.recall(exact[:, ids], ids.searchsorted(before[0].ids)) >= 0.935
    assert np.isin(before[1].ids, np.setdiff1d(ids, denied)).all()
    assert_equal(index.search(Q, allow=ids), before[0])
    assert not compactions

    for _ in range(2):  # the compaction comes part of the way through
        assert_equal(map(np.array, zip(*map(subset.search, Q), strict=True)), before[0])
    assert compactions == [len(ids)]
    assert_equal(subset.search(Q), before[0])
    assert_equal(subset.search(Q, 3, deny=denied), before[1])
    assert_equal(subset.search(Q[3], 3, deny=denied), [column[3] for column in before[1]])
    assert compactions == [len(ids)]


def test_a_large_batch_compacts_for_itself(large, compactions):
    index, X, Q, _ = large
    ids = chosen_ids(0.05, X)
    expected = index.search(Q[:5], allow=ids)
    assert not compactions
    with paths.routed():
        found = index.search(np.tile(Q, (5, 1)), allow=ids)
    assert len(compactions) == 1
    assert_equal([column[:5] for column in found], expected)


def test_a_far_off_filter_needs_no_whole_scan(large):
    index, X, Q, _ = large
    (data, model), ids = index.state, chosen_ids("region", X)
    masked = data.snapshot.restrict(ids)
    skipping = narrowing.skipping_empty_lists(data, masked)
    plain, skipped, compact = (
        model.searcher(Scope(data, snapshot), 10, 0.95).search(Q, Goal(10))[1]
        for snapshot in (masked, skipping, skipping.with_compact_lists())
    )
    coded = np.intersect1d(ids, data.ids_by_age()[: -data.segments[-1].n_live])
    n_lists = len(np.unique(data.take_codes(coded).view(np.uint32)[:, 0]))
    assert skipped.probes.max() <= n_lists < plain.probes.max()
    assert skipped.rows.mean() < plain.rows.mean() / 2
    assert compact.rows.max() <= len(ids) + 2 * 3 * n_lists  # two segments pad each list
    assert skipped.exact.mean() < 0.2


def test_a_narrow_subset_is_searched_exactly(large):
    index, _, Q, exact = large
    ids = np.intersect1d(np.arange(0, N_ROWS, 1000), index.ids)
    with paths.exact():
        found = index.subset(ids).search(Q)
    truth.assert_same(found, truth.nearest(exact[:, ids], 10, ids), atol=1e-4)


def test_a_stored_row_finds_itself(large):
    index, X, _, _ = large
    if index.metric != "ip":
        ids = np.intersect1d(np.arange(0, N_ROWS, 15), index.ids)
        with paths.routed():
            assert index.subset(ids).search(X[ids], 1).ids.ravel().tolist() == ids.tolist()


def test_threads_may_share_a_subset(large, monkeypatch):
    index, X, Q, _ = large
    ids = chosen_ids(0.05, X)
    due_after(monkeypatch, 100)
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(index.subset(ids).search, Q))
    assert_equal(map(np.array, zip(*found, strict=True)), index.search(Q, allow=ids))


@pytest.mark.parametrize("settings", [{}, {"order": "hamming"}, {"rescore": False}])
def test_a_hash_index_gives_the_same_after_compacting(rng, settings, monkeypatch, compactions):
    Q, X = np.split(truth.clustered_rows(rng, 12_030, 200), [30])
    index = in_segments(bitkin.HashIndex(bitkin.SimHash(64), **settings), X)
    due_after(monkeypatch, 61)
    subset = index.subset(np.arange(0, 12_000, 9))
    options = [{}, {} if "rescore" in settings else {"candidates": 25}]
    before = [subset.search(Q, **given) for given in options]
    assert not compactions
    for given, expected in zip(options, before, strict=True):
        assert_equal(subset.search(Q, **given), expected)
    assert len(compactions) == 1


def test_float_queries_of_codes_keep_to_the_subset(rng, monkeypatch, compactions):
    codes, Q = truth.random_codes(rng, 3000, 64), rng.standard_normal((6, 64)).astype("f4")
    index, ids = bitkin.BinaryIndex(64), np.arange(0, 3000, 10)
    index.add(codes)
    due_after(monkeypatch, 10)
    subset = index.subset(ids)
    for n_compactions in 0, 1:
        expected = truth.nearest(truth.quantization_distances(Q, codes[ids]), 10, ids)
        truth.assert_same(subset.search(Q), expected)
        assert len(compactions) == n_compactions


@pytest.mark.parametrize(
    ("given", "error", "message"),
    [
        (np.array([1, 0, 0, 1, 1]), ValueError, "like a mask"),
        (np.ones(5, bool), TypeError, "flatnonzero"),
        ([2, 3, True], TypeError, "flatnonzero"),
        ([2, 2.5], TypeError, "must be integers"),
        ([2, 2**63], ValueError, "outside the range"),
        ([[2], [3]], TypeError, "one flat set"),
        (None, TypeError, "one flat set"),
    ],
)
def test_what_is_not_one_set_of_ids_is_an_error(given, error, message):
    with pytest.raises(error, match=message):
        bitkin.BinaryIndex(64).subset(given)


def test_it_refuses_what_its_index_refuses_and_cannot_be_pickled():
    subset = bitkin.VectorIndex().subset([])
    with pytest.raises(TypeError, match="chooses its own candidates"):
        subset.search([1.0], candidates=5)
    for call in pickle.dumps, copy.copy:
        with pytest.raises(TypeError, match="call subset again"):
            call(subset)


def test_a_single_query_with_denied_ids_takes_the_prepared_search(large):
    index, _, Q, exact = large
    denied = np.union1d(np.arange(0, N_ROWS, 40), exact.argmin(axis=1))
    expected = index.search(Q, deny=denied)
    left = np.setdiff1d(index.ids, denied)
    assert truth.recall(exact[:, left], left.searchsorted(expected.ids)) >= 0.935
    for form in np.array, np.ndarray.tolist, iter, lambda ids: [iter(ids)]:
        with paths.routed() as taken:
            found = [index.search(query, deny=form(denied)) for query in Q[:50]]
        assert taken.n_prepared > 40
        assert_equal(map(np.array, zip(*found, strict=True)), [column[:50] for column in expected])
    with pytest.raises(ValueError, match="2 sets of ids, but there are 1 queries"):
        index.search(Q[0], deny=[[5], [6]])
