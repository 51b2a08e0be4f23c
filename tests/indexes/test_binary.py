import numpy as np
import pytest

import bitkin
import truth
from bitkin import BinaryIndex


def filled(X, n_bits, metric="hamming"):
    index = BinaryIndex(n_bits, metric)
    index.add(X)
    return index


@pytest.mark.parametrize("metric", ["hamming", "tanimoto"])
@pytest.mark.parametrize(
    "n_bits", [1, 7, 12, 64, 84, 85, 166, 340, 341, 486, 881, 1365, 2048, 5461]
)
def test_every_width_and_density(rng, metric, n_bits):
    densities = (0, 0.02, 0.5, 0.97, 1)
    X = np.concatenate([truth.random_codes(rng, 230, n_bits, density) for density in densities])
    Q = np.concatenate([truth.random_codes(rng, 8, n_bits, density) for density in densities])
    X = rng.permutation(X)
    index, exact = filled(X, n_bits, metric), truth.distances(Q, X, metric)
    for k in (3, 100):
        expected = truth.nearest(exact, k)
        truth.assert_same(index.search(Q, k), expected)
        for q in range(0, len(Q), 7):
            truth.assert_same(index.search(Q[q], k), (expected[0][q], expected[1][q]))
    for radius in (0, np.median(exact)):
        truth.assert_same(index.range_search(Q, radius), truth.within(exact, radius))


@pytest.mark.parametrize("metric", ["hamming", "tanimoto"])
@pytest.mark.parametrize("n_queries", [1, 5, 70])
@pytest.mark.parametrize("k", [10, 700])
def test_threads_split_many_rows(rng, metric, n_queries, k):
    X = truth.clustered_codes(rng, 90_000, 256, n_centres=300, density=0.2)
    X = X[np.argsort(np.unpackbits(X, axis=1)[:, :40].sum(axis=1))]  # early rows mislead
    Q = X[rng.integers(len(X), size=n_queries)]
    expected = truth.nearest(truth.distances(Q, X, metric), k)
    index = filled(X, 256, metric)
    for n_threads in (1, 2):
        truth.assert_same(index.search(Q, k, n_threads=n_threads), expected)


def test_the_longest_codes(rng):
    X = np.concatenate([truth.random_codes(rng, 3, 65536, density) for density in (0, 0.5, 1)])
    truth.assert_same(
        filled(X, 65536).search(X), truth.nearest(truth.distances(X, X, "hamming"), 10)
    )
    with pytest.raises(ValueError, match="n_bits must be from 1 to 65536"):
        BinaryIndex(65537)


@pytest.mark.parametrize("shared", range(1, 10))
def test_tanimoto_radius_is_a_fraction(shared):
    bits = np.arange(40) < np.array([[10], [shared]])
    index = filled(bits[1:], 40, "tanimoto")
    distance = index.search(bits[0]).distances[0]
    for radius in (1 - shared / 10, (10 - shared) / 10, distance, float(distance)):
        assert index.range_search(bits[0], radius).ids.tolist() == [0]
    assert index.range_search(bits[0], (10 - shared) / 10 - 1e-10).ids.size == 0


def test_a_fractional_hamming_radius_rounds_down():
    index = filled([0b111], 64)
    assert index.range_search([0], 3 - 1e-12).ids.size == 0
    assert index.range_search([0], 3).distances.tolist() == [3]


def test_identical_codes_come_in_id_order():
    index = filled(np.zeros(200_000, np.uint64), 64)
    assert index.search("0" * 16, 5).ids.tolist() == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("metric", ["hamming", "tanimoto"])
@pytest.mark.parametrize("n_bits", [64, 166, 1024])
def test_memory_is_near_the_codes(rng, metric, n_bits):
    X = truth.random_codes(rng, 40_000, n_bits)
    assert filled(X, n_bits, metric).nbytes <= 1.15 * X.nbytes + 12 * len(X)


def test_a_result_too_large_for_memory_is_refused():
    X = np.zeros(2_000_000, np.uint64)
    with pytest.raises(MemoryError, match="smaller k"):
        filled(X, 64).search(X, k=2_000_000)


def test_fingerprints_from_chebi(samples):
    lines = (samples / "chebi_rdmaccs.fps").read_text().splitlines()
    hexes = [line.split("\t")[0] for line in lines if not line.startswith("#")]
    X = np.array([list(bytes.fromhex(text)) for text in hexes], np.uint8)
    exact = truth.distances(X[:50], X, "tanimoto")
    truth.assert_same(
        filled(hexes, 168, "tanimoto").range_search(hexes[:50], 0.3), truth.within(exact, 0.3)
    )


@pytest.mark.parametrize("n_bits", [12, 64, 385])
def test_float_queries_rank_sign_codes_by_dot_product(rng, n_bits):
    bits, Q = rng.random((3000, n_bits)) < 0.5, rng.integers(-9, 10, (7, n_bits)) / 4
    index = bitkin.BinaryIndex(n_bits)
    index.add(bits[:2990])
    index.search(Q)
    index.add(bits[2990:])
    index.remove(np.arange(0, 3000, 9))
    allow = np.setdiff1d(np.arange(0, 3000, 2), np.arange(0, 3000, 9))
    true = (np.abs(Q).sum(axis=1, keepdims=True) - Q @ (2.0 * bits[allow] - 1).T) / 2
    distances, ids = index.search(Q, 20, allow=np.arange(0, 3000, 2))
    np.testing.assert_array_equal(ids, allow[true.argsort(kind="stable")[:, :20]])
    np.testing.assert_array_equal(distances, np.sort(true)[:, :20])
    within = index.range_search(Q[0].tolist(), distances[0, -1], allow=allow)
    assert len(within.ids) == (true[0] <= distances[0, -1]).sum()


def test_floats_that_may_be_codes_are_refused():
    index = bitkin.BinaryIndex(16)
    for Q, message in (np.ones(2), "each of its 16 bits"), (np.eye(16), "zeros and ones"):
        with pytest.raises(TypeError, match=message):
            index.search(Q)
    with pytest.raises(TypeError, match="X > 0"):
        index.add(np.full((1, 16), 0.5))


@pytest.mark.parametrize("metric", ["hamming", "tanimoto"])
@pytest.mark.parametrize("n_bits", [1, 64, 166])
@pytest.mark.parametrize("n_wanted", [1, 30, 3000])
def test_rows_come_back_as_given_however_few_are_asked_for(rng, metric, n_bits, n_wanted):
    codes = np.packbits(rng.random((5000, n_bits)) < rng.random((5000, 1)), axis=1)
    index = bitkin.BinaryIndex(n_bits, metric)
    index.add(codes, np.arange(5000) * 3)
    wanted = np.append(rng.integers(5000, size=n_wanted), [0, 4999])
    assert np.array_equal(index.rows(wanted * 3), codes[wanted])
