"""Writing, reading and reopening."""

import json
import os
import pickle
import shutil
import sqlite3
import stat
from contextlib import closing
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import bitkin
import truth
from bitkin.collection import view

FIELDS = {
    "text": "naïve \0 \udc80",
    "numbers": [0, -(2**63), 2**64 - 1, 0.1, float("inf"), Decimal("19.99")],
    "flag": True,
    "none": None,
    "times": [date(2024, 2, 29), datetime(1, 1, 1, 0, 0, 0, 5), datetime(2024, 1, 1, tzinfo=UTC)],
    "nested": {"a": {1: [b"\xff"]}},
}


def keys(n, start=0):
    return [f"key {number}" for number in range(start, start + n)]


def test_a_record_comes_back_as_it_was_given(docs_path):
    with bitkin.Collection(docs_path) as docs:
        docs.upsert(["a\0b", ""], [[3, 4], [0.1, 0]], [FIELDS, None], ["some\0text", None])
    with bitkin.Collection(docs_path) as docs:
        first, missing, second = docs.get(["a\0b", "a", ""])
        assert (first.key, first.vector.tolist(), first.text) == ("a\0b", [3, 4], "some\0text")
        assert repr(first.fields) == repr(FIELDS)
        assert (missing, second.fields, second.text) == (None, {}, None)
        assert docs.search([3, 4], 1) == [("a\0b", 0, FIELDS, "some\0text")]
        assert (docs.metric, docs.n_features, len(docs), "" in docs) == ("cosine", 2, 2, True)


def test_an_upsert_replaces_the_whole_record_and_add_replaces_none(docs):
    docs.upsert(["a", "b"], [[0, 1], [0, 2]], [{"x": 1}, {"x": 2}], ["owl", "hen"])
    docs.upsert("a", [5, 5], {"y": 1})
    with pytest.raises(ValueError, match="'b' is already"):
        docs.add(["c", "b"], [[0, 0], [0, 0]])
    assert docs.search([5, 5]) == [
        ("a", 0, {"y": 1}, None),
        ("b", pytest.approx(34**0.5), {"x": 2}, "hen"),
    ]
    assert (docs.search(text="owl"), docs.keys()) == ([], ["b", "a"])


def test_removal(docs):
    docs.upsert(keys(6), np.eye(6), {"n": range(6)})
    assert docs.remove(["key 0", "key 0", "unknown"]) == 1
    assert docs.remove(keys(3), where={"n": {"$gte": 2}}) == 1
    assert (docs.remove([]), docs.remove(where={"n": 5})) == (0, 1)
    for where in None, {}:
        with pytest.raises(ValueError, match="needs keys or a filter"):
            docs.remove(where=where)
    assert docs.keys() == ["key 1", "key 3", "key 4"]
    assert (docs.remove(docs.keys()), docs.search(np.ones(6)), docs.get([])) == (3, [], [])


@pytest.mark.parametrize("table", [dict, pa.table, pd.DataFrame, pl.DataFrame])
def test_fields_as_a_table(docs, table):
    times = [datetime(2024, 1, 1, 5), None]
    columns = {"n": np.array([1, 2]), "t": ["a", None], "at": times, "tags": [["x"], []]}
    docs.upsert(pd.Series(["a", "b"], [7, 3]), np.eye(2), table(columns), pd.Series(["owl", None]))
    assert docs.get("a")[2:] == ({"n": 1, "t": "a", "at": times[0], "tags": ["x"]}, "owl")
    assert docs.keys({"t": None, "at": None, "n": 2}) == ["b"]


def test_numpys_values(docs):
    day, time = np.datetime64("2024-01-02"), np.datetime64("2024-01-02T03:00", "ns")
    given = {
        "n": np.int8(3),
        "b": np.True_,
        "l": np.arange(2),
        "d": day,
        "t": time,
        "s": np.str_("x"),
    }
    docs.upsert(np.array(["a"]), [[1]], [given])
    assert list(docs.get("a").fields.values()) == [
        3,
        True,
        [0, 1],
        date(2024, 1, 2),
        datetime(2024, 1, 2, 3),
        "x",
    ]
    assert docs.count({name: value for name, value in given.items() if name != "l"}) == 1


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"keys": ["b", "b"]}, "'b' is repeated, in rows 0 and 1"),
        ({"keys": ["b", 1]}, "row 1 has 1"),
        ({"keys": ["b", "\udc80"]}, "row 1 of keys is not valid Unicode"),
        ({"keys": {"a", "b"}}, "no order"),
        ({"keys": ["b"]}, "1 keys, but 2 vectors"),
        ({"vectors": [[0, 0], [0, np.nan]]}, "NaN in row 1"),
        ({"vectors": np.eye(2, 3)}, "3 features, but the collection is expecting 2"),
        ({"fields": [{}]}, "1 rows of fields"),
        ({"fields": [{}, 3]}, "row 1 has 3"),
        ({"fields": {"tenant": "ab"}}, "'tenant' is one value"),
        ({"fields": {"a": [1, 2], "b": [1]}}, "differ in length"),
        ({"fields": [{}, {1: 2}]}, "names must be text"),
        ({"fields": [{}, {"$or": 2}]}, "operator"),
        ({"fields": [{}, {"at": Path()}]}, "'at' of row 1: a PosixPath"),
        ({"fields": [{}, {"n": 2**64}]}, "'n' of row 1"),
        ({"fields": [{}, {"d": {(1, 2): 3}}]}, "'d' of row 1"),
        ({"texts": ["x", 5]}, "row 1 has 5"),
        ({"texts": "xy"}, "1 texts"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(docs, given, message):
    docs.upsert(["a"], [[1, 2]])
    with pytest.raises((TypeError, ValueError), match=message):
        docs.upsert(**{"keys": ["a", "b"], "vectors": np.eye(2)} | given)
    assert (docs.keys(), docs.get("a").vector.tolist(), docs.field_kinds) == (["a"], [1, 2], {})


def test_an_empty_collection(docs):
    docs.upsert([], [])
    docs.purge()
    assert docs.search([1, 2], where={"any": 1}, text="owl", group_by="other") == []
    assert (docs.search(np.eye(2)), docs.search([]), docs.n_features) == ([[], []], [], None)


def test_settings_belong_to_the_folder(docs_path):
    with bitkin.Collection(docs_path, "ip", recall=0.9, store="int8") as docs:
        docs.upsert(["a"], [[1, 2]])
        with pickle.loads(pickle.dumps(docs)) as twin:
            assert twin.search([1, 1])[0].distance == -3
    with pytest.raises(ValueError, match="closed"):
        len(docs)
    with bitkin.Collection(docs_path) as docs:
        assert (docs.metric, docs.recall, docs.store) == ("ip", 0.9, "int8")
    with pytest.raises(ValueError, match="made with metric='ip', not 'cosine'"):
        bitkin.Collection(docs_path, "cosine")


def test_other_paths_are_left_alone(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(ValueError, match="other files"):
        bitkin.Collection(tmp_path)
    with pytest.raises(NotADirectoryError, match=r"bitkin\.load"):
        bitkin.Collection(tmp_path / "notes.txt")
    with pytest.raises(ValueError, match="metric"):
        bitkin.Collection(tmp_path / "new", "manhattan")
    assert os.listdir(tmp_path) == ["notes.txt"]


def test_rows_far_from_zero_keep_their_precision_in_the_log(docs, docs_path, rng):
    X = 1e9 + rng.random((40, 3))
    docs.upsert(keys(20), X[:20])
    docs.upsert(keys(20, 20), X[20:])
    with bitkin.Collection(docs_path) as other:
        assert [hits[0].key for hits in other.search(X, 1)] == keys(40)
        np.testing.assert_allclose(other.get("key 39").vector, X[39], rtol=0, atol=1e-6)


def test_checkpoints_write_only_what_is_new_and_keep_permissions(docs, docs_path, rng, monkeypatch):
    monkeypatch.setattr(view, "MAX_LOG_COST", 20_000)
    docs.upsert(keys(20_000), truth.clustered_rows(rng, 20_000, 16))
    first = set(docs_path.glob("*.bitkin"))
    (docs_path / "collection.sqlite").chmod(0o600)
    for turn in range(60):
        docs.upsert(keys(10, 19_995 + 8 * turn), truth.clustered_rows(rng, 10, 16))
    new = set(docs_path.glob("*.bitkin")) - first
    assert all(map(Path.exists, first))
    assert 0 < len(new) < 4
    assert {stat.S_IMODE(file.stat().st_mode) for file in new} == {0o600}

    docs.remove(keys(15_000))
    assert sum(file.stat().st_size for file in docs_path.glob("*-rows-*")) < 6000 * 200


@pytest.mark.parametrize("n_rows", [5, 3000])
def test_purge_leaves_no_trace(docs, docs_path, rng, n_rows):
    X = truth.clustered_rows(rng, n_rows + 1, 8)
    docs.upsert(
        ["secretkey", *keys(n_rows - 1)],
        X[:-1],
        {"f": ["secretfield"] + [""] * (n_rows - 1)},
        ["zyzzyx"] + ["owl"] * (n_rows - 1),
    )
    docs.upsert("logged", X[-1])
    traces = [b"secretkey", b"secretfield", b"zyzzyx", X[0].tobytes(), X[-1].tobytes()]

    def found():
        contents = b"".join(file.read_bytes() for file in docs_path.iterdir())
        return [trace in contents for trace in traces]

    assert all(found())
    docs.remove(["secretkey", "logged"])
    docs.purge()
    assert not any(found())
    assert len(docs.search(text="owl", k=10**9)) == len(docs) == n_rows - 1


def test_a_later_format_is_refused(docs, docs_path):
    with closing(sqlite3.connect(docs_path / "collection.sqlite")) as connection:
        connection.execute("PRAGMA user_version = 2")
    with pytest.raises(ValueError, match=r"format version 2.*upgrade"):
        bitkin.Collection(docs_path)


def test_the_frozen_folder_of_format_1_opens_whole_and_can_grow(docs_path):
    """It has a model, masks, and writes in its log. It must never be regenerated."""
    frozen = Path(__file__).parents[1] / "collection_format_1"
    shutil.copytree(frozen / "docs.db", docs_path)
    expected = json.loads((frozen / "vectors.json").read_text())
    with bitkin.Collection(docs_path) as docs:
        assert (docs.metric, docs.recall, docs.keys()) == ("cosine", 0.9, list(expected))
        np.testing.assert_array_equal(
            [r.vector for r in docs.get(expected)], np.float32(list(expected.values()))
        )
        assert docs.get("special")[2:] == (FIELDS, "Nesting ﬁnches, 東京の鳥")
        assert [len(docs.search(text=word)) for word in ("nest", "finch", "東京")] == [1, 1, 1]
        assert docs.count({"n": {"$lt": 100}}) == 90
        assert docs.search(expected["key 500"], 1, {"n": {"$gte": 500}})[0].key == "key 500"
        docs.upsert(keys(2500, 10_000), np.ones((2500, 4)))
        assert (docs.remove("special"), docs.search(text="finch")) == (1, [])
        assert len(docs) == len(expected) + 2499
