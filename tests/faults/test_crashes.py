"""Kills, a full disk and damage never leave a wrong index at a path."""

import errno
import io
import os
import subprocess
import sys

import numpy as np
import pytest

import bitkin
import truth
from bitkin.file import atomic
from indexes.kinds import KINDS, every_kind


def test_200_kills_during_saves(run_python):
    script = """
        import bitkin, glob, os, random, signal, time
        import numpy as np
        rng, indexes = np.random.default_rng(0), []
        for n_rows in (20_000, 30_000):
            indexes.append(bitkin.BinaryIndex(256))
            indexes[-1].add(rng.integers(0, 256, (n_rows, 32), np.uint8))
        whole = []
        for index in indexes:
            start = time.perf_counter()
            index.save("index")
            seconds = time.perf_counter() - start
            whole.append(open("index", "rb").read())
        random.seed(0)
        seen, n_interrupted = set(), 0
        for _ in range(200):
            waiting, ready = os.pipe()
            if (child := os.fork()) == 0:
                os.close(ready)
                while True:
                    for index in random.sample(indexes, 2):
                        index.save("index")
            os.close(ready), os.read(waiting, 1), os.close(waiting)
            time.sleep(random.uniform(0, 4 * seconds))
            os.kill(child, signal.SIGKILL), os.waitpid(child, 0)
            seen.add(whole.index(open("index", "rb").read()))
            assert len(bitkin.load("index")) in (20_000, 30_000)
            for left in glob.glob(".index.*.tmp"):
                n_interrupted += 1
                os.unlink(left)
        print(sorted(seen), n_interrupted > 40)
    """
    assert run_python(script) == "[0, 1] True"


@every_kind
def test_the_disk_filling_at_any_point_of_a_save(kind, rng, tmp_path, monkeypatch):
    X, path = kind.rows(rng, 600), tmp_path / "index"
    kind.filled(X[:300]).save(path)
    old, index = path.read_bytes(), kind.filled(X)
    index.save(tmp_path / "new")
    size = (tmp_path / "new").stat().st_size
    (tmp_path / "new").unlink()

    class SmallDisk(io.FileIO):
        def write(self, data):
            if self.tell() >= room:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            return super().write(memoryview(data)[: room - self.tell()])

    opener = lambda descriptor, _: io.BufferedRandom(SmallDisk(descriptor, "r+"))  # noqa: E731
    monkeypatch.setattr(atomic, "open", opener, raising=False)
    for room in [0, size - 1, *rng.integers(size, size=20)]:  # noqa: B007
        with pytest.raises(OSError, match="No space"):
            index.save(path)
        assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], old)


def test_a_real_full_disk(tmp_path):
    """On a small file system that only this test's own process can see."""
    script = """if True:
        import bitkin, os
        index = bitkin.BinaryIndex(64)
        index.add([1, 2, 3])
        index.save("index")
        index.add(list(range(100_000)))
        try:
            index.save("index")
        except OSError as error:
            print(error.errno, len(bitkin.load("index")), os.listdir())"""
    mount = f"mount -t tmpfs -o size=256k none {tmp_path} && cd {tmp_path} && echo mounted"
    line = f'unshare -rm sh -c \'{mount} && "$0" -c "$1"\' "$0" "$1"'
    done = subprocess.run(
        ["sh", "-c", line, sys.executable, script], capture_output=True, text=True
    )
    if not done.stdout.startswith("mounted"):
        pytest.skip("this system does not let a user mount a private file system")
    assert done.stdout == f"mounted\n{errno.ENOSPC} 3 ['index']\n", done.stderr


@every_kind
def test_2000_damaged_files_are_refused_or_harmless(kind, rng, tmp_path):
    X, path = kind.rows(rng, 300), tmp_path / "index"
    index = kind.filled(X)
    index.save(path)
    whole, expected = path.read_bytes(), index.search(X[:4], 300)
    n_trials, n_refused = 2000 // len(KINDS), 0
    for trial in range(n_trials):
        damaged = bytearray(whole)
        at = rng.integers(len(whole)) if trial % 2 else len(whole) - 1 - rng.integers(1500)
        if trial % 5:
            damaged[at] ^= 1 << rng.integers(8)
        else:
            del damaged[at if trial else 0 :]
        path.unlink()
        path.write_bytes(damaged)
        for mmap in (False, True):
            try:
                loaded = bitkin.load(path, mmap=mmap)
            except bitkin.CorruptIndexError:
                n_refused += 1
            else:
                truth.assert_same(loaded.search(X[:4], 300), expected)
                assert np.array_equal(loaded.ids, index.ids)
    assert n_refused > n_trials
