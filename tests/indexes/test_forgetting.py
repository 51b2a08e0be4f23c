"""No removed row stays in a saved index, and the index goes on working."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse

import bitkin
import truth
from bitkin import KLSH, KSH, AdaptiveHash, HashIndex, MIHash, OnlineKernelHash
from bitkin.hashers.training.reservoir import Reservoir
from bitkin.index.forgetting import Removed
from hashers.examples import labelled_rows

OLD_FILES = Path(__file__).parents[1] / "format_1"


class OwnLearner(MIHash):
    pass


def dot_kernel(A, B):
    return A @ B.T


def precision(index, Q, labels, y):
    return (y[index.search(Q, 10).ids] == labels[:, None]).mean()


def streamed(hasher, X, y, **settings):
    index = HashIndex(hasher, **settings)
    for start in range(0, len(y), 200):
        index.partial_fit(X[start : start + 200], y[start : start + 200])
        index.add(X[start : start + 200])
    return index


def saved_bytes(index, folder):
    index.save(folder / "index")
    return (folder / "index").read_bytes() + pickle.dumps(index)


@pytest.mark.parametrize("store", ["float32", "float16", "int8"])
@pytest.mark.parametrize("metric", ["l2", "cosine"])
@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_matrix])
def test_copies_are_recognised_through_any_store(store, metric, layout):
    X, _ = labelled_rows(3000)
    index = HashIndex(bitkin.SimHash(8), metric, store=store)
    index.add(layout(X))
    removed = Removed.of(index.state, np.arange(0, 3000, 2))
    assert removed(X).tolist() == removed(layout(X)).tolist() == [True, False] * 1500


@pytest.mark.parametrize(
    ("hasher", "settings"),
    [
        (MIHash(16), {}),
        (MIHash(16), {"metric": "cosine"}),
        (MIHash(16), {"store": "int8"}),
        (OwnLearner(16), {}),
        (AdaptiveHash(16), {"lookup": "buckets"}),
        (OnlineKernelHash(16, published=True), {}),
    ],
    ids=lambda value: repr(value).split(" at 0x")[0],
)
def test_a_stream_forgets_and_goes_on_learning(hasher, settings, tmp_path):
    X, y = labelled_rows(2100)
    index, gone = streamed(hasher, X[:1400], y[:1400], **settings), np.arange(0, 1400, 2)
    assert truth.rows_in(saved_bytes(index, tmp_path), X[gone]) > 300
    index.remove(gone[:600])
    for id in gone[600:650]:
        index.remove(id)
    for id in gone[650:]:
        index.upsert(X[id, None] + 1e-1, [id])
    assert truth.rows_in(saved_bytes(index, tmp_path), X[gone]) == 0
    own = {"hasher": index.hasher} if isinstance(hasher, OwnLearner) else {}
    loaded = bitkin.load(tmp_path / "index", **own)
    truth.assert_same(loaded.search(X[2000:]), index.search(X[2000:]))
    assert precision(loaded, X[2000:], y[2000:], y) > 0.95
    loaded.partial_fit(X[1400:2000], y[1400:2000], threshold=-1).add(X[1400:2000])
    assert loaded.hasher.n_seen_ > 600
    assert precision(loaded, X[2000:], y[2000:], y) > 0.95
    assert truth.rows_in(saved_bytes(loaded, tmp_path), X[gone]) == 0


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_matrix])
@pytest.mark.parametrize("store", ["float32", None])
@pytest.mark.parametrize(
    "hasher",
    [
        KLSH(32),
        KLSH(32, anchors="uniform"),
        KLSH(32, kernel="chi2", published=True),
        KLSH(32, kernel=dot_kernel),
        KSH(16, published=True),
        MIHash(16, hidden=8, n_iter=100),
        bitkin.SelfTaughtHash(16, kernel="rbf"),
    ],
    ids=lambda value: repr(value).split(" at 0x")[0],
)
def test_anchors_are_forgotten_and_codes_keep_their_meaning(hasher, store, layout, tmp_path):
    X, y = labelled_rows(700)
    X -= X.min() - 1
    index = HashIndex(hasher, store=store, rescore=False).fit(layout(X[:600]), y[:600])
    index.add(layout(X[:600]))
    before = precision(index, X[600:], y[600:], y)
    for ids in np.split(np.arange(400), 40):
        index.remove(ids)
    assert truth.rows_in(saved_bytes(index, tmp_path), X[:400]) == 0
    assert precision(index, X[600:], y[600:], y) > before - 0.05


@pytest.mark.parametrize("n_rows", [1, 2, 3, 40])
@pytest.mark.parametrize(
    "hasher", [MIHash(8), MIHash(8, kernel=None)], ids=lambda value: repr(value).split(" at 0x")[0]
)
def test_the_first_rows_of_a_stream_can_all_go(hasher, n_rows, tmp_path):
    X, y = labelled_rows(700)
    index = streamed(hasher, X[:n_rows], y[:n_rows])
    index.remove(index.ids)
    assert truth.rows_in(saved_bytes(index, tmp_path), X[:n_rows]) == 0
    index.partial_fit(X[n_rows:600], y[n_rows:600], threshold=-1).add(X[n_rows:600])
    assert precision(index, X[600:], y[600:], y) > 0.9


@pytest.mark.parametrize("offset", [0, 1e6])
def test_a_centre_of_identical_rows_is_no_copy_of_them(offset):
    X = labelled_rows(200)[0].repeat(5, axis=0) + offset
    anchors = KLSH(8).fit(X).kernel_map_.anchors
    gaps = np.linalg.norm(anchors[:, None] - X, axis=2).min(axis=1)
    assert 0.5 < gaps.min() < gaps.max() < 8


def test_a_hasher_that_holds_no_removed_row_is_left_alone():
    X, _ = labelled_rows(900)
    hasher = KLSH(32, anchors="uniform").fit(X[:500])
    index = HashIndex(hasher)
    index.add(X)
    index.remove(np.arange(500, 900))
    np.testing.assert_array_equal(index.hasher.transform(X), hasher.transform(X))


@pytest.mark.parametrize("make", [bitkin.VectorIndex, bitkin.LSHIndex, lambda: HashIndex(KLSH())])
def test_rows_that_were_given_to_tune_go_too(make, tmp_path):
    (index := make()).add(X := labelled_rows(2500)[0])
    index.tune(0.9, queries=X[:100])
    index.remove(np.arange(5))
    contents = saved_bytes(index, tmp_path)
    assert (truth.rows_in(contents, X[:5]), len(index.state.model.tuned_queries)) == (0, 95)


def test_a_reservoir_fills_again_and_stays_a_sample_of_the_whole_stream(rng):
    reservoir, _ = Reservoir(100).added(np.arange(1000.0)[:, None], None, rng)
    reservoir = reservoir.forgetting(lambda rows: rows[:, 0] < 100)
    reservoir, _ = reservoir.added(np.arange(1000.0, 1100)[:, None], None, rng)
    assert len(np.unique(reservoir.rows)) == 100
    assert reservoir.rows.min() >= 100
    assert (reservoir.rows < 1000).sum() > 70


@pytest.mark.parametrize("change", ["add", "remove", "partial_fit"])
def test_an_old_file_drops_the_rows_that_were_removed_before_it_was_saved(change, tmp_path):
    """stream.bitkin learned from all of its 120 rows, and then lost the first 60."""
    X, y = np.load(OLD_FILES / "stream.npz").values()
    index = bitkin.load(OLD_FILES / "stream.bitkin")
    index.save(tmp_path / "unchanged")
    index = bitkin.load(tmp_path / "unchanged")
    assert truth.rows_in(saved_bytes(index, tmp_path), X[:60]) == 60
    arguments = {"add": [X[-1:]], "remove": [119], "partial_fit": [X[-1:], y[-1:]]}
    getattr(index, change)(*arguments[change])
    assert truth.rows_in(saved_bytes(index, tmp_path), X[:60]) == 0
    assert len(index.hasher.reservoir_) >= 59
    assert precision(index, X, y, np.append(y, y[-1])) > 0.9
