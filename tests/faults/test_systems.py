"""File systems, containers and limits that differ from a developer's laptop."""

import errno
import fcntl
import mmap
import os
import stat
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import bitkin
from bitkin import _core
from bitkin._utils.memory import MappedFile
from bitkin.file.atomic import locked


@pytest.fixture
def index():
    (index := bitkin.BinaryIndex(64)).add(np.arange(300_000))
    return index


def refuse(number):
    def call(*arguments):
        raise OSError(number, os.strerror(number))

    return call


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
def test_save_keeps_the_owner_and_group_or_else_narrows_the_mode(index, tmp_path, monkeypatch):
    index.save(path := tmp_path / "index")
    os.chown(path, 1234, 5678)
    path.chmod(0o664)
    index.save(path)
    assert (path.stat().st_uid, path.stat().st_gid, path.stat().st_mode & 0o777) == (
        1234,
        5678,
        0o664,
    )
    monkeypatch.setattr(os, "fchown", refuse(errno.EPERM))
    index.save(path)
    assert stat.S_IMODE(path.stat().st_mode) == 0o644


@pytest.mark.parametrize("name", ["", "file"])
def test_locks_exclude_where_they_need_a_file_open_for_writing(tmp_path, monkeypatch, name):
    def as_on_nfs(descriptor, operation, flock=fcntl.flock):
        assert fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE != os.O_RDONLY
        flock(descriptor, operation)

    def count(_):
        with locked(tmp_path / name):
            before = int(file.read_text())
            time.sleep(0.001)
            file.write_text(str(before + 1))

    monkeypatch.setattr(fcntl, "flock", as_on_nfs)
    (file := tmp_path / "file").write_text("0")
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(count, range(60)))
    assert (file.read_text(), list(tmp_path.iterdir())) == ("60", [file])


def test_refused_advice_and_folder_syncs_fail_nothing(tmp_path, monkeypatch):
    def files_only(descriptor, fsync=os.fsync):
        (refuse(errno.EINVAL) if stat.S_ISDIR(os.fstat(descriptor).st_mode) else fsync)(descriptor)

    class LockedPages(mmap.mmap):
        madvise = refuse(errno.EINVAL)

    monkeypatch.setattr(os, "fsync", files_only)
    monkeypatch.setattr(os, "posix_fadvise", refuse(errno.ENOSYS), raising=False)
    monkeypatch.setattr(mmap, "mmap", LockedPages)
    monkeypatch.setattr(MappedFile, "madvise", LockedPages.madvise)
    (index := bitkin.VectorIndex()).add([[0.5, 1.5]])
    index.save(tmp_path / "index")
    assert len(bitkin.load(tmp_path / "index", mmap=True)) == len(index)


def test_macos_syncs_in_full_where_it_can(index, tmp_path, monkeypatch):
    calls = []
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(os, "fsync", lambda descriptor: calls.append("fsync"))
    for control in lambda descriptor, command: calls.append(command), refuse(errno.ENOTSUP):
        monkeypatch.setattr(fcntl, "fcntl", control)
        index.save(tmp_path / "index")
    assert calls == [51, 51, "fsync", "fsync"]
    monkeypatch.setattr(fcntl, "fcntl", refuse(errno.EIO))
    with pytest.raises(OSError, match="Input/output"):
        index.save(tmp_path / "index")


@pytest.mark.parametrize(
    ("memberships", "files", "expected"),
    [
        ("0::/", {"cpu.max": "150000 100000"}, 2),
        ("0::/", {"cpu.max": "max 100000"}, None),
        ("0::/a/b", {"a/b/cpu.max": "800000 100000", "a/cpu.max": "300000 100000"}, 3),
        ("0::/a/b", {"c/cpu.max": "1000 100000"}, None),
        ("4:cpu,cpuacct:/docker/x", {"cpu/cpu.cfs_quota_us": 5, "cpu/cpu.cfs_period_us": 10}, 1),
        ("1:cpu:/\n0::/", {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 10}, None),
        ("3:cpuset:/", {"cpu/cpu.cfs_quota_us": 5, "cpu/cpu.cfs_period_us": 10}, None),
    ],
)
def test_a_containers_cpu_quota(tmp_path, memberships, files, expected):
    for name, text in (files | {"cgroup": memberships}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert _core.cpu_quota(str(tmp_path / "cgroup"), str(tmp_path)) == expected


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("index", ["VectorIndex()", "LSHIndex()", "HashIndex(bitkin.KLSH(32))"])
def test_the_first_learning_add_near_an_address_space_limit(run_python, index):
    script = f"""
        import bitkin, os, resource
        import numpy as np
        X, index = np.random.default_rng(0).standard_normal((5000, 64), "f4"), bitkin.{index}
        used = int(open("/proc/self/statm").read().split()[0]) * os.sysconf("SC_PAGESIZE")
        room = 8 << 20
        while not len(index):
            resource.setrlimit(resource.RLIMIT_AS, (used + room, -1))
            try:
                index.add(X)
            except MemoryError:
                room += room // 16
        print(room > 8 << 20, index.is_trained, len(index))
    """
    assert run_python(script) == "True True 5000"
