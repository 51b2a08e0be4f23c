"""A save never undoes another writer's in silence."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

import bitkin
from bitkin.distributed import ShardedIndex


@pytest.fixture
def file(tmp_path):
    bitkin.BinaryIndex(64).save(tmp_path / "index")
    return tmp_path / "index"


def test_a_save_over_another_processs_changes_is_refused(file, run_python):
    (link := file.with_name("link")).symlink_to(file)
    index = bitkin.load(link, mmap=True)
    for code in 1, 2:
        index.add([code])
        index.save(file)
    run_python("import bitkin; i = bitkin.load('index'); i.add([3]); i.save('index')")
    with pytest.raises(FileExistsError, match=r"overwrite=True.*Collection"):
        index.save(file)
    index.save(file.with_name("other"))
    assert len(bitkin.load(file)) == 3
    index.save(file, overwrite=True)
    index.save(file)
    assert len(bitkin.load(file)) == 2


def test_a_file_that_is_the_same_or_gone_or_unreadable_holds_nothing_to_lose(file):
    index = bitkin.load(file)
    for change in lambda: bitkin.load(file).save(file), file.unlink, lambda: file.write_text("x"):
        change()
        index.add([1])
        index.save(file)
    assert len(bitkin.load(file)) == 3


def test_of_racing_saves_each_one_that_returns_is_kept(file):
    def attempt(number):
        with suppress(FileExistsError):
            (index := bitkin.load(file)).add([number], [number])
            index.save(file)
            return number

    with ThreadPoolExecutor(4) as pool:
        kept = [number for number in pool.map(attempt, range(100)) if number is not None]
    assert bitkin.load(file).ids.tolist() == kept


def test_a_sharded_folder_likewise(client, tmp_path):
    with ShardedIndex(bitkin.BinaryIndex(64), client) as index:
        index.save(tmp_path)
    with ShardedIndex.load(tmp_path, client) as one, ShardedIndex.load(tmp_path, client) as two:
        one.add([1])
        one.save(tmp_path)
        one.save(tmp_path)
        with pytest.raises(FileExistsError, match="overwrite=True"):
            two.save(tmp_path)
        two.save(tmp_path, overwrite=True)
