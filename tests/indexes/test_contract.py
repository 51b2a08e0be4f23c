"""The verbs that all indexes share, in this process or sharded over a cluster."""

import copy
import pickle
from contextlib import ExitStack, nullcontext

import numpy as np
import pandas as pd
import pytest
from kinds import KINDS, SHARDED_KINDS, every_kind, whole_rows
from scipy import sparse

import bitkin
import paths
import truth
from bitkin.index import base
from bitkin.storage import dataset

# Dask's own sockets and loops warn as it closes them.
DASK_WARNINGS = pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")


def for_kinds(kinds):
    params = [
        pytest.param(k, id=k.name, marks=[DASK_WARNINGS] if k.sharding else []) for k in kinds
    ]
    return pytest.mark.parametrize("kind", params, indirect=True)


all_kinds = for_kinds(KINDS + SHARDED_KINDS)
dense_kinds = for_kinds([kind for kind in KINDS + SHARDED_KINDS if kind.rows is whole_rows])
local_kinds = every_kind  # for tests that pickle or copy an index, or look at its segments


@pytest.fixture
def kind(request, monkeypatch):
    if not request.param.sharding:
        yield request.param
        return
    monkeypatch.setattr("bitkin.distributed.partitioning.MIN_SPLIT_ROWS", 2)
    with ExitStack() as stack:
        yield request.param.on_cluster(request.getfixturevalue("client"), stack)


@all_kinds
def test_it_is_a_search_index(kind, rng):
    X, index = kind.rows(rng, 300), kind.make()
    assert isinstance(index, bitkin.SearchIndex)
    assert index.fit(X) is index
    index.add(X[:5])
    assert not index.has_names
    index.add(X[5:6], names=["named"])
    assert index.has_names
    with pytest.raises(ValueError, match=r"features|bytes"):
        index.fit(X[:, 2:])


@all_kinds
@pytest.mark.parametrize("k", [1, 10, 300, 5000])
def test_search_equals_brute_force_with_ties_by_id(kind, rng, k):
    X, Q, ids = kind.rows(rng, 1500), kind.rows(rng, 21), rng.permutation(1500) * 7 - 900
    index = kind.filled(X, ids)
    expected = truth.nearest(truth.distances(Q, X, kind.metric), k, ids)
    with paths.routed() if kind.routed and k < 1500 else nullcontext():
        for n_threads in (1, 2, None):
            truth.assert_same(index.search(Q, k, n_threads=n_threads), expected)
    single = index.search(Q[3], k)
    truth.assert_same(single, (expected[0][3], expected[1][3]))
    assert single.ids.ndim == 1
    assert single.ids.dtype == np.int64


@all_kinds
def test_range_search_includes_rows_at_the_radius(kind, rng):
    X, Q = kind.rows(rng, 900), kind.rows(rng, 12)
    index, exact = kind.filled(X), truth.distances(Q, X, kind.metric)
    radius = np.sort(exact, axis=None)[400]
    truth.assert_same(index.range_search(Q, radius), truth.within(exact, radius))
    assert len(index.range_search(Q, np.inf).ids) == exact.size


@all_kinds
@pytest.mark.parametrize("n_allowed", [0, 3, 700])
def test_only_allowed_rows_are_returned(kind, rng, n_allowed):
    X, Q = kind.rows(rng, 1500), kind.rows(rng, 9)
    index, allowed = kind.filled(X), rng.choice(1500, n_allowed, replace=False)
    exact = truth.distances(Q, X[allowed], kind.metric)
    allow = [*allowed, *allowed, -4, 10**12]
    truth.assert_same(index.search(Q, allow=allow), truth.nearest(exact, 10, allowed))
    truth.assert_same(
        index.range_search(Q, 1e9, allow=set(allow)), truth.within(exact, 1e9, allowed)
    )


@all_kinds
def test_an_empty_index_and_no_queries_give_empty_results(kind, rng):
    X, index = kind.rows(rng, 5), kind.make()
    assert index.search(X).ids.shape == (5, 0)
    assert index.range_search(X, 1).offsets.tolist() == [0] * 6
    assert index.add(X[:0]).shape == (0,)
    index.add(X)
    assert index.search(X[:0]).ids.shape == (0, 5)
    index.remove(range(5))
    assert index.search(X).ids.shape == (5, 0)


@all_kinds
@pytest.mark.parametrize("seed", range(3))
def test_random_changes_match_a_dictionary(kind, seed, tmp_path):
    rng, index = np.random.default_rng(seed), kind.make()
    pool, Q = kind.rows(rng, 2000), kind.rows(rng, 7)
    model, names, largest = {}, {}, -1
    for step in range(70):
        action = rng.choice(["add", "add", "upsert", "remove", "save", "pickle"])
        picked = rng.integers(2000, size=rng.choice([1, 1, 5, 90, 400]))
        if action in ("add", "upsert"):
            labels = [f"{step}é{row}" for row in picked] if rng.random() < 0.3 else None
            if action == "add":
                ids = index.add(pool[picked], names=labels)
                assert ids.min() > largest
            else:
                ids = rng.choice(largest + 500, len(picked), replace=False)
                index.upsert(pool[picked], ids, names=labels)
            model |= zip(ids.tolist(), picked, strict=True)
            names |= zip(ids.tolist(), labels or [], strict=False)
            largest = max(largest, ids.max())
        elif action == "remove":
            gone = rng.permutation(list(model))[: len(picked)].tolist()
            index.remove(gone)
            for id in gone:
                del model[id]
                names.pop(id, None)
        elif action == "save":
            index.save(tmp_path / "index")
            index = kind.load(tmp_path / "index", mmap=step % 2 == 0)
        elif not kind.sharding:
            index = pickle.loads(pickle.dumps(index))
        assert len(index) == len(model)
        if step % 3 == 0:
            assert index.ids.tolist() == sorted(model)
            assert index.names(list(model)) == [names.get(id) for id in model]
            exact = truth.distances(Q, pool[list(model.values())], kind.metric)
            truth.assert_same(index.search(Q, 8), truth.nearest(exact, 8, list(model)))


@local_kinds
def test_a_large_add_is_cut_into_segments(kind, rng, monkeypatch):
    monkeypatch.setattr(base, "SEGMENT_BYTES", 9000)
    monkeypatch.setattr(dataset, "SEGMENT_BYTES", 9000)
    X, ids = kind.rows(rng, 1200), rng.permutation(1200)
    index = kind.make()
    index.add(X, ids, names=map(str, ids))
    assert len(index.state.data.segments) > 3
    truth.assert_same(
        index.search(X[:9]), truth.nearest(truth.distances(X[:9], X, kind.metric), 10, ids)
    )
    assert index.names(ids) == list(map(str, ids))


@all_kinds
@pytest.mark.parametrize(
    ("ids", "error", "message"),
    [
        ([7, 8, 7], ValueError, "id 7 is repeated, in rows 0 and 2"),
        ([7, 1, 9], ValueError, r"id 1 \(row 1\) is already in the index"),
        ([7, 8], ValueError, "there are 3 rows"),
        ([7, True, 9], TypeError, "must be integers, not True"),
        (np.array([7.0, 8, 9]), TypeError, "must be integers, not 7.0"),
        (["a", "b", "c"], TypeError, "names="),
        ([7, -1, 2**63], ValueError, "outside the range of int64"),
        (np.array([7, 8, 2**63], np.uint64), ValueError, "outside the range of int64"),
    ],
)
def test_bad_ids_add_nothing(kind, rng, ids, error, message):
    X = kind.rows(rng, 3)
    index = kind.filled(X)
    with pytest.raises(error, match=message):
        index.add(X, ids)
    assert index.ids.tolist() == [0, 1, 2]


@all_kinds
def test_ids_may_be_at_both_ends_of_int64(kind, rng):
    X, ids = kind.rows(rng, 2), [-(2**63), 2**63 - 1]
    index = kind.filled(X, ids)
    assert sorted(index.search(X[0]).ids) == ids
    assert all(id in index for id in ids)
    assert not any(other in index for other in (0, 2**63, "0", None, 1.5))
    with pytest.raises(ValueError, match="end of int64"):
        index.add(X)


@all_kinds
def test_removing_an_unknown_id_removes_nothing(kind, rng):
    index = kind.filled(kind.rows(rng, 10))
    index.remove(4)
    for unknown in (4, 77):
        with pytest.raises(KeyError, match=f"id {unknown} "):
            index.remove([1, unknown])
    assert len(index) == 9


@all_kinds
def test_space_is_reclaimed(kind, rng):
    X = kind.rows(rng, 6000)
    index = kind.filled(X)
    full = index.nbytes
    for _ in range(3):
        index.upsert(X[:4000], range(4000))
    assert index.nbytes < 1.4 * full
    index.remove(range(5000))
    assert index.nbytes < 0.4 * full


@all_kinds
def test_names_are_text_kept_by_id(kind, rng):
    X, labels = kind.rows(rng, 5), ["=1+1", "", None, "a\0\nb", "caf\udce9"]
    index = kind.make()
    index.add(X, names=labels)
    index.upsert(X[:1], [0])
    assert index.names(range(5)) == labels
    assert index.names(np.array([[1, 0], [0, 2]])) == [["", "=1+1"], ["=1+1", None]]
    assert index.names(0) == "=1+1"
    with pytest.raises(KeyError, match="id 9 "):
        index.names([9])
    with pytest.raises(TypeError, match="row 1 has 5"):
        index.add(X[:2], names=["a", 5])
    with pytest.raises(ValueError, match="1 names, but 2 rows"):
        index.add(X[:2], names="ab")


@all_kinds
@pytest.mark.parametrize("n_rows", [3, 500])
def test_the_index_shares_nothing_with_the_caller(kind, rng, n_rows):
    X, ids = kind.rows(rng, n_rows), np.arange(n_rows)
    Q, index = X[:3].copy(), kind.make()
    expected = truth.nearest(truth.distances(Q, X, kind.metric), 3)
    index.add(X, ids)[:] = -1
    ids[:] = -2
    (X.data if sparse.issparse(X) else X)[:] = 0
    if not kind.sharding:
        copy.copy(index).remove([0])
    truth.assert_same(index.search(Q, 3), expected)


@all_kinds
def test_any_array_form_reads_like_a_clean_one(kind, rng, tmp_path):
    X = kind.rows(rng, 300)
    expected = kind.filled(X).search(X[:6])
    dense = X.toarray() if sparse.issparse(X) else X
    np.save(tmp_path / "rows.npy", dense)
    forms = [
        np.asfortranarray(dense),
        np.repeat(dense, 2, axis=1)[:, ::2],
        np.load(tmp_path / "rows.npy", mmap_mode="r"),
        dense.tolist(),
        list(dense),
        pd.DataFrame(dense),
    ]
    if not kind.binary:
        forms += [dense.astype(dtype) for dtype in ("f8", "f2", ">f4", "i8", "i1")]
        forms += [sparse.csc_matrix(dense), sparse.csr_array(dense.astype("f8"))]
    for form in forms:
        truth.assert_same(kind.filled(form).search(X[:6]), expected)
        truth.assert_same(kind.filled(X).search(form[:6]), expected)


@dense_kinds
@pytest.mark.parametrize(
    ("value", "word"), [(np.nan, "NaN"), (-np.inf, "infinity"), (1e39, "1e.39")]
)
def test_a_bad_value_is_named_and_nothing_is_added(kind, rng, value, word):
    X = kind.rows(rng, 300)
    index, bad = kind.filled(X), np.tile(X.astype(np.float64), (240, 1))
    bad[70_000, 5] = value
    for call in (index.add, index.fit, lambda rows: index.upsert(rows, range(len(rows)))):
        with pytest.raises(ValueError, match=f"{word} in row 70000"):
            call(bad)
    with pytest.raises(ValueError, match=f"Q has {word} in row 2"):
        index.search(bad[69_998:70_010])
    with pytest.raises(ValueError, match=r"19 features.*20"):
        index.add(X[:, 1:])
    assert len(index) == 300


@all_kinds
def test_bad_arguments_are_named(kind, rng):
    X = kind.rows(rng, 4)
    index = kind.filled(X)
    for error, message, call in [
        (ValueError, "k must be at least 1, not 0", lambda: index.search(X, 0)),
        (TypeError, "k must be an integer, not 2.5", lambda: index.search(X, 2.5)),
        (ValueError, "n_threads must be", lambda: index.search(X, n_threads=0)),
        (TypeError, "flatnonzero", lambda: index.search(X, allow=np.ones(4, bool))),
        (ValueError, "not NaN", lambda: index.range_search(X, np.nan)),
        (TypeError, "nprobe", lambda: index.search(X, nprobe=3)),
        (AttributeError, "recal", lambda: setattr(index, "recal", 0.9)),
        (TypeError, "upsert needs ids", lambda: index.upsert(X, None)),
    ]:
        with pytest.raises(error, match=message):
            call()


@all_kinds
def test_rows_come_back_by_id_and_ids_by_name(kind, rng, tmp_path):
    X, index = kind.rows(rng, 200), kind.make()
    names = [f"row {n % 150}" for n in range(199)] + [""]
    index.add(X[100:], np.arange(100, 200), names=names[100:])
    index.add(X[:100], np.arange(100), names=names[:100])
    index.remove([3])
    index.metadata["$array"] = ["a note"]
    index.save(tmp_path / "x")
    index = kind.load(tmp_path / "x")
    assert abs(index.rows([150, 7, 150]) - X[[150, 7, 150]]).max() == 0
    assert index.rows([]).shape == (0, X.shape[1])
    assert index.ids_of(["row 4", "row 3", "", "row 120"]).tolist() == [4, 153, 199, 120]
    assert index.ids_of("row 4") == 4
    assert index.metadata == {"$array": ["a note"]}
    for missing in lambda: index.rows([3]), lambda: index.ids_of("row"):
        with pytest.raises(KeyError):
            missing()


@local_kinds
@pytest.mark.parametrize("named", [False, True])
def test_a_search_after_each_add_sees_it_and_earlier_copies_do_not(kind, rng, named):
    X, index, copies = kind.rows(rng, 340), kind.make(), []
    if isinstance(X, np.ndarray) and X.dtype.kind == "f":
        X[100:120] = np.abs(X[100:120]).round()  # stored as bytes, unlike the rows around them
    names = ["x" * (row % 50) if named and row % 97 else None for row in range(340)]
    exact = truth.distances(X[:3], X, kind.metric)
    first = 0
    for last in [*range(1, 300), *range(300, 341, 4)]:
        index.add(X[first:last], names=names[first:last] if named else None)
        truth.assert_same(index.search(X[:3], 5), truth.nearest(exact[:, :last], 5))
        copies.append(copy.copy(index))
        first = last
    assert len(index.state.data.segments) < 10
    for earlier in copies[::23]:
        earlier.add(X[:1])
        assert earlier.names(earlier.ids) == [*names[: len(earlier) - 1], None]
    assert index.names(index.ids) == names
    assert abs(index.rows(index.ids) - X).max() == 0


@all_kinds
def test_arrays_may_start_at_any_byte(kind, rng):
    X, ids = kind.rows(rng, 400), np.arange(400)
    index = kind.filled(X[:300])
    X, ids = truth.unaligned((X, ids))
    moved = index if kind.sharding else truth.unaligned(index)
    assert not ids.flags.aligned
    for each in {index, moved}:
        each.upsert(X[250:], ids[250:])
        each.remove(ids[:50])
    expected = truth.nearest(truth.distances(X[:5], X[50:], kind.metric), 10, ids[50:])
    truth.assert_same(moved.search(X[:5], allow=ids), expected)
    assert moved.rows(ids[50:]).shape[0] == 350


@all_kinds
def test_a_subset_is_of_the_index_as_it_was(kind, rng):
    X, Q = kind.rows(rng, 900), kind.rows(rng, 7)
    index, exact = kind.filled(X), truth.distances(Q, X, kind.metric)
    index.remove([0, 3])
    given, left = np.array([*range(0, 900, 3), 6, -4, 900]), np.arange(6, 900, 3)
    subset, nothing = index.subset(given), index.subset([])
    given[:] = 1
    index.upsert(kind.rows(rng, 300), np.arange(601, 901))
    index.remove(np.arange(4, 500))
    radius = np.sort(exact[:, left], axis=None)[60]
    assert (len(subset), len(nothing), nothing.search(Q).ids.shape) == (len(left), 0, (7, 0))
    with paths.routed() if kind.routed else nullcontext():
        truth.assert_same(subset.search(Q, n_threads=1), truth.nearest(exact[:, left], 10, left))
    truth.assert_same(subset.range_search(Q, radius), truth.within(exact[:, left], radius, left))
    left = np.arange(12, 900, 6)
    found = subset.search(Q, 4, allow=range(0, 900, 2), deny=[[6]] * 7)
    truth.assert_same(found, truth.nearest(exact[:, left], 4, left))
