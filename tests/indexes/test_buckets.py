import itertools

import numpy as np
import pytest

import truth
from bitkin import ITQ, HashIndex, SimHash, _core


def test_sign_probes_equal_a_sort_of_every_bucket(rng):
    values = rng.standard_normal((3, 9)).astype(np.float32)
    probes = _core.Keying(3, 9).first_probes(values.ravel(), 10**6)
    keys = np.packbits((np.arange(512)[:, None] >> np.arange(8, -1, -1)) & 1, axis=1)
    exact = truth.quantization_distances(values, keys)
    costs, tables, found = map(np.array, zip(*probes, strict=True))
    assert len(set(zip(tables, found, strict=True))) == len(probes) == 3 * 512
    np.testing.assert_allclose(costs, exact[tables, found], atol=1e-5)
    np.testing.assert_allclose(costs, np.sort(exact, axis=None), atol=1e-5)


@pytest.mark.parametrize("p", [0.5, 1, 2])
def test_stable_probes_equal_a_sort_of_every_step(rng, p):
    values, keying = 5 * rng.standard_normal(5).astype(np.float32), _core.Keying(1, 5, p)
    steps = np.array(list(itertools.product((-1, 0, 1), repeat=5)))
    fractions = values - np.floor(values)
    exact = ((steps < 0) * fractions**p + (steps > 0) * (1 - fractions) ** p).sum(axis=1)
    keys = keying.hash_keys((np.floor(values) + 0.5 + steps).astype(np.float32)).ravel()
    costs, _, found = zip(*keying.first_probes(values, 1000), strict=True)
    assert len(set(keys)) == 3**5
    np.testing.assert_array_equal(found, keys[exact.argsort()])
    np.testing.assert_allclose(costs, np.sort(exact), atol=1e-5)


@pytest.mark.parametrize("n_tables", [1, 3])
@pytest.mark.parametrize("allow", [None, np.arange(0, 5000, 3)])
def test_candidates_are_the_first_rows_in_probe_order(rng, n_tables, allow):
    X, Q = truth.clustered_rows(rng, 5000, 24), truth.clustered_rows(rng, 9, 24)
    hasher = ITQ(40).fit(X)
    index = HashIndex(hasher, lookup="buckets", n_tables=n_tables)
    index.add(X)
    key_bits = 9  # log2(5000 / 10)
    values, bits = hasher.project(Q), hasher.project(X) > 0
    runs = [slice(t * key_bits, (t + 1) * key_bits) for t in range(n_tables)]
    costs = np.min(
        [truth.quantization_distances(values[:, r], np.packbits(bits[:, r], axis=1)) for r in runs],
        axis=0,
    )
    ids = np.arange(5000) if allow is None else allow
    first = truth.nearest(costs[:, ids], 700, ids)[1]
    found = index.search(Q, 700, candidates=700, allow=allow)
    np.testing.assert_allclose(
        np.sort(np.take_along_axis(costs, found.ids, axis=1)),
        np.take_along_axis(costs, first, axis=1),
        atol=1e-4,
    )
    # Stopping early on the lower bound must not change the best of them.
    truth.assert_same(
        index.search(Q, 3, candidates=700, allow=allow), (found[0][:, :3], found[1][:, :3])
    )


def test_the_early_stop_is_exact_where_it_bites(rng):
    X, Q = rng.standard_normal((20_000, 2)), rng.standard_normal((50, 2))
    index = HashIndex(SimHash(16), lookup="buckets")
    index.add(X)
    truth.assert_same(
        index.search(Q, 5, candidates=19_999), truth.nearest(truth.distances(Q, X, "l2"), 5)
    )


@pytest.mark.parametrize("order", ["qd", "hamming"])
@pytest.mark.parametrize("n_bits", [6, 45, 200])
def test_codes_alone_rank_as_a_scan_does(rng, order, n_bits):
    X, Q = truth.clustered_rows(rng, 6000, 24), truth.clustered_rows(rng, 200, 24)
    hasher = ITQ(n_bits).fit(X)

    def distances(**settings):
        index = HashIndex(hasher, order=order, store=None, **settings)
        for part in np.split(X, [4500, 5900]):
            index.add(part)
        return index.search(Q).distances

    np.testing.assert_allclose(distances(lookup="buckets"), distances(), rtol=1e-5)


def test_crowded_and_empty_buckets_still_give_k_rows(rng):
    X = truth.clustered_rows(rng, 20_000, 16)
    index = HashIndex(SimHash(32, center=False).fit(X), lookup="buckets")
    index.add(X + 1000)  # nearly every row has one code, and the queries have its opposite
    for allow in (None, range(5, 20_000, 700)):
        ids = index.search(-X[:5] - 1000, 20, candidates=25, allow=allow).ids
        assert all(len(set(row)) == 20 for row in ids)


def test_keys_lengthen_with_the_rows(rng):
    index, lengths = HashIndex(SimHash(32), lookup="buckets"), []
    for n_rows in (2500, 37_500):
        index.add(truth.clustered_rows(rng, n_rows, 64))
        lengths.append(index.tune(0.7).settings["key_bits"])
    assert lengths == [8, 12]


def test_tables_need_buckets_and_bits(rng):
    with pytest.raises(ValueError, match="needs lookup='buckets'"):
        HashIndex(ITQ(8), n_tables=2)
    with pytest.raises(ValueError, match="n_tables is 9, but codes have 8 bits"):
        HashIndex(ITQ(8), lookup="buckets", n_tables=9).fit(rng.random((50, 9)))
