"""Searches beside writers. CI also runs this file with the core under ThreadSanitizer."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import sparse

import bitkin
import truth

N_FIRST, BATCH = 3000, 50
KINDS = {
    "hamming": (lambda: bitkin.BinaryIndex(128), lambda X: np.packbits(X > 2, axis=1)),
    "tanimoto": (lambda: bitkin.BinaryIndex(128, "tanimoto"), lambda X: np.packbits(X > 2, axis=1)),
    "vector": (bitkin.VectorIndex, np.asarray),
    "scan": (lambda: bitkin.HashIndex(bitkin.SimHash(64)), np.asarray),
    "buckets": (lambda: bitkin.HashIndex(bitkin.SimHash(16), lookup="buckets"), np.asarray),
    "csr": (lambda: bitkin.HashIndex(bitkin.SimHash(16)), lambda X: sparse.csr_matrix(X * (X > 6))),
    "lsh": (lambda: bitkin.LSHIndex(n_tables=4, n_hashes=4), np.asarray),
}


@pytest.fixture(autouse=True)
def frequent_switches():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-4)
    yield
    sys.setswitchinterval(interval)


@pytest.mark.parametrize("kind", KINDS)
def test_searches_beside_writers_see_whole_changes(rng, kind, tmp_path):
    make, convert = KINDS[kind]
    X, index, done = convert(truth.clustered_rows(rng, 4200, 128)), make(), threading.Event()
    index.add(X[:N_FIRST])

    def write(first):
        for start in range(first, 4200, 2 * BATCH):
            ids = index.add(X[start : start + BATCH], range(start, start + BATCH))
            for row in range(first % 100, first % 100 + 5):
                index.upsert(X[row : row + 1], [row])
            if start % 300 < 100:
                index.remove(ids)

    def read(allow):
        while not done.is_set():
            assert index.search(X[:64], 1, allow=allow).distances.max() < 1e-6
            assert len(index.search(X[:1], 5000).ids[0]) % BATCH == 0
            assert 0 in index.range_search(X[:1], 0).ids
            if allow is None:
                index.save(tmp_path / "index")
                assert len(bitkin.load(tmp_path / "index")) % BATCH == 0

    with ThreadPoolExecutor(4) as pool:
        readers = [pool.submit(read, allow) for allow in (None, np.arange(2000))]
        try:
            list(pool.map(write, (N_FIRST, N_FIRST + BATCH)))
        finally:
            done.set()
        for reader in readers:
            reader.result()
    assert len(index) == N_FIRST + BATCH * sum(
        at % 300 >= 100 for at in range(N_FIRST, 4200, BATCH)
    )


def test_no_small_write_is_lost_among_threads():
    index, done = bitkin.BinaryIndex(64), threading.Event()

    def write(first):
        codes = np.arange(first, first + 600).astype(">u8").view(np.uint8).reshape(-1, 1, 8)
        ids = [
            index.add(code if n % 50 else code.repeat(40, axis=0))[0]
            for n, code in enumerate(codes)
        ]
        assert all(id in index for id in ids)
        np.testing.assert_array_equal(index.rows(ids), codes[:, 0])

    def read():
        while not done.is_set():
            assert len(index) <= len(index.search(0, 10**4).ids)

    with ThreadPoolExecutor(4) as pool:
        reader = pool.submit(read)
        try:
            list(pool.map(write, (0, 1000, 2000)))
        finally:
            done.set()
        reader.result()
    assert index.ids.tolist() == list(range(3 * (600 + 12 * 39)))
