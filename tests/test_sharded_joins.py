"""Joins of vectors and texts across shards, against one index with the same rows."""

import numpy as np
import pytest

import bitkin
import truth
from bitkin.distributed import ShardedIndex
from indexes.test_row_joins import with_copies
from indexes.test_text import corpus

# Dask's own sockets and loops, as it closes them.
pytestmark = pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")


def same(ours, theirs):
    return all(map(np.array_equal, ours, theirs, strict=True))


@pytest.mark.parametrize("kind", ["vectors", "texts", "dice"])
def test_exact_shards_give_one_indexs_groups(client, rng, kind):
    single, rows, radius = {
        "vectors": (bitkin.VectorIndex(recall=1), with_copies(rng, 1500), 2.5),
        "texts": (bitkin.TextIndex(2, recall=1), corpus(rng, 1500), 0.3),
        "dice": (bitkin.BinaryIndex(64, "dice"), truth.clustered_codes(rng, 1500, 64, 400), 0.05),
    }[kind]
    with ShardedIndex(single, client, n_shards=3) as sharded:
        for index in sharded, single:
            index.add(rows)
        assert same(sharded.pairs(radius), single.pairs(radius))
        assert (
            sum(len(b.left) for b in sharded.iter_pairs(radius)) == single.count_pairs(radius) > 300
        )
        order = rng.permutation(1500)[:900]
        for method in "keep", "components", "butina":
            assert same(sharded.groups(radius, method), single.groups(radius, method))
            assert same(*(index.groups(radius, method, order=order) for index in (sharded, single)))
        with pytest.raises(KeyError, match="of order"):
            sharded.groups(radius, order=[1500])
        options = {"tversky": (0.9, 0.1)} if kind == "dice" else {}
        assert same(sharded.search(rows[:9], **options), single.search(rows[:9], **options))
        assert not options or same(sharded.supersets(rows[:9] & 3), single.supersets(rows[:9] & 3))


def test_approximate_shards_keep_the_recall_of_pairs(client, rng):
    X = with_copies(rng, 9000)
    with ShardedIndex(bitkin.VectorIndex(), client, n_shards=2) as sharded:
        sharded.add(X)
        assert sharded.is_trained
        left, right, _ = sharded.pairs(2.5)
    is_near = np.triu(truth.distances(X, X, "l2") <= 2.5 + 1e-5, 1)
    assert is_near[left, right].all()
    assert len(left) >= 0.95 * is_near.sum()


def test_shards_of_texts_are_replicated_read_and_saved(client, rng, tmp_path):
    texts, single = corpus(rng, 2100), bitkin.TextIndex()
    with ShardedIndex(single, client, n_shards=1, replicas=2) as sharded:
        for index in sharded, single:
            index.add(texts)
            index.upsert(["new words"], [5])
        assert same(sharded.range_search(texts[:50], 0.3), single.range_search(texts[:50], 0.3))
        assert same(sharded.search("new words"), single.search("new words"))
        sharded.save(tmp_path / "texts")
    with ShardedIndex.load(tmp_path / "texts", client) as sharded:
        assert same(sharded.rows([2000, 5]), single.rows([2000, 5]))
        assert np.array_equal(sharded.rows(7), single.rows(7))
