"""A few rounds of each fuzzer, and what they have found."""

import json
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest
from fuzzing import as_tree, check_read, fuzz_loader, fuzz_readers, places

import bitkin
from bitkin.file import archive

FORMAT_1 = Path(__file__).parents[1] / "format_1"


def test_the_loader(tmp_path):
    assert 400 < sum(fuzz_loader(seed, tmp_path) for seed in range(700)) < 700


@pytest.mark.filterwarnings("ignore:Reading `.npy`")
def test_the_readers(tmp_path):
    assert 1000 < sum(fuzz_readers(seed, tmp_path) for seed in range(2000)) < 2000


GONE = object()


@pytest.mark.parametrize(
    ("name", "place", "value"),
    [
        ("vector", "model.plan.ks", 7),
        ("vector", "model.router.learned.centres", lambda centres: centres * np.nan),
        ("vector", "model.plan.settings.0", [1]),
        ("vector", "model.plan.settings.0.tolerance", 0),
        ("vector", "model.plan.exact_from", None),
        ("vector", "model.until_refit", "x"),
        ("vector", "model.tuned_queries", 0.5),
        ("vector", "model.sparse", True),
        ("sparse", "model.sparse", None),
        ("lsh", "model.router.distances.1", 0.5),
        ("lsh", "table.segments.0.arranged.table_rows", GONE),
        ("buckets", "table.segments.0.arranged.table_codes", GONE),
        ("scan", "table.segments.0.rows.vectors", GONE),
        ("scan", "model.router.coder.hasher", GONE),
        ("scan", "model.router.coder.hasher.class", "os.system"),
        ("scan", "model.router.coder.hasher.class", "__import__"),
        ("scan", "model.router.coder.encoder.0.0", "eval"),
        ("scan", "model.router.lookup", "exec"),
        ("hamming", "table.segments.0.arranged.planes", GONE),
        ("hamming", "table.segments", lambda segments: segments * 2),
        ("hamming", "table.next_id", 2**64),
        ("hamming", "metadata", "[1]"),
    ],
)
def test_impossible_settings_are_refused_at_load(tmp_path, name, place, value):
    state = node = as_tree(bitkin.load(FORMAT_1 / f"{name}.bitkin").__getstate__())
    *keys, last = (int(key) if key.isdigit() else key for key in place.split("."))
    for key in keys:
        node = node[key]
    if value is GONE:
        del node[last]
    else:
        node[last] = value(node[last]) if callable(value) else value
    archive.write(tmp_path / "index", state)
    with pytest.raises(bitkin.CorruptIndexError):
        bitkin.load(tmp_path / "index")


def test_an_impossible_hasher_is_refused_when_it_is_rebuilt(tmp_path):
    state = as_tree(bitkin.load(FORMAT_1 / "scan.bitkin").__getstate__())
    node = next(node for node, key in places(state) if key == "parameters")
    node["parameters"]["no_such_argument"] = 1
    archive.write(tmp_path / "index", state)
    with pytest.raises(bitkin.CorruptIndexError, match="no_such_argument"):
        bitkin.load(tmp_path / "index").hasher  # noqa: B018


class Marker:
    """Unpickling one makes a file."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_loading_runs_no_code(tmp_path, monkeypatch):
    marker, path = tmp_path / "ran", tmp_path / "index"
    path.write_bytes(pickle.dumps(Marker(marker)))
    with pytest.raises(bitkin.CorruptIndexError):
        bitkin.load(path)

    def write_pickled(header, fields):
        np.lib.format.write_array(header, np.array([Marker(marker)]), allow_pickle=True)

    with monkeypatch.context() as patch:
        patch.setattr(np.lib.format, "write_array_header_1_0", write_pickled)
        bitkin.load(FORMAT_1 / "hamming.bitkin").save(path)
    with pytest.raises(bitkin.CorruptIndexError, match="impossible header"):
        bitkin.load(path)
    assert not marker.exists()


@pytest.mark.parametrize("field", ["header_offset", "file_size"])
@pytest.mark.parametrize("value", [0, 64, 2**31 - 1, 2**62])
def test_impossible_offsets_and_sizes_are_refused(tmp_path, field, value):
    (path := tmp_path / "index").write_bytes((FORMAT_1 / "scan.bitkin").read_bytes())
    with zipfile.ZipFile(path, "a") as members:
        name = list(json.loads(members.read("manifest.json"))["xxh3"])[-1]
        setattr(members.getinfo(name), field, value)
        members.comment = b""  # has the directory written again
    for mmap in (False, True):
        with pytest.raises(bitkin.CorruptIndexError):
            bitkin.load(path, mmap=mmap)


@pytest.mark.parametrize(
    ("name", "contents"),
    [
        ("x.txt", b"8f373714acfcf4d0" * 500 + b"\n" + b"ff\n" * 50_000),
        ("x.fps", b"#FPS1\n#num_bits=" + b"9" * 5000 + b"\nff\ta\n"),
        ("x.csv", b'"'),
        ("x.svm", b"#"),
    ],
    ids=range(4),
)
def test_awkward_files_are_refused(tmp_path, name, contents):
    assert check_read(name, contents, tmp_path)
