"""Components where many rows are near copies of one another."""

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from bitkin import BinaryIndex, _core
from bitkin.search.joins import self_join as joins


def crowds(rng, n_rows, n_crowds, n_flips, n_bits=128, share=0.2):
    """Random codes, the last of which are a few flips from one of some centres."""
    bits, n_near = rng.random((n_rows, n_bits)) < 0.5, int(share * n_rows)
    near = bits[rng.integers(n_crowds, size=n_near)]
    for _ in range(n_flips):
        near[np.arange(n_near), rng.integers(n_bits, size=n_near)] ^= True
    bits[-n_near:] = near
    return bits


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    ("metric", "radius"),
    [("hamming", 2), ("hamming", 4), ("hamming", 6), ("tanimoto", 0.25), ("tanimoto", 1)],
)
def test_components_are_those_of_all_the_pairs(metric, radius, seed, monkeypatch):
    monkeypatch.setattr(joins, "CROWD", 6)
    monkeypatch.setattr(joins, "SAMPLE_STEP", 4**seed)
    rng = np.random.default_rng(seed)
    bits = crowds(rng, 1500, 12, 3, n_bits=28, share=0.7)
    bits[rng.integers(1500, size=5)] = False
    (index := BinaryIndex(28, metric)).add(bits)
    left, right, _ = index.pairs(radius)
    labels = connected_components(sparse.coo_matrix((left + 1, (left, right)), (1500, 1500)))[1]
    lowest = np.unique(labels, return_index=True)[1][labels]
    np.testing.assert_array_equal(index.groups(radius, "components").kept_ids, lowest)


@pytest.mark.parametrize(("n_crowds", "n_flips"), [(1, 3), (1, 4), (10, 3)])
def test_a_crowds_pairs_are_not_listed(rng, n_crowds, n_flips, monkeypatch):
    (index := BinaryIndex(128)).add(crowds(rng, 60_000, n_crowds, n_flips))
    counts, join = [], _core.join_components
    monkeypatch.setattr(_core, "join_components", lambda *a: counts.append(len(a[1])) or join(*a))
    kept_ids = index.groups(6, "components").kept_ids
    np.testing.assert_array_equal(kept_ids[:48_000], np.arange(48_000))
    assert set(kept_ids[48_000:]) == set(range(n_crowds))
    assert sum(counts) < 10 * len(index)
