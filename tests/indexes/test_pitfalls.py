"""What users of similarity search trip over, on indexes large enough to route their queries.

The contract, file, code and fault tests hold the cases that do not depend on an index's size.
"""

import copy
import importlib.util
import sys

import numpy as np
import pytest
from scipy import sparse

import bitkin
import paths
import truth

N_ROWS, N_TWINS = 24_000, 60


def signs(X):
    return np.packbits(X - 1000 > 2, axis=1)


def thinned(X):
    return sparse.csr_matrix(np.maximum(X - 1004, 0))


# Each index, its metric, and its rows made from embeddings that lie far from the origin.
KINDS = {
    "vector": (bitkin.VectorIndex, "l2", np.asarray),
    "cosine": (lambda: bitkin.VectorIndex("cosine"), "cosine", lambda X: X - 1000),
    "scan": (lambda: bitkin.HashIndex(bitkin.ITQ(256, n_iter=10)), "l2", np.asarray),
    "buckets": (lambda: bitkin.HashIndex(bitkin.PCAHash(16), lookup="buckets"), "l2", np.asarray),
    "csr": (lambda: bitkin.HashIndex(bitkin.SimHash(64), "cosine"), "cosine", thinned),
    "lsh": (lambda: bitkin.LSHIndex(recall=0.95), "l2", np.asarray),
    "hamming": (lambda: bitkin.BinaryIndex(64), "hamming", signs),
    "tanimoto": (lambda: bitkin.BinaryIndex(64, "tanimoto"), "tanimoto", signs),
}


class Case:
    def __init__(self, name):
        self.make, self.metric, convert = KINDS[name]
        rows = truth.clustered_rows(np.random.default_rng(0), N_ROWS + 200, 64) + np.float32(1000)
        rows[: N_TWINS * 400 : 400] = rows[0]
        self.X, self.Q = convert(rows[:N_ROWS]), convert(rows[N_ROWS:])
        self.index = self.make()
        self.index.add(self.X)
        self.table = truth.distances(self.Q, self.X, self.metric)


@pytest.fixture(scope="module", params=KINDS)
def case(request):
    return Case(request.param)


def test_results_are_full_whatever_a_filter_or_removals_leave(case):
    far = case.table[0].argsort()[-3000:]
    index = copy.copy(case.index)
    for k, allow in (N_ROWS + 5, None), (2500, far), (10, far), (10, far[:4]):
        ids = index.search(case.Q[:1], k, allow=allow).ids[0]
        assert len(set(ids)) == len(ids) == min(k, N_ROWS if allow is None else len(allow))
        assert np.isin(ids, range(N_ROWS) if allow is None else allow).all()
    index.remove(near := case.table[0].argsort()[:5000])
    ids = index.search(case.Q[:1], 50).ids[0]
    assert len(set(ids) - set(near)) == 50


def test_a_stored_row_finds_itself_and_its_twins(case):
    distances, ids = case.index.search(case.X[:600], 1)
    assert distances.max() < 1e-6
    assert (case.index.rows(ids[:, 0]) != case.index.rows(range(600))).sum() == 0
    found = case.index.search(case.X[:1], N_TWINS + 40).ids[0]
    assert set(range(0, N_TWINS * 400, 400)) <= set(found)


def test_a_row_at_the_radius_is_in_and_none_beyond_it(case):
    for row in range(20):
        distances, ids = case.index.search(case.Q[row : row + 1], 1)
        found = case.index.range_search(case.Q[row : row + 1], radius := float(distances[0, 0]))
        assert ids[0, 0] in found.ids
        assert case.table[row, found.ids].max() <= radius * 1.0001 + 1e-6


@pytest.mark.parametrize("allow", [None, np.arange(0, N_ROWS, 2)])
def test_ties_have_one_order_for_any_threads_and_batch(case, allow):
    distances, ids = case.index.search(case.X[:40], 30, allow=allow)
    assert (np.lexsort((ids, distances)) == np.arange(30)).all()
    np.testing.assert_array_equal(
        case.index.search(case.X[:40], 30, allow=allow, n_threads=1).ids, ids
    )
    np.testing.assert_array_equal(case.index.search(case.X[:1], 30, allow=allow).ids, ids[:1])


def test_two_builds_with_one_seed_are_one_file(case, tmp_path):
    (again := case.make()).add(case.X)
    again.save(tmp_path / "again"), case.index.save(tmp_path / "first")
    assert (tmp_path / "again").read_bytes() == (tmp_path / "first").read_bytes()


def test_rows_far_from_the_origin_keep_their_recall(case):
    with paths.watched() as taken:
        assert truth.recall(case.table, case.index.search(case.Q).ids) > 0.93
    assert isinstance(case.index, bitkin.BinaryIndex) or taken.routed_share > 0.8


def test_a_filter_of_one_row_in_a_thousand_loses_no_recall(case):
    allow = np.arange(7, N_ROWS, 1000)
    found = case.index.search(case.Q, allow=allow)
    np.testing.assert_allclose(found.distances, np.sort(case.table[:, allow])[:, :10], 1e-4, 1e-6)


def test_a_zero_row_is_at_one_from_everything(case):
    if case.metric not in ("cosine", "tanimoto"):
        pytest.skip("a zero row is like any other")
    index, zero = copy.copy(case.index), case.X[:1] * 0
    (id,) = index.add(zero)
    assert (index.search(zero, 5).distances == 1).all()
    assert (index.search(case.Q, allow=[id]).distances == 1).all()


def test_a_misspelled_setting_is_an_error(case):
    with pytest.raises(AttributeError):
        case.index.nprobe = 8
    with pytest.raises(TypeError, match="n_thread"):
        case.index.search(case.Q, n_thread=1)


LOADED = """
    import bitkin, numpy as np, os, resource, signal, threading
    index = bitkin.load("index")
    rows = index.rows(range(2000))
    expected = index.search(rows[:50]).ids.tolist()
    def many(n_rows):
        return rows[np.arange(n_rows) % 2000]
    def whole():
        return len(index) == 24_000 and index.search(rows[:50]).ids.tolist() == expected
"""


@pytest.fixture
def run_loaded(case, run_python, tmp_path):
    case.index.save(tmp_path / "index")
    return lambda script: run_python(LOADED + script)


def test_a_forked_child_searches_and_ctrl_c_leaves_the_index_whole(run_loaded):
    script = """
    if os.fork() == 0:
        os._exit(not (whole() and len(index.add(rows)) == 2000))
    print(os.wait()[1])
    signal.signal(signal.SIGINT, signal.default_int_handler)  # background jobs ignore it
    def endless():
        yield 5
        threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()
        while True:
            index.search(rows, 3000)
    for call in lambda: list(endless()), lambda: index.add(rows[:2], endless()):
        try:
            call()
        except KeyboardInterrupt:
            print(whole())
    """
    assert run_loaded(script).split() == ["0", "True", "True"]


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_growth_past_the_memory_limit_is_an_error_that_loses_nothing(run_loaded):
    script = """
    more = many(4_000_000 if rows.shape[1] == 8 else 400_000)
    used = int(open("/proc/self/statm").read().split()[0]) * os.sysconf("SC_PAGESIZE")
    resource.setrlimit(resource.RLIMIT_AS, (used + (20 << 20), -1))
    try:
        index.add(more)
    except MemoryError:
        resource.setrlimit(resource.RLIMIT_AS, (-1, -1))
        print(whole())
    """
    assert run_loaded(script) == "True"


@pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs the extra deep")
@pytest.mark.parametrize("order", ["torch, bitkin", "bitkin, torch"])
def test_beside_torch(run_python, order):
    script = f"""
        import {order}
        X = torch.randn(4000, 32)
        index = bitkin.VectorIndex()
        index.add(X @ torch.eye(32))
        print(index.search(X, 1).ids[7], (X @ X.T).shape[0])
    """
    assert run_python(script) == "[7] 4000"
