"""Looking rows up by name."""

import numpy as np
import pytest

import bitkin
from bitkin import _core
from bitkin.storage import names as by_name
from indexes.kinds import every_kind


@every_kind
def test_every_id_of_a_name_through_any_changes(kind, rng, tmp_path):
    index, expected = kind.make(), {}
    labels = np.array(["", "a", "a\0", "é", "\udc80", "long" * 99, None], object)
    for size in 300, 1, 40, 5, 100:
        ids, names = rng.choice(400, size, replace=False) - 9, rng.choice(labels, size).tolist()
        index.upsert(kind.rows(rng, size), ids, names=names)
        index.remove(gone := index.ids[::29])
        expected |= zip(ids.tolist(), names, strict=True)
        expected = {id: name for id, name in expected.items() if id not in gone}
        wanted = [*labels[:-1], "a"]
        every = [sorted(id for id in expected if expected[id] == name) for name in wanted]
        assert [ids.tolist() for ids in index.ids_of(wanted, all=True)] == every
        assert index.ids_of(wanted).tolist() == [ids[0] for ids in every]
    index.save(tmp_path / "index")
    index = bitkin.load(tmp_path / "index", mmap=True)
    assert index.ids_of("a", all=True).tolist() == every[-1]
    index.remove(index.ids_of("a", all=True))
    for name in "a", [None]:
        with pytest.raises(KeyError, match="no row is named"):
            index.ids_of(name, all=True)


def test_a_look_up_reads_only_its_own_rows(monkeypatch):
    index = bitkin.BinaryIndex(64)
    index.add(np.arange(50_000), names=list(map(str, range(50_000))))
    assert index.ids_of("7") == 7
    sizes, hash_names, read_names = [], _core.hash_names, by_name.read_names
    monkeypatch.setattr(_core, "hash_names", lambda *a: sizes.append(len(a[1])) or hash_names(*a))
    monkeypatch.setattr(by_name, "read_names", lambda *a: sizes.append(len(a[1])) or read_names(*a))
    assert index.ids_of("49999") == 49_999
    assert max(sizes) <= 2


def test_names_whose_hashes_collide_are_told_apart(monkeypatch):
    monkeypatch.setattr(_core, "hash_names", lambda _, starts: np.zeros(len(starts) - 1, "u4"))
    index = bitkin.BinaryIndex(64)
    index.add([1, 2, 3], names=["a", "b", "a"])
    assert [ids.tolist() for ids in index.ids_of(["b", "a"], all=True)] == [[1], [0, 2]]
