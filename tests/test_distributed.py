"""ShardedIndex on real worker processes, against one index with the same rows."""

import ast
import gc
import inspect
import os
import signal
import stat
import time
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import psutil
import pytest
from distributed import Client, Security, Status, get_worker
from scipy import sparse

import bitkin
import truth
from bitkin.distributed import ShardedIndex, ShardLostError, shards, tasks, worker
from hashers.examples import labelled_rows
from indexes.kinds import KINDS, every_kind

# Dask's own sockets and loops, as it closes them.
pytestmark = pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")


@pytest.fixture(scope="module", autouse=True)
def leave_no_garbage():
    yield
    gc.collect()  # or Dask's finalizers would run in the middle of another file's test


@pytest.fixture
def shard(client):
    opened = []

    def shard(index, n_shards=3, replicas=1):
        client.wait_for_workers(2, timeout=120)
        opened.append(ShardedIndex(index, client, n_shards=n_shards, replicas=replicas))
        return opened[-1]

    yield shard
    for index in opened:
        index.close()


@pytest.fixture(autouse=True)
def split_small_adds(monkeypatch):
    monkeypatch.setattr("bitkin.distributed.partitioning.MIN_SPLIT_ROWS", 20)


def assert_same(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)


def kill(client, address):
    # Dask never restarts a worker that dies before its nanny has seen it start.
    nannies, deadline = client.cluster.workers.values(), time.monotonic() + 120
    while not all(nanny.process.status == Status.running for nanny in nannies):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    os.kill(client.run(os.getpid, workers=[address])[address], signal.SIGKILL)


LOCAL_CLASSES = [bitkin.BinaryIndex, bitkin.VectorIndex, bitkin.HashIndex, bitkin.LSHIndex]
LOCAL_CLASSES += [bitkin.TextIndex]
# These describe one model, and each shard may have its own.
LOCAL_ONLY = {"state", "kind", "hasher", "partial_fit", "predict", "n_tables", "n_hashes", "width"}


@pytest.mark.parametrize("local", [*LOCAL_CLASSES, bitkin.SearchIndex])
def test_it_takes_every_call_that_one_index_takes(local):
    for name in {name for name in dir(local) if not name.startswith("_")} - LOCAL_ONLY:
        ours, theirs = getattr(ShardedIndex, name), getattr(local, name)
        assert type(ours) is type(theirs), name
        if not callable(theirs):
            continue
        ours, theirs = inspect.signature(ours), inspect.signature(theirs)
        shared = [own for own in ours.parameters.values() if own.name in theirs.parameters]
        # What is left are the keyword-only options of other kinds.
        assert all(
            own.kind is own.KEYWORD_ONLY for own in ours.parameters.values() if own not in shared
        )
        if local is bitkin.SearchIndex:  # it leaves the defaults of the filters open
            assert [own.name for own in shared] == list(theirs.parameters), name
        else:
            assert ours.replace(parameters=shared) == theirs, name


def private_uses(source):
    """Private attributes of anything but `self`, and indexes' private names in calls or imports."""
    of_indexes = {name for local in LOCAL_CLASSES for name in dir(local)}
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Attribute) and ast.unparse(node.value) not in ("self", "super()"):
            names = {node.attr} - {"_replace", "_asdict"}  # a named tuple's public methods
        elif isinstance(node, ast.Call):  # such as getattr and attrgetter
            texts = [str(each.value) for each in node.args if isinstance(each, ast.Constant)]
            names = set(".".join(texts).split(".")) & of_indexes
        elif isinstance(node, ast.ImportFrom) and node.module.startswith("bitkin.index"):
            names = {alias.name for alias in node.names}
        else:
            continue
        yield from (name for name in names if name.startswith("_") and not name.endswith("__"))


def test_it_touches_nothing_private_of_another_index():
    example = "self._empty._lock; getattr(index, '_state'); from bitkin.index.base import _indexes"
    assert set(private_uses(example)) == {"_lock", "_state", "_indexes"}
    paths = list(Path(shards.__file__).parent.rglob("*.py"))
    assert len(paths) > 5
    assert not [(path.name, name) for path in paths for name in private_uses(path.read_text())]


def test_its_settings_are_those_of_its_shards(shard, client, rng, tmp_path):
    codes, vectors = (
        shard(bitkin.BinaryIndex(24, "tanimoto"), 2, 2),
        shard(bitkin.VectorIndex("ip", store="int8")),
    )
    assert (codes.n_shards, codes.replicas, codes.n_bits, codes.metric) == (2, 2, 24, "tanimoto")
    assert shard(bitkin.LSHIndex(1.5)).p == 1.5
    assert not any(hasattr(codes, name) for name in ("recall", "is_trained", "n_features", "p"))
    assert (vectors.n_features, vectors.is_trained, vectors.recall) == (None, False, 0.95)
    vectors.fit(X := rng.standard_normal((3000, 4))).add(X[:2])
    vectors.tune(0.8)
    vectors.save(tmp_path)
    with ShardedIndex.load(tmp_path, client) as loaded:
        for index in vectors, loaded:
            assert (index.metric, index.store, index.n_features) == ("ip", "int8", 4)
            assert (index.is_trained, index.recall) == (True, 0.8)


def test_what_the_shards_kind_lacks_is_refused(shard):
    codes, vectors, X = shard(bitkin.BinaryIndex(64)), shard(bitkin.VectorIndex()), np.eye(3)
    for message, call in [
        ("recall", lambda: codes.search(5, recall=0.9)),
        ("recall", lambda: codes.range_search(5, 1, recall=0.9)),
        ("candidates", lambda: codes.search(5, candidates=9)),
        ("candidates", lambda: vectors.search(X, candidates=9)),
        ("graph", lambda: vectors.fit(X, graph=X)),
        ("nothing to tune", lambda: codes.tune(0.9)),
        ("nothing to measure", lambda: codes.measure(5)),
    ]:
        with pytest.raises(TypeError, match=message):
            call()
    for join in codes.pairs, codes.iter_pairs, codes.count_pairs, codes.groups:
        with pytest.raises(ValueError, match="n_threads must be"):
            join(1, n_threads=0)
    with pytest.raises(ValueError, match="method must be"):
        codes.groups(1, "all")


def test_fit_hands_a_graph_to_the_hasher(shard):
    X, y = labelled_rows(300)
    graph, options = sparse.csr_array(y[:, None] == y), {"n_bits": 8, "random_state": 0}
    sharded, single, plain = (bitkin.HashIndex(bitkin.NeighborHash(**options)) for _ in range(3))
    sharded = shard(sharded, 1).fit(X, graph=graph)
    (codes,) = sharded._ask(lambda index: index.hasher.transform(X))
    assert (codes == single.fit(X, graph=graph).hasher.transform(X)).mean() > 0.95
    assert (codes == plain.fit(X).hasher.transform(X)).mean() < 0.9


def test_measure_refuses_what_one_index_refuses(shard, rng):
    X = rng.standard_normal((300, 8))
    sharded, by_code = (
        shard(bitkin.VectorIndex()),
        shard(bitkin.HashIndex(bitkin.SimHash(8), rescore=False)),
    )
    for verb, call in ("measure", lambda: sharded.measure(X)), ("tune", lambda: sharded.tune(0.9)):
        with pytest.raises(ValueError, match=f"add rows before {verb}"):
            call()
    sharded.add(X[:5])
    by_code.add(X)
    for message, call in [
        ("queries has NaN in row 0", lambda: sharded.measure(X * np.nan)),
        ("queries has 0 rows", lambda: sharded.measure(X[:0])),
        ("7 features", lambda: sharded.measure(X[:, 1:])),
        ("k must be at least 1", lambda: sharded.measure(X, 0)),
        ("does not rescore", lambda: by_code.measure(X)),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    assert sharded.measure(X[0], 99)[:2] == (1, {"shards": [{"exact": True, "candidates": 5}]})


def test_its_own_cluster_listens_only_on_this_machine(client):
    processes = [psutil.Process(), *map(psutil.Process, client.run(os.getpid).values())]
    sockets = [
        s for process in processes for s in process.net_connections() if s.status == "LISTEN"
    ]
    assert {socket.laddr.ip for socket in sockets} == {"127.0.0.1"}
    assert "dashboard" not in client.cluster.scheduler.http_application.applications


def test_its_own_cluster_admits_no_other_client(client):
    address, stranger = client.scheduler.address, Security.temporary()
    addresses = [address, *client.nthreads(), *(n.address for n in client.cluster.workers.values())]
    assert all(address.startswith("tls://") for address in addresses)
    with pytest.raises((OSError, RuntimeError)):
        Client(address.replace("tls://", "tcp://"), timeout=1)
    with pytest.raises((OSError, RuntimeError)):
        Client(address, security=stranger, timeout=1)


def test_its_own_cluster_has_a_worker_for_each_cpu_that_it_may_use(monkeypatch):
    monkeypatch.setattr("bitkin._core.available_cpus", lambda: 1)
    with ShardedIndex(bitkin.BinaryIndex(8)) as sharded:
        assert len(sharded.client.nthreads()) == 1


@every_kind
def test_every_verb_gives_one_indexs_answer(shard, client, kind, rng, tmp_path):
    X, Q = kind.rows(rng, 400), kind.rows(rng, 9)
    sharded, single = shard(kind.make()), kind.make()
    assert sharded.search(Q).ids.shape == (9, 0)
    for index in sharded, single:
        index.add(X[:3], [900, -5, 40])
        assert index.search(Q).ids.shape == (9, 3)
        ids = index.add(X[3:300], names=[f"row {n}" for n in range(297)])
        index.remove(ids[::4])
        index.upsert(X[300:], np.arange(1150, 1250))
        index.remove([1249])
    sharded.save(tmp_path)
    with ShardedIndex.load(tmp_path, client, mmap=True, replicas=2) as loaded:
        for index in sharded, loaded:
            assert_same(index.search(Q, 25), single.search(Q, 25))
            assert_same(index.search(Q, 500, allow=ids[::3]), single.search(Q, 500, allow=ids[::3]))
            radius = float(single.search(Q, 5).distances[0, -1])
            assert_same(index.range_search(Q, radius), single.range_search(Q, radius))
        some = single.ids[::-17]
        assert (len(loaded), 40 in loaded, 41 in loaded) == (len(single), True, False)
        assert loaded.ids.tolist() == single.ids.tolist()
        assert loaded.names(some) == single.names(some)
        assert loaded.ids_of("row 250") == single.ids_of("row 250")
        assert abs(loaded.rows(some) - single.rows(some)).max() == 0
        assert loaded.add(X[:1]).tolist() == single.add(X[:1]).tolist() == [1250]
        assert_same(loaded.search(X[:5], 400), single.search(X[:5], 400))


@pytest.mark.parametrize(("metric", "radius"), [("hamming", 4), ("tanimoto", 0.25)])
def test_groups_cross_shards(shard, rng, metric, radius):
    codes = np.packbits(rng.random((3000, 24)) < 0.4, axis=1)
    codes[rng.choice(3000, 300)] = [[0, 0, 0], [9, 9, 9]] * 150
    ids = rng.permutation(3000)
    sharded, single = shard(bitkin.BinaryIndex(24, metric)), bitkin.BinaryIndex(24, metric)
    for index in sharded, single:
        index.add(codes, ids)
    for size in (0, radius / 2, radius):
        for method in ("keep", "components"):
            assert_same(sharded.groups(size, method), single.groups(size, method))
    assert_same(sharded.pairs(radius), single.pairs(radius))
    assert sharded.count_pairs(radius, n_threads=1) == single.count_pairs(radius)
    batches = sharded.iter_pairs(radius, n_threads=2)
    sharded.remove(ids[:100])  # as on one index, the stream is of the rows at the time of the call
    streamed = [np.concatenate(column) for column in zip(*batches, strict=True)]
    order = np.lexsort((streamed[1], streamed[0]))
    assert_same([column[order] for column in streamed], single.pairs(radius))


@pytest.mark.parametrize("source", ["memory", "dask", "files"])
def test_one_fit_serves_every_shard_and_recall_holds(shard, rng, tmp_path, source):
    X, Q = np.split(truth.clustered_rows(rng, 24_300, 32), [24_000])
    sharded, exact = shard(bitkin.VectorIndex(), 2), bitkin.VectorIndex(recall=1)
    if source == "files":
        paths = [tmp_path / f"{n}.npy" for n in range(3)]
        for path, part in zip(paths, np.split(X, [5, 20_000]), strict=True):
            np.save(path, part)
        ids = sharded.add_files(paths)
    else:
        ids = sharded.add(da.from_array(X, (5000, 20)) if source == "dask" else X)
    assert ids.tolist() == exact.add(X).tolist()
    first, second = sharded._ask(lambda index: index.state.model.router.codebook.centroids)
    np.testing.assert_array_equal(first, second)
    np.testing.assert_array_equal(sharded.rows([0, 7, 23_999]), exact.rows([0, 7, 23_999]))
    kth = exact.search(Q).distances[:, -1:] * 1.00001
    assert (sharded.search(Q).distances <= kth).mean() > 0.94
    assert sharded.tune(0.99).recall >= 0.99
    assert (sharded.search(Q).distances <= kth).mean() > 0.985


@pytest.mark.parametrize("source", ["memory", "dask"])
def test_shards_of_codes_share_centroids_and_keep_the_recall(shard, rng, tmp_path, source):
    X = truth.clustered_rows(rng, 50_300, 64)
    codes, Q = np.split(np.packbits(X.mean(axis=0) < X, axis=1), [50_000])
    sharded, exact = shard(bitkin.BinaryIndex(64, recall=0.95), 2), bitkin.BinaryIndex(64)
    hashes = codes.view(">u8").ravel().astype(np.uint64)
    sharded.add(da.from_array(hashes, 9000) if source == "dask" else codes)
    exact.add(codes)
    np.testing.assert_array_equal(
        *sharded._ask(lambda one: one.state.model.router.centroids.planes)
    )
    report = sharded.measure(Q)
    assert all(settings["exact_share"] < 0.2 for settings in report.settings["shards"])
    recall = (sharded.search(Q).distances <= exact.search(Q).distances[:, -1:]).mean()
    assert report.recall == pytest.approx(recall)
    assert recall > 0.94
    assert sharded.tune(0.99, queries=Q).recall >= 0.99
    for index in sharded, exact:
        index.remove(range(10))
    assert_same(sharded.search(Q, recall=1), exact.search(Q))
    assert_same(sharded.groups(1), exact.groups(1))
    sharded.save(tmp_path / "index")
    with ShardedIndex.load(tmp_path / "index", sharded.client) as loaded:
        assert_same(loaded.search(Q), sharded.search(Q))


def test_rows_sorted_by_class_leave_no_shard_with_empty_inverted_lists(shard, rng):
    X = truth.clustered_rows(rng, 12_200, 16)
    X[6100:] += 50
    Q, X = X[::61], np.delete(X, np.s_[::61], axis=0)
    sharded, exact = shard(bitkin.VectorIndex(), 2), bitkin.VectorIndex(recall=1)
    for index in sharded, exact:
        index.add(X)
    starts = sharded._ask(lambda index: index.state.data.segments[0].arranged["list_starts"])
    assert all((np.diff(own) > 0).mean() > 0.95 for own in starts)
    assert (sharded.search(Q).distances <= exact.search(Q).distances[:, -1:]).mean() > 0.94


def test_replicas_divide_a_batch_between_workers(shard, client, rng, monkeypatch):
    X = rng.standard_normal((101, 4))
    sharded, single = shard(bitkin.VectorIndex(), None, replicas=2), bitkin.VectorIndex()
    assert sharded.search(X).ids.shape == (101, 0)
    for index in sharded, single:
        index.add(X)
    for Q in X, X[:1], X[0], X[:0], X[:3].tolist():
        assert_same(sharded.search(Q), single.search(Q))
    X[99, 0] = np.nan
    with pytest.raises(ValueError, match="NaN in row 99"):
        sharded.search(X)
    monkeypatch.setattr(tasks, "search", lambda index, verb, Q, *_: (get_worker().address, len(Q)))
    [(first, n_first)], [(second, n_second)] = sharded._searched()._ask("search", X[:99], {"k": 1})
    assert first != second
    assert (n_first, n_second) == (49, 50)
    with pytest.raises(ValueError, match="replicas"):
        ShardedIndex(bitkin.VectorIndex(), client, replicas=0)


def test_shards_of_additive_codes_give_one_indexs_results(shard, rng):
    X = truth.clustered_rows(rng, 900, 20)
    hasher = bitkin.AdditiveHash(16, n_iter=5)
    sharded = shard(bitkin.HashIndex(hasher, store=None)).fit(X[:800], queries=X[800:])
    single = bitkin.HashIndex(sharded._empty.hasher, store=None)
    for index in sharded, single:
        index.add(X)
    assert_same(sharded.search(X[:20]), single.search(X[:20]))


def test_shards_that_rank_by_code_share_their_hasher(shard, rng):
    X = truth.clustered_rows(rng, 900, 20)
    sharded, single = (bitkin.HashIndex(bitkin.ITQ(16), rescore=False) for _ in range(2))
    sharded = shard(sharded)
    with pytest.raises(ValueError, match="call fit first"):
        sharded.add(X[:100])
    for index in sharded, single:
        index.add(X)
        index.fit(X[:500])
    assert_same(sharded.search(X[0]), single.search(X[0]))


def test_a_write_that_fails_on_one_shard_changes_none(shard, rng, tmp_path, monkeypatch):
    monkeypatch.setattr("bitkin.distributed.partitioning.MAX_MESSAGE_BYTES", 1000)
    X, sharded = rng.standard_normal((300, 4)), shard(bitkin.VectorIndex())
    sharded.add(X[:10])
    before = sharded.search(X, 400)
    X[290, 1] = np.nan
    (tmp_path / "x.csv").write_text("id,x,y,z,x2\n5,0.5,0.5,0.5,0.5\n")
    for write, error, message in (
        (lambda: sharded.add(X), ValueError, "NaN in row 290"),
        (lambda: sharded.add(da.from_array(X)), ValueError, "from row 279: X has NaN in row 11"),
        (lambda: sharded.add(X[:50, :3]), ValueError, "3 features"),
        (lambda: sharded.add(X[:50], np.arange(9, 59)), ValueError, "id 9 .* already"),
        (lambda: sharded.add_files(tmp_path / "x.csv", columns="1:"), ValueError, "id 5"),
        (lambda: sharded.add_files(tmp_path / "y.csv"), FileNotFoundError, "y.csv"),
        (lambda: sharded.remove([3, 99]), KeyError, "99"),
        (lambda: sharded.search(X[0], recal=1), TypeError, "recal"),
    ):
        with pytest.raises(error, match=message):
            write()
    assert_same(sharded.search(np.nan_to_num(X)[:290], 400), (part[:290] for part in before))
    assert sharded.add(X[:1]).tolist() == [10]


@pytest.mark.parametrize("replicas", [1, 2])
def test_a_worker_killed_mid_search_comes_back_with_every_write(
    shard, client, rng, tmp_path, monkeypatch, replicas
):
    kind = KINDS[0]
    X, sharded, single = kind.rows(rng, 1200), shard(kind.make(), 3, replicas), kind.make()
    np.save(tmp_path / "x.npy", X[300:600])
    sharded.add(X[:300])
    sharded.save(tmp_path / "saved")
    sharded.add_files(tmp_path / "x.npy")
    sharded.add(da.from_array(X[600:900], 100))
    single.add(X[:900])
    for index in sharded, single:
        index.remove(np.arange(0, 900, 7))
        index.upsert(X[900:], np.arange(750, 1050))
    victim, search = sharded._shards.primaries[0].worker, tasks.search

    def die_while_searching(*arguments):
        if get_worker().address == victim:
            os.kill(os.getpid(), signal.SIGKILL)
        return search(*arguments)

    monkeypatch.setattr(tasks, "search", die_while_searching)
    monkeypatch.setattr(search, "__qualname__", "by value")
    assert_same(sharded.search(X[:20], 1000), single.search(X[:20], 1000))
    assert victim not in client.nthreads()

    kill(client, sharded._shards.primaries[1].worker)
    for index in sharded, single:
        index.add(X[:100])
    assert_same(sharded.groups(20), single.groups(20))


def test_a_shard_whose_file_changed_is_an_error_until_it_is_back(shard, client, rng, tmp_path):
    X, sharded = rng.integers(0, 256, (100, 8), np.uint8), shard(bitkin.BinaryIndex(64))
    np.save(tmp_path / "x.npy", X)
    sharded.add_files(tmp_path / "x.npy")
    client.run(worker.drop, sharded._shards.owner)
    np.save(tmp_path / "x.npy", X[::-1])
    for _ in range(2):
        with pytest.raises(ShardLostError, match="has changed"):
            sharded.search(X)
    np.save(tmp_path / "x.npy", X)
    assert sharded.search(X, 1).ids.ravel().tolist() == list(range(100))


@pytest.mark.parametrize("failure", [ShardLostError, KeyboardInterrupt])
def test_a_failed_rebuild_is_tried_again(shard, client, rng, tmp_path, monkeypatch, failure):
    X, sharded = rng.integers(0, 256, (200, 8), np.uint8), shard(bitkin.BinaryIndex(64))
    np.save(tmp_path / "x.npy", X[:100])
    sharded.add_files(tmp_path / "x.npy")
    sharded.add(X[100:])
    kill(client, sharded._shards.primaries[0].worker)

    def interrupt(*arguments):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        np.save(tmp_path / "x.npy", X[100:])
        if failure is KeyboardInterrupt:
            patch.setattr(shards.Shards, "_advance", interrupt)
        for call in lambda: sharded.search(X), lambda: sharded.save(tmp_path / "saved"):
            with pytest.raises(failure):
                call()
    np.save(tmp_path / "x.npy", X[:100])
    sharded.save(tmp_path / "saved")
    with ShardedIndex.load(tmp_path / "saved", client) as loaded:
        np.testing.assert_array_equal(loaded.rows(np.arange(200)), X)


def test_a_replica_stands_in_for_a_file_that_is_gone(shard, client, rng, tmp_path):
    X, sharded = rng.integers(0, 256, (100, 8), np.uint8), shard(bitkin.BinaryIndex(64), 1, 2)
    np.save(tmp_path / "x.npy", X)
    sharded.add_files(tmp_path / "x.npy")
    (tmp_path / "x.npy").unlink()
    kill(client, sharded._shards.primaries[0].worker)
    assert sharded.search(X, 1).ids.ravel().tolist() == list(range(100))


def test_a_worker_that_is_slow_to_restart_gets_its_shard_back(shard, client, monkeypatch):
    sharded = shard(bitkin.BinaryIndex(64), 2)
    sharded.add(np.arange(100))
    monkeypatch.setattr(shards, "RESTART_SECONDS", 0)
    with dask.config.set({"distributed.deploy.lost-worker-timeout": "1ms"}):
        kill(client, sharded._shards.primaries[0].worker)
        assert sharded.ids.tolist() == list(range(100))
        client.wait_for_workers(2, timeout=60)
    assert sharded.ids.tolist() == list(range(100))
    assert {own.worker for own in sharded._shards.primaries} == set(client.nthreads())
    owner = sharded._shards.owner
    held = client.run(lambda: {key.number for key in worker._shards if key.owner == owner})
    assert sorted(map(len, held.values())) == [1, 1]


def owners_on_workers(client):
    held = client.run(lambda: [key.owner for key in worker._shards])
    return {owner for owners in held.values() for owner in owners}


@pytest.mark.parametrize("replicas", [1, 2])
def test_a_subset_is_rebuilt_as_it_was(shard, client, rng, tmp_path, replicas):
    X, sharded = (
        rng.integers(0, 256, (300, 8), np.uint8),
        shard(bitkin.BinaryIndex(64), 1, replicas),
    )
    np.save(tmp_path / "x.npy", X[:200])
    sharded.add_files(tmp_path / "x.npy")
    sharded.add(X[200:])
    expected, subset = sharded.search(X, allow=range(0, 300, 2)), sharded.subset(range(0, 300, 2))
    sharded.remove(range(100))
    sharded.save(tmp_path / "saved")
    if replicas > 1:  # only the other replica can supply it
        (tmp_path / "x.npy").unlink()
    kill(client, sharded._shards.primaries[0].worker)
    assert_same(subset.search(X), expected)
    assert (len(subset), len(sharded.ids)) == (150, 200)


def test_workers_free_a_subset_that_is_dropped_or_whose_index_closes(shard, client):
    sharded = shard(bitkin.BinaryIndex(64))
    sharded.add(np.arange(100))
    subsets = [sharded.subset([5, 6]), sharded.subset([7, 8])]
    owners = [subset._index.shards.owner for subset in subsets]
    for free in subsets.pop, sharded.close:
        assert owners[-1] in owners_on_workers(client)
        assert subsets[0].search(5, 1).ids.tolist() == [5]
        free()
        owner, deadline = owners.pop(), time.monotonic() + 20
        while owner in owners_on_workers(client):
            assert time.monotonic() < deadline
    with pytest.raises(RuntimeError, match="closed"):
        subsets[0].search(5)


def test_a_worker_that_lost_its_handler_is_given_another(shard, client):
    sharded = shard(bitkin.BinaryIndex(64))
    assert 5 not in sharded
    client.run(lambda dask_worker: bool(dask_worker.handlers.pop("bitkin_ask")))
    assert 5 not in sharded


def test_a_worker_can_retire_under_an_open_index(monkeypatch):
    monkeypatch.setattr(shards, "RESTART_SECONDS", 0)
    with ShardedIndex(bitkin.BinaryIndex(64), n_workers=2) as sharded:
        sharded.client.direct_to_workers = False  # as in most users' clients
        sharded.add(np.arange(100))
        before, leaving = sharded.search(np.arange(100)), sharded._shards.primaries[0].worker
        assert list(sharded.client.retire_workers([leaving])) == [leaving]
        assert_same(sharded.search(np.arange(100)), before)


def test_a_name_gives_its_ids_on_every_shard(shard):
    sharded = shard(bitkin.BinaryIndex(64))
    sharded.add(np.arange(90), names=[f"document {n % 9}" for n in range(90)])
    assert sharded.ids_of("document 4", all=True).tolist() == list(range(4, 90, 9))
    sharded.remove(sharded.ids_of("document 4", all=True))
    with pytest.raises(KeyError, match="document 4"):
        sharded.ids_of("document 4")


def rows_in_folder(folder, X):
    return truth.rows_in(b"".join(path.read_bytes() for path in folder.iterdir()), X)


@pytest.mark.parametrize("store", ["float32", None])
def test_no_file_keeps_a_row_that_any_shard_removed(shard, tmp_path, store):
    X, y = labelled_rows(600)
    sharded = shard(bitkin.HashIndex(bitkin.OnlineKernelHash(16, published=True), store=store))
    sharded.fit(X, y).add(X)
    sharded.remove(np.arange(100))
    sharded.upsert(X[100:150] + 0.1, np.arange(100, 150))
    sharded.save(tmp_path)
    assert rows_in_folder(tmp_path, X[:150]) == 0
    first, *others = sharded._ask(lambda index: index.hasher.transform(X))
    assert all(np.array_equal(first, codes) for codes in others)
    assert (y[sharded.search(X[:50]).ids] == y[:50, None]).mean() > 0.95


def test_an_old_folder_drops_the_rows_that_were_removed_before_it_was_saved(client, tmp_path):
    old = Path(__file__).parent / "format_1"
    X, y = np.load(old / "stream.npz").values()
    assert rows_in_folder(old / "sharded", X[:60]) == 60
    with ShardedIndex.load(old / "sharded", client) as sharded:
        np.testing.assert_array_equal(sharded.rows(sharded.ids), X[60:])
        sharded.upsert(X[-1:], [119])
        sharded.save(tmp_path)
        assert (y[sharded.search(X).ids] == y[:, None]).mean() > 0.9
    assert rows_in_folder(tmp_path, X[:60]) == 0


def test_a_folder_saved_again_keeps_its_files_permissions(shard, tmp_path):
    sharded = shard(bitkin.BinaryIndex(64))
    sharded.save(tmp_path)
    for path in tmp_path.iterdir():
        path.chmod(0o640 if path.name.startswith("shard-1") else 0o600)
    shard(bitkin.BinaryIndex(64), 4).save(tmp_path)
    modes = [stat.S_IMODE(path.stat().st_mode) for path in sorted(tmp_path.iterdir())]
    assert modes == [0o600, 0o600, 0o640, 0o600, 0o600]


def test_the_folder_holds_the_old_index_or_the_new(shard, client, tmp_path, monkeypatch):
    sharded = shard(bitkin.BinaryIndex(64))
    (tmp_path / "notes.txt").write_text("mine")
    for n_rows in (50, 100):
        sharded.add(np.arange(50))
        sharded.save(tmp_path)
        with ShardedIndex.load(tmp_path, client) as loaded:
            assert len(loaded) == n_rows
    assert len(list(tmp_path.iterdir())) == 5
    sharded.add(np.arange(50))
    with monkeypatch.context() as patch:
        patch.setattr("bitkin.file.archive.replacing", lambda path: open("/dev/full", "wb", 0))  # noqa: SIM115
        with pytest.raises(OSError, match="No space"):
            sharded.save(tmp_path)
    with ShardedIndex.load(tmp_path, client) as loaded:
        assert len(loaded) == 100
    assert len(list(tmp_path.iterdir())) == 5
    for path in tmp_path.glob("shard-1-*"):
        path.unlink()
    with pytest.raises(bitkin.CorruptIndexError, match="missing"):
        ShardedIndex.load(tmp_path, client)


def test_closing_frees_the_workers_and_leaves_the_users_client(shard, client):
    sharded = shard(bitkin.BinaryIndex(64))
    owner = sharded._shards.owner
    sharded.close()
    deadline = time.monotonic() + 30

    def holds():
        from bitkin.distributed.worker import _shards

        return any(key.owner == owner for key in _shards)

    while any(client.run(holds).values()):
        assert time.monotonic() < deadline
    with pytest.raises(RuntimeError, match="closed"):
        sharded.search(5)


@pytest.mark.parametrize("replicas", [1, 2])
def test_filters_for_each_query_cross_shards_and_replicas(shard, rng, replicas):
    X = truth.clustered_rows(rng, 300, 8)
    sharded, single = shard(bitkin.VectorIndex(), 2, replicas), bitkin.VectorIndex()
    for index in sharded, single:
        index.add(X)
    options = {"allow": [range(20), [5, 299], [], range(140, 300)], "deny": [3, 150]}
    for ours, theirs in zip(*(i.search(X[:4], **options) for i in (sharded, single)), strict=True):
        assert_same(ours, theirs)
    assert_same(*(i.range_search(X[:4], 9, **options) for i in (sharded, single)))
    assert_same(*(i.search(X[:4], deny=np.arange(2, 10).reshape(4, 2)) for i in (sharded, single)))
    with pytest.raises(ValueError, match="4 sets of ids, but there are 6 queries"):
        sharded.search(X[:6], **options)


@pytest.mark.parametrize("offset", [0, 1e8])
def test_shards_keep_the_recall_among_copies(shard, rng, offset):
    X, Q = np.split(truth.clustered_rows(rng, 8500, 48).astype(float) + offset, [8000])
    X = X.repeat(4, axis=0)
    sharded, exact = shard(bitkin.VectorIndex(), 2), truth.distances(Q, X, "l2")
    sharded.add(X)
    for k in 1, 10:
        report = sharded.measure(Q, k)
        assert report.recall == pytest.approx(
            truth.recall(exact, sharded.search(Q, k).ids), abs=2e-3
        )
        assert report.recall > 0.935
        assert [own["exact_share"] for own in report.settings["shards"]] == [0, 0]
    assert truth.recall(exact, sharded.search(Q, recall=0.99).ids) > 0.98
