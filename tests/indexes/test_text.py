"""TextIndex, against shingles made by regular expressions and sets."""

import pickle
import re
import unicodedata

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse, stats

import bitkin
import truth
from bitkin import TextIndex, _core
from bitkin.search.sets import search as set_search
from bitkin.search.sets.settings import banding

WORDS = [f"w{number}" for number in range(3000)] + ["Größe", "naïve", "ΟΔΟΣ", "ﬁn", "x_1", "日本語"]


def shingles(text, ngram=5, unit="word"):
    text = unicodedata.normalize("NFKC", text).casefold()
    if unit == "word":
        units = re.findall(r"[\u3040-\u9fff]|[^\W\u3040-\u9fff]+", text)
    else:
        units = " ".join(re.findall(r"\w+", text))
    starts = range(max(1, len(units) - ngram + 1)) if units else ()
    return {tuple(units[start : start + ngram]) for start in starts}


def distances(queries, rows):
    return np.array([[1 - len(a & b) / len(a | b) if a | b else 1 for b in rows] for a in queries])


def corpus(rng, n_texts, max_words=80):
    """Texts, edited copies of them, exact copies, and some with no word."""
    texts = []
    for _ in range(n_texts):
        if texts and rng.random() < 0.6:
            words = texts[rng.integers(len(texts))].split(" ")
            for _ in range(rng.integers(4)):
                words[rng.integers(len(words))] = WORDS[rng.integers(len(WORDS))]
        else:
            words = [WORDS[-n] for n in rng.zipf(1.2, rng.integers(max_words)) % len(WORDS)]
        texts.append(" ".join(words))
    return texts


@pytest.mark.parametrize(("ngram", "unit"), [(1, "word"), (5, "word"), (1, "char"), (4, "char")])
def test_distances_are_those_of_the_true_shingles(rng, ngram, unit):
    texts = [*corpus(rng, 120), "", " .,", "one", "One!", "a a a a a a a a", "日本語 のテキスト"]
    sets = [shingles(text, ngram, unit) for text in texts]
    index = TextIndex(ngram, unit=unit, recall=1)
    index.add(texts)
    assert list(map(len, index.rows(index.ids))) == list(map(len, sets))
    found = index.search(texts, len(texts))
    expected = truth.nearest(distances(sets, sets), len(texts))
    np.testing.assert_allclose(found.distances, expected[0], atol=1e-6)
    assert np.array_equal(found.ids, expected[1])


SAME = [
    ("Hello, WORLD", "hello\tworld\r\n"),
    ("caf\u00e9 au lait", "cafe\u0301 au\u00a0lait"),
    ("STRASSE \ufb01n", "straße fin"),
    ("\uff21\uff22\uff23 \u2460", "abc 1"),
    ("\uff76\uff9e\uff77", "\u30ac \u30ad"),
    ("\u1112\u1161\u11ab\u1100\u1173\u11af", "한글"),
    ("ΟΔΟΣ", "οδος"),
    ("中文文本", "中 文，文 本"),  # noqa: RUF001
    ("ไทย", "ไ ท ย"),
    ("a\ud800b \U0001f600 c", "a b c"),
]
DIFFERENT = [("किताब", "क त ब"), ("a_b", "a b"), ("cafe", "café"), ("ab c", "a bc"), ("1 2", "2 1")]


@pytest.mark.parametrize(
    ("texts", "distance"), [(t, 0) for t in SAME] + [(t, 1) for t in DIFFERENT]
)
def test_texts_are_normalised_in_any_script(texts, distance):
    index = TextIndex()
    index.add(["before", texts[0], "after"])
    assert index.search(texts[1], 1, allow=1).distances.tolist() == [distance]


def test_a_code_point_is_read_alike_by_itself_and_in_a_text_that_is_normalised_whole():
    characters = list(map(chr, [*range(0x20, 0x3400), *range(0xF900, 0x11000), 0x1D400, 0x10FFFF]))
    index = TextIndex(1)
    index.add([f"x{character}x" for character in characters])
    index.add([f"x{character}x \u2026" for character in characters])  # an ellipsis becomes 3 dots
    sets = index.rows(index.ids)
    assert all(map(np.array_equal, sets[: len(characters)], sets[len(characters) :], strict=True))


def test_every_byte_of_a_word_counts_wherever_the_word_stands():
    words = {"a" * n + end for n in range(70) for end in ("", "b", "é", "éb", "_", "9")} - {""}
    index = TextIndex(1)
    index.add([" ".join(words).upper(), "".join(map(chr, range(128))) * 2])
    index.add(["," * (n % 67) + word + "@[`{/:" * (n % 5) for n, word in enumerate(words)])
    together, ascii, *apart = index.rows(index.ids)
    assert np.array_equal(together, np.sort(np.concatenate(apart)))
    assert (len(together), len(ascii)) == (len(words), 3)


@pytest.mark.parametrize("n_members", [5, 20, 2000])
def test_sketches_agree_as_often_as_the_sets_are_similar(rng, n_members):
    members = rng.integers(2**63, size=(400, n_members), dtype=np.uint64)
    a, b = (
        _core.sketch_sets(np.arange(401) * part.shape[1], part.flatten(), 128, 0, 0)
        for part in (members[:, : n_members * 4 // 5], members[:, n_members // 5 :])
    )
    counts, p = (a == b).sum(axis=1), 0.6 + 0.4 / 256
    assert abs(counts.mean() - 128 * p) < 1
    assert counts.std() < 1.1 * stats.binom(128, p).std()


@pytest.mark.parametrize("similarity", [0.3, 0.5, 0.8, 0.9])
@pytest.mark.parametrize("n_members", [10, 300])
def test_pairs_at_the_very_radius_keep_the_recall(similarity, n_members):
    members = np.arange(4000 * n_members).reshape(4000, -1)
    index = TextIndex()
    index.add(members)
    index.add(members[:, : round(similarity * n_members)])
    left, right, found = index.pairs(1 - similarity)
    assert index.state.data.segments[0].cache["bands"].built[0] == banding(similarity, 0.99)
    assert 0.99 <= len(left) / 4000 < 1
    assert (right == left + 4000).all()
    np.testing.assert_allclose(found, 1 - similarity, atol=1e-6)


@pytest.mark.parametrize("radius", [0, 0.2, 0.5, 0.97])
def test_tables_and_scans_find_the_same_true_rows(rng, monkeypatch, radius):
    texts = corpus(rng, 900)
    index, sets = TextIndex(2), [shingles(text, 2) for text in texts]
    for part in texts[:700], texts[700:]:
        index.add(part)
    index.remove(np.arange(0, 900, 30))
    by_tables = index.range_search(texts, radius)
    assert ("bands" in index.state.data.segments[0].cache) == (radius < 0.9)
    monkeypatch.setattr(set_search, "MIN_ROWS", 10**6)
    assert all(map(np.array_equal, by_tables, index.range_search(texts, radius), strict=True))
    is_near = distances(sets, sets) <= radius + 1e-9
    is_near[:, ::30] = False
    assert is_near[np.arange(900).repeat(np.diff(by_tables.offsets)), by_tables.ids].all()
    assert len(by_tables.ids) >= 0.99 * is_near.sum()


def test_top_k_keeps_the_recall_under_filters(rng):
    texts = corpus(rng, 800)
    index, sets = TextIndex(2), [shingles(text, 2) for text in texts]
    index.add(texts[100:])
    exact = distances(sets[:100], sets[100:])
    assert truth.recall(exact, index.search(texts[:100], 5).ids) >= 0.99
    allowed = [rng.choice(700, 50, replace=False) for _ in range(100)]
    for row, ids, found in zip(
        exact, allowed, index.search(texts[:100], 3, allow=allowed).distances, strict=True
    ):
        np.testing.assert_allclose(found, np.sort(row[ids])[:3], atol=1e-6)
    assert index.subset([3, 4]).search(texts[0]).ids.shape == (2,)


def test_a_returned_distance_is_a_radius_that_holds_its_row():
    index = TextIndex(recall=1)
    index.add([range(size) for size in range(1, 60)])
    for distance, id in zip(*index.search(set(range(37)), 59), strict=True):
        assert id in index.range_search(set(range(37)), distance).ids


COLUMNS = {
    "generator": iter,
    "numpy": np.array,
    "arrow": lambda texts: pa.array(["", *texts])[1:],
    "chunks": lambda texts: pa.chunked_array([texts[:3], [], texts[3:]], pa.large_string()),
    "dictionary": lambda texts: pa.array(texts).dictionary_encode(),
    "polars": pl.Series,
    "pandas": pd.Series,
    "objects": lambda texts: pd.Series(texts, dtype=object),
}


@pytest.mark.parametrize("form", COLUMNS)
def test_texts_may_come_in_any_column(rng, form):
    texts, index = corpus(rng, 40), TextIndex()
    index.add(texts)
    index.add(COLUMNS[form](texts))
    assert all(
        map(np.array_equal, index.rows(np.arange(40)), index.rows(np.arange(40, 80)), strict=True)
    )


def test_arrow_strings_never_become_python_strings(monkeypatch):
    monkeypatch.delattr("bitkin.search.sets.unicode.Texts.of_strings")
    assert len(TextIndex().add(pa.array(["one text", "ещё один"]))) == 2


def test_tokens_are_sets_and_stored_sets_can_be_given_back():
    index = TextIndex()
    index.add([["a", "b", "a"], ("B",), [0, 1, -1], [], np.array([1, 0])])
    index.add(sparse.csr_matrix([[2.5, 1, 0]]))
    assert index.search({"b", "a"}, 1) == ([0], [0])
    assert index.range_search([0, 1], 0.4).ids.tolist() == [4, 5, 2]
    assert index.search(index.rows([1, 2]), 1).ids.tolist() == [[1], [2]]
    assert index.search(pa.array([["b", "a"]]), 1).distances.tolist() == [[0]]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (["a", None], "row 1 of X is None"),
        (pa.array(["a", None]), "row 1 of X is None"),
        (pd.Series(["a", np.nan], dtype=object), "row 1 of X is nan"),
        (["a", ["b"]], "mixes texts"),
        ([b"a"], "row 0"),
        (np.ones((2, 3)), "has the token"),
        (np.ones((2, 3), bool), "sparse matrix"),
        (pd.DataFrame({"text": ["a"]}), "one column"),
        (5, "not int"),
    ],
)
def test_bad_rows_are_named_and_change_nothing(rows, message):
    index = TextIndex()
    with pytest.raises(TypeError, match=message):
        index.add(rows)
    assert len(index) == 0


@pytest.mark.parametrize(
    "settings", [{"ngram": 0}, {"ngram": 999}, {"unit": "line"}, {"recall": 0}]
)
def test_bad_settings_are_named(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        TextIndex(**settings)


def test_it_is_written_saved_and_pickled_like_any_index(rng, tmp_path):
    texts, index = corpus(rng, 200), TextIndex(3, unit="char", recall=0.9)
    assert index.search("none yet").ids.shape == index.pairs(0.5).left.shape == (0,)
    assert index.add([]).shape == (0,)
    index.add(texts, np.arange(200)[::-1] * 2, names=map(str, range(200)))
    index.upsert(["a new text"], [10])
    index.remove(np.arange(100, 200, 2))
    index.add("one more")
    index.save(tmp_path / "texts")
    for other in bitkin.load(tmp_path / "texts", mmap=True), pickle.loads(pickle.dumps(index)):
        assert repr(other) == repr(index)
        assert other.names(other.search("A new text!", 1).ids) == ["194"]
        assert all(map(np.array_equal, other.pairs(0.4), index.pairs(0.4), strict=True))
    assert isinstance(index, bitkin.SearchIndex)


def test_a_huge_text_finds_its_edited_copy(rng):
    words = [WORDS[number] for number in rng.integers(3000, size=1_500_000)]
    index = TextIndex()
    index.add([" ".join(words), "short", " ".join(words[150_000:])])
    assert index.pairs(0.2).distances == pytest.approx([0.1], abs=1e-3)


@pytest.mark.parametrize("method", ["keep", "components"])
def test_a_crowd_of_copies_and_near_copies_takes_few_comparisons(monkeypatch, method):
    licence, n_results, search = " ".join(WORDS[:100]), [], set_search._search

    def counted(*arguments):
        n_results.append(len((found := search(*arguments)).ids))
        return found

    monkeypatch.setattr(set_search, "_search", counted)
    index = TextIndex()
    index.add([f"other text {n}" for n in range(3000)] + [licence] * 20_000)
    index.add([f"{licence} by {n}" for n in range(30_000)])
    assert index.groups(0.2, method).kept_ids.tolist() == [*range(3000), *[3000] * 50_000]
    assert sum(n_results) < 4e6  # of 4.5e8 pairs
