"""Filters against plain Python, and searches under them against brute force."""

from datetime import date
from random import Random

import numpy as np
import pytest

import bitkin
import paths
import truth
from bitkin.collection import filters, records
from collection import oracle


def test_random_filters(docs, rng):
    random = Random(0)
    fields = oracle.every_kind() + [oracle.random_fields(random) for _ in range(300)]
    fields.append({"year": float("nan")})
    docs.upsert(map(str, range(len(fields))), rng.random((len(fields), 2)), fields)
    sizes = set()
    for _ in range(600):
        where = oracle.random_filter(random)
        expected = [str(row) for row, own in enumerate(fields) if oracle.matches(own, where)]
        assert docs.keys(where) == expected, where
        sizes.add(len(expected))
    assert len(sizes) > 100


@pytest.mark.parametrize("n_values", [254, 255, 256, 65_535])
def test_ranges_at_the_limits_of_a_ranks_type(docs, n_values):
    docs.upsert(map(str, range(n_values)), np.arange(n_values)[:, None], {"n": range(n_values)})
    counts = [docs.count({"n": {order: n_values - 1}}) for order in ("$gt", "$gte", "$lt", "$lte")]
    assert counts == [0, 1, n_values - 1, n_values]


def test_names_and_values_are_only_data(docs):
    odd = ["'; DROP TABLE records; --", '" OR 1=1', "$.a", "a.b", "%", "", "\0", "$gt"]
    docs.upsert(odd, np.eye(len(odd)), [{name: name} for name in odd], odd)
    for name in odd:
        assert docs.keys({name: name}) == [docs.get(name).key] == [name]
        assert docs.count({name: "' OR ''='"}) == 0


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ({"yaer": 1}, "ever had the field 'yaer'; the nearest fields are 'year'"),
        ({"$or": [{"year": 1}, {"other": None}]}, "field 'other'"),
        ({"year": {"$ge": 1}}, r"unknown operator '\$ge'"),
        ({"$nor": []}, r"unknown operator '\$nor'"),
        ({"year": "2020"}, "'year' holds numbers, which '2020' cannot match"),
        ({"year": {"$ne": True}}, "holds numbers"),
        ({"year": [1, 2]}, r"use \$in"),
        ({"year": {"$in": 1}}, "takes a list"),
        ({"year": {"$gt": None}}, "needs a value"),
        ({"year": {}}, "no operator"),
        ({"year": {"$exists": "no"}}, "True or False"),
        ({"year": {"$contains": 1}}, "is for lists"),
        ({"tags": "x"}, r"use \$contains"),
        ({"day": {"$lt": "1/2/2024"}}, "write a date as"),
        ({"$or": {"year": 1}}, "takes a list"),
        ("year > 1", "is a dict"),
    ],
)
def test_a_slip_is_an_error(docs, where, message):
    docs.upsert("a", [1], {"year": 2020, "tags": ["x"], "day": date(2024, 1, 1)})
    for call in docs.count, lambda w: docs.search([1], where=w), lambda w: docs.remove(where=w):
        with pytest.raises((TypeError, ValueError), match=message):
            call(where)
    assert docs.count({"day": {"$lt": "2024-01-01T00:01"}}) == 1


def test_a_field_stays_known_once_its_records_are_gone(docs, docs_path):
    docs.upsert(["a", "b"], np.eye(2))
    docs.upsert("c", [0, 0], {"old": 1})
    docs.remove("c")
    docs.purge()
    with bitkin.Collection(docs_path) as other:
        assert other.count({"old": 1}) == 0


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    rng = np.random.default_rng(0)
    X = truth.clustered_rows(rng, 60_200, 48)
    columns = {"n": np.arange(60_000), "side": X[:60_000, 0].astype(float)}
    with bitkin.Collection(tmp_path_factory.mktemp("large"), "l2") as docs:
        for part in np.split(np.arange(60_000), [50_000, 58_000, 59_990]):
            docs.upsert(part.astype(str), X[part], {name: c[part] for name, c in columns.items()})
        yield docs, X[:60_000], X[60_000:], columns


@pytest.mark.parametrize("share", [1, 0.5, 0.1, 0.01, 0.0001])
@pytest.mark.parametrize("field", ["n", "side"])
def test_results_are_full_and_keep_the_recall(large, field, share):
    """A filter on "side" leaves only rows that are far from most queries."""
    docs, X, Q, columns = large
    low = np.quantile(columns[field], 1 - share)
    where, rows = {field: {"$gte": low}}, np.flatnonzero(columns[field] >= low)
    expected = np.sort(truth.distances(Q, X[rows], "l2"))[:, :10]
    with paths.routed(0.8 if share >= 0.5 else 0):
        singles = [docs.search(query, where=where) for query in Q]
    for found in singles, docs.search(Q, where=where):
        assert np.isin([[int(hit.key) for hit in hits] for hits in found], rows).all()
        distances = np.array([[hit.distance for hit in hits] for hits in found])
        assert distances.shape == expected.shape
        assert (distances <= expected[:, -1:] + 1e-4).mean() > 0.935
    exact = [[hit.distance for hit in hits] for hits in docs.search(Q, where=where, recall=1)]
    np.testing.assert_allclose(exact, expected, rtol=1e-4)


def test_a_filter_for_each_query(large):
    docs, _, Q, _ = large
    wheres = [{"n": {"$lt": 3}}, None, {"n": -1}, {"n": {"$lt": 3}}]
    assert docs.search(Q[:4], where=wheres) == [
        docs.search(q, where=w) for q, w in zip(Q, wheres, strict=False)
    ]
    with pytest.raises(ValueError, match="4 filters for 2 queries"):
        docs.search(Q[:2], where=wheres)


def test_a_write_costs_a_repeated_filter_only_its_own_rows(large, monkeypatch):
    docs, X, Q, columns = large
    where, read, plain = {"n": {"$lt": 6000}}, [], records.fields_between
    first = docs.search(Q, where=where)
    for _ in range(3):
        assert docs.search(Q, where=where) == first  # compacting the codes changes no result
    parts = docs._folder._view.index.state.data.segments[0].cache["fields"].parts
    assert any(part.compacted and part.n_eligible == 6000 for part in parts.values())

    monkeypatch.setattr(records, "fields_between", lambda *a: read.append(a[2] - a[1]) or plain(*a))
    key = first[0][0].key
    docs.upsert(key, Q[1], {"n": 0})
    assert (docs.search(Q[1], 1, where)[0][:2], docs.search(Q[0], 1, where)[0].key != key) == (
        (key, 0),
        True,
    )
    assert max(read) < 64
    docs.upsert(key, X[int(key)], {name: column[int(key)] for name, column in columns.items()})


def test_old_filters_are_forgotten(large, monkeypatch):
    monkeypatch.setattr(filters, "MAX_BYTES", 100_000)
    docs = large[0]
    assert [docs.count({"n": {"$lt": n}}) for n in range(100)] == list(range(100))
    assert len(docs._folder._view.index.state.data.segments[0].cache["fields"].parts) < 14
