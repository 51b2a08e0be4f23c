"""Indexes that are larger than the memory which the process may have."""

import os
import sys

import numpy as np
import pytest

import bitkin
import truth
from bitkin import _core
from bitkin._utils import memory

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="rows spill only on Linux")

CAPPED = """
    import bitkin, resource
    import numpy as np
    rng = np.random.default_rng(0)
    bitkin.VectorIndex().add(rng.random((3000, 8)))  # libraries and threads take their share now
    used = 1024 * int(open("/proc/self/status").read().split("VmData:")[1].split()[0])
    room, n_rows, dim = {room} << 20, {room} * 1024, 1024
    resource.setrlimit(resource.RLIMIT_DATA, (used + room, -1))
    X = np.lib.format.open_memmap("rows.npy", "w+", np.float32, (n_rows, dim))
    basis = rng.standard_normal((12, dim), np.float32)
    for first in range(0, n_rows, 1024):
        X[first : first + 1024] = rng.standard_normal((1024, 12), np.float32) @ basis
    index, probes = bitkin.VectorIndex("cosine"), np.arange(0, n_rows, 997)
    if {in_batches}:
        for first in range(0, n_rows, 4000):
            index.add(np.array(X[first : first + 4000]))
    else:
        index.add(X[::-1], np.arange(n_rows)[::-1])
    assert (index.search(X[probes], 1).ids[:, 0] == probes).all()
    for start in 0, 1:
        index.remove(np.arange(start, n_rows, 3))
        index.save("index")
        index = bitkin.load("index", mmap=True)
        assert ((index.search(X[probes], 1).ids[:, 0] == probes) == (probes % 3 > start)).all()
    print(index.measure(X[probes[:50]]).recall > 0.93)
"""


@pytest.mark.parametrize("in_batches", [False, True])
def test_four_times_the_room_is_built_searched_and_cut_by_a_third(run_python, tmp_path, in_batches):
    script = CAPPED.format(room=150, in_batches=in_batches)
    assert run_python(script, TMPDIR=str(tmp_path)) == "True"
    for name in "index", "rows.npy":
        (tmp_path / name).unlink()
    assert not os.listdir(tmp_path)


def in_files(index):
    return [memory.mapping_of(s.rows["vectors"]) is not None for s in index.state.data.segments]


def test_spilling_changes_no_result(rng, monkeypatch):
    X, results = truth.clustered_rows(rng, 30_000, 64), []
    for is_short in False, True:
        monkeypatch.setattr(memory, "is_short_of", lambda n_bytes: is_short)  # noqa: B023
        index = bitkin.VectorIndex("cosine")
        index.add(X[:15_000])
        index.remove(index.add(X[15_000:])[::2])
        assert in_files(index) == [is_short]
        assert memory.mapping_of(index.rows(index.ids)) is None
        results.append([index.search(X[:99]), index.search(X[:99], recall=1)])
    np.testing.assert_array_equal(*results)


def test_rows_from_a_file_stay_in_a_file_unless_there_is_no_room(rng, tmp_path, monkeypatch):
    np.save(tmp_path / "rows.npy", X := truth.clustered_rows(rng, 20_000, 64))
    index = bitkin.VectorIndex(recall=1)
    index.add(mapped := np.load(tmp_path / "rows.npy", "r+"))
    mapped[:] = 0
    index.remove(range(5000))
    assert in_files(index) == [True]
    monkeypatch.setenv("TMPDIR", str(tmp_path / "missing"))
    index.remove(range(5000, 10_000))
    assert in_files(index) == [False]
    np.testing.assert_array_equal(index.rows(index.ids), X[10_000:])


def test_a_cold_query_reads_only_its_rows(rng, tmp_path):
    def read_bytes():
        with open("/proc/self/io") as file:
            return int(file.read().split("read_bytes:")[1].split()[0])

    X = truth.clustered_rows(rng, 40_001, 256)
    (index := bitkin.VectorIndex()).add(X[1:])
    index.save(tmp_path / "index")
    expected, index = index.search(X[0]), bitkin.load(tmp_path / "index", mmap=True)
    with open(tmp_path / "index") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    before = read_bytes()
    np.testing.assert_array_equal(index.search(X[0]), expected)
    if not (n_read := read_bytes() - before):
        pytest.skip("this file system has no cache to drop")
    assert n_read < 500_000


@pytest.mark.parametrize(
    ("memberships", "files", "expected"),
    [
        ("0::/", {"memory.max": "max"}, None),
        ("0::/a/b", {"a/b/memory.max": "max", "a/memory.max": 4096}, 4096),
        ("4:memory:/docker/x", {"memory/memory.limit_in_bytes": 8192}, 8192),
    ],
)
def test_a_containers_memory_quota(tmp_path, memberships, files, expected):
    for name, text in (files | {"cgroup": memberships}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert _core.memory_quota(str(tmp_path / "cgroup"), str(tmp_path)) == expected
