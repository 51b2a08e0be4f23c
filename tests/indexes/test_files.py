"""Saving, loading, and what damage and failures do to a file."""

import errno
import json
import os
import zipfile

import numpy as np
import pytest
from kinds import KINDS, every_kind

import bitkin
import truth
from bitkin.file import archive


@pytest.fixture
def path(tmp_path):
    return tmp_path / "rows.bitkin"


@every_kind
def test_the_file_is_a_zip_of_aligned_arrays(kind, rng, path):
    kind.filled(kind.rows(rng, 400)).save(path)
    with zipfile.ZipFile(path) as members, np.load(path, allow_pickle=False) as arrays:
        assert members.testzip() is None
        assert json.loads(members.read("manifest.json"))["version"] == 3
        (name,) = (name for name in arrays if name.endswith("-ids"))
        assert arrays[name].tolist() == list(range(400))
    (segment,) = bitkin.load(path, mmap=True).state.data.segments
    for column in (segment.rows | segment.arranged).values():
        assert column.ctypes.data % 64 == 0
        assert not column.flags.writeable


@every_kind
def test_impossible_contents_with_valid_checksums_are_refused(kind, rng, path):
    index = kind.filled(kind.rows(rng, 300))
    columns = index.__getstate__()["table"]["segments"][0]
    changes = [
        (("kind",), "os.system"),
        (("table", "next_id"), 5),
        (("table", "layout", "n_bits"), 9999),
    ]
    for group in ("rows", "arranged"):
        for name, column in columns[group].items():
            wrong_size = np.arange(-999, 0) if name == "ids" else column[:-1]
            changes.append((("table", "segments", 0, group, name), wrong_size))
            if name in (
                "ids",
                "slot_rows",
                "entry_columns",
                "entry_starts",
                "table_rows",
                "table_directory",
                "cell_rows",
                "cell_starts",
            ):
                changes.append((("table", "segments", 0, group, name), np.full_like(column, 10**6)))
    for keys, value in changes:
        state = node = index.__getstate__()
        state["table"]["segments"] = [{group: dict(columns[group]) for group in columns}]
        for key in keys[:-1]:
            node = node[key]
        node[keys[-1]] = value
        archive.write(path, state)
        with pytest.raises(bitkin.CorruptIndexError):
            bitkin.load(path)


@every_kind
def test_a_mapped_index_can_change_and_be_saved_over_its_file(kind, rng, path):
    X = kind.rows(rng, 900)
    kind.filled(X[:600]).save(path)
    index = bitkin.load(path, mmap=True)
    index.add(X[600:700])
    index.save(path)
    index.add(X[700:])
    truth.assert_same(index.search(X[:5]), kind.filled(X).search(X[:5]))
    assert len(bitkin.load(path)) == 700


@every_kind
def test_removed_rows_leave_the_file_and_their_ids_are_not_reused(kind, rng, path):
    X, index = kind.rows(rng, 100), kind.make()
    index.add(X, names=[f"secret-{row}." for row in range(100)])
    index.remove([99])
    index.save(path)
    assert b"secret-98." in path.read_bytes()
    assert b"secret-99." not in path.read_bytes()
    assert bitkin.load(path).add(X[:1]).tolist() == [100]


@every_kind
def test_an_empty_index_saves(kind, rng, path):
    kind.make().save(path)
    assert bitkin.load(path).add(kind.rows(rng, 300)).tolist() == list(range(300))


@pytest.mark.parametrize("failure", [OSError(errno.ENOSPC, "disk full"), KeyboardInterrupt()])
def test_a_failed_save_leaves_the_old_file_and_nothing_else(rng, path, monkeypatch, failure):
    index = KINDS[0].filled(KINDS[0].rows(rng, 10))
    index.save(path)
    index.remove([0])

    def fail(descriptor):
        raise failure

    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(type(failure)):
        index.save(path)
    assert list(path.parent.iterdir()) == [path]
    assert len(bitkin.load(path)) == 10


def test_a_save_past_the_file_size_limit_leaves_the_old_file(run_python):
    script = """
        import bitkin, os, resource
        index = bitkin.BinaryIndex(64)
        index.add([1, 2, 3])
        index.save("index")
        index.add(list(range(50_000)))
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
        try:
            index.save("index")
        except OSError:
            print(len(bitkin.load("index")), os.listdir())
    """
    assert run_python(script) == "3 ['index']"


def test_saving_keeps_permissions_and_links(path):
    index, link = bitkin.BinaryIndex(8), path.with_name("link")
    index.save(path)
    path.chmod(0o600)
    link.symlink_to(path)
    index.add(["ff"])
    index.save(link)
    assert link.is_symlink()
    assert path.stat().st_mode & 0o777 == 0o600
    assert len(bitkin.load(path)) == 1


def test_other_paths_and_files_get_clear_errors(path, monkeypatch):
    index = bitkin.BinaryIndex(8)
    with pytest.raises(FileNotFoundError, match="missing/index"):
        index.save(path.parent / "missing" / "index")
    with pytest.raises(IsADirectoryError):
        index.save(path.parent)
    with pytest.raises(FileNotFoundError):
        bitkin.load(path)
    np.savez(path.with_suffix(".npz"), rows=np.eye(2))
    with pytest.raises(bitkin.CorruptIndexError, match="not a bitkin index"):
        bitkin.load(path.with_suffix(".npz"))
    index.save(path)
    with pytest.raises(ValueError, match="no argument 'mmmap'"):
        bitkin.load(path, mmmap=True)
    with monkeypatch.context() as patch:
        patch.setattr(archive, "FORMAT_VERSION", 99)
        index.save(path)
    with pytest.raises(ValueError, match=r"format version 99.*upgrade"):
        bitkin.load(path)


@pytest.mark.slow
def test_an_index_past_4_gib(rng, path):
    X = rng.integers(0, 256, (1 << 20, 1024), np.uint8)
    index = bitkin.BinaryIndex(8192)
    for _ in range(5):
        index.add(X)
    index.save(path)
    del index
    assert path.stat().st_size > 5 << 30
    for mmap in (True, False):
        ids = bitkin.load(path, mmap=mmap).search(X[-1], 5).ids
        assert ids.tolist() == [(n << 20) - 1 for n in range(1, 6)]


@pytest.mark.slow
def test_vectors_past_4_gib(rng, path):
    X, index = rng.standard_normal((1 << 18, 1024), np.float32), bitkin.VectorIndex()
    for shift in range(5):
        index.add(X + np.float32(shift))
    index.save(path)
    del index
    assert path.stat().st_size > 5 << 30
    for mmap in (True, False):
        assert bitkin.load(path, mmap=mmap).search(X[-1] + np.float32(4), 1).ids == [(5 << 18) - 1]
