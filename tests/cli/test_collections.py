"""The commands on a collection."""

import csv
import io
import json
import os
import shlex
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bitkin
from bitkin.cli.main import main

TABLE = {
    "id": ["a", "b", "c"],
    "vector": [[1.0, 0.5], [0.5, 1.0], [0.25, 1.0]],
    "text": ["owls, at night", "=hens", "more owls"],
    "doc_id": [7, 7, 8],
    "price": [0.1, 2.0, 3.5],
    "code": ["007", "10", None],
    "draft": [True, False, False],
    "day": [date(2024, 1, n) for n in (1, 2, 3)],
}


@pytest.fixture
def run(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    pd.DataFrame(TABLE).to_parquet("t.parquet")
    np.save("q.npy", np.eye(2))

    def run(line, fails=False):
        status = main(shlex.split(line))
        out, error = capfd.readouterr()
        assert status == fails, error
        return error if fails else out

    return run


@pytest.mark.parametrize("name", ["t.parquet", "t.csv", "t.jsonl"])
def test_a_tables_other_columns_become_fields(run, name):
    pd.DataFrame(TABLE).to_csv("t.csv")
    rows = (dict(zip(TABLE, row, strict=True)) for row in zip(*TABLE.values(), strict=True))
    Path("t.jsonl").write_text("".join(json.dumps(row, default=str) + "\n" for row in rows))
    run(f"build {name} -o docs.db --collection")
    day = "2024-01-01" if name == "t.jsonl" else date(2024, 1, 1)
    fields = {"doc_id": 7, "price": 0.1, "code": "007", "draft": True, "day": day}
    with bitkin.Collection("docs.db") as docs:
        assert docs.search([1, 0.5], 1) == [("a", 0, fields, "owls, at night")]

    where = """--where '{"day": {"$gt": "2024-01-01"}, "draft": false}'"""
    hits = list(csv.DictReader(io.StringIO(run(f"search docs.db q.npy {where}"))))
    assert [(hit["query"], hit["rank"], hit["key"]) for hit in hits] == [
        ("0", "1", "b"), ("0", "2", "c"), ("1", "1", "c"), ("1", "2", "b")]  # fmt: skip
    assert (hits[0]["text"], json.loads(hits[0]["fields"])["code"]) == ("'=hens", "10")
    facts = json.loads(run("info docs.db --json"))
    assert (facts["rows"], facts["metric"], facts["fields"]["price"]) == (3, "cosine", ["numbers"])


def test_words_groups_and_stored_queries(run):
    def found(options):
        lines = run(f"search docs.db {options} --to jsonl").splitlines()
        return [(hit["key"], hit["fields"]["doc_id"]) for hit in map(json.loads, lines)]

    run("build t.parquet -o docs.db --collection --metric l2")
    assert found("--text owl") == [("c", 8), ("a", 7)]
    assert found("--name a --group-by doc_id") == [("a", 7), ("c", 8)]
    run("search docs.db --text owl -o hits.parquet")
    assert pd.read_parquet("hits.parquet")["key"].tolist() == ["c", "a"]


def test_add_is_all_or_nothing_and_keeps_a_fields_type(run):
    run("build t.parquet -o docs.db --collection")
    Path("more.csv").write_text("id;vec0;vec1;code;price\nd;0,5;0,5;90210;1,5\na;1,5;0,5;10;2\n")
    assert "'a' is already in the collection; to replace its record, pass --replace" in run(
        "add docs.db q.npy more.csv", fails=True
    )
    run("add docs.db q.npy more.csv --replace")
    with bitkin.Collection("docs.db") as docs:
        assert docs.keys() == ["b", "c", "q.npy:0", "q.npy:1", "d", "a"]
        assert docs.get("d").fields == {"code": "90210", "price": 1.5}


def test_local_spellings_are_pointed_out_and_numbered_columns_may_come_in_any_order(run, capfd):
    Path("t.csv").write_text('id,vec1,vec0,day,price,zip\na,0.5,1.5,01/02/2024,"1,234.5",007\n')
    assert main(shlex.split("build t.csv -o docs.db --collection")) == 0
    notes = capfd.readouterr().err
    assert [f"column {name!r} is kept as text" in notes for name in ("day", "price", "zip")] == [
        True,
        True,
        False,
    ]
    with bitkin.Collection("docs.db") as docs:
        assert (docs.get("a").vector.tolist(), docs.get("a").fields["day"]) == (
            [1.5, 0.5],
            "01/02/2024",
        )


def test_json_keeps_a_field_that_comes_late_and_values_of_mixed_kinds(run):
    rows = [{"vector": [1.5, n], "page": n or "iv", "scores": [0.1]} for n in range(150)]
    rows[-1]["late"] = {"a": 1}
    Path("t.jsonl").write_text("\n".join(map(json.dumps, rows)))
    run("build t.jsonl -o docs.db --collection --columns vector")
    with bitkin.Collection("docs.db") as docs:
        assert docs.get("t.jsonl:149").fields == {"page": 149, "scores": [0.1], "late": {"a": 1}}
        assert docs.keys({"page": "iv"}) == ["t.jsonl:0"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("build t.parquet -o docs.db --collection", "exists"),
        ("build t.parquet -o new.db --collection --names doc_id", "has repeats"),
        ("build t.parquet -o new.db --collection --names code", "row 2 has no key"),
        ("build t.parquet -o new.db --collection --text body", "no column 'body'"),
        ("build t.parquet -o new.db --collection --metric l1", "l2, cosine or ip"),
        ("build t.parquet -o new.db --collection --hasher ITQ", "--hasher does not apply"),
        ("build t.parquet -o new.db --text text", "needs --collection"),
        ("search docs.db q.npy --where 'price > 1'", "takes JSON"),
        ("""search docs.db q.npy --where '{"cost": 1}'""", "field 'cost'"),
        ("search docs.db q.npy --radius 0", "--radius does not apply"),
        ("search docs.db --name z", "no record has the key 'z'"),
        ("search plain.bitkin q.npy --where {}", "--where is for a collection"),
        ("tune docs.db --recall 0.9", "is a collection"),
        ("dedup docs.db", "is a collection"),
    ],
)
def test_errors(run, line, message):
    run("build t.parquet -o docs.db --collection")
    run("build q.npy -o plain.bitkin")
    before = sorted(os.listdir())
    assert message in run(line, fails=True)
    assert sorted(os.listdir()) == before
