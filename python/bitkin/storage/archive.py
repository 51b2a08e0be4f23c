"""The index file: a stored ZIP64 of aligned .npy members and a JSON manifest."""

import io
import json
import math
import mmap
import os
import re
import struct
import weakref
import zipfile
from collections.abc import Iterator, Mapping
from typing import Any, BinaryIO

import numpy as np
import xxhash

from bitkin.foreign import Foreign
from bitkin.matrices import Array
from bitkin.storage.atomic import PathLike, replacing, start_writing_out
from bitkin.storage.columns import empty

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
MAX_MANIFEST_BYTES = 1 << 24
ALIGNMENT = 64
CHUNK_BYTES = 1 << 20  # hashed while still in cache, and short enough for Ctrl-C
LOCAL_HEADER = struct.Struct("<26xHH")  # ends with the lengths of the name and the extra field
ZIP64_EXTRA_BYTES = 20
PADDING_FIELD = 0xD935
# All that `write` produces. NumPy's own parser would take most of a small file's loading time.
NPY_HEADER = re.compile(
    rb"\x93NUMPY\x01\0..\{'descr': '([<>|][biufcSUMm]\d+(?:\[\w+\])?)', 'fortran_order': False, "
    rb"'shape': \(([\d, ]*)\), \} *\n",
    re.DOTALL,
)


class CorruptIndexError(ValueError):
    """The file is damaged, cut short, or not a bitkin index."""


class CannotLoad(ValueError):
    """The file is sound, but this call or this release cannot open it."""


def check_version(version: int) -> None:
    if version > FORMAT_VERSION:
        raise CannotLoad(
            f"the index has format version {version}, and this bitkin reads up to "
            f"{FORMAT_VERSION}; upgrade bitkin"
        )


def is_index(path: str) -> bool:
    """By its suffix or its first member, so that a damaged index is still taken for one."""
    if not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        start = file.read(128)
    first_member = re.match(rb"PK\x03\x04.{26}(?:0-\w*\.npy|manifest\.json)", start, re.DOTALL)
    return path.endswith(".bitkin") or first_member is not None


def _chunks(data: Array) -> Iterator[memoryview]:
    flat = data.reshape(-1).view(np.uint8)
    return (flat[at : at + CHUNK_BYTES].data for at in range(0, len(flat), CHUNK_BYTES))


def write(path: PathLike, state: dict[str, Any]) -> None:
    """Save a tree of dicts, sequences, scalars, arrays and Foreign marks."""
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        writer = _Writer(file, archive)
        tree = writer.pack(state)
        manifest = {
            "format": "bitkin",
            "version": FORMAT_VERSION,
            "xxh3": writer.sums,
            "state": tree,
        }
        text = json.dumps(manifest, indent=1).encode()
        if len(text) > MAX_MANIFEST_BYTES:
            raise ValueError(f"the settings take over {MAX_MANIFEST_BYTES} bytes as JSON")
        archive.writestr(zipfile.ZipInfo(MANIFEST), text)


class _Writer:
    def __init__(self, file: BinaryIO, archive: zipfile.ZipFile) -> None:
        self.file, self.archive = file, archive
        self.sums: dict[str, str] = {}
        self.written: dict[int, tuple[weakref.ref[Array], str]] = {}

    def pack(self, value: Any, label: str = "") -> Any:
        if isinstance(value, np.ndarray):
            known = self.written.get(id(value))
            if known is None or known[0]() is not value:
                name = f"{len(self.sums)}-{label}.npy"
                self._write_member(name, np.asarray(value, order="C"))
                known = self.written[id(value)] = weakref.ref(value), name
            return {"$array": known[1]}
        if isinstance(value, Foreign):
            return {"$foreign": value.name}
        if isinstance(value, dict):
            return {key: self.pack(item, key) for key, item in value.items()}
        if isinstance(value, list | tuple | Iterator):
            return [self.pack(item, label) for item in value]
        return value.item() if isinstance(value, np.generic) else value

    def _write_member(self, name: str, array: Array) -> None:
        if array.dtype.kind not in "biufcSUMm":
            raise TypeError(
                f"{name} holds values of type {array.dtype}, which an index file cannot"
            )
        header = io.BytesIO()  # NumPy pads it to 64 bytes
        np.lib.format.write_array_header_1_0(
            header, np.lib.format.header_data_from_array_1_0(array)
        )
        info = zipfile.ZipInfo(name)
        used = self.file.tell() + LOCAL_HEADER.size + len(name.encode()) + ZIP64_EXTRA_BYTES + 4
        padding = -used % ALIGNMENT
        info.extra = struct.pack("<HH", PADDING_FIELD, padding) + bytes(padding)
        checksum = xxhash.xxh3_64()
        with self.archive.open(info, "w", force_zip64=True) as member:
            for chunk in (header.getbuffer(), *_chunks(array)):
                checksum.update(chunk)
                member.write(chunk)
                if len(chunk) == CHUNK_BYTES:
                    start_writing_out(self.file, CHUNK_BYTES)
        self.sums[name] = checksum.hexdigest()


def read(file: io.BufferedReader, mapped: bool, foreign: Mapping[str, Any]) -> Any:
    """The saved tree, with every member verified. Damage raises whatever its parser raises."""
    with zipfile.ZipFile(file) as archive:
        info = archive.getinfo(MANIFEST)
        if info.compress_type != zipfile.ZIP_STORED or info.file_size > MAX_MANIFEST_BYTES:
            raise ValueError("the manifest is compressed or too large")
        manifest = json.loads(archive.read(info))
        if manifest["format"] != "bitkin":
            raise ValueError("the manifest is not bitkin's")
        check_version(manifest["version"])
        members = {name: archive.getinfo(name) for name in manifest["xxh3"]}
    if sum(info.file_size for info in members.values()) > os.fstat(file.fileno()).st_size:
        raise ValueError("the members are larger than the file")
    mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if mapped else None
    arrays = {
        name: _read_member(file, mapping, info, manifest["xxh3"][name])
        for name, info in members.items()
    }
    if mapping is not None:  # verifying touched every page, and searches need only a few
        mapping.madvise(mmap.MADV_DONTNEED)
    unused = set(foreign)

    def unpack(value: Any) -> Any:
        if isinstance(value, list):
            return [unpack(item) for item in value]
        if not isinstance(value, dict):
            return value
        if "$array" in value:
            return arrays[value["$array"]]
        if (name := value.get("$foreign")) is None:
            return {key: unpack(item) for key, item in value.items()}
        if name not in foreign:
            raise CannotLoad(
                f"the index was saved with your own {name}, and files hold no code; "
                f"hand it back with bitkin.load(path, {name}=...)"
            )
        unused.discard(name)
        return Foreign(name, foreign[name])

    state = unpack(manifest["state"])
    if unused:
        raise CannotLoad(f"this index takes no argument {unused.pop()!r} at load")
    return state


def _read_member(
    file: io.BufferedReader, mapping: mmap.mmap | None, info: zipfile.ZipInfo, expected: str
) -> Array:
    file.seek(info.header_offset)
    start = info.header_offset + LOCAL_HEADER.size
    start += sum(LOCAL_HEADER.unpack(file.read(LOCAL_HEADER.size)))
    if start % ALIGNMENT:
        raise ValueError(f"{info.filename} is not aligned")
    file.seek(start)
    if mapping is None:
        data = empty([info.file_size], np.uint8)
    else:
        data = np.frombuffer(mapping, np.uint8, info.file_size, start)
    checksum = xxhash.xxh3_64()
    for chunk in _chunks(data):
        if mapping is None and file.readinto(chunk) != len(chunk):
            raise ValueError(f"{info.filename} is cut short")
        checksum.update(chunk)
    if checksum.hexdigest() != expected:
        raise ValueError(f"{info.filename} fails its checksum")

    header = NPY_HEADER.match(data[:4096].data)
    if header is None:
        raise ValueError(f"{info.filename} has an impossible header")
    dtype, shape = np.dtype(header[1].decode()), tuple(map(int, re.findall(rb"\d+", header[2])))
    values = data[header.end() :]
    if math.prod(shape) * dtype.itemsize != len(values):
        raise ValueError(f"{info.filename} is not the size that its header gives")
    return np.ndarray(shape, dtype, values)
