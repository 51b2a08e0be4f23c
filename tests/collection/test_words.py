"""Searching by words, fusing that with vectors, and grouping."""

import math
from collections import Counter

import numpy as np
import pytest

import truth


def found(hits):
    return [hit.key for hit in hits]


@pytest.fixture
def corpus(docs, rng):
    texts = [[f"w{n}" for n in rng.zipf(1.3, rng.integers(5, 40)) % 300] for _ in range(400)]
    X = rng.random((400, 4))
    docs.upsert(map(str, range(400)), X, {"n": range(400)}, map(" ".join, texts))
    return texts, X


def bm25(texts, query):
    mean, scores = np.mean(list(map(len, texts))), np.zeros(len(texts))
    for word in query:
        counts = np.array([Counter(text)[word] for text in texts])
        weight = math.log((len(texts) - (counts > 0).sum() + 0.5) / ((counts > 0).sum() + 0.5))
        lengths = 0.25 + 0.75 * np.array(list(map(len, texts))) / mean
        scores += max(weight, 0) * counts * 2.2 / (counts + 1.2 * lengths)
    return [row for row in np.argsort(-scores.round(9), kind="stable") if scores[row] > 0]


def test_words_rank_by_bm25_after_removals_and_under_filters(docs, corpus):
    texts, query = corpus[0][:300], ["w1", "w9", "w20", "w41"]
    docs.remove(where={"n": {"$gte": 300}})
    expected = bm25(texts, query)
    hits = docs.search(text=" ".join(query), k=20)
    assert (found(hits), hits[0].distance) == (list(map(str, expected[:20])), None)
    late = docs.search(text=" ".join(query), where={"n": {"$gte": 250}})
    assert found(late) == [str(row) for row in expected if row >= 250][:10]
    assert len(docs.search(text="w1")) == 10  # nearly every text has it


def test_fusion_is_by_reciprocal_rank(docs, corpus):
    texts, X = corpus
    distances, scores = truth.distances(X[:1], X, "l2")[0], Counter()
    for ranking in bm25(texts, ["w9", "w20"]), distances.argsort():
        scores.update({row: 1 / (61 + rank) for rank, row in enumerate(ranking[:50])})
    hits = docs.search(X[0], text="w9 w20")
    assert found(hits) == [str(row) for row, _ in scores.most_common(10)]
    np.testing.assert_allclose(
        [hit.distance for hit in hits], distances[list(map(int, found(hits)))], 1e-5
    )
    assert docs.search(X[:2], text=["w9 w20", "unknown"]) == [hits, docs.search(X[1])]


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("NESTED", "a"),
        ("cafe", "a"),
        ("find", "a"),
        ("東京", "b"),
        ("京都", ""),
        ("किताब", "c"),
        ("ERR-1042", "d"),
        ('NOT "near', "d"),
        ("text: (* ^ - +", ""),
        ("\0", ""),
        ("", ""),
    ],
)
def test_any_text_is_only_words(docs, query, expected):
    texts = [
        "Nesting ﬁnds a Café",
        "私は東京に住む",
        "यह किताब है",
        "err 1042 is not near",
        "कि ता ब",
    ]
    docs.upsert(list("abcde"), np.eye(5), texts=texts)
    assert found(docs.search(text=query)) == list(expected)


def test_the_best_of_each_group(docs, rng):
    X = truth.clustered_rows(rng, 1500, 8)
    distances = truth.distances(X[:1], X, "l2")[0]
    ranks = distances.argsort().argsort()
    # The nearest 1,000 rows are of two documents, and a few rows are of none.
    groups = [None if r in (3, 1001) else int(r % 2 if r < 1000 else r % 40) for r in ranks]
    docs.upsert(map(str, range(1500)), X, {"doc": groups, "n": range(1500), "tags": [[]] * 1500})
    for k, low in (10, 0), (100, 0), (5, 700):
        best = {}
        for row in distances.argsort():
            if row >= low:
                best.setdefault(f"row {row}" if groups[row] is None else groups[row], str(row))
        hits = docs.search(X[0], k, {"n": {"$gte": low}}, group_by="doc")
        assert found(hits) == list(best.values())[:k]
    with pytest.raises(ValueError, match="field 'document'"):
        docs.search(X[0], group_by="document")
    with pytest.raises(TypeError, match="one plain value"):
        docs.search(X[0], group_by="tags")


def test_groups_by_words(docs):
    texts = ["owl owl owl"] * 30 + ["owl hen", "owl hen hen"] + ["hen"] * 40
    docs.upsert(map(str, range(72)), np.eye(72), {"doc": [0] * 30 + [1, None] + [2] * 40}, texts)
    assert found(docs.search(text="owl", k=5, group_by="doc")) == ["0", "30", "31"]
    assert len(docs.search(np.ones(72), text="owl", k=5, group_by="doc")) == 4
