"""Dice, Tversky, the substructure screen and Butina's clusters, against RDKit's own."""

from functools import cache
from pathlib import Path

import numpy as np
import pytest
from rdkit import Chem, DataStructs, RDConfig, rdBase
from rdkit.Chem.rdFingerprintGenerator import GetMorganGenerator
from rdkit.ML.Cluster import Butina

import bitkin
import truth
from bitkin import BinaryIndex
from bitkin.search.exact import multi_index


@cache
def molecules():
    """The National Cancer Institute's compounds that come with RDKit."""
    lines = Path(RDConfig.RDDataDir, "NCI", "first_5K.smi").read_text().splitlines()[:1500]
    with rdBase.BlockLogs():
        return list(filter(None, (Chem.MolFromSmiles(line.split()[0]) for line in lines)))


@cache
def fingerprints():
    return list(GetMorganGenerator(radius=2, fpSize=1024).GetFingerprints(molecules()))


def filled(metric, rows):
    index = BinaryIndex(len(rows[0]), metric)
    for part in rows[:1200], rows[1200:]:
        index.add(part)
    return index


def check_searches(index, queries, exact, **options):
    found = index.search(queries, 20, **options)
    np.testing.assert_allclose(found.distances, np.sort(exact)[:, :20], atol=1e-6)
    np.testing.assert_allclose(found.distances, np.take_along_axis(exact, found.ids, 1), atol=1e-6)
    for similarity in 0.4, 0.7, 0.9, 1:
        offsets, _, ids = index.range_search(queries, 1 - similarity, **options)
        is_found = np.zeros(exact.shape, bool)
        is_found[np.arange(len(exact)).repeat(np.diff(offsets)), ids] = True
        assert np.array_equal(is_found, exact <= 1 - similarity + 1e-9)
    for distance, id in zip(found.distances[0], found.ids[0], strict=True):
        assert id in index.range_search(queries[0], distance, **options).ids


@pytest.mark.parametrize("by_tables", [False, True])
def test_dice_equals_rdkits(monkeypatch, tmp_path, by_tables):
    if by_tables:
        monkeypatch.setattr(multi_index, "MIN_ROWS", 100)
        monkeypatch.setattr(multi_index, "SAMPLE_ROWS", 100)
        monkeypatch.setattr(multi_index.Workload, "scan_nanoseconds", lambda self, n_rows: 1e9)
    rows = fingerprints()
    filled("dice", rows).save(tmp_path / "dice")
    index = bitkin.load(tmp_path / "dice")
    exact = 1 - np.array([DataStructs.BulkDiceSimilarity(query, rows) for query in rows])
    check_searches(index, rows[::25], exact[::25])
    assert index.count_pairs(0.25) == np.triu(exact <= 0.25 + 1e-9, 1).sum()
    entry = index.state.data.segments[0].cache.get("multi_index")
    assert bool(entry and entry.built) == by_tables


@pytest.mark.parametrize("weights", [(0.9, 0.1), (0.1, 0.9), (1, 0), (0, 1), (0.3, 0.3)])
def test_tversky_equals_rdkits(weights):
    rows = [*fingerprints(), DataStructs.ExplicitBitVect(1024)]
    queries = [*rows[::25], rows[-1]]
    exact = 1 - np.array([DataStructs.BulkTverskySimilarity(q, rows, *weights) for q in queries])
    check_searches(filled("tanimoto", rows), queries, exact, tversky=weights)


def test_supersets_equal_rdkits_screen_and_hold_every_true_match():
    rows = [Chem.PatternFingerprint(molecule) for molecule in molecules()]
    parts = [Chem.MolFromSmiles(text) for text in ("c1ccccc1O", "C(=O)N", "", "c1ccncc1", "[U]")]
    queries = [Chem.PatternFingerprint(part) for part in parts]
    offsets, distances, ids = filled("jaccard", rows).supersets(queries, deny=[7])
    assert not distances.any()
    for part, query, found in zip(parts, queries, np.split(ids, offsets[1:-1]), strict=True):
        passing = [n for n, row in enumerate(rows) if DataStructs.AllProbeBitsMatch(query, row)]
        assert found.tolist() == [n for n in passing if n != 7]
        assert {n for n, m in enumerate(molecules()) if m.HasSubstructMatch(part)} <= {7, *found}


@pytest.mark.parametrize("radius", [0, 0.351, 0.651])
def test_butina_equals_rdkits(radius):
    rows = [*fingerprints(), *fingerprints()[:50]]
    lower = [
        1 - s
        for n in range(1, len(rows))
        for s in DataStructs.BulkTanimotoSimilarity(rows[n], rows[:n])
    ]
    expected = np.empty(len(rows), int)
    for cluster in Butina.ClusterData(lower, len(rows), radius, isDistData=True):
        expected[list(cluster)] = cluster[0]
    assert np.array_equal(filled("tanimoto", rows).groups(radius, "butina").kept_ids, expected)


@pytest.mark.parametrize("seed", range(8))
def test_any_weights_on_dense_and_sparse_codes_equal_the_formula(seed):
    rng = np.random.default_rng(seed)
    bits = rng.random((2100, 70)) < rng.random((2100, 1))
    alpha, beta = 2 * rng.random(2) ** 2
    common, ones = bits[:40] @ bits.T.astype(int), bits.sum(axis=1)
    whole = common + alpha * (ones[:40, None] - common) + beta * (ones - common)
    exact = 1 - common / np.where(whole > 0, whole, 1)
    index = BinaryIndex(70, "dice")
    index.add(bits)
    check_searches(index, bits[:40], exact, tversky=(alpha, beta))
    assert truth.recall(exact, index.search(bits[:40], 700, tversky=(alpha, beta)).ids) == 1


def test_weights_are_refused_where_they_cannot_apply():
    index = BinaryIndex(8, "tanimoto")
    for weights in 0.5, (1, 2, 3), (-1, 1), (0, 0), (1, np.nan), ("a", "b"):
        with pytest.raises((TypeError, ValueError), match="tversky"):
            index.search(1, tversky=weights)
    with pytest.raises(ValueError, match="'tanimoto' or 'dice'"):
        BinaryIndex(8).search(1, tversky=(1, 1))
    with pytest.raises(ValueError, match="'tanimoto' or 'dice'"):
        BinaryIndex(8).supersets(1)
