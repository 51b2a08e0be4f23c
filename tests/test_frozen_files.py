"""Pickles of format 1, and files of the later formats, which every release must open whole.

They hold synthetic rows, and must never be regenerated. test_format_1.py has the files of format 1.
"""

import json
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse

import bitkin
import truth

TESTS = Path(__file__).parent
PICKLES = TESTS / "format_1" / "pickles"
METRICS = {"hamming": "hamming", "vector": "l2", "sparse": "cosine", "buckets": "l2", "lsh": 1}


@pytest.mark.parametrize("name", METRICS)
@pytest.mark.parametrize(
    "folder", [PICKLES, TESTS / "format_2", TESTS / "format_3"], ids=["pickle", "2", "3"]
)
def test_an_index_opens_whole_and_can_grow(folder, name):
    if folder == PICKLES:
        index = pickle.loads((folder / f"{name}.pickle").read_bytes())
    else:
        index = bitkin.load(folder / f"{name}.bitkin", mmap=True)
    with np.load(folder / "rows.npz") as saved:
        rows = saved[f"{name}-rows"]
    ids = np.delete(np.arange(len(rows) + 1), 5)
    stored = index.rows(ids)
    np.testing.assert_array_equal(stored.toarray() if sparse.issparse(stored) else stored, rows)
    assert (len(index), index.names([0, 1]), index.metadata) == (
        len(ids),
        ["first", None],
        {"note": name},
    )
    if name != "hamming":
        assert (index.is_trained, index.recall, index.state.model.tuned_queries.shape[0]) == (
            True,
            0.9,
            8,
        )

    queries = rows[-40:]
    true_distances = truth.nearest(truth.distances(queries, rows, METRICS[name]), 5)[0]
    assert (index.search(queries, 5).distances <= true_distances[:, -1:] + 1e-4).mean() > 0.85
    added = index.add(np.tile(queries, (3, 1)))
    index.remove(ids[-40:])
    has_direction = np.tile(np.any(queries, axis=1), 3)
    assert np.isin(added[has_direction], index.range_search(queries, 1e-4).ids).all()


def test_inverted_lists_of_codes_open_whole_and_can_grow():
    index = bitkin.load(TESTS / "format_3" / "code_lists.bitkin", mmap=True)
    codes, ids = np.load(TESTS / "format_3" / "code_lists.npy"), np.delete(np.arange(3001), 5)
    np.testing.assert_array_equal(index.rows(ids), codes)
    assert (len(index), index.names([0, 1]), index.is_trained) == (3000, ["first", None], True)
    assert (index.recall, len(index.state.model.tuned_queries)) == (0.9, 8)
    exact = truth.distances(codes[-40:], codes, "hamming")
    truth.assert_same(index.search(codes[-40:], 5, recall=1), truth.nearest(exact, 5, ids))
    assert truth.recall(exact, ids.searchsorted(index.search(codes[-40:], 5).ids)) > 0.85
    added = index.add(new := codes[:3] ^ 252)
    assert index.search(new, 1).ids.ravel().tolist() == added.tolist()


def test_stored_shingles_and_sketches_still_match_those_of_their_texts():
    index = bitkin.load(TESTS / "format_3" / "text.bitkin", mmap=True)
    texts = json.loads((TESTS / "format_3" / "text.json").read_text())
    assert (len(index), index.names([0, 1]), index.ngram) == (len(texts), ["first", None], 3)
    fresh = bitkin.TextIndex(3)
    fresh.add(texts)
    for column in "members", "member_starts", "sketches", "digests":
        old, new = (each.state.data.segments[0].rows[column] for each in (index, fresh))
        np.testing.assert_array_equal(old, new)
    assert index.add([texts[0].upper()]) == index.pairs(0).right


def keys_of(node, path=""):
    if isinstance(node, dict):
        return {path}.union(*(keys_of(value, f"{path}/{key}") for key, value in node.items()))
    return (
        {path}.union(*(keys_of(item, path) for item in node)) if isinstance(node, list) else {path}
    )


@pytest.mark.parametrize("name", [*METRICS, "code_lists", "text", "additive"])
def test_renaming_a_field_does_not_change_the_files_keys(name, tmp_path):
    def keys(path):
        with zipfile.ZipFile(path) as members:
            return keys_of(json.loads(members.read("manifest.json"))["state"])

    bitkin.load(frozen := TESTS / "format_3" / f"{name}.bitkin").save(tmp_path / "again")
    assert keys(tmp_path / "again") == keys(frozen)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_additive_codes_keep_their_meaning():
    index = bitkin.load(TESTS / "format_3" / "additive.bitkin", mmap=True)
    with np.load(TESTS / "format_3" / "additive.npz") as saved:
        rows, codes, distances = saved["rows"], saved["codes"], saved["distances"]
    assert index.state.data.layout.n_lists > 1
    np.testing.assert_array_equal(index.state.data.codes()[1], codes)
    np.testing.assert_allclose(index.search(rows[:20], 5).distances, distances, 1e-3, 1e-4)
    for hasher in index.hasher, pickle.loads((TESTS / "format_3" / "additive.pickle").read_bytes()):
        assert (hasher.transform(rows) == codes).all(axis=1).mean() > 0.95  # CPUs round differently
    assert len(index.add(rows)) + len(rows) == len(index)


def test_pickled_results_keep_their_types_and_values():
    results = pickle.loads((PICKLES / "results.pickle").read_bytes())
    index = pickle.loads((PICKLES / "hamming.pickle").read_bytes())
    for name, fresh in {
        "neighbors": index.search(index.rows([0]), 2),
        "range": index.range_search(index.rows([0]), 3),
        "pairs": index.pairs(10),
        "groups": index.groups(10),
    }.items():
        assert type(results[name]) is type(fresh)
        for old, new in zip(results[name], fresh, strict=True):
            np.testing.assert_array_equal(old, new)
    assert results["report"].recall >= 0.9
    assert 0 < results["prediction"].share_scanned <= 1
    assert results["matches"].train.tolist() == [0, 1, 2]


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_a_pickled_transformer_gives_its_graph():
    transformer, X = pickle.loads((PICKLES / "transformer.pickle").read_bytes())
    expected = truth.nearest(truth.distances(X, X, "l2"), 5)[1]
    np.testing.assert_array_equal(transformer.kneighbors(X)[1], expected)


def test_an_old_pickle_opens_before_bitkin_is_imported(run_python):
    script = f"""
        import pickle
        print(pickle.load(open({str(PICKLES / "results.pickle")!r}, "rb"))["neighbors"].ids[0, 0])
    """
    assert run_python(script) == "0"
