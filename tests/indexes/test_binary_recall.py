"""BinaryIndex below a recall of 1, by distance against brute force."""

import copy
import pickle
from functools import cache

import numpy as np
import pytest
from kinds import ROUTED_RECALL

import bitkin
import paths
import truth
from bitkin.file import archive

N_ROWS, N_QUERIES, N_BITS = 40_000, 500, 200
MIN_RECALL = 0.935  # for a target of 0.95, on so few queries


def embeddings(rng, n_rows=N_ROWS):
    X = truth.clustered_rows(rng, n_rows + N_QUERIES, N_BITS, 60, 16)
    return np.split(X - X.mean(axis=0), [n_rows])


def signs(X):
    return np.packbits(X > 0, axis=1)


def distances(Q, codes):
    if Q.dtype == np.uint8:
        return truth.distances(Q, codes, "hamming")
    return truth.quantization_distances(Q, codes)


def filled(*batches):
    index = bitkin.BinaryIndex(N_BITS, recall=0.95)
    for batch in batches:
        index.add(batch)
    return index


@cache
def plain():
    X, Q = embeddings(np.random.default_rng(0))
    return filled(signs(X)), signs(X), Q


def noisy(rng, X, size):
    return X + (size * X.std() * rng.standard_normal(X.shape)).astype(np.float32)


def usual(rng):
    return plain()


def copies(rng, size=0):
    X, Q = embeddings(rng, N_ROWS // 8)
    codes = signs(noisy(rng, X.repeat(8, axis=0), size))
    return filled(codes), codes, Q


def near_copies(rng):
    return copies(rng, 0.05)


def unlike(rng):
    index, codes, Q = plain()
    return index, codes, noisy(rng, Q + Q[::-1], 0.5)


def late_topic(rng):
    """Too few rows to set off training."""
    (index, codes, _), (X, Q) = plain(), embeddings(rng, 2000)
    index = copy.copy(index)
    index.add(late := signs(X[:, ::-1]))
    assert index.state.model.router is plain()[0].state.model.router
    return index, np.concatenate([codes, late]), Q[:, ::-1].copy()


@pytest.mark.parametrize("case", [usual, copies, near_copies, unlike, late_topic])
def test_recall_holds_for_code_and_float_queries(rng, case):
    index, codes, floats = case(rng)
    for Q in signs(floats), floats:
        exact = distances(Q, codes)
        for k in 1, 10, 100:
            with paths.routed():
                found = index.search(Q, k)
            assert truth.recall(exact, found.ids) > MIN_RECALL, (Q.dtype, k)
            assert found.distances.dtype == (np.float32 if Q is floats else np.int32)
            np.testing.assert_allclose(
                found.distances, np.take_along_axis(exact, found.ids, axis=1), rtol=1e-5
            )


@pytest.mark.parametrize("kind", ["half", "tenth", "region"])
def test_recall_holds_under_filters(rng, kind):
    index, codes, floats = plain()
    draws = rng.random(N_ROWS)
    is_allowed = {"half": draws < 0.5, "tenth": draws < 0.1, "region": codes[:, 0] < 64}[kind]
    allowed = np.flatnonzero(is_allowed)
    for Q in signs(floats), floats:
        with paths.routed():
            found = index.search(Q, allow=allowed).ids
        assert is_allowed[found].all()
        assert truth.recall(distances(Q, codes[allowed]), allowed.searchsorted(found)) > MIN_RECALL


def test_compacting_a_subset_changes_no_result():
    index, _, floats = plain()
    subset, Q = index.subset(allowed := np.arange(0, N_ROWS, 10)), signs(floats)
    expected = index.search(Q, allow=allowed)
    with paths.routed():
        truth.assert_same(subset.search(Q), expected)
    assert subset._index.state.data.segments[0].n_rows == len(allowed)


def test_few_rows_are_scanned_in_little_memory():
    index, codes, Q = plain()
    report = index.measure(signs(Q))
    exact = distances(signs(Q), codes)
    assert report.recall == pytest.approx(truth.recall(exact, index.search(signs(Q)).ids))
    assert report.settings["rows_scanned"] < N_ROWS / 15
    index.search(Q, recall=1)
    assert index.nbytes < codes.nbytes + 17 * N_ROWS


def test_the_target_can_change_for_a_call_or_for_good():
    index, codes, floats = plain()
    index, Q = copy.copy(index), signs(floats)
    exact = distances(Q, codes)
    with paths.exact():
        truth.assert_same(index.search(Q, recall=1), truth.nearest(exact, 10))
    with paths.routed():
        assert truth.recall(exact, index.search(Q, recall=0.995).ids) > 0.99
    before = index.measure(Q).settings["rows_scanned"]
    assert index.tune(0.8).recall >= 0.8 == index.recall
    assert index.measure(Q).settings["rows_scanned"] < before
    assert index.tune(0.99, queries=floats).recall >= 0.99
    assert index.measure(floats).recall > 0.985


def test_an_answer_is_the_same_in_any_batch():
    index, _, floats = plain()
    for Q in signs(floats), floats:
        together = index.search(Q, n_threads=1)
        truth.assert_same(index.search(Q, n_threads=2), together)
        with paths.routed() as taken:
            assert [index.search(q).ids.tolist() for q in Q[:100]] == together.ids[:100].tolist()
            truth.assert_same(index.search(Q[:1]), [column[:1] for column in together])
        assert taken.n_prepared == (0 if Q is floats else 101)


def test_stored_rows_find_themselves_and_copies_come_in_id_order():
    index, codes, _ = plain()
    index = copy.copy(index)
    added = index.add(codes[[7] * 300], ids=-np.arange(1, 301))
    with paths.routed():
        assert not index.search(codes[::50], 1).distances.any()
        assert index.search(codes[7], 5).ids.tolist() == sorted(added)[:5]


def test_the_other_verbs_stay_exact():
    codes, floats = plain()[1:]
    index, exact = pickle.loads(pickle.dumps(plain()[0])), bitkin.BinaryIndex(N_BITS)
    exact.add(codes)
    for each in index, exact:
        each.remove(np.arange(0, N_ROWS, 9))
    for Q, radius in (signs(floats), 25.5), (floats, np.median(exact.search(floats).distances)):
        found = index.range_search(Q, radius, deny=np.arange(5000))
        assert len(found.ids) > N_QUERIES
        truth.assert_same(found, exact.range_search(Q, radius, deny=np.arange(5000)))
    assert index.count_pairs(12) > 0
    truth.assert_same(index.pairs(12), exact.pairs(12))
    truth.assert_same(index.groups(12), exact.groups(12))
    np.testing.assert_array_equal(index.rows(index.ids[::-7]), codes[index.ids[::-7]])


@pytest.mark.parametrize("n_bits", [1, 7, 64, 129, 1001, 8192])
def test_any_length_gives_exact_distances(rng, n_bits):
    codes = truth.clustered_codes(rng, 700, n_bits)
    index = bitkin.BinaryIndex(n_bits, recall=ROUTED_RECALL).fit(codes)
    index.add(codes)
    floats = rng.integers(-9, 9, (5, n_bits)) + 0.5
    floats[0], floats[1, 0] = 0, 1e4
    for Q in np.concatenate([codes[:5], signs(floats)]), floats:
        expected = truth.nearest(distances(Q, codes), 20)
        truth.assert_same(index.search(Q, 20, recall=1), expected)
        with paths.routed():
            found = index.search(Q, 20)
        np.testing.assert_allclose(found.distances, expected[0], rtol=1e-5)


@pytest.mark.parametrize("n_distinct", [1, 3, 25_000])
def test_codes_without_structure_keep_the_recall(rng, n_distinct):
    distinct, Q = (truth.random_codes(rng, n, N_BITS) for n in (n_distinct, 200))
    index = filled(codes := np.resize(distinct, (25_000, distinct.shape[1])))
    assert index.is_trained
    assert truth.recall(distances(Q, codes), index.search(Q).ids) > MIN_RECALL


def test_it_trains_once_it_has_enough_rows_and_again_as_they_double():
    codes, index, n_lists = plain()[1], filled(), []
    for batch in np.split(codes, 4):
        index.add(batch)
        n_lists.append(index.state.data.layout.n_lists)
    assert 0 == n_lists[0] < n_lists[1] == n_lists[2] < n_lists[3]
    np.testing.assert_array_equal(index.rows(index.ids), codes)


def test_a_saved_index_gives_the_same_answers_and_holds_no_removed_query(tmp_path):
    index, codes, floats = plain()
    index = copy.copy(index)
    index.tune(0.95, queries=np.concatenate([codes[:3], signs(floats)]))
    index.remove([1])
    index.save(tmp_path / "index")
    assert codes[0].tobytes() in (contents := (tmp_path / "index").read_bytes())
    assert codes[1].tobytes() not in contents
    loaded = bitkin.load(tmp_path / "index", mmap=True)
    assert isinstance(loaded, bitkin.BinaryIndex)
    assert repr(loaded) == "<BinaryIndex(200, metric='hamming', recall=0.95) of 39,999 rows>"
    truth.assert_same(loaded.search(floats), index.search(floats))


@pytest.mark.parametrize(
    "key", ["planes", "scales", "spread", "code_list_starts", "code_list_rows", "code_list_codes"]
)
def test_a_file_with_impossible_lists_is_refused(key, tmp_path):
    state = plain()[0].__getstate__()
    centroids = state["model"]["router"]["centroids"]
    holder = centroids if key in centroids else state["table"]["segments"][0]["arranged"]
    holder[key] = holder[key][1:] if key in ("planes", "code_list_codes") else -holder[key] * 9
    archive.write(tmp_path / "index", state)
    with pytest.raises(bitkin.CorruptIndexError):
        bitkin.load(tmp_path / "index")


def test_it_can_be_compared_with_exact_search():
    from bitkin.evaluation import compare

    _, codes, floats = plain()
    exact, trial = compare({"lists": filled()}, codes, signs(floats), recalls=[0.95])
    assert exact.recall == 1 > trial.recall > MIN_RECALL


def test_bad_settings_are_refused():
    with pytest.raises(ValueError, match="needs the metric 'hamming'"):
        bitkin.BinaryIndex(64, "tanimoto", recall=0.9)
    with pytest.raises(ValueError, match="at most 8,192 bits"):
        bitkin.BinaryIndex(8200, recall=0.9)
    for recall in 0, 95, np.nan:
        with pytest.raises(ValueError, match="recall"):
            bitkin.BinaryIndex(64, recall=recall)
    with pytest.raises(TypeError, match="subclass"):
        type("Mine", (bitkin.BinaryIndex,), {})(64, recall=0.9)
    with pytest.raises(ValueError, match="0 rows"):
        filled().fit(plain()[1][:0])
    short = bitkin.BinaryIndex(N_BITS - 3, recall=ROUTED_RECALL).fit(
        codes := plain()[1][:500] & 248
    )
    short.add(codes)
    with pytest.raises(ValueError, match="padding"):
        short.search(codes[0] | 4)
    with pytest.raises(ValueError, match="NaN"):
        plain()[0].search(np.full(N_BITS, np.nan))
    assert type(bitkin.BinaryIndex(64, "tanimoto", recall=1.0)) is bitkin.BinaryIndex
