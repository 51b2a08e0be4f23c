"""Reading files, and starting up"""

import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import h5py
import numpy as np
import pyarrow as pa
from pyarrow import compute, csv, feather, json, parquet
from safetensors.numpy import save_file
from scipy import io, sparse
from sklearn.datasets import dump_svmlight_file, load_svmlight_file

import bitkin
from bench import datasets
from bench.harness import Bench, Call
from bitkin._utils.matrices import Array


def largest(read: Callable[[Path], Any], path: Path) -> Any:
    """A map is not read until it is used, so each side also visits every value."""
    return read(path).max()


def data_of(path: Path) -> Any:
    return bitkin.read(path).data


def binary_formats(bench: Bench, folder: Path, X: Array) -> None:
    dim = X.shape[1]
    np.save(folder / "x.npy", X)
    np.savez(folder / "x.npz", X)
    np.insert(X.view(np.int32), 0, dim, axis=1).tofile(folder / "x.fvecs")
    (folder / "x.fbin").write_bytes(np.array(X.shape, np.uint32).tobytes() + X.tobytes())
    with h5py.File(folder / "x.hdf5", "w") as file:
        file["train"] = X
    save_file({"X": X}, folder / "x.safetensors")
    io.savemat(folder / "x.mat", {"X": X})
    peers: dict[str, Callable[[Path], Any]] = {
        "npy": np.load,
        "npz": lambda path: np.load(path)["arr_0"],
        "fvecs": lambda path: np.fromfile(path, np.float32).reshape(-1, dim + 1)[:, 1:],
        "fbin": lambda path: np.fromfile(path, np.float32, offset=8).reshape(-1, dim),
        **dict.fromkeys(["hdf5", "safetensors"], lambda path: np.load(folder / "x.npy")),
        "mat": lambda path: io.loadmat(path)["X"],
    }
    for suffix, peer in peers.items():
        path = folder / f"x.{suffix}"
        library = "SciPy" if suffix == "mat" else "NumPy"
        label = f"binary: .{suffix}, {len(X):,} x {dim}"
        bench.race(label, partial(largest, data_of, path), {library: partial(largest, peer, path)})


def text_formats(bench: Bench, folder: Path, X: Array, codes: Array) -> None:
    def race(
        label: str, name: str, delimiter: str, skip: int = 0, peer_file: str | None = None
    ) -> None:
        options = csv.ReadOptions(skip_rows=skip, autogenerate_column_names=True)
        parse = csv.ParseOptions(delimiter=delimiter)

        def peer() -> None:
            pa.set_cpu_count(bench.threads)
            csv.read_csv(folder / (peer_file or name), options, parse)

        def ours(with_names: bool) -> object:
            pa.set_cpu_count(bench.threads)
            rows = bitkin.read(folder / name)
            return with_names and rows.names

        bench.race(f"text: {label}", partial(ours, False), {"pyarrow": peer})
        if name in ("hashes.csv", "x.fps"):
            bench.race(f"text: {label}, with .names", partial(ours, True), {"pyarrow": peer})

    def write(name: str, columns: dict[str, Any], delimiter: str, header: str) -> None:
        with open(folder / name, "wb") as file:
            file.write(header.encode())
            plain = csv.WriteOptions(
                include_header=False, delimiter=delimiter, quoting_style="none"
            )
            csv.write_csv(pa.table(columns), file, plain)

    size, names = f"{len(X):,} x {X.shape[1]}", [f"item{n}" for n in range(len(codes))]
    table = {"name": names[: len(X)]} | {f"x{j}": column for j, column in enumerate(X.T)}
    write("x.csv", table, ",", ",".join(table) + "\n")
    race(f"CSV, {size}", "x.csv", ",", 1)
    write("glove.txt", table, " ", "")
    race(f"GloVe, {size}", "glove.txt", " ")
    write("words.txt", table, " ", f"{len(X)} {X.shape[1]}\n")
    race(f"word2vec, {size}", "words.txt", " ", 1)

    size, digits = f"{len(codes):,} x 256 bits", [code.tobytes().hex() for code in codes]
    write("hex.txt", {"hash": digits}, ",", "")
    race(f"hex list, {size}", "hex.txt", ",")
    write("hashes.csv", {"path": names, "hash": digits}, ",", "path,hash\n")
    race(f"CSV of paths and hashes, {size}", "hashes.csv", ",", 1)
    csv.write_csv(pa.table({"path": names, "hash": digits}), folder / "quoted.csv")
    race(f"the same in quotes, {size}", "quoted.csv", ",", 1)
    write("x.fps", {"hash": digits, "id": names}, "\t", "#FPS1\n")
    race(f"FPS, {size}", "x.fps", "\t", 1)

    matrix = sparse.random(len(X), 20_000, 0.003, "csr", random_state=0)
    dump_svmlight_file(matrix, np.ones(len(X)), str(folder / "x.svm"))
    pairs = matrix.tocoo()
    write("pairs.csv", {"index": pairs.col, "value": pairs.data}, ":", "")
    race(f"svmlight, {matrix.nnz:,} values", "x.svm", ":", peer_file="pairs.csv")
    path = folder / "x.svm"
    peers = {"scikit-learn": partial(load_svmlight_file, str(path))}
    bench.race("text: svmlight, beside its own parser", partial(data_of, path), peers)


def columns_of_vectors(bench: Bench, folder: Path, X: Array) -> None:
    def lists_in_csv(path: Path) -> Any:
        cells = csv.read_csv(path, parse_options=csv.ParseOptions(newlines_in_values=True))[
            "vector"
        ]
        values = compute.split_pattern(compute.ascii_trim(cells, "[]"), ", ")
        return compute.list_flatten(values).cast(pa.float32())

    def timed(read: Callable[[Path], Any], path: Path) -> Any:
        pa.set_cpu_count(bench.threads)
        return read(path)

    names = [f"item\n{n}" for n in range(len(X))]
    table = pa.table(
        {"name": names, "vector": pa.FixedSizeListArray.from_arrays(X.ravel(), X.shape[1])}
    )
    texts = [f"[{', '.join(row)}]" for row in X.astype(str).tolist()]
    parquet.write_table(table, folder / "x.parquet")
    parquet.write_to_dataset(table, folder / "parts", max_rows_per_file=5000, row_group_size=5000)
    wide = pa.table({f"x{j}": column for j, column in enumerate(X.T)})
    parquet.write_table(wide, folder / "wide.parquet")
    feather.write_feather(table, folder / "x.feather")
    csv.write_csv(pa.table({"name": names, "vector": texts}), folder / "lists.csv")
    lines = (f'{{"name": "item {n}", "vector": {text}}}\n' for n, text in enumerate(texts))
    (folder / "x.jsonl").write_text("".join(lines))
    for label, name, peer in (
        ("Parquet", "x.parquet", parquet.read_table),
        ("Parquet, a column a coordinate", "wide.parquet", parquet.read_table),
        ("Parquet parts", "parts", parquet.read_table),
        ("Feather", "x.feather", feather.read_table),
        ("JSON Lines", "x.jsonl", json.read_json),
        ("CSV of lists", "lists.csv", lists_in_csv),
    ):
        ours, theirs = (partial(timed, read, folder / name) for read in (data_of, peer))
        bench.race(f"columns: {label}, {len(X):,} x {X.shape[1]}", ours, {"pyarrow": theirs})


def process(*words: object) -> Call:
    command = [sys.executable, *map(str, words)]
    return lambda: subprocess.run(command, check=True, stdout=subprocess.DEVNULL)


def starting(bench: Bench, folder: Path, sets: list[datasets.Dataset]) -> None:
    peers = {"import numpy": process("-c", "import numpy")}
    bench.race("start: import bitkin", process("-c", "import bitkin"), peers, rounds=9)
    vectors, codes = sets
    noisy = vectors.base + np.float32(0.5)  # whole bytes would make the file a third of the size
    for index, rows, query in (
        (bitkin.VectorIndex(), noisy, vectors.queries[0]),
        (bitkin.BinaryIndex(256), codes.base, codes.queries[0]),
    ):
        label = f"start: bitkin search, {index.kind} of {len(rows):,} rows"
        if bench.wants(label):
            index.add(rows)
            index.save(folder / "x.bitkin")
            np.save(folder / "q.npy", query)
            search = process("-m", "bitkin", "search", folder / "x.bitkin", folder / "q.npy")
            bench.race(f"{label}, {index.nbytes / 1e6:.0f} MB", search, peers, rounds=9)


def run(bench: Bench) -> None:
    sift, orb, wordnet = (datasets.load(name) for name in ("sift", "orb", "wordnet"))
    with TemporaryDirectory() as folder:
        starting(bench, Path(folder), [sift, orb])
        if bench.wants("binary"):
            binary_formats(bench, Path(folder), sift.base)
        if bench.wants("text"):
            text_formats(bench, Path(folder), wordnet.base[:50_000], orb.base)
        if bench.wants("columns"):
            columns_of_vectors(bench, Path(folder), wordnet.base[:50_000])
