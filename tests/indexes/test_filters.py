"""`allow` and `deny`, for all queries or for each, against brute force."""

import numpy as np
import pandas as pd
import pytest
from kinds import every_kind

import bitkin
import truth


@pytest.fixture
def small():
    index = bitkin.BinaryIndex(64)
    index.add([0, 1, 3, 7, 15])
    return index


@every_kind
def test_denied_rows_are_never_returned(kind, rng):
    X, Q = kind.rows(rng, 900), kind.rows(rng, 9)
    index, exact = kind.filled(X), truth.distances(Q, X, kind.metric)
    denied = [*exact.argsort(axis=1)[:, :5].ravel(), -3, 10**12]
    for allow in None, np.arange(0, 900, 2):
        left = np.setdiff1d(np.arange(900) if allow is None else allow, denied)
        radius = np.sort(exact[:, left], axis=None)[60]
        found = index.search(Q, allow=allow, deny=denied)
        truth.assert_same(found, truth.nearest(exact[:, left], 10, left))
        found = index.range_search(Q, radius, allow=allow, deny=set(denied))
        truth.assert_same(found, truth.within(exact[:, left], radius, left))
    assert index.search(Q, deny=range(900)).ids.shape == (9, 0)
    truth.assert_same(index.search(Q, deny=[]), truth.nearest(exact, 10))


@every_kind
@pytest.mark.parametrize("form", [np.array, list, lambda sets: pd.Series(list(map(set, sets)))])
def test_each_query_has_its_own_ids(kind, rng, form):
    X, Q = kind.rows(rng, 900), kind.rows(rng, 8)
    index, exact = kind.filled(X), truth.distances(Q, X, kind.metric)
    allow = [list(range(tenant, 900, 3)) for tenant in rng.integers(3, size=8)]
    deny = exact.argsort(axis=1)[:, :6].tolist()
    radius = np.sort(exact, axis=None)[200]
    nearest = index.search(Q, allow=form(allow), deny=form(deny))
    offsets, distances, ids = index.range_search(Q, radius, allow=form(allow), deny=[5, 6])
    assert nearest.ids.shape == (8, 10)
    for q in range(8):
        left = np.setdiff1d(allow[q], deny[q])
        expected = truth.nearest(exact[q : q + 1, left], 10, left)
        truth.assert_same((nearest.distances[q : q + 1], nearest.ids[q : q + 1]), expected)
        left, own = np.setdiff1d(allow[q], [5, 6]), slice(offsets[q], offsets[q + 1])
        expected = truth.within(exact[q : q + 1, left], radius, left)
        truth.assert_same((distances[own], ids[own]), expected[1:])


def test_a_query_with_few_eligible_rows_gets_those_and_the_others_keep_theirs(small):
    distances, ids = small.search([0, 0, 0], 3, allow=[[4, 2], [], [0, 1, 2, 3]])
    assert [row.tolist() for row in ids] == [[2, 4], [], [0, 1, 2]]
    assert [row.tolist() for row in distances] == [[2, 4], [], [0, 1, 2]]
    assert small.search(0, 3, allow=[[4, 2]]).ids.tolist() == [2, 4]


@pytest.mark.parametrize("name", ["allow", "deny"])
@pytest.mark.parametrize(
    ("given", "error", "message"),
    [
        (np.array([1, 0, 0, 1, 1]), ValueError, "like a mask"),
        (np.array([[1, 0, 0, 1, 1], [0, 0, 0, 0, 1]], np.uint8), ValueError, "like a mask"),
        ([0, 0, 0, 0, 0], ValueError, "like a mask"),
        (np.ones((2, 5), bool), TypeError, "flatnonzero"),
        ([[2], [3], [4]], ValueError, "3 sets of ids, but there are 2 queries"),
        ([[2], 3], ValueError, "mixes single ids with sets"),
        (np.full((2, 2, 2), 3), ValueError, "one flat set of ids for each query"),
        ([[2.5], [3]], TypeError, "must be integers"),
    ],
)
def test_what_is_not_ids_is_an_error(small, name, given, error, message):
    for call in small.search, small.range_search:
        with pytest.raises(error, match=f"{name}.*{message}"):
            call([0, 1], 2, **{name: given})


def test_the_ids_zero_and_one_are_no_mask(small):
    assert small.search(7, allow=[0, 1]).ids.tolist() == [1, 0]
    assert small.search([7, 7, 7], 1, allow=[[0], [1], [0]]).ids.tolist() == [[0], [1], [0]]
    assert small.search(0, 1, deny=0).ids.tolist() == [1]


def test_a_bad_query_is_named_by_its_own_row(rng):
    index, Q = bitkin.VectorIndex(), rng.random((3, 4))
    index.add(Q)
    Q[2, 0] = np.nan
    with pytest.raises(ValueError, match="NaN in row 2"):
        index.search(Q, allow=[[0], [1], [2]])
