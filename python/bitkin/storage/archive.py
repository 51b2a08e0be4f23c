"""The index file's contents: checksummed .npy members and a JSON manifest."""

import io
import json
import math
import mmap
import os
import re
import weakref
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, BinaryIO

import numpy as np
import xxhash

from bitkin.foreign import Foreign
from bitkin.matrices import Array
from bitkin.storage import container
from bitkin.storage.atomic import PathLike, replacing, start_writing_out
from bitkin.storage.columns import empty

FORMAT_VERSION = 2
MANIFEST = "manifest.json"
MAX_MANIFEST_BYTES = 1 << 24
CHUNK_BYTES = 1 << 20  # hashed while still in cache, and short enough for Ctrl-C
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
    with replacing(path) as file:
        writer = _Writer(file)
        tree = writer.pack(state)
        manifest = {
            "format": "bitkin",
            "version": FORMAT_VERSION,
            "xxh3": writer.sums,
            "state": tree,
        }
        text = json.dumps(manifest).encode()
        if len(text) > MAX_MANIFEST_BYTES:
            raise ValueError(f"the settings take over {MAX_MANIFEST_BYTES} bytes as JSON")
        writer.members.add(MANIFEST, len(text), [text])
        writer.members.finish()


class _Writer:
    def __init__(self, file: BinaryIO) -> None:
        self.file, self.members = file, container.Writer(file)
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
        checksum = xxhash.xxh3_64()

        def chunks() -> Iterator[memoryview]:
            for chunk in (header.getbuffer(), *_chunks(array)):
                checksum.update(chunk)
                yield chunk
                if len(chunk) == CHUNK_BYTES:
                    start_writing_out(self.file, CHUNK_BYTES)

        self.members.add(name, header.tell() + array.nbytes, chunks())
        self.sums[name] = checksum.hexdigest()


def read(file: io.BufferedReader, mapped: bool, foreign: Mapping[str, Any]) -> Any:
    """The saved tree, with every member verified. Damage raises whatever its parser raises."""
    members = container.read_directory(file)
    if MANIFEST not in members or members[MANIFEST].size > MAX_MANIFEST_BYTES:
        raise ValueError("the manifest is missing or too large")
    manifest = json.loads(members[MANIFEST].read(file))
    if manifest["format"] != "bitkin":
        raise ValueError("the manifest is not bitkin's")
    check_version(manifest["version"])
    mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if mapped else None
    arrays = {
        name: _read_member(file, mapping, name, members[name], checksum)
        for name, checksum in manifest["xxh3"].items()
    }
    if mapping is not None:  # verifying touched every page, and searches need only a few
        with suppress(OSError):  # locked pages refuse the advice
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
    file: io.BufferedReader,
    mapping: mmap.mmap | None,
    name: str,
    member: container.Member,
    expected: str,
) -> Array:
    if (start := member.start(file)) % container.ALIGNMENT:
        raise ValueError(f"{name} is not aligned")
    if mapping is None:
        data = empty([member.size], np.uint8)
    else:
        data = np.frombuffer(mapping, np.uint8, member.size, start)
    checksum = xxhash.xxh3_64()
    for chunk in _chunks(data):
        if mapping is None and file.readinto(chunk) != len(chunk):
            raise ValueError(f"{name} is cut short")
        checksum.update(chunk)
    if checksum.hexdigest() != expected:
        raise ValueError(f"{name} fails its checksum")

    header = NPY_HEADER.match(data[:4096].data)
    if header is None:
        raise ValueError(f"{name} has an impossible header")
    dtype, shape = np.dtype(header[1].decode()), tuple(map(int, re.findall(rb"\d+", header[2])))
    values = data[header.end() :]
    if math.prod(shape) * dtype.itemsize != len(values):
        raise ValueError(f"{name} is not the size that its header gives")
    return np.ndarray(shape, dtype, values)
