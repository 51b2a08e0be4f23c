"""Each format against the library that writes it, and against real files of other programs."""

import bz2
import gzip
import io
import lzma
import os
import pickle
import threading
import zipfile

import faiss
import h5py
import ml_dtypes
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet
from scipy import sparse
from sklearn.datasets import dump_svmlight_file, load_svmlight_file

import bitkin
from file_examples import WRITERS, example_rows, save_arrays

COUNTLESS = ("x.svm", "x.csv", "glove.txt", "hex.txt", "x.fps")  # these cannot show every cut


def dense(data):
    return data.toarray() if sparse.issparse(data) else data


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("zipped", [False, True])
def test_every_format_gives_back_its_rows(tmp_path, name, zipped):
    path, X = tmp_path / name, example_rows()
    WRITERS[name](path, X)
    if zipped:
        (path := tmp_path / f"{name}.gz").write_bytes(gzip.compress((tmp_path / name).read_bytes()))
    rows = bitkin.read(path)
    np.testing.assert_array_equal(dense(rows.data), X)
    assert rows.names in (None, [f"row{n}" for n in range(len(X))])
    if zipped:
        path.write_bytes(path.read_bytes()[:-9])
        with pytest.raises(ValueError, match="cut short"):
            bitkin.read(path)


@pytest.mark.parametrize("name", WRITERS)
def test_a_file_cut_short_is_an_error(tmp_path, name):
    WRITERS[name](path := tmp_path / name, example_rows())
    whole = path.read_bytes()
    for end in (len(whole) - 3, len(whole) // 2 + 1, 13):
        path.write_bytes(whole[:end])
        in_last_value = end == len(whole) - 3 and name != "hex.txt"
        if name in COUNTLESS and (in_last_value or end != len(whole) - 3):
            continue
        if name == "words.txt" and in_last_value:
            continue
        with pytest.raises(ValueError, match=name):
            bitkin.read(path)


@pytest.mark.parametrize(
    "name", ["x.npy", "x.fvecs", "x.bvecs", "x.fbin", "x.hdf5", "x.safetensors"]
)
def test_binary_arrays_are_mapped(tmp_path, name):
    WRITERS[name](tmp_path / name, example_rows())
    assert isinstance(bitkin.read(tmp_path / name).data, np.memmap)


def test_a_pipe(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_text, args=["ff00\n0f0f\n"]).start()
    assert bitkin.read(pipe).data.tolist() == [[255, 0], [15, 15]]


def test_ragged_and_joined_arrays_are_errors(tmp_path):
    (tmp_path / "x.ivecs").write_bytes(np.int32([1, 7, 3, 7, 7, 7]).tobytes())
    with pytest.raises(ValueError, match="row 1 has 3 values"):
        bitkin.read(tmp_path / "x.ivecs")
    with open(tmp_path / "x.npy", "wb") as file:
        np.save(file, np.ones((2, 2)))
        np.save(file, np.ones((2, 2)))
    with pytest.raises(ValueError, match="more than that one array"):
        bitkin.read(tmp_path / "x.npy")


def test_pickles_are_never_loaded(tmp_path):
    np.save(tmp_path / "x.npy", np.array([{}], object))
    np.savez(tmp_path / "x.npz", np.array([{}], object))
    for name in ("x.npy", "x.npz"):
        with pytest.raises(ValueError, match="pickle"):
            bitkin.read(tmp_path / name)


def test_named_arrays(tmp_path):
    X, Q = np.ones((2, 3)), np.zeros((2, 3))
    np.savez(tmp_path / "x.npz", base=X, queries=Q, names=["a", "b"], labels=[4, 5], ids=[7, 9])
    with h5py.File(tmp_path / "x.h5", "w") as file:
        file.create_dataset("train", data=X, compression="gzip")
        file["queries"], file["names"], file["labels"], file["ids"] = Q, ["a", "b"], [4, 5], [7, 9]
        file.attrs["distance"] = "angular"
    for name in ("x.npz", "x.h5"):
        rows, queries = (bitkin.read(tmp_path / name, key=key) for key in (None, "queries"))
        assert (rows.data.sum(), rows.names, *rows.labels, *rows.ids) == (6, ["a", "b"], 4, 5, 7, 9)
        assert (queries.data.sum(), queries.names) == (0, None)
    assert rows.metric == "cosine"
    np.savez(tmp_path / "x.npz", X, Q)
    with pytest.raises(ValueError, match="arr_0, arr_1; choose one with key="):
        bitkin.read(tmp_path / "x.npz")


def test_parquet_columns_take_their_roles(tmp_path, rng):
    X, path = rng.standard_normal((50, 4)).astype(np.float32), tmp_path / "x.parquet"
    frame = pd.DataFrame(X).add_prefix("x").assign(id=np.arange(50) * 3, word=list("ab") * 25)
    frame.astype({"word": "category"}).to_parquet(path)
    rows = bitkin.read(path)
    np.testing.assert_array_equal(rows.data, X)
    assert (rows.ids[2], rows.names[:2]) == (6, ["a", "b"])
    frame.rename(columns={"id": "sku"}).to_parquet(path)
    np.testing.assert_array_equal(bitkin.read(path).data, X)

    codes = rng.integers(0, 256, (50, 8), np.uint8)
    packed = [code.tobytes() for code in codes]
    for column in packed, [code.hex() for code in packed], codes.view(">i8").ravel().tolist():
        parquet.write_table(pa.table({"phash": column, "size": range(50)}), path)
        np.testing.assert_array_equal(bitkin.read(path).data, codes)
    for bad in None, [1.0], [1.0, None, 2, 3]:
        parquet.write_table(pa.table({"vector": [*X.tolist(), bad]}), path)
        with pytest.raises(ValueError, match="row 50, column 'vector' "):
            bitkin.read(path)


@pytest.mark.parametrize("suffix", ["npz", "h5", "mat", "safetensors"])
def test_options_name_arrays(tmp_path, suffix):
    X, path = example_rows(3), tmp_path / f"x.{suffix}"
    arrays = {"fea": X, "gnd": np.array([4, 5, 4]), "chunks": np.array([7, 8, 9])}
    texts = ["7", "8", "9"]
    if suffix != "safetensors":
        arrays["chunks"] = texts = ["red kettle", "gate", "old violin"]
    save_arrays(path, **arrays)
    rows = bitkin.read(path, names="chunks", labels="gnd")
    np.testing.assert_array_equal(rows.data, X)
    assert (rows.names, rows.labels.tolist()) == (texts, [4, 5, 4])
    np.testing.assert_array_equal(bitkin.read(path).data, X)
    with pytest.raises(ValueError, match="no array 'text'"):
        bitkin.read(path, names="text")


def test_an_unused_array_cannot_fail_a_read(tmp_path):
    np.savez(tmp_path / "x.npz", emb=np.ones((2, 3)), meta=np.array([{}, {}]), names=[{}, {}])
    assert bitkin.read(tmp_path / "x.npz", names=False).data.shape == (2, 3)


@pytest.mark.parametrize("shape", [(6, 1, 8), (6, 8, 1, 1), (6, 2, 4)])
def test_axes_of_length_one_are_dropped(tmp_path, shape):
    np.save(tmp_path / "x.npy", example_rows(6).reshape(shape))
    expected = example_rows(6).reshape((6, 8) if 1 in shape else shape)
    np.testing.assert_array_equal(bitkin.read(tmp_path / "x.npy").data, expected)


def test_bfloat16_tensors(tmp_path):
    save_arrays(tmp_path / "x.safetensors", w=example_rows().astype(ml_dtypes.bfloat16))
    np.testing.assert_array_equal(
        bitkin.read(tmp_path / "x.safetensors").data, example_rows(), strict=True
    )


def test_matlab_sparse_cell_and_hdf5_files(tmp_path):
    X, path = example_rows(2), tmp_path / "x.mat"
    save_arrays(
        path,
        X=sparse.csc_matrix(np.float64(X)),
        names=np.array(["a", "b c"], object),
        meta={"a": 1},
    )
    rows = bitkin.read(path)
    assert (rows.data.toarray().tolist(), rows.names) == (X.tolist(), ["a", "b c"])
    with h5py.File(path, "w", userblock_size=512) as file:
        file["X"] = X.T
        file["X"].attrs["MATLAB_class"] = np.bytes_("single")
    with open(path, "r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\x02IM")
    np.testing.assert_array_equal(bitkin.read(path).data, X)


@pytest.mark.parametrize(
    ("distance", "metric"),
    [("ip", "ip"), ("normalized", "cosine"), ("cosine", "cosine"), (np.bytes_("euclidean"), "l2")],
)
def test_benchmark_files_give_their_metric(tmp_path, distance, metric):
    with h5py.File(path := tmp_path / "x.hdf5", "w") as file:
        file["train"], file["neighbors"], file.attrs["distance"] = np.eye(3), [[1, 2]], distance
    assert (bitkin.read(path).metric, bitkin.read(path, key="neighbors").metric) == (metric, None)


def test_benchmark_files_give_their_layout(tmp_path, rng):
    with h5py.File(path := tmp_path / "x.hdf5", "w") as file:
        file.attrs.update(type="sparse", distance="jaccard", dimension=50, point_type="bit")
        file["train"], file["size_train"] = [1, 5, 9, 1, 40], [3, 0, 2]
        file["test"], file["size_test"] = [5], [1]
    rows, queries = bitkin.read(path), bitkin.read(path, key="test")
    assert np.argwhere(rows.data.toarray()).tolist() == [[0, 1], [0, 5], [0, 9], [2, 1], [2, 40]]
    assert (rows.metric, rows.data.shape, queries.data.shape) == ("tanimoto", (3, 50), (1, 50))
    codes = rng.integers(0, 256, (5, 24), np.uint8)
    for stored in codes, np.uint64(codes.view(">u8")), np.uint64(codes.view(">u8")).ravel():
        with h5py.File(path, "w") as file:
            file.attrs.update(distance="hamming", dimension=192, point_type="binary")
            file["train"] = stored
        rows = bitkin.read(path)
        assert (rows.data.tolist(), rows.n_bits) == (codes.tolist(), 192)


def test_n_bits_makes_codes_of_an_array_or_is_an_error(tmp_path, rng):
    bits, path = rng.random((2, 192)) < 0.5, tmp_path / "x.npy"
    codes = np.packbits(bits, axis=1)
    for stored in codes, np.uint64(codes.view(">u8")).ravel(), bits, bits * 1, bits * 1.0:
        np.save(path, stored)
        np.testing.assert_array_equal(bitkin.read(path, n_bits=192).data, codes)
        with pytest.raises(ValueError, match="256"):
            bitkin.read(path, n_bits=256)


@pytest.mark.parametrize("name", ["gt.ibin", "groundtruth.public.10K.bin", "msturing-gt-1M"])
def test_big_ann_ground_truth(tmp_path, name):
    ids, distances = np.int32([[4, 1, 7], [0, 2, 9]]), np.float32([[0.5, 1, 2], [0, 3, 4]])
    (tmp_path / name).write_bytes(b"".join(map(bytes, [np.uint32([2, 3]), ids, distances])))
    rows = bitkin.read(tmp_path / name)
    assert (rows.data.tolist(), rows.distances.tolist()) == (ids.tolist(), distances.tolist())


def test_fbin_implies_no_metric(tmp_path):
    WRITERS["x.fbin"](path := tmp_path / "base.fbin.crop_nb_640", example_rows(640))
    assert (bitkin.read(path).metric, len(bitkin.read(path))) == (None, 640)


def zipped(member):
    with zipfile.ZipFile(out := io.BytesIO(), "w") as archive:
        archive.writestr(member, "1,2")
    return out.getvalue()


@pytest.mark.parametrize("name", ["x", "x.bin", "x.csv"])
@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (pickle.dumps([[0.5, 1.5]]), "a Python pickle"),
        (zipped("model/data.pkl"), "a PyTorch file"),
        (zipped("[Content_Types].xml"), "an Excel"),
        (zipped("rows.csv"), "a ZIP archive"),
        (bz2.compress(b"1,2"), "compressed with bzip2"),
        (lzma.compress(b"1,2"), "compressed with xz"),
        (pa.compress(b"1,2", "zstd", asbytes=True), "compressed with Zstandard"),
        (b"SQLite format 3\0\x10\0", "an SQLite database"),
        (b"\x89PNG\r\n", "an image"),
        (b"<!DOCTYPE html>\n<p>404", "an HTML"),
        (b"version https://git-lfs.github.com/spec/v1\nsize 12\n", "a Git LFS pointer"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_formats_are_named(tmp_path, name, contents, message):
    (tmp_path / name).write_bytes(contents)
    with pytest.raises(ValueError, match=f"it is {message}"):
        bitkin.read(tmp_path / name)


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize(
    "option",
    [
        {"key": "z"},
        {"names": "z"},
        {"labels": "z"},
        {"columns": "z"},
        {"n_bits": 24},
        {"encoding": "z"},
    ],
)
def test_no_option_is_ignored(tmp_path, name, option):
    WRITERS[name](tmp_path / name, example_rows(5))
    with pytest.raises(ValueError, match=name):
        bitkin.read(tmp_path / name, **option)
    assert bitkin.read(tmp_path / name, names=False).names is None


@pytest.mark.parametrize("zero_based", [False, True])
@pytest.mark.parametrize("multilabel", [False, True])
def test_svmlight_equals_scikit_learn(tmp_path, rng, zero_based, multilabel):
    X = sparse.random(80, 30, 0.1, "csr", random_state=1)
    y = rng.random((80, 4)) < 0.5 if multilabel else rng.integers(-1, 3, 80)
    if multilabel:
        y[np.diff(X.indptr) == 0, 0] = True
    options = {"zero_based": zero_based, "multilabel": multilabel, "comment": "made, at 1:30"}
    dump_svmlight_file(X, y, text := io.BytesIO(), **options)
    for ending in b"\n", b" # 5:1\r\n\r\n":
        (tmp_path / "x.txt").write_bytes(text.getvalue().replace(b"\n", ending))
        rows = bitkin.read(tmp_path / "x.txt")
        truth = load_svmlight_file(io.BytesIO(text.getvalue()), multilabel=multilabel)[0]
        np.testing.assert_array_equal(rows.data.toarray(), truth.toarray())
        np.testing.assert_array_equal(rows.labels, y)


@pytest.mark.parametrize(
    "line", ["1 3", "1 3:", "1 :2", "1 3:0,5", "1 -1:2", "1 3:1 3:2", "cat 3:1", "1 3:1 2:1"]
)
def test_a_bad_svmlight_line_is_named(tmp_path, line):
    (tmp_path / "x.svm").write_text(f"1 qid:4 2:1\n{line}\n0 1:1\n")
    with pytest.raises(ValueError, match="line 2 "):
        bitkin.read(tmp_path / "x.svm")


def test_svmlight_is_told_by_its_contents(tmp_path):
    X = example_rows(50)
    dump_svmlight_file(X, np.arange(50) % 2, str(tmp_path / "train"), zero_based=False)
    np.testing.assert_array_equal(bitkin.read(tmp_path / "train").data.toarray(), X)
    (tmp_path / "train").write_text("1 1:1\n0 2:nan\n")
    with pytest.raises(ValueError, match="row 1 has a value that is not finite"):
        bitkin.read(tmp_path / "train")


def test_binary_words_in_another_encoding(tmp_path):
    (tmp_path / "x.bin").write_bytes(b"1 2\n\xe9t\xe9 " + np.float32([-0.5, 1]).tobytes())
    rows = bitkin.read(tmp_path / "x.bin", encoding="latin-1")
    assert (rows.names, rows.data.tolist()) == (["été"], [[-0.5, 1]])


def test_fps_bits_keep_their_numbers(tmp_path):
    (tmp_path / "x.fps").write_text("#FPS1\n#num_bits=12\n0108\tone two\n2000\t12\n")
    rows = bitkin.read(tmp_path / "x.fps")
    assert np.argwhere(np.unpackbits(rows.data, axis=1)).tolist() == [[0, 0], [0, 11], [1, 5]]
    assert (rows.names, rows.n_bits, rows.metric) == (["one two", "12"], 12, "tanimoto")
    for bits, message in (11, "beyond #num_bits"), (20, "have 2 bytes"):
        (tmp_path / "x.fps").write_text(f"#FPS1\n#num_bits={bits}\n0108\ta\n")
        with pytest.raises(ValueError, match=message):
            bitkin.read(tmp_path / "x.fps")


@pytest.mark.parametrize("ids", [None, np.arange(300)[::-1] * 2**40])
def test_faiss_and_back(tmp_path, rng, ids):
    codes, index = rng.integers(0, 256, (300, 9), np.uint8), bitkin.BinaryIndex(72)
    index.add(codes, ids)
    faiss.write_index_binary(theirs := bitkin.to_faiss(index), str(tmp_path / "x.index"))
    distances, found = theirs.search(codes, 3)
    for ours in index, bitkin.from_faiss(theirs), bitkin.from_faiss(tmp_path / "x.index"):
        np.testing.assert_array_equal(ours.search(codes, 3).distances, distances)
        np.testing.assert_array_equal(ours.search(codes, 1).ids, found[:, :1])


def test_other_faiss_indexes(rng):
    flat = faiss.IndexFlatIP(4)
    flat.add(X := rng.standard_normal((9, 4), np.float32))
    np.testing.assert_array_equal(bitkin.from_faiss(flat).search(X, 9).ids, flat.search(X, 9)[1])
    assert len(bitkin.from_faiss(faiss.IndexBinaryFlat(8))) == 0
    flat = faiss.IndexFlatL2(48)
    flat.add(X := rng.standard_normal((20_000, 48), np.float32))
    index = bitkin.from_faiss(flat)
    assert index.recall == 1
    np.testing.assert_allclose(
        index.search(X[:50]).distances ** 2, flat.search(X[:50], 10)[0], atol=1e-3
    )
    with pytest.raises(ValueError, match="IndexBinaryHNSW is not a flat"):
        bitkin.from_faiss(faiss.IndexBinaryHNSW(64))
    with pytest.raises(ValueError, match="Hamming"):
        bitkin.to_faiss(bitkin.BinaryIndex(8, "tanimoto"))


@pytest.mark.parametrize(
    ("name", "shape", "dtype", "first", "first_name"),
    [
        ("siftsmall_query.fvecs", (100, 128), "f4", [1, 3, 11, 110], None),
        ("siftsmall_groundtruth.ivecs", (100, 100), "i4", [2176, 3752, 882], None),
        ("bigann_query.bvecs", (10_000, 128), "u1", [3, 9, 17, 78], None),
        ("siftsmall_learn_256pts.fbin", (256, 128), "f4", [97, 18, 9], None),
        ("opensearch_data.hdf5", (600, 16), "f4", [0.7363754, 0.11239799], None),
        ("test_glove.txt", (76, 50), "f4", [0.418, 0.24968], "the"),
        ("word2vec_pre_kv_c", (1750, 10), "f4", [-0.561106, -1.975698], "the"),
        ("euclidean_vectors.bin", (2747, 10), "f4", [0.42145327, 0.93435585], "the"),
        ("chebi_rdmaccs.fps", (2000, 21), "u1", [0] * 8 + [0x41], "CHEBI:776"),
        ("queries.fps", (100, 128), "u1", [0x08, 0x44, 0x01], "22525101"),
        ("pdq_haystack.txt", (1350, 32), "u1", [0xF1, 0x62, 0xEB], None),
        ("testcorpus.svmlight", (9, 12), "f8", [1, 1, 1, 0], None),
        ("svmlight_classification.txt", (6, 21), "f8", [0, 0, 2.5], None),
    ],
)
def test_real_files(samples, name, shape, dtype, first, first_name):
    rows = bitkin.read(samples / name)
    assert (rows.data.shape, rows.data.dtype) == (shape, np.dtype(dtype))
    np.testing.assert_allclose(dense(rows.data)[0, : len(first)], first, rtol=1e-6)
    assert (rows.names and rows.names[0]) == first_name
