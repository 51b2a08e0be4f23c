"""One set of rows, written in each format without bitkin's help."""

import faiss
import h5py
import numpy as np
import pandas as pd
from safetensors.numpy import save_file
from scipy import io, sparse
from sklearn.datasets import dump_svmlight_file


def example_rows(n_rows=60):
    """Whole numbers that every format can hold."""
    return np.random.default_rng(1).integers(10, 100, (n_rows, 8)).astype(np.float32)


def names(X):
    return [f"row{n}" for n in range(len(X))]


def vecs(dtype):
    head = lambda row: np.int32(len(row)).tobytes()  # noqa: E731
    return lambda path, X: path.write_bytes(
        b"".join(head(r) + r.astype(dtype).tobytes() for r in X)
    )


def raw(dtype):
    return lambda path, X: path.write_bytes(
        np.uint32(X.shape).tobytes() + X.astype(dtype).tobytes()
    )


def lines(line, header=""):
    def write(path, X):
        body = (line(name, row) + "\n" for name, row in zip(names(X), X, strict=True))
        path.write_text(header.format(*X.shape) + "".join(body))

    return write


def word_line(name, row):
    return " ".join([name, *map(str, row)])


def word2vec_binary(path, X):
    body = (
        f"{name} ".encode() + row.tobytes() + b"\n" for name, row in zip(names(X), X, strict=True)
    )
    path.write_bytes(b"%d %d\n" % X.shape + b"".join(body))


def fps_line(name, row):
    return f"{np.packbits(np.unpackbits(np.uint8(row)), bitorder='little').tobytes().hex()}\t{name}"


def save_arrays(path, **arrays):
    if path.suffix in (".h5", ".hdf5"):
        with h5py.File(path, "w") as file:
            file.update(arrays)
    elif path.suffix == ".npz":
        np.savez(path, **arrays)
    elif path.suffix == ".mat":
        io.savemat(path, arrays)
    else:
        save_file(arrays, path)


def frame(X):
    return pd.DataFrame({"name": names(X), "v": list(X)})


def faiss_binary(path, X):
    index = faiss.IndexBinaryFlat(8 * X.shape[1])
    index.add(np.uint8(X))
    faiss.write_index_binary(index, str(path))


WRITERS = {
    "x.npy": np.save,
    "fortran.npy": lambda path, X: np.save(path, np.asfortranarray(X, ">f8")),
    "x.npz": np.savez_compressed,
    "sparse.npz": lambda path, X: sparse.save_npz(path, sparse.coo_matrix(X)),
    "x.fvecs": vecs("<f4"),
    "x.ivecs": vecs("<i4"),
    "x.bvecs": vecs("u1"),
    "x.fbin": raw("<f4"),
    "x.u8bin": raw("u1"),
    "x.i8bin": raw("i1"),
    "x.hdf5": lambda path, X: save_arrays(path, train=X, test=X[:3]),
    "x.safetensors": lambda path, X: save_arrays(path, embeddings=X),
    "x.mat": lambda path, X: save_arrays(path, X=X),
    "x.parquet": lambda path, X: frame(X).to_parquet(path),
    "x.feather": lambda path, X: frame(X).to_feather(path),
    "x.json": lambda path, X: frame(X).to_json(path, orient="records"),
    "x.jsonl": lambda path, X: frame(X).to_json(path, orient="records", lines=True),
    "x.csv": lambda path, X: pd.DataFrame(X, names(X)).to_csv(path),
    "glove.txt": lines(word_line),
    "words.txt": lines(word_line, "{} {}\n"),
    "words.bin": word2vec_binary,
    "x.svm": lambda path, X: dump_svmlight_file(X + 0.0, np.ones(len(X)), str(path)),
    "hex.txt": lines(lambda _, row: np.uint8(row).tobytes().hex()),
    "x.fps": lines(fps_line, "#FPS1\n"),
    "x.faiss": faiss_binary,
}
