"""The formats, the arguments that each takes, and how a file shows which it is in."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from bitkin.io.vecs import TYPES, is_ground_truth


class Reader(NamedTuple):
    function: str  # its module is imported only when it is needed
    options: tuple[str, ...] = ()


_ARRAYS = ("key", "names", "labels")
_COLUMNS = ("columns", "names", "labels", "dtype", "other_columns")
_TEXT = ("header", "decimal", "encoding")
READERS = {
    "npy": Reader("arrays.read_npy"),
    "npz": Reader("arrays.read_npz", _ARRAYS),
    "hdf5": Reader("arrays.read_hdf5", _ARRAYS),
    "safetensors": Reader("arrays.read_safetensors", _ARRAYS),
    "mat": Reader("arrays.read_mat", _ARRAYS),
    **dict.fromkeys(["fvecs", "ivecs", "bvecs"], Reader("vecs.read_vecs")),
    **dict.fromkeys(["fbin", "ibin", "u8bin", "i8bin"], Reader("vecs.read_bin")),
    "groundtruth": Reader("vecs.read_ground_truth"),
    "parquet": Reader("frames.read_parquet", _COLUMNS),
    "arrow": Reader("frames.read_arrow", _COLUMNS),
    "json": Reader("records.read_json", (*_COLUMNS, "key", "encoding")),
    **dict.fromkeys(["csv", "tsv", "hex"], Reader("tables.read_table", _COLUMNS + _TEXT)),
    "glove": Reader("tables.read_table", _TEXT),
    "word2vec": Reader("word2vec.read_word2vec", ("decimal", "encoding")),
    "svmlight": Reader("svmlight.read_svmlight", ("labels", "zero_based", "encoding")),
    "fps": Reader("fps.read_fps", ("encoding",)),
    "faiss": Reader("faiss.read_faiss"),
}
SUFFIXES = {name: name for name in READERS} | {
    "h5": "hdf5",
    "feather": "arrow",
    "jsonl": "json",
    "ndjson": "json",
    "bin": "word2vec",
    "svm": "svmlight",
    "libsvm": "svmlight",
}
SIGNATURES = {
    "npy": rb"\x93NUMPY",
    "hdf5": rb"\x89HDF",
    "mat": rb"MATLAB \d\.\d MAT-file",
    "parquet": rb"PAR1[\0-\x1f]",
    "arrow": rb"ARROW1\0\0|\xff{4}..\0\0",
    "safetensors": rb'....\0{4}\{"',
    "faiss": rb"I[BxwHNPRV]\w\w..[\0-\x01]\0",
    "fps": rb"(\xef\xbb\xbf)?#FPS1",
}
_ZIP = rb"PK\x03\x04"
_EXPORT = "export its rows as Parquet, CSV or .npy"
_UNPACK = "unpack it first"
OTHERS = {
    _ZIP
    + rb".*?(xl/|\[Content_Types|opendocument)": "an Excel or other Office file; save it as CSV",
    rb"\xd0\xcf\x11\xe0": "an Excel or other Office file; save it as CSV",
    _ZIP + rb".{26}[^\0]*?data\.pkl": "a PyTorch file, which can run code; save it as safetensors",
    rb"\x80[\x02-\x05]": f"a Python pickle, which can run code; {_EXPORT}",
    rb"SQLite format 3\0": f"an SQLite database; {_EXPORT}",
    rb".{8}DUCK": f"a DuckDB database; {_EXPORT}",
    rb"Obj\x01": f"an Avro file; {_EXPORT}",
    rb"ORC[\0-\x1f]": f"an ORC file; {_EXPORT}",
    rb"GGUF.\0": f"a GGUF model; {_EXPORT}",
    rb"(RDX\d\n)?X\n\0\0\0": f"an R data file; {_EXPORT}",
    rb"\xba\x16\x4f\x2f": "a fastText model; read its .vec file",
    rb"BZh\d1AY": f"compressed with bzip2; {_UNPACK}",
    rb"\xfd7zXZ": f"compressed with xz; {_UNPACK}",
    rb"\x28\xb5\x2f\xfd": f"compressed with Zstandard; {_UNPACK}",
    rb"\x04\x22\x4d\x18": f"compressed with LZ4; {_UNPACK}",
    rb"7z\xbc\xaf|Rar!\x1a|.{257}ustar[\0 ]": f"a 7z, RAR or tar archive; {_UNPACK}",
    rb"%PDF-": "a PDF document; embed or hash its contents first",
    rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|RIFF....WEBP": "an image; embed or hash it first",
    rb"(?i)\s*<(!doctype html|html|\?xml)": "an HTML or XML page, as a failed download leaves",
    rb"version https://git-lfs": "a Git LFS pointer; fetch the file itself with git lfs pull",
}
_NUMBER = rb"[-+.\deE]++"
OPENINGS = {
    "json": rb'\s*+(\{\s*+"|\[\s*+[\[{"]|\[\s*+%s\s*+,)' % _NUMBER,
    "svmlight": rb"(?:[-+.\de, \t]*+(?:#[^\r\n]*+)?[\r\n])*?"  # comments, and rows with no pairs
    rb"[ \t]*+[-+.\de,]*+[ \t]*+(?<=[ \t])(?:qid:\d++[ \t]++)?\d++:%s"
    rb"(?:[ \t]*+[#\r\n]|[ \t]++\d++:|$)" % _NUMBER,
    "word2vec": rb"\s*+\d++ ++\d++ *+[\r\n]++"  # unless the next line is two numbers as well
    rb"(?!%s ++%s *+(?:[\r\n]|$))[^ ]++ " % (_NUMBER, _NUMBER),
}
HEAD_BYTES = 1 << 16


def format_of(name: str, path: str) -> str:
    """The format of the uncompressed file at `path`, which the user calls `name`."""
    if os.path.isdir(path):
        return "parquet"
    with open(path, "rb") as file:
        head = file.read(HEAD_BYTES)
    # big-ann's tools name the first rows of base.fbin base.fbin.crop_nb_1000.
    suffix = Path(re.sub(r"(\.crop_nb_\d+)?(\.gz)?$", "", name.lower())).suffix[1:]
    for format, signature in SIGNATURES.items():
        if re.match(signature, head, re.DOTALL):
            return format
    if suffix != "fbin" and not suffix.endswith(("8bin", "vecs")) and is_ground_truth(path):
        return "groundtruth"
    if suffix in TYPES:  # these start with a count, which may spell any signature
        return suffix
    for signature, what in OTHERS.items():
        if re.match(signature, head[:1024], re.DOTALL):
            raise ValueError(f"it is {what}")
    if re.match(_ZIP, head):
        return "npz"
    if suffix in SUFFIXES:
        return SUFFIXES[suffix]
    for format, opening in OPENINGS.items():
        if re.match(opening, head.removeprefix(b"\xef\xbb\xbf")):
            return format
    return "csv"
