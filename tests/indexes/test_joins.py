"""Radius search and self-joins, through the scan and through multi-index tables."""

import numpy as np
import pytest
from scipy.sparse.csgraph import connected_components

import truth
from bitkin import BinaryIndex, _core
from bitkin.search.exact import multi_index
from bitkin.search.joins import self_join as joins
from bitkin.search.results import Goal

CASES = [
    (64, "hamming", 0),
    (64, "hamming", 3),
    (64, "hamming", 9),
    (13, "hamming", 1),
    (256, "hamming", 31),
    (881, "hamming", 60),
    (166, "tanimoto", 0.2),
    (1024, "tanimoto", 0.3),
    (24, "tanimoto", 1),
]


@pytest.fixture(params=["scan", "tables"])
def route(request, monkeypatch):
    if request.param == "tables":  # these small indexes would not repay them
        monkeypatch.setattr(multi_index, "MIN_ROWS", 100)
        monkeypatch.setattr(multi_index, "SAMPLE_ROWS", 100)
        monkeypatch.setattr(multi_index.Workload, "scan_nanoseconds", lambda self, n_rows: 1e9)
    monkeypatch.setattr(joins, "BATCH_PAIRS", 5000)
    return request.param


def duplicates(rng, n_rows, n_bits, metric):
    sparse = metric == "tanimoto" and n_bits > 500
    X = truth.clustered_codes(
        rng, n_rows, n_bits, n_rows // 20, *((0.005, 0.05) if sparse else (0.03, 0.4))
    )
    X[rng.integers(n_rows, size=n_rows // 4)] = X[rng.integers(n_rows, size=n_rows // 4)]
    X[rng.integers(n_rows, size=9)] = 0
    return X


def filled(rng, n_bits, metric, n_rows=1300):
    """In several segments, with scattered ids and some rows removed."""
    X, ids = duplicates(rng, n_rows, n_bits, metric), rng.permutation(n_rows) * 3 - 50
    index = BinaryIndex(n_bits, metric)
    for part in np.split(np.arange(n_rows), [n_rows - 300, n_rows - 5]):
        index.add(X[part], ids[part])
    index.remove(ids[:40])
    order = 40 + ids[40:].argsort()
    return index, X[order], ids[order]


@pytest.mark.parametrize(("n_bits", "metric", "radius"), CASES)
def test_pairs_equal_brute_force(rng, route, n_bits, metric, radius):
    index, X, ids = filled(rng, n_bits, metric, 700 if radius == 1 else 1300)
    exact = truth.distances(X, X, metric)
    left, right = np.nonzero(np.triu(exact <= radius, 1))
    pairs = index.pairs(radius)
    np.testing.assert_array_equal(pairs[:2], (ids[left], ids[right]))
    np.testing.assert_allclose(pairs.distances, exact[left, right], rtol=1e-6)
    assert index.count_pairs(radius) == len(left)
    sizes = [len(batch.left) for batch in index.iter_pairs(radius)]
    assert sum(sizes) == len(left)
    assert max(sizes) <= 5000


@pytest.mark.parametrize(("n_bits", "metric", "radius"), CASES)
def test_groups_equal_brute_force(rng, route, n_bits, metric, radius):
    index, X, ids = filled(rng, n_bits, metric)
    exact, kept, owners = truth.distances(X, X, metric), [], []
    for row in range(len(X)):
        nearest = kept[exact[row, kept].argmin()] if kept else row
        owners.append(nearest if exact[row, nearest] <= radius else row)
        if owners[-1] == row:
            kept.append(row)
    np.testing.assert_array_equal(index.groups(radius), (ids, ids[owners]))

    labels = connected_components(exact <= radius)[1]
    lowest = np.unique(labels, return_index=True)[1]
    np.testing.assert_array_equal(index.groups(radius, "components"), (ids, ids[lowest[labels]]))


@pytest.mark.parametrize(("n_bits", "metric", "radius"), CASES[:-1])
def test_tables_give_the_scans_results(rng, n_bits, metric, radius):
    """On enough rows for the core to prefer tables, of several shapes."""
    X = duplicates(rng, 60_000, n_bits, metric)
    Q, index = X[:40] ^ truth.random_codes(rng, 40, n_bits, 0.004), BinaryIndex(n_bits, metric)
    index.add(X)
    data = index.state.data
    snapshot = data.snapshot.restrict(np.arange(0, 60_000, 2))
    bits = multi_index.Workload.of(data.layout, Q).bits(radius)
    for n_tables in {min(32, bits + 1), bits // 2 + 1, bits // 3 + 1}:
        shape = multi_index.Shape(n_tables, min(12, n_bits // n_tables))
        places = multi_index.place_bits(X[:500], n_bits, shape)
        tables = [_core.MultiIndex(data.segments[0].native, places, *shape, 0)]
        for goal in (Goal(radius=radius), Goal(1), Goal(4)):
            for queries in (Q, *Q[:10, None]):
                found = _core.search_multi_index(snapshot, tables, queries, goal, radius, 0)
                truth.assert_same(found, _core.search_codes(snapshot, queries, goal, 0))


@pytest.mark.parametrize("goal", ["radius", "k"])
def test_tables_are_built_only_once_they_repay(rng, goal):
    X, index = duplicates(rng, 200_000, 64, "hamming"), BinaryIndex(64)
    index.add(X)
    scanning = index.nbytes

    def search(Q):
        return index.range_search(Q, 2) if goal == "radius" else index.search(Q, 1)

    before = search(X[:20])
    assert index.nbytes == scanning
    search(X[:60_000])
    assert index.nbytes > scanning
    truth.assert_same(search(X[:20]), before)


def test_a_million_identical_hashes_are_grouped_and_counted_but_not_listed():
    index = BinaryIndex(64)
    index.add(np.append(np.zeros(1_000_000, np.uint64), np.uint64([1, 2**64 - 1])))
    for method in ("keep", "components"):
        assert np.unique(index.groups(3, method).kept_ids).tolist() == [0, 1_000_001]
    assert index.count_pairs(3) == 1_000_001 * 1_000_000 // 2
    assert next(index.iter_pairs(3)).right[:3].tolist() == [1, 2, 3]
    with pytest.raises(MemoryError, match="iter_pairs"):
        index.pairs(3)


def test_too_wide_a_radius_is_refused_early(rng):
    index = BinaryIndex(64)
    index.add(truth.random_codes(rng, 400_000, 64))
    with pytest.raises(MemoryError, match="iter_pairs"):
        index.pairs(40)


def test_an_empty_index_has_no_pairs():
    index = BinaryIndex(64)
    assert [
        len(part) for part in (*index.pairs(3), *index.groups(3), *index.groups(3, "components"))
    ] == [0] * 7
    assert index.count_pairs(3) == 0
    with pytest.raises(ValueError, match="method must be"):
        index.groups(3, "component")


def test_pdq_needles_in_their_haystack(samples, route):
    index = BinaryIndex(256)
    index.add((samples / "pdq_haystack.txt").read_text().split())
    assert len(index.range_search((samples / "pdq_needles.txt").read_text().split(), 31).ids) == 250
